"""The test that a held node owes. The store remembers it over a reboot, and a note tells the quick prolog."""

import time
from collections.abc import Sequence

from gpuhealth.core.config import Config
from gpuhealth.slurm import notes, results
from gpuhealth.validators.ledger.desk import Desk

WHY = "it was held, and has not been tested since"

_MARK = "held"  # since when


def is_owed() -> bool:
    return notes.read(notes.OWES_TEST) is not None


def recall(desk: Desk) -> None:
    if desk.ledger.recall(_MARK):
        notes.write(notes.OWES_TEST)


def begin(desk: Desk) -> None:
    notes.write(notes.OWES_TEST)
    desk.remember(_MARK, desk.ledger.recall(_MARK) or time.time())


def end(desk: Desk) -> None:
    notes.remove(notes.OWES_TEST)
    desk.remember(_MARK, None)


def has_passed(config: Config, desk: Desk, run: Sequence[str]) -> bool:
    """As in root's `diag`, since the hold began and its failures were cleared."""
    ledger = desk.ledger
    ends = (x.closed or 0 for x in ledger.book().records if x.finding.drain and x.closed_by != "test")
    since = max([ledger.recall(_MARK) or time.time(), *ends])
    return not results.not_passed_since(config, ledger, run, ledger.seats.ids, since)
