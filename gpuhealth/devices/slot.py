"""One GPU's reader: its child process, its deadline and its last answer."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from gpuhealth.core.child import Channel, Child, Ended, Undead, stop
from gpuhealth.core.config import Timeouts
from gpuhealth.core.readings import Absent, known
from gpuhealth.devices.model import Gpu, Presence, SourceState, updated, without_readings
from gpuhealth.devices.skus import SkuTable
from gpuhealth.devices.source import Source

_STARTED = "started"
_NOT_YET = "it has not been read yet"
_NOTHING: Mapping[str, Any] = {}
_OURS = ("index", "model", "read_at")  # fields that no source sets
_STALE = 0.3  # of timeouts.read
_REPLACE_AFTER = 6  # times timeouts.read: a fresh process may get through where the old one is wedged
_LONGEST_PAUSE_SECONDS = 60


def _serve(source: Source, address: str, monitoring: bool, channel: Channel) -> None:
    read, sent = source.reader(address, monitoring), _NOTHING
    channel.send(_STARTED)
    while channel.receive():
        started = time.monotonic()
        fields = vars(read())
        # Most readings stay the same, and pickling them would cost more than reading them.
        changes = {
            name: value for name, value in fields.items() if name not in _OURS and _differs(sent, name, value)
        }
        sent = fields
        channel.send((changes, started, time.monotonic() - started))


def _differs(sent: Mapping[str, Any], name: str, value: object) -> bool:
    return name not in sent or (sent[name] is not value and sent[name] != value)


class Slot:
    def __init__(
        self, source: Source, name: str, timeouts: Timeouts, monitoring: bool, undead: Undead, gpu: Gpu
    ) -> None:
        self.source = source
        self.gpu = self._as_sent = gpu
        self.readable = True
        self.child: Child | None = None
        self.deadline: float | None = None  # set while an answer is awaited
        self._name = name
        self._timeouts = timeouts
        self._monitoring = monitoring
        self._undead = undead
        self._skus: SkuTable | None = None
        self._asked_at: float | None = None  # set until it answers, however late
        self._answered_at: float | None = None
        self._seconds: float | None = None
        self._reads = self._failures = self._deaths_in_a_row = 0
        self._start_after = 0.0

    def identify(self, index: int, skus: SkuTable) -> None:
        self._skus = skus
        self.gpu = self._as_sent = self._named(updated(self.gpu, {"index": index}))
        if self.readable:
            self._mark("unreadable", _NOT_YET)

    def _named(self, gpu: Gpu) -> Gpu:
        sku = self._skus and self._skus.find(gpu)
        return updated(gpu, {"model": sku.name if sku else known(gpu.name) or "unknown"})

    def _mark(self, presence: Presence, reason: str) -> None:
        self.gpu = without_readings(self.gpu, presence, reason)

    def give_up(self, presence: Presence, reason: str) -> None:
        self.readable = False
        self._mark(presence, reason)

    def request(self, now: float) -> None:
        if self.child and self._asked_at and self.deadline is None:
            if now - self._asked_at < _REPLACE_AFTER * self._timeouts.read:
                return
            stop([self.child], 0.05)
            self._undead.keep({self.gpu.pci: self.child})
            self.child = None
        if not self.readable or self.deadline is not None or now < self._start_after:
            return
        seconds = self._timeouts.read
        if self.child is None:
            if self._undead.holds(self.gpu.pci):
                if self._undead.holds(self.gpu.pci, 2 * seconds):  # leaving a driver takes a while
                    self._mark("unresponsive", "an earlier read of this GPU is still stuck in the driver")
                return
            self.child = Child(partial(_serve, self.source, self.gpu.pci, self._monitoring))
            seconds = self._timeouts.driver_start
        self.child.send(True)
        self._asked_at, self.deadline = now, now + seconds

    def accept(self, message: Any) -> None:
        if message == _STARTED:
            # The first read may have to wake the GPU, which takes seconds on a cold driver.
            self.deadline = time.monotonic() + 2 * self._timeouts.read
            return
        self.deadline = self._asked_at = None
        if isinstance(message, Ended):
            self.child = None
            self._failures += 1
            self._start_after = time.monotonic() + min(2**self._deaths_in_a_row - 1, _LONGEST_PAUSE_SECONDS)
            self._deaths_in_a_row = min(self._deaths_in_a_row + 1, 10)
            self._mark("unreadable", f"the process that reads it {message}")
            return
        changes, started, self._seconds = message
        self._reads += 1
        if isinstance(changes.get("device_id"), Absent):
            del changes["device_id"]  # the bus knows it
        self._answered_at, self._deaths_in_a_row = started + self._seconds, 0
        gpu = updated(self._as_sent, changes | {"read_at": self._answered_at})
        self.gpu = self._as_sent = self._named(gpu) if "device_id" in changes or "name" in changes else gpu

    def expire(self, now: float, seconds_away: float) -> None:
        if self.deadline is None:
            return
        self.deadline += seconds_away
        if now >= self.deadline:
            self.deadline = None
            self._failures += 1
            stage = "stopped answering" if self._answered_at else "never answered"
            self._mark("unresponsive", f"the driver {stage} when asked for this GPU's readings")

    def state(self, now: float) -> SourceState:
        problem: str = "" if self.gpu.presence == "ok" else self.gpu.presence
        if not problem and self._asked_at and now - self._asked_at > _STALE * self._timeouts.read:
            problem = "stale"
        elif self.gpu.presence_reason == _NOT_YET:
            problem = "starting"
        return SourceState(
            self._name, self.gpu.index, problem, self._answered_at, self._seconds, self._failures, self._reads
        )
