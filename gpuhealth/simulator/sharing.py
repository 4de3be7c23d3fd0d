"""Opens root's simulated node to other users, as a real node is, so that their jobs can be rehearsed."""

import os
import shutil
from pathlib import Path

_WRITTEN_BY_USERS = ("root/dev/kfd", "root/dev/dri/*", "root/dev/nvidia*", "compute/activity")


def open_to_users(directory: Path) -> None:
    # The libraries are links into root's cache. Where a copy could not be loaded, they stay so.
    if not os.statvfs(directory).f_flag & os.ST_NOEXEC:
        for link in [each for each in (directory / "lib").iterdir() if each.is_symlink()]:
            built = link.resolve()
            if not (copy := link.with_name(built.name)).exists():
                shutil.copyfile(built, copy)
            link.unlink()
            link.symlink_to(copy.name)
    for path in (each for pattern in _WRITTEN_BY_USERS for each in directory.glob(pattern)):
        if path.is_file():
            path.chmod(0o666)
    directory.chmod(0o755)
