"""Turns a file's bytes into blocks of whole lines in UTF-8, in constant memory."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from gpuhealth.core.text import BYTE_ORDER_MARKS

CHUNK_BYTES = 2**17  # small enough to stay in the cache through every search of it
LINE_LIMIT_BYTES = 2**20
_SAMPLE_BYTES = 4096

# Offset, signature, and what it is.
_FOREIGN = (
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd: pipe it through `zstdcat`"),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4: pipe it through `lz4cat`"),
    (0, b"\x1f\x8b\x08", "compressed twice: pipe it through `zcat`"),
    (0, b"PK\x03\x04", "a zip archive: unpack it"),
    (257, b"ustar", "a tar archive: unpack it"),
    (0, b"LPKSHHRH", "a binary journal: pipe in `journalctl --file FILE _TRANSPORT=kernel`"),
    (0, b"__CURSOR=", "a journal export: save it with `journalctl -o json`"),
)
_COLOUR = re.compile(rb"\x1b(?:\[[0-9;:?]{0,40}[mKhl]|\]8;[^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\))")


class _Rejoined(io.RawIOBase):
    """A file with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start, self._rest = start, rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._start = self._start[: len(buffer)], self._start[len(buffer) :]
        data = data or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _unpacked(file: IO[bytes]) -> io.BufferedIOBase:
    start = file.read(10)  # each whole signature, so that a damaged first line does not pass for one
    whole = io.BufferedReader(_Rejoined(start, file))
    if start.startswith(b"\x1f\x8b\x08"):
        return gzip.GzipFile(fileobj=whole)
    if re.match(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", start):
        return bz2.BZ2File(whole)
    return lzma.LZMAFile(whole) if start.startswith(b"\xfd7zXZ\0") else whole


def _wide_encoding(sample: bytes) -> str | None:
    for mark, name in BYTE_ORDER_MARKS:
        if sample.startswith(mark):
            return name
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 4 and min(even, odd) < len(sample) / 20:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _count_lines(text: bytes) -> int:
    """Several times faster than count(), which does not use memchr."""
    return len(text) - len(text.replace(b"\n", b""))


def _tidy(block: bytes) -> bytes:
    if b"\x1b" in block:
        block = _COLOUR.sub(b"", block)
    if b"\xc2" in block:  # web pages turn spaces into no-break ones
        block = block.replace(b"\xc2\xa0", b" ")
    if b"\xef" in block:  # joined files have a mark each
        block = block.replace(codecs.BOM_UTF8, b"")
    return block.replace(b"\r", b"") if b"\r" in block else block


class Stream:
    def __init__(self, file: IO[bytes], chunk_bytes: int = CHUNK_BYTES) -> None:
        self._file = file
        self._chunk_bytes = chunk_bytes
        self.damage = ""  # why the end was not reached
        self.foreign = ""  # what the file is, if it is a format that we know and do not read
        self.long_lines = 0
        self.first_long_line = 0
        self.lines = 0

    def _chunks(self) -> Iterator[bytes]:
        pieces: list[bytes] = []
        wanted = max(_SAMPLE_BYTES, self._chunk_bytes)
        try:
            source = _unpacked(self._file)
            # read() would drop what it had gathered when it meets damage.
            while piece := source.read1(wanted):
                pieces.append(piece)
                wanted -= len(piece)
                if not wanted:
                    yield b"".join(pieces)
                    pieces, wanted = [], self._chunk_bytes
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            self.damage = "it is cut short" if isinstance(error, EOFError) else str(error)
        yield b"".join(pieces)

    def _text(self) -> Iterator[bytes]:
        chunks = self._chunks()
        first = next(chunks)
        self.foreign = next((what for at, mark, what in _FOREIGN if first.startswith(mark, at)), "")
        if self.foreign:
            return
        encoding = _wide_encoding(first[:_SAMPLE_BYTES])
        decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
        ends_in_return: bool | None = None
        for chunk in chain([first], chunks):
            text = decoder.decode(chunk).encode() if decoder else chunk
            if b"\0" in text:  # a crash leaves runs of them
                text = text.translate(None, b"\0")
            # Elsewhere a lone CR is part of a message, and must not start a line of its own.
            if ends_in_return is None and (b"\r" in text or b"\n" in text):
                ends_in_return = b"\n" not in text.rstrip(b"\n") and b"\r" in text.rstrip(b"\r\n")
            yield text.replace(b"\r", b"\n") if ends_in_return else text

    def blocks(self) -> Iterator[bytes]:
        """Each ends with a newline. A line over the limit is left empty, so that numbers stay right."""
        unfinished, skipping = b"", False
        for text in self._text():
            first_end = text.find(b"\n")
            length = len(unfinished) + (len(text) if first_end < 0 else first_end)
            if length > LINE_LIMIT_BYTES and not skipping:
                unfinished, skipping = b"", True
                self.long_lines += 1
                self.first_long_line = self.first_long_line or self.lines + 1
            if first_end < 0:
                unfinished += b"" if skipping else text
                continue
            end = text.rfind(b"\n") + 1
            block = unfinished + text[first_end if skipping else 0 : end]
            unfinished, skipping = text[end:], False
            self.lines += _count_lines(block)
            yield _tidy(block)
        if unfinished or skipping:
            self.lines += 1
            yield _tidy(unfinished.rstrip(b"\x1a") + b"\n")
