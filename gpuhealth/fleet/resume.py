"""Lifts drains that are ours, and no others. A held node tests itself, and returns if it passes."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuhealth.core.config import Config
from gpuhealth.fleet import cluster, documents
from gpuhealth.fleet.agents import Agents, Silence
from gpuhealth.slurm import hold
from gpuhealth.slurm.controller import HELD, RETURNING, Controller, ControllerError, Node, parse_nodes
from gpuhealth.validators import catalogue

_POLL_SECONDS = 5


@dataclass(frozen=True)
class Outcome:
    node: str
    outcome: Literal["resumed", "would resume", "testing", "kept", "not ours", "error"]
    why: str


Answer = documents.Document | Silence


def _ask(config: Config, nodes: Sequence[Node]) -> dict[str, Answer]:
    return Agents(config).ask(nodes, "/v1/status", lambda _, reply: documents.parse(reply))


def _failures(answer: Answer) -> list[str]:
    findings = () if isinstance(answer, Silence) else answer.findings
    return sorted({each.id for each in findings if each.status == "fail" and each.blame == "hardware"})


def _objection(node: Node, answer: Answer, is_named: bool) -> str:
    """What --force overrides."""
    if node.reason.startswith(HELD) and not is_named:
        return "it is held for a person. Name it with -w"
    if isinstance(answer, Silence):
        return f"its agent cannot be read: {answer.why}"
    if failures := _failures(answer):
        is_retested = all("fleet" in catalogue.entries().get(x, catalogue.Entry()).clears for x in failures)
        advice = "Retest it with `gpuhealth fleet diag`, or clear" if is_retested else "Clear"
        return f"{', '.join(failures)} still stands. {advice} it there with `gpuhealth findings clear`"
    return "" if answer.verdict in ("pass", "warn") else f"its verdict is {answer.verdict}"


def _lift(controller: Controller, node: Node, force: bool) -> Outcome:
    try:
        # Read again, since a person may have taken the node while the agents were asked.
        [now] = parse_nodes(controller.run("scontrol", "--all", "show", "node", node.name))
        if not now.is_ours or now.is_in_other_hands or now.reason != node.reason:
            return Outcome(node.name, "kept", "its state changed meanwhile")
        if now.reason.startswith((HELD, RETURNING)) and not force:
            hold.end(controller, now)
            return Outcome(node.name, "testing", "it returns by itself if it passes its test")
        hold.resume_untested(controller, now)
    except ControllerError as error:
        return Outcome(node.name, "error", str(error))
    return Outcome(node.name, "resumed", node.reason)


def _after_test(before: Node, now: Node, answer: Answer) -> Outcome | None:
    if not now.is_out:
        return Outcome(now.name, "resumed", before.reason)
    if why := ", ".join(_failures(answer)) or now.reason * (not now.reason.startswith(RETURNING)):
        return Outcome(now.name, "kept", f"it has not passed its test: {why}")
    return None


def await_tests(
    config: Config, listed: Sequence[Node], outcomes: Sequence[Outcome], seconds: float
) -> list[Outcome]:
    """The outcomes, once the held nodes have been tested or the time is up."""
    controller, deadline = cluster.connect(config), time.monotonic() + seconds
    before, latest = {node.name: node for node in listed}, {each.node: each for each in outcomes}
    while (
        testing := {x for x, y in latest.items() if y.outcome == "testing"}
    ) and time.monotonic() < deadline:
        time.sleep(min(_POLL_SECONDS, seconds))
        with contextlib.suppress(ControllerError):
            nodes = [each for each in controller.nodes() if each.name in testing]
            answers = _ask(config, nodes)
            for now in nodes:
                latest[now.name] = _after_test(before[now.name], now, answers[now.name]) or latest[now.name]
    return list(latest.values())


def resume(
    config: Config, listed: Sequence[Node], *, are_named: bool, force: bool, dry_run: bool
) -> Iterator[Outcome]:
    controller, ours = cluster.connect(config), [node for node in listed if node.is_ours]
    answers = _ask(config, [] if force else ours)
    for node in (each for each in listed if each.is_out):
        if not node.is_ours:
            yield Outcome(node.name, "not ours", node.reason)
        elif node.is_in_other_hands:
            yield Outcome(node.name, "kept", f"Slurm has it as {'+'.join(sorted(node.states))}")
        elif not force and (why := _objection(node, answers[node.name], are_named)):
            yield Outcome(node.name, "kept", why)
        else:
            yield (
                Outcome(node.name, "would resume", node.reason) if dry_run else _lift(controller, node, force)
            )
