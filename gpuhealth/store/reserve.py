"""Disk space that is set aside, so that a failure found while the disk is full outlasts a reboot.

The file is overwritten in place, which takes no new space. It holds its content twice, so that a power cut
during a write leaves one half whole.
"""

import contextlib
import os
import zlib
from pathlib import Path

from gpuhealth.store import encoding
from gpuhealth.store.book import Book, merge
from gpuhealth.store.encoding import Damaged, LaterFormat

_HALF_BYTES = 2**14


def read(path: Path) -> Book:
    try:
        data = path.read_bytes()
    except OSError:
        return Book()
    books = []
    for half in (data[:_HALF_BYTES], data[_HALF_BYTES:]):
        with contextlib.suppress(zlib.error, Damaged, LaterFormat):
            books.append(encoding.from_bytes(zlib.decompressobj().decompress(half)))
    return merge(*books)


def write(path: Path, book: Book) -> bool:
    """Returns whether it is on the disk. An empty book makes the file, or empties it."""
    half = zlib.compress(encoding.to_bytes(book)).ljust(_HALF_BYTES, b"\0")
    if len(half) > _HALF_BYTES:
        return False
    try:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b") as file:
            if file.read() != half * 2:
                file.seek(0)
                for _ in range(2):
                    file.write(half)
                    file.flush()
                    os.fsync(file.fileno())
    except OSError:
        return False
    return True
