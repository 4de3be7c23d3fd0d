"""Decides what each caller may see. What can block is done in other threads, and never waited for here."""

import os
import subprocess
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

from gpuhealth.core.munge import MungeError
from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.exporters import identity
from gpuhealth.exporters.identity import ANONYMOUS, UNRESTRICTED, Caller, Viewer
from gpuhealth.slurm import private_data, site
from gpuhealth.slurm.controller import Controller

_THREADS = 4
_MOST_WAITING = 256
_LOOKUP_SECONDS = 5
_REMEMBERED_SECONDS = 60
_BUSY = Viewer("the agent has too many identities to check")


def _user_name(uid: int) -> str:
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
def _viewer(cluster: site.Site, uid: int, records: bool, _period: int) -> Viewer:
    name = _user_name(uid)
    why = private_data.why_hidden(Controller(cluster, _LOOKUP_SECONDS), uid, name, records)
    return Viewer(why, frozenset((name, str(uid)))) if why else UNRESTRICTED


@lru_cache(maxsize=1)
def _munge_socket(cluster: site.Site, _period: int) -> str:
    return private_data.munge_socket(cluster)


class Access:
    def __init__(self) -> None:
        self._settings = Slurm()
        self._pool = ThreadPoolExecutor(_THREADS, "gpuhealth-identity")
        self._room = threading.Semaphore(_MOST_WAITING)

    def configure(self, settings: Slurm) -> None:
        self._settings = settings
        _viewer.cache_clear()
        _munge_socket.cache_clear()

    def _look_up(self, caller: Caller) -> Viewer:
        self._room.release()
        cluster, period = site.find(self._settings), int(time.monotonic() // _REMEMBERED_SECONDS)
        if (uid := caller.uid) is None:
            try:
                uid = identity.uid_by_credential(caller, _munge_socket(cluster, period))
            except (MungeError, OSError) as error:
                return Viewer(f"the agent cannot accept the MUNGE credential ({error})")
        if _is_privileged(uid):
            return UNRESTRICTED
        return _viewer(cluster, uid, caller.path.startswith("/v1/jobs/"), period)

    def identify(self, caller: Caller) -> "Viewer | Future[Viewer]":
        if caller.is_admitted or _is_privileged(caller.uid):
            return UNRESTRICTED
        if caller.uid is None and not caller.credential:
            return ANONYMOUS
        return self._pool.submit(self._look_up, caller) if self._room.acquire(blocking=False) else _BUSY

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
