"""The store's small files, and the locks on layers. Part of the warm start, so it imports almost nothing.

A record is a series of NAME=VALUE fields, each ended by a NUL, with `end=` last. A name may repeat.
"""

from __future__ import annotations

import fcntl
import os
import sys

Record = dict[str, list[str]]
_END = "end=\0"
_PRIME = 2**130 - 5


def encode(record: Record) -> bytes:
    fields = (f"{name}={value}".replace("\0", "") for name, values in record.items() for value in values)
    return ("".join(f"{field}\0" for field in fields) + _END).encode("utf-8", "surrogatepass")


def read(path: str) -> Record | None:
    """None if it is missing or cut short."""
    try:
        with open(path, "rb") as file:
            return decode(file.read())
    except (OSError, ValueError):
        return None


def decode(raw: bytes) -> Record | None:
    try:
        text = raw.decode("utf-8", "surrogatepass")
    except ValueError:
        return None
    if not text.endswith("\0" + _END):
        return None
    record: Record = {}
    for field in text.split("\0")[:-2]:
        name, _, value = field.partition("=")
        record.setdefault(name, []).append(value)
    return record


def path_of(folder: str, key: str) -> str:
    # hashlib is slow to import. Each record holds its key, so a collision is only a miss.
    return f"{folder}/{int.from_bytes(key.encode('utf-8', 'surrogatepass'), 'big') % _PRIME:033x}"


def find(folder: str, key: str) -> Record | None:
    record = read(path_of(folder, key))
    return record if record and record.get("key") == [key] else None


def lock(descriptor: int, kind: int) -> bool:
    """Lasts until the last copy of the descriptor closes. Unlike flock, a reader cannot shut others out."""
    request = kind.to_bytes(2, sys.byteorder) + bytes(30)  # struct flock, for the whole file
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)
    except (BlockingIOError, PermissionError):
        return False
    return True


def hold(layer: str) -> int | None:
    """A descriptor that keeps eviction off the layer, which counts as used now. None if it is not there."""
    try:
        descriptor = os.open(f"{layer}/lock", os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    try:
        # Eviction may have moved the layer between the open and the lock.
        if lock(descriptor, fcntl.F_RDLCK) and os.path.isdir(f"{layer}/root"):
            found = os.fstat(descriptor)
            if found.st_size and os.path.samestat(found, os.stat(f"{layer}/lock")):
                _mark_used(descriptor)
                return descriptor
    except OSError:
        pass
    os.close(descriptor)
    return None


def _mark_used(descriptor: int) -> None:
    try:
        os.utime(descriptor)
    except OSError:
        os.read(descriptor, 1)  # On root's layers a user can move only the access time.


def keep_cleaners_out(directory: str) -> list[int]:
    """systemd-tmpfiles passes over a directory that is locked. Empty if it is in there now."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return []
    return [descriptor]


def close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())
