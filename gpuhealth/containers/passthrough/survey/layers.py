"""An image's files, read without a mount. One that is missing or out of reach reads as empty."""

import os
import stat
from collections.abc import Sequence
from functools import cache, partial

from gpuhealth.containers.store import BadLayer, merged

_LARGEST_FILE = 16 * 2**20


class Layers:
    def __init__(self, lowest_first: Sequence[str]) -> None:
        self._layers = lowest_first
        self._link_at = cache(partial(merged.link_in, lowest_first))

    def _find(self, path: str) -> tuple[str, list[tuple[str, os.stat_result]]]:
        """Links are resolved inside the image, never on the host."""
        try:
            resolved = merged.resolve(path, self._link_at)
            return f"/{resolved}", merged.sources(self._layers, resolved)
        except (BadLayer, OSError, ValueError):
            return "", []

    def resolve(self, path: str) -> str | None:
        """The same file's path with no link in it. None if there is no such file."""
        resolved, holders = self._find(path)
        return resolved if holders else None

    def names(self, directory: str) -> list[str]:
        places = [place for place, found in self._find(directory)[1] if stat.S_ISDIR(found.st_mode)]
        try:
            return sorted(name for name, _ in merged.entries(places))
        except OSError:
            return []

    def read(self, path: str) -> bytes:
        holders = self._find(path)[1]
        if not holders or not stat.S_ISREG(holders[0][1].st_mode):
            return b""
        try:
            with open(holders[0][0], "rb") as file:
                return file.read(_LARGEST_FILE)
        except OSError:
            return b""
