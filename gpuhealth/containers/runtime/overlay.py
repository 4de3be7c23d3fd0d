"""Layers as one tree: by the kernel's overlayfs, else by fuse-overlayfs."""

from __future__ import annotations

import os
import time

from gpuhealth.containers.lean import Obstacle, find_program
from gpuhealth.containers.runtime import files, kernel

_MOST_LAYERS, _SIGKILL, _FUSE_SECONDS = 500, 9, 10


class Refused(Obstacle):
    """Neither way works here."""


def enter_stage(path: str) -> None:
    """A scratch directory that ends with this mount namespace."""
    kernel.mount("tmpfs", path, "tmpfs", kernel.NOSUID, "mode=755")
    os.chdir(path)
    os.mkdir("empty")


def _short_name(path: str) -> str:
    """A link in the stage. A mount's options must fit in one page, and cannot hold a comma or colon."""
    name = f"{len(os.listdir()):x}"
    os.symlink(path, name)
    return name


def mount(layers: list[str], target: str, changes: str = "", volatile: bool = False) -> bool:
    """From within the stage. `changes` holds `upper` and `work`. Returns whether it took FUSE."""
    if len(layers) > _MOST_LAYERS:
        raise Obstacle(f"The image has too many layers: overlayfs takes {_MOST_LAYERS}, ours included.")
    # With no upper layer, overlayfs wants two lower ones.
    lower = [*map(_short_name, reversed(layers)), *["empty"] * (len(layers) < 2)]
    options = "lowerdir=" + ":".join(lower)
    if changes:
        files.remove_tree(f"{changes}/work")  # after a volatile mount, it would refuse the next
        for name in ("upper", "work"):
            os.makedirs(f"{changes}/{name}", 0o755, exist_ok=True)
        place = _short_name(changes)
        options += f",upperdir={place}/upper,workdir={place}/work"
    try:
        extra = ",userxattr" + ",volatile" * bool(changes and volatile)
        kernel.mount("overlay", target, "overlay", 0 if changes else kernel.READ_ONLY, options + extra)
    except OSError as error:
        if not _mount_with_fuse(options, target):
            raise Refused(
                f"The kernel refuses overlayfs to this user ({error.strerror}), and fuse-overlayfs "
                "is missing or fails. It takes Linux 5.11, and a store on a file system such as ext4 or XFS."
            ) from None
        return True
    return False


def _mount_with_fuse(options: str, target: str) -> bool:
    if not (program := find_program("fuse-overlayfs")):
        return False
    before = os.stat(target).st_dev
    if not (pid := os.fork()):
        try:
            kernel.signal_at_parent_death(_SIGKILL)
            kernel.keep_capabilities()
            null = os.open(os.devnull, os.O_RDWR)
            for stream in range(3):
                os.dup2(null, stream)
            os.execv(program, [program, "-f", "-o", options, target])
        finally:
            os._exit(1)
    deadline = time.monotonic() + _FUSE_SECONDS
    while not os.waitpid(pid, os.WNOHANG)[0]:
        if os.stat(target).st_dev != before:
            return True
        if time.monotonic() > deadline:
            os.kill(pid, _SIGKILL)
        time.sleep(0.002)
    return False
