"""Decides what each caller may see. What can block is done in other threads, and never waited for here."""

import os
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

from gpuhealth.core.munge import MungeError
from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.exporters import identity
from gpuhealth.exporters.identity import ANONYMOUS, UNRESTRICTED, Caller, Viewer
from gpuhealth.exporters.pages import JOBS
from gpuhealth.slurm import private_data, site
from gpuhealth.slurm.controller import Controller

_THREADS = 4
_MOST_WAITING = 256
_LOOKUP_SECONDS = 5
_REMEMBERED_SECONDS = 60
_BUSY = Viewer("the agent has too many identities to check")


@lru_cache(maxsize=256)
def _user_name(uid: int, _period: int) -> str:
    """Not by pwd: the agent forks, and a child would inherit the locks that this thread holds in libc."""
    try:
        done = subprocess.run(
            ["id", "-nu", str(uid)], capture_output=True, timeout=_LOOKUP_SECONDS, env={"PATH": os.defpath}
        )
    except (OSError, subprocess.TimeoutExpired):
        return str(uid)
    return str(uid) if done.returncode else os.fsdecode(done.stdout).strip()


def _is_privileged(uid: int | None) -> bool:
    return uid in (0, os.geteuid())


@lru_cache(maxsize=256)
def _why_hidden(cluster: site.Site, uid: int, name: str, records: bool, _period: int) -> str:
    return private_data.why_hidden(Controller(cluster, _LOOKUP_SECONDS), uid, name, records)


@lru_cache(maxsize=1)
def _munge_socket(cluster: site.Site, _period: int) -> str:
    return private_data.munge_socket(cluster)


class Access:
    def __init__(self, owner_of: Callable[[str], str | None]) -> None:
        """`owner_of` is given a job's id, in a server's thread."""
        self._owner_of = owner_of
        self._settings = Slurm()
        self._pool = ThreadPoolExecutor(_THREADS, "gpuhealth-identity")
        self._room = threading.Semaphore(_MOST_WAITING)

    def configure(self, settings: Slurm) -> None:
        self._settings = settings
        _why_hidden.cache_clear()
        _munge_socket.cache_clear()

    def _look_up(self, caller: Caller, owner: str | None) -> Viewer:
        self._room.release()
        cluster, period = site.find(self._settings), int(time.monotonic() // _REMEMBERED_SECONDS)
        if (uid := caller.uid) is None:
            try:
                uid = identity.uid_by_credential(caller, _munge_socket(cluster, period))
            except (MungeError, OSError) as error:
                return Viewer(f"the agent cannot accept the MUNGE credential ({error})")
        if _is_privileged(uid):
            return UNRESTRICTED
        name, records = _user_name(uid, period), caller.path.startswith(JOBS)
        names = frozenset((name, str(uid)))
        # An owner must not depend on slurmdbd, which every node of a large job would call at once.
        if records and (owner is None or owner in names):
            return Viewer("Slurm was not asked about other users' jobs", names)
        why = _why_hidden(cluster, uid, name, records, period)
        return Viewer(why, names) if why else UNRESTRICTED

    def identify(self, caller: Caller) -> "Viewer | Future[Viewer]":
        if caller.is_admitted or _is_privileged(caller.uid):
            return UNRESTRICTED
        if caller.uid is None and not caller.credential:
            return ANONYMOUS
        owner = self._owner_of(caller.path.removeprefix(JOBS)) if caller.path.startswith(JOBS) else None
        if not self._room.acquire(blocking=False):
            return _BUSY
        return self._pool.submit(self._look_up, caller, owner)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
