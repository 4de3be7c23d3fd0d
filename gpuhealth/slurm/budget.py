"""Drains a node only if the cluster's budget allows, however many nodes ask at the same instant.

It is Lamport's bakery, with room for several. A node's claim is a word at the end of its Comment in Slurm.
The node says that it is choosing, takes a ticket above all that it sees, and drains once the drained nodes,
the lower tickets and the nodes that may yet take a lower one leave room. The drain and the withdrawal of
the claim are one call, so the node is counted throughout.
"""

import random
import re
import time
from dataclasses import dataclass
from typing import Literal

from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.slurm.controller import Controller, ControllerError, Node

Outcome = Literal["drained", "already-out", "over-budget"]

_CLAIM = re.compile(r" ?gpuhealth-claim:([0-9]{1,9}):([0-9]{1,12})$")
_CHOOSING = 0
# A dead node's claim must end. This is far beyond the clock skew at which Slurm's own credentials fail.
_CLAIM_SECONDS = 900
_WAIT_SECONDS = 15


@dataclass(frozen=True)
class Usage:
    drained: int
    allowed: int
    size: int  # the nodes of which a share is taken

    @classmethod
    def of(cls, nodes: list[Node], settings: Slurm) -> "Usage":
        """A share is of the nodes with GPUs: a share of them all could be every one of those."""
        size = sum(node.has_gpus for node in nodes) or len(nodes)
        return cls(sum(node.is_ours for node in nodes), settings.budget(size), size)


def _ticket(node: Node) -> int | None:
    claim = _CLAIM.search(node.comment)
    return (
        int(claim[1]) if claim and time.time() - int(claim[2]) < _CLAIM_SECONDS and not node.is_ours else None
    )


def _comment(node: Node, ticket: int | None) -> str:
    """The site's own text is kept."""
    own = _CLAIM.sub("", node.comment)
    return own if ticket is None else f"{own} gpuhealth-claim:{ticket}:{time.time():.0f}".lstrip()


def withdraw_claim(controller: Controller, node: Node) -> None:
    """Also one that a killed hook left."""
    if _CLAIM.search(node.comment):
        controller.update(comment=_comment(node, None))


def drain(controller: Controller, settings: Slurm, reason: str, exempt: bool = False) -> Outcome:
    """Call it under the node's lock. After a ControllerError the claim stays: a drain may be under way."""
    nodes = controller.nodes()
    own, usage = controller.own(nodes), Usage.of(nodes, settings)
    has_room = exempt
    if not (exempt or own.is_out or usage.drained >= usage.allowed):
        own, has_room = _queue(controller, settings, own)
    if has_room and not own.is_out:
        controller.update(state="DRAIN", reason=reason, comment=_comment(own, None))
        return "drained"
    withdraw_claim(controller, own)
    return "already-out" if own.is_out else "over-budget"


def _queue(controller: Controller, settings: Slurm, own: Node) -> tuple[Node, bool]:
    """The node as last read, and whether there is room for it."""
    controller.update(comment=_comment(own, _CHOOSING))
    nodes = controller.nodes()
    ticket = 1 + max(_ticket(node) or 0 for node in nodes)
    controller.update(comment=_comment(controller.own(nodes), ticket))
    undecided, deadline, pause = {node.name for node in nodes}, time.monotonic() + _WAIT_SECONDS, 0.05
    while True:
        nodes = controller.nodes()
        own, usage = controller.own(nodes), Usage.of(nodes, settings)
        tickets = {node.name: _ticket(node) for node in nodes}
        if own.is_out:
            return own, False
        if tickets[own.name] != ticket:
            raise ControllerError("something else has rewritten the node's Comment, which held our claim")
        # A node that starts choosing after this will see our ticket, and take a higher one.
        undecided &= {name for name, other in tickets.items() if other == _CHOOSING}
        ahead = usage.drained + sum(bool(x and (x, name) < (ticket, own.name)) for name, x in tickets.items())
        if ahead + len(undecided) < usage.allowed:
            return own, True
        if ahead >= usage.allowed or time.monotonic() > deadline:
            return own, False
        time.sleep(random.uniform(pause, 2 * pause))
        pause = min(2 * pause, 1)
