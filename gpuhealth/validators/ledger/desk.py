"""The store as a person sees it: to list, clear and silence. It needs no GPU and asks no driver."""

import contextlib
import os
import pwd
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.findings import Finding, Status, counting, worst
from gpuhealth.core.paths import boot_id, is_simulated
from gpuhealth.devices.host.pci import normalise
from gpuhealth.store import files
from gpuhealth.store.book import Book, Change, Deed, DeedKind, Record, Silence, merge, unchanged
from gpuhealth.validators import plan
from gpuhealth.validators.ledger.keeper import Keeper
from gpuhealth.validators.ledger.ledger import Ledger

_LONGEST_NOTE = 500


@dataclass(frozen=True)
class Item:
    record: Record
    finding: Finding  # as it counts here and now
    silence: Silence | None
    ignored: bool  # its rule or its test is off

    @property
    def counts(self) -> bool:
        return self.record.closed is None and not self.silence and not self.ignored


def _signed(note: str) -> str:
    user = str(os.geteuid())
    with contextlib.suppress(KeyError):
        user = os.environ.get("SUDO_USER") or pwd.getpwuid(os.geteuid()).pw_name
    if len(note) > _LONGEST_NOTE:
        raise UsageError(f"A note may have {_LONGEST_NOTE} characters, and this one has {len(note)}.")
    return f"{user}: {note}" if note else user


def _as_address(word: str) -> str:
    """In the kernel's spelling, if it is a PCI address."""
    try:
        return normalise(word)
    except ValueError:
        return word


class Desk:
    """A simulation sees only simulated records. Outside one they are listed too, and marked."""

    def __init__(self, config: Config) -> None:
        self.ledger = Ledger(config, is_simulated(), boot_id())
        self._ledgers = [self.ledger, *([] if self.ledger.simulated else [Ledger(config, True, "")])]
        self._off = plan.choose("1", plan.parameters(config)).switched_off()
        self._keeper = Keeper(self.ledger, config.timeouts.store, writes=False)
        self.other_doubts: list[Finding] = []  # the caller's, which count while the store has none
        self._sync()

    def _sync(self, change: Change = unchanged) -> None:
        self._keeper.sync(change)
        for ledger in self._ledgers:
            ledger.adopt(self.ledger.book())
            ledger.expire()

    @property
    def doubts(self) -> list[Finding]:
        return self._keeper.findings() or self.other_doubts

    @property
    def is_empty(self) -> bool:
        """Whether it has no finding, no result and no GPU on record."""
        book = self.ledger.book()
        return not (book.records or book.results or any(each.seats.memory for each in self._ledgers))

    def gpu_ids(self, choice: str) -> set[str]:
        """By index, PCI address, UUID or serial, also of a GPU that has left."""
        chosen: set[str] = set()
        for word in (_as_address(part.strip().lower()) for part in choice.split(",")):
            found = {
                seat["id"]
                for ledger in self._ledgers
                for pci, seat in ledger.seats.memory.items()
                if word in (pci, seat["id"].lower(), str(seat["serial"]).lower())
                or (word == str(seat["index"]) and pci in ledger.seats.ids)
            }
            for record in self.ledger.book().records:
                serials = record.finding.evidence.get("serials", ())
                pairs = zip(record.gpus, serials, strict=False)
                found |= {id for id, serial in pairs if word in (id.lower(), str(serial).lower())}
            if not found:
                raise UsageError(
                    f"-i {choice}: no GPU '{word}' is on record. Give an index, address, UUID or serial."
                )
            chosen |= found
        return chosen

    def items(self, gpus: str | None = None) -> list[Item]:
        """Oldest first, cleared ones too."""
        ids, items = self.gpu_ids(gpus) if gpus else None, []
        for ledger in self._ledgers:
            for record in ledger.book().records:
                if record.simulated == ledger.simulated and (ids is None or ids & set(record.gpus)):
                    placed = ledger.seats.placed(record)
                    weighed = ledger.policy.apply(placed)
                    silence = ledger.silence_for(placed) if record.closed is None else None
                    items.append(
                        Item(record, weighed or placed, silence, not weighed or record.source in self._off)
                    )
        return sorted(items, key=lambda each: each.record.opened)

    def verdict(self, items: Sequence[Item]) -> Status:
        return worst(["pass", *counting([*self.doubts, *(each.finding for each in items if each.counts)])])

    def silences(self) -> list[Silence]:
        now = time.time()
        return [
            x for x in self.ledger.book().silences if x.until > now and x.simulated >= self.ledger.simulated
        ]

    def deeds(self, simulated_too: bool = False) -> list[Deed]:
        kinds = {self.ledger.simulated, self.ledger.simulated or simulated_too}
        return [each for each in self.ledger.book().deeds if each.simulated in kinds]

    def record(self, kind: DeedKind, text: str, faults: list[dict[str, Any]], job: str) -> None:
        """If the store fails, `doubts` says so."""
        deed = Deed(os.urandom(4).hex(), time.time(), kind, text, faults, job, self.ledger.simulated)
        self._sync(lambda stored: merge(stored, Book(deeds=(deed,))))

    def remember(self, name: str, value: object) -> None:
        self.ledger.remember(name, value)
        if self.ledger.changed:
            self._sync(lambda stored: merge(stored, self.ledger.book()))

    def add(self, source: str, findings: Sequence[Finding]) -> list[Finding]:
        """Stores them, and returns those that count."""
        self.ledger.add(source, findings)
        self._sync(lambda stored: merge(stored, self.ledger.book()))
        return [each.finding for each in self.ledger.standing() if each.source == source and not each.silence]

    def _commit(self, changes: Book) -> None:
        if not files.may_write():
            raise CannotRunError(f"This user cannot write to {files.directory()}. Run this as root.")
        self._sync(lambda stored: merge(stored, changes))
        if self._keeper.problem:
            raise CannotRunError(f"The change is not stored yet: {self._keeper.problem}.")

    def clear(self, targets: Sequence[str], gpus: str | None, note: str) -> list[Item]:
        """Each target is a record's name, or an id or a pattern of ids."""
        standing = [each for each in self.items(gpus) if each.record.closed is None]
        chosen: dict[str, Item] = {}
        for target in targets:
            fitting = [
                x for x in standing if target == x.record.uid or fnmatchcase(x.finding.id, target.lower())
            ]
            if not fitting and target != "*":
                raise UsageError(
                    f"No open finding fits '{target}', so nothing was cleared. See `gpuhealth findings`."
                )
            chosen |= {each.record.uid: each for each in fitting}
        now, signed = time.time(), _signed(note)
        self._commit(Book(tuple(each.record.cleared("person", now, signed) for each in chosen.values())))
        return list(chosen.values())

    def reset(self, gpus: str, at: float) -> None:
        """These GPUs were reset then. With none named, all were."""
        ids = self.gpu_ids(gpus) if gpus else ()
        for pci in [pci for pci, id in self.ledger.seats.ids.items() if id in ids] if gpus else [""]:
            self.ledger.recover("reset", pci or None, at)
        self._commit(self.ledger.book())

    def silence(
        self, pattern: str, seconds: float, gpus: str | None, device: str, note: str
    ) -> list[Silence]:
        until, signed = time.time() + seconds, _signed(note)
        device = os.path.normpath(device) if device.startswith("/") else _as_address(device)
        new = [
            Silence(os.urandom(4).hex(), pattern, id, device, until, signed, self.ledger.simulated)
            for id in sorted(self.gpu_ids(gpus) if gpus else [""])
        ]
        self._commit(Book(silences=tuple(new)))
        return new

    def unsilence(self, target: str) -> list[Silence]:
        fitting = [
            each
            for each in self.silences()
            if target == each.uid or fnmatchcase(each.pattern, target.lower())
        ]
        if not fitting:
            raise UsageError(f"No silence fits '{target}'. See `gpuhealth findings`.")
        self._commit(Book(silences=tuple(replace(each, until=time.time()) for each in fitting)))
        return fitting
