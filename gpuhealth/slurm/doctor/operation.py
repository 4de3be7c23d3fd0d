"""Checks of what gpuhealth itself is doing on this node."""

import os

from gpuhealth.core.paths import is_simulated
from gpuhealth.slurm import bulletin, notes
from gpuhealth.slurm.budget import Usage
from gpuhealth.slurm.doctor.facts import Answer, Facts
from gpuhealth.slurm.doctor.places import weak_spot


def agent(facts: Facts) -> Answer:
    if document := bulletin.read():
        return Answer("pass", f"It runs, and its verdict is {document['verdict']}.")
    if not facts.lack("gpus") and not facts.gpus:
        return Answer("skip", "This node has no GPU to watch.")
    state = "has stopped" if bulletin.was_ever_published() else "is not running"
    seen = f"The agent {state}. Each prolog runs level 1 itself, and nothing watches a running job."
    return Answer("warn", seen, "Start `gpuhealth agent`, as root.")


def hook_problems(facts: Facts) -> Answer:
    if found := notes.problems():
        return Answer("warn", " ".join(each.summary for each in found), f"See {notes.path('hooks.log')}.")
    return Answer("pass", "The hooks have reported none lately.")


def repair(facts: Facts) -> Answer:
    if (program := facts.config.slurm.repair) is None:
        return Answer("skip", "No repair program is configured.")
    try:
        can_run = os.stat(program).st_mode & 0o111 and os.path.isfile(program)
    except PermissionError:
        return Answer("unknown", f"You may not look at {program}.", "Run the doctor as root.")
    except OSError:
        can_run = False
    if not can_run:
        return Answer("fail", f"{program} is missing or not executable.", "Mend it, or unset slurm.repair.")
    if place := weak_spot(program):
        return Answer(
            "fail", f"Users other than root can change {place}.", "Make root its owner and only writer."
        )
    return Answer("pass", program)


def mode(facts: Facts) -> Answer:
    settings = facts.config.slurm
    if settings.mode == "observe":
        return Answer("pass", "observe: faults are recorded, and no node is drained.")
    if is_simulated() and not settings.allow_simulated:
        seen = "enforce, but this node is simulated, so it only observes."
        return Answer("warn", seen, "Set slurm.allow_simulated to rehearse a drain.")
    return Answer("pass", "enforce: a fault drains the node.")


def budget(facts: Facts) -> Answer:
    usage = Usage.of(facts.nodes, facts.config.slurm)
    seen = f"{usage.drained} drained by us, of {usage.allowed} allowed."
    if usage.allowed_in_the_hour < usage.allowed:
        seen += f" In the last hour {usage.in_the_hour}, of {usage.allowed_in_the_hour} allowed."
    if limit := usage.used_up():
        remedy = f"Mend the nodes in `sinfo -R`, or raise slurm.{limit}."
        return Answer("warn", f"{seen} There is no room for another.", remedy)
    if 1 < usage.size <= usage.allowed:
        return Answer("warn", f"{seen} That is every node.", "Lower slurm.max_drained.")
    return Answer("pass", seen)
