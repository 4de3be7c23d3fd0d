"""The result of `slurm doctor`, as text and as JSON."""

import socket
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gpuhealth.core import findings
from gpuhealth.core.findings import Status
from gpuhealth.core.paths import is_simulated
from gpuhealth.core.text import printable
from gpuhealth.reports.json_format import SCHEMA

_GRAVEST_FIRST: tuple[Status, ...] = ("fail", "unknown", "warn", "pass")
_WIDTH = 110


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    seen: str
    remedy: str = ""


def verdict(checks: Sequence[Check]) -> Status:
    return findings.verdict(each.status for each in checks)


def render(checks: Sequence[Check]) -> str:
    names = max((len(each.name) for each in checks), default=0)
    lines = []
    for check in checks:
        head = f"{check.status.upper():<8}{check.name:<{names + 2}}"
        for text in filter(None, (check.seen, check.remedy and f"-> {check.remedy}")):
            for part in textwrap.wrap(
                printable(text), _WIDTH - len(head), break_long_words=False, break_on_hyphens=False
            ):
                lines.append(head + part)
                head = " " * len(head)
    counts = Counter(each.status for each in checks)
    tally = ", ".join(f"{counts[each]} {each}" for each in _GRAVEST_FIRST if counts[each])
    return "\n".join(
        [*lines, "", f"{verdict(checks).upper()}: {tally}" + " (simulated node)" * is_simulated()]
    )


def to_json(checks: Sequence[Check]) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "host": socket.gethostname(),
        "simulated": is_simulated(),
        "verdict": verdict(checks),
        "checks": [asdict(each) for each in checks],
    }
