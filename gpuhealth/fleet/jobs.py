"""One job's records, from all of its nodes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuhealth.core.config import Config
from gpuhealth.core.hostlist import fold
from gpuhealth.fleet import cluster
from gpuhealth.fleet.agents import Agents, Silence
from gpuhealth.slurm.controller import ControllerError, Node
from gpuhealth.store import job_summary
from gpuhealth.store.encoding import Damaged, LaterFormat
from gpuhealth.store.job_summary import Run


@dataclass
class Records:
    id: str  # as the nodes know it
    runs: dict[str, list[Run]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # nodes that it ran on, and why they tell nothing
    doubt: str = ""  # why there may be more nodes


def _runs(_: str, reply: Any) -> list[Run] | Silence:
    try:
        return job_summary.from_document(reply["record"])
    except (KeyError, TypeError, Damaged, LaterFormat):
        return Silence("its agent has no usable record of the job")


def ask_for_runs(agents: Agents, nodes: Sequence[Node], job: str) -> dict[str, list[Run] | Silence]:
    return agents.ask(nodes, f"/v1/jobs/{job}", _runs)


def gather(config: Config, job_id: str, own_runs: list[Run]) -> Records | None:
    """None where there is no Slurm to ask. `own_runs` are this node's, whose agent may serve only itself."""
    controller = cluster.connect(config)
    is_slurms = re.fullmatch(r"[0-9]+(?:[_+][0-9]+)?", job_id)
    if not is_slurms or not (controller.site.conf or os.environ.get("SLURM_CONF_SERVER")):
        return None
    own = {controller.site.node: own_runs} if own_runs else {}
    try:
        job, listed = cluster.find_job(controller, job_id), controller.nodes()
    except ControllerError as error:
        return Records(job_id, own, doubt=f"Its other nodes are not known, since {error}.")
    records, known = Records(job.id if job else job_id, own), set(job.nodes if job else ())
    is_whole = job is not None and job.lists_every_node
    nodes = [node for node in listed if node.name in known or (node.has_gpus and not is_whole)]
    others, unheard = [x for x in nodes if x.name not in own and not cluster.is_asleep(x)], []
    records.missing = {
        x.name: "it is powered down" for x in nodes if x.name in known and cluster.is_asleep(x)
    }
    for name, answer in ask_for_runs(Agents(config), others, records.id).items():
        if not isinstance(answer, Silence):
            records.runs[name] = answer
        elif name in known:
            records.missing[name] = answer.why
        elif answer.status != 404:
            unheard.append(name)
    if unheard:
        records.doubt = f"Slurm does not list the job's nodes, and {fold(unheard)[:200]} cannot be asked."
    return records


def gpus_used(runs: Sequence[Run]) -> str:
    """As `diag -i`. By UUID where that is known, so that a replaced GPU cannot pass for the old one."""
    named = {pci: pci for run in runs for pci in run.allocated or ()}
    named |= {each.pci: each.uuid or each.pci for run in runs for each in run.devices}
    return ",".join(sorted(named.values()))
