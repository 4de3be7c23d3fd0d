"""The agent's API on a Unix socket, where the kernel tells who calls."""

import contextlib
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from gpuhealth.core.paths import run_directory

_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


def path() -> Path:
    return run_directory() / "api.sock"


@contextlib.contextmanager
def short_address(place: Path) -> Iterator[str]:
    """Through a descriptor, since a socket's own path may have only 108 bytes."""
    directory = os.open(place.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{directory}/{place.name}"
    finally:
        os.close(directory)


def listen() -> socket.socket:
    """Raises OSError."""
    with short_address(path()) as address:
        path().unlink(missing_ok=True)
        listener = socket.create_server(address, family=socket.AF_UNIX)
    path().chmod(0o666)
    return listener


def peer_uid(connection: socket.socket) -> int:
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(packed)[1])
