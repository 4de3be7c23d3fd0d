"""Each GPU's speed against that of all others of its model."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuhealth.core.config import Speed
from gpuhealth.core.findings import Status
from gpuhealth.reports.fleet.survey import FIGURES, Distribution, Gpu, Node, Outlier
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.speed import shortfall

_ENOUGH_FOR_A_SPREAD = 100
_SPREADS = 6  # by chance, once in a billion values
_HIGHEST_MARK = 0.95
_DEVIATIONS_PER_MAD = 1.4826
# These take two nodes, so only the finding that the pairs gave can say which is slow.
OF_PAIRS = {"network_gbps": "network.slow", "nvlink_gbps": "network.nvlink"}


class Sample(NamedTuple):
    node: Node
    gpu: Gpu | None  # None: the figure is the node's
    figure: str
    value: float

    @property
    def kind(self) -> str:
        return (self.gpu or self.node).kind


def samples(node: Node) -> Iterator[Sample]:
    for gpu in (*node.gpus, None):
        for figure, value in (gpu or node).figures.items():
            yield Sample(node, gpu, figure, value)


def _describe(kind: str, figure: str, group: Sequence[Sample], limits: Speed) -> Distribution:
    values = sorted(each.value for each in group)
    median = statistics.median_high(values)
    spread = _DEVIATIONS_PER_MAD * statistics.median(abs(value - median) for value in values)
    share = limits.warn_below
    if len(values) >= _ENOUGH_FOR_A_SPREAD:
        share = max(limits.fail_below, min(_HIGHEST_MARK, 1 - _SPREADS * spread / median))
    return Distribution(kind, figure, values, median, spread, share * median)


def _report(slow: Sequence[tuple[Sample, Distribution]], limits: Speed) -> None:
    """One finding, for the worst figure."""
    worst, among = min(slow, key=lambda each: each[0].value / each[1].median)
    figure, ratio = FIGURES[worst.figure], worst.value / among.median
    status: Status = "fail" if ratio < limits.fail_below else "warn"
    seen = f"{figure.label} {shortfall(worst.value, among.median, figure.unit)}"
    found = finding(
        "fleet.slow",
        None,
        seen,
        status=status,
        figure=worst.figure,
        measure=worst.figure,
        needs=limits.fail_below * among.median,
        speed=worst.value,
        median=among.median,
        spread=among.spread,
        compared=len(among.values),
        ratios={sample.figure: round(sample.value / each.median, 4) for sample, each in slow},
    )
    worst.node.add("speed", found, worst.gpu)


def judge(nodes: Sequence[Node], limits: Speed) -> list[Distribution]:
    groups: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for node in nodes:
        for sample in samples(node):
            groups[sample.kind, sample.figure].append(sample)
    slow: dict[int, list[tuple[Sample, Distribution]]] = defaultdict(list)
    distributions = []
    for kind, figure in sorted(groups, key=lambda key: (list(FIGURES).index(key[1]), key[0])):
        group = groups[kind, figure]
        distributions.append(among := _describe(kind, figure, group, limits))
        for sample in group if len(group) > 1 else ():
            if figure not in OF_PAIRS:
                sample.node.tests.setdefault("speed", "pass")
            if figure in OF_PAIRS:
                status = next((x.status for x in sample.node.findings if x.id == OF_PAIRS[figure]), None)
            elif sample.value < among.mark:
                status = "fail" if sample.value < limits.fail_below * among.median else "warn"
                slow[id(sample.gpu or sample.node)].append((sample, among))
            else:
                continue
            if status:
                index = sample.gpu.index if sample.gpu else None
                among.outliers.append(Outlier(sample.node.name, index, sample.value, status))
    for own in slow.values():
        _report(own, limits)
    return distributions
