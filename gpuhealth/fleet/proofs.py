"""Which failures of a comparison are one node's own fault, and which faults on record a run has disproved.

A failure's evidence names its `measure`, and the value that it `needs`. That is what a retest must reach.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from gpuhealth.fleet.speeds import OF_PAIRS, samples
from gpuhealth.reports.fleet.survey import FIGURES, Item, Node, Pair, Survey
from gpuhealth.validators import catalogue

_FEWEST_FOR_EACH_FAILURE = 3  # where more than a third fail, the mark or the software is the likelier cause
_SETTINGS = ("power_limit_watts", "driver", "blas")
_DIGESTS = "fleet.digest-mismatch"


@dataclass
class Fresh:
    """The results that this very command has gathered. A node may have been mended since any other."""

    nodes: set[str] = field(default_factory=set)
    pairs: list[Pair] = field(default_factory=list)

    def pairs_of(self, name: str, measure: str) -> list[Pair]:
        return [each for each in self.pairs if name in each.nodes and f"{each.path}_gbps" == measure]


def is_of_comparison(item: Item) -> bool:
    return item.id in catalogue.entries_by_file()["fleet"]


def _gpus(item: Item) -> list[int]:
    return item.involves or ([] if item.gpu is None else [item.gpu])


class _Witnesses:
    """The figures of hardware that should do as well: of one kind, with the same software and power limit."""

    def __init__(self, survey: Survey) -> None:
        self._nodes, self._pairs = {node.name: node for node in survey.nodes}, survey.pairs
        self._values: dict[object, list[float]] = defaultdict(list)
        for node in survey.nodes:
            for sample in samples(node):
                self._values[self._group(node, sample.figure)].append(sample.value)

    @staticmethod
    def _group(node: Node, measure: str) -> object:
        kinds = node.kind if FIGURES[measure].of_node else frozenset(gpu.kind for gpu in node.gpus)
        return measure, kinds, *map(node.facts.get, _SETTINGS)

    def single_out(self, node: Node, measure: str, needs: float) -> bool:
        values = self._values[self._group(node, measure)]
        if _FEWEST_FOR_EACH_FAILURE * sum(each < needs for each in values) > len(values):
            return False
        if measure not in OF_PAIRS:
            return True
        own = (each for each in self._pairs if node.name in each.nodes and f"{each.path}_gbps" == measure)
        partners = {name for pair in own for name in pair.nodes}
        return sum(self._nodes[name].figures.get(measure, 0) >= needs for name in partners) >= 2


def excuse_shared_failures(survey: Survey) -> None:
    """A failure that no witness singles out still fails the run, but is not blamed on the node."""
    suspected = [(node, x) for node in survey.nodes for x in faults_of(node)]
    if not suspected:
        return
    witnesses = _Witnesses(survey)
    voters = [gpu for node in survey.nodes for gpu in node.gpus if gpu.digests]
    outvoted = [node.kind for node, item in suspected if item.id == _DIGESTS]
    for node, item in suspected:
        if item.id == _DIGESTS:
            alike = sum(gpu.model == node.model for gpu in voters)
            is_own = _FEWEST_FOR_EACH_FAILURE * outvoted.count(node.kind) <= alike
        else:
            measure, needs = item.evidence["measure"], item.evidence["needs"]
            is_own = "partners" in item.evidence or witnesses.single_out(node, measure, needs)
        if not is_own:
            item.blame = "none"


def faults_of(node: Node) -> list[Item]:
    """Those that the node's own tests could not have found."""
    return [x for x in node.findings if (x.status, x.blame) == ("fail", "hardware") and is_of_comparison(x)]


def is_known_to_node(node: Node, item: Item) -> bool:
    """A GPU that failed beside its siblings is on record as slow, and the node can retest that by itself."""
    slow = (x for x in node.findings if x.id.startswith("speed.") and x.status == "fail")
    is_relative = item.id in ("fleet.slow", "baseline.slower")
    return is_relative and any(item.gpu in _gpus(each) for each in slow)


def is_fresh(item: Item, fresh: Fresh) -> bool:
    name, measure = item.node or "", item.evidence.get("measure")
    if measure not in OF_PAIRS:
        return name in fresh.nodes
    met = {each for pair in fresh.pairs_of(name, measure) for each in pair.nodes}
    return bool(met.intersection(item.evidence.get("partners", met)))


def as_recorded(item: Item) -> Item:
    """With the command that retests it. A path between nodes is no GPU, so a new GPU must not clear it."""
    if "partners" in item.evidence:
        path = "" if item.gpu is None else f"the link of GPU {item.gpu}"
        item = replace(item, gpu=None, pci=None, device=item.device or path)
    if measure := item.evidence.get("measure"):
        nodes = f"{item.node},PARTNER" if measure in OF_PAIRS else item.node
        retest = f"gpuhealth fleet diag -r {FIGURES[measure].test} -w {nodes}"
        item = replace(item, remedy=f"{item.remedy} Then, as root, run `{retest}`.")
    return item


def is_among(stored: Item, found: Sequence[Item]) -> bool:
    def problem(item: Item) -> object:
        return item.id, item.device, _gpus(item), item.evidence.get("measure")

    return problem(stored) in [problem(as_recorded(each)) for each in found]


def _retests(node: Node, stored: Item, measure: str, fresh: Fresh) -> Iterator[float]:
    """What each part that was at fault has now reached."""
    if measure in OF_PAIRS:
        position = stored.evidence.get("lane")
        lanes = [x for pair in fresh.pairs_of(node.name, measure) for x in pair.lanes]
        own = [lane for lane in lanes if lane.position == position]
        if own and not any(lane.error or lane.wrong_words for lane in own):
            yield max(lane.bus_gbps for lane in own)
    elif node.name in fresh.nodes:
        figures = {gpu.index: gpu.figures for gpu in node.gpus}
        holders = [node.figures] if FIGURES[measure].of_node else [figures.get(x, {}) for x in _gpus(stored)]
        yield from (each.get(measure, -1) for each in holders)


def is_disproved(node: Node, stored: Item, fresh: Fresh) -> bool:
    measure, needs = stored.evidence.get("measure"), stored.evidence.get("needs")
    if not isinstance(measure, str) or measure not in FIGURES or not isinstance(needs, int | float):
        return False
    reached = min(_retests(node, stored, measure, fresh), default=-1)
    return reached >= needs and not is_among(stored, faults_of(node))
