"""Keeps a ledger and the store in step, from a child, since the disk may hang."""

import os
import time
from functools import partial

from gpuhealth.core.child import Undead
from gpuhealth.core.config import Config
from gpuhealth.core.findings import Finding
from gpuhealth.devices.errand import Errand
from gpuhealth.store import files
from gpuhealth.store.book import Book, Change, merge, unchanged
from gpuhealth.store.files import Damage, Outcome
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.ledger.ledger import Ledger

_LAZY_SECONDS = 60  # counts and cursors can wait: after a kill they are read again from the log
_RETRY_SECONDS = 5


def _report(ledger: Ledger, damage: Damage) -> Book:
    own = Ledger(Config(), ledger.simulated, ledger.boot)
    seen = f"The store was damaged ({damage.cause})"
    seen += f", and is kept as {damage.kept_as}" if damage.kept_as else ""
    own.add("history", [finding("store.restored" if damage.restored else "store.damaged", None, seen)])
    return own.book()


def _exchange(ledger: Ledger, change: Change) -> Outcome:
    return files.update(change, partial(_report, ledger)) if files.may_write() else files.read_copy()


def _signature(*paths: str) -> list[object]:
    found: list[object] = []
    for path in paths:
        try:
            facts = os.stat(path)
            found.append((facts.st_ino, facts.st_mtime_ns, facts.st_size))
        except OSError:
            found.append(None)
    return found


class Keeper:
    def __init__(self, ledger: Ledger, timeout: float, writes: bool, undead: Undead | None = None) -> None:
        self.errand = Errand("store", partial(_exchange, ledger), timeout, undead or Undead())
        self.has_answered = False
        self.problem = ""
        self.is_closed = False  # to this user
        self.stores = writes  # and, as far as is known, may
        self._change: Change = unchanged  # what the errand is to make of the store
        self._is_hung = False
        self._ledger = ledger
        self._writes = writes
        self._paths = str(files.database_path()), str(files.copy_path())
        self._signature: list[object] = []
        self._sent_at = 0.0

    def findings(self) -> list[Finding]:
        if not self.problem:
            return []
        return [finding("store.unavailable", None, f"The store cannot be used: {self.problem}")]

    def _prepare(self, change: Change) -> None:
        ours = self._ledger.book() if self._writes else Book()
        self._change = lambda stored: change(merge(stored, ours))
        self._ledger.urgent = self._ledger.changed = False

    def _send(self, change: Change = unchanged) -> None:
        self._prepare(change)
        self._sent_at = time.monotonic()
        self.errand.send(self._change)
        if not self.errand.is_out:  # the last one is still stuck
            self._spool()

    def _spool(self) -> None:
        if (book := self._change(Book())) != Book():
            files.keep_unsaved(book)

    def _collect(self, wait: bool) -> bool:
        if not self.errand.collect(wait):
            return False
        outcome, self.has_answered = self.errand.answer, True
        self.problem = outcome.problem if outcome else f"{files.directory()}: {self.errand.detail}"
        self.is_closed, self._is_hung = bool(outcome and outcome.is_closed), outcome is None
        if outcome:
            self.stores = self._writes and not outcome.is_copy
            self._ledger.adopt(outcome.book)
            self.errand.answer = None  # the ledger holds it now
        else:
            self._spool()
        return True

    def sync(self, change: Change = unchanged) -> None:
        """Waits up to the deadline, but not twice for a hung disk. `change` is made under the lock."""
        self._collect(wait=True)
        if self._is_hung:
            self._prepare(change)
            self._spool()
        else:
            self._send(change)
            self._collect(wait=True)

    def tend(self) -> bool:
        """Never waits. Returns whether the store has just answered."""
        answered, waited = self._collect(wait=False), time.monotonic() - self._sent_at
        due = self._writes and (self._ledger.urgent or (self._ledger.changed and waited >= _LAZY_SECONDS))
        if self.errand.is_out:
            return answered
        earlier, self._signature = self._signature, [] if self.problem else _signature(*self._paths)
        if due or (waited >= _RETRY_SECONDS if self.problem else self._signature != earlier):
            self._send()
        return answered
