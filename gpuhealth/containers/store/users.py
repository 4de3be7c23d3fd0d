"""What root may learn of users' directories. They control all that is inside, so no link is followed."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from gpuhealth.containers.store import disk, places, records
from gpuhealth.containers.store.merged import status

_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_MOST_RECORDS, _MOST_BYTES = 10_000, 2**24


def directories(store: str) -> Iterator[tuple[int, str]]:
    """Each user's id and directory."""
    defaults = (places.DEFAULT_STORE, places.TEMPORARY_STORE)
    for top in map(glob.escape, defaults if store in defaults else [store]):
        for path in [*glob.glob(f"{top}/user-*"), *glob.glob(f"{top}-*")]:
            found = status(path)
            if found and stat.S_ISDIR(found.st_mode) and re.search(rf"-{found.st_uid}\Z", path):
                yield found.st_uid, path


def on_crowded_disk(store: str) -> list[tuple[int, str]]:
    return [(uid, path) for uid, path in directories(store) if disk.is_crowded(os.path.dirname(path))]


def kept_records(directory: str) -> Iterator[records.Record]:
    with ExitStack() as cleanup, suppress(OSError):
        folder = None
        for name in (directory, places.FORMAT, "kept"):
            folder = os.open(name, _NO_LINK | os.O_DIRECTORY, dir_fd=folder)
            cleanup.callback(os.close, folder)
        for name in os.listdir(folder)[:_MOST_RECORDS]:
            if record := _read(name, folder):
                yield record


def _read(name: str, folder: int | None) -> records.Record | None:
    with suppress(OSError):
        descriptor = os.open(name, _NO_LINK, dir_fd=folder)
        try:
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                return records.decode(os.read(descriptor, _MOST_BYTES))
        finally:
            os.close(descriptor)
    return None
