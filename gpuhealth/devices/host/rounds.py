"""Many reads that may block, in one child. One that sticks holds up no other, and is never started twice."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from gpuhealth.core.child import Channel, Child, Ended, Undead, receive_any, stop
from gpuhealth.core.readings import Absent, denied, failed
from gpuhealth.devices.model import SourceState

Work = Callable[[], Any]

STUCK = failed("it did not answer in time")
_PATIENCE_SECONDS = 0.05  # before another thread takes over the reads that wait
_UNDEAD_PREFIX = "host "


class WithMore(NamedTuple):
    """An answer that leads to more reads. Their names start with its own and a space."""

    answer: Any
    reads: Mapping[str, Work]


def _attempt(work: Work) -> Any:
    try:
        return work()
    except PermissionError as error:
        return denied(f"this user cannot read {error.filename}")
    except Exception as error:
        return failed(f"{type(error).__name__}: {error}")


def _serve(reads: Mapping[str, Work], busy: Collection[str], channel: Channel) -> None:
    waiting, left = deque(reads.items()), len(reads)
    lock, done = threading.Lock(), threading.Event()

    def work_through() -> None:
        nonlocal left
        while True:
            with lock:
                if not waiting:
                    return
                name, work = waiting.popleft()
            started, result = time.monotonic(), _attempt(work)
            answer, more = result if isinstance(result, WithMore) else (result, None)
            with lock:
                fresh = [each for each in (more or {}).items() if each[0] not in busy]
                channel.send((name, answer, time.monotonic() - started, None if more is None else list(more)))
                waiting.extend(fresh)
                if not (left := left + len(fresh) - 1):
                    done.set()

    while not done.is_set():
        if waiting:
            threading.Thread(target=work_through, daemon=True).start()
        done.wait(_PATIENCE_SECONDS if waiting else 4 * _PATIENCE_SECONDS)


class _Out(NamedTuple):
    child: Child
    deadline: float


class Rounds:
    """A child whose read is stuck is left to it, so that its answer shows when the trouble has passed."""

    def __init__(self, undead: Undead) -> None:
        self._undead = undead
        self._children: dict[Child, tuple[float, Collection[str]]] = {}  # its timeout, and what it must skip
        self._dying: list[Child] = []
        self._out: dict[str, _Out] = {}
        self._answers: dict[str, Any] = {}
        self._states: dict[str, SourceState] = {}
        self._late: set[str] = set()

    def send(self, reads: Mapping[str, Work], timeout: float) -> None:
        held = {x.removeprefix(_UNDEAD_PREFIX) for x in self._undead.names() if x.startswith(_UNDEAD_PREFIX)}
        self._answers |= dict.fromkeys(held, STUCK)
        busy = held | self._out.keys()
        if not (fresh := {name: work for name, work in reads.items() if name not in busy}):
            return
        try:
            child = Child(partial(_serve, fresh, busy))
        except OSError as error:
            for name in fresh:
                self._record(name, failed(f"no process could be started for it: {error}"))
            return
        self._children[child] = timeout, busy
        self._out |= dict.fromkeys(fresh, _Out(child, time.monotonic() + timeout))

    def _record(self, name: str, answer: Any, seconds: float | None = None) -> None:
        self._answers[name], before = answer, self.state(name)
        if isinstance(answer, Absent) and answer.kind == "failed":
            problem = "unresponsive" if answer is STUCK else "failed"
            state = SourceState(name, None, problem, before.last_success, before.seconds, before.failures + 1)
        else:
            state = SourceState(name, None, "", time.monotonic(), seconds, before.failures)
        self._states[name] = state

    def _take(self, child: Child, message: Any) -> None:
        if isinstance(message, Ended):
            for name in [name for name, out in self._out.items() if out.child is child]:
                del self._out[name]
                self._record(name, failed(f"its reader {message}"))
            return
        name, answer, seconds, more = message
        if self._out.pop(name, None):
            self._record(name, answer, seconds)
        if more is not None:
            timeout, busy = self._children[child]
            for old in [x for x in self._answers if x.startswith(f"{name} ") and x not in more]:
                for table in (self._out, self._answers, self._states):
                    table.pop(old, None)
            fresh = (each for each in more if each not in busy)
            self._out |= dict.fromkeys(fresh, _Out(child, time.monotonic() + timeout))

    def collect(self, wait: bool = False) -> None:
        """Take in what has come. `wait` lasts until every read has answered or missed its deadline."""
        self._dying = [child for child in self._dying if child.running]
        while self._children:
            latest = max((out.deadline for out in self._out.values()), default=0.0) if wait else 0.0
            if not (arrived := receive_any(self._children, max(0.0, latest - time.monotonic()))):
                break
            self._take(*arrived)
            for child in self._children.keys() - {out.child for out in self._out.values()}:
                stop([child], 0)
                del self._children[child]
                self._dying.append(child)
        late = {name for name, out in self._out.items() if out.deadline <= time.monotonic()}
        for name in late - self._late:
            self._record(name, STUCK)
        self._late = late

    def awaits(self, name: str) -> bool:
        """Whether this read, or one that it led to, is out and still has time."""
        return any(x == name or x.startswith(f"{name} ") for x in self._out.keys() - self._late)

    def answer(self, name: str) -> Any:
        """The latest, or why there is none. None before the first."""
        return self._answers.get(name)

    def state(self, name: str) -> SourceState:
        return self._states.get(name) or SourceState(name, None, "")

    def close(self) -> None:
        stop([*self._children, *self._dying], 0.05)
        self._undead.keep({_UNDEAD_PREFIX + name: out.child for name, out in self._out.items()})
        self._children, self._dying, self._out, self._late = {}, [], {}, set()
