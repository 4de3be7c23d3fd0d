"""One overlay for all the jobs that use a name, since a second on the same upper directory would corrupt it.

A later job takes a holder's namespaces from /proc. If Slurm gives each job a PID namespace, that shows no
other job's processes, so the holder also hands them out through a socket that only the user can reach.
"""

from __future__ import annotations

import _socket  # as `socket`, without its slow imports
import _thread
import os
import sys
import time

from gpuhealth.containers.lean import Obstacle
from gpuhealth.containers.runtime import files, kernel, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuhealth.containers.runtime.state import Facts

_KINDS = ["user", "mnt"]
_ANSWER_SECONDS, _ENDING_SECONDS = 10, 1


def unreachable(name: str) -> Obstacle:
    return Obstacle(
        f"'{name}' is in use by another job, which cannot be reached from this one to share its changes. "
        "Wait, or use another name."
    )


class Offer:
    """Made in the holder before it leaves the host's root."""

    def __init__(self, use: str) -> None:
        self._namespaces = os.open("/proc/self/ns", files.DIRECTORY)
        self._listener = _socket.socket(_socket.AF_UNIX)
        directory = os.open(use, files.DIRECTORY)
        self._listener.bind(_address(directory))
        self._listener.listen()
        os.close(directory)

    def serve(self) -> None:
        """Once it is in the container: a process with two threads cannot change its namespaces."""
        opened = [os.open(kind, os.O_RDONLY, dir_fd=self._namespaces) for kind in _KINDS]
        _thread.start_new_thread(self._answer, (b"".join(x.to_bytes(4, sys.byteorder) for x in opened),))

    def _answer(self, descriptors: bytes) -> None:
        while True:
            caller = _socket.socket(fileno=self._listener._accept()[0])  # type: ignore[attr-defined]
            try:
                caller.sendmsg([b"\n"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
            except OSError:
                continue  # it has given up
            finally:
                caller.close()


def _address(directory: int) -> str:
    """The store's own path may be too long for a socket."""
    return f"/proc/self/fd/{directory}/socket"


def _ask(use: str) -> list[int]:
    directory, connection = os.open(use, files.DIRECTORY), _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect(_address(directory))
        _, passed, *_ = connection.recvmsg(1, _socket.CMSG_SPACE(4 * len(_KINDS)), _socket.MSG_CMSG_CLOEXEC)
        return list(memoryview(passed[0][2]).cast("i")) if passed else []
    finally:
        connection.close()
        os.close(directory)


def _reach(use: Facts) -> list[int]:
    try:
        # A suspended job cannot answer, so /proc comes first.
        return state.open_namespaces(use, _KINDS) if state.is_visible(use) else _ask(use["path"])
    except OSError:
        return []


def _has_ended(use: Facts) -> bool:
    deadline = time.monotonic() + _ENDING_SECONDS
    while state.is_held(use["path"]):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def lender(name: str, uses: list[Facts]) -> list[int]:
    """The user and mount namespaces of a use that has the upper directory mounted. Empty if none has."""
    mounted = [use for use in uses if use["upper"] and not use["copy"]]
    for use in mounted:
        if use["fuse"]:
            raise Obstacle(
                f"'{name}' is in use, and fuse-overlayfs cannot share its changes. Wait, or use another name."
            )
        if opened := _reach(use):
            if use["borrowed"]:
                # The first user namespace, or a chain of overlapping jobs would nest ever deeper.
                opened[0], nested = kernel.parent_of(opened[0]), opened[0]
                os.close(nested)
            return opened
    if not all(map(_has_ended, mounted)):
        raise unreachable(name)
    return []


def borrow(name: str, user: int, mount: int) -> int:
    """A bare clone of the lender's root. It leaves the caller in the lender's user namespace."""
    try:
        kernel.join(user)
    except PermissionError:  # each job has a user namespace of its own
        raise unreachable(name) from None
    kernel.unshare("mnt")
    own = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    kernel.join(mount)
    tree = kernel.clone_root()
    kernel.join(own)
    for namespace in (user, mount, own):
        os.close(namespace)
    return tree
