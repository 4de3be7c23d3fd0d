"""Which directories of the store can be trusted. Part of the warm start, so it imports almost nothing.

STORE/user-UID/v1 is one user's area and STORE/shared/v1 is root's, for all to read. An area holds
layers/KEY/{root,facts,lock,checked,canary}, the records in names/ and kept/, and unfinished work in work/.
"""

from __future__ import annotations

import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A release that changes the layout takes the next name, so that two releases can share a node.
FORMAT = "v1"
# Only root can make the first. The second is open to cleaners, and Slurm may give each job its own.
DEFAULT_STORE, TEMPORARY_STORE = "/var/lib/gpuhealth-containers", "/var/tmp/gpuhealth-containers"
_MAX_LINKS = 40


def cannot_run(message: str) -> Exception:
    from gpuhealth.core.errors import CannotRunError

    return CannotRunError(message)


def is_trusted(path: str) -> bool:
    """Whether the directory exists, and only root and the caller can change where its path leads."""
    uid, reached, links = os.geteuid(), "/", 0
    ahead = path.split("/")[::-1]
    while ahead:
        step = os.path.normpath(os.path.join(reached, ahead.pop()))
        try:
            found = os.lstat(step)
        except OSError:
            return False
        if found.st_uid not in (0, uid):
            return False
        if stat.S_ISLNK(found.st_mode) and links < _MAX_LINKS:
            target, links = os.readlink(step), links + 1
            ahead += target.split("/")[::-1]
            reached = "/" if target.startswith("/") else reached
            continue
        own_group = found.st_gid == 0 or (found.st_uid, found.st_gid) == (uid, os.getegid())
        open_to_others = found.st_mode & (0o002 if own_group else 0o022) and not found.st_mode & stat.S_ISVTX
        if open_to_others or not stat.S_ISDIR(found.st_mode):
            return False
        reached = step
    return True


def _owned(path: str, uid: int, forbidden_modes: int) -> bool:
    try:
        found = os.lstat(path)
    except OSError:
        return False
    ours = stat.S_ISDIR(found.st_mode) and found.st_uid == uid and not found.st_mode & forbidden_modes
    return ours and is_trusted(os.path.dirname(path))


def make_directory(path: str, mode: int) -> str:
    """Makes the directory and those above it. Returns why not, or an empty string."""
    parent = os.path.dirname(path)
    if not os.path.lexists(parent) and (problem := make_directory(parent, 0o755)):
        return problem
    if not is_trusted(parent):
        return f"another user can change {parent}"
    try:
        os.mkdir(path, mode)
        # Whatever the umask. Root's store is for everyone.
        os.chmod(path, mode)
    except FileExistsError:
        pass
    except OSError as error:
        return f"cannot make {path} ({error.strerror})"
    return ""


def stores(settings: dict[str, Any]) -> list[str]:
    """Where the store may be. A new user's directory goes in the first that will have it."""
    if settings["store"] != DEFAULT_STORE:
        return [settings["store"]]
    if not os.path.isdir(DEFAULT_STORE) and os.path.isdir(TEMPORARY_STORE):
        return [TEMPORARY_STORE]  # until root prepares the store, and so moves it
    return [DEFAULT_STORE, TEMPORARY_STORE]


def user_directory(settings: dict[str, Any]) -> str:
    """The caller's own 0700 directory. It lies beside the store where another user got there first."""
    uid, candidates = os.geteuid(), stores(settings)
    # Once in use, a directory stays in use: it holds named containers.
    for path in (*(f"{x}-{uid}" for x in candidates), *(f"{x}/user-{uid}" for x in candidates)):
        if _owned(path, uid, 0o077):
            return path
    for store in candidates:
        problem = make_directory(store, 0o1777 if uid == 0 else 0o755)
        for path in (f"{store}/user-{uid}", f"{store}-{uid}"):
            failure = make_directory(path, 0o700)
            if _owned(path, uid, 0o077):
                return path
            problem = problem or failure or f"{path} is not a directory of yours with mode 0700"
    raise cannot_run(
        f"The layer store cannot be used: {problem}. "
        "Ask root to make the store with mode 1777, or set containers.store to a local directory of yours."
    )


def own_area(settings: dict[str, Any]) -> str:
    return f"{user_directory(settings)}/{FORMAT}"


def shared_area(settings: dict[str, Any]) -> str | None:
    """None unless root made it."""
    return next((f"{x}/shared/{FORMAT}" for x in stores(settings) if _owned(f"{x}/shared", 0, 0o022)), None)
