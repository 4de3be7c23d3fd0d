"""What anyone may read of a finding. Text that is not listed here is withheld."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuhealth.core.findings import Finding
from gpuhealth.core.scrubbing import shortened_path

WITHHELD = "withheld"  # the key of the evidence that lists what was left out

# These are worded from our own text and the hardware's readings.
_OWN_FAMILIES = {
    *("allreduce", "baseline", "c2c", "clock", "criteria", "driver", "ecc", "fabric-manager", "fleet", "gpu"),
    *("history", "host", "host-memory", "imex", "link", "log", "memory", "mount", "network", "node", "pcie"),
    *("port", "reading", "repair", "sdc", "slurm", "speed", "store", "test", "thermal", "throttle"),
    "version",
}
_NAMES_PROCESSES = "gpu.busy"
# Of any other finding, the evidence's figures stay, and these.
_PLAIN_EVIDENCE = (
    *("addresses", "serials", "also", "ended_by", "first_stamp", "last_stamp", "job", WITHHELD),
    *("unit", "measure", "check", "vendor", "cause"),
)
# A finding with one of these comes from a kernel-log rule, and has the rule's words as its summary.
_LOG_LINES = {"first_message", "last_message"}


def is_figures(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_figures, value))
    return isinstance(value, int | float | None)


def _changes(found: Mapping[str, Any]) -> dict[str, Any]:
    id, given = found["id"], found["evidence"]
    from_log = not _LOG_LINES.isdisjoint([*given, *given.get(WITHHELD, ())])
    if not from_log and id.partition(".")[0] in _OWN_FAMILIES and id != _NAMES_PROCESSES:
        return {}
    evidence = {key: each for key, each in given.items() if key in _PLAIN_EVIDENCE or is_figures(each)}
    withheld = {*given.get(WITHHELD, ()), *given.keys() - evidence.keys(), *["summary"] * (not from_log)}
    place = found["device"] or (found["pci"] if found["gpu"] is None else f"GPU {found['gpu']}")
    summary = f"{place}: " * bool(place) + f"{id}, whose details are withheld."
    return {
        "summary": found["summary"] if from_log else summary,
        "evidence": evidence | {WITHHELD: sorted(withheld)},
    }


def redacted(finding: Finding) -> Finding:
    """Without the names of users and processes, log lines, and programs' output."""
    return replace(finding, **changes) if (changes := _changes(vars(finding))) else finding


def redacted_entry(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The same, for a finding as our JSON gives it."""
    return {**entry, **_changes(entry)}


def public_device(id: str, device: str) -> str:
    """A mount's path can name a user. A missing mount's comes from the site's configuration."""
    return shortened_path(device) if device.startswith("/") and id != "mount.missing" else device


def redacted_off_the_node(finding: Finding) -> Finding:
    """Also without what the mount table tells, which only the node's own users can read."""
    if not finding.device.startswith("/"):
        return redacted(finding)
    device, evidence = public_device(finding.id, finding.device), dict(finding.evidence)
    if evidence.pop("source", None):
        evidence[WITHHELD] = ["source"]
    summary = finding.summary.replace(finding.device, device)
    return redacted(replace(finding, summary=summary, device=device, evidence=evidence))
