"""Tests the GPUs that no job holds: when a finding calls for it, and once in `idle_test.every`."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuhealth.slurm import assessment, calls, idle_schedule, notes, results, scripts
from gpuhealth.slurm.assessment import Assessment
from gpuhealth.slurm.calls import Call
from gpuhealth.slurm.controller import ControllerError
from gpuhealth.slurm.gpu_tests import Watch
from gpuhealth.slurm.steward import Steward
from gpuhealth.store import allocations
from gpuhealth.validators import plan, requested_tests
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.ledger import LEVEL_2
from gpuhealth.validators.ledger.desk import Desk


def _taken(steward: Steward, watch: Watch, ended: str = "") -> set[str] | None:
    """The GPUs that jobs hold, apart from the `ended` one. None if no GPU may be tested."""
    node, jobs = steward.controller.node(), steward.controller.jobs()
    watch.forget_all_but(jobs)
    if node.is_out or node.is_in_other_hands:
        return None
    return calls.held_by(map(allocations.read, jobs - {ended}))


def _run(
    steward: Steward, watch: Watch, why: str, tests: Iterable[str], gpus: Sequence[str], seconds: float
) -> Assessment | None:
    """None if it made way for a job."""
    arguments = ["-r", ",".join(dict.fromkeys(tests)), "-p", steward.settings.idle_test.parameters]
    after = watch.test(steward.config, arguments, gpus, seconds)
    notes.log(f"The test {why} {f'gave {after.verdict}' if after else 'made way for a job'}.")
    if after and after.faults:
        steward.tend(after.faults)
    return after


def _expected_seconds(steward: Steward, met: Sequence[Call], gpus: int) -> float:
    parameters = plan.parameters(steward.config, [steward.settings.idle_test.parameters])
    chosen = plan.choose(",".join(each["retest"] or LEVEL_2 for each in met), parameters)
    return sum(chosen.expected_seconds(test, gpus) for test in chosen.tests)


def _meet(
    steward: Steward, watch: Watch, found: Assessment, met: Sequence[Call], taken: set[str], seconds: float
) -> bool:
    """Every free GPU takes part, since blame needs a sibling that passes."""
    free = [gpu["pci"] for gpu in found.gpus if gpu["pci"] not in taken]
    why = f"for {', '.join(dict.fromkeys(each['id'] for each in met))}"
    return _run(steward, watch, why, (each["retest"] or LEVEL_2 for each in met), free, seconds) is not None


def _say_what_is_untested(steward: Steward, gpus: Sequence[str], began: float, after: Assessment) -> None:
    """Or a node with no compute libraries would seem to pass every day."""
    desk, run = Desk(steward.config), steward.settings.idle_test.run
    causes = ", ".join(dict.fromkeys(x["id"] for x in after.findings if x["status"] == "unknown"))
    seen = f"its regular test could not decide ({causes or 'it did not finish'})"
    loads = [x.name for x in plan.choose(",".join(run), plan.parameters(steward.config)).tests if x.loads]
    retests = {
        pci: name
        for name in loads
        for pci in results.not_passed_since(steward.config, desk.ledger, [name], gpus, began)
    }
    untested = (
        replace(finding("slurm.untested", None, seen, pci=pci), retest=x) for pci, x in retests.items()
    )
    desk.add("idle test", list(untested))


def _test_regularly(steward: Steward, watch: Watch, found: Assessment, due: Sequence[str]) -> None:
    chosen, began = steward.settings.idle_test, time.time()
    notes.write(idle_schedule.LOOKED)
    since = idle_schedule.period_began(steward.settings)
    stale = results.not_passed_since(steward.config, steward.desk.ledger, chosen.run, due, since)
    for pci in set(due) - set(stale):
        notes.write(idle_schedule.note_of(pci))
    taken = _taken(steward, watch) if stale else None
    if taken is None or taken >= set(stale):
        return
    # Those that are not due take part too, since blame needs a sibling that passes.
    free = [pci for pci in idle_schedule.unused(found.gpus) if pci not in taken]
    if (after := _run(steward, watch, "of idle GPUs", chosen.run, free, chosen.timeout)) is None:
        return
    for pci in free:
        notes.write(idle_schedule.note_of(pci))
    if after.verdict == "unknown":
        _say_what_is_untested(steward, free, began, after)


def test(steward: Steward) -> None:
    """Raises ControllerError and CannotRunError."""
    settings, watch = steward.settings, Watch()
    chosen, found = settings.idle_test, assessment.assess(settings.hook_timeout)
    if not found.can_be_tested:
        return
    if due := calls.due(found.findings, settings):
        taken = _taken(steward, watch)
        met = [each for each in due if calls.can_be_met(each, taken or ())]
        for each in met:
            notes.write(calls.note_of(each))
        if not met or taken is None:
            return
        seconds = max(chosen.timeout, 2 * _expected_seconds(steward, met, len(found.gpus)))
        if not _meet(steward, watch, found, met, taken, seconds):
            for each in met:
                notes.remove(calls.note_of(each))
    elif untried := idle_schedule.due(found.gpus, settings):
        _test_regularly(steward, watch, found, untried)


def after_job(steward: Steward, job: str, found: Assessment, began: float) -> None:
    """In what is left of the epilog's time, since on a busy node the GPU is free at no other."""
    if not found.can_be_tested or not (due := calls.due(found.findings, steward.settings)):
        return
    watch = Watch()
    try:
        taken = _taken(steward, watch, ended=job)
    except ControllerError as error:
        notes.report("controller", f"No GPU was tested, since {error}.")
        return
    end = began + scripts.time_limit("epilog", steward.config) - scripts.AFTER_A_TEST_SECONDS
    if taken is None or (seconds := end - time.monotonic()) <= 0:
        return
    met = []
    for call in (each for each in due if calls.can_be_met(each, taken)):
        # Anyone can request a test, so a request holds up one epilog at most, and none that it would outlast.
        if call["id"] == requested_tests.ID:
            tried = f"{calls.note_of(call)}.epilog"
            if notes.read(tried) is not None or _expected_seconds(steward, [call], len(found.gpus)) > seconds:
                continue
            notes.write(tried)
        met.append(call)
    if met:
        _meet(steward, watch, found, met, taken, seconds)
