"""The health warnings that the SPANK plugin prints to a job's owner."""

import contextlib
from collections.abc import Iterable
from typing import Any

from gpuhealth.core.redaction import redacted_entry
from gpuhealth.core.text import printable
from gpuhealth.slurm import notes

_MOST_WARNINGS = 5


def publish(findings: Iterable[dict[str, Any]]) -> None:
    """Only those about the hardware: a setting is the administrator's business, and would nag every job."""
    own = [each for each in findings if each["blame"] == "hardware" and each["status"] in ("warn", "fail")]
    own.sort(key=lambda each: each["status"] != "fail")
    text = "".join(
        f"{each['status'].upper()} {printable(each['summary'])} See `gpuhealth explain {each['id']}`.\n"
        for each in map(redacted_entry, own[:_MOST_WARNINGS])
    )
    with contextlib.suppress(OSError):
        if text != (notes.read("warnings") or ""):
            notes.write("warnings", text)
