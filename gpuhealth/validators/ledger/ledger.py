"""Opens and clears records. It reads and writes nothing: its book is merged with the store's from outside."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from gpuhealth.core.config import Config
from gpuhealth.core.findings import Clear, Finding
from gpuhealth.core.plain import plain
from gpuhealth.devices.model import Gpu
from gpuhealth.store.book import Book, LastResult, Mark, Record, Silence, merge
from gpuhealth.validators import catalogue
from gpuhealth.validators.ledger import offenders
from gpuhealth.validators.ledger.seats import Seats
from gpuhealth.validators.policy import Policy

SAMPLES = 3  # in a row, to open or to clear a state
LEVEL_2 = "2"  # as `diag -r` spells it

Key = tuple[object, ...]


@dataclass(frozen=True)
class Standing:
    source: str
    finding: Finding  # after the site's policy, and with today's indexes
    silence: Silence | None


def _device_names(finding: Finding) -> tuple[object, ...]:
    """The port mlx5_3:1 also goes by its card's name and its interface's."""
    names = finding.device, finding.pci
    if "netdev" not in finding.evidence:
        return names
    return *names, finding.device.rpartition(":")[0], finding.evidence["netdev"]


def _as_proven(finding: Finding, on_record: Finding) -> Finding:
    """A test with less to go on, such as one of the GPU alone, does not take back the order to return it."""
    if (on_record.action, finding.action) == ("rma", "inspect"):
        return replace(finding, action="rma", remedy=on_record.remedy)
    return finding


class Ledger:
    def __init__(
        self, config: Config, simulated: bool, boot: str, clock: Callable[[], float] = time.time
    ) -> None:
        self.simulated = simulated
        self.clock = clock
        self.boot = boot
        self.urgent = False  # something opened or closed since the book was last taken
        self.changed = False  # so did a count or a mark
        self.configure(config)
        self._rest = Book()  # all but our open records
        self._open: dict[Key, Record] = {}
        self._bad: dict[str, Counter[Key]] = {}  # samples in a row, by source
        self._good: dict[str, Counter[Key]] = {}
        self._last: dict[str, set[str]] = {}  # the records that each source's last sample saw
        self._gpus: Sequence[Gpu] | None = None
        self.seats = Seats({}, None, boot)

    def configure(self, config: Config) -> None:
        self.policy, self._hold = Policy(config), config.agent.hold

    def book(self) -> Book:
        return replace(self._rest, records=(*self._rest.records, *self._open.values()))

    def adopt(self, stored: Book) -> None:
        book = merge(self.book(), stored)
        ours = [each for each in book.records if each.closed is None and each.simulated == self.simulated]
        self._open = {each.key: each for each in ours}
        uids = {each.uid for each in ours}
        self._rest = replace(book, records=tuple(each for each in book.records if each.uid not in uids))
        # A run with another configuration, or a narrower view, may not see what we still do.
        still_seen = {uid for each in self._last.values() for uid in each}
        for record in self._rest.records:
            if record.closed_by == "recovery" and record.uid in still_seen:
                self._bring_back(record)
        self.place(self._gpus, self.boot)

    def recall(self, name: str) -> Any:
        mark = self._rest.marks.get(self._mark_name(name))
        return mark and mark.value

    def remember(self, name: str, value: Any) -> None:
        earlier = self._rest.marks.get(self._mark_name(name), Mark(0, None))
        if (value := plain(value)) != earlier.value:
            mark = Mark(max(self.clock(), earlier.changed + 1e-3), value)
            self._rest = replace(self._rest, marks={**self._rest.marks, self._mark_name(name): mark})
            self.changed = True

    def _mark_name(self, name: str) -> str:
        return f"simulated {name}" if self.simulated else name

    def place(self, gpus: Sequence[Gpu] | None, boot: str) -> None:
        """Take in who is on the bus, and clear what a reboot or a replacement has ended."""
        self._gpus, self.boot = gpus, boot
        self.seats = Seats(self.recall("seats") or {}, gpus, boot)
        if gpus is not None:
            self.urgent |= self.seats.memory != (self.recall("seats") or {})
            self.remember("seats", self.seats.memory)
        for record in list(self._open.values()):
            if record.boot == boot and self.seats.corrections.keys() & set(record.gpus):
                self._correct(record)
        self._clear("reboot", lambda each: bool(boot) and each.boot != boot)
        self._clear("serial", self.seats.is_replaced)
        for record in self._rest.records if gpus else ():  # a GPU that is put in again brings its faults
            if record.closed_by == "serial" and len(self.seats.indexes(record)) == len(record.gpus):
                self._bring_back(record)

    def _correct(self, record: Record) -> None:
        """The log is read before the GPUs have said who they are."""
        del self._open[record.key]
        gpus = tuple(self.seats.corrections.get(each, each) for each in record.gpus)
        found = replace(self.seats.stamped(record.finding), last_seen=record.last_seen + 1e-3)
        record = replace(record, gpus=gpus, finding=found)
        self._open[record.key] = record

    def _bring_back(self, record: Record) -> None:
        if record.simulated == self.simulated and record.key not in self._open:
            others = tuple(each for each in self._rest.records if each is not record)
            self._rest, self.urgent = replace(self._rest, records=others), True
            found = replace(record.finding, last_seen=max(self.clock(), (record.closed or 0) + 1e-3))
            self._open[record.key] = replace(record, finding=found, closed=None, closed_by=None)

    def gone(self) -> list[str]:
        """The addresses of the GPUs that were here in this boot, or are still missed, and are off the bus."""
        missed = {each.finding.pci for each in self._open.values() if each.finding.id == "gpu.gone"}
        return [
            pci
            for pci, seat in self.seats.memory.items()
            if pci not in self.seats.ids and ((self.boot and seat["boot"] == self.boot) or pci in missed)
        ]

    def _record(self, source: str, finding: Finding) -> Record:
        now, found = self.clock(), self.seats.stamped(finding)
        gpus = self.seats.ids_of(finding)
        found = replace(
            found,
            evidence=plain(found.evidence),
            quiet_seconds=found.quiet_seconds or (self._hold if "time" in found.clears else None),
            clears=catalogue.with_usual(found.clears, of_gpu=bool(gpus)),
            first_seen=found.first_seen or found.last_seen or now,
            last_seen=found.last_seen or now,
        )
        return Record(os.urandom(4).hex(), found, source, gpus, self.boot, self.simulated)

    def add(self, source: str, findings: Iterable[Finding]) -> None:
        """What counts at once. It is kept whatever its rule's mode, since it will not be seen again."""
        for finding in findings:
            self._keep(self._record(source, finding))

    def withdraw(self, finding: Finding) -> None:
        """Close a load test's failure, now that a later test has shown the same fault on other GPUs."""
        if (key := self._record("", finding).key) in self._open:
            self._close(key, "test")

    def _keep(self, new: Record) -> None:
        earlier, found = self._open.get(new.key), new.finding
        if earlier is None:
            if not any(each.key == new.key and each.has_counted(new) for each in self._rest.records):
                self._open[new.key], self.urgent = new, True
                self._judge_history(new)
        elif not earlier.has_counted(new):
            is_event = "recovery" not in found.clears or "sequence" in found.evidence
            found = replace(
                _as_proven(found, earlier.finding),
                count=earlier.finding.count + found.count * is_event,
                first_seen=earlier.opened,
                last_seen=max(earlier.last_seen, new.last_seen),
            )
            self._open[new.key] = replace(new, uid=earlier.uid, finding=found)
            self.changed |= is_event or earlier.boot != new.boot

    def _judge_history(self, new: Record) -> None:
        if not new.finding.drain:
            return
        enforced = (
            each
            for each in self.book().records
            if each.simulated == self.simulated and self.policy.mode(each.finding.id) == "enforce"
        )
        spells = offenders.incidents(new, enforced)
        if len(spells) >= offenders.INCIDENTS and spells[-1] is new:
            found, ids = new.finding, [each.finding.id for each in spells]
            subject = "" if new.gpus and not found.involves else f"{found.device or found.pci or 'A link'}: "
            seen = f"{subject}it has failed {len(ids)} times in {offenders.WINDOW_DAYS} days"
            flag = catalogue.finding(
                "history.repeat-offender",
                None,
                f"{seen} ({', '.join(dict.fromkeys(ids))})",
                pci=found.pci,
                device=found.device,
                involves=found.involves,
                failures=ids[-20:],
            )
            self.add("history", [flag])

    def sample(
        self, source: str, findings: Iterable[Finding], examined: Collection[int | None]
    ) -> list[Finding]:
        """One run of a check, which could tell about the `examined`. Returns the findings that stand.

        An unknown stands, but is not stored: it says nothing that the next run will not say again.
        """
        bad, self._bad[source], self._last[source] = self._bad.get(source, Counter()), Counter(), set()
        standing, seen = [], set()
        for finding in findings:
            if self.policy.mode(finding.id) == "off":
                continue
            if finding.status != "unknown":
                new = self._record(source, finding)
                seen.add(key := new.key)
                waits = catalogue.entries()[finding.id].is_polled and key not in self._open
                if waits and bad[key] + 1 < SAMPLES:
                    self._bad[source][key] = bad[key] + 1
                    continue
                self._keep(new)
                self._last[source].add(self._open[key].uid)
            standing.append(finding)
        self._count_good(source, seen, examined, [each for each in standing if each.status == "unknown"])
        return standing

    def _count_good(
        self, source: str, seen: set[Key], examined: Collection[int | None], doubts: list[Finding]
    ) -> None:
        good, self._good[source] = self._good.get(source, Counter()), Counter()
        for key, record in list(self._open.items()):
            if record.source != source or "recovery" not in record.finding.clears or key in seen:
                continue
            doubted = any(
                each.device in ("", source, record.finding.device)
                and each.gpu in (None, *self.seats.indexes(record))
                for each in doubts
            )
            if doubted or not self._is_among(record, examined):
                continue
            if good[key] + 1 < SAMPLES:
                self._good[source][key] = good[key] + 1
            else:
                self._close(key, "recovery")

    def is_settled(self, source: str) -> bool:
        """False while something is on its way to being opened or cleared."""
        return not (self._bad.get(source) or self._good.get(source))

    def _close(self, key: Key, by: Clear) -> None:
        closed = self._open.pop(key).cleared(by, self.clock())
        self._last.get(closed.source, set()).discard(closed.uid)
        self._rest, self.urgent = replace(self._rest, records=(*self._rest.records, closed)), True

    def _clear(self, by: Clear, applies: Callable[[Record], bool]) -> None:
        for key, record in list(self._open.items()):
            if by in record.finding.clears and applies(record):
                self._close(key, by)

    def expire(self) -> None:
        now = self.clock()
        self._clear("time", lambda each: now - each.last_seen >= (each.finding.quiet_seconds or 0))

    def recover(self, by: Clear, pci: str | None, at: float, ids: Collection[str] = ()) -> None:
        """A reset, or the driver's word that the `ids` are over. A reset with no address is every GPU's."""
        if by == "reset":
            name = f"reset {pci or 'all'}"
            self.remember(name, max(at, self.recall(name) or 0))
            self.urgent |= bool(self._open)
        for key, record in list(self._open.items()):
            found = record.finding
            if (
                record.last_seen <= at
                and (found.pci == pci if pci or by != "reset" else bool(record.gpus))
                and (found.id in ids if ids else by in found.clears)
            ):
                self._close(key, by)

    def awaits_reset(self, record: Record, until: float = math.inf) -> bool:
        """Whether it needs a reset or a reboot, and has had none by then."""
        found = record.finding
        if record.boot != self.boot or not catalogue.needs_reset(found.id, found.status, found.action):
            return False
        places = "all", found.pci, *found.evidence.get("addresses", ())
        # A count rose somewhere in its window, and cannot be read until the driver's own reset has ended.
        since = record.last_seen - found.evidence.get("window_seconds", 0)
        return not any(since <= (self.recall(f"reset {x}") or 0) <= until for x in places)

    def passed(
        self, test: str, places: Collection[int | None], began: float, only_calls: bool = False
    ) -> None:
        """`places` has None if the whole node passed. `only_calls`: what waited for news from the log."""
        with_siblings = sum(each is not None for each in places) > 1

        def proven(record: Record) -> bool:
            entry = catalogue.entries().get(record.finding.id)
            return (
                (record.finding.retest or LEVEL_2) == test
                and (record.finding.action in ("test", "reset", "reboot") or not only_calls)
                and not self.awaits_reset(record, until=began)
                and record.last_seen < began
                and self._is_among(record, places)
                and (with_siblings or not (entry and entry.needs_siblings))
            )

        self._clear("test", proven)

    def _is_among(self, record: Record, places: Collection[int | None]) -> bool:
        if not record.gpus:
            return None in places
        return all(each is not None and each in places for each in map(self.seats.index_of, record.gpus))

    def keep_results(self, results: Iterable[LastResult]) -> None:
        if new := tuple(results):
            self._rest, self.urgent = replace(self._rest, results=self._rest.results + new), True

    @property
    def results(self) -> list[LastResult]:
        return [each for each in self._rest.results if each.simulated == self.simulated]

    def in_this_boot(self, source: str) -> list[Record]:
        """Open or not, the latest first."""
        own = (each for each in self.book().records if (each.source, each.boot) == (source, self.boot))
        return sorted(own, key=lambda each: -each.last_seen)

    def annotated(self, finding: Finding) -> Finding:
        """With its name in the store and its age, if it has just been stored."""
        stored = None if finding.record else self._open.get(self._record("", finding).key)
        if stored is None:
            return finding
        return replace(
            _as_proven(finding, stored.finding),
            record=stored.uid,
            first_seen=stored.opened,
            quiet_seconds=stored.finding.quiet_seconds,
        )

    def silence_for(self, finding: Finding) -> Silence | None:
        now = self.clock()
        for each in self._rest.silences:
            if (
                each.until > now
                and (self.simulated or not each.simulated)
                and fnmatchcase(finding.id, each.pattern)
                and (not each.gpu or each.gpu in self.seats.ids_of(finding))
                and each.device in ("", *_device_names(finding))
            ):
                return each
        return None

    def standing(self) -> list[Standing]:
        """The open findings, as they now count."""
        weighed = ((each.source, self.policy.apply(self.seats.placed(each))) for each in self._open.values())
        return [Standing(source, found, self.silence_for(found)) for source, found in weighed if found]
