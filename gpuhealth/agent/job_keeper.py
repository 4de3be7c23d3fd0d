"""Reads and writes the jobs' summaries from a child, since the disk may hang."""

from collections.abc import Sequence

from gpuhealth.agent.job import Job
from gpuhealth.core.child import Undead
from gpuhealth.devices.errand import Errand
from gpuhealth.store import files, job_files
from gpuhealth.store.job_summary import Run

_LAZY_SECONDS = 60
_RETRY_SECONDS = 15

Stored = dict[str, list[Run]]


def _exchange(to_read: Sequence[str], to_write: Sequence[Job], is_first: bool) -> Stored:
    if to_write and files.may_write():
        for job in to_write:
            job_files.save(job.run)
            if job.allocation and job.run.ended_by == "epilog":
                job_files.drop_allocation(job.allocation)
        job_files.prune()
    wanted = {*to_read, *(job_files.unfinished() if is_first else ())}
    return {job: job_files.salvage(job) for job in wanted}


class JobKeeper:
    """A job is written only once it has been read, so that a retry counts nothing twice."""

    def __init__(self, timeout: float, undead: Undead) -> None:
        self.errand = Errand("job_summaries", _exchange, timeout, undead)
        self.writing: Sequence[Job] = ()
        self._has_answered = False
        self._lazy_at = self._retry_at = 0.0

    def collect(self, now: float, wait: bool = False) -> Stored:
        if not self.errand.collect(wait):
            return {}
        stored, self.errand.answer = self.errand.answer, None
        if stored is None:
            self._retry_at = now + _RETRY_SECONDS
            for job in self.writing:
                job.urgent = True
        self.writing = ()
        self._has_answered |= stored is not None
        return stored or {}

    def send(self, jobs: Sequence[Job], now: float, everything: bool = False) -> None:
        if self.errand.is_out or now < self._retry_at:
            return
        if now >= self._lazy_at:  # all at once, to share one child
            self._lazy_at, everything = now + _LAZY_SECONDS, True
        to_read = [job.run.job for job in jobs if job.earlier is None]
        due = (job for job in jobs if job.urgent or (everything and job.stored_at < now))
        to_write = [job for job in due if job.earlier is not None]
        if to_read or to_write or not self._has_answered:
            self.errand.send(to_read, to_write, not self._has_answered)
        if self.errand.is_out:
            self.writing = to_write
            for job in to_write:
                job.urgent, job.stored_at = False, now
