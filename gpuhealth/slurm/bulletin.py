"""The agent's verdict, as a file for the hooks: a few plain lines for quick.py, then JSON."""

import json
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

from gpuhealth.core.paths import run_directory, write_aside_and_rename
from gpuhealth.core.redaction import redacted_entry
from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.slurm import quick


def outline(gpus: Iterable[Mapping[str, Any]]) -> str:
    """Changes when Slurm's numbers for the GPUs may have."""
    return " ".join(f"{gpu['pci']}/{gpu['partitions']}" for gpu in gpus)


def publish(document: Mapping[str, Any], boot: str, settings: Slurm, config_signature: str) -> None:
    """Every user can read it."""
    document = {**document, "findings": list(map(redacted_entry, document.get("findings", ())))}
    tests = (",".join(map(str, (x.min_nodes, x.min_gpus, *x.partitions))) for x in settings.prolog_tests)
    facts = {
        "boot": boot,
        "written": int(time.monotonic() * 1000),
        "verdict": document["verdict"],
        "config": config_signature,
        "gpus": outline(document["gpus"]),
        "tests": " ".join(tests),
    }
    lines = [quick.HEADING, *(f"{key} {value}" for key, value in facts.items()), "", json.dumps(document)]
    write_aside_and_rename(run_directory() / "verdict", "\n".join(lines).encode())


def withdraw() -> None:
    """The file stays, to show that an agent has run here."""
    write_aside_and_rename(run_directory() / "verdict", b"stopped\n")


def was_ever_published() -> bool:
    return os.path.exists(run_directory() / "verdict")


def read() -> dict[str, Any] | None:
    """None unless it is fresh."""
    found = quick.fresh_bulletin(str(run_directory()), os.environ.get("GPUHEALTH_ROOT", ""))
    try:
        return dict(json.loads(found[1])) if found else None
    except (ValueError, TypeError):
        return None
