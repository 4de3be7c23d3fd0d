"""Gives the kernel's messages in a saved log, host by host.

Most lines are noise. One pass of a regular expression tells whose they are, and only those that hold a
needle and a clue are taken apart. Their time is read only if a rule knows the message, and for a sample.
"""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

from gpuhealth.devices.host.saved_log.breaks import unbroken, with_their_tails
from gpuhealth.devices.host.saved_log.census import Census
from gpuhealth.devices.host.saved_log.clock import NO_TIME
from gpuhealth.devices.host.saved_log.heads import (
    COMMAND_ERROR,
    HEAD,
    KERNEL_WORDS,
    head_pattern,
    stamp_end,
)
from gpuhealth.devices.host.saved_log.markup import plain
from gpuhealth.devices.host.saved_log.messages import Host, Message, message_of, said_in
from gpuhealth.devices.host.saved_log.needles import ALWAYS, Clues, Needles, holds_any
from gpuhealth.devices.host.saved_log.origins import STAMPED, UNSTAMPED, Origin, Origins
from gpuhealth.devices.host.saved_log.part import Part
from gpuhealth.devices.host.saved_log.pasted import LEAST_CONTINUATION, USUAL_WIDTH, WRAPPED_AT_TAG, Pasted
from gpuhealth.devices.host.saved_log.sections import Heading, sections
from gpuhealth.devices.host.saved_log.starts import CLOSERS, Start, Starts, Weight
from gpuhealth.devices.host.saved_log.stream import CHUNK_BYTES, Stream
from gpuhealth.devices.host.saved_log.structured import Structured

T = TypeVar("T")
HOST_LIMIT = 20_000
_SAMPLE_LINES = 50
_CLOSELY_READ_LINES = 2000  # at a log's start. No paste is longer
_LINES_TO_A_SAMPLE = 512  # of the time, after those
_MOST_INTERLEAVED = 1000  # lines of other hosts, between two lines of one message
_QUOTED_BYTES = 200
_ERROR_LEVEL = 3
_BOOT_MARKER = re.compile(rb"-- (?:Reboot|Boot [0-9a-f]{32}) --")
_OF_A_PROCESS = re.compile(rb"[^\s\[]\[\d+\]|: audit[:(]|\] audit[:(]")


@dataclass(frozen=True)
class Knowledge(Generic[T]):
    """What the reader needs of the rules."""

    clues: Clues
    recognise: Callable[[str, int | None], T | None]  # a message, and its level
    weigh: Callable[[T], Weight]
    is_frame: Callable[[T], bool]  # of a stack trace


_Unread = tuple[Host, Origin, bytes, int]  # a line that no rule knows, and its number


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


class Reader(Generic[T]):
    def __init__(self, part: Part, rules: Knowledge[T], chunk_bytes: int = CHUNK_BYTES) -> None:
        self._rules = rules
        self.stream = Stream(part, chunk_bytes)
        self.structured = Structured(rules.clues)
        self.hosts: dict[tuple[Heading, bytes, bytes, bytes], Host] = {}
        self.too_many_hosts = False
        self._needles = Needles({**rules.clues, b"-- Reboot --": ALWAYS, b"-- Boot ": ALWAYS})
        self._starts = Starts(rules.clues, rules.recognise, rules.weigh)
        self._start_with([])
        self._heading = Heading()
        self._latest: dict[bytes, Message | _Unread] = {}  # by label: what an indented line may continue
        self._timed: dict[bytes, Host] = {}  # by label: whose line last gave its time
        self._booted: dict[bytes, Host | None] = {}  # by label: whose line stood above a boot's marker
        self._above = Origin("blank")  # the last line that was not a bare one
        self._first_line = part.lines_before + 1
        self._lines_before = self._gaps = 0
        self._was_pasted = False
        self._last = self._above  # of the block before

    def _start_with(self, sample: list[bytes]) -> None:
        self._origins = Origins(sample)
        self._census = Census(self._origins)
        self._pasted = Pasted(self._origins, self._weight, self._holds_a_fault)

    def messages(self) -> Iterator[Message]:
        """Those that are recognised, and a sample of the others. The counts are complete at the end."""
        blocks = self.stream.blocks()
        first = b""
        while (
            first.count(b"\n") < _SAMPLE_LINES and len(first) < CHUNK_BYTES and (block := next(blocks, b""))
        ):
            first += block
        self._start_with(
            [line for _, part in sections([first]) for line in part.split(b"\n")][:_SAMPLE_LINES]
        )
        for heading, block in sections(with_their_tails(chain([first], blocks))):
            if heading != self._heading:
                yield from self._read(self.structured.rest(), counted=False)
                self._begin(heading)
            for piece, goes_on in unbroken(block, self._origins):
                yield from self._read(self.structured.as_text(piece))
                self._lines_before -= goes_on
        yield from self._read(self.structured.rest(), counted=False)

    def _begin(self, heading: Heading) -> None:
        self._heading, self._above = heading, Origin("blank")
        if (heading.label or heading.title or heading.file) and (host := self._host(self._above)):
            host.expected = True

    def _host(self, origin: Origin) -> Host | None:
        heading = self._heading
        key = (heading, origin.label, origin.file, origin.host)
        if (host := self.hosts.get(key)) is None:
            if len(self.hosts) >= HOST_LIMIT:
                self.too_many_hosts = True
                return None
            names = (origin.label or heading.label, origin.file or heading.file, origin.host, heading.title)
            label, file, name, title = map(_text, names)
            host = self.hosts[key] = Host(label, file, name, title, 0 if heading.file else heading.number)
        return host

    def _read(self, block: bytes, counted: bool = True) -> Iterator[Message]:
        if not block:
            return
        if self._lines_before < _CLOSELY_READ_LINES:
            block = plain(block, self._weight)
        lines = block.split(b"\n")
        origins = self._census.origins(block, lines)
        tally = Counter(origins)
        if self._restored(block, lines, origins, {origin.kind for origin in tally}):
            block, tally = b"\n".join(lines), Counter(origins)
        hosts = self._count(lines, origins, tally)
        kinds = {origin.kind for origin in tally}
        stamped = not kinds.isdisjoint(STAMPED)
        wanted: list[tuple[int, bool | None]] = list(self._needles.among(block, lines))
        gaps, samples = [], set()
        # Where only some lines name their host, as with `pssh -P`, the others may be anyone's.
        labelled = {bool(origin.label) for origin in tally if origin.kind != "blank"}
        if stamped:
            samples = self._samples(lines, len(origins), "bare" in kinds)
            wanted = sorted((dict.fromkeys(samples) | dict(wanted)).items())
            if "bare" in kinds or len(labelled) > 1:
                gaps = [
                    at
                    for at, each in enumerate(origins)
                    if each.label or (each.kind == "bare" and not _BOOT_MARKER.match(lines[at]))
                ]
        usual_head, latest = head_pattern(self._census.form).match, self._latest
        looked_at = 0 if stamped or "blank" in kinds else len(origins)  # else there is nothing above to find
        for index, has_clue in wanted:  # None for a line with no needle
            origin, line = origins[index], lines[index]
            if (host := hosts.get(origin)) is None or origin.kind == "failure":
                continue
            number = self._first_line + self._lines_before + (index if counted else -1)
            message = None
            if origin.kind in UNSTAMPED:
                if looked_at < index:
                    self._look_above(origins, looked_at, index)
                    looked_at = index
                if has_clue or (has_clue is not None and origin.kind == "indented"):
                    before = (origins[index - 1], lines[index - 1]) if index else (self._last, b"")
                    message = self._unstamped(host, origin, line, number, *before)
                elif has_clue is not None and self._above.kind != "program":
                    latest[origin.label] = host, origin, line, number
            else:
                worth_reading = has_clue or (
                    has_clue is False and origin.level is not None and origin.level <= _ERROR_LEVEL
                )
                if (worth_reading or index in samples) and (head := usual_head(line) or HEAD.match(line)):
                    message = self._stamped(host, origin, head, number, bool(worth_reading), index in samples)
                if has_clue is not None and origin.kind != "program":
                    latest[origin.label] = host, origin, line, number
            if message:
                message.gaps = self._gaps + bisect(gaps, index) if gaps else self._gaps
                yield message
        self._look_above(origins, looked_at, len(origins))
        self._last = origins[-1]
        self._lines_before += len(origins) * counted
        self._gaps += len(gaps) if stamped else "bare" in kinds and not _BOOT_MARKER.match(block)
        self._gaps += True in labelled

    def _restored(self, block: bytes, lines: list[bytes], origins: list[Origin], kinds: set[str]) -> bool:
        """Lines with no stamp may have been quoted or wrapped. A long log of such lines is not searched."""
        suspect = not kinds.isdisjoint(UNSTAMPED) and (
            self._lines_before < _CLOSELY_READ_LINES
            or self._was_pasted
            or not kinds.isdisjoint(STAMPED)
            or max(map(len, lines)) <= USUAL_WIDTH
        )
        suspect = suspect or holds_any(block, WRAPPED_AT_TAG)
        self._was_pasted = suspect and self._pasted.restore(lines, origins, self._above)
        return self._was_pasted

    def _weight(self, line: bytes) -> Weight:
        origin, start = self._origins.of(line)
        head = HEAD.match(line)
        text = said_in(head, line)[0] if head else _text(line[start:]).lstrip()
        return Weight.NOTHING if origin.kind == "program" else self._starts.weight(text)

    def _holds_a_fault(self, line: bytes) -> bool:
        start = self._starts.in_text(text := " " + _text(line))
        return start is not None and self._starts.weight(text[start.at :]) == Weight.FAULT

    def _samples(self, lines: list[bytes], count: int, has_markers: bool) -> set[int]:
        """The lines whose time is read whatever they say, to see where it runs backwards."""
        apart = 1 if self._lines_before < _CLOSELY_READ_LINES else _LINES_TO_A_SAMPLE
        samples = {*range(0, count, apart), count - 1}
        if has_markers and apart > 1:
            markers = (at for at in range(1, count - 1) if _BOOT_MARKER.search(lines[at]))
            samples.update(at + side for at in markers for side in (-1, 1))
        return samples

    def _latest_of(self, label: bytes) -> Message | None:
        latest = self._latest.get(label)
        if latest is None or isinstance(latest, Message):
            return latest
        host, origin, line, number = latest
        if origin.kind != "bare" and (head := HEAD.match(line)):
            return message_of(host, head, said_in(head, line), None, number)
        return Message(host, _text(self._after_prefix(origin, line)).lstrip(), None, number)

    def _after_prefix(self, origin: Origin, line: bytes) -> bytes:
        unprefixed = not origin.label and not origin.file and line[:1].isalpha()
        return line if unprefixed else line[self._origins.of(line)[1] :]

    def _count(self, lines: list[bytes], origins: list[Origin], tally: Counter[Origin]) -> dict[Origin, Host]:
        hosts, in_doubt = {}, {}
        for origin, count in tally.items():
            if origin.kind != "blank" and (host := self._host(origin)):
                hosts[origin] = host
                host.lines[origin.kind] += count
                if origin.kind == "failure" or (
                    origin.kind in ("dated", "bare") and not host.has_kernel_words
                ):
                    in_doubt[origin] = host
        above = self._above
        for line, origin in zip(lines if in_doubt else (), origins, strict=False):
            above = above if origin.kind in UNSTAMPED else origin
            if (host := in_doubt.get(origin)) and (origin.kind == "failure" or not host.has_kernel_words):
                said = line[self._origins.of(line)[1] :]
                if origin.kind == "failure" or COMMAND_ERROR.match(said):
                    host.error = host.error or _text(said[:_QUOTED_BYTES])
                elif KERNEL_WORDS.match(said) and not _follows_a_program(origin, above):
                    host.has_kernel_words = True
        return hosts

    def _look_above(self, origins: list[Origin], start: int, end: int) -> None:
        for index in range(end - 1, start - 1, -1):
            if origins[index].kind not in UNSTAMPED:
                self._above = origins[index]
                return

    def _from(self, start: Start | None, text: str, host: Host, number: int) -> T | None:
        """The message that starts within the text, if it is surely the kernel's."""
        if start is None:
            return None
        if start.sure:
            return self._rules.recognise(text[start.at :].rstrip(CLOSERS), None)
        if not host.unjudged:
            host.first_unjudged = number, text[start.at : start.at + _QUOTED_BYTES]
        host.unjudged += 1
        return None

    def _doubt(self, text: str, host: Host, number: int) -> None:
        """Names the line as unjudged, if it holds a fault."""
        start = Start(0, False) if self._starts.weight(text) == Weight.FAULT else self._starts.in_text(text)
        if start:
            self._from(Start(start.at, sure=False), text, host, number)

    def _known(self, text: str, level: int | None, host: Host, number: int) -> T | None:
        """Of a line of the kernel's."""
        if (known := self._rules.recognise(text, level)) is None:
            return self._from(self._starts.in_message(text), text, host, number)
        if "] " in text or " kernel: " in text:
            self._from(self._starts.in_glued(text), text, host, number)
        return known

    def _stamped(
        self, host: Host, origin: Origin, head: re.Match[bytes], number: int, has_clue: bool, sampled: bool
    ) -> Message | None:
        known, said = None, ("", "", 1, False)
        if has_clue and origin.kind != "program":
            said = said_in(head, head.string)
            known = self._known(said[0], origin.level, host, number)
        elif has_clue and head.lastgroup == "syslog" and not head.groupdict().get("priority"):
            text = _text(head.string[stamp_end(head) :])
            known = self._from(self._starts.after_stamp(text), text, host, number)
        if not (known or sampled or said[3]):
            return None
        message = message_of(host, head, said, known, number)
        if self._booted and self._booted.pop(origin.label, None) is host:
            message.after_boot = True
        self._timed[origin.label] = host
        return message if known or message.stamp != NO_TIME else None

    def _unstamped(
        self, host: Host, origin: Origin, line: bytes, number: int, origin_above: Origin, line_above: bytes
    ) -> Message | None:
        said, above = self._after_prefix(origin, line), self._above
        if _BOOT_MARKER.match(said):
            self._booted[origin.label] = self._timed.get(origin.label)
            return None
        text = _text(said).lstrip()
        if _follows_a_program(origin, above):
            if origin_above is above:
                its_own = origin.kind == "indented" or bool(KERNEL_WORDS.match(said))
            else:
                its_own = said[:LEAST_CONTINUATION].isspace()
            if not its_own:
                self._doubt(text, host, number)
            return None
        if message := self._continuation(origin, text, number):
            self._latest[origin.label] = message
            return message if message.known else None
        if origin.kind == "indented" and said[:LEAST_CONTINUATION].isspace() and above.kind in STAMPED:
            if not _OF_A_PROCESS.search(line_above):  # where a user chooses the later lines
                self._doubt(text, host, number)
            return None
        if KERNEL_WORDS.match(said):
            known = self._known(text, None, host, number)
        else:
            known = self._rules.recognise(text, None) or self._from(
                self._starts.in_text(text), text, host, number
            )
        message = self._latest[origin.label] = Message(host, text, known, number)
        return message if known else None

    def _continuation(self, origin: Origin, text: str, number: int) -> Message | None:
        """A user can choose a message's later lines. A driver repeats its name on each of its own."""
        if self._above.kind not in STAMPED or (latest := self._latest_of(origin.label)) is None:
            return None
        known = self._rules.recognise(text, None)
        near = number - latest.line <= (_MOST_INTERLEAVED if origin.label else 1)
        if not (near and latest.text.startswith(text.partition(": ")[0] + ": ")) and not (
            known and self._rules.is_frame(known)
        ):
            return None
        return Message(latest.host, text, known, number, latest.stamp, latest.moment, latest.uptime)


def _follows_a_program(origin: Origin, above: Origin) -> bool:
    """A line with no stamp may then be the rest of that program's message."""
    return above.kind == "program" and (above.label, above.file) == (origin.label, origin.file)
