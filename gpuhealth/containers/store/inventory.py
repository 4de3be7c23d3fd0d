"""The walk that compares a layer's names and sizes with those that it was unpacked with.

Where the layer is the caller's, the walk also makes each file new in the eyes of a cleaner.
"""

import hashlib
import os
import stat
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from gpuhealth.containers.store import checks, places, records
from gpuhealth.containers.store.area import Area
from gpuhealth.containers.store.disk import remove_tree
from gpuhealth.containers.store.merged import status
from gpuhealth.containers.store.unpack import ENTRY_COST
from gpuhealth.core.paths import write_aside_and_rename


def walk(root: str, touch: bool) -> Iterator[tuple[bytes, os.stat_result]]:
    """Each entry, from the top down and by name. `touch` sets its access time, and so its ctime, to now."""
    top, now, directories = os.fsencode(root), time.time_ns(), [b"."]
    for directory in directories:
        descriptor = os.open(top + b"/" + directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if touch:
                os.utime(descriptor, ns=(now, os.fstat(descriptor).st_mtime_ns))
            yield directory, os.fstat(descriptor)
            for name in sorted(map(os.fsencode, os.listdir(descriptor))):
                found = os.lstat(name, dir_fd=descriptor)
                if stat.S_ISDIR(found.st_mode):
                    directories.append(directory + b"/" + name)
                    continue
                if touch:
                    os.utime(name, ns=(now, found.st_mtime_ns), dir_fd=descriptor, follow_symlinks=False)
                yield directory + b"/" + name, found
        finally:
            os.close(descriptor)


def _take(layer: str, touch: bool) -> tuple[str, bytes]:
    """The digest of its names and sizes, and a stamp."""
    digest, head = hashlib.sha256(), [checks.boot_id().encode(), b"%d" % time.time()]
    directories: list[bytes] = []
    files: list[bytes] = []
    for path, found in walk(f"{layer}/root", touch):
        is_directory = stat.S_ISDIR(found.st_mode)
        digest.update(b"%d %s\0" % (-1 if is_directory else found.st_size, path))
        entries, number = (directories, found.st_ctime_ns) if is_directory else (files, found.st_size)
        if len(entries) < checks.MOST_ENTRIES:
            entries.append(b"%d %s" % (number, path))
    return digest.hexdigest(), b"\0".join([*head, *(directories + files)[: checks.MOST_ENTRIES], b""])


def begin(layer: str, facts: records.Record) -> None:
    """For a new layer, which nobody else sees yet."""
    checks.make_canary(layer, time.time())
    digest, stamp = _take(layer, touch=True)
    Path(layer, "facts").write_bytes(records.encode(facts | {"inventory": [digest]}))
    Path(layer, "checked").write_bytes(stamp)


def inspect(layer: str, own_area: str) -> bool:
    """Whether it is whole. One from before inventories gets one now, if its owner finds no loss."""
    if (facts := records.read(f"{layer}/facts")) is None:
        return False
    is_ours = os.stat(layer).st_uid == os.geteuid()
    if "inventory" not in facts:
        if not is_ours:
            return True
        # The sum can miss for a whole layer too, and a container's image may not be had again.
        if not _adds_up(layer, facts) and os.path.basename(layer) not in _area_of(layer).kept():
            return False
    with ExitStack() as cleanup:
        aside = _new_canary(layer, cleanup) if is_ours else None
        try:
            digest, stamp = _take(layer, touch=bool(aside))
        except (FileNotFoundError, NotADirectoryError):
            return False
        if facts.get("inventory", [digest]) != [digest]:
            return False
        with suppress(OSError):  # On a full disk the next start is slow too, and no worse.
            if aside:
                _renew(layer, aside, facts | {"inventory": [digest]}, stamp)
            elif not is_ours:
                path = Path(checks.users_stamp(own_area, layer))
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                write_aside_and_rename(path, stamp)
    return True


def _area_of(layer: str) -> Area:
    path = layer.rsplit("/", 2)[0]
    return Area(path, shared=path.endswith(f"/shared/{places.FORMAT}"))


def _adds_up(layer: str, facts: records.Record) -> bool:
    """Its recorded size is that of its files, and for a tar also a fixed cost for each entry."""
    files = [found for _, found in walk(f"{layer}/root", touch=False) if stat.S_ISREG(found.st_mode)]
    blob = status(f"{layer}/blob")
    size, names = int(facts["size"][0]) - (blob.st_size if blob else 0), Counter(x.st_ino for x in files)
    if size == sum(x.st_size for x in files) or any(x.st_nlink > names[x.st_ino] for x in files):
        return True  # a squashfs, or a layer whose files may be counted in another
    return (size - sum({x.st_ino: x.st_size for x in files}.values())) % ENTRY_COST == 0


def _new_canary(layer: str, cleanup: ExitStack) -> str | None:
    """Its directory. None while another is at work on the layer, or if nothing can be written."""
    with suppress(OSError):
        if claim := _area_of(layer).claim(os.path.basename(layer)):
            cleanup.callback(claim.release)
            checks.make_canary(claim.directory, time.time())
            return claim.directory
    return None


def _renew(layer: str, aside: str, facts: records.Record, stamp: bytes) -> None:
    if records.read(f"{layer}/facts") != facts:
        write_aside_and_rename(Path(layer, "facts"), records.encode(facts), durable=True)
    for name in {"facts", "blob"} & set(os.listdir(layer)):
        os.utime(f"{layer}/{name}")
    remove_tree(f"{layer}/canary")
    os.rename(f"{aside}/canary", f"{layer}/canary")
    write_aside_and_rename(Path(layer, "checked"), stamp)
