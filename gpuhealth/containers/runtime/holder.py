"""The process that keeps a container's namespaces and locks, until it gets the signal END."""

from __future__ import annotations

import marshal
import os
import sys
import time

from gpuhealth.containers.lean import Mistake, Obstacle, explain
from gpuhealth.containers.runtime import changes, entrypoint, files, kernel, state
from gpuhealth.containers.runtime.kernel import END

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable

    from gpuhealth.containers.runtime.state import Facts
else:
    import _signal as signal  # the same functions, without the import of enum

# A step ends only when its last process has. What takes longer is left to a later sweep.
_CLEANING_CPU_SECONDS, _CLEANING_SECONDS = 0.015, 0.2


def spawn(prepare: Callable[[], Facts], use: str, keep: list[int], tied: bool) -> Facts:
    """Returns what `prepare` did in the new process, and its `pid`. A `tied` one ends with the caller."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            _live(prepare, use, keep, tied, writer)
        finally:
            os._exit(0)
    os.close(writer)
    try:
        return _receive(reader) | {"pid": pid}
    except BaseException:
        end(pid)
        raise


def call(work: Callable[[], None]) -> None:
    """In a child process, which is free to change its namespaces."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            _send(writer, _outcome(work))
        finally:
            os._exit(0)
    os.close(writer)
    try:
        _receive(reader)
    finally:
        end(pid)


def _outcome(work: Callable[[], Facts | None]) -> Facts:
    try:
        return work() or {}
    except Exception as error:
        return {"error": explain(error), "mistake": isinstance(error, Mistake)}


def _send(writer: int, facts: Facts) -> None:
    with open(writer, "wb") as pipe:
        pipe.write(marshal.dumps(facts))


def _receive(reader: int) -> Facts:
    with open(reader, "rb") as pipe:
        raw = pipe.read()
    facts: Facts = marshal.loads(raw) if raw else {"error": "The container's process was killed."}
    if "error" in facts:
        raise (Mistake if facts.get("mistake") else Obstacle)(facts["error"])
    return facts


def end(pid: int) -> None:
    """For the holder's parent."""
    os.kill(pid, END)
    os.waitpid(pid, 0)


def _live(prepare: Callable[[], Facts], use: str, keep: list[int], tied: bool, report: int) -> None:
    # Signals meant for the job's tasks reach us too.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if tied:
        kernel.signal_at_parent_death(END)
    _close_all_but([*keep, report])
    os.umask(0o022)
    null, run = os.open(os.devnull, os.O_RDWR), os.open(os.path.dirname(use), files.DIRECTORY)
    facts, name = _outcome(prepare), os.path.basename(use)
    marks = [changes.mark_writing(name, run)] if facts.get("writable") and not name.startswith("@") else []
    for stream in range(3):
        os.dup2(null, stream)
    try:
        _send(report, facts)
        if "error" not in facts:
            state.sweep(run, lambda: END not in signal.sigpending())
            signal.sigwait([END])
    finally:
        if facts.get("group"):
            entrypoint.end(facts["group"])
        for mark in marks:
            files.remove_tree(mark, run)
        _clean(name, run)


def _clean(name: str, run: int) -> None:
    cpu, clock = time.process_time() + _CLEANING_CPU_SECONDS, time.monotonic() + _CLEANING_SECONDS
    files.remove_tree(f"{name}/facts", run)
    files.remove_tree(name, run, lambda: time.process_time() < cpu and time.monotonic() < clock)


def _close_all_but(keep: list[int]) -> None:
    low = 3
    for descriptor in sorted({*keep, max(map(int, os.listdir("/proc/self/fd"))) + 1}):
        os.closerange(low, descriptor)
        low = max(low, descriptor + 1)


def forbid_imports() -> None:
    """For a process whose root is now the image's, where Python would find other modules."""
    sys.path.clear()
