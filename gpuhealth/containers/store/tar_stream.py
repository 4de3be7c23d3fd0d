"""Reads a tar stream once, from start to end.

Python's tarfile is several times slower, and takes a damaged header for the end of the archive.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

from gpuhealth.containers.store import BadLayer

FILE, HARD_LINK, SYMLINK, CHARACTER_DEVICE, BLOCK_DEVICE, DIRECTORY, FIFO = "0123456"
_BLOCK = 512
_EMPTY_BLOCK = bytes(_BLOCK)
_MAX_EXTENSION = 2**20


class Entry(NamedTuple):
    name: str
    kind: str
    mode: int
    size: int
    mtime: float
    target: str


def _number(field: bytes) -> int:
    if field[0] & 0x80:  # GNU's base 256
        return int.from_bytes(field[1:], "big", signed=field[0] == 0xFF)
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _text(field: bytes) -> str:
    return os.fsdecode(field.partition(b"\0")[0])


def _pax_fields(data: bytes) -> dict[bytes, bytes]:
    fields, start = {}, 0
    while start < len(data) and data[start]:
        space = data.index(b" ", start)
        end = start + int(data[start:space])
        if not space < end <= len(data):
            raise ValueError("a bad length")
        name, _, value = data[space + 1 : end - 1].partition(b"=")
        fields[name], start = value, end
    return fields


class TarStream:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = memoryview(b"")
        self._unread = 0

    def _take(self, limit: int) -> memoryview:
        """Empty at the end of the stream."""
        while not self._buffer and (chunk := next(self._chunks, None)) is not None:
            self._buffer = memoryview(chunk)
        piece, self._buffer = self._buffer[:limit], self._buffer[limit:]
        return piece

    def _read(self, size: int) -> bytes:
        data = bytes(self._take(size))
        while len(data) < size and (piece := self._take(size - len(data))):
            data += piece
        return data

    def content(self) -> Iterator[memoryview]:
        """The data of the latest entry."""
        while self._unread:
            if not (piece := self._take(self._unread)):
                raise BadLayer("is cut short")
            self._unread -= len(piece)
            yield piece

    def entries(self) -> Iterator[Entry]:
        extended: dict[bytes, bytes] = {}
        # Some tools leave out the closing blocks.
        while (header := self._read(_BLOCK)) and header != _EMPTY_BLOCK:
            try:
                entry = self._parse(header, extended)
                self._unread = entry.size
                if entry.kind in "xLK":
                    extended |= self._extension(entry)
                elif entry.kind != "g":
                    extended = {}
                    yield entry
            except ValueError:
                raise BadLayer("is not a tar archive, or is damaged") from None
            for _ in self.content():
                pass
            self._read(-entry.size % _BLOCK)
        # Digests are checked at the very end.
        for _ in self._chunks:
            pass

    def _extension(self, entry: Entry) -> dict[bytes, bytes]:
        if entry.size > _MAX_EXTENSION:
            raise ValueError("too large")
        data = b"".join(self.content())
        if entry.kind != "x":
            return {b"path" if entry.kind == "L" else b"linkpath": data}
        fields = _pax_fields(data)
        if any(name.startswith(b"GNU.sparse.") for name in fields):
            raise BadLayer("has a sparse file, which is not supported")
        return {name: fields[name] for name in (b"path", b"linkpath", b"size", b"mtime") if name in fields}

    @staticmethod
    def _parse(header: bytes, extended: dict[bytes, bytes]) -> Entry:
        if len(header) < _BLOCK or _number(header[148:156]) != sum(header) - sum(header[148:156]) + 256:
            raise ValueError("a wrong checksum")
        name, kind = _text(header[:100]), chr(header[156])
        size, mtime = _number(header[124:136]), float(_number(header[136:148]))
        target = _text(header[157:257])
        if header[345] and header[257:263] == b"ustar\0":
            name = f"{_text(header[345:500])}/{name}"
        if extended and kind not in "xgLK":
            name = _text(extended.get(b"path", b"")) or name
            target = _text(extended.get(b"linkpath", b"")) or target
            size, mtime = int(extended.get(b"size") or size), float(extended.get(b"mtime") or mtime)
        if kind in "\x0007":
            kind = DIRECTORY if name.endswith("/") else FILE
        if kind in "123456":
            size = 0
        elif kind not in "0xgLK":
            raise BadLayer(f"has an entry of a kind that is not supported ({kind!a}): {name!a}")
        if size < 0:
            raise ValueError("a negative size")
        return Entry(name, kind, _number(header[100:108]), size, mtime if 0 <= mtime < 2**33 else 0, target)
