"""A survey for programs and spreadsheets."""

import csv
import io
import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from gpuhealth import __version__
from gpuhealth.core.hostlist import fold
from gpuhealth.core.plain import plain
from gpuhealth.core.text import printable
from gpuhealth.reports.fleet.survey import FACTS, FIGURES, Gpu, Node, Survey, nodes_of
from gpuhealth.reports.json_format import SCHEMA

_OF_A_GPU = ("pci", "model", "serial", "uuid")
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def _without(record: object, *names: str) -> dict[str, Any]:
    return {key: value for key, value in vars(record).items() if key not in names}


def as_json(survey: Survey) -> str:
    document = {
        "schema": SCHEMA,
        "version": __version__,
        "simulated": survey.simulated,
        "verdict": survey.verdict,
        "time": survey.time,
        "seed": survey.seed,
        "notes": survey.notes,
        "causes": [
            {"id": items[0].id, "status": items[0].status, "nodes": fold(nodes_of(items))}
            for items in survey.causes()
        ],
        "findings": plain(list(survey.every_finding())),
        "distributions": [_without(x, "values") | {"count": len(x.values)} for x in survey.distributions],
        "changes": survey.changes,
        "pairs": survey.pairs,
        "nodes": [_without(node, "findings", "on_record") for node in survey.nodes],
    }
    return json.dumps(document, default=vars)  # with no indent, which would be several times slower


@lru_cache(maxsize=1024)
def _text(value: str | None) -> str:
    """A spreadsheet must not take it for a formula, even one that splits cells at semicolons."""
    text = printable(value or "")
    return ";".join("'" * part.lstrip(' "').startswith(_FORMULA_STARTS) + part for part in text.split(";"))


def _row(
    node: Node, gpu: Gpu | None, figures: list[str], facts: list[str], simulated: bool
) -> Iterator[object]:
    own = [
        x
        for x in node.findings
        if not gpu or gpu.index in (x.involves or [gpu.index if x.gpu is None else x.gpu])
    ]
    yield from (_text(node.name), node.verdict, gpu.index if gpu else "", gpu.verdict if gpu else "")
    yield from (_text(getattr(gpu, name, None)) for name in _OF_A_GPU)
    values = node.figures | (gpu.figures if gpu else {})
    yield from (f"{values[name]:.6g}" if name in values else "" for name in figures)
    yield from (_text(node.facts.get(name)) for name in facts)
    yield from (_text(node.slurm_state), _text(node.slurm_reason), str(simulated).lower())
    yield from (_text(" ".join(dict.fromkeys(x.id for x in own))), _text(" ".join(x.summary for x in own)))


def as_csv(survey: Survey) -> str:
    """A row for each GPU, for each node with none, and for each finding about the whole fleet."""
    measured, known = (
        {each.figure for each in survey.distributions},
        {x for y in survey.nodes for x in y.facts},
    )
    figures, facts = [name for name in FIGURES if name in measured], [name for name in FACTS if name in known]
    text, simulated = io.StringIO(), survey.simulated
    writer = csv.writer(text)
    ends = "slurm_state", "slurm_reason", "simulated", "findings", "summaries"
    writer.writerow(["node", "node_verdict", "gpu", "gpu_verdict", *_OF_A_GPU, *figures, *facts, *ends])
    whole = (Node("", each.status, findings=[each]) for each in survey.findings)
    for node in (*survey.nodes, *whole):
        gpus: list[Gpu | None] = [*node.gpus] or [None]
        writer.writerows(_row(node, gpu, figures, facts, simulated) for gpu in gpus)
    return text.getvalue()
