"""One job's summary over all of its nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuhealth.core.hostlist import fold, in_order
from gpuhealth.reports import job_figures
from gpuhealth.store.job_summary import Run

_DECISIVE_FIRST = ("hardware", "unknown", "application", "no evidence")


def _as_one(runs: Sequence[Run]) -> Run:
    ends = [run.ended for run in runs if run.ended is not None]
    return replace(
        max(runs, key=lambda run: bool(run.exit)),
        started=min(run.started for run in runs),
        updated=max(run.updated for run in runs),
        ended=max(ends) if len(ends) == len(runs) else None,
        simulated=any(run.simulated for run in runs),
        devices=[device for run in runs for device in job_figures.devices_of(run)],
        allocated=None,
    )


def _answer(
    nodes: Mapping[str, Mapping[str, Any]], missing: Mapping[str, str], doubt: str
) -> tuple[str, str]:
    """A node that tells nothing may be the one that failed, and the others' faults its effect."""
    answers = {name: (each["answer"], each["reason"]) for name, each in nodes.items()}
    answers |= {name: ("unknown", f"No record: {why}.") for name, why in missing.items()}
    first = min(answers.values(), key=lambda each: _DECISIVE_FIRST.index(each[0]))
    if doubt and first[0] != "hardware":
        return "unknown", f"{doubt} On {fold(nodes)}: {first[1]}"
    reasons: dict[str, list[str]] = {}
    for name, (answer, reason) in answers.items():
        if answer == first[0] or name in missing or (answer, first[0]) == ("application", "unknown"):
            reasons.setdefault(reason, []).append(name)
    return first[0], " ".join(f"{fold(names)}: {reason}" for reason, names in reasons.items())


def summary(
    runs: Mapping[str, list[Run]],
    missing: Mapping[str, str],
    doubt: str,
    now: float,
    precision: str,
    model_flops: float | None,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """That of the whole job, and each node's own."""
    nodes = {name: job_figures.summary(runs[name], now, precision, model_flops) for name in in_order(runs)}
    each_node = [
        {"node": name, "summary": nodes.get(name), "error": missing.get(name)}
        for name in in_order([*nodes, *missing])
    ]
    if len(each_node) == 1 and not doubt:
        return next(iter(nodes.values())), each_node
    whole = job_figures.summary([_as_one([own[-1] for own in runs.values()])], now, precision, model_flops)
    whole["host"] = fold([*nodes, *missing])
    whole["answer"], whole["reason"] = _answer(nodes, missing, doubt)
    whole["unused_partitions"] = sum(own["unused_partitions"] for own in nodes.values())
    for key in ("gpus", "faults", "later_tests", "earlier_runs"):
        whole[key] = [each | {"node": name} for name, own in nodes.items() for each in own[key]]
    return whole, each_node


def with_earlier_runs(
    whole: Mapping[str, Any],
    node: str,
    runs: Mapping[str, list[Run]],
    missing: Mapping[str, str],
    now: float,
) -> dict[str, Any]:
    """Those on other nodes than the latest run's, of which `node` is one."""
    listed = whole["earlier_runs"]
    if runs:
        listed = [{"node": node} | each for each in listed]
        listed += [job_figures.outline(run, now) | {"node": x} for x in in_order(runs) for run in runs[x]]
        listed.sort(key=lambda each: each["started"] or 0)
    return {**whole, "earlier_runs": listed, "earlier_missing": dict(missing)}


def with_slurm_state(whole: Mapping[str, Any], state: str) -> dict[str, Any]:
    """Slurm also loses a node whose agent runs on, as when slurmd dies or the node is set down by hand."""
    if state in ("NODE_FAIL", "BOOT_FAIL") and whole["answer"] == "no evidence":
        reason = "Slurm ended the job for a node's failure, and nothing on record says why."
        whole = {**whole, "answer": "unknown", "reason": reason}
    return {**whole, "slurm_state": state or None}
