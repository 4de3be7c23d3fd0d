"""Whether layers are still as they were unpacked. Part of the warm start, so it imports almost nothing.

Only `inventory` can tell for sure, by a walk over the layer. It leaves a stamp, `checked`, and a start
trusts that while the node has not restarted, the layer's canary is there, and the stamp's entries agree.
The stamp has the boot's id, the time, and then `NUMBER PATH` for directories (their ctime, which any
removal changes) and files (their size). A NUL ends each.
"""

from __future__ import annotations

import os
import time

# A cleaner that goes by age takes these no later than anything that was touched after they were made.
CANARY = ("canary/file", "canary/directory")
# Under the shortest age that distributions give their cleaners, which is ten days.
STAMP_SECONDS = 7 * 86400
# For a whole image, at each start. They take about 2 ms.
MOST_ENTRIES = 1000
_USUAL_ENTRY_BYTES = 200


def boot_id() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return file.read().decode().strip()
    except OSError:
        return ""


def make_canary(directory: str, accessed: float) -> None:
    """An empty file and an empty directory, since some cleaners take only one kind."""
    file, empty = (f"{directory}/{name}" for name in CANARY)
    os.makedirs(empty, exist_ok=True)
    os.chmod(os.path.dirname(empty), 0o755)
    os.close(os.open(file, os.O_WRONLY | os.O_CREAT, 0o644))
    for path in (file, empty):
        os.utime(path, (accessed, 0))


def has_canary(directory: str) -> bool:
    return all(os.access(f"{directory}/{name}", os.F_OK) for name in CANARY)


def users_stamp(own_area: str, layer: str) -> str:
    """For a shared layer, where the user cannot write."""
    return f"{own_area}/checked/{os.path.basename(layer)}"


def _agrees(stamp: str, layer: str, boot: bytes, most: int) -> int:
    """How many entries were compared. 0 if the stamp is missing or out of date, or one differs."""
    try:
        with open(stamp, "rb", buffering=0) as file:
            booted, made, *entries, _ = file.read((most + 1) * _USUAL_ENTRY_BYTES).split(b"\0", most + 2)
        if booted != boot or not 0 <= time.time() - float(made) < STAMP_SECONDS:
            return 0
        root = os.open(f"{layer}/root", os.O_PATH)
        try:
            for entry in entries:
                number, _, path = entry.partition(b" ")
                found = os.lstat(path, dir_fd=root)
                if int(number) not in (found.st_ctime_ns, found.st_size):
                    return 0
        finally:
            os.close(root)
    except (OSError, ValueError):
        return 0
    return len(entries)


def _stamp_size(layer: str) -> int:
    try:
        return os.stat(f"{layer}/checked").st_size
    except OSError:
        return 0


def are_whole(layers: list[str], own_area: str) -> bool:
    """The caller holds them."""
    boot, left = boot_id().encode(), MOST_ENTRIES
    # The smallest first, since the others get what it leaves.
    for done, layer in enumerate(sorted(layers, key=_stamp_size)):
        share = left // (len(layers) - done)
        compared = has_canary(layer) and (
            _agrees(f"{layer}/checked", layer, boot, share)
            or _agrees(users_stamp(own_area, layer), layer, boot, share)
        )
        left -= compared
        if not compared:
            from gpuhealth.containers.store import inventory

            if not inventory.inspect(layer, own_area):
                return False
    return True
