"""enroot's .sqsh files, each unpacked by unsquashfs as one layer."""

import errno
import os
import re
import shutil
import stat
import subprocess
from collections.abc import Callable
from functools import partial

from gpuhealth.containers.lean import SYSTEM_PATH
from gpuhealth.containers.store import BadLayer
from gpuhealth.containers.store.build import Blob
from gpuhealth.containers.store.merged import link_in, resolve, sources
from gpuhealth.containers.store.unpack import Unpacked, safe_mode
from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.text import decode

MAGIC = b"hsqs"
_MAX_ENVIRONMENT = 2**20
_VARIABLE = re.compile(r"^[ \t]*(?:export[ \t]+)?([A-Za-z_][A-Za-z0-9_]*)=(.*)$", re.MULTILINE)
_FILE_SIZE = re.compile(rb"^-\S{9} \S+ +(\d+) ", re.MULTILINE)
_ABOUT_DEVICES = re.compile("(character|block) device")


def _unsquashfs(*arguments: str) -> bytes:
    if (program := shutil.which("unsquashfs", path=SYSTEM_PATH)) is None:
        raise CannotRunError("A .sqsh image needs unsquashfs: install squashfs-tools on this node.")
    done = subprocess.run(
        [program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, env={}, umask=0
    )
    complaints = list(filter(None, done.stderr.decode(errors="replace").splitlines()))
    # A user cannot make devices, and the container gets the host's.
    problems = [line for line in complaints if not _ABOUT_DEVICES.search(line)]
    if any("No space left" in line or "quota exceeded" in line for line in problems):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if done.returncode and (problems or not complaints or done.returncode < 0):
        reason = problems[0][:200] if problems else f"status {done.returncode}"
        raise BadLayer(f"cannot be read by unsquashfs ({reason})")
    return done.stdout


def _make_safe(root: str, shared: bool) -> None:
    os.chmod(root, 0o755)
    directories = [root]
    while directories:
        for entry in list(os.scandir(directories.pop())):
            found = entry.stat(follow_symlinks=False)
            mode = found.st_mode
            if stat.S_ISCHR(mode) or stat.S_ISBLK(mode) or stat.S_ISSOCK(mode):
                os.unlink(entry.path)
                continue
            if found.st_uid != os.geteuid():  # For root, unsquashfs restores the owners.
                os.lchown(entry.path, os.geteuid(), os.getegid())
            if stat.S_ISDIR(mode):
                directories.append(entry.path)
            if not stat.S_ISLNK(mode):
                os.chmod(entry.path, safe_mode(mode, stat.S_ISDIR(mode), shared))


def _extract(path: str, root: str, shared: bool, spend: Callable[[int], None]) -> Unpacked:
    size = sum(map(int, _FILE_SIZE.findall(_unsquashfs("-lls", path))))
    spend(size)
    _unsquashfs("-no-progress", "-no-xattrs", "-dest", root, path)
    if os.path.islink(root) or not os.path.isdir(root):
        raise BadLayer("has no root directory")
    _make_safe(root, shared)
    return Unpacked(root, size)


def blob(path: str, digest: str) -> Blob:
    return Blob(digest, os.stat(path).st_size, read=tuple, extract=partial(_extract, path))


def environment(root: str) -> list[str]:
    """The variables in the image's /etc/environment, where enroot keeps them."""
    try:
        holders = sources([root], resolve("etc/environment", partial(link_in, [root])))
    except BadLayer:
        return []
    if not holders or not stat.S_ISREG(holders[0][1].st_mode):
        return []
    with open(holders[0][0], "rb") as file:
        text = decode(file.read(_MAX_ENVIRONMENT))
    return [f"{name}={_unquoted(value.rstrip())}" for name, value in _VARIABLE.findall(text)]


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
