"""Turns the workers' outcomes into a test's judgement, and withdraws what has no witness."""

import statistics
from collections.abc import Mapping, Sequence, Set

from gpuhealth.core.findings import Finding
from gpuhealth.core.readings import known
from gpuhealth.devices.model import Gpu
from gpuhealth.validators import catalogue
from gpuhealth.validators.checks import View
from gpuhealth.validators.crew import Team
from gpuhealth.validators.failures import Failure
from gpuhealth.validators.results import Judgement
from gpuhealth.validators.worker import Done, exercise

_DRIVER_REPORTS = ("gpu.", "ecc.", "repair.", "link.")


def _sensors(gpu: Gpu, view: View) -> dict[str, float]:
    """What the GPU drew and reached while the test ran."""
    watts, clocks = view.series(gpu, lambda x: x.power_watts), view.series(gpu, lambda x: x.clock_hertz)
    heats = [
        each.celsius for sensors in view.series(gpu, lambda x: x.temperatures) for each in sensors.values()
    ]
    values = {
        "power_watts": statistics.median(watts) if watts else None,
        "peak_power_watts": max(watts, default=None),
        "power_limit_watts": known(gpu.power_limit_watts),
        "clock_hertz": statistics.median(clocks) if clocks else None,
        "peak_celsius": max(heats, default=None),
    }
    return {name: value for name, value in values.items() if value is not None}


def _qualified(finding: Finding, witnessed: Set[int | None], crowded: Set[int]) -> Finding:
    if catalogue.entries()[finding.id].needs_witness and finding.gpu not in witnessed:
        return catalogue.without_witness(finding)
    if finding.id.startswith("speed.") and crowded & {finding.gpu, *finding.involves}:
        why = "Another process used the GPU during the test, so its speed proves nothing."
        return catalogue.as_unknown(finding, why)
    return finding


def weigh(
    test: str,
    outcomes: Mapping[Team, Done | Failure | None],
    view: View,
    readings: Sequence[Finding],
    crowded: Set[int],
) -> Judgement:
    """`readings` is what the level-1 checks found meanwhile. An outcome of None was stopped early."""
    results = {
        each: done.result for team, done in outcomes.items() if isinstance(done, Done) for each in team
    }
    judgement: Judgement = exercise(test).judge(results, view)
    witnessed = {
        each.gpu for each in readings if each.status == "fail" and each.id.startswith(_DRIVER_REPORTS)
    }
    for team, outcome in outcomes.items():
        if isinstance(outcome, Done):
            continue
        failure = outcome and outcome.finding(test, team)
        if outcome and failure:
            judgement.findings.append(failure)
            witnessed |= {failure.gpu} if outcome.reported_by else set()
        for index in (subject.gpu.index for subject in team):
            if not (failure and failure.bears_on(index)):
                judgement.not_run[index] = "stopped before it finished"
    accused = {each.gpu for each in judgement.findings if each.status == "fail"}
    models_that_passed = {subject.gpu.model for subject in results if subject.gpu.index not in accused}
    witnessed |= {gpu.index for gpu in view.now.gpus if gpu.model in models_that_passed}
    judgement.findings = [_qualified(each, witnessed - {None}, crowded) for each in judgement.findings]
    for gpu in view.now.gpus:
        if gpu.index in judgement.measurements:
            judgement.measurements[gpu.index].update(_sensors(gpu, view))
    return judgement
