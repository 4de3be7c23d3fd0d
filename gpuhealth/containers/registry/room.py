"""Keeps one directory of the blob cache within its size, with no lock between nodes or users.

A writer first makes its file at full length, and only then counts, so that writers see one another.
"""

import os
import time
from contextlib import suppress

# Other nodes of the same job may be about to read a newer one. It also covers clocks that disagree.
_SPARED_SECONDS = 3600


def _blobs(directory: int) -> dict[str, os.stat_result]:
    found = {}
    for name in os.listdir(directory):
        if name.startswith("sha256-") and not name.endswith(".lock"):
            with suppress(FileNotFoundError):
                found[name] = os.lstat(name, dir_fd=directory)
    return found


def _used(found: os.stat_result) -> float:
    return max(found.st_atime, found.st_mtime)


def make_room(directory: int, limit: int) -> bool:
    """Removes the caller's least recently used blobs, if that is enough. Returns whether it was."""
    blobs, uid, now = _blobs(directory), os.geteuid(), time.time()
    excess = sum(found.st_size for found in blobs.values()) - limit
    old = {
        name: found
        for name, found in blobs.items()
        if uid in (0, found.st_uid) and now - _used(found) > _SPARED_SECONDS
    }
    if excess > sum(found.st_size for found in old.values()):
        return False
    for name in sorted(old, key=lambda name: _used(old[name])):
        if excess > 0:
            with suppress(OSError):
                with suppress(FileNotFoundError):  # Another node has.
                    os.unlink(name, dir_fd=directory)
                excess -= old[name].st_size
    return excess <= 0
