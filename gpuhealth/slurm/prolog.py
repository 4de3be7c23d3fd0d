"""The prolog, where quick.py cannot decide."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError
from gpuhealth.slurm import assessment, bulletin, commands, gpu_tests, gres, notes, owed_test, quick
from gpuhealth.slurm.assessment import Assessment, Entry
from gpuhealth.slurm.controller import ControllerError
from gpuhealth.slurm.steward import Steward
from gpuhealth.store import allocations


def _translate(steward: Steward, found: Assessment) -> list[str] | None:
    """The address behind each of Slurm's numbers. It is kept for quick.py, and for when a GPU has gone."""
    known_for = f"{quick.gres_signature(os.environ.get('SLURM_CONF', ''))} {bulletin.outline(found.gpus)}"
    earlier, _, kept = (notes.read("gres") or "").partition("\n")
    if earlier == known_for or (earlier and found.faults) or found.released:
        return kept.split() or None
    addresses = gres.addresses(steward.site, {gpu["pci"]: gpu["partitions"] for gpu in found.gpus})
    notes.write("gres", f"{known_for}\n{' '.join(addresses or ())}")
    if addresses is None and found.gpus:
        notes.log("Slurm's GPU numbers cannot be matched to this node's GPUs. Run `gpuhealth slurm doctor`.")
    return addresses


def whole_gpus(job: str, gpus: Sequence[str], found: Sequence[Entry]) -> list[str]:
    """Those of which no other job has a part."""
    shares = Counter(gpus)
    others = [each.gpus for each in allocations.read_all() if each.job != job and each.ended is None]
    return [
        gpu["pci"]
        for gpu in found
        if shares[gpu["pci"]] >= max(1, gpu["partitions"])
        and not any(gpu["pci"] in (each or ()) for each in others)
    ]


def _test(steward: Steward, job: str, gpus: Sequence[str] | None, found: Assessment) -> Sequence[Entry]:
    environment = dict(os.environ)
    fitting = (
        each
        for each in steward.settings.prolog_tests
        if quick.fits(each.min_nodes, each.min_gpus, list(each.partitions), environment)
    )
    if (chosen := next(fitting, None)) is None:
        return ()
    if not (own := whole_gpus(job, gpus or (), found.gpus)):
        notes.log(f"Job {job} starts untested: it has no GPU that is known to be wholly its own.")
        return ()
    if chosen.older_than and not gpu_tests.not_passed_lately(steward, chosen.run, own, chosen.older_than):
        return ()
    arguments = ["-r", ",".join(chosen.run), "-p", chosen.parameters]
    after = Assessment.of(commands.load_test(steward.config, arguments, own, chosen.timeout))
    notes.log(f"The test before job {job} gave {after.verdict}.")
    return after.faults


def _turn_away(steward: Steward, job: str, why: str) -> bool:
    text = f"gpuhealth: {steward.site.node} has a fault and was drained: {why}. It is not your job's doing."
    steward.controller.tell(job, text)
    # Last of all: if someone has resumed the node meanwhile, our status would drain it outside the budget.
    with contextlib.suppress(ControllerError):
        if not steward.controller.node().is_out:
            return False
    if receipt := os.environ.get("GPUHEALTH_RECEIPT"):
        Path(receipt).touch()
    allocations.add(job, refused=why)
    notes.log(f"Job {job} was turned away: {why}.")
    return True


def run(config: Config, job: str) -> str:
    """Why the job must not run here, if the node is drained for it. Raises CannotRunError."""
    steward, environment, limit = Steward(config), dict(os.environ), config.slurm.hook_timeout
    allocations.make_directory()
    quick.write_allocation(str(notes.path("")), None, environment)
    is_free = gpu_tests.stop(limit / 2)
    found = assessment.assess(limit / 2)
    if found.released:
        found = assessment.without_the_driver(steward.desk, config)
    gpus = quick.job_gpus(_translate(steward, found), environment.get("SLURM_JOB_GPUS", ""))
    if gpus is not None:
        allocations.add(job, gpus=" ".join(gpus))
    faults = found.faults or (_test(steward, job, gpus, found) if is_free and found.can_be_tested else ())
    why = assessment.describe(faults) if faults else owed_test.WHY
    if steward.tend(faults, job) and _turn_away(steward, job, why):
        return why
    if faults and notes.read("problems/budget") is not None:
        text = f"has a fault and stays in service, since too many nodes are drained: {why}"
        steward.controller.tell(job, f"gpuhealth: {steward.site.node} {text}.")
    if faults or found.verdict == "unknown":
        what = f"with {why}" if faults else "of unknown health"
        notes.log(f"Job {job} starts on a node {what}.")
    if not is_free:
        raise CannotRunError(f"A test or a repair had not ended when job {job} started.")
    return ""
