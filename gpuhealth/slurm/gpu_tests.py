"""Load tests between jobs. A job that arrives stops them, and waits until their memory is free."""

import contextlib
import time
from collections.abc import Collection, Iterator, Sequence

from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError
from gpuhealth.slurm import commands, notes, packaged, results
from gpuhealth.slurm.assessment import Assessment
from gpuhealth.slurm.steward import Steward
from gpuhealth.store import allocations

_TESTING = "testing"  # a note that quick.py looks for, and a lock


def _running_jobs() -> set[tuple[str, float | None]]:
    return {(each.job, each.started) for each in allocations.read_all() if each.ended is None}


def stop(seconds: float) -> bool:
    """For a prolog that has left word of its job, which is the signal. Returns whether the GPUs are free."""
    if notes.read(_TESTING) is None:
        return True
    with notes.lock(_TESTING, seconds) as held:
        if held:
            notes.remove(_TESTING)  # also that of a test that was killed
        return held


class Watch:
    """Made before the GPUs are found to be idle, so that no job can slip in between."""

    def __init__(self) -> None:
        self._jobs = _running_jobs()

    def job_has_come(self) -> bool:
        """Or may have: no prolog tells of one while the package is being upgraded."""
        return packaged.hooks_are_off() or bool(_running_jobs() - self._jobs)

    def forget_all_but(self, running: Collection[str]) -> None:
        """An epilog that never ran has left its job on our books."""
        for job, _ in self._jobs & _running_jobs():
            if job not in running:
                allocations.add(job, ended=f"{time.time():.3f}")

    @contextlib.contextmanager
    def keeping_jobs_waiting(self) -> Iterator[bool]:
        """Yields False if a job has come already."""
        with notes.lock(_TESTING, 1) as held:
            if not held:
                yield False
                return
            notes.write(_TESTING)
            try:
                yield not self.job_has_come()
            finally:
                notes.remove(_TESTING)

    def test(
        self, config: Config, arguments: Sequence[str], gpus: Collection[str], seconds: float
    ) -> Assessment | None:
        """None if a job came."""
        with self.keeping_jobs_waiting() as may_begin:
            try:
                if not may_begin:
                    return None
                found = Assessment.of(commands.load_test(config, arguments, gpus, seconds, self.job_has_come))
            except CannotRunError:
                if not self.job_has_come():
                    raise
                return None
        return None if self.job_has_come() and not found.faults else found


def not_passed_lately(
    steward: Steward, run: Sequence[str], gpus: Collection[str], seconds: float
) -> list[str]:
    """Those of the GPUs that have not passed every one of these tests within so long."""
    return results.not_passed_since(steward.config, steward.desk.ledger, run, gpus, time.time() - seconds)
