"""The test that a node owes once it is held, or has rebooted while drained.

The store remembers it over a reboot, and a note tells the quick prolog.
"""

import time
from collections.abc import Sequence

from gpuhealth.core.config import Config
from gpuhealth.slurm import notes, results
from gpuhealth.validators.ledger.desk import Desk

WHY = "a resume with no test"

_MARK = "held"  # since when
_DRAINED_IN = "drained in"  # which boot


def is_owed() -> bool:
    return notes.read(notes.OWES_TEST) is not None


def recall(desk: Desk) -> None:
    """A reboot clears findings with no test, and `scontrol reboot` can then lift the drain as well."""
    if desk.ledger.recall(_MARK) or desk.ledger.recall(_DRAINED_IN) not in (None, desk.ledger.boot):
        begin(desk)


def note_state(desk: Desk, is_ours: bool) -> None:
    desk.remember(_DRAINED_IN, desk.ledger.boot if is_ours else None)


def begin(desk: Desk) -> None:
    notes.write(notes.OWES_TEST)
    desk.remember(_MARK, desk.ledger.recall(_MARK) or time.time())


def end(desk: Desk) -> None:
    notes.remove(notes.OWES_TEST)
    desk.remember(_MARK, None)
    note_state(desk, is_ours=False)


def has_passed(config: Config, desk: Desk, run: Sequence[str]) -> bool:
    """As in root's `diag`, since the hold began and its failures were cleared."""
    ledger = desk.ledger
    ends = (x.closed or 0 for x in ledger.book().records if x.finding.drain and x.closed_by != "test")
    since = max([ledger.recall(_MARK) or time.time(), *ends])
    return not results.not_passed_since(config, ledger, run, ledger.seats.ids, since)
