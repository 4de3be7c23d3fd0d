"""Samples the node, judges it and puts together its state. Both `agent` and `top` turn this crank."""

import gc
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from gpuhealth.agent.evidence import Evidence
from gpuhealth.agent.jobs import Jobs
from gpuhealth.agent.users import Users
from gpuhealth.core.child import Undead
from gpuhealth.core.config import Config
from gpuhealth.core.paths import is_simulated
from gpuhealth.devices.amd.profiler.continuous import ContinuousProfiler
from gpuhealth.devices.amd.profiler.sampled import SampledProfiler
from gpuhealth.devices.amd.profiler.supervisor import Profiler
from gpuhealth.devices.errand import Errand
from gpuhealth.devices.model import Gpu, Snapshot, SourceState, without_readings
from gpuhealth.devices.sampler import Sampler
from gpuhealth.devices.skus import SkuTable
from gpuhealth.exporters.state import NodeState

_SEARCH_SECONDS = 30  # between looks for a new GPU on the bus
_PULL_SECONDS = 2 * 3600


def _from_image(config: Config) -> Config:
    from gpuhealth.containers import toolkit  # in a child, so that the agent need not carry it

    return toolkit.prepare(config).applied(config)


def _driver_in_doubt(snapshot: Snapshot) -> bool:
    """When no GPU can be read or found, the driver may have gone since it was last asked."""
    settled = [each.problem for each in snapshot.sources if each.problem != "out-of-scope"]
    none_works = bool(settled) and set(settled) <= {"unreadable", "lost"}
    return none_works or any(driver.state != "ok" for driver in snapshot.drivers)


@cache  # once, since what is frozen is never collected
def _prepare_to_fork() -> None:
    """Each page that we or a reader later write to is copied, and a collection would write to them all."""
    # Or each reader would write to the names that it evicts.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.freeze()


class Monitor:
    def __init__(
        self, config: Config, stores: bool, while_waiting: Callable[[], None] = lambda: None
    ) -> None:
        """`while_waiting` is called while a driver starts, which is the only time that cycle() waits."""
        self._undead, self._undead_errands = Undead(), Undead()
        self._while_waiting = while_waiting
        self._sampler: Sampler | None = None
        self._profiler: Profiler | None = None
        self._profiler_paused = False
        self._spared: frozenset[str] = frozenset()
        self._toolkit = Errand("compute_image", _from_image, _PULL_SECONDS, self._undead_errands)
        self._wants_profiler, self._pull_at = False, 0.0
        self._retry_at = self._search_at = 0.0
        self._configure(config)
        self.evidence = Evidence(config, self._skus, stores)
        self._jobs = Jobs(config, self._skus, self.evidence.ledger, self._undead_errands) if stores else None

    def _configure(self, config: Config) -> None:
        self._config = config
        # A pod's host name is its own.
        self._blank = NodeState(config.kubernetes.node_name or socket.gethostname(), is_simulated())
        self._skus = SkuTable(config.skus)
        self._users = Users(config.timeouts.read, self._undead_errands)

    def reconfigure(self, config: Config) -> None:
        self._end_readers()
        self._toolkit.close()
        self._pull_at = 0.0
        self._configure(config)
        self.evidence.configure(config, self._skus)
        if self._jobs:
            self._jobs.configure(config, self._skus)

    def blank(self, released: bool = False) -> NodeState:
        """The state when there are no readings."""
        return replace(
            self._blank,
            released=released,
            settled=self.evidence.verdicts.settled,
            slurm_mode=self._config.slurm.mode,
            deeds=self.evidence.deeds,
            later_tests=self.evidence.later_tests,
            monotonic=time.monotonic(),
        )

    def _end_readers(self) -> None:
        self._users.errand.close()
        if self._profiler:
            self._profiler.close()
        if self._sampler:
            self._sampler.__exit__()
        self._sampler = self._profiler = None

    def let_go(self) -> None:
        """End every child. The next cycle starts them again."""
        self._end_readers()
        self._toolkit.close()
        self._pull_at = 0.0
        self.evidence.close()
        if self._jobs:
            self._jobs.store()

    def still_leaving(self, readers_too: bool) -> list[str]:
        """The processes that were ended and still have a GPU open."""
        readers = self._undead.names() + self.evidence.still_leaving() if readers_too else []
        return ["the profiler"] * Profiler.is_leaving() + readers

    def pause_profiler(self, paused: bool) -> None:
        self._profiler_paused = paused
        if self._profiler:
            (self._profiler.pause if paused else self._profiler.resume)()

    def spare(self, addresses: frozenset[str]) -> None:
        self._spared = addresses
        if self._profiler:
            self._profiler.spare(addresses)

    def detail(self, source: SourceState) -> str:
        """A sentence about a source's problem."""
        parts = {
            "jobs": self._users.errand.detail,
            "rocprofiler": self._toolkit.detail,
            **self.evidence.details(),
        }
        if self._jobs:
            parts[self._jobs.keeper.errand.name] = self._jobs.keeper.errand.detail
        return (
            self._profiler.detail
            if self._profiler and source.name == "rocprofiler"
            else parts.get(source.name, "")
        )

    def _start(self) -> Sampler:
        self.evidence.open()
        sampler = Sampler(
            self._config, self._skus, monitoring=True, undead=self._undead, while_waiting=self._while_waiting
        )
        self._sampler = sampler.__enter__()
        _prepare_to_fork()
        self.evidence.judge.restart()
        self._retry_at = time.monotonic() + self._config.agent.retry
        self._search_at = time.monotonic() + _SEARCH_SECONDS
        gpus = sampler.collect().gpus
        self._wants_profiler = bool(self._config.amd.profiler) and any(gpu.vendor == "amd" for gpu in gpus)
        return sampler

    def _start_profiler(self, now: float) -> None:
        config: Config | None = self._config
        if self._config.compute.image:
            config = self._toolkit.answer if self._toolkit.collect() else None
            if config is None and now >= self._pull_at:
                self._pull_at = now + 10 * self._config.agent.retry
                self._toolkit.send(self._config)
        if config:
            kind = ContinuousProfiler if config.amd.profiler is True else SampledProfiler
            self._profiler, self._pull_at = kind(config), 0.0
            self._profiler.spare(self._spared)
            self.pause_profiler(self._profiler_paused)

    def cycle(self) -> NodeState:
        """Take the readings that the last cycle asked for, and ask for the next."""
        sampler = self._sampler or self._start()
        snapshot = sampler.collect()
        if self._wants_profiler and not self._profiler:
            self._start_profiler(snapshot.monotonic)
        self.evidence.take(snapshot)
        state = self._state(snapshot)
        if jobs := self._jobs:
            jobs.take(state)
            state = replace(state, jobs=jobs.runs, sources=(*state.sources, jobs.keeper.errand.state()))
        if self._needs_new_sampler(sampler, snapshot):
            self._end_readers()
            return state
        sampler.request()
        if self._profiler:
            self._profiler.request()
        return state

    def _needs_new_sampler(self, sampler: Sampler, snapshot: Snapshot) -> bool:
        if snapshot.monotonic >= self._search_at:
            self._search_at = snapshot.monotonic + _SEARCH_SECONDS
            if not _driver_in_doubt(snapshot) and sampler.has_newcomers():
                return True
        return snapshot.monotonic >= self._retry_at and _driver_in_doubt(snapshot)

    def _state(self, snapshot: Snapshot) -> NodeState:
        gpus: list[Gpu] = []
        sources = []
        for gpu, source in zip(snapshot.gpus, snapshot.sources, strict=True):
            if gpu.presence != "out-of-scope":
                stale = source.problem == "stale"
                gpus.append(without_readings(gpu, "unresponsive", "its readings are late") if stale else gpu)
                sources.append(source)
        if self._profiler:
            gpus = self._profiler.apply(gpus)
            sources.append(self._profiler.state())
        elif any(gpu.vendor == "amd" for gpu in gpus):
            problem = (self._toolkit.state().problem or "starting") if self._wants_profiler else "off"
            sources.append(SourceState("rocprofiler", None, problem))
        evidence, verdicts = self.evidence, self.evidence.verdicts
        self._users.update(gpus, snapshot.monotonic)
        return NodeState(
            host=self._blank.host,
            simulated=self._blank.simulated,
            sampled=True,
            drivers=snapshot.drivers,
            gpus=tuple(gpus),
            verdict=verdicts.node,
            gpu_verdicts=verdicts.gpus,
            findings=verdicts.findings,
            silenced=verdicts.silenced,
            settled=verdicts.settled,
            uses=self._users.uses,
            ports=evidence.host.ports if evidence.host else (),
            versions=evidence.host.versions if evidence.host else {},
            sources=(*sources, self._users.errand.state(), *evidence.states()),
            last_results=evidence.last_results,
            logged=evidence.logged,
            slurm_mode=self._config.slurm.mode,
            deeds=evidence.deeds,
            later_tests=evidence.later_tests,
            monotonic=snapshot.monotonic,
        )
