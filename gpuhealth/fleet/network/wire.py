"""The lines that a pair's two tasks print. Each is short, since srun interleaves longer ones."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpuhealth.core.plain import plain
from gpuhealth.core.typed import typed
from gpuhealth.fleet.tasks import Outcome
from gpuhealth.reports.fleet.survey import Lane, Pair

_MARK = "gpuhealth-rank "
LONGEST_TEXT = 300


@dataclass
class Word:
    node: str
    unfit: str = ""  # why this node cannot take part
    ports: list[str] = field(default_factory=list)  # the nearest to each GPU, where one is
    port_gbps: float = 0.0
    begins: bool = False  # the lane is about to run
    lane: Lane | None = None


def line(word: Word) -> str:
    return _MARK + json.dumps(plain(word), ensure_ascii=False)


def _words(lines: Sequence[str]) -> Iterator[Word]:
    for text in lines:
        with contextlib.suppress(ValueError, RecursionError):
            if text.startswith(_MARK):
                yield typed(Word, json.loads(text.removeprefix(_MARK)))


def read(outcome: Outcome, round: int) -> tuple[Pair, dict[str, str]]:
    """With the nodes that kept it from running, and why."""
    names = outcome.task.nodes
    words = [word for word in _words(outcome.lines) if word.node in names]
    pair = Pair(list(names), round, ports={word.node: word.ports for word in words if word.ports})
    pair.port_gbps = min((word.port_gbps for word in words if word.port_gbps), default=0.0)
    if unfit := {word.node: word.unfit for word in words if word.unfit}:
        return pair, unfit
    begun = {word.node for word in words if word.begins}
    if begun != set(names):
        return pair, dict.fromkeys(outcome.culprits or set(names) - begun, outcome.complaint)
    for position in dict.fromkeys(word.lane.position for word in words if word.lane):
        ends = [x.lane for x in words if x.lane and x.lane.position == position and not x.begins]
        error = next((each.error for each in ends if each.error), "")
        if len(ends) < 2 and not error:
            if pair.lanes and pair.lanes[-1].error:
                break
            return Pair(list(names), round), dict.fromkeys(names, outcome.complaint)  # cut short by Slurm
        # The faster end came last, and so did not wait for the other.
        rate = 0.0 if error else max(each.bus_gbps for each in ends)
        pair.lanes.append(Lane(position, rate, sum(each.wrong_words for each in ends), error))
    return pair, {} if pair.lanes else dict.fromkeys(names, outcome.complaint)
