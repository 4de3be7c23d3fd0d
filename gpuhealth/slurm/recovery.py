"""Brings a node that we drained back into service: evidence, the site's repair, a test, and the resume."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.paths import is_simulated, open_to_others
from gpuhealth.slurm import assessment, bulletin, commands, hold, notes, owed_test
from gpuhealth.slurm.assessment import Entry, gravity
from gpuhealth.slurm.controller import HELD, Node
from gpuhealth.slurm.gpu_tests import Watch
from gpuhealth.slurm.notes import HOLDING
from gpuhealth.slurm.steward import Steward
from gpuhealth.store import files
from gpuhealth.validators.ledger import resets

_TESTED = "tested"  # a note: the faults that stood after the last test, which the node did not pass
_KEPT_BUNDLES = 10
_STEP_SECONDS = 180
_TEST_SECONDS = 3600
_AGENT_SECONDS = 30


def _may_return(node: Node) -> bool:
    # What `scontrol reboot nextstate=DOWN` leaves, with our reason still in front.
    kept_down = "DOWN" in node.states and "reboot complete" in node.reason
    return node.is_ours and not (node.is_in_other_hands or kept_down or node.reason.startswith(HELD))


def _save_evidence(steward: Steward) -> None:
    directory = files.directory() / "evidence"
    path = directory / time.strftime(f"{steward.site.node}-%Y%m%dT%H%M%S.tar.gz")
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status, _, error = commands.run([*commands.GPUHEALTH, "bundle", "-o", str(path)], _STEP_SECONDS)
        for old in sorted(directory.glob("*.tar.gz"))[:-_KEPT_BUNDLES]:
            old.unlink()
    except OSError as problem:
        status, error = 1, str(problem)
    steward.note("evidence", str(path) if status == 0 else f"none was saved: {error or 'it took too long'}")


def _repair(steward: Steward, program: str, faults: Sequence[Entry], gpus: Sequence[Entry]) -> None:
    if is_simulated():
        steward.note("repair", f"{program} was not run, since the node is simulated", faults)
        return
    if os.geteuid() == 0 and (part := open_to_others(Path(program))):
        raise CannotRunError(f"Users other than root can change {part}, so root will not run {program}.")
    # On record first, or a repair that reboots the node would run again after it, for ever.
    steward.note("repair", program, faults)
    if steward.desk.doubts:
        notes.log(f"{program} was not run, since the store cannot record that it was.")
        return
    variables = {
        "GPUHEALTH_NODE": steward.site.node,
        "GPUHEALTH_ACTION": faults[0]["action"],
        "GPUHEALTH_FINDINGS": " ".join(dict.fromkeys(each["id"] for each in faults)),
        "GPUHEALTH_PCI": " ".join(dict.fromkeys(each["pci"] for each in faults if each["pci"])),
        **({"SLURM_CONF": steward.site.conf} if steward.site.conf else {}),
    }
    release = [*commands.GPUHEALTH, "agent", "release", "--"] if bulletin.read() else []
    began = time.time()
    status, _, error = commands.run([*release, program], steward.settings.repair_timeout, variables)
    notes.log(f"{program} {'ran out of time' if status is None else f'exited with status {status}'}. {error}")
    # amdgpu logs its resets, so there the program's word is not needed, and is not taken.
    if status == 0 and faults[0]["action"] == "reset" and all(gpu["vendor"] == "nvidia" for gpu in gpus):
        named = {each["pci"] for each in faults}
        are_gpus = named <= {gpu["pci"] for gpu in gpus}  # a link's fault names none
        resets.record(steward.config, ",".join(named) if are_gpus else resets.ALL, began)


def _prepare(steward: Steward, node: Node, watch: Watch) -> bool:
    """Once for each drain, and a repair again for a graver fault. Returns whether it did anything.

    A fault that has cleared by itself gets no repair. If it is still there, the test will show it.
    """
    deeds = steward.since_the_drain()
    if not any(each.kind == "evidence" for each in deeds):
        _save_evidence(steward)
        return True
    if not (steward.settings.repair and steward.enforces and _may_return(node)):
        return False
    found = assessment.assess(_STEP_SECONDS)
    faults = found.lasting_faults(steward.config)
    tried = [max(map(gravity, each.faults), default=0) for each in deeds if each.kind == "repair"]
    if not faults or (tried and gravity(faults[0]) <= max(tried)):
        return False
    with watch.keeping_jobs_waiting() as may_begin:
        if may_begin:
            _repair(steward, steward.settings.repair, faults, found.gpus)
    return True


def _agent_agrees() -> bool:
    """Or its last word would drain the node again."""
    deadline = time.monotonic() + _AGENT_SECONDS
    while (found := assessment.from_agent()) and found.faults and time.monotonic() < deadline:
        time.sleep(0.2)
    return not (found and found.faults)


def _standing(faults: Sequence[Entry]) -> str:
    return " ".join(sorted(each["record"] for each in faults))


def _test_can_clear(steward: Steward, faults: Sequence[Entry]) -> bool:
    ledger = steward.desk.ledger
    unreset = {each.uid for each in ledger.book().records if ledger.awaits_reset(each)}
    return all("test" in each["clears"] and each["record"] not in unreset for each in faults)


def _test(steward: Steward, watch: Watch) -> bool:
    before = assessment.assess(_STEP_SECONDS)
    waits = (
        notes.read(_TESTED) == _standing(before.faults)
        and notes.age(_TESTED) < steward.settings.retest_interval
    )
    if before.released or waits or not before.gpus or not _test_can_clear(steward, before.faults):
        return False
    retests = (each["retest"] for each in before.faults if each["retest"])
    run = ",".join(dict.fromkeys([*steward.tests_to_return(), *retests]))
    notes.write(_TESTED, _standing(before.faults))
    after = watch.test(steward.config, ["-r", run], [gpu["pci"] for gpu in before.gpus], _TEST_SECONDS)
    if after is None:
        return False
    if after.verdict in ("pass", "warn"):
        return _agent_agrees()
    notes.write(_TESTED, _standing(after.faults))
    notes.log(f"The node stays drained: `gpuhealth diag -r {run}` gave {after.verdict}.")
    steward.tend(after.faults)
    return False


def recover(steward: Steward) -> None:
    """Does what can be done now. Raises ControllerError and CannotRunError."""
    controller = steward.controller
    for _ in range(3):  # evidence, repair and test, each after a fresh look
        watch, node = Watch(), controller.node()
        if not node.is_ours or node.is_in_other_hands or controller.jobs():
            return
        watch.forget_all_but(())
        if not _prepare(steward, node, watch):
            break
    else:
        return
    if not _may_return(node) or not _test(steward, watch):
        return
    with notes.lock("drain", _STEP_SECONDS) as held:
        if held and _may_return(node := controller.node()):
            controller.update(state=node.way_back)
            notes.remove(HOLDING)
            notes.remove(_TESTED)
            steward.note("resumed", f"it passed its test, after {hold.cause(node)}")
            owed_test.end(steward.desk)
