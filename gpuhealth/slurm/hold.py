"""A held node waits for a person or a part, and must then pass a test before it takes a job."""

import re

from gpuhealth.slurm.controller import HELD, PREFIX, RETURNING, Controller, Node, dated

# In the node's Comment. It is all that a login node can leave for a node that is no longer drained.
_WAIVER = " gpuhealth-untested"
_STAGE = re.compile(rf"{HELD} \([^)]*\):|{RETURNING}:|{PREFIX}")


def cause(node: Node) -> str:
    """Our reason, less what it says of a hold."""
    return _STAGE.sub("", node.reason, count=1).strip()


def end(controller: Controller, node: Node) -> None:
    """The node stays drained, tests itself, and returns if it passes."""
    reason = dated(f"{RETURNING}: {cause(node)}", node.drained_at)
    controller.run("scontrol", "update", f"nodename={node.name}", "state=DRAIN", f"reason={reason}")


def resume_untested(controller: Controller, node: Node) -> None:
    """Without the waiver, a node that was held would drain itself again for its test."""
    waiver = [f"comment={(node.comment + _WAIVER).lstrip()}"] * node.reason.startswith((HELD, RETURNING))
    controller.run("scontrol", "update", f"nodename={node.name}", f"state={node.way_back}", *waiver)


def take_waiver(controller: Controller, node: Node) -> bool:
    """Whether there was one. The site's own text is kept."""
    if _WAIVER not in f" {node.comment}":
        return False
    controller.update(comment=f" {node.comment}".replace(_WAIVER, "").removeprefix(" "))
    return True
