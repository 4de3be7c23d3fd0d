"""Opens root's simulated node to other users, as a real node is, so that their jobs can be rehearsed."""

from pathlib import Path

_WRITTEN_BY_USERS = ("root/dev/kfd", "root/dev/dri/*", "root/dev/nvidia*", "compute/activity")


def open_to_users(directory: Path) -> None:
    for path in (each for pattern in _WRITTEN_BY_USERS for each in directory.glob(pattern)):
        if path.is_file():
            path.chmod(0o666)
    directory.chmod(0o755)
