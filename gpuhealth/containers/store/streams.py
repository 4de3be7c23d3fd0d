"""Streams of bytes: reading, hashing and decompressing them, each step in its own thread if need be."""

import fcntl
import hashlib
import itertools
import os
import queue
import shutil
import subprocess
import threading
import zlib
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from subprocess import DEVNULL, PIPE
from typing import IO

from gpuhealth.containers.lean import SYSTEM_PATH
from gpuhealth.containers.store import BadLayer

Chunks = Generator[bytes, None, None]
CHUNK = 2**20
GZIP, ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_QUEUED_CHUNKS = 8


def read_file(path: str, offset: int = 0, size: int | None = None) -> Chunks:
    with open(path, "rb", buffering=0) as file:
        left = os.fstat(file.fileno()).st_size if size is None else size
        file.seek(offset)
        while chunk := file.read(min(CHUNK, left)):
            left -= len(chunk)
            yield chunk


def verified(chunks: Iterable[bytes], digest: str | None, what: str) -> Chunks:
    if digest is None:
        yield from chunks
        return
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk
    if (found := f"sha256:{hasher.hexdigest()}") != digest:
        raise BadLayer(f"has the wrong {what}: {found}, not {digest}")


def in_thread(chunks: Iterable[bytes]) -> Chunks:
    """Reads ahead. zlib, hashlib and sockets release the interpreter's lock, so the steps overlap."""
    ready: queue.Queue[bytes | BaseException | None] = queue.Queue(_QUEUED_CHUNKS)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                if abandoned.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)
        finally:
            if isinstance(chunks, Generator):
                chunks.close()

    threading.Thread(target=produce, daemon=True).start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        abandoned.set()
        while not ready.empty():
            ready.get()


def _gunzip(chunks: Iterator[bytes]) -> Chunks:
    inflater = zlib.decompressobj(31)
    try:
        for chunk in chunks:
            while chunk:
                if inflater.eof:
                    # Another member follows, or padding.
                    if not (chunk := chunk.lstrip(b"\0")):
                        break
                    inflater = zlib.decompressobj(31)
                yield inflater.decompress(chunk, 4 * CHUNK)
                chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        yield inflater.flush()
    except zlib.error as error:
        raise BadLayer(f"is damaged ({error})") from None
    if not inflater.eof:
        raise BadLayer("is cut short")


def _gunzip_with(program: str, chunks: Iterator[bytes]) -> Chunks:
    """For igzip, which is about three times as fast as zlib."""
    child = subprocess.Popen([program, "-dc"], stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env={})
    assert child.stdin and child.stdout
    with suppress(OSError):  # Users have a quota of pipe memory.
        fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, CHUNK)

    def feed(pipe: IO[bytes]) -> None:
        with suppress(BrokenPipeError), pipe:
            pipe.writelines(chunks)

    with ThreadPoolExecutor(1) as pool:
        fed = pool.submit(feed, child.stdin)
        try:
            while chunk := child.stdout.read(CHUNK):
                yield chunk
            status = child.wait()
        finally:
            child.kill()
            child.wait()
            child.stdout.close()
    fed.result()
    if status:
        raise BadLayer(f"is damaged or cut short (igzip ended with status {status})")


class _Readable:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)

    def read(self, _size: int) -> bytes:
        return next(self._chunks, b"")


def _unzstd(chunks: Iterator[bytes]) -> Chunks:
    import zstandard

    try:
        reader = zstandard.ZstdDecompressor().stream_reader(
            _Readable(chunks),  # type: ignore[arg-type]
            read_across_frames=True,
        )
        while chunk := reader.read(CHUNK):
            yield chunk
    except zstandard.ZstdError as error:
        raise BadLayer(f"is damaged ({error})") from None


def decompressed(chunks: Chunks) -> Chunks:
    """By content, since media types are often wrong. No chunk is large, whatever the compression ratio."""
    with closing(chunks):
        head = b""
        while len(head) < len(ZSTD) and (chunk := next(chunks, None)) is not None:
            head += chunk
        whole = itertools.chain([head], chunks)
        skippable_frame = head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5
        if head.startswith(GZIP):
            igzip = shutil.which("igzip", path=SYSTEM_PATH)
            yield from _gunzip_with(igzip, whole) if igzip else _gunzip(whole)
        elif head.startswith(ZSTD) or skippable_frame:
            yield from _unzstd(whole)
        else:
            yield from whole
