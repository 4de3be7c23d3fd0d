"""Makes findings from their entries, which are in entries/. That folder's gpu.yaml explains the keys."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from gpuhealth.core.findings import Action, Blame, Clear, Finding, Status
from gpuhealth.core.schema import fill, parse_seconds, parse_yaml, setting
from gpuhealth.devices.model import Gpu


@dataclass(frozen=True)
class Entry:
    status: Status = "unknown"
    blame: Blame = "hardware"
    action: Action = "none"
    seen: str = ""
    meaning: str = ""
    remedy: str = ""
    clears: tuple[Clear, ...] = ("recovery",)
    quiet: float | None = setting(None, "For clears: time.", low=1, parse=parse_seconds)
    latched: bool = False
    needs_siblings: bool = False
    test_suffices: bool = False
    needs_witness: bool = False
    stops_tests: bool = False

    @property
    def is_polled(self) -> bool:
        """Whether it needs three bad samples in a row."""
        return "recovery" in self.clears and not self.latched


@cache
def entries_by_file() -> dict[str, dict[str, Entry]]:
    tables = {
        path.stem: parse_yaml(path.read_text(encoding="utf-8"), path.name).mapping("")
        for path in sorted(Path(__file__).with_name("entries").glob("*.yaml"))
    }
    return {
        stem: {id: fill(Entry(), each, id) for id, each in table.items()} for stem, table in tables.items()
    }


@cache
def entries() -> dict[str, Entry]:
    return {id: entry for table in entries_by_file().values() for id, entry in table.items()}


def needs_reset(id: str, status: Status, action: Action) -> bool:
    """Whether a test proves nothing until the GPU has been reset, or the node rebooted."""
    return status == "fail" and action in ("reset", "reboot") and not entries().get(id, Entry()).test_suffices


def with_usual(clears: tuple[Clear, ...], of_gpu: bool) -> tuple[Clear, ...]:
    """A person can clear any finding, and a new serial any about a GPU."""
    usual: tuple[Clear, ...] = ("serial", "person") if of_gpu else ("person",)
    return (*(each for each in clears if each not in usual), *usual)


def finding(
    id: str,
    gpu: Gpu | None,
    seen: str,
    /,
    *,
    place: str = "",
    status: Status | None = None,
    action: Action | None = None,
    involves: tuple[int, ...] = (),
    device: str = "",
    pci: str | None = None,
    **evidence: Any,
) -> Finding:
    """`seen` and `place` make the summary: "GPU 3, place: seen.". `pci` is for a device that is no GPU."""
    entry = entries()[id]
    status = status or entry.status
    subject = ", ".join(filter(None, [f"GPU {gpu.index}" if gpu else "", place]))
    summary = f"{subject}: {seen}" if subject else seen
    return Finding(
        id=id,
        status=status,
        blame="none" if status == "unknown" else entry.blame,
        action="none" if status == "unknown" else action or entry.action,
        summary=summary if summary.endswith(".") else f"{summary}.",
        meaning=entry.meaning,
        remedy=entry.remedy.format(
            gpu=gpu and gpu.index, seed=evidence.get("seed"), test=evidence.get("test")
        ),
        gpu=gpu.index if gpu else None,
        pci=gpu.pci if gpu else pci,
        evidence=evidence,
        involves=involves,
        device=device,
        clears=with_usual(entry.clears, gpu is not None),
        quiet_seconds=entry.quiet,
    )


def as_unknown(suspected: Finding, why: str) -> Finding:
    return replace(suspected, status="unknown", blame="none", action="none", meaning=why)


def without_witness(suspected: Finding) -> Finding:
    """The finding as it stands when nothing shows that the fault is not our own."""
    why = (
        "No sibling GPU ran the same test with no finding, and the driver reports no fault in that part, "
        "so the cause may be gpuhealth or a library and not the GPU."
    )
    remedy = "Run the same test with other GPUs of this model. If they pass, treat this GPU as faulty."
    return replace(as_unknown(suspected, why), remedy=remedy)
