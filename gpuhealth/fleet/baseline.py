"""A run's figures and versions, saved, and what a later run shows to have changed."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuhealth.core.config import Speed
from gpuhealth.core.errors import UsageError
from gpuhealth.core.hostlist import fold
from gpuhealth.core.plain import plain
from gpuhealth.core.text import read_text
from gpuhealth.core.typed import typed
from gpuhealth.fleet.speeds import Sample, samples
from gpuhealth.reports.fleet.survey import FACTS, FIGURES, Change, Item, Node, Survey
from gpuhealth.reports.wording import moment
from gpuhealth.validators import speed
from gpuhealth.validators.catalogue import finding

FORMAT_VERSION = 1
LIMIT_BYTES = 128 * 2**20

_MARK = "gpuhealth_baseline"
_WORTH_LISTING = 0.03
_MODEL_WARNS_BELOW = 0.95


@dataclass
class Baseline:
    time: float
    seed: int | None
    nodes: list[Node]


def _sound(survey: Survey) -> list[Node]:
    """A failed node's figures would become what it is later held to."""
    return [node for node in survey.nodes if node.gpus and node.verdict != "fail"]


def remark_on_saving(survey: Survey, path: Path) -> str:
    if failed := [node.name for node in survey.nodes if node.verdict == "fail"]:
        return f"{path} is saved without the nodes that failed: {fold(failed)[:200]}."
    return f"{path} is saved from a run that has failed." * (survey.verdict == "fail")


def objection_to_saving(survey: Survey, path: Path) -> str:
    """A baseline from before an update cannot be made again, so only a whole and sound run may replace it."""
    if not any(node.gpus for node in survey.nodes):
        return f"No node was tested, so {path} was left as it is."
    if not _sound(survey):
        return f"Every node that was tested has failed, so {path} was left as it is."
    if not path.is_file() or not path.stat().st_size:
        return ""
    if survey.verdict == "fail":
        return f"{path} was left as it is, since the run failed. Add --continue, to save it under a new name."
    untested = [each.node for each in survey.every_finding() if each.node and each.id == "fleet.untested"]
    if untested:
        return (
            f"{path} was left as it is, since the run is incomplete on {fold(untested)[:200]}. "
            "Add --continue, to finish it or to save it under a new name."
        )
    return ""


def to_bytes(survey: Survey) -> bytes:
    nodes = [
        replace(node, findings=[], on_record=[], tests={}, gpus=[replace(x, peer_gbps={}) for x in node.gpus])
        for node in _sound(survey)
    ]
    return json.dumps({_MARK: FORMAT_VERSION, **plain(Baseline(survey.time, survey.seed, nodes))}).encode()


def read(path: Path) -> Baseline:
    try:
        document = json.loads(read_text(path, LIMIT_BYTES))
        if not isinstance(document, dict) or _MARK not in document:
            raise ValueError("it was not written by --save-baseline")
        if (version := typed(int, document[_MARK])) > FORMAT_VERSION:
            raise ValueError(f"it has format {version}, from a later gpuhealth")
        found = typed(Baseline, document)
        if not 0 <= found.time < 1e11 or not 0 <= (found.seed or 0) <= 2**62:
            raise ValueError("its time or seed is impossible")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Cannot use {path} as a baseline: {error}.") from None
    return found


def _differences(old: Node, new: Node) -> Iterator[tuple[str, str, str]]:
    for fact, label in FACTS.items():
        if fact in old.facts and fact in new.facts and old.facts[fact] != new.facts[fact]:
            yield label, old.facts[fact], new.facts[fact]
    earlier = {gpu.pci: gpu for gpu in old.gpus}
    for gpu in new.gpus:
        was = earlier.get(gpu.pci)
        if was and was.uuid and gpu.uuid and was.uuid != gpu.uuid:
            yield f"GPU {gpu.index}", was.serial or was.uuid, gpu.serial or gpu.uuid
        elif was and (was.digests_of, was.kind) == (gpu.digests_of, gpu.kind):
            odd = [name for name, digest in gpu.digests.items() if was.digests.get(name, digest) != digest]
            if odd:
                yield f"Results of {', '.join(odd)}", "as saved", "other bits"


def _changes(before: dict[str, Node], nodes: Sequence[Node]) -> list[Change]:
    alike: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for node in nodes:
        if node.gpus and node.name in before:
            for difference in _differences(before[node.name], node):
                alike[difference].append(node.name)
        elif node.gpus:
            alike["The node", "not tested", "tested"].append(node.name)
    if gone := before.keys() - {node.name for node in nodes if node.gpus}:
        alike["The node", "tested", "not tested"] += gone
    return [Change(what, fold(names), old, new) for (what, old, new), names in alike.items()]


def _place(sample: Sample) -> tuple[object, ...]:
    return sample.node.name, sample.gpu and sample.gpu.pci, sample.kind, sample.figure


def _of_a_model(survey: Survey, pairs: Sequence[tuple[Sample, float]], limits: Speed) -> float:
    """Returns the median of now over then."""
    first, shift = pairs[0][0], statistics.median_high(now.value / then for now, then in pairs)
    figure, then = FIGURES[first.figure], statistics.median_high(then for _, then in pairs)
    what, nodes = f"{figure.label} on {first.kind}", fold(now.node.name for now, _ in pairs)
    before, after = (f"{speed.figure(value)} {figure.unit}" for value in (then, then * shift))
    if abs(shift - 1) >= _WORTH_LISTING:
        survey.changes.append(Change(what, nodes, before, f"{after} ({shift - 1:+.0%})"))
    if shift < _MODEL_WARNS_BELOW:
        seen = f"{what} has fallen by {1 - shift:.0%}, from {before} to {after}"
        status = speed.grade(shift, limits) or "warn"
        found = finding("baseline.slower", None, seen, status=status, figure=first.figure, ratio=shift)
        survey.findings.append(replace(Item.of(found), blame="none"))
    return shift


def _speeds(survey: Survey, baseline: Baseline, limits: Speed) -> bool:
    """Returns whether any was compared."""
    before = {_place(each): each.value for node in baseline.nodes for each in samples(node)}
    groups: dict[tuple[str, str], list[tuple[Sample, float]]] = defaultdict(list)
    for sample in (each for node in survey.nodes for each in samples(node)):
        if (then := before.get(_place(sample), 0)) > 0:
            groups[sample.kind, sample.figure].append((sample, then))
            sample.node.tests["baseline"] = "pass"
    fallen: dict[int, tuple[float, Sample, float]] = {}
    for pairs in groups.values():
        shift = _of_a_model(survey, pairs, limits)
        usual = statistics.median_high(now.value for now, _ in pairs)
        for now, then in pairs:
            # Its own fall, apart from the model's. One that was lucky before and is usual now has none.
            ratio, key = now.value / then / shift, id(now.gpu or now.node)
            if now.value < _MODEL_WARNS_BELOW * usual and ratio < fallen.get(key, (limits.warn_below,))[0]:
                fallen[key] = ratio, now, then
    for ratio, now, then in fallen.values():
        figure = FIGURES[now.figure]
        seen = (
            f"{figure.label} has fallen from {speed.figure(then)} to {speed.figure(now.value)} {figure.unit}"
        )
        status = speed.grade(ratio, limits)
        needs = limits.fail_below * now.value / ratio
        found = finding(
            "baseline.slower",
            None,
            seen,
            status=status,
            speed=now.value,
            before=then,
            measure=now.figure,
            needs=needs,
        )
        now.node.add("baseline", found, now.gpu)
    return bool(groups)


def _not_compared(survey: Survey, why: str) -> None:
    found = finding("fleet.untested", None, f"Not compared with the baseline: {why}")
    survey.findings.append(replace(Item.of(found), remedy="Give a baseline of these nodes and these tests."))


def compare(survey: Survey, baseline: Baseline, limits: Speed) -> None:
    tested = [node for node in survey.nodes if node.gpus]
    if tested and survey.simulated != any(node.simulated for node in baseline.nodes):
        _not_compared(survey, "only one of the two runs is simulated")
        return
    before = {node.name: node for node in baseline.nodes}
    if not any(node.name in before for node in tested):
        _not_compared(survey, "it holds none of the nodes that were tested")
        return
    survey.changes += _changes(before, survey.nodes)
    if _speeds(survey, baseline, limits):
        remark = " Nothing has changed." * (not survey.changes)
    else:
        remark = " No speed was compared."
        if survey.distributions:
            _not_compared(survey, "it holds none of the figures that this run measured")
    survey.notes.append(f"Compared with the baseline of {moment(baseline.time)}.{remark}")
