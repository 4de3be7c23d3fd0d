"""Every node's health now: what its agent says, beside what Slurm says."""

import re
import time
from collections.abc import Sequence
from typing import Any, get_args

from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.findings import Action
from gpuhealth.core.hostlist import fold
from gpuhealth.core.redaction import WITHHELD
from gpuhealth.fleet import cluster, documents, domains, drift
from gpuhealth.fleet.agents import Agents, Silence
from gpuhealth.reports.fleet.survey import Item, Node, Survey
from gpuhealth.slurm import controller
from gpuhealth.validators.catalogue import finding

_OUR_REASON = re.compile(
    rf"{controller.PREFIX} (?:held \([^)]*\): |returning: )?(?P<id>[\w.-]+) on (?P<where>.*), "
    rf"action (?P<action>{'|'.join(get_args(Action))})\b"
)


def nodes_to_ask(
    config: Config, names: str | None, partitions: str | None
) -> tuple[list[controller.Node], list[Item]]:
    """Nodes that are named can be asked when Slurm cannot, which is when it matters most."""
    named = None if names is None else cluster.names_in(names)
    try:
        return cluster.chosen(cluster.connect(config), names, partitions), []
    except CannotRunError as error:
        if named is None or partitions is not None:
            raise CannotRunError(f"{error} With -w alone the agents are asked all the same.") from None
        doubt = Item.of(finding("fleet.no-controller", None, str(error)))
        return [cluster.unlisted(name) for name in named], [doubt]


def _silent(name: str, silence: Silence) -> Node:
    node = Node(name)
    node.add("agent", finding("fleet.no-answer", None, f"The agent cannot be read: {silence.why}"))
    return node


def _from_reason(node: Node, listed: controller.Node, reason: "re.Match[str]") -> None:
    """All that is left of a fault on a node that no longer answers."""
    remedy = f"See `gpuhealth explain {reason['id']}`."
    item = Item(reason["id"], "fail", f"Drained for {reason['id']} on {reason['where']}.", node.name)
    action: Any = reason["action"]
    item.blame, item.action, item.device, item.remedy = "hardware", action, reason["where"], remedy
    item.first_seen = listed.reason_time
    node.findings.append(item)
    node.mark("slurm", "fail")


def _add_slurms_word(node: Node, listed: controller.Node) -> None:
    node.slurm_state, node.slurm_reason = cluster.state_of(listed), listed.reason
    node.tests["slurm"] = "pass" if listed.states else "unknown"
    has_failure = any(each.status == "fail" for each in node.findings)
    reason = _OUR_REASON.match(listed.reason) if listed.is_ours else None
    if reason and not has_failure and not node.gpus:
        _from_reason(node, listed, reason)
    elif listed.is_ours and has_failure and not cluster.is_dead(listed):
        node.mark("slurm", "fail")
    elif listed.is_out or cluster.is_dead(listed):
        id = "fleet.down" if cluster.is_dead(listed) else "fleet.drained"
        seen = f"Slurm has it as {node.slurm_state}" + f": {listed.reason}" * bool(listed.reason)
        node.add("slurm", finding(id, None, seen, ours=listed.is_ours)).first_seen = listed.reason_time


def gather(config: Config, listed: Sequence[controller.Node]) -> Survey:
    awake = [each for each in listed if each.is_out or not cluster.is_asleep(each)]
    agents = Agents(config)
    answers = agents.ask(
        awake, "/v1/status", lambda name, reply: documents.from_status(name, documents.parse(reply))
    )
    survey = Survey("gpuhealth fleet status", time.time(), [])
    for each in awake:
        answer = answers[each.name]
        survey.nodes.append(_silent(each.name, answer) if isinstance(answer, Silence) else answer)
        _add_slurms_word(survey.nodes[-1], each)
    if asleep := [each.name for each in listed if each.name not in answers]:
        survey.notes.append(f"Powered down by Slurm, and not asked: {fold(asleep)}.")
    partial = (x.name for x in survey.nodes if any(WITHHELD in each.evidence for each in x.findings))
    if why := {name: agents.withheld[name] for name in partial if name in agents.withheld}:
        survey.notes.append(f"Details from {fold(why)} are withheld, since {next(iter(why.values()))}.")
    drift.judge(survey.nodes)
    domains.judge(survey.nodes)
    return survey
