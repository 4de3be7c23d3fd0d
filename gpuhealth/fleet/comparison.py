"""Judges the nodes' results against each other, a baseline and a contract."""

from collections.abc import Mapping

from gpuhealth.core.config import Speed
from gpuhealth.fleet import baseline, criteria, digests, domains, drift, proofs, speeds
from gpuhealth.reports.fleet.survey import Survey


def judge(
    survey: Survey,
    limits: Speed,
    earlier: baseline.Baseline | None = None,
    demands: Mapping[str, criteria.Demands] | None = None,
) -> Survey:
    survey.distributions = speeds.judge(survey.nodes, limits)
    digests.judge(survey.nodes, survey.seed)
    drift.judge(survey.nodes)
    domains.judge(survey.nodes)
    if earlier:
        baseline.compare(survey, earlier, limits)
    if demands:
        criteria.judge(survey, demands)
    proofs.excuse_shared_failures(survey)
    return survey
