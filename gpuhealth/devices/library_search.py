"""Finds a vendor's libraries where several releases may be installed."""

import glob
import re
from collections.abc import Iterable, Iterator

ROCM_DIRECTORIES = ("/opt/rocm/lib", "/opt/rocm-*/lib", "/opt/rocm/core-*/lib")


def newest_first(pattern: str) -> list[str]:
    """The paths that match, by the numbers in them."""
    return sorted(glob.glob(pattern), key=lambda x: list(map(int, re.findall("[0-9]+", x))), reverse=True)


def in_directories(stem: str, patterns: Iterable[str]) -> Iterator[str]:
    """Every `stem`.so* in the directories that each pattern matches."""
    for pattern in patterns:
        for directory in newest_first(pattern):
            yield from newest_first(f"{glob.escape(directory)}/{stem}.so*")
