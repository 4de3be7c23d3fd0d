"""Takes what a run has proved, or disproved, to each node's record. The node then drains or returns."""

import contextlib
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.findings import Finding
from gpuhealth.core.hostlist import fold
from gpuhealth.core.plain import plain
from gpuhealth.core.typed import typed
from gpuhealth.fleet import cluster, proofs, srun
from gpuhealth.fleet.run_files import Request
from gpuhealth.fleet.scheduler import Scheduler
from gpuhealth.fleet.tasks import Task
from gpuhealth.reports.fleet.survey import Item, Node, Survey
from gpuhealth.slurm import bulletin
from gpuhealth.slurm.controller import ControllerError
from gpuhealth.store import files
from gpuhealth.store.book import Book
from gpuhealth.validators import catalogue
from gpuhealth.validators.ledger.desk import Desk
from gpuhealth.validators.watch import Stopped, stoppable

DONE = "gpuhealth-recorded"

_SOURCE = "fleet"
_WAIT_SECONDS = 30
_JOB_SECONDS = 60
_AGENT_SECONDS = 10


@dataclass
class Update:
    """For one node's record."""

    faults: list[Item] = field(default_factory=list)
    disproved: list[str] = field(default_factory=list)  # records' names
    uuids: dict[str, str] = field(default_factory=dict)  # of the GPUs that were tested, by PCI address

    @property
    def arguments(self) -> tuple[str, ...]:
        return "fleet", "record", json.dumps(plain(self))


def _as_finding(item: Item) -> Finding:
    base = catalogue.finding(item.id, None, item.summary, device=item.device, pci=item.pci)
    return replace(
        base, gpu=item.gpu, involves=tuple(item.involves), remedy=item.remedy, evidence=item.evidence
    )


def store(config: Config, text: str) -> None:
    """On the node. It returns once the agent knows, so that the epilog drains before the next job starts."""
    try:
        update = typed(Update, json.loads(text))
        if not all(map(proofs.is_of_comparison, update.faults)):
            raise ValueError("it holds a finding that no comparison gives")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"This is not what `gpuhealth fleet diag` sends: {error}.") from None
    if not files.may_write():
        raise CannotRunError(f"This user cannot write to {files.directory()}.")
    desk = Desk(config)
    seats = desk.ledger.seats
    swapped = {seats.ids[pci] for pci, uuid in update.uuids.items() if seats.ids.get(pci, uuid) != uuid}
    found = [x for x in map(_as_finding, update.faults) if swapped.isdisjoint(seats.ids_of(x))]
    standing = (x for x in desk.ledger.book().records if x.uid in update.disproved and x.closed is None)
    desk.ledger.adopt(Book(tuple(each.cleared("fleet", time.time()) for each in standing)))
    records = {each.record for each in desk.add(_SOURCE, found)}
    if desk.doubts:
        raise CannotRunError(desk.doubts[0].summary)
    deadline = time.monotonic() + _AGENT_SECONDS
    while (said := bulletin.read()) and time.monotonic() < deadline:
        known = {each["record"] for each in said["findings"]}
        if records <= known and known.isdisjoint(update.disproved):
            break
        time.sleep(0.1)


def _send(config: Config, request: Request, updates: Mapping[str, Update]) -> Iterator[str]:
    """To the nodes that are free, or soon will be. Yields those that have stored it."""
    hurried = replace(config, fleet=replace(config.fleet, wait=min(config.fleet.wait, _WAIT_SECONDS)))
    tasks = [Task((name,), each.arguments, _JOB_SECONDS, loads=False) for name, each in updates.items()]
    with (
        contextlib.suppress(Stopped, ControllerError, CannotRunError),
        stoppable(None),
        Scheduler(hurried, request, lambda *_: None) as jobs,
    ):
        yield from (each.task.nodes[0] for each in jobs.run(tasks) if DONE in each.lines)


def _deliver(config: Config, request: Request, updates: Mapping[str, Update]) -> dict[str, str]:
    """For each node that has not stored it, what has become of it."""
    late = updates.keys() - set(_send(config, request, updates)) if updates else set()
    controller, fates = cluster.connect(config), {}
    for name in late:
        try:
            job = srun.queue(controller, config, name, updates[name].arguments)
            fates[name] = f"Slurm could not run it there yet, so job {job} waits at the head of the queue"
        except (ControllerError, CannotRunError) as error:
            fates[name] = f"That has failed, so the node does not know: {str(error).rstrip('.')}"
    return fates


def _update_of(node: Node, fresh: proofs.Fresh, stale: list[str]) -> Update:
    update = Update(uuids={gpu.pci: gpu.uuid for gpu in node.gpus if gpu.uuid})
    update.disproved = [each.record for each in node.on_record if proofs.is_disproved(node, each, fresh)]
    for item in (each for each in proofs.faults_of(node) if not proofs.is_known_to_node(node, each)):
        if proofs.is_fresh(item, fresh):
            update.faults.append(proofs.as_recorded(item))
        else:
            stale.append(node.name)
    return update


def _notes(survey: Survey, updates: Mapping[str, Update], fates: Mapping[str, str]) -> Iterator[str]:
    told: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node in (each for each in survey.nodes if each.name in updates):
        update, fate = updates[node.name], fates.get(node.name, "")
        if ids := ", ".join(dict.fromkeys(each.id for each in update.faults)):
            verb = "To be recorded" if fate else "Recorded"
            told[f"{verb} on {{}}, which drains in enforce mode: {ids}.", fate].append(node.name)
        if ids := ", ".join(dict.fromkeys(x.id for x in node.on_record if x.record in update.disproved)):
            told[f"{'To be cleared' if fate else 'Cleared'} on {{}} by this test: {ids}.", fate].append(
                node.name
            )
    for (words, fate), names in told.items():
        yield words.replace("{}", fold(names)) + f" {fate}." * bool(fate)


def settle(config: Config, request: Request, survey: Survey, fresh: proofs.Fresh, is_trusted: bool) -> None:
    """The survey then also holds what earlier runs had recorded, and this one has not disproved."""
    fresh, stale = fresh if is_trusted else proofs.Fresh(), list[str]()
    updates = {node.name: _update_of(node, fresh, stale) for node in survey.nodes}
    needed = {name: each for name, each in updates.items() if each.faults or each.disproved}
    survey.notes += _notes(survey, needed, _deliver(config, request, needed))
    if stale:
        why = "they are from an earlier command" if is_trusted else "they are not root's alone"
        survey.notes.append(
            f"These results add nothing to the record of {fold(stale)}, since {why}. A new run as root does."
        )
    for node in survey.nodes:
        found = proofs.faults_of(node)
        for item in (each for each in node.on_record if each.status != "skip"):  # which is silenced
            if item.record not in updates[node.name].disproved and not proofs.is_among(item, found):
                node.recall(item)
