"""One job's records, from all of its nodes."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuhealth.core.config import Config
from gpuhealth.core.hostlist import fold
from gpuhealth.fleet import cluster, job_history
from gpuhealth.fleet.agents import Agents, Silence
from gpuhealth.slurm.controller import ControllerError, Node
from gpuhealth.store import job_summary
from gpuhealth.store.encoding import Damaged, LaterFormat
from gpuhealth.store.job_summary import Run

_CLOCK_SKEW_SECONDS = 300  # with more, MUNGE refuses a node
_REQUEUE_SECONDS = 5  # Slurm waits longer than this between two runs, by default two minutes
_UNSTORED_SECONDS = 75  # for which a job may have run on after it was last stored


@dataclass
class Records:
    id: str  # as the nodes know it
    runs: dict[str, list[Run]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # nodes that it ran on, and why they tell nothing
    doubt: str = ""  # why there may be more nodes
    state: str = ""  # Slurm's
    # As `runs` and `missing`, for the nodes that had only an earlier run of a requeued job, or may have had.
    earlier: dict[str, list[Run]] = field(default_factory=dict)
    earlier_missing: dict[str, str] = field(default_factory=dict)


def _runs(_: str, reply: Any) -> list[Run] | Silence:
    try:
        return job_summary.from_document(reply["record"])
    except (KeyError, TypeError, Damaged, LaterFormat):
        return Silence("its agent has no usable record of the job")


def ask_for_runs(agents: Agents, nodes: Sequence[Node], job: str) -> dict[str, list[Run] | Silence]:
    return agents.ask(nodes, f"/v1/jobs/{job}", _runs)


def _was_over(run: Run, by: float) -> bool:
    """A job that is known only by its processes may leave one node early, and go on elsewhere."""
    unseen = _REQUEUE_SECONDS if run.ended_by == "epilog" else _UNSTORED_SECONDS
    return run.started_by == "prolog" and run.ended is not None and run.ended + unseen < by


def _set_earlier_apart(records: Records, latest: Collection[str]) -> None:
    """Those nodes that had no part in the latest run."""
    own = {name: runs for name, runs in records.runs.items() if name in latest}
    if latest and records.runs and not own:
        records.doubt = "Its latest run has no record, so this is the one before."
    own = own or records.runs
    began = max((runs[-1].started for runs in own.values() if runs[-1].started_by == "prolog"), default=0)
    own = {name: runs for name, runs in own.items() if not _was_over(runs[-1], began)}
    records.earlier = {name: runs for name, runs in records.runs.items() if name not in own}
    records.runs = own


def gather(config: Config, job_id: str, own_runs: list[Run] | Silence) -> Records | None:
    """None where there is no Slurm to ask. `own_runs` are this node's, whose agent may serve only itself."""
    controller = cluster.connect(config)
    is_slurms = re.fullmatch(r"[0-9]+(?:[_+][0-9]+)?", job_id)
    if not is_slurms or not (controller.site.conf or os.environ.get("SLURM_CONF_SERVER")):
        return None
    own = {controller.site.node: own_runs} if own_runs else {}
    try:
        job, listed = cluster.find_job(controller, job_id), controller.nodes()
    except ControllerError as error:
        here = {name: each for name, each in own.items() if not isinstance(each, Silence)}
        missing = {name: each.why for name, each in own.items() if isinstance(each, Silence)}
        return Records(job_id, here, missing, f"Its other nodes are not known, since {error}.")
    history, unheard = job_history.find(controller, job), []
    records = Records(job.id, state=job.state) if job else Records(job_id)
    known, before = history.latest or set(job.nodes if job else ()), history.earlier or ()
    is_whole = bool(history.latest) and history.earlier is not None
    named = [node for node in listed if node.name in known or node.name in before]
    nodes = named if is_whole else [x for x in listed if x in named or x.has_gpus]
    others = [x for x in nodes if x.name not in own and not cluster.is_asleep(x)]
    asleep = {x.name: Silence("it is powered down") for x in named if cluster.is_asleep(x)}
    for name, answer in {**asleep, **own, **ask_for_runs(Agents(config), others, records.id)}.items():
        if not isinstance(answer, Silence):
            if runs := [run for run in answer if run.end >= history.submitted - _CLOCK_SKEW_SECONDS]:
                records.runs[name] = runs
                continue
            answer = Silence("its record is of an older job with this id", 404)
        if name in known or (answer.status == 403 and not history.latest):  # Slurm may hide the job too
            records.missing[name] = answer.why
        elif name in before or (history.latest and answer.status != 404):
            records.earlier_missing[name] = answer.why
        elif answer.status != 404:
            unheard.append(name)
    if unheard:
        records.doubt = f"Slurm does not list the job's nodes, and {fold(unheard)[:200]} cannot be asked."
    _set_earlier_apart(records, history.latest)
    return records


def gpus_used(runs: Sequence[Run]) -> str:
    """As `diag -i`. By UUID where that is known, so that a replaced GPU cannot pass for the old one."""
    runs = [run for run in runs if not run.refused] or runs
    named = {pci: pci for run in runs for pci in run.allocated or ()}
    named |= {each.pci: each.uuid or each.pci for run in runs for each in run.devices}
    return ",".join(sorted(named.values()))
