"""What the job's GPUs are doing, as their agents see it, and which of them is the odd one out."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gpuhealth.fleet import documents
from gpuhealth.fleet.agents import Agents, Silence
from gpuhealth.fleet.jobs import ask_for_runs
from gpuhealth.reports.fleet.survey import Item
from gpuhealth.slurm.controller import Node
from gpuhealth.store.job_summary import Run

Doing = Literal["idle", "waiting", "working", "unknown"]

_IDLE_BELOW = 0.1
_WAITING_UNITS_BELOW = 0.25
_WAITING_POWER_BELOW = 0.35


def _doing(readings: documents.Readings) -> Doing:
    """A kernel that waits in a collective keeps a GPU busy, on few units and with little power."""
    if readings.busy_ratio is None:
        return "unknown"
    if readings.busy_ratio < _IDLE_BELOW:
        return "idle"
    if readings.units_ratio is not None:
        return "waiting" if readings.units_ratio < _WAITING_UNITS_BELOW else "working"
    if readings.power_watts is None or not readings.power_limit_watts:
        return "unknown"
    return (
        "waiting" if readings.power_watts < _WAITING_POWER_BELOW * readings.power_limit_watts else "working"
    )


def _median(values: Iterable[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return statistics.median(known) if known else None


@dataclass
class Watched:
    node: str
    index: int
    pci: str
    is_the_jobs: bool = False
    was_used: bool = False  # by the job, which may have been given more GPUs than it has ranks
    polls: list[documents.Readings] = field(default_factory=list)

    @property
    def doing(self) -> Doing:
        """A job that runs is now and then idle or waiting, so those two must hold at every poll."""
        seen = {_doing(each) for each in self.polls} - {"unknown"}
        return "unknown" if not seen else "working" if len(seen) > 1 else seen.pop()

    @property
    def pids(self) -> set[int]:
        return {process.pid for each in self.polls for process in each.processes or ()}

    def figures(self) -> dict[str, Any]:
        return {
            "node": self.node,
            "gpu": self.index,
            "pci": self.pci,
            "doing": self.doing,
            "busy_ratio": _median(each.busy_ratio for each in self.polls),
            "power_watts": _median(each.power_watts for each in self.polls),
            "link_bytes_per_second": _median((each.link_rates or {}).get("sent") for each in self.polls),
        }


@dataclass
class Activity:
    gpus: dict[str, dict[int, Watched]] = field(default_factory=lambda: defaultdict(dict))
    silent: dict[str, str] = field(default_factory=dict)
    findings: dict[str, list[Item]] = field(default_factory=dict)  # that bear on the job
    network_bytes_per_second: dict[str, float] = field(default_factory=dict)
    simulated: bool = False
    withheld: str = ""  # why the job's record was not given

    def of_the_job(self) -> list[Watched]:
        return [gpu for own in self.gpus.values() for gpu in own.values() if gpu.is_the_jobs]

    def take(self, name: str, document: documents.Document, job: str, run: Run | None) -> None:
        self.simulated |= document.simulated
        # A rank that has died leaves no process on its GPU, but the job's record still has the GPU.
        devices, allocated = (run.devices, run.allocated or []) if run else ([], [])
        used, given = {x.pci for x in devices if x.used}, {*allocated, *(x.pci for x in devices)}
        for gpu in document.gpus:
            watched = self.gpus[name].setdefault(gpu.index, Watched(name, gpu.index, gpu.pci))
            watched.was_used |= gpu.pci in used or any(use.job_id == job for use in gpu.jobs)
            watched.is_the_jobs |= watched.was_used or gpu.pci in given
            watched.polls.append(gpu.readings)
        own = {None, *(index for index, gpu in self.gpus[name].items() if gpu.is_the_jobs)}
        self.findings[name] = [
            each
            for each in document.findings
            if each.blame != "none" and own.intersection(each.involves or [each.gpu])
        ]


def watch(agents: Agents, nodes: Sequence[Node], job: str, polls: int, interval: float) -> Activity:
    activity, started = Activity(), time.monotonic()
    records = ask_for_runs(agents, nodes, job)
    latest = {name: runs[-1] for name, runs in records.items() if not isinstance(runs, Silence)}
    activity.withheld = next(
        (x.why for x in records.values() if isinstance(x, Silence) and x.status == 403), ""
    )
    sent: dict[str, tuple[float, int]] = {}
    for number in range(polls):
        time.sleep(max(0, started + number * interval - time.monotonic()))
        answers = agents.ask(nodes, "/v1/status", lambda _, x: (time.monotonic(), documents.parse(x)))
        for name, answer in answers.items():
            if isinstance(answer, Silence):
                activity.silent[name] = answer.why
                continue
            now, document = answer
            activity.take(name, document, job, latest.get(name))
            total = sum(port.traffic.get("sent", 0) for port in document.rdma_ports)
            then, before = sent.setdefault(name, (now, total))
            if now > then and document.rdma_ports and total >= before:
                activity.network_bytes_per_second[name] = (total - before) / (now - then)
    activity.silent = {name: why for name, why in activity.silent.items() if name not in activity.findings}
    return activity


def odd_ones_out(activity: Activity, advances: bool) -> list[Watched]:
    """The few that do something else while most wait. A job that advances waits for no idle GPU."""
    doings = [(gpu, gpu.doing) for gpu in activity.of_the_job() if gpu.was_used]
    odd = [gpu for gpu, doing in doings if doing == "working" or (doing == "idle" and not advances)]
    return odd if sum(doing == "waiting" for _, doing in doings) > len(odd) else []
