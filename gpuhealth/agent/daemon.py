"""The agent's main loop: samples on time, and in between obeys signals and orders."""

import select
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import replace

from gpuhealth import __version__
from gpuhealth.agent import log
from gpuhealth.agent.control import SPARE, Control, Order
from gpuhealth.agent.holds import PAUSE, RELEASE, Holds
from gpuhealth.agent.kubernetes_liaison import KubernetesLiaison
from gpuhealth.agent.monitor import Monitor
from gpuhealth.agent.outputs import Outputs
from gpuhealth.agent.request_queue import RequestQueue
from gpuhealth.agent.settings import Settings
from gpuhealth.agent.slurm_liaison import SlurmLiaison
from gpuhealth.agent.systemd import Notifier
from gpuhealth.core.config import Agent, Config, Kubernetes, Webhook
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.findings import Status
from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.devices.model import SourceState
from gpuhealth.exporters.pages import Pages
from gpuhealth.exporters.state import NodeState
from gpuhealth.exporters.webhook import Announcer
from gpuhealth.store import allocations

_EXIT_SECONDS = 20  # for the readers to leave the driver


class _Interrupted(Exception):
    """Something more urgent than a driver's start has come up."""


def _for_sampling(config: Config) -> Config:
    """Without what only concerns the outputs, so that changing those does not restart the readers."""
    chosen = config.agent
    return replace(
        config,
        webhook=Webhook(),
        kubernetes=Kubernetes(node=config.kubernetes.node),
        slurm=Slurm(),
        agent=Agent(interval=chosen.interval, hold=chosen.hold, retry=chosen.retry),
    )


class Daemon:
    def __init__(self, load: Callable[[], Settings]) -> None:
        self._load = load
        self._settings = load()
        self._log = log.logger(self._settings.config.agent.log_format)
        self._changes = log.Changes()
        self._systemd = Notifier()
        self._control = Control()
        self._holds = Holds()
        self._monitor = Monitor(self._settings.config, stores=True, while_waiting=self._while_driver_starts)
        self._announcer = Announcer(self._monitor.evidence.ledger)
        self._slurm = SlurmLiaison()
        self._kubernetes = KubernetesLiaison()
        self._state = self._monitor.blank()
        self._pages = Pages(self._state)
        self._requests = RequestQueue(self._monitor.evidence.ledger, lambda: self._state)
        self._pages.on_post = self._requests.answer
        self._outputs = Outputs(self._pages, lambda part, problem: self._log.error(part, error=problem))
        self._released = self._paused = False
        self._jobs_may_profile = True
        self._last_error = ""
        self._signals: set[int] = set()
        self._wake, self._waker = socket.socketpair()
        self._status = ""

    def run(self) -> None:
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: self._signals.add(received))
        try:
            self._apply(self._settings)
            self._log.info(
                "started",
                version=__version__,
                url=self._outputs.url,
                simulated=self._state.simulated,
            )
            self._systemd.send("READY=1")
            self._loop()
        finally:
            self._systemd.send("STOPPING=1")
            self._slurm.close()
            self._kubernetes.close()
            self._monitor.let_go()
            self._announcer.close()
            self._outputs.close()
        self._log.info("stopped")

    def _loop(self) -> None:
        due = time.monotonic()
        while not self._signals - {signal.SIGHUP}:
            if self._signals:
                self._signals.discard(signal.SIGHUP)
                self._reload()
            if time.monotonic() >= due:
                due = max(due + self._settings.config.agent.interval, time.monotonic())
                self._cycle()
            self._systemd.ping()
            seconds = min(max(0.0, due - time.monotonic()), self._systemd.seconds_between_pings)
            ready = select.select([self._wake, self._control.socket], [], [], seconds)[0]
            if self._wake in ready:
                self._wake.recv(256)
            if self._control.socket in ready and (taken := self._control.take()):
                self._control.answer(taken[1], self._obey(taken[0]))

    def _cycle(self) -> None:
        try:
            for each in self._requests.enter():
                self._log.info("test requested", uid=each.uid, pci=each.finding.pci, test=each.finding.retest)
            self._holds.expire()
            self._follow_holds()
            self._publish(self._monitor.blank(released=True) if self._released else self._monitor.cycle())
            self._last_error = ""
        except _Interrupted:
            return
        except Exception as error:  # our own fault, or a host short of processes, must not end the exporter
            if repr(error) != self._last_error:
                self._log.error("sampling failed", error=repr(error))
            self._last_error = repr(error)
            self._monitor.let_go()
            self._publish(self._monitor.blank())

    def _follow_holds(self) -> None:
        if self._jobs_may_profile:
            asking = [each.gpus for each in allocations.read_all() if each.profiling and not each.ended]
            everything = [gpu.pci for gpu in self._state.gpus]
            self._monitor.spare(
                frozenset(pci for gpus in asking for pci in (everything if gpus is None else gpus))
            )
            self._jobs_may_profile = bool(asking)
        released, paused = RELEASE in self._holds, PAUSE in self._holds
        if paused != self._paused:
            self._monitor.pause_profiler(paused)
            self._log.info("profiler paused" if paused else "profiler resumed")
        if released != self._released:
            self._monitor.let_go()
            self._log.info("released" if released else "resumed")
        self._released, self._paused = released, paused

    def _publish(self, state: NodeState) -> None:
        state = self._kubernetes.take(state)
        self._announcer.take(state)
        if states := self._announcer.states():
            state = replace(state, sources=(*state.sources, *states))
        self._state = state
        self._pages.publish(state)
        self._slurm.take(state, self._settings)
        self._changes.write(self._log, state, self._detail)
        status = (
            "released"
            if state.released
            else f"{state.verdict}; GPUs: {len(state.gpus)}, findings: {len(state.findings)}"
        )
        if status != self._status:
            self._status = status
            self._systemd.send(f"STATUS={status}")

    def _detail(self, source: SourceState) -> str:
        if source.name == "webhook":
            return self._announcer.detail
        return self._kubernetes.detail(source.name) or self._monitor.detail(source)

    def _while_driver_starts(self) -> None:
        self._systemd.ping()
        # The findings stand until the driver has answered, but not the readings.
        old = self._state
        verdict: Status = "fail" if old.verdict == "fail" else "unknown"
        state = replace(self._monitor.blank(), findings=old.findings, verdict=verdict)
        state = self._kubernetes.take(state)
        self._pages.publish(state)
        self._slurm.take(state, self._settings)
        if self._signals or select.select([self._control.socket], [], [], 0)[0]:
            raise _Interrupted

    def _obey(self, order: Order) -> str:
        """Returns what went wrong, if anything."""
        if order.verb not in (RELEASE, PAUSE, SPARE):
            self._holds.clear()
            self._follow_holds()
            self._monitor.pause_profiler(False)  # also gives one that stopped itself another try
            return ""
        if order.verb == SPARE:
            self._jobs_may_profile = True
        else:
            self._holds.add(order.verb, order.seconds, order.claimed)
        self._follow_holds()
        deadline = time.monotonic() + _EXIT_SECONDS
        while True:
            self._cycle()
            self._systemd.ping()
            stuck = self._monitor.still_leaving(readers_too=order.verb == RELEASE)
            if not stuck:
                return ""
            if time.monotonic() > deadline:
                return f"These processes are stuck in the driver and have not ended: {', '.join(stuck)}."
            time.sleep(0.2)

    def _reload(self) -> None:
        self._systemd.reloading()
        try:
            settings = self._load()
            self._apply(settings)
        except (UsageError, CannotRunError) as error:
            self._log.error("reload failed, so the old settings stay", error=str(error))
        else:
            if _for_sampling(settings.config) != _for_sampling(self._settings.config):
                self._monitor.reconfigure(settings.config)
            self._settings, self._log = settings, log.logger(settings.config.agent.log_format)
            self._log.info("reloaded", url=self._outputs.url)
        self._systemd.send("READY=1")

    def _apply(self, settings: Settings) -> None:
        self._outputs.apply(settings)
        self._kubernetes.configure(settings.config.kubernetes)
        self._announcer.target = settings.webhook
        if settings.unavailable_fields:
            self._log.warning(
                "these DCGM fields are not served", fields=",".join(settings.unavailable_fields)
            )
