"""A held node waits for a person or a part, and must then pass a test before it takes a job."""

import re
import time
from collections.abc import Sequence

from gpuhealth.slurm.assessment import Entry
from gpuhealth.slurm.controller import HELD, PREFIX, RETURNING, Controller, Node, dated
from gpuhealth.validators.ledger.desk import Desk

NEEDS_PART = "a part must be replaced"

_MOST_DRAINS = 3
_DRAINS_DAYS = 7
# In the node's Comment. It is all that a login node can leave for a node that is no longer drained.
_WAIVER = " gpuhealth-untested"
_STAGE = re.compile(rf"{HELD} \([^)]*\):|{RETURNING}:|{PREFIX}")


def why(node: Node, faults: Sequence[Entry], desk: Desk) -> str:
    """Empty if it need not be held."""
    if any(each["action"] == "rma" for each in faults):
        return NEEDS_PART
    if node.reason.startswith(RETURNING):
        return ""
    since = time.time() - _DRAINS_DAYS * 86400
    drains = sum(each.kind == "drained" and each.time > since for each in desk.deeds())
    return f"{drains} drains in {_DRAINS_DAYS} days" if drains >= _MOST_DRAINS else ""


def needs_no_part(desk: Desk) -> bool:
    """Only the record that held the node can say so. A lost store does not, and nor does a silence."""
    held_for = {x["record"] for deed in desk.deeds() if deed.kind == "held" for x in deed.faults}
    orders = [x for x in desk.ledger.book().records if x.finding.action == "rma" and x.uid in held_for]
    return bool(orders) and all(each.closed for each in orders) and not desk.doubts


def cause(node: Node) -> str:
    """Our reason, less what it says of a hold."""
    return _STAGE.sub("", node.reason, count=1).strip()


def end(controller: Controller, node: Node) -> None:
    """The node stays drained, tests itself, and returns if it passes."""
    reason = dated(f"{RETURNING}: {cause(node)}", node.drained_at)
    controller.run("scontrol", "update", f"nodename={node.name}", "state=DRAIN", f"reason={reason}")


def resume_untested(controller: Controller, node: Node) -> None:
    """Without the waiver, a node that was held, or has rebooted, would drain itself again for its test."""
    waiver = f"comment={(node.comment + _WAIVER).lstrip()}"
    controller.run("scontrol", "update", f"nodename={node.name}", f"state={node.way_back}", waiver)


def take_waiver(controller: Controller, node: Node) -> bool:
    """Whether there was one. The site's own text is kept."""
    if _WAIVER not in f" {node.comment}":
        return False
    controller.update(comment=f" {node.comment}".replace(_WAIVER, "").removeprefix(" "))
    return True
