"""The answer of NCCL's and RCCL's status service (RAS), as JSON or as verbose text."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field

from gpuhealth.core.typed import typed

_IN_PROGRESS = 7  # ncclInProgress, which is no error
_NUMBER = "[0-9]{1,20}"
_COMMUNICATOR = re.compile(r"#[0-9]+-[0-9]+ \(([0-9a-f]+)\) ([A-Z]+)")
_OPERATION = re.compile(r"Communicator ranks have different (\w+) operation counts")
_LAUNCHED = rf"(?:launched up to operation (?P<count>{_NUMBER})|not launched any operations)"
_GROUP = re.compile(rf"(?P<size>{_NUMBER}) ranks have {_LAUNCHED}")
_RANK = re.compile(
    rf"Rank (?P<rank>{_NUMBER}) (?:(?P<alone>has {_LAUNCHED} )|.{{1,200}}? )?-- GPU (?P<gpu>{_NUMBER})"
    rf"(?: \(NVML (?P<nvml>{_NUMBER})\))? managed by process (?P<pid>{_NUMBER}) on node (?P<host>\S+)"
)
_PROCESS = re.compile(rf"Process ({_NUMBER}) on node (\S+) managing GPUs? ([0-9,]+)(?: \(NVML ([0-9,]+)\))?")
_OLD_MISSING = re.compile(r"The missing ranks?: ([0-9,]+)")


@dataclass(frozen=True)
class Place:
    """A rank has another number in each communicator, but one place."""

    host: str  # an IP address
    pid: int
    gpu: int  # as the vendor's management library numbers it in that process


@dataclass
class Group:
    """Ranks that have launched equally many operations. Text does not list the largest group's."""

    count: int
    size: int
    places: list[Place] = field(default_factory=list)


@dataclass
class Poll:
    # By communicator and operation. Text has only those whose ranks differ.
    counts: dict[tuple[str, str], list[Group]] = field(default_factory=dict)
    missing: set[Place] = field(default_factory=set)
    erring: set[Place] = field(default_factory=set)
    ranks: dict[Place, tuple[int, int]] = field(default_factory=dict)  # its communicator's size, and its rank
    is_json: bool = False

    def note(self, place: Place, rank: int, size: int = 0) -> Place:
        """The rank in the largest communicator is the one that people know."""
        self.ranks[place] = max(self.ranks.get(place, (-1, 0)), (size, rank), key=lambda each: each[0])
        return place


@dataclass
class _Status:
    init_state: int = 0
    async_error: int = 0
    unresponsive: bool = True
    considered_dead: bool = False


@dataclass
class _Rank:
    rank: int
    host: str
    pid: int
    nvml_dev: int
    status: _Status = field(default_factory=_Status)
    collective_counts: dict[str, int] = field(default_factory=dict)


@dataclass
class _Communicator:
    hash: str
    size: int
    ranks: list[_Rank]
    secondary_hash: str = ""
    missing_ranks: list[_Rank] = field(default_factory=list)


@dataclass
class _Answer:
    communicators: list[_Communicator]


def _from_json(text: str) -> Poll:
    poll = Poll(is_json=True)
    for communicator in typed(_Answer, json.JSONDecoder().raw_decode(text)[0]).communicators:
        groups: dict[str, dict[int, list[Place]]] = defaultdict(lambda: defaultdict(list))
        for each in communicator.ranks:
            place = poll.note(Place(each.host, each.pid, each.nvml_dev), each.rank, communicator.size)
            if {each.status.init_state, each.status.async_error} - {0, _IN_PROGRESS}:
                poll.erring.add(place)
            for operation, count in each.collective_counts.items():
                groups[operation][count].append(place)
        for operation, by_count in groups.items():
            key = f"{communicator.hash} {communicator.secondary_hash}", operation
            poll.counts[key] = [Group(count, len(places), places) for count, places in by_count.items()]
        for each in communicator.missing_ranks:
            # A process that answers without this communicator has only left it.
            if each.status.unresponsive or each.status.considered_dead:
                poll.missing.add(
                    poll.note(Place(each.host, each.pid, each.nvml_dev), each.rank, communicator.size)
                )
    return poll


def _from_text(text: str) -> Poll:
    poll, communicator, section, unnamed = Poll(), "", "", set[int]()
    groups: list[Group] | None = None
    for line in map(str.strip, text.splitlines()):
        if not line or line in ("INCOMPLETE", "DEAD"):
            section, groups = line and "SILENT", None
        elif match := _COMMUNICATOR.fullmatch(line):
            communicator, section, groups = match[1], match[2], None
        elif match := _OPERATION.fullmatch(line):
            groups = poll.counts[communicator, match[1]] = []
        elif groups is not None and (match := _GROUP.fullmatch(line)):
            groups.append(Group(int(match["count"] or 0), int(match["size"])))
        elif section == "SILENT" and (match := _PROCESS.fullmatch(line)):
            gpus = filter(None, (match[4] or match[3]).split(","))
            poll.missing.update(Place(match[2], int(match[1]), int(gpu[:9])) for gpu in gpus)
        elif match := _OLD_MISSING.fullmatch(line):
            unnamed.update(int(each[:9]) for each in match[1].split(",") if each)
        elif match := _RANK.fullmatch(line):
            place = Place(match["host"], int(match["pid"]), int(match["nvml"] or match["gpu"]))
            poll.note(place, int(match["rank"]))
            if section == "ERROR":
                poll.erring.add(place)
            elif groups is not None and match["alone"]:
                groups.append(Group(int(match["count"] or 0), 1, [place]))
            elif groups:
                groups[-1].places.append(place)
    if len(unnamed) == len(poll.missing) == 1:  # before 2.26 the rank and its process are told apart
        poll.note(next(iter(poll.missing)), unnamed.pop())
    return poll


def parse(text: str) -> Poll:
    """Raises ValueError."""
    if text.lstrip().startswith("{"):
        try:
            return _from_json(text.lstrip())
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
    if "Job summary" not in text or "Communicators" not in text:
        raise ValueError(f"it is no status report: {text.strip()[:80]!r}")
    return _from_text(text)
