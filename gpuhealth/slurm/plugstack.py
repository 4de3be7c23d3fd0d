"""Reads plugstack.conf, which lists the SPANK plugins that Slurm loads."""

import glob
import os
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from gpuhealth.devices.host import slurm_conf
from gpuhealth.devices.host.slurm_conf import Line

_MOST_BYTES = 2**20
_MOST_FILES = 1000


class Entry(NamedTuple):
    file: str
    is_required: bool
    library: str
    options: tuple[str, ...]

    @property
    def is_pyxis(self) -> bool:
        return "pyxis" in os.path.basename(self.library)

    def values(self, key: str) -> list[str]:
        pairs = (unquote(each, errors="surrogateescape").partition("=") for each in self.options)
        return [value for name, _, value in pairs if name == key]

    def value(self, key: str) -> str:
        return ["", *self.values(key)][-1]

    @property
    def variables(self) -> dict[str, str]:
        return dict(each.partition("=")[::2] for each in self.values("variable"))


def location(settings: Sequence[Line], conf: str) -> str:
    return slurm_conf.beside(conf, slurm_conf.value(settings, "PlugStackConfig") or "plugstack.conf")


def include_line(path: str) -> str:
    """As a pattern: a configless controller skips those, and waits two minutes for a file that it lacks."""
    return "include {}*{}".format(*os.path.splitext(path))


def read(path: str, seen: set[str] | None = None) -> list[Entry]:
    """With what it includes. Raises OSError; a missing file is an empty one, as it is to Slurm."""
    seen = set() if seen is None else seen
    if path in seen or len(seen) > _MOST_FILES or not os.path.isfile(path):
        return []
    seen.add(path)
    with open(path, "rb") as file:
        text = re.sub("#.*", "", os.fsdecode(file.read(_MOST_BYTES)))
    entries = []
    for words in (line.split() for line in text.split("\n")):
        if len(words) > 1 and words[0] == "include":
            for included in sorted(glob.glob(slurm_conf.beside(path, words[1]))):
                entries += read(included, seen)
        elif len(words) > 1:
            entries.append(Entry(path, words[0] == "required", words[1], tuple(words[2:])))
    return entries
