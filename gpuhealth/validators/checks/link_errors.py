"""The error counts of the links, as part of the `links` test."""

from collections.abc import Iterator, Sequence

from gpuhealth.core.findings import Finding
from gpuhealth.core.readings import known
from gpuhealth.core.text import counted
from gpuhealth.devices.model import LINK_BLOCK, Gpu, Link
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.checks import View, rise

_LINK_ERRORS = 100
_REPEATED_RECOVERIES = 3  # of one link. Fewer may follow from a reset of its far end
_BIT_ERROR_RATIO = 1e-12  # where DCGM draws the line


def _rises(samples: Sequence[Sequence[Link]], counter: str) -> dict[int, int]:
    """By link, so that a link that comes back or a count that was not read is no rise."""
    counts: dict[int, list[int]] = {}
    for place, links in enumerate(samples):
        for link in links if not place or links is not samples[place - 1] else ():
            if (count := known(getattr(link, counter))) is not None:
                counts.setdefault(link.index, []).append(count)
    return {index: new for index, series in counts.items() if (new := rise(series))}


def _check_error_block(gpu: Gpu, view: View) -> Iterator[Finding]:
    """Where the driver shows no link state, this is the only sign of a failed link."""
    blocks = view.series(gpu, lambda each: each.ecc_by_block)
    totals = [each[LINK_BLOCK].uncorrected for each in blocks if LINK_BLOCK in each]
    if new := rise(totals):
        seconds = view.now.monotonic - view.history[0].monotonic
        seen = counted(new, "new uncorrectable link error")
        yield finding("link.uncorrectable", gpu, seen, errors=new, window_seconds=seconds)
    elif totals and totals[-1]:
        seen = f"{counted(totals[-1], 'uncorrectable link error')} on record"
        yield finding("link.past-errors", gpu, seen, errors=totals[-1])


def _check_recoveries(gpu: Gpu, samples: Sequence[Sequence[Link]]) -> Iterator[Finding]:
    totals = {link.index: known(link.recoveries) or 0 for link in samples[-1]}
    if failed := _rises(samples, "failed_recoveries"):
        link = max(failed, key=lambda index: failed[index])
        yield finding("link.unstable", gpu, f"link {link} went into recovery and failed to train", link=link)
    elif totals:
        risen = _rises(samples, "recoveries")
        link = max(risen or totals, key=lambda index: totals.get(index, 0))
        count = totals.get(link, 0)
        repeated = count >= _REPEATED_RECOVERIES
        if risen or repeated:
            id = "link.past-errors" if not risen else "link.unstable" if repeated else "link.errors"
            times = f"{counted(count, 'time')} since the driver loaded"
            seen = (
                f"link {link} has just had to train again, {times}"
                if risen
                else f"link {link} has had to train again {times}"
            )
            yield finding(id, gpu, seen, link=link, recoveries=count)


def check(gpu: Gpu, view: View) -> Iterator[Finding]:
    yield from _check_error_block(gpu, view)
    if errors := sum(_rises(view.series(gpu, lambda each: each.c2c_links), "errors").values()):
        yield finding("c2c.errors", gpu, f"{counted(errors, 'new error')} on its C2C links", errors=errors)
    if not (samples := view.series(gpu, lambda each: each.links)):
        return
    if (errors := sum(_rises(samples, "errors").values())) >= _LINK_ERRORS:
        yield finding("link.errors", gpu, f"{errors:,} new link errors", errors=errors)
    elif errors := sum(_rises(samples, "symbol_errors").values()):
        seen = f"{counted(errors, 'new symbol error')} that its links could not correct"
        yield finding("link.errors", gpu, seen, errors=errors)
    if view.is_booting:  # links still train, and a ratio over so few bits means little
        return
    yield from _check_recoveries(gpu, samples)
    ratios = ((known(link.bit_error_ratio) or 0, link.index) for link in samples[-1] if link.up)
    ratio, link = max(ratios, default=(0, 0))
    if ratio > _BIT_ERROR_RATIO:
        seen = f"link {link} has a bit error ratio of {ratio:.0e}, and the limit is {_BIT_ERROR_RATIO:.0e}"
        yield finding("link.error-rate", gpu, seen, link=link, bit_error_ratio=ratio)
