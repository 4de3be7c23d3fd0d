"""What the live follower must remember across a restart, as plain JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuhealth.core.plain import plain
from gpuhealth.core.typed import typed
from gpuhealth.validators.kernel_log.book import MOST_WAITING
from gpuhealth.validators.kernel_log.judge import Judge, Sighting
from gpuhealth.validators.kernel_log.ruleset import Rules
from gpuhealth.validators.kernel_log.tally import Line, Tally

VERSION = 1
_KEPT_CHARACTERS = 400
_OF_A_TALLY = ("pci", "device", "count", "streak", "due", "part_of", "explained", "pid", "process")

_Line = tuple[str, float, str, int]


@dataclass
class Place:
    boot: str
    sequence: int | None = None  # of the last record read
    skew: float = 0.0  # CLOCK_MONOTONIC less the log's own clock


@dataclass
class _Waiting:
    id: str
    lines: tuple[_Line, _Line]  # the first and the last
    pci: str | None
    device: str
    count: int
    streak: int
    due: float
    part_of: str | None
    explained: bool
    pid: str | None
    process: str | None


def remember(place: Place, judge: Judge) -> dict[str, Any]:
    waiting = [
        {
            "id": each.rule.id,
            **{key: getattr(each, key) for key in _OF_A_TALLY},
            "lines": [
                [line.message[:_KEPT_CHARACTERS], line.seconds, line.stamp, line.number]
                for line in (each.first, each.last)
            ],
        }
        for each in judge.book.waiting.values()
    ]
    hive = [[each.id, each.pci, each.seconds] for each in judge.first_in_hive.values()]
    return {"version": VERSION, **plain(place), "waiting": waiting, "hive": hive}


def recall(memory: Mapping[str, Any] | None, boot: str, rules: Rules) -> tuple[Place, Judge]:
    """A fresh start, if the memory is junk or another boot's."""
    judge = Judge(rules)
    try:
        if not memory or memory["version"] != VERSION or memory["boot"] != boot:
            return Place(boot), judge
        place = typed(Place, memory)
        waiting = typed(list[_Waiting], memory["waiting"])
        hive = typed(list[tuple[str, str | None, float]], memory["hive"])
    except (LookupError, TypeError, ValueError):
        return Place(boot), judge
    counts = (x for kept in waiting for x in (kept.count, kept.streak, *(line[3] for line in kept.lines)))
    if any(each < 0 for each in (place.sequence or 0, *counts)):
        return Place(boot), judge
    for kept in waiting[: 2 * MOST_WAITING]:
        if (rule := rules.rule(kept.id)) and rule.patience:
            first, last = (Line(*each) for each in kept.lines)
            tally = Tally(rule, first=first, last=last, **{key: getattr(kept, key) for key in _OF_A_TALLY})
            judge.book.waiting[tally.key] = tally
    judge.first_in_hive = {id: Sighting(id, pci, seconds, 0) for id, pci, seconds in hive}
    return place, judge
