"""Times, and what clears a finding, in words."""

import time
from collections.abc import Iterable

from gpuhealth.core.findings import Clear

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))
_CLEARS = {
    "recovery": "recovery",
    "reset": "a reset",
    "reboot": "a reboot",
    "fleet": "a pass of the same test in root's `gpuhealth fleet diag`",
    "serial": "a new serial",
    "person": "a person",
}


def duration(seconds: float) -> str:
    """In the largest unit that it has two of."""
    size, name = next((each for each in _UNITS if seconds >= 2 * each[0]), (1, "s"))
    return f"{max(0, seconds) / size:.0f} {name}"


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def either(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def what_clears(clears: Iterable[Clear], quiet: float, test: str) -> str:
    words = _CLEARS | {"time": f"{duration(quiet)} without a repeat", "test": f"a pass of {test}"}
    return either(words[each] for each in clears)
