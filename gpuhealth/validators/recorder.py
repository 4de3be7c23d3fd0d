"""One run's dealings with the ledger: confirms what the checks see, stores it, and adds what is on record."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpuhealth.core.child import Undead
from gpuhealth.core.config import Config
from gpuhealth.core.findings import Clear, Finding
from gpuhealth.core.paths import boot_id, is_simulated
from gpuhealth.devices.model import Snapshot
from gpuhealth.store.book import LastResult
from gpuhealth.validators import catalogue, host, kernel_log, requested_tests
from gpuhealth.validators.ledger import LEVEL_2, SAMPLES, Keeper, Ledger, LogFeed, XidFeed, log_feed, xid_feed
from gpuhealth.validators.plan import BY_NAME, TESTS, Plan, Test
from gpuhealth.validators.results import Judgement, TestResult, gpus_of, identity, problem

_LOG_SECONDS = 10
_PROOF = {"context", "memory", "sdc"}  # of level 2, what may not be skipped
_INCOMPLETE = ("test.", "replay.failed")  # the findings of a load test that did not do all its work


def _held_until_retested(finding: Finding, test: str) -> Finding:
    """What shows only under load must not be cleared by the idle samples that follow."""
    entry = catalogue.entries()[finding.id]
    if "time" in finding.clears:
        return finding
    clears: Iterable[Clear] = ("test" if each == "recovery" else each for each in finding.clears)
    retest = LEVEL_2 if entry.latched or "reset" in finding.clears else test
    return replace(finding, clears=tuple(clears), retest=retest)


class Recorder:
    def __init__(self, config: Config, plan: Plan, writes: bool) -> None:
        self.ledger = Ledger(config, is_simulated(), boot_id())
        self.silenced: dict[object, Finding] = {}
        # By test, before silences and `observe`. Those change a verdict, not what is safe or proven.
        self.found: list[tuple[str, Finding]] = []
        self.began = time.time()
        self._config = config
        if config.kernel_log:
            kernel_log.load(config)  # a mistake is refused now, and not after the load tests
        self._plan = plan
        self._keeper = Keeper(self.ledger, config.timeouts.store, writes)
        self._on_record: set[str] = set()  # before this run
        self._passed: dict[str, set[int | None]] = {}  # by test, in this iteration
        self._xids: XidFeed | None = None
        self._at_start = Snapshot((), (), 0)
        self._host: host.HostChecks | None = None
        self._host_judgements: dict[str, Judgement] = {}

    def open(self, snapshot: Snapshot) -> None:
        self._keeper.sync()
        self._on_record = {each.uid for each in self.ledger.book().records}
        self.ledger.place(snapshot.gpus, self.ledger.boot)
        if self._plan.parameters.kernel_log.enabled and xid_feed.is_needed(
            snapshot, kernel_log.why_unreadable()
        ):
            self._xids, self._at_start = XidFeed(self._config, self.ledger, Undead()), snapshot
            self._xids.request(snapshot)

    def after_stop(self) -> None:
        """Make ready to read the log and the record, without waiting for the driver."""
        if self._xids:
            self._xids.close()
        self._xids = None
        self._keeper.sync()

    def close(self) -> None:
        for part in (self._host, self._xids):
            if part:
                part.close()
        if self.ledger.urgent:  # the run was stopped
            self._keeper.sync()
        self._keeper.errand.close()

    def confirmed(
        self, name: str, first: Judgement, again: Callable[[], Judgement], gpus: Iterable[int]
    ) -> Judgement:
        """With only the states that three samples agree on."""
        places, judgement = [*gpus, None], first
        standing: dict[object, Finding] = {}
        for attempt in range(SAMPLES):
            judgement = again() if attempt else first
            found = self.ledger.sample(name, judgement.findings, judgement.examined(places))
            # An event of an earlier sample has still happened.
            standing = {key: each for key, each in standing.items() if "recovery" not in each.clears}
            standing |= {identity(each): each for each in found}
            if self.ledger.is_settled(name):
                break
        return replace(judgement, findings=list(standing.values()))

    def host_test(self, name: str, snapshot: Snapshot, gpus: Iterable[int]) -> Judgement:
        names = [
            each.name for each in self._plan.tests if each.mode == "host" and self._plan.of(each).enabled
        ]
        checks = self._host = self._host or host.HostChecks(self._config, names, self.ledger.recall("host"))
        if name not in self._host_judgements:
            self._host_judgements = checks.once(snapshot, names)

        def again() -> Judgement:
            time.sleep(min(1.0, self._config.sample_interval))
            return checks.once(snapshot, [name])[name]

        judgement = self.confirmed(name, self._host_judgements.pop(name), again, gpus)
        self.ledger.remember("host", checks.memory)
        return judgement

    def open_findings(self) -> list[tuple[str, Finding]]:
        """Those of load tests, by test."""
        loading = {test.name for test in TESTS if test.loads}
        return [(each.source, each.finding) for each in self.ledger.standing() if each.source in loading]

    def load_test(self, test: Test, judgement: Judgement) -> Judgement:
        """Stored at once, so that a run that is killed later has still found it."""
        found = [
            each if each.status == "unknown" else _held_until_retested(each, test.name)
            for each in judgement.findings
        ]
        self.ledger.add(test.name, (each for each in found if each.status != "unknown"))
        for doubted in (each for each in judgement.revised if each.status == "unknown"):
            self.found[:] = [
                (name, doubted if problem(x) == problem(doubted) else x) for name, x in self.found
            ]
            self.ledger.withdraw(replace(doubted, status="fail"))
        if self.ledger.urgent:
            self._keeper.sync()
        return replace(judgement, findings=found)

    def _with_record(self, finding: Finding) -> Finding:
        """A run that only reads must not name a record that nobody else can find."""
        finding = self.ledger.annotated(finding)
        is_findable = self._keeper.stores or finding.record in self._on_record
        return finding if is_findable else replace(finding, record="")

    def weighed(self, test: Test, judgement: Judgement) -> Judgement:
        """After the site's policy and silences. A test that did not run is no pass, whatever they hide."""
        kept, not_run = [], dict(judgement.not_run)
        for found in judgement.findings:
            finding = self.ledger.policy.apply(self._with_record(found))
            # What is only on record stops nothing, or no test could clear it.
            if test.mode != "record" and (finding or found.status == "unknown"):
                self.found.append((test.name, found))
            if finding and not self.ledger.silence_for(finding):
                kept.append(finding)
                continue
            if finding:
                self.silenced[identity(finding)] = finding
            if test.loads and found.id.startswith(_INCOMPLETE):
                not_run |= dict.fromkeys(gpus_of(found), f"not completed, after {found.id}")
        return replace(judgement, findings=kept, not_run=not_run)

    def credit(self, rows: Sequence[TestResult], everyone: Iterable[int]) -> None:
        """Clear what this iteration's load tests have disproved, and keep their results."""
        loaded = [
            row for row in rows if row.gpu is not None and row.name in BY_NAME and BY_NAME[row.name].loads
        ]
        failed = {(name, gpu) for name, each in self.found if each.status == "fail" for gpu in gpus_of(each)}
        loaded = [replace(x, status="fail") if (x.name, x.gpu) in failed else x for x in loaded]
        seats, now = self.ledger.seats, time.time()
        self.ledger.keep_results(
            LastResult(
                seats.ids[seats.addresses[row.gpu or 0]], row.name, row.status, now, self.ledger.simulated
            )
            for row in loaded
            if row.status != "skip" and not row.reason
        )
        requested_tests.close_answered(self.ledger, loaded, self.began)
        passed: dict[str, set[int | None]] = {}
        for row in (each for each in loaded if each.status in ("pass", "warn")):
            passed.setdefault(row.name, set()).add(row.gpu)
        spoiled = {row.gpu for row in rows if row.status in ("fail", "unknown")} | {gpu for _, gpu in failed}
        if {each.name for each in TESTS if each.level == 2} <= {row.name for row in loaded}:
            passed[LEVEL_2] = set.intersection(*(passed.get(name, set()) for name in _PROOF)) - spoiled
        whole = set(everyone)
        self._passed = {name: x | ({None} if x >= whole else set()) for name, x in passed.items()}
        for name, places in self._passed.items():
            self.ledger.passed(name, places, self.began)

    def kernel_log(self, gpus: Iterable[int]) -> Judgement:
        feed, judgement = LogFeed(self._config, self.ledger), Judgement()
        try:
            feed.poll(_LOG_SECONDS)
        finally:
            feed.close()
        if xids := self._xids:
            xids.collect(wait=True)  # its answer from the start of the run
            xids.request(self._at_start)
            xids.collect(wait=True)
        if feed.problem is None:
            if feed.under_way or not feed.caught_up:
                why = (
                    f"the outcome of {feed.under_way[0]} is not logged yet"
                    if feed.under_way
                    else "the log is flooded"
                )
                judgement.not_run = dict.fromkeys(gpus, why)
        # A container has no log, and most kernels keep it from users. What an agent has read still counts.
        elif feed.problem.kind == "unsupported" or (feed.problem.kind == "denied" and os.geteuid()):
            gap = xids.gap(feed.problem) if xids else feed.problem.reason
            judgement.skipped = dict.fromkeys(gpus, f"the kernel log cannot be read: {gap}")
        else:
            judgement.findings = xids.findings(feed.problem) if xids else feed.findings()
        for name, places in self._passed.items():  # a call that was read only now has had its test
            self.ledger.passed(name, places, self.began, only_calls=True)
        self.ledger.expire()
        self._keeper.sync()
        judgement.findings += [
            each.finding for each in self.ledger.standing() if each.source == log_feed.SOURCE
        ]
        return judgement

    def history(self, rows: Sequence[TestResult], gpus: Iterable[int]) -> Judgement:
        """What is on record and was not seen again in this run."""
        self.ledger.expire()
        if self.ledger.urgent or self.ledger.changed:
            self._keeper.sync()
        reported = {identity(each) for row in rows for each in row.findings}
        off = self._plan.switched_off()
        stored = [
            each.finding
            for each in self.ledger.standing()
            if each.source not in (*off, log_feed.SOURCE) and identity(each.finding) not in reported
        ]
        if self._keeper.is_closed:
            return Judgement(stored, skipped=dict.fromkeys(gpus, "this user may not read the store"))
        return Judgement(stored + self._keeper.findings())
