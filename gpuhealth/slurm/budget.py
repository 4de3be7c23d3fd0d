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
from typing import Literal, get_args

from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.slurm.controller import Controller, ControllerError, Node, dated

Limit = Literal["max_drained", "max_drained_per_hour"]
Outcome = Literal["drained", "already-out"] | Limit  # or the limit that is used up
LIMITS = get_args(Limit)

_CLAIM = re.compile(r" ?gpuhealth-claim:([0-9]{1,9}):([0-9]{1,12})$")
_CHOOSING = 0
# A dead node's claim must end. This is far beyond the clock skew at which Slurm's own credentials fail.
_CLAIM_SECONDS = 900
_WAIT_SECONDS = 15
_HOUR = 3660  # a reason's time is cut to the minute


@dataclass(frozen=True)
class Usage:
    drained: int
    allowed: int
    in_the_hour: int
    allowed_in_the_hour: int
    size: int  # the nodes of which a share is taken

    @classmethod
    def of(cls, nodes: list[Node], settings: Slurm) -> "Usage":
        """A share is of the nodes with GPUs: a share of them all could be every one of those."""
        size = sum(node.has_gpus for node in nodes) or len(nodes)
        times, now = [node.drained_at or 0 for node in nodes if node.is_ours], time.time()
        lately = sum(abs(now - each) < _HOUR for each in times)
        return cls(len(times), settings.budget(size), lately, settings.hourly_budget(size), size)

    def used_up(self, ahead: int = 0) -> Limit | None:
        """The limit that leaves no room for a drain, once so many others have been made."""
        if self.drained + ahead >= self.allowed:
            return "max_drained"
        return "max_drained_per_hour" if self.in_the_hour + ahead >= self.allowed_in_the_hour else None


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


def drain(
    controller: Controller, settings: Slurm, reason: str, exempt: bool = False, since: float | None = None
) -> Outcome:
    """Call it under the node's lock. After a ControllerError the claim stays: a drain may be under way."""
    nodes = controller.nodes()
    own, usage = controller.own(nodes), Usage.of(nodes, settings)
    limit = None if exempt else usage.used_up()
    if not (exempt or own.is_out or limit):
        own, limit = _queue(controller, settings, own)
    if refusal := "already-out" if own.is_out else limit:
        withdraw_claim(controller, own)
        return refusal
    controller.update(state="DRAIN", reason=dated(reason, since or time.time()), comment=_comment(own, None))
    return "drained"


def _queue(controller: Controller, settings: Slurm, own: Node) -> tuple[Node, Limit | None]:
    """The node as last read, and the limit that leaves no room for it."""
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
            return own, None
        if tickets[own.name] != ticket:
            raise ControllerError("something else has rewritten the node's Comment, which held our claim")
        # A node that starts choosing after this will see our ticket, and take a higher one.
        undecided &= {name for name, other in tickets.items() if other == _CHOOSING}
        ahead = sum(bool(x and (x, name) < (ticket, own.name)) for name, x in tickets.items())
        at_worst = usage.used_up(ahead + len(undecided))
        if not at_worst or usage.used_up(ahead) or time.monotonic() > deadline:
            return own, at_worst
        time.sleep(random.uniform(pause, 2 * pause))
        pause = min(2 * pause, 1)
