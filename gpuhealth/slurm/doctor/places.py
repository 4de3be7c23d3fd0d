"""Whether a path is a safe place for what Slurm runs: who can change it, and what it is mounted on."""

import os
from pathlib import Path

from gpuhealth.core.paths import open_to_others, others_can_write
from gpuhealth.devices.host.mounts import Mount, parse_mountinfo

_MOUNT_TABLE = Path("/proc/self/mountinfo")  # our own, in which the paths were found


def weak_spot(*paths: str) -> str | None:
    """What lets someone other than root change one: itself, a directory above it, or something inside it."""
    for path in paths:
        inside = Path(os.path.realpath(path)).rglob("*") if os.path.isdir(path) else ()
        if part := open_to_others(Path(path)) or next(
            (x for x in inside if os.path.exists(x) and others_can_write(x)), None
        ):
            return str(part)
    return None


def network_mount(path: Path) -> Mount | None:
    """The mount that holds it, if that is a network's. Links are not followed."""
    table = {each.point: each for each in parse_mountinfo(os.fsdecode(_MOUNT_TABLE.read_bytes()))}
    mount = next((table[str(each)] for each in (path, *path.parents) if str(each) in table), None)
    return mount if mount and mount.is_network else None
