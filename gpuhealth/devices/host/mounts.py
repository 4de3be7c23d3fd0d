"""The host's mount table, and which of its mounts are safe and worth asking."""

import contextlib
import os
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpuhealth.core.readings import Reading, unsupported
from gpuhealth.devices.host import files

_DISKS = frozenset({"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs"})
_NETWORK = frozenset(
    {"nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb3", "wekafs", "panfs", "virtiofs", "9p"}
)
_SHARED_TMPFS = ("/", "/tmp", "/dev/shm", "/run")
# These come and go with jobs, containers and logins.
_TRANSIENT = ("/run", "/media", "/tmp", "/var/lib/kubelet", "/var/lib/docker", "/var/lib/containers")
_POD_VOLUME = re.compile(r"/(?:kubernetes\.io[/~]|volume-subpaths/)")  # wherever the kubelet's root is
_MOST_MOUNTS = 64
_TABLE_BYTES = 2**24


class Mount(NamedTuple):
    point: str
    device: str  # major:minor
    kind: str
    source: str
    mounted_read_only: bool
    file_system_read_only: bool

    @property
    def is_disk(self) -> bool:
        return self.kind in _DISKS

    @property
    def is_network(self) -> bool:
        return self.kind in _NETWORK

    @property
    def turned_read_only(self) -> bool:
        """After an error the kernel marks the file system. A person marks the mount too."""
        can_turn = self.is_disk and self.kind != "zfs"  # there it is a property, and errors suspend the pool
        return can_turn and self.file_system_read_only and not self.mounted_read_only


class Mounts(NamedTuple):
    watched: tuple[Mount, ...]
    missing: tuple[str, ...] = ()  # of those required


def _unescape(field: str) -> str:
    return re.sub(r"\\(040|011|012|134|043)", lambda match: chr(int(match[1], 8)), field)


def parse_mountinfo(table: str) -> list[Mount]:
    mounts = []
    for line in table.split("\n"):
        before, _, after = (part.split(" ") for part in line.partition(" - "))
        if len(before) >= 6 and len(after) >= 3 and before[4].startswith("/"):
            frozen = not {"ro", "emergency_ro"}.isdisjoint(after[2].split(","))
            point, source = _unescape(before[4]), _unescape(after[1])
            mounts.append(Mount(point, before[2], after[0], source, "ro" in before[5].split(","), frozen))
    return mounts


def _is_beneath(path: str, directories: Collection[str]) -> bool:
    while len(path) > 1:
        if (path := path.rpartition("/")[0]) in directories:
            return True
    return False


def choose(mounts: Sequence[Mount], required: Collection[str], ignored: Collection[str]) -> Mounts:
    """Each file system once. Asking would keep an automount alive, and a user's FUSE can hang us at will."""
    on_top = {each.point: each for each in mounts}
    automatic = {each.point for each in mounts if each.kind == "autofs"}
    shunned = {*automatic, *(each.point for each in mounts if each.kind.startswith("fuse")), *_TRANSIENT}
    watched = [on_top[point] for point in required if point in on_top and on_top[point].kind != "autofs"]
    devices = {each.device for each in watched}
    for each in on_top.values():
        shared_tmpfs = each.kind == "tmpfs" and each.point in _SHARED_TMPFS
        if each.device in devices or not (each.is_disk or each.is_network or shared_tmpfs):
            continue
        if each.source.startswith("/dev/loop") or each.point in automatic or _is_beneath(each.point, shunned):
            continue
        if _POD_VOLUME.search(each.point):
            continue
        devices.add(each.device)
        if len(watched) < _MOST_MOUNTS and not any(fnmatchcase(each.point, word) for word in ignored):
            watched.append(each)
    missing = (point for point in required if point not in on_top and not _is_beneath(point, automatic))
    return Mounts(tuple(watched), tuple(missing))


def _read_table() -> list[Mount] | None:
    """Init's table where we may see it, since a service's sandbox makes some of ours read-only."""
    for process in ("1", "self"):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            table = files.content(f"{files.root()}/proc/{process}/mountinfo", _TABLE_BYTES)
            return parse_mountinfo(os.fsdecode(table))
    return None


def read_mounts(required: Collection[str], ignored: Collection[str]) -> Reading[Mounts]:
    if (mounts := _read_table()) is None:
        return unsupported("there is no mount table")
    if not mounts:
        raise ValueError("the mount table is empty")
    return choose(mounts, required, ignored)


def is_a_pods_volume(block_device: str) -> bool:
    """Whether it is mounted, and only for pods. One that was detached has left /sys, but keeps its mount."""
    number = files.text(f"{files.root()}/sys/class/block/{block_device}/dev")
    try:
        mounts = _read_table() or []
    except OSError:
        return False
    points = [x.point for x in mounts if x.device == number or x.source == f"/dev/{block_device}"]
    return bool(points) and all(map(_POD_VOLUME.search, points))
