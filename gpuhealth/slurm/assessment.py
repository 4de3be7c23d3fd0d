"""The node's health as a hook sees it: the agent's verdict, or else a level-1 run of its own."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from gpuhealth.core.config import Config
from gpuhealth.core.findings import Action
from gpuhealth.core.paths import host_path
from gpuhealth.core.plain import plain
from gpuhealth.core.redaction import public_device
from gpuhealth.devices.host.files import uptime
from gpuhealth.reports.json_format import finding_entry
from gpuhealth.slurm import bulletin, commands, notes, user_warnings
from gpuhealth.validators import host
from gpuhealth.validators.checks import inventory
from gpuhealth.validators.ledger import LogFeed
from gpuhealth.validators.ledger.desk import Desk

Entry = Mapping[str, Any]  # a finding or a GPU, as in the JSON of `status`

_LOG_SECONDS = 2


def gravity(fault: Entry) -> int:
    return get_args(Action).index(fault["action"])


@dataclass(frozen=True)
class Assessment:
    verdict: str
    faults: tuple[Entry, ...]  # the findings that call for a drain, the gravest first
    gpus: tuple[Entry, ...]
    released: bool = False  # someone has the agent keep off the GPUs, so we do too
    findings: tuple[Entry, ...] = ()  # all of them

    @classmethod
    def of(cls, document: Entry) -> "Assessment":
        faults = [each for each in document["findings"] if each["drain"]]
        faults.sort(key=lambda each: (-gravity(each), each["first_seen"] or 0))
        gpus, released = tuple(document["gpus"]), document.get("released", False)
        return cls(document["verdict"], tuple(faults), gpus, released, tuple(document["findings"]))

    def lasting_faults(self, config: Config) -> list[Entry]:
        """Less a driver that may yet be loaded in this boot. It counts at once only when a job comes."""
        booting = host.settings(config).is_booting(uptime())
        return [each for each in self.faults if not (booting and each["id"] == "driver.not-loaded")]

    @property
    def can_be_tested(self) -> bool:
        """A test on a stalled driver would only hang."""
        return not (self.faults or self.released or any(x["id"] == "driver.stalled" for x in self.findings))


def _is_listed(address: str) -> bool:
    return os.path.exists(host_path(f"/sys/bus/pci/devices/{address}"))


def from_agent() -> Assessment | None:
    """None if it has no verdict yet, or a GPU has left the bus since it gave one."""
    if (document := bulletin.read()) is None:
        return None
    found = Assessment.of(document)
    present = all(_is_listed(gpu["pci"]) for gpu in found.gpus)
    return found if found.faults or found.released or (document["settled"] and present) else None


def assess(seconds: float) -> Assessment:
    """Raises CannotRunError."""
    if found := from_agent():
        return found
    document = commands.report(["diag", "-r", "1"], seconds)
    # A node with no GPU needs no agent.
    if document["gpus"] and bulletin.read() is None and bulletin.was_ever_published():
        notes.report("agent", "The agent has stopped, so the hooks run level 1 themselves.")
    user_warnings.publish(document["findings"])
    return Assessment.of(document)


def without_the_driver(desk: Desk, config: Config) -> Assessment:
    """While the GPUs are released: the bus, the kernel log and the record, none of which opens them."""
    ledger = desk.ledger
    with contextlib.closing(LogFeed(config, ledger)) as feed:
        feed.poll(_LOG_SECONDS)
    here = [pci for pci, seat in ledger.seats.memory.items() if seat["boot"] == ledger.boot]
    desk.add("inventory", [inventory.gone(pci) for pci in here if not _is_listed(pci)])
    found = [
        plain(finding_entry(each.finding, ledger.simulated))
        for each in desk.items()
        if each.counts and each.record.simulated == ledger.simulated
    ]
    return Assessment.of({"verdict": "unknown", "findings": found, "gpus": (), "released": True})


def describe(faults: Sequence[Entry]) -> str:
    """For a drain's reason: the finding, the device and the action. A device's name can come from a log."""
    first = faults[0]
    places = [f"GPU {each}" for each in first["involves"] or [first["gpu"]] if each is not None]
    places += [public_device(first["id"], first["device"]), first["pci"]]
    places += [f"serial {each}" for each in first["evidence"].get("serials", ())[:1] if each and first["pci"]]
    where = " ".join(dict.fromkeys(filter(None, places)))[:120] or "this node"
    more = f" (+{len(faults) - 1} more)" if len(faults) > 1 else ""
    return re.sub(
        r"[^\w .,:/()+-]", "_", f"{first['id']} on {where}, action {first['action']}{more}", flags=re.ASCII
    )
