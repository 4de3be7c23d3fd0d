"""From the pairs' results to the node at fault. One bad pair never convicts either end."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuhealth.core.config import Speed
from gpuhealth.core.findings import Finding
from gpuhealth.core.text import counted
from gpuhealth.reports.fleet.survey import Item, Lane, Node, Pair, Survey
from gpuhealth.validators import speed
from gpuhealth.validators.catalogue import finding

Trouble = Literal["slow", "wrong", "broken"]
Path = Literal["network", "nvlink"]
_LEAST_SHARE_OF_A_PORT = 0.5
_End = tuple[str, int | None]  # a node and a lane's position


@dataclass(frozen=True)
class _Trial:
    """A lane, as one of its nodes saw it."""

    partner: str
    lane: Lane
    usual: float
    trouble: Trouble | None

    def __str__(self) -> str:
        if self.trouble == "slow":
            return speed.shortfall(self.lane.bus_gbps, self.usual, "GB/s")
        return (
            f"failed: {self.lane.error}"
            if self.lane.error
            else f"gave {counted(self.lane.wrong_words, 'wrong word')}"
        )


def _trouble(lane: Lane, usual: float, limits: Speed) -> Trouble | None:
    if lane.error or lane.wrong_words:
        return "broken" if lane.error else "wrong"
    return "slow" if usual and speed.grade(lane.bus_gbps / usual, limits) else None


class Verdicts:
    def __init__(
        self, pairs: Sequence[Pair], nodes: Mapping[str, Node], limits: Speed, path: Path = "network"
    ) -> None:
        """Of the pairs that took that path."""
        self._nodes, self._limits, self._path = nodes, limits, path
        self._what = "all-reduce over NVLink" if path == "nvlink" else "all-reduce"
        pairs = [pair for pair in pairs if pair.path == path]
        self._ports = {name: ports for pair in pairs for name, ports in pair.ports.items()}
        self.partners: dict[str, set[str]] = defaultdict(set)
        self._trials: dict[_End, list[_Trial]] = defaultdict(list)
        rates: dict[tuple[str, int | None], list[float]] = defaultdict(list)
        for pair in pairs:
            for lane in (each for each in pair.lanes if each.bus_gbps > 0):
                rates[nodes[pair.nodes[0]].kind, lane.position].append(lane.bus_gbps)
        # One bad node of three is in two thirds of the pairs, so the median would not do.
        usual = {key: sorted(each)[len(each) * 3 // 4] for key, each in rates.items()}
        self._usual, self._pairs = usual, pairs
        self._lone_kinds = sorted(kind for (kind, at), each in rates.items() if at is None and len(each) == 1)
        for pair in pairs:
            for name, partner in (pair.nodes, pair.nodes[::-1]):
                self.partners[name].add(partner)
                for lane in pair.lanes:
                    rate = usual.get((nodes[name].kind, lane.position), 0.0)
                    trial = _Trial(partner, lane, rate, _trouble(lane, rate, limits))
                    self._trials[name, lane.position].append(trial)
        self._guilt = {end: found for end in self._trials if (found := self._convicting(end))}
        self._culprits = {name for name, _ in self._guilt}
        self._unexplained = [
            (name, trial)
            for (name, position), trials in self._trials.items()
            for trial in trials
            if trial.trouble and not any(self._explains(each, position) for each in (name, trial.partner))
        ]
        unproven = {name for name in self.partners if not self._has_passed((name, None))}
        self.suspects = ({name for name, _ in self._unexplained} | unproven) - self._culprits

    def _has_passed(self, end: _End) -> bool:
        return any(trial.trouble is None for trial in self._trials.get(end, ()))

    def _convicting(self, end: _End) -> list[_Trial]:
        """Its bad trials, if they are most of those with partners that have passed, and at least two."""
        fair = [x for x in self._trials[end] if not x.trouble or self._has_passed((x.partner, end[1]))]
        bad = [trial for trial in fair if trial.trouble]
        return bad if len(bad) >= 2 and 2 * len(bad) > len(fair) else []

    def _explains(self, name: str, position: int | None) -> bool:
        return name in self._culprits if position is None else (name, position) in self._guilt

    def is_sound(self, name: str) -> bool:
        return bool(self.partners.get(name)) and name not in self.suspects and name not in self._culprits

    def _accusation(self, name: str, position: int | None, trials: Sequence[_Trial]) -> Finding:
        order = ["wrong", "broken", "slow"]
        shown = min(trials, key=lambda each: (order.index(each.trouble or "slow"), -each.lane.bus_gbps))
        ports, partners = self._ports.get(name, []), [each.partner for each in trials]
        port = ports[position] if position is not None and position < len(ports) else ""
        seen = (
            f"{'The' if position is None else 'its'} {self._what} with {' and with '.join(partners)} {shown}"
        )
        return finding(
            "network.nvlink" if self._path == "nvlink" else f"network.{shown.trouble}",
            None,
            seen + f". Its nearest card is {port}" * bool(port),
            status=speed.grade(shown.lane.bus_gbps / shown.usual, self._limits)
            if shown.trouble == "slow"
            else None,
            device=port,
            partners=partners,
            bus_gbps=[each.lane.bus_gbps for each in trials],
            usual_gbps=shown.usual,
            measure=f"{self._path}_gbps",
            lane=position,
            needs=self._limits.fail_below * shown.usual,
        )

    def _doubts(self) -> Iterator[tuple[str, Finding]]:
        """One for each end of a pair, for its gravest lane."""
        gravest_last = sorted(self._unexplained, key=lambda each: each[1].trouble != "slow")
        for (name, partner), trial in {(name, x.partner): x for name, x in gravest_last}.items():
            over = "all GPUs" if trial.lane.position is None else f"GPU {trial.lane.position}"
            seen = f"The {self._what} with {partner}, over {over}, {trial}"
            status: Literal["warn"] | None = "warn" if trial.trouble == "slow" else None
            yield name, finding("network.unexplained", None, seen, status=status, partner=partner)

    def _under_rate(self) -> Iterator[Finding]:
        """What is slow in all pairs is no outlier, so the usual speed is held to that of the ports."""
        for kind in dict.fromkeys(kind for kind, _ in self._usual):
            port = min(x.port_gbps for x in self._pairs if self._nodes[x.nodes[0]].kind == kind)
            lowest = min(rate for (own, _), rate in self._usual.items() if own == kind)
            if lowest < _LEAST_SHARE_OF_A_PORT * port:
                seen = f"The usual all-reduce between {kind} nodes runs at {speed.figure(lowest)} GB/s"
                seen += f" over its slowest link, and one port carries {speed.figure(port)}"
                yield finding("network.under-rate", None, seen, bus_gbps=lowest, port_gbps=port)

    def report(self, survey: Survey) -> None:
        survey.findings += map(Item.of, self._under_rate())
        on_a_rail = {name for name, position in self._guilt if position is not None}
        for (name, position), trials in self._guilt.items():
            node = self._nodes[name]
            if position is not None or name not in on_a_rail:
                gpu = node.gpus[position] if position is not None and position < len(node.gpus) else None
                node.add(self._path, self._accusation(name, position, trials), gpu)
        for name, found in self._doubts():
            self._nodes[name].add(self._path, found)
        for name in list(self.partners):
            node, whole = self._nodes[name], self._trials.get((name, None), ())
            if rate := max((each.lane.bus_gbps for each in whole), default=0):
                node.figures[f"{self._path}_gbps"] = rate
            if self._has_passed((name, None)):
                node.mark(self._path, "pass")
        if lonely := sorted({self._nodes[x].kind for x, y in self.partners.items() if len(y) == 1}):
            survey.notes.append(
                f"Some {' and '.join(lonely)} nodes met only one partner in the {self._what}, "
                "which isolates nothing."
            )
        for kind in self._lone_kinds:
            survey.notes.append(
                f"The one pair of {kind} nodes has no other {self._what} to be compared with: "
                "unless it is far under its ports' rate, "
                "only --criteria or --baseline can show that it is slow."
            )
