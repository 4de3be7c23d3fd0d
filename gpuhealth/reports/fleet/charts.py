"""The page's pictures: the heat map, the distributions and the peer matrices."""

import contextlib
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpuhealth.core.config import Speed
from gpuhealth.core.findings import Status, rank
from gpuhealth.core.hostlist import fold
from gpuhealth.core.text import counted
from gpuhealth.core.typed import typed
from gpuhealth.reports.fleet.markup import Markup, tag
from gpuhealth.reports.fleet.survey import FIGURES, Distribution, Node, Outlier
from gpuhealth.validators.speed import figure, grade

SIGNS = {"pass": "", "warn": "!", "fail": "\u00d7", "unknown": "?", "skip": "\u2013"}  # for black-and-white

_MOST_UNFOLDED = 32
_MOST_MATRICES = 24
_MOST_NAMED = 3
_BINS, _WIDTH, _LEFT, _BASE, _TALLEST = 40, 260, 10, 62, 48
_Matrix = Mapping[tuple[int, str], float]


def _heat_row(nodes: Sequence[Node], tests: Sequence[str]) -> Markup:
    names, own = fold(node.name for node in nodes), nodes[0].tests
    cells = (
        tag("td", SIGNS[own[test]], kind=own[test], title=f"{test}: {own[test]}")
        if test in own
        else tag("td")
        for test in tests
    )
    count = tag("small", f" {counted(len(nodes), 'node')}") if len(nodes) > 1 else ""
    return tag("tr", tag("th", tag("span", names, title=names), count), cells)


def heat_map(nodes: Sequence[Node]) -> Markup:
    """In a large fleet, nodes with the same results share a row."""
    fullest_first = sorted(nodes, key=lambda node: -len(node.tests))
    tests = list(dict.fromkeys(test for node in fullest_first for test in node.tests))
    rows: dict[object, list[Node]] = defaultdict(list)
    for node in nodes if len(nodes) <= _MOST_UNFOLDED else sorted(nodes, key=lambda x: rank(x.verdict)):
        rows[node.name if len(nodes) <= _MOST_UNFOLDED else frozenset(node.tests.items())].append(node)
    head = tag("thead", tag("tr", tag("th"), (tag("th", tag("span", test)) for test in tests)))
    return tag("table", head, tag("tbody", (_heat_row(each, tests) for each in rows.values())), kind="heat")


def _who(outlier: Outlier) -> str:
    return outlier.node + f" GPU {outlier.gpu}" * (outlier.gpu is not None)


def distribution(of: Distribution) -> Markup:
    what, lines = FIGURES[of.figure], {"median": of.median, "mark": of.mark, "floor": of.floor}
    low, high = min(of.values[0], of.mark, of.floor or of.mark), max(of.values[-1], of.floor or 0)
    low, high = low - 0.02 * of.median, high + 0.02 * of.median

    def x(value: float) -> str:
        return f"{_LEFT + _WIDTH * (value - low) / (high - low):.1f}"

    bins = Counter(int(_BINS * (value - low) / (high - low)) for value in of.values)
    tallest, step = max(bins.values()), _WIDTH / _BINS
    heights = {place: max(2, _TALLEST * count / tallest) for place, count in bins.items()}
    bars = "".join(
        f"M{_LEFT + step * place:.1f} {_BASE}v-{height:.1f}h{step - 1:.1f}V{_BASE}z"
        for place, height in heights.items()
    )
    outliers = sorted(of.outliers, key=lambda each: each.value)
    # One dot for each position, however many outliers fall on it.
    dots = {x(each.value): each for each in reversed(outliers)}
    picture = tag(
        "svg",
        tag("path", d=bars, kind="bars"),
        (
            tag("path", tag("title", f"{name} {figure(at)}"), d=f"M{x(at)} 8V{_BASE}", kind=name)
            for name, at in lines.items()
            if at
        ),
        (
            tag(
                "circle",
                tag("title", f"{_who(y)}: {figure(y.value)}"),
                cx=at,
                cy=_BASE - 14,
                r=4,
                kind=y.status,
            )
            for at, y in dots.items()
        ),
        tag("path", d=f"M{_LEFT} {_BASE}h{_WIDTH}", kind="axis"),
        tag("text", figure(low), x=_LEFT, y=_BASE + 13),
        tag("text", f"{figure(high)} {what.unit}", x=_LEFT + _WIDTH, y=_BASE + 13, text_anchor="end"),
        viewBox=f"0 0 {_WIDTH + 2 * _LEFT} {_BASE + 17}",
        role="img",
    )
    named = ", ".join(f"{_who(each)} ({each.value / of.median - 1:+.0%})" for each in outliers[:_MOST_NAMED])
    named += f" and {len(outliers) - _MOST_NAMED:,} more" * (len(outliers) > _MOST_NAMED)
    summary = f"Median {figure(of.median)}, spread {of.spread / of.median:.1%}, of {len(of.values):,}"
    return tag(
        "figure",
        tag("figcaption", tag("b", what.label), f" {of.model}"),
        picture,
        tag("small", summary + f", floor {of.floor or 0:g}" * bool(of.floor)),
        tag("small", named, kind="outliers") if named else "",
    )


def _matrix(title: str, values: _Matrix, statuses: Mapping[tuple[int, str], Status | None]) -> Markup:
    gpus = sorted({source for source, _ in values})

    def cell(key: tuple[int, str]) -> Markup:
        return (
            tag("td", figure(values[key]), kind=statuses.get(key) or "pass") if key in values else tag("td")
        )

    rows = (tag("tr", tag("th", str(source)), (cell((source, str(x))) for x in gpus)) for source in gpus)
    head = tag("tr", tag("th"), (tag("th", str(target)) for target in gpus))
    return tag("figure", tag("figcaption", title), tag("table", head, rows, kind="matrix"))


def _peers(node: Node) -> _Matrix:
    return {(gpu.index, target): rate for gpu in node.gpus for target, rate in gpu.peer_gbps.items()}


def _accused(node: Node) -> dict[tuple[int, str], Status]:
    """The copies that the node's own test found fault with."""
    found = {}
    for item in (each for each in node.findings if each.id in ("speed.peer", "link.corrupt")):
        with contextlib.suppress(ValueError):
            for source, target in typed(list[tuple[int, int]], item.evidence.get("pairs")):
                found[source, str(target)] = item.status
    return found


def peer_matrices(nodes: Sequence[Node], limits: Speed) -> Iterator[Markup]:
    """Each kind of node's median, and the nodes that fall short of it. Routes differ, so cells meet cells."""
    kinds: dict[str, list[Node]] = defaultdict(list)
    for node in (each for each in nodes if any(gpu.peer_gbps for gpu in each.gpus)):
        kinds[node.kind].append(node)
    for kind, alike in kinds.items():
        cells: dict[tuple[int, str], list[float]] = defaultdict(list)
        for node in alike:
            for key, rate in _peers(node).items():
                cells[key].append(rate)
        usual = {key: statistics.median_high(rates) for key, rates in cells.items()}
        if len(alike) > 1:
            yield _matrix(f"Median of {len(alike):,} nodes with {kind}", usual, {})
        odd = []
        for node in alike:
            own = _peers(node)
            statuses = {key: grade(rate / (usual[key] or 1), limits) for key, rate in own.items()}
            statuses |= _accused(node)
            if len(alike) == 1 or len(nodes) <= _MOST_MATRICES or any(statuses.values()):
                odd.append((node, own, statuses))
        odd.sort(key=lambda each: min(each[1].values()))
        yield from (_matrix(node.name, own, statuses) for node, own, statuses in odd[:_MOST_MATRICES])
        if len(odd) > _MOST_MATRICES:
            yield tag("p", f"Also with a slow link: {fold(node.name for node, *_ in odd[_MOST_MATRICES:])}.")
