"""Decides when each host test takes a sample."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuhealth.core.child import Undead
from gpuhealth.core.config import Config
from gpuhealth.core.readings import Absent, known
from gpuhealth.devices.host.rdma import Port
from gpuhealth.devices.host.rounds import Rounds
from gpuhealth.devices.host.script import Outcome
from gpuhealth.devices.model import Snapshot, SourceState
from gpuhealth.validators.host import scripts
from gpuhealth.validators.host.gathering import READS, Gatherer
from gpuhealth.validators.host.history import History
from gpuhealth.validators.host.judging import judge_host
from gpuhealth.validators.host.options import SiteScript, settings
from gpuhealth.validators.host.view import unreadable
from gpuhealth.validators.results import Judgement, identity

# In units of host.interval.
_PERIODS = {"ports": 1, "fabric_manager": 2, "mounts": 2, "pcie_path": 4, "host_memory": 4, "leftovers": 4}
_RARE_PERIOD = 20
_HURRIED_PERIOD = 2 / 3
_CONFIRMATIONS = 2  # the samples after the first that open or close a state
_QUICK_SECONDS = 1.0  # `once` waits a second time only for a script that takes less


@dataclass
class _Pace:
    """When a test or a script is next due. A change in what it shows is looked at again soon."""

    shown: object
    sent: float = -math.inf
    due: float = -math.inf
    to_confirm: int = 0

    def note(self, shown: object, period: float, hurried: float) -> None:
        self.to_confirm = _CONFIRMATIONS if shown != self.shown else max(0, self.to_confirm - 1)
        self.shown, self.due = shown, self.sent + (min(period, hurried) if self.to_confirm else period)


class HostChecks:
    def __init__(
        self,
        config: Config,
        names: Sequence[str],
        memory: Mapping[str, Any] | None,
        undead: Undead | None = None,
    ) -> None:
        self.memory: Mapping[str, Any] = History(memory).stored()
        if memory is not None and self.memory == memory:
            self.memory = memory
        self.ports: tuple[Port, ...] = ()
        self.versions: Mapping[str, str] = {}
        self._settings = settings(config)
        self._names = names
        self._rounds = Rounds(undead or Undead())
        self._gatherer = Gatherer(
            self._settings, self._settings.timeout or config.timeouts.read, self._rounds
        )
        # The exporter wants the ports even where their test is off.
        self._paces = {name: _Pace(frozenset()) for name in ("ports", *names)}
        self._script_paces = {script: _Pace("pass") for script in self._settings.site_scripts}
        self._out: set[str] = set()
        self._scripts_out: Collection[SiteScript] = ()
        self._next_due = self._thorough_at = -math.inf
        self._has_ports = False

    def once(self, snapshot: Snapshot, names: Sequence[str]) -> dict[str, Judgement]:
        """Read now, and wait. A stuck read, or a script that passed or was slow, keeps its last result."""
        now = time.monotonic()
        self._rounds.collect()
        again = [
            each for each, pace in self._script_paces.items() if pace.due <= now or self._failed_fast(each)
        ]
        self._send(names, again, snapshot, now)
        self._rounds.collect(wait=True)
        judgements = self._judge(names, snapshot)
        for script, pace in self._script_paces.items():
            pace.due = pace.sent + script.interval
        return judgements

    def poll(self, snapshot: Snapshot) -> dict[str, Judgement]:
        """The tests that have a new sample. It never waits."""
        judgements, now = {}, time.monotonic()
        if self._out:
            self._rounds.collect()
            if ready := [
                name for name in self._paces if name in self._out and not self._gatherer.awaits(name)
            ]:
                judgements = self._judge(ready, snapshot)
        if now >= self._next_due:
            self._rounds.collect()
            soon = now + self._settings.interval / 2  # what is nearly due shares the child
            due = [name for name, pace in self._paces.items() if pace.due <= soon and name not in self._out]
            # The scripts' sample repeats old results, so one that is not yet confirmed must be run for it.
            again = [each for each, pace in self._script_paces.items() if pace.due <= soon or pace.to_confirm]
            self._send(due, again, snapshot, now)
        return {name: each for name, each in judgements.items() if name in self._names}

    def _failed_fast(self, script: SiteScript) -> bool:
        outcome = self._gatherer.outcome(script)
        return isinstance(outcome, Outcome) and outcome.status != 0 and outcome.seconds < _QUICK_SECONDS

    def _send(
        self, names: Sequence[str], to_run: Sequence[SiteScript], snapshot: Snapshot, now: float
    ) -> None:
        if thorough := now >= self._thorough_at:
            self._thorough_at = now + _RARE_PERIOD * self._settings.interval
        stopped = "fabric_manager" in self._paces and bool(self._paces["fabric_manager"].shown)
        self._gatherer.send(names, snapshot, self.memory, thorough, search=thorough or stopped)
        if "scripts" in names:
            self._gatherer.run(to_run)
            self._scripts_out = to_run
            for script in to_run:
                self._script_paces[script].sent = now
        for name in names:
            self._paces.setdefault(name, _Pace(frozenset())).sent = now
        self._out.update(names)
        self._plan()

    def _plan(self) -> None:
        dues = (pace.due for name, pace in self._paces.items() if name not in self._out)
        self._next_due = min(dues, default=math.inf)

    def _judge(self, names: Sequence[str], snapshot: Snapshot) -> dict[str, Judgement]:
        readings, interval = self._gatherer.readings(snapshot), self._settings.interval
        judgements: dict[str, Judgement] = {}
        for name in names:
            try:
                found, self.memory = judge_host([name], readings, self._settings, self.memory, time.time())
            except Exception as error:  # a bug in one check must not cost the others, nor pass
                found = {name: Judgement([unreadable(name, name, f"{type(error).__name__}: {error}")])}
            judgements |= found
            shown = frozenset(map(identity, found[name].findings))
            period = interval * (1 if shown else _PERIODS.get(name, _RARE_PERIOD))
            self._paces[name].note(shown, period, interval * _HURRIED_PERIOD)
        if "scripts" in names:
            for script in self._scripts_out:
                status = scripts.status_of(script, readings.scripts[script.name])
                self._script_paces[script].note(status, script.interval, interval * _HURRIED_PERIOD)
            self._paces["scripts"].due = min((x.due for x in self._script_paces.values()), default=math.inf)
        self._out.difference_update(names)
        self._plan()
        rdma, machine = known(readings.rdma), known(readings.machine)
        self.ports = rdma.ports if rdma else ()
        self._has_ports = bool(self.ports) or (self._has_ports and not rdma)
        versions = {"kernel": machine.kernel if machine else ""}
        versions |= {f"{port.device} firmware": port.firmware for port in self.ports}
        self.versions = {name: version for name, version in versions.items() if version}
        return judgements

    def states(self) -> list[SourceState]:
        """The ports' source, and any other that has ever failed."""
        states = map(self._rounds.state, READS)
        return [each for each in states if each.failures or (each.name == "rdma" and self._has_ports)]

    @property
    def details(self) -> Mapping[str, str]:
        answers = ((name, self._rounds.answer(name)) for name in READS)
        return {
            name: f"{why.reason[:1].upper()}{why.reason[1:]}."
            for name, why in answers
            if isinstance(why, Absent) and why.kind == "failed"
        }

    def close(self) -> None:
        self._rounds.close()
