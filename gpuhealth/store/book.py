"""What is remembered. Any two versions merge, in either order, so that writers need not take turns."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from gpuhealth.core.findings import Clear, Finding, Status, particulars

T = TypeVar("T")
DeedKind = Literal[
    "would-drain", "over-budget", "drained", "held", "returning", "evidence", "repair", "resumed"
]

# The most that are kept of each class, so that jobs' faults cannot push out the hardware's history.
# Open failures have no limit.
_MOST = {"job": 100, "open warning": 300, "closed warning": 150, "closed failure": 300}
_MOST_CLOSED_ALIKE = 10
_MOST_SILENCES = 200
_MOST_DEEDS = 200


@dataclass(frozen=True)
class Record:
    """One finding, from when it opened until it was cleared."""

    uid: str
    finding: Finding  # as its rule gave it, whatever the site's policy
    source: str  # the test that found it
    gpus: tuple[str, ...]  # the lasting ids of those that it bears on
    boot: str  # in which it was last seen
    simulated: bool
    closed: float | None = None
    closed_by: Clear | None = None
    note: str = ""  # who cleared it, and why

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for two records of one problem."""
        found = self.finding
        where = self.gpus or found.pci
        kind = found.id, found.status, "recovery" in found.clears
        return (self.simulated, *kind, where, found.device, *particulars(found))

    @property
    def opened(self) -> float:
        return self.finding.first_seen or 0.0

    @property
    def last_seen(self) -> float:
        return self.finding.last_seen or 0.0

    def has_counted(self, other: "Record") -> bool:
        """Whether the other's lines of the kernel log, or its NVML events, are in this one already."""
        mine, theirs = self.finding.evidence, other.finding.evidence
        if self.boot != other.boot:
            return False
        # An event has no number, only the span in which it came. Whoever saw one in that span saw them all.
        if "heard_since" in theirs:
            return bool(self.last_seen > theirs["heard_since"])
        if theirs.get("sequence") is None:
            return False
        if "heard_since" in mine:
            return self.last_seen >= other.last_seen
        return mine.get("sequence") is not None and bool(mine["sequence"] >= theirs["sequence"])

    def cleared(self, by: Clear, now: float, note: str = "") -> "Record":
        # Never before it was last seen, or a clock that was set back would undo this at the next merge.
        return replace(self, closed=max(now, self.last_seen), closed_by=by, note=note)


@dataclass(frozen=True)
class Silence:
    uid: str
    pattern: str  # of finding ids
    gpu: str  # a lasting id; empty for any
    device: str  # a port, a mount or a PCI address; empty for any
    until: float
    note: str
    simulated: bool


@dataclass(frozen=True)
class LastResult:
    gpu: str  # its lasting id
    test: str
    status: Status
    finished: float  # seconds since the epoch
    simulated: bool


@dataclass(frozen=True)
class Deed:
    """Something that was done about the node in Slurm, or would have been."""

    uid: str
    time: float
    kind: DeedKind
    text: str
    faults: list[dict[str, Any]]  # each with its id, record, pci and action
    job: str
    simulated: bool


@dataclass(frozen=True)
class Mark:
    """Where a reader had got to: a cursor, or the counters' last values."""

    changed: float
    value: Any


@dataclass(frozen=True)
class Book:
    records: tuple[Record, ...] = ()  # oldest first
    silences: tuple[Silence, ...] = ()
    results: tuple[LastResult, ...] = ()  # the latest of each load test on each GPU
    marks: Mapping[str, Mark] = field(default_factory=dict)
    deeds: tuple[Deed, ...] = ()  # oldest first


Change = Callable[[Book], Book]


def unchanged(book: Book) -> Book:
    return book


def _best(items: Iterable[T], name: Callable[[T], Any], rank: Callable[[T], Any]) -> list[T]:
    """For each name, the item of the highest rank."""
    chosen = {name(each): each for each in sorted(items, key=rank)}
    return [chosen[each] for each in sorted(chosen)]


def _progress(record: Record) -> tuple[object, ...]:
    """A clearing outranks all that was seen before it, and nothing that was seen after."""
    closed = record.closed is not None
    return record.closed if closed else record.last_seen, closed, record.finding.count


def _without_twins(records: list[Record]) -> list[Record]:
    """Two writers can each open a record of the same thing."""
    alike: dict[Hashable, list[Record]] = {}
    for record in sorted(records, key=lambda each: (each.opened, each.uid)):
        alike.setdefault(record.key, []).append(record)
    kept = []
    for group in alike.values():
        closed = [each for each in group if each.closed is not None]
        still_open = [
            each for each in group if each.closed is None and not any(x.has_counted(each) for x in closed)
        ]
        kept += closed[-_MOST_CLOSED_ALIKE:]
        if still_open:
            first, latest = still_open[0], max(still_open, key=_progress)
            count = max(each.finding.count for each in still_open)
            folded = replace(latest.finding, first_seen=first.opened, count=count)
            kept.append(replace(latest, uid=first.uid, finding=folded))
    return kept


def _class(record: Record) -> str:
    if record.finding.blame == "application":
        return "job"
    state = "open" if record.closed is None else "closed"
    return f"{state} {'warning' if record.finding.status == 'warn' else 'failure'}"


def _within_limits(records: list[Record]) -> tuple[Record, ...]:
    kept, counts = [], Counter[str]()
    for record in sorted(records, key=lambda each: (each.closed or each.last_seen, each.uid), reverse=True):
        counts[kind := _class(record)] += 1
        if kind not in _MOST or counts[kind] <= _MOST[kind]:
            kept.append(record)
    return tuple(sorted(kept, key=lambda each: (each.opened, each.uid)))


def merge(*books: Book) -> Book:
    records = _best((x for each in books for x in each.records), lambda x: x.uid, _progress)
    # A silence is only ever shortened.
    silences = _best((x for each in books for x in each.silences), lambda x: x.uid, lambda x: -x.until)
    results = _best(
        (x for each in books for x in each.results),
        lambda x: (x.gpu, x.test, x.simulated),
        lambda x: x.finished,
    )
    marks = _best((x for each in books for x in each.marks.items()), lambda x: x[0], lambda x: x[1].changed)
    deeds = {(x.time, x.uid): x for each in books for x in each.deeds}
    return Book(
        _within_limits(_without_twins(records)),
        tuple(sorted(silences, key=lambda each: (each.until, each.uid))[-_MOST_SILENCES:]),
        tuple(results),
        dict(marks),
        tuple(deeds[each] for each in sorted(deeds)[-_MOST_DEEDS:]),
    )
