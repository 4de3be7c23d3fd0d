"""The jobs' summaries on disk: one file each, for us and the job's owner alone. Any call may block."""

import contextlib
import json
import os
import re
import time
from dataclasses import replace
from pathlib import Path

from gpuhealth.core.errors import CannotRunError, UsageError, WithheldError
from gpuhealth.core.paths import write_aside_and_rename
from gpuhealth.store import access_list, allocations, files, job_summary
from gpuhealth.store.allocations import Allocation
from gpuhealth.store.encoding import Damaged, LaterFormat
from gpuhealth.store.job_summary import Run

MOST_JOBS = 5000
MOST_RUNS = 5
KEPT_SECONDS = 30 * 86400
_PRUNE_SECONDS = 600
_LARGEST_BYTES = 2**22
_DIRECTORY_MODE = 0o711
_ID = re.compile(r"[0-9A-Za-z][0-9A-Za-z_-]{0,63}")  # Slurm's number or SLUID, or a pod's UID


def is_id(job: str) -> bool:
    return bool(_ID.fullmatch(job))


def directory() -> Path:
    return files.directory() / "jobs"


def path(job: str) -> Path:
    if not is_id(job):
        raise UsageError(f"'{job[:80]}' is not a job id.")
    return directory() / f"{job}.json"


def _content(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(_LARGEST_BYTES)


def read(job: str) -> list[Run]:
    """Its runs, the latest last, or none if the job is not on record. Raises CannotRunError."""
    try:
        return job_summary.from_bytes(_content(path(job)))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:
        raise WithheldError(
            f"Job {job}: Its record is withheld, since no agent runs here to say who may see it."
        ) from None
    except Damaged as error:
        raise CannotRunError(f"{path(job)} is damaged: {error}.") from None
    except (LaterFormat, OSError) as error:
        raise CannotRunError(f"Cannot read {path(job)}: {getattr(error, 'strerror', error)}.") from None


def salvage(job: str) -> list[Run]:
    """For a writer, which replaces a file that it cannot understand."""
    try:
        return job_summary.from_bytes(_content(path(job)))
    except (FileNotFoundError, NotADirectoryError, Damaged, LaterFormat):
        return []


def _let_owner_read(file: Path, users: set[str]) -> None:
    """Nobody, if the id has come round again for another user."""
    if len(users) == 1:
        access_list.let_read(file, users.pop())


def _close_old_files() -> None:
    """Earlier releases left them open to all. If this is cut short, the next call goes on."""
    if directory().stat().st_mode & 0o777 == _DIRECTORY_MODE:
        return
    directory().chmod(0o700)
    for file in directory().iterdir():
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError, RecursionError):
            if file.is_file() and file.stat().st_mode & 0o004:
                file.chmod(0o600)
                _let_owner_read(file, {str(each["user"]) for each in json.loads(_content(file))["runs"]})
    directory().chmod(_DIRECTORY_MODE)


def unfinished() -> list[str]:
    """The jobs that were running when they were last stored. The agent asks as it starts."""
    with contextlib.suppress(OSError):
        _close_old_files()
    found = []
    for file in directory().glob("*.json"):
        with contextlib.suppress(OSError):
            if is_id(file.stem) and b'"ended":null' in _content(file):
                found.append(file.stem)
    return found


def with_run(runs: list[Run], run: Run) -> list[Run]:
    """In place of its own earlier version. The epilog's word on how it ended stands."""
    others = []
    for each in runs:
        seen_late = each.started_by != "prolog" and run.started <= each.started <= run.end
        if each.started != run.started and not seen_late:
            others.append(each if each.ended is not None else replace(each, ended=each.end, ended_by="lost"))
        elif each.ended_by == "epilog" and run.ended_by != "epilog":
            run = replace(run, ended=each.ended, ended_by="epilog", exit=each.exit)
    return sorted([*others, run], key=lambda each: each.started)[-MOST_RUNS:]


def save(run: Run) -> None:
    files.make_readable_directory(files.directory())
    directory().mkdir(exist_ok=True)
    _close_old_files()
    runs = with_run(salvage(run.job), run)
    write_aside_and_rename(path(run.job), job_summary.to_bytes(runs), mode=0o600)
    _let_owner_read(path(run.job), {each.user for each in runs})


def drop_allocation(allocation: Allocation) -> None:
    """Unless the job has started again meanwhile."""
    if allocations.read(allocation.job) == allocation:
        (allocations.directory() / allocation.job).unlink(missing_ok=True)


def prune() -> None:
    """It looks at every file, so it does nothing if it ran a short while ago."""
    stamp, now = directory() / ".pruned", time.time()
    with contextlib.suppress(FileNotFoundError):
        if abs(now - stamp.stat().st_mtime) < _PRUNE_SECONDS:
            return
    stamp.touch(0o600)
    ages = {}
    for entry in os.scandir(directory()):
        with contextlib.suppress(FileNotFoundError):
            ages[entry.name] = now - entry.stat().st_mtime
    summaries = sorted((name for name in ages if name.endswith(".json")), key=ages.__getitem__)
    left_by_a_kill = [name for name in ages if ".json." in name and ages[name] > _PRUNE_SECONDS]
    for name in {*summaries[MOST_JOBS:], *(x for x in summaries if ages[x] > KEPT_SECONDS), *left_by_a_kill}:
        (directory() / name).unlink(missing_ok=True)
