"""Keeps the book through kills, full disks and damage. Any call may block, as its disk may.

The database has a copy beside it, which is written first. The copy is what other users read, and what
restores a damaged database. What the disk will not take waits in the run directory.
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
from gpuhealth.store import encoding
from gpuhealth.store.book import Book, Change, merge
from gpuhealth.store.encoding import Damaged, LaterFormat

_LOCK_SECONDS = 3


@dataclass(frozen=True)
class Damage:
    cause: str
    restored: bool  # from the copy, whole
    kept_as: str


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


def may_write() -> bool:
    """False for a user who is only a reader here, and on a file system that was always read-only."""
    place = directory().absolute()
    nearest = next(each for each in (place, *place.parents) if os.path.exists(each))
    # A disk that turned read-only under our own store is a problem, and a write will say so.
    return os.access(nearest, os.W_OK) or (
        os.path.exists(database_path()) and database_path().stat().st_uid == os.geteuid()
    )


def _unsaved_path(roots: bool = False) -> Path:
    """Root's is where users can read it."""
    name = f"unsaved-{encoding.checksum(os.fsencode(directory().absolute()).hex()):08x}.json"
    return (run_directory() if roots or os.geteuid() == 0 else private_run_directory()) / name


def keep_unsaved(book: Book) -> None:
    """It does not touch the store's disk."""
    with contextlib.suppress(OSError, CannotRunError):
        make_readable_directory(_unsaved_path().parent)
        write_aside_and_rename(
            _unsaved_path(), encoding.to_bytes(merge(_salvage(_unsaved_path) or Book(), book))
        )


def make_readable_directory(place: Path) -> None:
    if not place.is_dir():
        place.mkdir(parents=True, exist_ok=True)
        place.chmod(0o755)  # whatever the umask


def _read_file(path: Path) -> Book | None:
    try:
        return encoding.from_bytes(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None


def _salvage(path: Callable[[], Path]) -> Book | None:
    with contextlib.suppress(Damaged, LaterFormat, OSError, CannotRunError):
        return _read_file(path())
    return None


def read_copy() -> Outcome:
    """For a user who may not write. It takes no lock."""
    unsaved = _salvage(lambda: _unsaved_path(roots=True)) or Book()
    try:
        book = _read_file(copy_path())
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
def _locked() -> Iterator[bool]:
    """Yields whether a store has ever been made here, which the lock's own size remembers."""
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
        was_made = os.fstat(descriptor).st_size > 0
        yield was_made
        if not was_made:
            os.ftruncate(descriptor, 1)
    finally:
        os.close(descriptor)


def _write_copy(book: Book, durable: bool = True) -> None:
    for left_by_a_kill in directory().glob(f".{copy_path().name}.*"):
        left_by_a_kill.unlink()
    write_aside_and_rename(copy_path(), encoding.to_bytes(book), durable)


def _commit(change: Change, copy: Book | None, *more: Book | None) -> Book:
    from gpuhealth.store import database  # the agent opens it only in a child, and need not carry SQLite

    with database.transaction(database_path()) as store:
        stored = merge(database.read(store))
        book = merge(change(merge(stored, *filter(None, (copy, *more)))))
        # Marks alone are not worth a wait for the disk. Old ones only make a reader go over old ground.
        matters = replace(book, marks=stored.marks) != stored
        if book != copy:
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


def _update_locked(change: Change, report: Callable[[Damage], Book], was_made: bool) -> Book:
    copy, unsaved = _salvage(copy_path), _salvage(_unsaved_path)
    try:
        has_database = os.path.exists(database_path()) and database_path().stat().st_size > 0
        if copy is None and not has_database and (was_made or os.path.exists(copy_path())):
            raise Damaged("it is empty or gone, and so is its copy")
        book = _commit(change, copy, unsaved)
    except (Damaged, LaterFormat) as damage:
        if isinstance(damage, LaterFormat) and copy is None:  # a later release writes its copy first
            raise
        book = _commit(change, _set_aside(copy or Book(), str(damage), copy is not None, report), unsaved)
    if unsaved:
        _unsaved_path().unlink(missing_ok=True)
    return book


def update(change: Change, report: Callable[[Damage], Book]) -> Outcome:
    """Stores what `change` makes of the book. `report` gives the records that tell of a damaged store."""
    try:
        if not os.path.exists(directory()) and change(Book()) == Book() and not _salvage(_unsaved_path):
            return Outcome(Book())
        with _locked() as was_made:
            return Outcome(_update_locked(change, report, was_made))
    except (OSError, Damaged, LaterFormat) as error:
        book = merge(change(merge(*filter(None, map(_salvage, (copy_path, _unsaved_path))))))
        keep_unsaved(book)
        return Outcome(book, _problem(database_path(), error))
