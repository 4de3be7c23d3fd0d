"""Root's way to free a store's disk of layers that users have left on it. The health check runs it.

Each user is within their own size, but all of them together can fill the disk, and none can evict another's.
"""

import multiprocessing
import os
import pwd
import time
from contextlib import suppress
from typing import Any

from gpuhealth.containers.runtime import bases
from gpuhealth.containers.runtime.state import Node
from gpuhealth.containers.store import disk, places, users
from gpuhealth.containers.store.area import Area
from gpuhealth.core.errors import CannotRunError

_UNUSED_DAYS = (30, 7, 1)
_SECONDS_FOR_A_USER = 600
_NO_GROUP = 65534


def _evict(settings: dict[str, Any], uid: int, directory: str, before: float) -> None:
    """As that user, who controls all that is in the directory."""
    gid, home = _NO_GROUP, ""
    with suppress(KeyError):
        gid, home = pwd.getpwuid(uid).pw_gid, pwd.getpwuid(uid).pw_dir
    os.setgroups([])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    with suppress(OSError, CannotRunError):  # Otherwise these wait for the user's next container.
        node = Node(settings)
        node.discard_old_tmps()
        node.sweep()
    with suppress(OSError):
        bases.keep(settings, home)
        area = Area(f"{directory}/{places.FORMAT}")
        area.sweep()
        for layer in area.layers():
            if layer.used < before and disk.is_crowded(directory):
                area.evict(layer.key)
        area.forget_incomplete()


def reclaim(settings: dict[str, Any]) -> bool:
    """The longest unused go first, and what a container or save needs stays. Returns whether it had cause."""
    was_crowded = bool(users.on_crowded_disk(settings["store"]))
    for days in _UNUSED_DAYS:
        for uid, directory in users.on_crowded_disk(settings["store"]):
            arguments = (settings, uid, directory, time.time() - days * 86400)
            child = multiprocessing.get_context("fork").Process(target=_evict, args=arguments)
            child.start()
            child.join(_SECONDS_FOR_A_USER)  # The user can stop it.
            child.kill()
            child.join(1)
    return was_crowded


if __name__ == "__main__":
    from gpuhealth.containers.settings import load
    from gpuhealth.core import config

    reclaim(load(config.load()))
