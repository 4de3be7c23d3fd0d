"""Puts the status service's, the agents' and Slurm's evidence together."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Thread
from typing import Any

from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.hostlist import fold
from gpuhealth.core.plain import plain
from gpuhealth.fleet import cluster
from gpuhealth.fleet.agents import Agents
from gpuhealth.fleet.hang import activity, ranks
from gpuhealth.fleet.hang.activity import Activity, Watched
from gpuhealth.fleet.hang.ras import Place, Poll
from gpuhealth.fleet.hang.service import Service
from gpuhealth.reports.json_format import SCHEMA
from gpuhealth.slurm.controller import ControllerError, Node

_MOST_NODES_NAMED = 2
_MOST_WARNINGS = 10
_ODD = {"idle": "is idle while most others wait", "working": "is still at work while most others wait"}


@dataclass
class Suspect:
    node: str  # the address, if no node owns up to it
    why: list[str]
    gpu: int | None = None
    pci: str | None = None
    rank: int | None = None
    pid: int | None = None
    findings: list[str] = field(default_factory=list)


def _gpu_of(place: Place, node: str | None, seen: Activity) -> Watched | None:
    holders = [
        gpu
        for name in ([node] if node else seen.gpus)
        for gpu in seen.gpus.get(name, {}).values()
        if place.pid in gpu.pids and gpu.is_the_jobs
    ]
    if len(holders) == 1:
        return holders[0]
    # A cgroup hides other jobs' GPUs, and the library then counts only the job's own.
    every = list(seen.gpus.get(node or "", {}).values())
    own = [gpu for gpu in every if gpu.is_the_jobs]
    readings = {each.pci: each for gpus in (every, own) for each in gpus[place.gpu : place.gpu + 1]}
    fitting = [gpu for gpu in readings.values() if gpu.is_the_jobs]
    return fitting[0] if len(fitting) == 1 else None


def _from_service(
    reading: ranks.Reading, last: Poll, service: Service, seen: Activity, nodes: Sequence[Node]
) -> list[Suspect]:
    reasons = dict.fromkeys(reading.missing, "does not answer the other ranks") or reading.behind
    names, suspects = service.names({place.host for place in reasons}), []
    dead = [node.name for node in nodes if cluster.is_dead(node) and node.name not in names.values()]
    if len(strangers := {place.host for place in reasons} - names.keys()) == len(dead) == 1:
        names[strangers.pop()] = dead[0]
    for place, why in reasons.items():
        gpu, rank = _gpu_of(place, names.get(place.host), seen), last.ranks.get(place, (0, None))[1]
        suspect = Suspect(
            gpu.node if gpu else names.get(place.host, place.host), [why], rank=rank, pid=place.pid
        )
        if gpu:
            suspect.gpu, suspect.pci = gpu.index, gpu.pci
            suspect.why += [f"its GPU is {gpu.doing}"] * (gpu.doing != "unknown")
        else:
            suspect.why.append(f"the job calls its GPU {place.gpu}")
        suspects.append(suspect)
    return suspects


def _from_outside(seen: Activity, nodes: Sequence[Node], advances: bool) -> list[Suspect]:
    if dead := [node for node in nodes if cluster.is_dead(node) and node.name in seen.silent]:
        return [
            Suspect(x.name, [f"Slurm has it as {cluster.state_of(x)}, and its agent is silent"]) for x in dead
        ]
    failed = {
        (name, each.gpu): Suspect(name, ["has a hardware failure"], each.gpu, each.pci)
        for name, findings in seen.findings.items()
        for each in findings
        if each.status == "fail" and each.blame == "hardware"
    }
    odd = [
        Suspect(gpu.node, [_ODD[gpu.doing]], gpu.index, gpu.pci)
        for gpu in activity.odd_ones_out(seen, advances)
    ]
    return list(failed.values()) or odd


def _are_few(suspects: Iterable[Suspect]) -> bool:
    return 0 < len({each.node for each in suspects}) <= _MOST_NODES_NAMED


def _watch_aside(*arguments: Any) -> "Future[Activity]":
    """In a daemon thread, so that Ctrl-C need not wait for the polls."""
    result: Future[Activity] = Future()

    def work() -> None:
        try:
            result.set_result(activity.watch(*arguments))
        except Exception as error:
            result.set_exception(error)

    Thread(target=work, daemon=True).start()
    return result


def _remarks(polls: Sequence[Poll], service: Service, seen: Activity) -> list[str]:
    remarks = service.problems + ["NCCL and RCCL have the service from version 2.24 on."] * (not polls)
    if polls and polls[-1].erring:
        remarks.append(f"{len(polls[-1].erring)} of the ranks report an error. They are usually the victims.")
    if polls and not polls[-1].is_json and not any(each.counts for each in polls):
        remarks.append("This version of the library shows counts only when they differ, and they never did.")
    warnings = [
        f"{name}: {x.summary}" for name, own in seen.findings.items() for x in own if x.status == "warn"
    ]
    return (
        remarks
        + warnings[:_MOST_WARNINGS]
        + [f"No agent's readings from {fold(seen.silent)}."] * bool(seen.silent)
        + [f"Only the GPUs on which the job has a process are known. {seen.withheld}."] * bool(seen.withheld)
    )


def inquire(config: Config, job_id: str, polls: int, interval: float, address: str | None) -> dict[str, Any]:
    """The JSON of `fleet hang`."""
    controller, agents = cluster.connect(config), Agents(config)
    try:
        job = cluster.find_job(controller, job_id)
        if job is None or job.state != "RUNNING":
            state = f"is {job.state.lower()}" if job else "is not known to Slurm"
            raise CannotRunError(
                f"Job {job_id} {state}. For one that has ended, use `gpuhealth job {job_id}`."
            )
        nodes = [node for node in controller.nodes() if node.name in job.nodes]
    except ControllerError as error:
        raise CannotRunError(f"Cannot ask Slurm about job {job_id}: {error}.") from None
    watching, service = (
        _watch_aside(agents, nodes, job.id, polls, interval),
        Service(config, controller, job.id, nodes),
    )
    answers = service.poll(polls, interval, address)
    seen, reading = watching.result(), ranks.read(answers)
    candidates = _from_service(reading, answers[-1], service, seen, nodes) if answers else []
    advances = reading.state == "advancing" and len(answers) == polls  # else it may have crashed since
    if not _are_few(candidates):
        outside = _from_outside(seen, nodes, advances)
        both = [x for x in candidates if any(x.node == y.node and y.gpu in (None, x.gpu) for y in outside)]
        candidates = both or candidates or outside
    for each in candidates:
        each.findings = [x.summary for x in seen.findings.get(each.node, ()) if x.gpu in (None, each.gpu)]
    candidates.sort(key=lambda each: (each.node, each.gpu or 0))
    is_named, is_well = _are_few(candidates), advances and not candidates
    return {
        "schema": SCHEMA,
        "simulated": seen.simulated,
        "verdict": "fail" if is_named else "pass" if is_well else "unknown",
        "job_id": job.id,
        "nodes": fold(job.nodes),
        "state": reading.state,
        "polls": len(answers),
        "format": None if not answers else "json" if answers[-1].is_json else "text",
        "suspects": plain(candidates) if is_named else [],
        "candidates": [] if is_named else plain(candidates),
        "gpus": [gpu.figures() for gpu in seen.of_the_job()],
        "network_bytes_per_second": seen.network_bytes_per_second,
        "remarks": _remarks(answers, service, seen),
    }
