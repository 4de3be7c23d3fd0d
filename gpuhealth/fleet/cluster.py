"""The nodes and jobs that Slurm knows, as seen from a login node."""

import contextlib
import os
import re
from dataclasses import dataclass

from gpuhealth.core import hostlist
from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError, UsageError, suggest
from gpuhealth.slurm import site
from gpuhealth.slurm.controller import Controller, ControllerError, Node

_ASLEEP = {"POWERED_DOWN", "POWERING_DOWN", "FUTURE"}
_BUSY = {"ALLOCATED", "MIXED", "COMPLETING"}


def connect(config: Config) -> Controller:
    return Controller(site.find(config.slurm), config.slurm.controller_timeout)


def names_in(text: str) -> list[str]:
    try:
        names = hostlist.expand(text)
    except ValueError as error:
        raise UsageError(f"-w {text[:80]}: {error}.") from None
    if not names:
        raise UsageError("-w names no node.")
    return names


def unlisted(name: str) -> Node:
    """For when Slurm cannot be asked."""
    return Node(name, frozenset(), address=name)


def select(known: list[Node], names: str | None, partitions: str | None) -> list[Node]:
    """With no names, those that have GPUs, unless Slurm knows of none."""
    chosen = {node.name: node for node in known}
    if names is not None:
        wanted = names_in(names)
        if strangers := [name for name in wanted if name not in chosen]:
            raise UsageError(f"Slurm knows no node named {hostlist.fold(strangers)[:200]}.")
        chosen = {name: chosen[name] for name in wanted}
    if partitions is not None:
        every, asked = {x for node in known for x in node.partitions}, set(partitions.split(","))
        for name in asked - every:
            raise UsageError(f"Slurm has no partition '{name}' with nodes. {suggest(name, every)}")
        chosen = {name: node for name, node in chosen.items() if asked.intersection(node.partitions)}
    if names is None:
        chosen = {name: node for name, node in chosen.items() if node.has_gpus} or chosen
    if not chosen:
        raise UsageError("No node fits -w and -p together." if names else "Slurm knows no node.")
    return [chosen[name] for name in hostlist.in_order(chosen)]


def chosen(controller: Controller, names: str | None, partitions: str | None) -> list[Node]:
    try:
        return select(controller.nodes(), names, partitions)
    except ControllerError as error:
        raise CannotRunError(f"Cannot list Slurm's nodes: {error}.") from None


def is_asleep(node: Node) -> bool:
    return bool(node.states & _ASLEEP)


def is_dead(node: Node) -> bool:
    return bool(node.states & {"DOWN", "NOT_RESPONDING"})


def is_free(node: Node) -> bool:
    """Of jobs. One that is out of service may be so too."""
    return not node.states & _BUSY and (node.is_out or ("IDLE" in node.states and not is_dead(node)))


def state_of(node: Node) -> str:
    if is_dead(node):
        return "down" if "DOWN" in node.states else "not responding"
    if node.is_out:
        return "draining" if node.states & _BUSY else "drained"
    return "+".join(sorted(node.states)).lower()


@dataclass(frozen=True)
class Job:
    id: str  # its own, also for a task of an array
    state: str
    nodes: list[str]

    @property
    def lists_every_node(self) -> bool:
        """While a job completes, only the nodes that have yet to finish are listed. Once requeued, none."""
        return self.state != "COMPLETING" and bool(self.nodes)


def way_into(controller: Controller, job: str) -> tuple[list[str], tuple[int, int] | None]:
    """For a step in it: srun's options, and the job's user and group."""
    with contextlib.suppress(ControllerError):
        rows = controller.run("squeue", "--all", "--noheader", f"--jobs={job}", "--format=%A|%U|%G|%i")
        if match := re.search(rf"^{job}\|([0-9]+)\|([0-9]+)\|(?:([0-9]+)\+([0-9]+))?", rows, re.MULTILINE):
            user, group, leader, component = match.groups()
            options = [f"--jobid={leader}", f"--het-group={component}"] if leader else [f"--jobid={job}"]
            return options, (int(user), int(group))
    return [f"--jobid={job}"], None


def _refuse_if_several(job: str, rows: list[list[str]]) -> None:
    """The id of an array or of a heterogeneous job is also that of one part, which cannot speak for all."""
    own_first = sorted(rows, key=lambda row: job not in row[1:2])
    parts = [row[0] for row in own_first if row[0].startswith((f"{job}_", f"{job}+"))]
    if len(set(parts)) > 1 and ("+" in parts[0] or job != os.environ.get("SLURM_JOB_ID")):
        whole, part = ("heterogeneous", "component") if "+" in parts[0] else ("an array", "task")
        example = next((name for name in parts if "[" not in name), f"{job}_0")
        raise UsageError(f"Job {job} is {whole}. Name one {part}, such as {example}.")


def find_job(controller: Controller, job: str) -> Job | None:
    """The controller forgets a job minutes after its end. Accounting, where there is any, does not."""
    if not re.fullmatch(r"[0-9]{1,10}(?:[_+][0-9]{1,10})?", job):
        return None
    questions = (
        ("squeue", "--all", "--noheader", "--states=all", f"--jobs={job}", "--format=%i|%A|%T|%N"),
        ("sacct", "-X", "-P", "--noheader", f"--jobs={job}", "--format=JobID,JobIDRaw,State,NodeList"),
    )
    found = None
    for question in questions:
        try:
            rows = [line.split("|") for line in controller.run(*question).splitlines()]
        except ControllerError as error:
            if question[0] == "squeue" and "Invalid job id" not in str(error):
                raise
            continue
        _refuse_if_several(job, rows)
        for _, id, state, nodes in (row for row in rows if len(row) == 4 and job in row[:2]):
            found = Job(id, state.partition(" ")[0], [] if " " in nodes else hostlist.expand(nodes))
        if found and found.lists_every_node:
            break
    return found
