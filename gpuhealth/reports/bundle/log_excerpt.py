"""The kernel's own records about the hardware, with nothing in them that names a user's work."""

import re
import time
from collections import Counter, deque
from typing import NamedTuple

from gpuhealth.core.paths import host_path
from gpuhealth.devices.host import kmsg
from gpuhealth.validators.kernel_log.shareable import shareable

MOST_RECORDS = 4000
_FIRST_OF_A_KIND, _LAST_OF_A_KIND = 5, 500
_MOST_KINDS = 2000
_VARYING = re.compile(r"pid[ =]\d+|0x[0-9a-f]+|\[\d+\]|\{\d+\}|[0-9a-f]{5,}")


class Excerpt(NamedTuple):
    text: bytes  # as /dev/kmsg gives it
    left_out: int  # for lack of room
    complete: bool  # whether the log was read to its end
    monotonic: float  # when it was read, by the log's clock


class _Kinds:
    """The first and the latest records of each kind, so that a flood cannot push out a rare fault."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self._first: dict[str, list[tuple[int, float, str]]] = {}
        self._last: dict[str, deque[tuple[int, float, str]]] = {}

    def add(self, record: kmsg.Record, message: str) -> None:
        kind = _VARYING.sub("", message)[:56]
        if kind not in self.counts and len(self.counts) >= _MOST_KINDS:
            kind = ""
        self.counts[kind] += 1
        entry = record.sequence, record.seconds, message
        if self.counts[kind] <= _FIRST_OF_A_KIND:
            self._first.setdefault(kind, []).append(entry)
        else:
            self._last.setdefault(kind, deque(maxlen=_LAST_OF_A_KIND)).append(entry)

    def chosen(self) -> list[tuple[int, float, str]]:
        """Every kind gets its turn before any gets another."""
        turns = [
            (turn, -entry[0], entry)
            for kind, first in self._first.items()
            for entries in (first, reversed(self._last.get(kind, deque())))
            for turn, entry in enumerate(entries)
        ]
        return sorted(entry for _, _, entry in sorted(turns)[:MOST_RECORDS])


def line(number: int, seconds: float, escaped: bytes) -> bytes:
    return b"4,%d,%d,-;%s\n" % (number, round(seconds * 1e6), escaped)


def read_excerpt(seconds: float) -> Excerpt:
    """Records are numbered anew, since a gap would read as an overrun. Raises OSError."""
    log, kinds, deadline = kmsg.Kmsg(host_path("/dev/kmsg")), _Kinds(), time.monotonic() + seconds
    try:
        while (records := log.read()) is not None and time.monotonic() < deadline:
            for record in records:
                if record.facility == 0 and (message := shareable(record.message)):
                    kinds.add(record, message)
    finally:
        log.close()
    chosen = kinds.chosen()
    text = b"".join(line(number, at, kmsg.escape(said)) for number, (_, at, said) in enumerate(chosen, 1))
    return Excerpt(text, kinds.counts.total() - len(chosen), records is None, time.monotonic())
