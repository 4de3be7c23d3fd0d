"""ECC counts are judged by their rise. A total with no history only warns."""

from collections.abc import Iterator

from gpuhealth.core.findings import Finding
from gpuhealth.core.readings import Absent, Reading, known
from gpuhealth.core.text import counted
from gpuhealth.devices.model import LINK_BLOCK, ErrorCounts, Gpu
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.checks import View, rise

NEEDS = ("ecc", "ecc_enabled")

_STORM_ERRORS = 100
_STORM_ERRORS_A_SECOND = 1
# NVIDIA takes a GPU back above these counts in one bank of SRAM, where it has SEC-DED or only parity.
_SRAM_SEC_DED_LIMIT, _SRAM_PARITY_LIMIT = 2, 4


def _without_links(gpu: Gpu) -> Reading[ErrorCounts]:
    link = (known(gpu.ecc_by_block) or {}).get(LINK_BLOCK)
    if link is None or isinstance(gpu.ecc, Absent):
        return gpu.ecc
    return ErrorCounts(
        gpu.ecc.corrected - link.corrected, gpu.ecc.uncorrected - link.uncorrected, gpu.ecc.deferred
    )


def _worn_sram(gpu: Gpu) -> Finding | None:
    """The counts name no bank, so only the driver's own flag, in the `repair` test, returns a GPU."""
    lifetime, flag = known(gpu.sram_lifetime_errors) or 0, gpu.sram_threshold_exceeded
    if known(flag) or lifetime <= _SRAM_SEC_DED_LIMIT:
        return None
    recent = (known(gpu.ecc_by_block) or {}).get("sram", ErrorCounts(0, 0)).uncorrected
    seen = f"{lifetime:,} uncorrectable SRAM errors in its life, {recent:,} of them since the driver loaded"
    has_no_flag = isinstance(flag, Absent) and flag.kind == "unsupported"
    recurring = has_no_flag and recent and lifetime > _SRAM_PARITY_LIMIT
    return finding(
        "ecc.sram", gpu, seen, status="fail" if recurring else "warn", errors=lifetime, recent=recent
    )


def check(gpu: Gpu, view: View) -> Iterator[Finding]:
    # Cards outside the table often ship with it off.
    if known(gpu.ecc_enabled) is False and view.skus.find(gpu):
        yield finding("ecc.disabled", gpu, "ECC is off")
    counts = view.series(gpu, _without_links)
    seconds = view.now.monotonic - view.history[0].monotonic
    lost = [each.uncorrected + each.deferred for each in counts]
    blocks = sorted(
        name for name, each in (known(gpu.ecc_by_block) or {}).items() if each.uncorrected + each.deferred
    )
    if sram := _worn_sram(gpu):
        yield sram
    explained = sram and blocks == ["sram"]
    if new := rise(lost):
        seen = f"{counted(new, 'new uncorrectable ECC error')} in {seconds:.1f} s"
        yield finding("ecc.uncorrectable", gpu, seen, errors=new, blocks=blocks, window_seconds=seconds)
    elif lost and lost[-1] and not (known(gpu.repair_pending) or known(gpu.repair_failed) or explained):
        seen = f"{counted(lost[-1], 'uncorrectable ECC error')} on record"
        yield finding("ecc.past-errors", gpu, seen, errors=lost[-1], blocks=blocks)
    corrected = rise(each.corrected for each in counts)
    if corrected >= max(_STORM_ERRORS, seconds * _STORM_ERRORS_A_SECOND):
        yield finding(
            "ecc.storm", gpu, f"{corrected:,} corrected ECC errors in {seconds:.1f} s", errors=corrected
        )
