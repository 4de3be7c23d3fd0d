"""Follows /dev/kmsg, and says what has happened since it was last asked."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gpuhealth.core.findings import Finding
from gpuhealth.core.paths import boot_id, host_path
from gpuhealth.core.readings import Absent, denied, failed, unsupported
from gpuhealth.devices.host.kmsg import Kmsg, Record
from gpuhealth.devices.host.mounts import is_a_pods_volume
from gpuhealth.validators.kernel_log.judge import worst_first
from gpuhealth.validators.kernel_log.memory import recall, remember
from gpuhealth.validators.kernel_log.rule import Rule
from gpuhealth.validators.kernel_log.ruleset import Rules
from gpuhealth.validators.kernel_log.tally import DAY_SECONDS, Line, Tally

RETRY_SECONDS = 30.0
_MOST_DRIFT = 200e-6  # of the log's clock, which no time daemon corrects


@dataclass(frozen=True)
class Recovery:
    kind: Literal["reset", "recovery"]
    pci: str | None  # for a reset, None is every NVIDIA GPU
    ids: tuple[str, ...]
    at: float  # seconds since the epoch


@dataclass(frozen=True)
class News:
    findings: list[Finding] = field(default_factory=list)
    recoveries: list[Recovery] = field(default_factory=list)
    caught_up: bool = True
    problem: Absent | None = None
    under_way: tuple[str, ...] = ()  # ids of the states that still await their outcome


class Live:
    def __init__(self, rules: Rules, memory: Mapping[str, Any] | None) -> None:
        self._rules = rules
        self._log: Kmsg | None = None
        self._problem: Absent | None = None
        self._retry_at = 0.0
        self._epoch = 0.0  # of CLOCK_MONOTONIC's zero
        self._recoveries: dict[tuple[object, ...], Recovery] = {}
        self._start(memory)

    def _start(self, memory: Mapping[str, Any] | None) -> None:
        self._place, self._judge = recall(memory, boot_id(), self._rules)
        self._judge.on_outcome = self._note_outcome
        self._empty_at: float | None = None  # when the log last had nothing more
        self._read_up_to = 0.0
        self._resumed_at = self._place.sequence or 0

    @property
    def memory(self) -> dict[str, Any]:
        return remember(self._place, self._judge)

    def close(self) -> None:
        if self._log:
            self._log.close()
        self._log = self._empty_at = None

    def poll(self, seconds: float) -> News:
        """Never blocks, and works for about `seconds` at most."""
        now = time.monotonic()
        self._epoch = time.time() - now
        caught_up = False
        if self._log or now >= self._retry_at:
            try:
                caught_up, self._problem = self._read(now + seconds), None
            except OSError as error:
                self.close()
                self._problem, self._retry_at = _absent(error), now + RETRY_SECONDS
        book = self._judge.book
        # While we are behind, an outcome may be among the records that we have not read.
        tallies = (
            book.hand_over(now if caught_up else self._read_up_to) if book.events or book.waiting else []
        )
        tallies += self._judge.unrecognised.hand_over()
        recoveries, self._recoveries = list(self._recoveries.values()), {}
        return News(
            sorted((self._finding(tally, now) for tally in tallies), key=worst_first),
            recoveries,
            caught_up or self._problem is not None,
            self._problem,
            book.under_way(),
        )

    def _read(self, deadline: float) -> bool:
        """Whether it reached the end."""
        log = self._log
        # The device lasts as long as the boot. A regular file in its place may not.
        if log and not log.is_device and (log.was_replaced() or boot_id() != self._place.boot):
            self.close()
        if self._log is None:
            self._log = Kmsg(host_path("/dev/kmsg"))
            if boot_id() != self._place.boot:
                self._start(None)
        while True:
            before = time.monotonic()
            records = self._log.read()
            if records is None:
                if self._empty_at is None and self._log.is_device:
                    self._allow_for_drift(before)
                self._empty_at = before
                return True
            now = time.monotonic()
            for record in records:
                self._take(record, now, self._log.is_device)
            if time.monotonic() >= deadline:
                return False

    def _allow_for_drift(self, now: float) -> None:
        """A state at the end of a backlog may only seem old, so its wait begins when we first see it."""
        for tally in self._judge.book.waiting.values():
            is_news = (tally.last.number or 0) > self._resumed_at
            if is_news and tally.due > max(self._read_up_to, now * (1 - _MOST_DRIFT)):
                tally.due = max(tally.due, now + tally.rule.patience)

    def _take(self, record: Record, now: float, has_own_clock: bool) -> None:
        place, last = self._place, self._place.sequence
        if last is not None and record.sequence <= last:
            return
        place.sequence = record.sequence
        if has_own_clock and self._empty_at is not None:
            # The log's clock drifts by minutes in a long uptime. This record came since we last looked.
            place.skew = min(max(place.skew, self._empty_at - record.seconds), now - record.seconds)
        self._read_up_to = seconds = min(record.seconds + place.skew, now)
        if last is not None and record.sequence > last + 1 and (gap := self._rules.rule("log.gap")):
            lost = f"Records {last + 1} to {record.sequence - 1} were overwritten."
            self._judge.book.add(gap, None, "", Line(lost, seconds, f"{record.seconds:.6f}", record.sequence))
            self._judge.book.forget_waiting()
        if record.facility == 0:
            self._judge.feed(record.message, seconds, f"{record.seconds:.6f}", record.sequence, record.level)

    def _note_outcome(self, rule: Rule, pci: str | None, line: Line, settled: list[Tally]) -> None:
        if rule.marks in ("boot", "failed-reset"):
            return
        at = self._epoch + (line.seconds or 0.0)
        found = [
            Recovery("reset", pci, (), at)
            if rule.marks == "reset"
            else Recovery("recovery", pci, rule.ends, at)
        ]
        if unplaced := tuple(each.rule.id for each in settled if each.pci is None and each.was_reported):
            found.append(Recovery("recovery", None, unplaced, at))  # they were reported with no address
        self._recoveries.update({(each.kind, each.pci, each.ids): each for each in found})

    def _finding(self, tally: Tally, now: float) -> Finding:
        first, last = tally.first.seconds or 0.0, tally.last.seconds or 0.0
        reset_may_be_unlogged = "reset" in tally.rule.clears and tally.rule.family != "amdgpu"
        if not tally.over and reset_may_be_unlogged and now - last > DAY_SECONDS:
            tally.over = "age"
        if tally.rule.id == "filesystem.stopped" and is_a_pods_volume(tally.device):
            tally = replace(tally, rule=self._rules.rule("filesystem.error") or tally.rule)
        finding = tally.finding()
        evidence = {key: value for key, value in finding.evidence.items() if not key.endswith("_line")}
        return replace(
            finding,
            evidence=evidence | {"sequence": tally.last.number},
            first_seen=self._epoch + first,
            last_seen=self._epoch + last,
        )


def why_unreadable() -> Absent | None:
    try:
        with contextlib.closing(Kmsg(host_path("/dev/kmsg"))) as log:
            log.read()
    except OSError as error:
        return _absent(error)
    return None


def _absent(error: OSError) -> Absent:
    if isinstance(error, FileNotFoundError):
        return unsupported("there is no /dev/kmsg")
    if isinstance(error, PermissionError):
        return denied("reading /dev/kmsg needs root or CAP_SYSLOG")
    return failed(f"cannot read /dev/kmsg: {error.strerror}")
