"""Checks of Slurm's own settings."""

import os

from gpuhealth.devices.host import slurm_conf
from gpuhealth.slurm import scripts
from gpuhealth.slurm.conf_lines import KEYS, NO_HOLD, reaches_drained_nodes, seconds
from gpuhealth.slurm.doctor.facts import Answer, Facts

_IMPLY_ALLOC = {"alloc", "contain", "deferbatch", "nohold", "forcerequeueonfail", "runinjob", "x11"}
_DEFAULT_SECONDS = 10  # of BatchStartTimeout and MessageTimeout


def scontrol(facts: Facts) -> Answer:
    for path in (facts.site.scontrol, slurm_conf.beside(facts.site.scontrol, "squeue")):
        if not (os.path.isfile(path) and os.access(path, os.X_OK)):
            return Answer(
                "fail", f"{path} cannot be run.", "Install Slurm's commands, or set slurm.scontrol."
            )
    return Answer("pass", facts.site.scontrol)


def conf_file(facts: Facts) -> Answer:
    if facts.fetches_settings:
        return Answer("pass", "This host takes it from the controller.")
    if why := facts.lack("file"):
        if os.path.exists(facts.site.conf) and not os.access(facts.site.conf, os.R_OK):
            return Answer("unknown", why, "Run the doctor as root.")
        return Answer("fail", why, "Mend the file, or name the right one in slurm.conf of our configuration.")
    for key in KEYS.values():
        if (written := slurm_conf.value(facts.file, key)) != (live := facts.value(key)):
            seen = f"{key} is {written or 'unset'} in the file, and {live or 'unset'} on the controller."
            if not (written and live.endswith(f"/{written}")):
                return Answer("warn", seen, "Give every node the same file, and run `scontrol reconfigure`.")
    return Answer("pass", facts.site.conf)


def controller(facts: Facts) -> Answer:
    if why := facts.lack("live"):
        instead = "" if facts.lack("file") else " The other checks go by slurm.conf."
        return Answer("unknown", why + instead, "See `scontrol ping`. Until it answers, nothing is drained.")
    return Answer("pass", f"It answers, and runs Slurm {facts.value('SLURM_VERSION')}.")


def node_name(facts: Facts) -> Answer:
    name = facts.site.node
    if facts.lack("nodes"):
        is_known = slurm_conf.node(facts.file, name) is not None
    else:
        is_known = any(node.name == name for node in facts.nodes)
    if is_known:
        return Answer("pass", f"Slurm knows this node as {name}.")
    return Answer("fail", f"Slurm has no node named '{name}'.", "Set slurm.node to this node's NodeName.")


def requeue(facts: Facts) -> Answer:
    if NO_HOLD in facts.words("SchedulerParameters"):
        return Answer("pass", "A batch job that the prolog turns away runs elsewhere.")
    seen = "A batch job that the prolog turns away is held until someone releases it."
    return Answer("warn", seen, f"Add {NO_HOLD} to SchedulerParameters.")


def prolog_flags(facts: Facts) -> Answer:
    flags = set(facts.words("PrologFlags"))
    if "runinjob" in flags:
        seen = "With RunInJob the hooks run in the job's cgroup, and cannot see the node's other GPUs."
        return Answer("warn", seen, "Take RunInJob out of PrologFlags.")
    if not flags & _IMPLY_ALLOC:
        seen = "The prolog runs only at a job's first step on a node, which may be hours into the job."
        return Answer("warn", seen, "Add Alloc to PrologFlags.")
    return Answer("pass", "The prolog runs when the node is allocated.")


def health_schedule(facts: Facts) -> Answer:
    if not (interval := seconds(facts.value("HealthCheckInterval"))):
        return Answer("warn", "HealthCheckInterval is 0, so no health check is repeated.", "Set it to 300.")
    if not reaches_drained_nodes(states := facts.value("HealthCheckNodeState")):
        seen = f"HealthCheckNodeState={states} leaves out drained nodes, so only the agent can resume one."
        return Answer("warn", seen, "Set it to ANY,CYCLE.")
    return Answer("pass", f"Every {interval} s, on drained nodes too.")


def start_timeouts(facts: Facts) -> Answer:
    if not facts.config.slurm.prolog_tests:
        return Answer("skip", "No prolog test is configured.")
    longest = scripts.time_limit("prolog", facts.config)
    keys = ["BatchStartTimeout"] + ["MessageTimeout"] * (not _IMPLY_ALLOC & set(facts.words("PrologFlags")))
    for key in keys:
        if (limit := seconds(facts.value(key)) or _DEFAULT_SECONDS) < longest:
            seen = f"A prolog may take {longest} s, and {key} is {limit} s. A launch may be given up."
            remedy = "Add Alloc to PrologFlags." if key == "MessageTimeout" else f"Raise {key} to {longest}."
            return Answer("warn", seen, remedy)
    return Answer("pass", f"A launch waits for a prolog of {longest} s.")


def job_tracking(facts: Facts) -> Answer:
    if "cgroup" in (kind := facts.value("ProctrackType") or "proctrack/cgroup").lower():
        return Answer("pass", "Each job has a cgroup.")
    seen = f"With {kind}, one job's processes cannot be told from another's."
    return Answer("warn", seen, "Set ProctrackType=proctrack/cgroup.")
