"""XGMI and NVLink links, and the NVLink fabric."""

from collections.abc import Iterator

from gpuhealth.core.findings import Finding
from gpuhealth.core.readings import known
from gpuhealth.core.text import counted
from gpuhealth.devices.model import LINK_BLOCK, Gpu
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.checks import View, rise

NEEDS = ("links",)

_FULL_BASEBOARD = 8
_LINK_ERRORS = 100


def _up(gpu: Gpu) -> int:
    return sum(link.up for link in known(gpu.links) or ())


def _check_state(gpu: Gpu, view: View) -> Iterator[Finding]:
    links, siblings, sku = known(gpu.links), view.siblings(gpu), view.skus.find(gpu)
    if links is None:
        return
    down, up = [link.index for link in links if not link.up], _up(gpu)
    full = sku and len(siblings) + 1 >= _FULL_BASEBOARD and sku.hardware.links
    expected = max(len(links), full or 0)
    if up == expected or (not up and known(gpu.partition_mode) == "MIG"):  # MIG turns the links off
        return
    if up or any(_up(other) for other in siblings):
        named = f"link {down[0]} is" if len(down) == 1 else f"links {', '.join(map(str, down))} are"
        which = f" ({named} down)" if down and up else ""
        yield finding(
            "link.down", gpu, f"{up} of {expected} links are up{which}", up=up, expected=expected, down=down
        )
    elif siblings:  # a GPU that a virtual machine has alone is cut off on purpose
        yield finding("link.all-down", gpu, "no link is up, on this GPU or on its siblings")


def _check_error_block(gpu: Gpu, view: View) -> Iterator[Finding]:
    """Where the driver shows no link state, this is the only sign of a failed link."""
    blocks = view.series(gpu, lambda each: each.ecc_by_block)
    totals = [each[LINK_BLOCK].uncorrected for each in blocks if LINK_BLOCK in each]
    if new := rise(totals):
        yield finding("link.uncorrectable", gpu, counted(new, "new uncorrectable link error"), errors=new)
    elif totals and totals[-1]:
        yield finding(
            "link.past-errors",
            gpu,
            f"{counted(totals[-1], 'uncorrectable link error')} on record",
            errors=totals[-1],
        )


def check(gpu: Gpu, view: View) -> Iterator[Finding]:
    yield from _check_state(gpu, view)
    yield from _check_error_block(gpu, view)
    totals = [
        sum(known(link.errors) or 0 for link in links) for links in view.series(gpu, lambda each: each.links)
    ]
    if (errors := rise(totals)) >= _LINK_ERRORS:
        yield finding("link.errors", gpu, f"{errors:,} new link errors", errors=errors)
    if (fabric := known(gpu.fabric)) and fabric.state != "healthy":
        seen = f"its fabric state is {fabric.state}" + (f" ({fabric.detail})" if fabric.detail else "")
        # Joining takes a minute after each boot.
        yield finding(
            "link.fabric",
            gpu,
            seen,
            status="fail" if fabric.state == "unhealthy" else "warn",
            state=fabric.state,
        )
