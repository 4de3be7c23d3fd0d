"""Warnings with the action `test`. Each calls for a load test of its GPU, and that test decides."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.slurm import notes
from gpuhealth.store import allocations

Call = Mapping[str, Any]  # a finding, as in the JSON of `status`


def note_of(call: Call) -> str:
    """Written for a try that may decide nothing. The next then waits for slurm.retest_interval."""
    return f"tried/{call['record']}"


def held_by(jobs: Iterable[allocations.Allocation | None]) -> set[str] | None:
    """None if there is a job whose GPUs we do not know, since it may hold any of them."""
    held = [each and each.gpus for each in jobs]
    return None if None in held else {pci for gpus in held for pci in gpus or ()}


def can_be_met(call: Call, taken: Collection[str]) -> bool:
    """One that names no GPU needs them all."""
    return call["pci"] not in taken if call["pci"] else not taken


def can_be_run() -> bool:
    """Only a prolog makes a test give way to a job, and it leaves this note."""
    return notes.read("gres") is not None


def due(findings: Iterable[Call], settings: Slurm) -> list[Call]:
    """Those whose GPU is free as far as the hooks know. The controller is not asked."""
    calls = [each for each in findings if each["action"] == "test" and "test" in each["clears"]]
    if not calls or not can_be_run():
        return []
    taken = held_by(each for each in allocations.read_all() if each.ended is None)
    if taken is None:
        return []
    return [x for x in calls if can_be_met(x, taken) and notes.age(note_of(x)) >= settings.retest_interval]
