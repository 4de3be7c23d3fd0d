"""Recognises an image file by its content."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from gpuhealth.containers.archives import bundle, squashfs
from gpuhealth.containers.store import BadLayer, streams
from gpuhealth.containers.store.area import Area
from gpuhealth.containers.store.contents import Contents, details_of
from gpuhealth.containers.store.disk import size_text
from gpuhealth.core.errors import UsageError
from gpuhealth.core.text import printable


def head_of(path: str) -> bytes:
    """Its first bytes, or none for a directory. Raises UsageError."""
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            return b""
        if not stat.S_ISREG(mode):
            raise UsageError(f"{printable(path)} is not a regular file.")
        with open(path, "rb") as file:
            return file.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read {printable(path)}: {error.strerror}.") from None


def stand_in_digest(path: str, identity: str) -> str:
    """For a file that is known by its identity, since hashing it would take as long as unpacking it."""
    return "sha256:" + hashlib.sha256(os.fsencode(f"{path} {identity}")).hexdigest()


def _decompress(path: str, copy: str, limit: int) -> None:
    with open(copy, "wb") as file:
        for chunk in streams.in_thread(streams.decompressed(streams.read_file(path))):
            if file.tell() + len(chunk) > limit:
                raise BadLayer(f"unpacks to more than {size_text(limit)} (containers.max_unpacked)")
            file.write(chunk)


@contextmanager
def opened(path: str, identity: str, area: Area, limit: int, take_first: bool) -> Iterator[Contents]:
    head = head_of(path)
    try:
        if head == squashfs.MAGIC:
            digest = stand_in_digest(path, identity)
            yield Contents([squashfs.blob(path, digest)], details_of(path, digest, "sqsh", {}))
        elif head.startswith((streams.GZIP, streams.ZSTD)):
            # The manifest comes last, so the archive cannot be used as it streams by.
            with area.scratch() as copy:
                _decompress(path, copy, limit)
                yield bundle.contents(copy, path, take_first)
        else:
            yield bundle.contents(path, path, take_first)
    except BadLayer as problem:
        raise UsageError(printable(f"{path} {problem}.")) from None
