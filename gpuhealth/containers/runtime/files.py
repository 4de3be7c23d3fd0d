"""Files and directories that several starts may reach at once."""

from __future__ import annotations

import errno
import fcntl
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def read(path: str) -> bytes:
    """Empty if there is no such file."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return b""


def replace(path: str, content: bytes, durable: bool = False) -> None:
    aside = f"{path}.{token()}"
    try:
        with open(os.open(aside, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.rename(aside, path)
    except OSError:
        remove_tree(aside)
        raise


def listing(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except (FileNotFoundError, NotADirectoryError):
        return []


def token() -> str:
    return os.urandom(6).hex()


def lock_directory(path: str) -> int:
    """Makes it if need be. Whoever held the lock before may have removed it, hence the loop."""
    while True:
        os.makedirs(path, 0o700, exist_ok=True)
        try:
            descriptor = os.open(path, DIRECTORY)
        except FileNotFoundError:
            continue
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if os.path.exists(path) and os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return descriptor
        os.close(descriptor)


def claim_if_unlocked(path: str, parent: int | None = None) -> int | None:
    """A shared lock, so that those who only ask never look like an owner. None if it is held or gone."""
    try:
        descriptor = os.open(path, DIRECTORY, dir_fd=parent)
    except OSError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def remove_tree(name: str, parent: int | None = None, go_on: Callable[[], bool] = lambda: True) -> None:
    """Removes what it can, whatever the modes, while `go_on` holds. Follows no link."""
    try:
        try:
            os.unlink(name, dir_fd=parent)
            return
        except OSError as error:
            if error.errno != errno.EISDIR:
                return
        os.chmod(name, 0o700, dir_fd=parent)
        descriptor = os.open(name, DIRECTORY, dir_fd=parent)
        try:
            for child in os.listdir(descriptor):
                if not go_on():
                    return
                remove_tree(child, descriptor, go_on)
        finally:
            os.close(descriptor)
        os.rmdir(name, dir_fd=parent)
    except (OSError, RecursionError):
        pass  # a later sweep tries again
