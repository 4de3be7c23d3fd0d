"""A job's summary as `/v1/jobs/ID` and `job --json` give it. Keys may be added, and none renamed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuhealth.core.plain import plain
from gpuhealth.store.job_summary import Device, LaterTest, Run
from gpuhealth.validators.job_answer import answer, is_stale

PRECISIONS = ("bf16", "fp16", "fp8", "int8", "tf32", "fp32", "fp64")
_UNWATCHED = "no agent measured it"
_NEARLY_IDLE = 0.05
_FROM_COUNTERS = ("units", "matrix", "flops")
_NEARLY_ALL = 0.9

Figure = dict[str, Any]


def _absent(reason: str) -> Figure:
    return {"value": None, "reason": reason, "coverage": 0.0, "shared": False, "sampled": False}


def _estimated(device: Device) -> Device:
    """Idle time is always measured and busy time is not, so the plain mean of a sampled figure reads low."""
    sampled, missed = device.total("busy_sampled"), device.total("busy_unmeasured")
    own = {name: each for name, each in device.sums.items() if name.partition(".")[0] in _FROM_COUNTERS}
    if sampled:
        factor, more = 1 + missed / sampled, device.seconds("busy_unmeasured")
        extended = {name: (amount * factor, seconds + more) for name, (amount, seconds) in own.items()}
        return replace(device, sums=device.sums | extended)
    if missed > _NEARLY_ALL * device.total("busy") and not device.total("matrix"):
        return replace(device, sums={name: each for name, each in device.sums.items() if name not in own})
    return device


def _estimated_seconds(device: Device) -> float:
    """Those that a sample stands for, and that no window counted."""
    if not device.total("busy_sampled"):
        return 0.0
    return device.seconds("windows") - device.total("windows") + device.seconds("busy_unmeasured")


class _Figures:
    """Of some of a run's devices together."""

    def __init__(self, run: Run, devices: Sequence[Device]) -> None:
        self._devices = [_estimated(each) for each in devices]
        self._span = run.seconds * len(devices)

    def _total(self, name: str) -> float:
        return sum(each.total(name) for each in self._devices)

    def _seconds(self, name: str) -> float:
        return sum(each.seconds(name) for each in self._devices)

    def _figure(self, name: str, value: float, sharing: str = "shared") -> Figure:
        if not self._devices:
            return _absent("the job is not known to have had a GPU here")
        if (seconds := self._seconds(name)) <= 0:
            return _absent(next((x.absent[name] for x in self._devices if name in x.absent), _UNWATCHED))
        estimated = sum(map(_estimated_seconds, self._devices)) if name in _FROM_COUNTERS else 0.0
        coverage = round(min(1.0, (seconds - estimated) / self._span), 4) if self._span else 1.0
        marks = {"shared": self._total(sharing) > 0, "sampled": estimated > 0}
        return {"value": value, "reason": None, "coverage": coverage, **marks}

    def _rate(self, name: str, over: str) -> float:
        return self._total(name) / max(self._seconds(over), 1e-9)

    def mean(self, name: str, sharing: str = "shared") -> Figure:
        return self._figure(name, self._rate(name, name), sharing)

    def _parts(self, name: str) -> dict[str, float]:
        keys = sorted({key for each in self._devices for key in each.sums if key.startswith(f"{name}.")})
        return {key.partition(".")[2]: self._rate(key, name) for key in keys}

    def compute(self, precision: str, model_flops: float | None) -> dict[str, Any]:
        """Each is for one device, on average."""
        peaks = [each.peak_tflops.get(precision, 0) for each in self._devices]
        peak = sum(peaks) / len(peaks) if peaks and min(peaks) > 0 else None
        no_peak = _absent(f"no dense {precision} peak is known for this GPU")
        rates = {name: rate / 1e12 for name, rate in self._parts("flops").items()}
        achieved = self._figure("flops", rates.get(precision, 0.0))
        if achieved["value"] is not None and precision not in rates:
            achieved = _absent(f"this GPU does not count {precision} operations")
        if achieved["value"] is None:
            share = achieved
        else:
            share = achieved | {"value": achieved["value"] / peak} if peak else no_peak
        if model_flops is None:
            mfu = _absent("it needs --model-flops")
        else:
            mfu = {"value": model_flops / 1e12 / peak, "reason": None} if peak else no_peak
        return {
            "tflops": achieved,
            "tflops_by_precision": rates,
            "peak_tflops": peak,
            "peak_ratio": share,
            "mfu": {"coverage": 1.0, "shared": False, "sampled": False} | mfu,
        }

    def measured(self) -> dict[str, Any]:
        memory = max((each.peak_memory_bytes or 0 for each in self._devices), default=0)
        return {
            "energy_joules": self._figure("energy", self._total("energy"), "gpu_shared"),
            "peak_memory_bytes": self._figure("memory", memory, sharing=""),  # its own processes'
            "busy_ratio": self.mean("busy"),
            "cu_active_ratio": self.mean("units"),
            "matrix_active_ratio": self.mean("matrix"),
            "throttled_ratio": self.mean("throttled", "gpu_shared"),
            "throttled_by": self._parts("throttled"),
        }


def _is_idle(device: Device) -> bool:
    """Work that no visible process explains may be the job's."""
    unexplained = device.total("busy") > _NEARLY_IDLE * device.seconds("busy") and not device.total("shared")
    return device.seconds("memory") > 0 and not device.used and not unexplained


def _unused_partitions(run: Run) -> int:
    """Slurm's word gives only the GPU, so a partition is known by the processes on it."""
    given = Counter(pci for pci in run.allocated or () if pci in run.divided)
    return (given - Counter(each.pci for each in run.devices)).total()


def devices_of(run: Run) -> list[Device]:
    """With those that it was given and that the agent never saw."""
    unseen = set(run.allocated or ()) - {*run.divided, *(each.pci for each in run.devices)}
    return sorted([*run.devices, *map(Device, unseen)], key=lambda each: (each.pci, each.partition or 0))


def _index_in_job(run: Run, device: Device) -> int | None:
    """A job's GPUs are numbered from 0, in Slurm's order. Slurm does not say which partitions it gave."""
    given = run.allocated or []
    is_plain = not run.divided and len(set(given)) == len(given)
    return given.index(device.pci) if is_plain and device.pci in given else None


def _later_test(run: Run, test: LaterTest) -> dict[str, Any]:
    index = next((each.index for each in run.devices if each.pci == test.pci), None)
    entry = {"index": index, "pci": test.pci, "test": test.test, "outcome": test.outcome, "time": test.time}
    return entry | {"finding": test.finding or None, "summary": test.summary or None}


def outline(run: Run, now: float) -> dict[str, Any]:
    verdict, reason = answer(run, now)
    return {
        "state": "ended" if run.ended is not None else "unknown" if is_stale(run, now) else "running",
        "started": None if run.started_by == "unknown" else run.started,
        "ended": run.ended,
        "ended_by": run.ended_by or None,
        "updated": run.updated,
        "seconds": None if run.started_by == "unknown" else run.seconds,
        "exit": run.exit or None,
        "refused": run.refused or None,
        "answer": verdict,
        "reason": reason,
        "faults": plain(run.faults),
        "later_tests": [_later_test(run, each) for each in run.later_tests],
    }


def summary(
    runs: Sequence[Run], now: float, precision: str = "bf16", model_flops: float | None = None
) -> dict[str, Any]:
    """Of the latest run."""
    run = runs[-1]

    def figures(devices: Sequence[Device]) -> dict[str, Any]:
        of = _Figures(run, devices)
        return of.measured() | of.compute(precision, model_flops)

    gpus = [
        {
            "index": each.index,
            "index_in_job": _index_in_job(run, each),
            "pci": each.pci,
            "partition": each.partition,
            **{name: getattr(each, name) or None for name in ("vendor", "model", "uuid")},
            "idle": _is_idle(each),
            **figures([each]),
        }
        for each in devices_of(run)
    ]
    return {
        "job_id": run.job,
        "user": run.user or None,
        "host": run.host,
        "simulated": run.simulated,
        **outline(run, now),
        "watched_seconds": min(run.watched_seconds, run.seconds),
        "precision": precision,
        **figures(devices_of(run)),
        "gpus": gpus,
        "unused_partitions": _unused_partitions(run),
        "earlier_runs": [outline(each, now) for each in runs[:-1]],
    }
