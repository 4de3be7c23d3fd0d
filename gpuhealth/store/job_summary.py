"""What is kept of one job on this node, and its JSON. Times are seconds since the epoch."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gpuhealth.core.plain import plain
from gpuhealth.core.typed import typed
from gpuhealth.store.allocations import Allocation
from gpuhealth.store.encoding import Damaged, LaterFormat, compact

FORMAT_VERSION = 1
_LATEST_TIME = 1e11

Role = Literal[
    "hardware",  # a failure of the job's GPU or of the node
    "application",  # the job's own fault
    "unclear",  # it may or may not bear on this job
    "warning",  # worth knowing, and no reason to blame the node
]
# The most telling first. The three in the middle are what can come of a user's request, short of a failure.
TestOutcome = Literal["confirmed", "pending", "not reproduced", "inconclusive", "passed"]


@dataclass
class Device:
    """One of the job's GPUs or partitions."""

    pci: str
    partition: int | None = None
    index: int | None = None
    vendor: str = ""
    model: str = ""
    uuid: str = ""
    allocated: bool = False  # it is the job's from start to end, and not only while a process is on it
    used: bool = False  # one of the job's processes was seen on it
    since: float = 0.0  # when it was first and last seen to be the job's
    until: float = 0.0
    peak_memory_bytes: int | None = None
    peak_tflops: dict[str, float] = field(default_factory=dict)  # dense, by precision
    # By figure: its integral over time, and the seconds for which it was known.
    sums: dict[str, tuple[float, float]] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # why a figure was last missing

    def add(self, name: str, amount: float, seconds: float) -> None:
        total, covered = self.sums.get(name, (0.0, 0.0))
        self.sums[name] = total + amount, covered + seconds

    def total(self, name: str) -> float:
        return self.sums.get(name, (0.0, 0.0))[0]

    def seconds(self, name: str) -> float:
        return self.sums.get(name, (0.0, 0.0))[1]


@dataclass(frozen=True)
class Fault:
    """A copy of what matters in a finding, since the ledger forgets."""

    record: str
    id: str
    role: Role
    summary: str
    remedy: str
    pci: str | None
    first_seen: float
    last_seen: float
    count: int
    lines: list[str]  # of the kernel log


@dataclass(frozen=True)
class LaterTest:
    """One of root's load tests, of a GPU that the job had."""

    pci: str
    gpu: str  # its lasting id
    test: str
    outcome: TestOutcome
    time: float
    finding: str = ""  # the id of the failure, and its summary
    summary: str = ""


@dataclass
class Run:
    """A requeued job keeps its id, and has a run for each start."""

    job: str
    host: str
    boot: str
    simulated: bool
    started: float
    updated: float  # when it was last known to be running
    user: str = ""
    started_by: Literal["prolog", "process", "unknown"] = "unknown"
    ended: float | None = None
    ended_by: Literal["", "epilog", "process", "lost", "reboot"] = ""  # lost: nobody saw its end
    exit: str = ""
    refused: str = ""
    allocated: list[str] | None = None  # PCI addresses, once for each of Slurm's GPUs
    divided: list[str] = field(default_factory=list)  # those of them of which it has only some partitions
    devices: list[Device] = field(default_factory=list)
    pids: list[int] = field(default_factory=list)
    watched_seconds: float = 0.0
    log_read_until: float = 0.0  # by the agent
    faults: list[Fault] = field(default_factory=list)
    counted: dict[str, int] = field(default_factory=dict)  # of each application fault, by record
    later_tests: list[LaterTest] = field(default_factory=list)  # never stored, but added for each reader

    @property
    def end(self) -> float:
        return self.updated if self.ended is None else self.ended

    @property
    def seconds(self) -> float:
        return max(0.0, self.end - self.started)

    def copy(self) -> "Run":
        """Only these members are changed in place."""
        devices = [replace(each, sums=dict(each.sums), absent=dict(each.absent)) for each in self.devices]
        return replace(self, devices=devices, counted=dict(self.counted))

    def follow(self, allocation: Allocation) -> None:
        """Takes in the hooks' word."""
        self.user = allocation.user or self.user or ("" if allocation.uid is None else str(allocation.uid))
        if allocation.started is not None:
            self.started, self.started_by = allocation.started, "prolog"
        if allocation.gpus is not None:
            self.allocated = list(allocation.gpus)
        self.refused = allocation.refused or self.refused
        if (ended := end_of(allocation)) is not None:
            self.ended, self.ended_by, self.exit = ended, "epilog", allocation.exit
            self.started = min(self.started, ended)

    def is_continued_by(self, later: "Run") -> bool:
        if self.started_by == later.started_by == "prolog":
            return self.started == later.started
        if self.boot != later.boot:
            return False
        if later.started_by == "prolog":  # its processes can be seen before the prolog's word
            return self.started >= later.started
        # The epilog also runs for a job that was turned away, whose allocation may be gone by then.
        return self.ended_by != "epilog" or self.ended == later.ended or bool(self.refused and later.ended)


def end_of(allocation: Allocation) -> float | None:
    """An end before the start is an earlier run's. A job that was turned away never ran."""
    if allocation.ended is not None and allocation.ended >= (allocation.started or 0):
        return allocation.ended
    return allocation.started if allocation.refused else None


def to_document(runs: list[Run]) -> dict[str, Any]:
    return {"format": FORMAT_VERSION, "runs": plain(runs)}


def from_document(document: Any) -> list[Run]:
    """At least one run, the latest last. Raises Damaged or LaterFormat."""
    try:
        if (version := typed(int, document["format"])) > FORMAT_VERSION:
            raise LaterFormat(f"it has format {version}, from a later gpuhealth")
        runs: list[Run] = typed(list[Run], document["runs"])
    except (KeyError, TypeError, ValueError) as error:
        raise Damaged(f"it is not a job's summary ({error})") from None
    times = [time for run in runs for time in (run.started, run.updated, run.end)]
    times += [time for run in runs for each in run.faults for time in (each.first_seen, each.last_seen)]
    times += [each.time for run in runs for each in run.later_tests]
    if not times or not all(0 <= time < _LATEST_TIME for time in times):
        raise Damaged("it holds no run with possible times")
    return runs


def to_bytes(runs: list[Run]) -> bytes:
    document = to_document(runs)
    for run in document["runs"]:
        del run["later_tests"]
    return compact(document).encode()


def from_bytes(data: bytes) -> list[Run]:
    try:
        return from_document(json.loads(data))
    except (ValueError, RecursionError):
        raise Damaged("it is not JSON") from None
