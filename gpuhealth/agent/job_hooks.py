"""Notices what the prolog and the epilog have written, at the cost of a stat for each job."""

import contextlib
import os

from gpuhealth.slurm import notes
from gpuhealth.store import allocations
from gpuhealth.store.allocations import Allocation


class Hooks:
    def __init__(self) -> None:
        self._directory = str(allocations.directory())
        self._versions: dict[str, tuple[int, int, int]] = {}
        # An earlier release left these open to all, and quick.py uses them as they are.
        for name, mode in {"jobs": 0o700, "hooks.log": 0o600, "hooks.old": 0o600}.items():
            with contextlib.suppress(OSError):
                notes.path(name).chmod(mode)

    def __contains__(self, job: str) -> bool:
        return job in self._versions

    def news(self, room: int) -> list[Allocation]:
        """The files that have changed. New ones past `room` wait for a later call."""
        versions = {}
        changed: list[str] = []
        with contextlib.suppress(OSError), os.scandir(self._directory) as entries:
            for entry in (each for each in entries if each.name.isascii() and each.name.isdigit()):
                with contextlib.suppress(OSError):
                    facts, before = entry.stat(), self._versions.get(entry.name)
                    if len(entry.name) <= 20 and (before or len(changed) < room):
                        versions[entry.name] = facts.st_ino, facts.st_mtime_ns, facts.st_size
                        changed += [entry.name] * (versions[entry.name] != before)
        self._versions = versions
        found = filter(None, map(allocations.read, changed))
        return [each for each in found if each.started is not None or each.ended is not None]
