"""What the record says of load tests: which GPUs have passed, and what a drained node has to."""

from collections.abc import Collection, Sequence

from gpuhealth.core.config import Config
from gpuhealth.validators import plan
from gpuhealth.validators.ledger import LEVEL_2, Ledger
from gpuhealth.validators.requested_tests import REQUESTABLE


def not_passed_since(
    config: Config, ledger: Ledger, run: Sequence[str], gpus: Collection[str], since: float
) -> list[str]:
    """Those of the GPUs that have not passed every one of these tests since then."""
    chosen = plan.choose(",".join(run), plan.parameters(config))
    names = {
        test.name
        for test in chosen.tests
        if test.loads and test.mode != "together" and chosen.of(test).enabled
    }
    passed = {(x.gpu, x.test) for x in ledger.results if x.status in ("pass", "warn") and x.finished > since}
    return [pci for pci in gpus if not all((ledger.seats.ids.get(pci), name) in passed for name in names)]


def tests_to_return(ledger: Ledger, drained: float) -> list[str]:
    """Level 2, and each load test whose failure has stood since the drain, even if it is cleared by now."""
    failed = (
        each.finding.retest
        for each in ledger.book().records
        if each.simulated == ledger.simulated and each.finding.drain and (each.closed or drained) >= drained
    )
    return list(dict.fromkeys([LEVEL_2, *(name for name in failed if name in REQUESTABLE)]))
