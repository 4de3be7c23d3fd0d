"""Keeps the book through kills, full disks and damage. Any call may block, as its disk may.

The database has a copy beside it, which is written first and restores a damaged database. What the disk will
not take waits in the run directory, and its failures also in the reserve, since a reboot empties that
directory. Other users read the public part of the copy, and of what waits.
"""

import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.paths import private_run_directory, run_directory, write_aside_and_rename
from gpuhealth.store import encoding, reserve
from gpuhealth.store.book import Book, Change, merge
from gpuhealth.store.encoding import Damaged, LaterFormat
from gpuhealth.store.public_book import public_part

_LOCK_SECONDS = 3
# The lock's size is a note that even a full disk takes.
_MADE, _FAILURES_UNSAVED = 1, 2


@dataclass(frozen=True)
class Damage:
    cause: str
    restored: bool  # from the copy, whole
    kept_as: str  # empty if no file was set aside


@dataclass(frozen=True)
class Outcome:
    book: Book  # the best that is known, also after a problem
    problem: str = ""  # why it could not be read or written
    is_closed: bool = False  # to this user
    is_copy: bool = False  # this user may only read, so the change was not made


def directory() -> Path:
    return Path(os.environ.get("GPUHEALTH_STATE_DIR") or "/var/lib/gpuhealth")


def database_path() -> Path:
    return directory() / "state.sqlite3"


def copy_path() -> Path:
    return directory() / "findings.json"


def public_path(whole: Path) -> Path:
    return whole.with_suffix(".public.json")


def _reserve_path() -> Path:
    return directory() / "state.reserve"


def _is_writable() -> bool:
    place = directory().absolute()
    return os.access(next(each for each in (place, *place.parents) if os.path.exists(each)), os.W_OK)


def _is_the_hosts_root() -> bool:
    """Not a user whose container only calls them root."""
    try:
        return os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split()[:2] == ["0", "0"]
    except OSError:  # a kernel with no user namespaces
        return True


def may_write() -> bool:
    """False for a user who only reads here. For root and the store's owner, a failed write is a finding."""
    return (
        _is_the_hosts_root()
        or _is_writable()
        or (os.path.exists(database_path()) and database_path().stat().st_uid == os.geteuid())
    )


def _unsaved_path(roots: bool = False) -> Path:
    """Root's is where users can read it."""
    name = f"unsaved-{encoding.checksum(os.fsencode(directory().absolute()).hex()):08x}.json"
    return (run_directory() if roots or os.geteuid() == 0 else private_run_directory()) / name


def keep_unsaved(book: Book) -> None:
    """It does not touch the store's disk."""
    with contextlib.suppress(OSError, CannotRunError):
        make_readable_directory(_unsaved_path().parent)
        _write_file(_unsaved_path(), merge(_salvage(_unsaved_path) or Book(), book))


def make_readable_directory(place: Path) -> None:
    if not place.is_dir():
        place.mkdir(parents=True, exist_ok=True)
        place.chmod(0o755)  # whatever the umask


def _read_file(path: Path) -> Book | None:
    try:
        return encoding.from_bytes(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None


def _read_as_permitted(path: Path) -> Book | None:
    try:
        return _read_file(path)
    except PermissionError:
        return _read_file(public_path(path))


def _write_file(path: Path, book: Book, durable: bool = False) -> None:
    write_aside_and_rename(path, encoding.to_bytes(book), durable, mode=0o600)
    write_aside_and_rename(public_path(path), encoding.to_bytes(public_part(book)))


def _is_published(book: Book) -> bool:
    """Not after a kill or a power cut between the two writes, nor in an earlier release's store."""
    try:
        is_private = not copy_path().stat().st_mode & 0o077
        return is_private and public_path(copy_path()).read_bytes() == encoding.to_bytes(public_part(book))
    except OSError:
        return False


def _salvage(path: Callable[[], Path]) -> Book | None:
    with contextlib.suppress(Damaged, LaterFormat, OSError, CannotRunError):
        return _read_file(path())
    return None


def read_copy() -> Outcome:
    """For a user who may not write. It takes no lock."""
    unsaved = Book()
    with contextlib.suppress(Damaged, LaterFormat, OSError):
        unsaved = _read_as_permitted(_unsaved_path(roots=True)) or unsaved
    try:
        book = _read_as_permitted(copy_path())
        if book is None and os.path.exists(database_path()):
            raise Damaged("it is missing, until root next uses the store")
    except (Damaged, LaterFormat, OSError) as error:
        return Outcome(
            unsaved, _problem(copy_path(), error), isinstance(error, PermissionError), is_copy=True
        )
    return Outcome(merge(book or Book(), unsaved), is_copy=True)


def _problem(path: Path, error: Exception) -> str:
    return f"{getattr(error, 'filename', None) or path}: {getattr(error, 'strerror', None) or error}"


@contextlib.contextmanager
def _locked() -> Iterator[int]:
    make_readable_directory(directory())
    descriptor = os.open(directory() / "state.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise OSError(errno.EBUSY, "another process has held it for too long") from None
                time.sleep(0.01)
        yield descriptor
    finally:
        os.close(descriptor)


def _write_copy(book: Book, durable: bool = True) -> None:
    for left_by_a_kill in directory().glob(f".{copy_path().stem}.*"):
        left_by_a_kill.unlink()
    _write_file(copy_path(), book, durable)


def _commit(change: Change, copy: Book | None, *more: Book | None) -> Book:
    from gpuhealth.store import database  # the agent opens it only in a child, and need not carry SQLite

    with database.transaction(database_path()) as store:
        stored = merge(database.read(store))
        book = merge(change(merge(stored, *filter(None, (copy, *more)))))
        # Marks alone are not worth a wait for the disk. Old ones only make a reader go over old ground.
        matters = replace(book, marks=stored.marks) != stored
        if book != copy or not _is_published(book):
            _write_copy(book, durable=matters)
        if matters:
            database.write(store, book)
    return book


def _set_aside(book: Book, cause: str, restored: bool, report: Callable[[Damage], Book]) -> Book:
    """The report reaches the copy before the evidence moves, so that a kill cannot hide the loss."""
    aside = database_path().with_name(f"{database_path().name}.damaged-{time.time():.0f}")
    book = merge(book, report(Damage(cause, restored, str(aside))))
    _write_copy(book)
    for suffix in ("-journal", ""):
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{database_path()}{suffix}", f"{aside}{suffix}")
    return book


def _unsaved() -> Book:
    return merge(_salvage(_unsaved_path) or Book(), reserve.read(_reserve_path()))


def _keep_elsewhere(change: Change, lock: int | None = None) -> Book:
    """For when the store takes nothing. Returns the best that is known."""
    copy = _salvage(copy_path) or Book()
    keep_unsaved(book := merge(change(merge(copy, _unsaved()))))
    saved = {each.uid for each in copy.records if each.closed is None}
    failures = [
        x for x in book.records if x.finding.status != "warn" and x.closed is None and x.uid not in saved
    ]
    if failures and lock is not None and not reserve.write(_reserve_path(), Book(tuple(failures))):
        os.ftruncate(lock, _FAILURES_UNSAVED)
        os.fsync(lock)
    return book


def _update_locked(change: Change, report: Callable[[Damage], Book], lock: int) -> Book:
    copy, unsaved, note = _salvage(copy_path), _unsaved(), os.fstat(lock).st_size
    if note == _FAILURES_UNSAVED and _salvage(_unsaved_path) is None:
        unsaved = merge(unsaved, report(Damage("a failure was not saved before a reboot", False, "")))
        keep_unsaved(unsaved)
    try:
        has_database = os.path.exists(database_path()) and database_path().stat().st_size > 0
        if copy is None and not has_database and (note == _MADE or os.path.exists(copy_path())):
            raise Damaged("it is empty or gone, and so is its copy")
        book = _commit(change, copy, unsaved)
    except (Damaged, LaterFormat) as damage:
        if isinstance(damage, LaterFormat) and copy is None:  # a later release writes its copy first
            raise
        book = _commit(change, _set_aside(copy or Book(), str(damage), copy is not None, report), unsaved)
    if note != _MADE:
        os.ftruncate(lock, _MADE)
    with contextlib.suppress(OSError, CannotRunError):
        public_path(_unsaved_path()).unlink(missing_ok=True)
        _unsaved_path().unlink()
    reserve.write(_reserve_path(), Book())
    return book


def update(change: Change, report: Callable[[Damage], Book]) -> Outcome:
    """Stores what `change` makes of the book. `report` gives the records that tell of a damaged store."""
    try:
        if not os.path.exists(directory()) and _is_writable() and change(_unsaved()) == Book():
            return Outcome(Book())
        with _locked() as lock:
            try:
                return Outcome(_update_locked(change, report, lock))
            except (OSError, Damaged, LaterFormat) as error:
                return Outcome(_keep_elsewhere(change, lock), _problem(database_path(), error))
    except OSError as error:
        return Outcome(_keep_elsewhere(change), _problem(database_path(), error))
