"""The table of the metrics that are not one GPU's readings. docs/metrics.md is made from it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gpuhealth import __version__
from gpuhealth.core.findings import Finding
from gpuhealth.core.readings import Reading, known
from gpuhealth.core.text import printable
from gpuhealth.exporters.exposition import Kind
from gpuhealth.exporters.state import NodeState, Use

# The value of each label, then the number. A label of None is left out, and so is a series with no number.
Row = tuple[object, ...]

_VERDICTS = ("pass", "warn", "fail", "unknown")
_FINDING = "gpu pci device id status blame action"
_USE = "gpu pci partition job_id user scheduler"


@dataclass(frozen=True)
class Metric:
    name: str  # after gpuhealth_
    labels: str
    help: str
    rows: Callable[[NodeState], Iterable[Row]]

    @property
    def kind(self) -> Kind:
        return "counter" if self.name.endswith("_total") else "gauge"


def _gpu(state: NodeState, index: int | None) -> tuple[int | None, str | None]:
    return index, state.addresses.get(index)


def _info(state: NodeState) -> Iterable[Row]:
    drivers: dict[str, Reading[str]] = {driver.vendor: driver.version for driver in state.drivers}
    for gpu in state.gpus:
        facts = (
            gpu.uuid,
            gpu.serial,
            gpu.architecture,
            gpu.partition_mode,
            gpu.vbios,
            drivers.get(gpu.vendor),
        )
        yield gpu.index, gpu.pci, gpu.vendor, gpu.model, *map(known, facts), 1


def _partitions(state: NodeState) -> Iterable[Row]:
    for gpu in state.gpus:
        for each in gpu.partitions if gpu.is_divided else ():
            yield gpu.index, gpu.pci, each.index, each.profile or None, known(each.units), 1


def _use(state: NodeState, use: Use) -> Row:
    owner = use.owner
    return (
        *_gpu(state, use.gpu),
        use.partition,
        owner.job or None,
        owner.user or None,
        owner.scheduler or None,
    )


def _events(findings: Iterable[Finding]) -> Counter[Row]:
    counts = Counter[Row]()
    for each in findings:
        device = printable(each.device) or None
        counts[each.gpu, each.pci, device, each.id, each.status, each.blame, each.action] += each.count
    return counts


def _by_source(value: Callable[..., object]) -> Callable[[NodeState], Iterable[Row]]:
    return lambda state: ((each.name, *_gpu(state, each.gpu), value(each, state)) for each in state.sources)


def _results(state: NodeState) -> Iterable[tuple[object, ...]]:
    for index, results in state.last_results.items():
        for each in results:
            yield *_gpu(state, index), each.test, each.status, each.finished


METRICS = (
    Metric(
        "info",
        "version simulated",
        "Always 1.",
        lambda state: [(__version__, str(state.simulated).lower(), 1)],
    ),
    Metric("released", "", "1 while the agent has let go of the GPUs.", lambda state: [(state.released,)]),
    Metric(
        "node_verdict",
        "verdict",
        "1 for the node's present verdict.",
        lambda state: ((each, state.verdict == each) for each in _VERDICTS),
    ),
    Metric(
        "gpu_verdict",
        "gpu pci verdict",
        "1 for the GPU's present verdict.",
        lambda state: (
            (gpu.index, gpu.pci, each, state.gpu_verdicts.get(gpu.index, "unknown") == each)
            for gpu in state.gpus
            for each in _VERDICTS
        ),
    ),
    Metric(
        "finding",
        _FINDING,
        "1 for each open finding.",
        lambda state: ((*labels, 1) for labels in _events(state.findings)),
    ),
    Metric(
        "finding_events",
        _FINDING,
        "The repeats that are folded into it.",
        lambda state: ((*labels, count) for labels, count in _events(state.findings).items()),
    ),
    Metric(
        "finding_silenced",
        _FINDING,
        "1 for each finding that a silence keeps out of the verdict.",
        lambda state: ((*labels, 1) for labels in _events(state.silenced)),
    ),
    Metric(
        "gpu_info",
        "gpu pci vendor model uuid serial architecture partition_mode vbios driver",
        "Always 1.",
        _info,
    ),
    Metric(
        "partition_info",
        "gpu pci partition profile units",
        "1 for each partition of a divided GPU.",
        _partitions,
    ),
    Metric(
        "gpu_diag_result",
        "gpu pci test status",
        "1 for the last result of each load test.",
        lambda state: ((*row[:4], 1) for row in _results(state)),
    ),
    Metric(
        "gpu_diag_timestamp_seconds",
        "gpu pci test",
        "When that test last ran.",
        lambda state: ((*row[:3], row[4]) for row in _results(state)),
    ),
    Metric(
        "job_info",
        _USE,
        "1 for each job, or user outside a job, on a GPU. Only a known caller gets `user`.",
        lambda state: ((*_use(state, each), 1) for each in state.uses),
    ),
    Metric(
        "job_processes",
        _USE,
        "Its processes there.",
        lambda state: ((*_use(state, each), each.processes) for each in state.uses),
    ),
    Metric(
        "job_memory_used_bytes",
        _USE,
        "The memory that they hold.",
        lambda state: ((*_use(state, each), each.memory_bytes) for each in state.uses),
    ),
    Metric(
        "pod_info",
        "gpu pci partition namespace pod container",
        "1 for each container that the kubelet has given a GPU or partition to.",
        lambda state: (
            (*_gpu(state, x.gpu), x.partition, x.namespace, x.pod, x.container, 1) for x in state.pods
        ),
    ),
    Metric(
        "rdma_port_up",
        "device port link_layer",
        "1 if the RDMA port is active.",
        lambda state: ((x.device, x.number, x.link_layer, x.up) for x in state.ports),
    ),
    Metric(
        "rdma_port_speed_bytes_per_second",
        "device port",
        "The port's rate.",
        lambda state: ((x.device, x.number, x.bytes_per_second) for x in state.ports),
    ),
    Metric(
        "rdma_port_bytes_total",
        "device port direction",
        "Data through the port.",
        lambda state: ((x.device, x.number, *item) for x in state.ports for item in x.traffic.items()),
    ),
    Metric(
        "rdma_port_errors_total",
        "device port kind",
        "The port's error counters.",
        lambda state: ((x.device, x.number, *item) for x in state.ports for item in x.errors.items()),
    ),
    Metric(
        "source_up",
        "source gpu pci",
        "1 if this source of readings works.",
        _by_source(lambda each, _: not each.problem),
    ),
    Metric(
        "source_problem",
        "source gpu pci reason",
        "1 for a source that gives no readings, with the reason.",
        lambda state: (
            (each.name, *_gpu(state, each.gpu), each.problem, 1) for each in state.sources if each.problem
        ),
    ),
    Metric(
        "source_age_seconds",
        "source gpu pci",
        "Age of its last good reading, at the last sample.",
        _by_source(
            lambda each, state: each.last_success and round(max(0, state.monotonic - each.last_success), 3)
        ),
    ),
    Metric(
        "source_duration_seconds",
        "source gpu pci",
        "Time that reading took.",
        _by_source(lambda each, _: each.seconds),
    ),
    Metric(
        "source_reads_total",
        "source gpu pci",
        "Samples that a GPU's reader has given.",
        _by_source(lambda each, _: each.reads),
    ),
    Metric(
        "source_failures_total",
        "source gpu pci",
        "Times that its process died or missed a deadline.",
        _by_source(lambda each, _: each.failures),
    ),
)
