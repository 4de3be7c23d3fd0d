"""Arithmetic on readings that may be absent."""

from collections.abc import Callable
from typing import Any, TypeVar

from gpuhealth.core.readings import Absent, Reading, unsupported
from gpuhealth.devices.model import NOT_REPORTED, Gpu, updated

T = TypeVar("T")
U = TypeVar("U")


def then(reading: Reading[T], function: Callable[[T], Reading[U]]) -> Reading[U]:
    return reading if isinstance(reading, Absent) else function(reading)


def scaled(reading: Reading[float], times: float = 1, per: float = 1) -> Reading[float]:
    return reading if isinstance(reading, Absent) else reading * times / per


def nonzero(reading: Reading[T], what: str) -> Reading[T]:
    """For quantities that cannot be 0, which the driver writes when it has no figure."""
    return unsupported(f"the driver gives 0 for {what}") if reading == 0 else reading


def first(*readings: Reading[T]) -> Reading[T]:
    """The first value, or else the reason that says most: a failure before a lack of support."""
    reasons = []
    for reading in readings:
        if not isinstance(reading, Absent):
            return reading
        reasons.append(reading)
    return min(reasons, key=lambda reason: (reason.kind == "unsupported", reason is NOT_REPORTED))


def merged(gpu: Gpu, other: Gpu) -> Gpu:
    """`gpu`, with each reading that it lacks taken from `other`."""
    lacking = [name for name, value in vars(gpu).items() if isinstance(value, Absent)]
    found: dict[str, Any] = {name: first(getattr(gpu, name), getattr(other, name)) for name in lacking}
    return updated(gpu, found)
