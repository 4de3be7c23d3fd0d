"""What a node's state is called in Kubernetes: one condition, and events."""

import hashlib
import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

from gpuhealth.core.findings import Action, Finding
from gpuhealth.core.redaction import redacted_off_the_node
from gpuhealth.core.text import printable
from gpuhealth.exporters.state import NodeState
from gpuhealth.validators.results import identity

EVENT_NAMESPACE = "default"  # the only one that takes events about a node
_MESSAGE_BYTES = 1000
_MOST_CAUSES = 3
_BEING_INSTALLED = ("driver.not-loaded", "driver.mismatch")


class Condition(NamedTuple):
    """As node-problem-detector's, True is the problem."""

    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    provisional: bool = False  # nothing has been judged, so it must not lift a True


class Event(NamedTuple):
    key: str  # equal for a repeat, which the API server then refuses
    type: Literal["Normal", "Warning"]
    reason: str
    message: str
    time: float


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _reason(finding: Finding) -> str:
    """SdcUnitMismatch from sdc.unit-mismatch."""
    return "".join(each for each in finding.id.title() if each.isascii() and each.isalnum())[:128]


def _sentence(finding: Finding) -> str:
    """Many can read a node's conditions and events."""
    place = "" if finding.gpu is None else f" on GPU {finding.gpu} ({finding.pci})"
    return f"{finding.id}{place}, action {finding.action}: {redacted_off_the_node(finding).summary}"


def _message(state: NodeState, text: str) -> str:
    marked = "Simulated. " * state.simulated + printable(text)
    return marked.encode()[:_MESSAGE_BYTES].decode(errors="ignore")


def _causes(findings: Sequence[Finding]) -> str:
    more = len(findings) - _MOST_CAUSES
    return " ".join([*map(_sentence, findings[:_MOST_CAUSES]), *[f"And {more} more."] * (more > 0)])


def lacks_only_a_driver(state: NodeState) -> bool:
    """An operator installs the driver minutes after each boot, so a reboot for this would never end."""
    faults = {each.id for each in state.findings if each.drain}
    return bool(faults) and faults.issubset(_BEING_INSTALLED)


def condition(state: NodeState, awaits_driver: bool = False) -> Condition:
    faults = [each for each in state.findings if each.drain]
    faults.sort(key=lambda each: -get_args(Action).index(each.action))  # the gravest gives the reason
    if awaits_driver:
        return Condition("Unknown", "WaitingForDriver", _message(state, _causes(faults)), True)
    if faults:
        return Condition("True", _reason(faults[0]), _message(state, _causes(faults)))
    if state.released:
        return Condition("Unknown", "Released", _message(state, "The agent has let go of the GPUs."), True)
    if not (state.settled and state.sampled):
        return Condition("Unknown", "NotJudged", _message(state, "The agent has no verdict yet."), True)
    own = [each for each in state.findings if each.status == state.verdict and each.blame != "application"]
    if state.verdict == "pass":
        return Condition("False", "Pass", _message(state, "Nothing is held against this node's GPUs."))
    if state.verdict == "warn":
        return Condition("False", "Warn", _message(state, _causes(own)))
    reason = "NotTheHardware" if state.verdict == "fail" else "NotKnown"
    return Condition("Unknown", reason, _message(state, _causes(own) or "Some GPUs cannot be read."))


def finding_events(state: NodeState, now: float) -> list[Event]:
    """Failures first. A job's own faults are not the node's events."""
    return [
        Event(
            repr((identity(each), status, each.first_seen)),
            "Warning",
            _reason(each),
            _message(state, f"{status.upper()} {_sentence(each)}"),
            now,
        )
        for status in ("fail", "warn")
        for each in state.findings
        if each.status == status and each.blame != "application"
    ]


def transition_event(kind: str, new: Condition, now: float) -> Event:
    if new.status == "True":
        return Event(repr((new, now)), "Warning", kind, new.message, now)
    return Event(repr((new, now)), "Normal", f"{kind}Cleared", new.message, now)


def event_document(event: Event, node: str) -> dict[str, Any]:
    digest = hashlib.sha256(f"{node} {event.key}".encode(errors="replace")).hexdigest()[:24]
    return {
        "metadata": {"name": f"gpuhealth.{digest}", "namespace": EVENT_NAMESPACE},
        # The name stands for the uid, as in the kubelet's events: `kubectl describe node` looks for that.
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
        "type": event.type,
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "gpuhealth", "host": node},
        "firstTimestamp": timestamp(event.time),
        "lastTimestamp": timestamp(event.time),
        "count": 1,
    }
