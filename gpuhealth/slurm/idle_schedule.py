"""When the idle GPUs are due for their test. The agent asks often, so only the hooks' notes are read."""

import time
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.slurm import calls, notes, site
from gpuhealth.store import allocations

LOOKED = "idle-looked"

_ARMED = "idle-armed"  # since when, in this boot, the default test could have run
_DAY = 86400
_HOUR = 3600
_SECONDS_BETWEEN_LOOKS = 600


def note_of(pci: str) -> str:
    """Written for a try whatever it gave, so that a test that cannot run is not repeated all day."""
    return f"tried/{pci}"


def _every(settings: Slurm) -> float:
    every = settings.idle_test.every
    return _DAY * calls.can_be_run() if every is None else every


def _share(settings: Slurm) -> float:
    """From 0 to 1, by the node's name. It spreads a cluster's tests with no word between the nodes."""
    return zlib.crc32(site.find(settings).node.encode()) / 2**32


def period_began(settings: Slurm) -> float:
    every, now = _every(settings) or _DAY, time.time()
    return now - (now - _share(settings) * every) % every


def _waits_its_turn(settings: Slurm) -> bool:
    """After an upgrade or a power cut every node is due, and they must not all heat up together."""
    if settings.idle_test.every is not None:
        return False
    if notes.read(_ARMED) is None:
        notes.write(_ARMED)
    return notes.age(_ARMED) < _share(settings) * _HOUR


def unused(gpus: Iterable[Mapping[str, Any]]) -> list[str]:
    """Slurm does not know of a process that runs outside its jobs."""
    return [gpu["pci"] for gpu in gpus if not gpu.get("readings", {}).get("processes")]


def due(gpus: Iterable[Mapping[str, Any]], settings: Slurm) -> list[str]:
    """The unused GPUs that have had no try in this period, if it is time to ask the controller about them."""
    every, since_look = _every(settings), notes.age(LOOKED)
    if not every or since_look < min(every, _SECONDS_BETWEEN_LOOKS) or _waits_its_turn(settings):
        return []
    elapsed = time.time() - period_began(settings)
    untried = [pci for pci in unused(gpus) if notes.age(note_of(pci)) > elapsed]
    if not untried or since_look >= min(every, _HOUR):  # a job whose epilog never ran holds nothing
        return untried
    taken = calls.held_by(each for each in allocations.read_all() if each.ended is None)
    return [] if taken is None else [pci for pci in untried if pci not in taken]
