"""Warnings with the action `test`. Each calls for a load test of its GPU, and that test decides."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.devices.host import slurm_conf
from gpuhealth.slurm import notes, quick
from gpuhealth.store import allocations
from gpuhealth.validators.plan import TESTS

Call = Mapping[str, Any]  # a finding, as in the JSON of `status`

_PROLOG = "prolog"  # a note: slurm.conf names ours


def note_of(call: Call) -> str:
    """Written for a try that may decide nothing. The next then waits for slurm.retest_interval."""
    return f"tried/{call['record']}"


def held_by(jobs: Iterable[allocations.Allocation | None]) -> set[str] | None:
    """None if there is a job whose GPUs we do not know, since it may hold any of them."""
    held = [each and each.gpus for each in jobs]
    return None if None in held else {pci for gpus in held for pci in gpus or ()}


def can_be_met(call: Call, taken: Collection[str]) -> bool:
    """One that names no GPU needs them all. So does a test of links, which a job's traffic could fail."""
    needs_all = not call["pci"] or any(x.name == call["retest"] and x.mode == "together" for x in TESTS)
    return not taken if needs_all else call["pci"] not in taken


def can_be_run() -> bool:
    """Only a prolog that works makes a test give way to a job. One that has run has left the first note."""
    has_prolog = any(notes.read(name) is not None for name in ("gres", _PROLOG))
    return has_prolog and notes.read("problems/prolog") is None


def look_for_prolog(conf: str) -> None:
    """For a node that has had no job yet, and one whose slurm.conf has changed since the last."""
    signature = quick.gres_signature(conf)
    if any((notes.read(name) or "").startswith(signature) for name in ("gres", _PROLOG)):
        return
    from gpuhealth.slurm.doctor import hook_files

    try:
        named = slurm_conf.values(slurm_conf.read(conf), "Prolog")
    except slurm_conf.ConfError:
        return
    if hook_files.search("prolog", named[-1:], conf).script:  # before Slurm 24.05 only the last one runs
        notes.write(_PROLOG, signature)
    else:
        notes.remove(_PROLOG)
        notes.remove("gres")


def due(findings: Iterable[Call], settings: Slurm) -> list[Call]:
    """Those whose GPU is free as far as the hooks know. The controller is not asked."""
    calls = [each for each in findings if each["action"] == "test" and "test" in each["clears"]]
    if not calls or not can_be_run():
        return []
    taken = held_by(each for each in allocations.read_all() if each.ended is None)
    if taken is None:
        return []
    return [x for x in calls if can_be_met(x, taken) and notes.age(note_of(x)) >= settings.retest_interval]
