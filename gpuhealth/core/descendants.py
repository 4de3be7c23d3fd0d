"""Ends all that a program started, also what has left its process group, as torchrun's workers do."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from gpuhealth.core.child import adopt_orphans, die_with_parent

_KILL_SECONDS = 3  # one that is stuck in a driver may never go


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, parent = (path / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(path.name))
    found = list(children.get(os.getpid(), ()))
    for pid in found:
        found += children.get(pid, ())
    return found


def _leave(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    raise SystemExit(128 + number)


@contextlib.contextmanager
def adopted() -> Iterator[None]:
    """Only for a child process. Its parent's death, or SIGTERM, unwinds the block as an exception would."""
    adopt_orphans()
    signal.signal(signal.SIGTERM, _leave)
    die_with_parent(signal.SIGTERM)
    try:
        yield
    finally:
        die_with_parent()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def kill_all() -> None:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    deadline = time.monotonic() + _KILL_SECONDS
    while (alive := _descendants()) and time.monotonic() < deadline:
        for pid in alive:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
