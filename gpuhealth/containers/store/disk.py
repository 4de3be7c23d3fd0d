"""The file system under the store: whether it will do, its errors, and removing trees from it."""

import ctypes
import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.text import printable

MOUNT_TABLE = "/proc/self/mounts"
_REMOTE = re.compile(r"nfs4?|lustre|gpfs|beegfs|ceph|cifs|smb3|wekafs|panfs|pvfs2|afs|9p|virtiofs|fuse\..*")


def size_text(size: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 2**10:,.1f} KiB"


def _beyond(directory: str, share: float, most: int) -> int:
    """The free bytes beyond that share of the disk. It may be negative."""
    found = os.statvfs(directory)
    if not found.f_blocks:  # a tmpfs with no limit
        return 2**62
    return found.f_bavail * found.f_frsize - min(int(found.f_blocks * found.f_frsize * share), most)


def free_bytes(directory: str) -> int:
    """What layers may take. The rest is left to Slurm's spool and the logs, or a pull could stop the node."""
    return _beyond(directory, 0.05, 10 * 2**30)


def is_crowded(directory: str) -> bool:
    """Whether the next large image may not fit."""
    return _beyond(directory, 0.2, 100 * 2**30) < 0


def sync(directory: str) -> None:
    """Its whole file system, which is far quicker than each file, and cannot wait on another's server."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), directory)
    finally:
        os.close(descriptor)


def _file_system(directory: str) -> str:
    """Its type, such as ext4. Empty where that is not known."""
    path, nearest, kind = os.path.realpath(directory) + "/", "", ""
    try:
        with open(MOUNT_TABLE, errors="surrogateescape") as table:
            mounts = [line.split(" ")[1:3] for line in table]
    except OSError:
        return ""
    for escaped, mounted in mounts:
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped).rstrip("/") + "/"
        if path.startswith(point) and len(point) >= len(nearest):
            nearest, kind = point, mounted
    return kind


def unfit_file_system(directory: str) -> str:
    """Its type, if that cannot hold layers."""
    return kind if _REMOTE.fullmatch(kind := _file_system(directory)) else ""


def require_local(directory: str) -> None:
    if kind := unfit_file_system(directory):
        raise CannotRunError(
            f"The layer store {directory} is on {kind}, which cannot hold overlayfs's whiteouts and "
            "attributes. Set containers.store to a local disk. To share downloads, use containers.cache."
        )


@contextmanager
def explained(directory: str) -> Iterator[None]:
    """Turns the system's errors into ours."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise CannotRunError(
                f"There is no space left in {directory}. Free some, as with 'gpuhealth container prune'."
            ) from None
        advice = ""
        if error.errno == errno.EOPNOTSUPP:
            advice = " The store needs user attributes, as on ext4, XFS, or tmpfs from Linux 6.6."
        where = printable(str(error.filename or directory))[:300]
        raise CannotRunError(f"Cannot use {where}: {error.strerror or error}.{advice}") from None


def remove_tree(path: str) -> None:
    """Whatever is there, if anything, however deep or read-only. Only for trees that others cannot change."""
    try:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
    except FileNotFoundError:
        return
    directories = [path]
    for directory in directories:
        os.chmod(directory, 0o700)
        for entry in list(os.scandir(directory)):
            if entry.is_dir(follow_symlinks=False):
                directories.append(entry.path)
            else:
                os.unlink(entry.path)
    for directory in reversed(directories):
        os.rmdir(directory)
