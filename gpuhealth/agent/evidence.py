"""Brings the evidence together: the GPUs' samples, the host's, the kernel log and what is on record."""

from collections.abc import Mapping
from dataclasses import replace

from gpuhealth.agent.judge import Judge, Verdicts
from gpuhealth.core.child import Undead
from gpuhealth.core.config import Config
from gpuhealth.core.paths import boot_id, is_simulated
from gpuhealth.devices.model import Snapshot, SourceState
from gpuhealth.devices.skus import SkuTable
from gpuhealth.slurm import notes
from gpuhealth.store.book import Deed, LastResult
from gpuhealth.store.job_summary import LaterTest
from gpuhealth.validators import later_tests
from gpuhealth.validators.host import HostChecks
from gpuhealth.validators.ledger import Keeper, Ledger, LogFeed, XidFeed, log_feed, xid_feed

_LOG_SECONDS = 0.3  # of each cycle, at most, so that a flood does not stall the sampling
_LONGEST_PAUSE_SECONDS = 5  # between conclusions, since silences and quiet findings run out


class Evidence:
    def __init__(self, config: Config, skus: SkuTable, writes: bool) -> None:
        self.ledger = Ledger(config, is_simulated(), boot_id())
        self.judge = Judge(config, skus, self.ledger)
        self.verdicts = Verdicts()
        self.host: HostChecks | None = None
        self.last_results: Mapping[int, tuple[LastResult, ...]] = {}
        self.logged: Mapping[int, tuple[str, ...]] = {}
        self.later_tests: tuple[LaterTest, ...] = ()
        self.deeds: tuple[Deed, ...] = ()
        self._config = config
        self._writes = writes
        self._undead = Undead()
        self._keeper = Keeper(self.ledger, config.timeouts.store, writes, self._undead)
        self._log: LogFeed | None = None
        self._xids: XidFeed | None = None  # while the log cannot be read
        self._concluded_at = 0.0
        self._host_memory: object = None

    def configure(self, config: Config, skus: SkuTable) -> None:
        self.close()
        self.ledger.configure(config)
        earlier, self.judge, self._config = self.judge, Judge(config, skus, self.ledger), config
        self.judge.inherit(earlier)

    def open(self) -> None:
        """The store comes first: it says where the log and the counters had got to."""
        if not self._keeper.has_answered:
            self._keeper.sync()
        self.host = self.host or HostChecks(
            self._config, self.judge.names("host"), self.ledger.recall("host"), self._undead
        )
        if log_feed.SOURCE in self.judge.names("record"):
            self._log = self._log or LogFeed(self._config, self.ledger)

    def close(self) -> None:
        for part in (self.host, self._log, self._xids):
            if part:
                part.close()
        self.host = self._log = self._xids = None
        if self._writes and (self.ledger.urgent or self.ledger.changed or self._keeper.errand.is_out):
            self._keeper.sync()
        self._keeper.errand.close()

    def still_leaving(self) -> list[str]:
        """The processes that were ended and still have a GPU open."""
        return [xid_feed.NAME] * self._undead.holds(xid_feed.NAME)

    def _poll_xids(self, snapshot: Snapshot) -> bool:
        """Returns whether anything happened."""
        if not xid_feed.is_needed(snapshot, self._log.problem if self._log else None):
            if self._xids:
                self._xids.close()
            self._xids = None
            return False
        self._xids = self._xids or XidFeed(self._config, self.ledger, self._undead)
        news = self._xids.collect()
        self._xids.request(snapshot)
        return news

    def take(self, snapshot: Snapshot) -> None:
        news = [self.judge.take(snapshot, boot_id()), bool(self._log and self._log.poll(_LOG_SECONDS))]
        news.append(self._poll_xids(snapshot))
        if self.host and (judgements := self.host.poll(snapshot)):
            news.append(True)
            for name, judgement in judgements.items():
                judgement.skipped.clear()  # for the agent, what no longer applies is over
                self.judge.hear(name, judgement, {None, *(gpu.index for gpu in snapshot.in_scope)})
            if self.host.memory is not self._host_memory:
                self._host_memory = self.host.memory
                self.ledger.remember("host", self.host.memory)
        news.append(self._keeper.tend())
        if any(news) or snapshot.monotonic - self._concluded_at >= _LONGEST_PAUSE_SECONDS:
            self._conclude(snapshot)

    def _conclude(self, snapshot: Snapshot) -> None:
        log, ledger, self._concluded_at = self._log, self.ledger, snapshot.monotonic
        doubts, xids = self._keeper.findings() * (not self._keeper.is_closed), self._xids
        # A user's `top` is no monitor, and is not expected to see the log.
        if log and log.problem is not None and self._writes:
            doubts += xids.findings(log.problem) if xids else log.findings()
        doubts += [each for each in notes.problems() if each.id != "slurm.no-agent" or not self._writes]
        behind = bool(log and log.problem is None and not log.caught_up and not self.verdicts.settled)
        self.verdicts = self.judge.conclude(snapshot, doubts, waiting=behind)
        ids = {gpu.index: ledger.seats.ids[gpu.pci] for gpu in snapshot.in_scope}
        self.deeds = tuple(each for each in ledger.book().deeds if each.simulated == ledger.simulated)
        self.later_tests = later_tests.on_record(ledger)
        results = ledger.results
        self.last_results = {index: tuple(x for x in results if x.gpu == id) for index, id in ids.items()}
        records = ledger.in_this_boot(log_feed.SOURCE)
        self.logged = {
            index: tuple(each.finding.id for each in records if id in each.gpus)
            for index, id in ids.items()
            if (log and log.problem is None) or (xids and not xids.problem)
        }

    def states(self) -> list[SourceState]:
        store = self._keeper.errand.state()
        states = [replace(store, problem=store.problem or "failed" * bool(self._keeper.problem))]
        if log := self._log:
            states.append(SourceState("kernel_log", None, "" if log.problem is None else log.problem.kind))
        if self._xids:
            states.append(self._xids.state())
        return [*states, *(self.host.states() if self.host else ())]

    def details(self) -> dict[str, str]:
        log = self._log.problem.reason if self._log and self._log.problem is not None else ""
        own = {"store": self._keeper.problem, "kernel_log": log}
        own[xid_feed.NAME] = self._xids.problem if self._xids else ""
        return {**own, **(self.host.details if self.host else {})}
