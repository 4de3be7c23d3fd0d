"""The blob cache on a shared file system. Any user may write there, so nothing in it is believed.

Public blobs are in the top directory. Each user has a closed one for blobs that needed a login, and for those
whose public name or room is taken by other users' files. A cache that does not work is passed over.
"""

import errno
import os
import secrets
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from io import FileIO

from gpuhealth.containers.registry.download import Stream, verified
from gpuhealth.containers.registry.lease import CREATE_FLAGS, READ_FLAGS, STALE_SECONDS, Lease
from gpuhealth.containers.registry.manifests import Descriptor
from gpuhealth.containers.registry.room import make_room
from gpuhealth.core.errors import CannotRunError

_CHUNK_BYTES = 4 * 2**20
# We do not wait for a holder that is slower than this.
_SLOWEST_BYTES_PER_SECOND = 2 * 2**20
# When holders keep leaving no blob, as on a full disk, the nodes must not go on fetching one at a time.
_HOLDERS_TO_WAIT_FOR = 2
_USERS_PART = 5


def through_cache(
    path: str, limit: int, blob: Descriptor, fetch: Callable[[], Stream], is_public: Callable[[], bool]
) -> Stream:
    """`fetch` gives verified bytes from the registry."""
    with ExitStack() as cleanup:
        shelves = _open_shelves(path, limit, blob, cleanup)
        file = next(filter(None, (shelf.open_if_whole() for shelf in shelves)), None)
        if not file:
            for shelf in shelves:
                if shelf.is_shared and not is_public():
                    continue
                try:
                    file = shelf.wait_or_claim()
                except OSError:
                    continue
                if not file:
                    yield from shelf.keep(cleanup.enter_context(closing(fetch())), is_public)
                    return
                break
        yield from _read(_or_else(cleanup.enter_context(file), fetch), blob) if file else fetch()


def _open_shelves(path: str, limit: int, blob: Descriptor, cleanup: ExitStack) -> list["_Shelf"]:
    shelves: list[_Shelf] = []

    def add(directory: int, is_shared: bool) -> None:
        shelves.append(_Shelf(directory, blob, is_shared, limit if is_shared else limit // _USERS_PART))
        cleanup.callback(shelves[-1].close)

    with suppress(OSError):
        with suppress(FileExistsError):
            os.mkdir(path)
            os.chmod(path, 0o1777)
        top = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        add(top, is_shared=True)
        name = f"user-{os.geteuid()}"
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=top)
        own = os.open(name, READ_FLAGS | os.O_DIRECTORY, dir_fd=top)
        found = os.fstat(own)
        if found.st_uid == os.geteuid() and not found.st_mode & 0o077:
            add(own, is_shared=False)
        else:
            os.close(own)
    return shelves


class _Shelf:
    """One blob's place in one directory."""

    def __init__(self, directory: int, blob: Descriptor, is_shared: bool, limit: int) -> None:
        self.is_shared = is_shared
        self._limit = limit
        self._directory = directory
        self._blob = blob
        self._name = blob.digest.replace(":", "-")
        self._lease = Lease(directory, f"{self._name}.lock")
        self._aside = f"{self._name}.{secrets.token_hex(8)}.partial"
        self._reserved: int | None = None

    def close(self) -> None:
        self._give_up()
        os.close(self._directory)

    def _give_up(self) -> None:
        if self._reserved is not None:
            self._discard(self._aside)
            with suppress(OSError):
                os.close(self._reserved)
            self._reserved = None
        self._lease.release()

    def open_if_whole(self) -> FileIO | None:
        """Reads it through once, since bytes that a caller has been given cannot be taken back."""
        with ExitStack() as cleanup:
            try:
                descriptor = os.open(self._name, READ_FLAGS, dir_fd=self._directory)
                cleanup.callback(os.close, descriptor)
                file = FileIO(descriptor, closefd=False)
            except OSError:
                return None
            with suppress(OSError, CannotRunError):
                found = os.fstat(descriptor)
                if stat.S_ISREG(found.st_mode) and found.st_size == self._blob.size:
                    for _ in _read(_pieces(file), self._blob):
                        pass
                    file.seek(0)
                    with suppress(OSError):  # Another's has only its access time to show that it is used.
                        os.utime(descriptor)
                    return FileIO(os.dup(descriptor))
        self._discard(self._name)
        return None

    def wait_or_claim(self) -> FileIO | None:
        """The blob if another has fetched it, or None if that falls to us. Raises OSError if it cannot."""
        deadline = time.monotonic() + 3 * STALE_SECONDS + self._blob.size / _SLOWEST_BYTES_PER_SECOND
        for _ in range(_HOLDERS_TO_WAIT_FOR + 1):
            self._lease.acquire(deadline - time.monotonic())
            # NFS remembers that a name was missing until it sees the directory change. Opening makes it look.
            os.close(os.open(".", os.O_RDONLY, dir_fd=self._directory))
            if file := self.open_if_whole():
                self._lease.release()
                return file
            if self._lease.is_held:
                self._make_way()
                return None
        raise TimeoutError

    def _make_way(self) -> None:
        try:
            with suppress(FileNotFoundError):
                os.unlink(self._name, dir_fd=self._directory)
            for name in os.listdir(self._directory):
                if name.startswith(self._name) and name.endswith(".partial"):
                    self._discard(name)
            self._reserved = os.open(self._aside, CREATE_FLAGS, 0o600, dir_fd=self._directory)
            os.ftruncate(self._reserved, self._blob.size)
            if not make_room(self._directory, self._limit):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            self._give_up()
            raise

    def keep(self, pieces: Stream, is_public: Callable[[], bool]) -> Stream:
        """Passes the pieces on, and keeps a copy for as long as the disk takes it."""
        try:
            yield from self._copy(pieces, is_public)
        finally:
            self._give_up()
        yield from pieces

    def _copy(self, pieces: Stream, is_public: Callable[[], bool]) -> Iterator[bytes]:
        """Stops early if the disk fails."""
        owed = b""
        assert self._reserved is not None
        with suppress(OSError), open(os.dup(self._reserved), "wb") as file:
            for owed in pieces:
                file.write(owed)
                if file.tell() < self._blob.size:
                    yield owed
                    owed = b""
            # Asked again, since the download itself may have been the first to need a login.
            if self.is_shared and is_public():
                os.fchmod(file.fileno(), 0o644)
            file.close()
            os.rename(self._aside, self._name, src_dir_fd=self._directory, dst_dir_fd=self._directory)
        self._lease.release()
        if owed:
            yield owed

    def _discard(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(name, dir_fd=self._directory)


def _pieces(file: FileIO) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def _or_else(file: FileIO, fetch: Callable[[], Stream]) -> Iterator[bytes]:
    """On NFS, a file that another node evicts fails under its reader. The registry then gives the rest."""
    given = 0
    with suppress(OSError):
        for piece in _pieces(file):
            given += len(piece)
            yield piece
        return
    with closing(fetch()) as fetched:
        for piece in fetched:
            if rest := piece[max(given, 0) :]:
                yield rest
            given -= len(piece)


def _read(pieces: Iterator[bytes], blob: Descriptor) -> Stream:
    return verified(pieces, blob, "the shared cache")
