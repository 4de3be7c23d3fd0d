"""Where a job has run. Unless it is asked for all, Slurm lists only the latest run of a requeued job."""

import contextlib
from dataclasses import dataclass
from datetime import datetime

from gpuhealth.core import hostlist
from gpuhealth.fleet.cluster import Job
from gpuhealth.slurm.controller import Controller, ControllerError

_LONGEST_REQUEUE_SECONDS = 86400  # from the end of a run until the job is in the queue again


@dataclass(frozen=True)
class History:
    latest: frozenset[str] = frozenset()  # the nodes of its latest run. Empty if they are not known
    earlier: frozenset[str] | None = None  # those of the runs before. None if they are not known
    submitted: float = 0  # first. What is older belongs to another job that had this id


@dataclass(frozen=True)
class _Row:
    submitted: float  # Slurm sets it anew at each requeue
    ended: float
    nodes: frozenset[str]
    owner: tuple[str, str]  # its user and its name


def _time(text: str) -> float:
    """0 for Slurm's `Unknown` and `None`."""
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        return 0


def _rows(text: str, job: str) -> list[_Row]:
    rows = []
    for fields in (line.split("|", 5) for line in text.split("\n")):
        if len(fields) == 6 and fields[0] == job and _time(fields[1]):
            _, submitted, ended, nodes, user, name = fields
            with contextlib.suppress(ValueError):
                names = frozenset(() if " " in nodes else hostlist.expand(nodes))
                rows.append(_Row(_time(submitted), _time(ended), names, (user, name)))
    return sorted(rows, key=lambda each: each.submitted)


def _accounted(controller: Controller, job: str) -> list[_Row]:
    """The runs of the last job that had this id, the latest last."""
    columns = "--format=JobIDRaw,Submit,End,NodeList,UID,JobName"
    try:
        rows = _rows(controller.run("sacct", "-XPn", "--duplicates", f"--jobs={job}", columns), job)
    except ControllerError:
        return []
    own = rows[-1:]
    for row in reversed(rows[:-1]):
        if row.owner != own[0].owner or own[0].submitted - row.ended > _LONGEST_REQUEUE_SECONDS:
            break
        own.insert(0, row)
    return own


def _queued(controller: Controller, job: str) -> tuple[int, float] | None:
    """How often it was restarted, and when it was last submitted. None if the controller has forgotten it."""
    columns = "--Format=JobID:24,RestartCnt:12,SubmitTime:24"
    with contextlib.suppress(ControllerError):
        text = controller.run("squeue", "--all", "--noheader", "--states=all", f"--jobs={job}", columns)
        for fields in map(str.split, text.split("\n")):
            if len(fields) == 3 and fields[0] == job and fields[1].isdecimal():
                return int(fields[1]), _time(fields[2])
    return None


def find(controller: Controller, job: Job | None) -> History:
    if job is None:
        return History()
    latest = frozenset(job.nodes if job.lists_every_node else ())
    restarts, submitted = _queued(controller, job.id) or (None, 0)
    if restarts == 0:
        return History(latest, frozenset(), submitted)
    rows = _accounted(controller, job.id)
    # Accounting lags behind the controller, and may have lost or purged a run.
    if not rows or len(rows) <= (restarts or 0) or rows[-1].submitted < submitted:
        return History(latest)
    runs = [each.nodes for each in rows if each.nodes]
    if not latest and runs and not job.nodes:  # it waits to run again, or was cancelled while it did
        latest = runs[-1]
    return History(latest, frozenset().union(*runs) - latest, rows[0].submitted)
