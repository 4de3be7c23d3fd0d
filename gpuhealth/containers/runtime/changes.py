"""Notices what a cleaner or a power cut may have done to a named container's changes.

They have no inventory, since jobs alter them, and cannot be fetched again. So the user is told.
"""

from __future__ import annotations

import os
import time

from gpuhealth.containers.lean import allow_slow_imports, say
from gpuhealth.containers.runtime import files
from gpuhealth.containers.store import checks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuhealth.containers.runtime.state import Named

WRITING = ".writing"


def was_cleaned(named: Named) -> bool:
    return "watched" in named.record and not checks.has_canary(named.path)


def _cleaned(name: str) -> str:
    return f"A cleaner of old files has been through '{name}' on this node"


def advice(name: str) -> str:
    return (
        f"{_cleaned(name)}, so some of its changes may be gone. "
        f"`gpuhealth container remove {name}` drops them, and `save {name} NEW_NAME` keeps what is left."
    )


def are_all_in_save(named: Named) -> bool:
    """For one that was cleaned, whose fingerprint no longer tells: nothing that is left is newer."""
    saved_at = int(named.record.get("saved_at", 0))
    paths = (f"{top}/{name}" for top, _, others in os.walk(named.upper) for name in others)
    return bool(saved_at) and all(os.lstat(path).st_ctime_ns < saved_at for path in paths)


def watch(named: Named, record: dict[str, str], writable: bool, in_use: bool) -> dict[str, str]:
    """Before each start. Returns the record that the container is to have."""
    changed = named.has_changes()
    _report_power_cut(named, changed, in_use)
    if was_cleaned(named):
        if changed:
            say(advice(named.key))
            return record
        say(f"{_cleaned(named.key)}, so any changes that were not saved are gone.")
    if not (changed or writable or "watched" in record):
        return record
    if not checks.has_canary(named.path) or (
        not in_use and time.time() - os.stat(f"{named.path}/canary").st_ctime > checks.STAMP_SECONDS
    ):
        record = _renewed(named, record)
    return record | {"watched": "1"} if checks.has_canary(named.path) else record


def _report_power_cut(named: Named, changed: bool, in_use: bool) -> None:
    """A holder leaves its mark when the node stops, and also when it is killed, which harms nothing."""
    folder, was_cut = f"{named.node.run}/{WRITING}", False
    for mark in files.listing(folder):
        key, _, boot = mark.rsplit("@", 2)
        if key == named.key and not in_use:
            was_cut |= boot != checks.boot_id()
        elif os.path.exists(f"{named.node.containers}/{key}"):
            continue
        files.remove_tree(f"{folder}/{mark}")
    if was_cut and changed:
        say(f"This node stopped while '{named.key}' was writable, so its last changes may be cut short.")


def mark_writing(use: str, run: int) -> str:
    """For a writable name's holder, which removes the path as it ends. Both paths are within `run`."""
    mark = f"{WRITING}/{use}@{checks.boot_id()}"
    for path in (WRITING, mark):
        try:
            os.mkdir(path, 0o700, dir_fd=run)
        except OSError:
            continue
    return mark


def _replace_canary(named: Named) -> None:
    # Its times are the earliest possible, since a job can give its files any.
    files.remove_tree(aside := f"{named.path}/next")
    checks.make_canary(aside, 0)
    for tree in (x for x in files.listing(named.path) if x == "upper" or x.startswith("copy-")):
        allow_slow_imports()
        from gpuhealth.containers.store import inventory

        for _ in inventory.walk(f"{named.path}/{tree}", touch=True):
            pass
    files.remove_tree(f"{named.path}/canary")
    os.rename(f"{aside}/canary", f"{named.path}/canary")
    os.rmdir(aside)


def _renewed(named: Named, record: dict[str, str]) -> dict[str, str]:
    """Makes every file new in a cleaner's eyes, which must not count as a change to be saved."""
    was_saved = record.get("fingerprint") == named.fingerprint()
    try:  # noqa: SIM105 (contextlib is slow to import)
        _replace_canary(named)
    except OSError:
        pass  # The old canary still stands for the files that were not reached.
    if was_saved:
        record = record | {"fingerprint": named.fingerprint(), "saved_at": str(time.time_ns())}
        named.write(record)
    return record
