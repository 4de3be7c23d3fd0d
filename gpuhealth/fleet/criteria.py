"""A contract's inventory and absolute floors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from gpuhealth.core import hostlist
from gpuhealth.core.errors import UsageError, suggest
from gpuhealth.core.findings import Finding
from gpuhealth.core.schema import Entry, fill, parse_float, parse_yaml, setting
from gpuhealth.core.text import counted, read_text
from gpuhealth.fleet.speeds import samples
from gpuhealth.reports.fleet.survey import FACTS, FIGURES, Item, Node, Survey
from gpuhealth.reports.page import gpus_named
from gpuhealth.validators.catalogue import finding

LIMIT_BYTES = 2**20

_FACTS = [name for name in FACTS if name != "slurm_mode"]  # a report does not hold that
_SWITCHES = {"true": "on", "yes": "on", "false": "off", "no": "off"}


@dataclass(frozen=True)
class _Counts:
    nodes: int = setting(0, "The fewest nodes.", low=1)


@dataclass(frozen=True)
class Demands:
    """On the nodes with one GPU model."""

    model: str
    nodes: int = 0
    facts: Mapping[str, list[str]] = field(default_factory=dict)  # the patterns that are accepted
    floors: Mapping[str, float] = field(default_factory=dict)


def _patterns(entry: Entry, name: str) -> list[str]:
    items = entry.value if isinstance(entry.value, list) else [entry]
    words = [each.value.strip().lower() for each in items if isinstance(each.value, str)]
    if not words or len(words) < len(items) or not all(words):
        raise entry.error(f"{name} takes a value, or a list of them.")
    return [_SWITCHES.get(word, word) for word in words]


def _floor(name: str, entry: Entry) -> float:
    if name not in FIGURES:
        raise entry.error(f"there is no figure '{name}'. {suggest(name, FIGURES)}")
    try:
        if isinstance(entry.value, str) and "%" not in entry.value and parse_float(entry.value) > 0:
            return parse_float(entry.value)
    except ValueError:
        pass
    raise entry.error(f"{name} must be a number above 0, in {FIGURES[name].unit} and with no unit.")


def _demands(model: str, entry: Entry) -> Demands:
    given, keys = entry.mapping(model), [*_FACTS, "nodes", "floors"]
    for key in (key for key in given if key not in keys):
        raise given[key].error(f"unknown key '{model}.{key}'. {suggest(key, keys)}")
    counts = fill(_Counts(), Entry({key: given[key] for key in given.keys() & {"nodes"}}, entry.where), model)
    floors = given["floors"].mapping("floors") if "floors" in given else {}
    return Demands(
        model,
        counts.nodes,
        {name: _patterns(each, name) for name, each in given.items() if name in _FACTS},
        {name: _floor(name, each) for name, each in floors.items()},
    )


def parse(text: str, source: str) -> dict[str, Demands]:
    """By model, in lower case."""
    models = parse_yaml(text, source).mapping("")
    if not models:
        raise UsageError(f"{source} names no GPU model, so it would accept anything.")
    found: dict[str, Demands] = {}
    for model, entry in models.items():
        if model.lower() in found:
            raise entry.error(f"'{model}' is given twice. Keep one.")
        found[model.lower()] = _demands(model, entry)
    return found


def read(path: Path) -> dict[str, Demands]:
    return parse(read_text(path, LIMIT_BYTES), str(path))


def _inventory(node: Node, demands: Demands) -> Iterator[Finding]:
    for fact, accepted in demands.facts.items():
        found = node.facts[fact].lower().split(", ") if fact in node.facts else []
        if not all(any(fnmatchcase(value, pattern) for pattern in accepted) for value in found):
            seen = f"{FACTS[fact]} is {node.facts[fact]}, not {' or '.join(accepted)}"
            yield finding("criteria.inventory", None, seen, device=fact, found=node.facts[fact])


def _floors(node: Node, demands: Demands) -> Iterator[Finding]:
    under = [each for each in samples(node) if each.value < demands.floors.get(each.figure, 0)]
    for name in dict.fromkeys(each.figure for each in under):
        own, figure, floor = [x for x in under if x.figure == name], FIGURES[name], demands.floors[name]
        gpus, lowest = tuple(each.gpu.index for each in own if each.gpu), min(each.value for each in own)
        where = f" on {gpus_named(gpus)}" if gpus else ""
        seen = f"{figure.label}{where} is under the floor of {floor:g} {figure.unit}"
        pci = own[0].gpu.pci if own[0].gpu and len(own) == 1 else None
        evidence: dict[str, Any] = {"figure": name, "lowest": lowest, "measure": name, "needs": floor}
        yield finding("criteria.floor", None, seen, involves=gpus, pci=pci, **evidence)


def _unmeasured(node: Node, demands: Demands) -> Iterator[Finding]:
    lacking = [fact for fact in demands.facts if fact not in node.facts]
    for name in demands.floors:
        holders = [node.figures] if FIGURES[name].of_node else [gpu.figures for gpu in node.gpus]
        lacking += [name] * any(name not in each for each in holders)
    if lacking:
        yield finding("criteria.unmeasured", None, f"Not measured: {', '.join(lacking)}")


def judge(survey: Survey, criteria: Mapping[str, Demands]) -> None:
    tested = [node for node in survey.nodes if node.gpus]
    for node in tested:
        node.mark("criteria", "pass")
        if demands := criteria.get(node.model.lower()):
            for found in (*_inventory(node, demands), *_floors(node, demands), *_unmeasured(node, demands)):
                node.add("criteria", found)
        else:
            node.add("criteria", finding("criteria.inventory", None, f"The criteria name no {node.model}"))
    untested = [node.name for node in survey.nodes if not node.gpus]
    for model, demands in criteria.items():
        count = sum(node.model.lower() == model for node in tested)
        if count < demands.nodes:
            seen = f"The run found {counted(count, f'{demands.model} node')}, not {demands.nodes:,}"
            if count + len(untested) >= demands.nodes:
                found = finding("criteria.unmeasured", None, f"{seen}. Not tested: {hostlist.fold(untested)}")
            else:
                found = finding("criteria.inventory", None, seen)
            survey.findings.append(Item.of(found))
    models = {kind: node.model.lower() for node in tested for kind in (node.kind, node.gpus[0].kind)}
    for each in survey.distributions:
        if demands := criteria.get(models.get(each.model, "")):
            each.floor = demands.floors.get(each.figure)
