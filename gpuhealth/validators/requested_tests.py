"""A user's result proves nothing to root. It only opens a warning that calls for root's own test."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuhealth.core.findings import Finding
from gpuhealth.devices.model import Gpu
from gpuhealth.validators import catalogue
from gpuhealth.validators.ledger import Ledger
from gpuhealth.validators.plan import BY_NAME, TESTS
from gpuhealth.validators.results import Report, TestResult

ID = "test.requested"
SOURCE = "request"
# Root never runs a user's program.
REQUESTABLE = frozenset(test.name for test in TESTS if test.loads and test.mode != "command")


def warning(gpu: Gpu, test: str, sequel: str = "") -> Finding:
    seen = f"a user's run of the {test} test did not pass, so root's own is requested"
    return replace(catalogue.finding(ID, gpu, f"{seen}. {sequel}".strip(), check=test), retest=test)


def _lacks_only_a_witness(finding: Finding) -> bool:
    entry = catalogue.entries()[finding.id]
    return finding.status == "unknown" and entry.needs_witness and "shared_by" not in finding.evidence


def wanted(report: Report) -> Iterator[tuple[Gpu, str]]:
    """The first load test that each GPU failed, or would have failed beside a sibling."""
    for gpu in report.gpus:
        for row in report.tests:
            is_load_test = row.gpu == gpu.index and row.name in BY_NAME and BY_NAME[row.name].loads
            if is_load_test and any(x.drain or x.observed or _lacks_only_a_witness(x) for x in row.findings):
                yield gpu, row.name if row.name in REQUESTABLE else "sdc"
                break


def _has_had_its_turn(row: TestResult) -> bool:
    """A fault that lacked a witness is worth another try, since no false report can bring one about."""
    has_run = row.status == "skip" or not row.reason
    return has_run and not any(x.id == "gpu.busy" or _lacks_only_a_witness(x) for x in row.findings)


def close_answered(ledger: Ledger, rows: Sequence[TestResult], began: float) -> None:
    """Whatever the result, so that a request costs one test. `rows` are those of load tests."""
    answered = {(row.gpu, row.name) for row in rows if _has_had_its_turn(row)}
    for found in (each.finding for each in ledger.standing() if each.source == SOURCE):
        if (found.gpu, found.retest) in answered and (found.last_seen or 0) < began:
            ledger.withdraw(found)
