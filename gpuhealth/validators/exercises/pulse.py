"""Steps from idle to full load and back, on every GPU at the same moment, to shake the power supply."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

from gpuhealth.validators.checks import View
from gpuhealth.validators.results import Judgement
from gpuhealth.validators.sdc.evidence import Evidence
from gpuhealth.validators.sdc.probe import Probe
from gpuhealth.validators.sdc.verdict import judge_evidence
from gpuhealth.validators.session import Session, Subject

_SHORT_BURST = 4  # products, so that the falling edge is sharp


@dataclass(frozen=True)
class Result:
    evidence: Evidence
    pulses: int
    latest_start_seconds: float


def one_pulse(session: Session, probe: Probe, seed: int, vote_first: bool) -> float:
    """Returns how late it started. Workers share the clock, so they need no signal to keep in step."""
    period = session.parameters.pulse.period
    # After some idle time, even if the last one ran over.
    rise = math.ceil(time.monotonic() / period + 0.25) * period
    session.sleep_until(rise)
    late = time.monotonic() - rise
    if vote_first:
        probe.vote(seed)
    for _ in session.rounds(rise + period / 2 - time.monotonic()):
        probe.load(seed, _SHORT_BURST)
    return late


def run(session: Session) -> Result:
    probe, lateness = Probe(session), []
    probe.load(session.seed, 1)  # loads the library before the first edge
    for number in session.rounds(session.parameters.pulse.duration, at_least=2):
        # The voltage sags at the edge itself, so the products and the vote take turns to be there.
        lateness.append(one_pulse(session, probe, session.seed + number, vote_first=number % 2 == 1))
        if probe.evidence.is_damning:
            break
    return Result(probe.evidence, len(lateness), max(lateness))


def judge(results: Mapping[Subject, Result], view: View) -> Judgement:
    judgement = judge_evidence(
        "pulse", {subject: result.evidence for subject, result in results.items()}, view.corrupting
    )
    for subject, result in results.items():
        judgement.measurements[subject.gpu.index] |= {
            "pulses": result.pulses,
            "latest_start_seconds": result.latest_start_seconds,
        }
    return judgement
