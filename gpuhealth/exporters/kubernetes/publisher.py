"""Keeps the node's condition in step with the verdict. Each try is a child's, so sampling never waits."""

import random
import time
from dataclasses import replace

from gpuhealth.core.child import Undead
from gpuhealth.devices.errand import Errand
from gpuhealth.devices.model import SourceState
from gpuhealth.exporters.kubernetes import objects
from gpuhealth.exporters.kubernetes.api_server import Target
from gpuhealth.exporters.kubernetes.delivery import Outcome, deliver
from gpuhealth.exporters.kubernetes.objects import Condition, Event
from gpuhealth.exporters.state import NodeState

MOST_WAITING = 20
_LONGEST_PAUSE_SECONDS = 60
_START_SECONDS = 120  # for a first verdict, so that a restart does not pass through Unknown


class Publisher:
    name = "kube-apiserver"

    def __init__(self, target: Target, undead: Undead) -> None:
        self.detail = ""
        self._target = target
        self._errand = Errand(self.name, deliver, target.settings.timeout, undead)
        self._written: Condition | None = None
        self._sent: tuple[Condition | None, list[Event]] = None, []
        self._waiting: list[Event] = []
        self._told: set[str] = set()
        self._tries = self._failures = 0
        self._next_try = self._heartbeat_at = 0.0
        self._judged_at = time.monotonic()
        self._driver_missed_at: float | None = None

    def take(self, state: NodeState) -> NodeState:
        """The state with this source's own."""
        if state.simulated and not self._target.settings.allow_simulated:
            source = SourceState(self.name, None, "off")
        else:
            self._follow(state, time.monotonic())
            source = SourceState(self.name, None, "failed" if self.detail else "", failures=self._failures)
        return replace(state, sources=(*state.sources, source))

    def _awaits_driver(self, state: NodeState, now: float) -> bool:
        if not objects.lacks_only_a_driver(state):
            self._driver_missed_at = None
            return False
        self._driver_missed_at = self._driver_missed_at or now
        return now - self._driver_missed_at < self._target.settings.driver_grace

    def _follow(self, state: NodeState, now: float) -> None:
        if self._errand.collect():
            self._settle(now)
        wanted = objects.condition(state, self._awaits_driver(state, now))
        if not wanted.provisional:
            self._judged_at = now
            if self._target.settings.events:
                events = objects.finding_events(state, time.time())
                new = [each for each in events if each.key not in self._told][:MOST_WAITING]
                self._waiting = [*self._waiting, *new][-MOST_WAITING:]
                self._told = {each.key for each in events}
        starting = wanted.provisional and not state.released and now - self._judged_at < _START_SECONDS
        # A message may hold a reading that changes with every check, so it waits for the heartbeat.
        changed = self._written is None or wanted[:2] != self._written[:2]
        due = not starting and (changed or now >= self._heartbeat_at)
        if (due or self._waiting) and not self._errand.is_out and now >= self._next_try:
            self._sent = wanted if due else None, self._waiting
            self._errand.send(self._target, *self._sent)
            if self._errand.is_out:
                self._waiting = []

    def _settle(self, now: float) -> None:
        condition, events = self._sent
        settings = self._target.settings
        outcome = self._errand.answer or Outcome(False, tuple(events), self._errand.detail)
        if condition:
            # A write with no answer may still have been made.
            self._written = condition if outcome.written else None
            self._heartbeat_at = now + settings.heartbeat
        self._waiting = [*outcome.unsent, *self._waiting][-MOST_WAITING:]
        self.detail = outcome.problem
        self._failures += bool(outcome.problem)
        self._tries = self._tries + 1 if outcome.problem else 0
        if self._tries:
            pause = min(settings.retry * 2 ** min(self._tries - 1, 20), _LONGEST_PAUSE_SECONDS)
            self._next_try = now + pause * random.uniform(0.5, 1)  # or every node would come back at once

    def close(self) -> None:
        self._errand.close()
