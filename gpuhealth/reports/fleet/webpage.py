"""A survey as one page that needs nothing else. It has no script, and its policy allows none."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from gpuhealth import __version__
from gpuhealth.core.config import Speed
from gpuhealth.core.findings import rank
from gpuhealth.core.hostlist import fold
from gpuhealth.core.plain import plain
from gpuhealth.core.text import counted
from gpuhealth.reports.fleet import charts
from gpuhealth.reports.fleet.markup import Content, Markup, table, tag
from gpuhealth.reports.fleet.survey import FACTS, Item, Node, Survey, nodes_of
from gpuhealth.reports.fleet.text import SIMULATED, inventory
from gpuhealth.reports.wording import moment

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_FEWEST_FOR_A_GRID = 33
_MOST_OPEN_ROWS = 50
_LONGEST_EVIDENCE = 2000


def _badge(status: str, text: str = "") -> Markup:
    return tag("span", text or status.upper(), kind=f"badge {status}")


def _section(id: str, title: str, help: str, *content: Content) -> Markup:
    return tag("section", tag("h2", title), tag("p", help, kind="quiet") if help else "", content, id=id)


def _header(survey: Survey) -> Iterator[Markup]:
    yield tag("h1", _badge(survey.verdict), survey.title)
    seed = "" if survey.seed is None else f", seed {survey.seed}"
    yield tag(
        "p", f"{inventory(survey)}. {moment(survey.time)}, gpuhealth {__version__}{seed}.", kind="quiet"
    )
    if survey.simulated:
        yield tag("p", SIMULATED, kind="simulated")
    yield tag(
        "p", (_badge(status, f"{len(names):,} {status}") for status, names in survey.by_verdict().items())
    )
    if len(survey.nodes) >= _FEWEST_FOR_A_GRID:
        yield tag(
            "div",
            (tag("i", kind=x.verdict, title=f"{x.name}: {x.verdict}") for x in survey.nodes),
            kind="nodes",
        )
    causes = (
        tag("li", _badge(x[0].status), tag("a", x[0].id, href=f"#cause-{number}"), f" {fold(nodes_of(x))}")
        for number, x in enumerate(survey.causes())
    )
    yield tag("ul", causes, kind="causes")
    yield from (tag("p", note, kind="quiet") for note in survey.notes)


def _spelled(value: object, depth: int = 0) -> str:
    if isinstance(value, list) and depth < 2:
        return f"[{', '.join(_spelled(each, depth + 1) for each in value)}]"
    return f"{value:.6g}" if type(value) is float else value if type(value) is str else json.dumps(value)


def _evidence(item: Item) -> str:
    text = "; ".join(f"{key}: {_spelled(plain(value))}" for key, value in item.evidence.items())
    return text[:_LONGEST_EVIDENCE] + "..." * (len(text) > _LONGEST_EVIDENCE)


def _cause(number: int, items: list[Item], nodes: dict[str | None, Node]) -> Markup:
    alike: dict[tuple[str, ...], list[Item]] = defaultdict(list)
    for item in items:
        gpus = nodes[item.node].gpus if item.node in nodes else ()
        serial = next((f"serial {gpu.serial}" for gpu in gpus if gpu.index == item.gpu and gpu.serial), "")
        device = ", ".join(filter(None, [item.device, item.pci, serial]))
        alike[device, item.summary, _evidence(item)].append(item)
    rows = [
        [fold(nodes_of(same)) or "all", device, [summary, tag("div", tag("code", evidence), kind="quiet")]]
        for (device, summary, evidence), same in alike.items()
    ]
    first, header, rest = items[0], ("Node", "Device", "Seen, and the evidence"), rows[_MOST_OPEN_ROWS:]
    return tag(
        "article",
        tag("h3", _badge(first.status), first.id + f", action: {first.action}" * (first.action != "none")),
        tag("p", first.meaning, " ", tag("b", first.remedy)),
        table(header, rows[:_MOST_OPEN_ROWS], "list"),
        tag("details", tag("summary", f"{len(rest):,} more"), table(header, rest, "list")) if rest else "",
        id=f"cause-{number}",
    )


def _inventory(survey: Survey) -> Iterator[Markup]:
    holders: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for node in survey.nodes:
        for fact, value in node.facts.items():
            holders[node.model][fact, value].append(node.name)
    for model, facts in holders.items():
        in_order = sorted(facts.items(), key=lambda each: (list(FACTS).index(each[0][0]), -len(each[1])))
        yield tag("h3", model)
        rows = (
            (FACTS[fact], value, counted(len(names), "node"), fold(names))
            for (fact, value), names in in_order
        )
        yield table(("What", "Value", "On", "Nodes"), rows, "list")


def _sections(survey: Survey, limits: Speed) -> Iterator[Markup]:
    legend = (_badge(status, f"{sign} {status}") for status, sign in charts.SIGNS.items())
    yield _section("heat-map", "Nodes by test", "", charts.heat_map(survey.nodes), tag("p", legend))
    if survey.distributions:
        help = "Black is the median, and red a floor. Left of the dashed line, a value is an outlier."
        gravest_first = sorted(
            survey.distributions,
            key=lambda x: min((rank(y.status) for y in x.outliers), default=rank("pass")),
        )
        pictures = tag("div", map(charts.distribution, gravest_first), kind="figures")
        yield _section("distributions", "Distributions", help, pictures)
    if matrices := list(charts.peer_matrices(survey.nodes, limits)):
        help = (
            "GB/s from the row's GPU to the column's. A node of many is shown if a link of its falls short."
        )
        yield _section("peers", "Peer bandwidth", help, tag("div", matrices, kind="figures"))
    nodes: dict[str | None, Node] = {node.name: node for node in survey.nodes}
    causes = [_cause(number, items, nodes) for number, items in enumerate(survey.causes())]
    yield _section("findings", "Findings", "" if causes else "None.", causes)
    if survey.changes:
        rows = ((each.what, each.before, each.after, each.nodes) for each in survey.changes)
        yield _section(
            "changes", "Since the baseline", "", table(("What", "Then", "Now", "Nodes"), rows, "list")
        )
    yield _section("inventory", "Inventory", "", _inventory(survey))


def render(survey: Survey, limits: Speed) -> str:
    style = Markup(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", f"{survey.verdict.upper()}: {survey.title}"), tag("style", style))
    body = tag("body", tag("header", _header(survey)), _sections(survey, limits))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"
