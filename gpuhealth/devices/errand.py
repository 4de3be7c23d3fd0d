"""A read of the host that may block, done in a child so that sampling never waits for it."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from gpuhealth.core.child import Channel, Child, Ended, Undead, stop
from gpuhealth.devices.model import SourceState

T = TypeVar("T")

_LEAVING_SECONDS = 5


class Errand(Generic[T]):
    """Each read has a child of its own, since one that stayed would hold memory all the time."""

    def __init__(self, name: str, work: Callable[..., T], timeout: float, undead: Undead) -> None:
        self.name = name
        self.answer: T | None = None  # None also after a failure
        self.detail = ""
        self._work = work
        self._timeout = timeout
        self._undead = undead
        self._child: Child | None = None
        self._deadline = 0.0
        self._problem = ""
        self._answered_at: float | None = None
        self._seconds: float | None = None
        self._failures = 0

    @property
    def is_out(self) -> bool:
        return self._child is not None

    def _serve(self, arguments: tuple[Any, ...], channel: Channel) -> None:
        started = time.monotonic()
        channel.send((self._work(*arguments), time.monotonic() - started))

    def send(self, *arguments: Any) -> None:
        if not self.is_out and not self._undead.holds(self.name):
            self._child = Child(partial(self._serve, arguments))
            self._deadline = time.monotonic() + self._timeout

    def collect(self, wait: bool = False) -> bool:
        """Whether the errand ended just now, with an answer or without. `wait` lasts until the deadline."""
        if self._child is None:
            return False
        message = self._child.receive(max(0.0, self._deadline - time.monotonic()) if wait else 0)
        if isinstance(message, tuple):
            (self.answer, self._seconds), self._answered_at, self._problem = message, time.monotonic(), ""
        elif isinstance(message, Ended) or time.monotonic() >= self._deadline:
            self.answer, self._problem = None, "failed" if message else "unresponsive"
            self.detail = f"It {message}." if message else f"It did not answer within {self._timeout:g} s."
            self._failures += 1
        else:
            return False
        # One who waits may send again at once, which a child that is still leaving would prevent.
        self.close(_LEAVING_SECONDS if wait and not self._problem else 0.02)
        return True

    def close(self, patience: float = 0.02) -> None:
        if self._child:
            stop([self._child], patience)
            self._undead.keep({self.name: self._child})
        self._child = None

    def state(self) -> SourceState:
        return SourceState(self.name, None, self._problem, self._answered_at, self._seconds, self._failures)
