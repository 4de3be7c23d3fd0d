"""Keeps a part of the tree as described, writing only what has changed."""

import contextlib
import enum
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from gpuhealth.simulator import tree


class Special(enum.Enum):
    DIRECTORY = enum.auto()  # an empty one
    BLOCKS = enum.auto()  # a FIFO, whose readers wait until it is replaced


# A Path stands for a link to that path, from the root of the tree.
Entry: TypeAlias = str | bytes | Path | Special


class Files:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._shown: Mapping[str, Entry] = {}

    def show(self, entries: Mapping[str, Entry]) -> None:
        """Make these the only entries that this object has in the tree."""
        before, self._shown = self._shown, entries
        for name, entry in entries.items():
            if before.get(name) != entry:
                self._change(self._root / name, before.get(name), entry)
        for name in before.keys() - entries.keys():
            self._change(self._root / name, before[name], None)

    def _change(self, path: Path, old: Entry | None, new: Entry | None) -> None:
        waiting = os.open(path, os.O_RDWR) if old is Special.BLOCKS else None
        if new is None:
            self._remove(path, old)
        elif isinstance(new, Path):
            tree.link(path, self._root / new)
        elif new is Special.DIRECTORY:
            path.mkdir(parents=True, exist_ok=True)
        elif new is Special.BLOCKS:
            path.parent.mkdir(parents=True, exist_ok=True)
            aside = path.with_name(f".{path.name}.new")
            os.mkfifo(aside)
            aside.replace(path)
        else:
            tree.write(path, new)
        if waiting is not None:  # the read that hung now returns
            os.write(
                waiting, new.encode() if isinstance(new, str) else new if isinstance(new, bytes) else b""
            )
            os.close(waiting)

    def _remove(self, path: Path, old: Entry | None) -> None:
        if old is not Special.DIRECTORY:
            path.unlink()
            path = path.parent
        with contextlib.suppress(OSError):  # until a directory that holds something else
            while path != self._root and self._shown.get(str(path.relative_to(self._root))) is None:
                path.rmdir()
                path = path.parent
