"""What root's load tests have said of a job's GPUs since it began. It is looked up whenever the job is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from gpuhealth.core.config import Config
from gpuhealth.core.paths import boot_id, is_simulated
from gpuhealth.core.redaction import redacted
from gpuhealth.store import files
from gpuhealth.store.book import LastResult, Record
from gpuhealth.store.job_summary import LaterTest, Run, TestOutcome
from gpuhealth.validators import requested_tests
from gpuhealth.validators.ledger import Ledger
from gpuhealth.validators.ledger.seats import is_anonymous
from gpuhealth.validators.plan import TESTS

_LOAD_TESTS = {test.name for test in TESTS if test.loads}


def _outcome_of_request(record: Record, results: Sequence[LastResult]) -> TestOutcome:
    """A failure has a record of its own."""
    if record.closed is None:
        return "pending"
    own = (each for each in results if (each.gpu, each.test) == (record.gpus[0], record.finding.retest))
    has_passed = any(each.finished >= record.opened and each.status in ("pass", "warn") for each in own)
    return "not reproduced" if has_passed and record.closed_by == "test" else "inconclusive"


def _of_record(record: Record, results: Sequence[LastResult]) -> Iterator[LaterTest]:
    found = redacted(record.finding)
    is_withdrawn = record.closed_by == "test" and "test" not in found.clears
    for gpu, pci in zip(record.gpus, found.evidence.get("addresses", ()), strict=False):
        if record.source == requested_tests.SOURCE:
            outcome = _outcome_of_request(record, results)
            yield LaterTest(pci, gpu, found.retest, outcome, record.closed or record.opened)
        elif record.source in _LOAD_TESTS and found.drain and not is_withdrawn:
            yield LaterTest(pci, gpu, record.source, "confirmed", record.opened, found.id, found.summary)


def on_record(ledger: Ledger) -> tuple[LaterTest, ...]:
    """Of every GPU."""
    results, addresses = ledger.results, {id: pci for pci, id in ledger.seats.ids.items()}
    records = (
        each
        for each in ledger.book().records
        if each.simulated == ledger.simulated and ledger.policy.mode(each.finding.id) != "off"
    )
    passes = (
        LaterTest(addresses[each.gpu], each.gpu, each.test, "passed", each.finished)
        for each in results
        if (each.test, each.status) == ("sdc", "pass") and each.gpu in addresses
    )
    return (*(test for each in records for test in _of_record(each, results)), *passes)


def stored(config: Config) -> tuple[LaterTest, ...]:
    """For when no agent answers. It may block."""
    ledger = Ledger(config, is_simulated(), boot_id())
    ledger.adopt(files.read_copy().book)
    return on_record(ledger)


def _is_news(test: LaterTest, run: Run) -> bool:
    is_among_faults = test.time <= run.end and any(each.id == test.finding for each in run.faults)
    return test.outcome == "pending" or (test.time >= run.started and not is_among_faults)


def _weight(test: LaterTest) -> tuple[int, float]:
    """The first failure says most about the job, and of anything else the latest."""
    return get_args(TestOutcome).index(test.outcome), test.time if test.outcome == "confirmed" else -test.time


def _of_run(run: Run, tests: Sequence[LaterTest]) -> Iterator[LaterTest]:
    uuids = dict.fromkeys(run.allocated or (), "") | {each.pci: each.uuid for each in run.devices}
    for pci, uuid in sorted(uuids.items()):
        own = (x for x in tests if x.pci == pci and (x.gpu == uuid or not uuid or is_anonymous(x.gpu)))
        if news := [each for each in own if _is_news(each, run)]:
            yield min(news, key=_weight)


def added(runs: Sequence[Run], tests: Sequence[LaterTest]) -> list[Run]:
    """With one for each GPU at most. A job that was turned away used none."""
    return [replace(run, later_tests=[] if run.refused else list(_of_run(run, tests))) for run in runs]
