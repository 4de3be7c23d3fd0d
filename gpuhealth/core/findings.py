"""Findings, verdicts and the exit statuses that they map to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["pass", "warn", "fail", "unknown", "skip"]
Blame = Literal["hardware", "application", "none"]
# "test": a warning that calls for a load test of its GPU, which `retest` names. The test decides.
Action = Literal["none", "watch", "test", "inspect", "reset", "reboot", "rma"]
# What closes a finding. A person always can, and a new serial closes any finding about a GPU.
Clear = Literal[
    "recovery",  # it is no longer seen, or the driver says that it is over
    "time",  # it has not happened again for `quiet_seconds`
    "reset",
    "reboot",
    "test",
    "fleet",  # a pass in root's `fleet diag`, for what takes other nodes to show
    "serial",
    "person",
]
Mode = Literal["enforce", "observe", "off"]

EXIT_UNKNOWN = 3
EXIT_USAGE = 64

WORST_FIRST: tuple[Status, ...] = ("fail", "unknown", "warn", "pass", "skip")


@dataclass(frozen=True)
class Finding:
    id: str
    status: Status
    blame: Blame
    action: Action
    summary: str  # what was seen
    meaning: str
    remedy: str
    gpu: int | None = None
    pci: str | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict)
    # The GPUs that a finding with no single `gpu` bears on, such as both ends of a link.
    involves: tuple[int, ...] = ()
    device: str = ""  # what it is about, where `pci` does not say: a port, a mount, a DIMM, a script
    clears: tuple[Clear, ...] = ("person",)
    quiet_seconds: float | None = None  # for "time". None: agent.hold
    retest: str = ""  # for "test": what `diag -r` must pass. Empty: level 2
    count: int = 1  # of events folded into it
    first_seen: float | None = None  # seconds since the epoch
    last_seen: float | None = None
    observed: Status | None = None  # the status that it would have, if its rule were enforced
    record: str = ""  # its name in the store, if it is stored

    @property
    def drain(self) -> bool:
        return self.status == "fail" and self.blame == "hardware"

    def bears_on(self, gpu: int | None) -> bool:
        """None stands for the node as a whole."""
        return gpu in self.involves if self.involves else gpu == self.gpu


def particulars(finding: Finding) -> tuple[object, ...]:
    """What tells apart two findings of one id about one device."""
    return tuple(finding.evidence.get(key) for key in ("unit", "measure", "check", "vendor", "cause"))


def counting(findings: Iterable[Finding]) -> list[Status]:
    """The statuses that a live node's verdict is made of. A job's own faults say nothing about the node."""
    return [each.status for each in findings if each.blame != "application"]


def rank(status: Status) -> int:
    """To sort by, the most severe first."""
    return WORST_FIRST.index(status)


def worst(statuses: Iterable[Status]) -> Status:
    """The most severe status; 'skip' if there is none."""
    return min(statuses, key=WORST_FIRST.index, default="skip")


def verdict(statuses: Iterable[Status]) -> Status:
    """Like worst(), but nothing checked is unknown, never a pass."""
    result = worst(statuses)
    return "unknown" if result == "skip" else result


def exit_status(result: Status, strict: bool = False) -> int:
    return {"pass": 0, "warn": int(strict), "fail": 2}.get(result, EXIT_UNKNOWN)
