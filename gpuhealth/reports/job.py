"""A job's summary, for the person who ran it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gpuhealth.core.hostlist import fold
from gpuhealth.core.text import counted
from gpuhealth.reports.job_line import MAIN_FIGURES, percent
from gpuhealth.reports.page import Page, grouped
from gpuhealth.reports.wording import duration, moment

Summary = Mapping[str, Any]

_MOST_ROWS = 32
_WELL_COVERED = 0.95
_SUSTAINED = 0.1  # share of the time
_ANSWERS = {
    "hardware": "the node",
    "application": "the application",
    "no evidence": "no evidence against either",
    "unknown": "unknown",
}
_CAUSES = {
    "thermal": "heat",
    "hardware-thermal": "the hardware's thermal slowdown",
    "power-brake": "the power brake",
    "hardware": "a hardware slowdown",
}
_OUTCOMES = {
    "pending": "A user's run did not pass. Where gpuhealth's Slurm hooks are installed, they repeat it once "
    "the GPU is free and the node is in service. Elsewhere, tell the administrator.",
    "not reproduced": "A user's run did not pass, but this one did. A fault that comes and goes can hide "
    "from a test, so tell the administrator if it recurs.",
    "inconclusive": "A user's run did not pass, and no test of root's has decided. Tell the administrator.",
}
_ENDS = {"process": "last process seen", "lost": "last seen", "reboot": "last seen before a reboot"}


def _tflops(value: float) -> str:
    return f"{value:,.1f}"


_FIGURES: tuple[tuple[str, str, Callable[[float], str]], ...] = (
    *MAIN_FIGURES,
    ("tflops", "TFLOP/s", _tflops),
    ("peak_ratio", "Of peak", percent),
    ("throttled_ratio", "Throttled", percent),
)


def _node(part: Summary) -> str:
    """Only the parts of a job on several nodes have one."""
    return f"{part['node']}:" if "node" in part else ""


def _name(gpu: Summary) -> str:
    part = "" if gpu.get("partition") is None else f".{gpu['partition']}"
    return f"{_node(gpu)}{gpu['pci'] if gpu['index'] is None else gpu['index']}{part}"


def _outcome(run: Summary) -> Iterator[str]:
    """Slurm gives the epilog 0:0 also for a job that it has cancelled, timed out or requeued."""
    state, (status, _, signal) = run.get("slurm_state"), (run["exit"] or "").partition(":")
    if state and state != "RUNNING":
        yield f"{state} in Slurm"
    if signal not in ("", "0"):
        yield f"killed by signal {signal}"
    elif status and (status != "0" or state == "COMPLETED"):
        yield f"exit status {status}"


def _times(run: Summary) -> str:
    began = "Start not known" if run["started"] is None else f"Started {moment(run['started'])}"
    if run["ended"] is not None:
        end = f"{_ENDS.get(run['ended_by'], 'ended')} {moment(run['ended'])}"
    else:
        end = f"{'running at' if run['state'] == 'running' else 'last seen'} {moment(run['updated'])}"
    length = "" if run["seconds"] is None else f" ({duration(run['seconds'])})"
    return ", ".join([began, end + length, *_outcome(run)])


def _cells(of: Summary) -> Iterator[str]:
    for key, _, spell in _FIGURES:
        yield "-" if of[key]["value"] is None else spell(of[key]["value"]) + "*" * of[key]["shared"]


def _caveats(summary: Summary) -> Iterator[str]:
    alike: dict[str, list[str]] = {}
    for key, name, _ in _FIGURES:
        if summary[key]["value"] is None:
            alike.setdefault(f"not known: {summary[key]['reason'].rstrip('.')}", []).append(name)
        elif summary[key]["sampled"]:
            measured = f"measured for {summary[key]['coverage']:.1%} of the time"
            alike.setdefault(f"estimated from samples, and {measured}", []).append(name)
        elif summary[key]["coverage"] < _WELL_COVERED:
            alike.setdefault(f"measured for {summary[key]['coverage']:.0%} of the time", []).append(name)
    for caveat, names in alike.items():
        yield f"{', '.join(names)}: {caveat}."
    if any(summary[key]["shared"] for key, *_ in _FIGURES):
        yield "* The GPU was shared, so this includes other jobs' work."


def _remarks(summary: Summary) -> Iterator[str]:
    if peak := summary["peak_tflops"]:
        mfu = summary["mfu"]["value"]
        yield f"Dense {summary['precision']} peak: {_tflops(peak)} TFLOP/s each." + (
            "" if mfu is None else f" MFU: {mfu:.1%}." + " Is --model-flops for one GPU?" * (mfu > 1)
        )
    if summary["tflops"]["value"] is None and summary["matrix_active_ratio"]["value"]:
        yield "Matrix-active time is no FLOP count, but about the most that the share of the peak can be."
    others = summary["tflops_by_precision"].items()
    for precision, rate in (each for each in others if each[0] != summary["precision"] and each[1] >= 0.05):
        yield f"It also did {_tflops(rate)} TFLOP/s in {precision} on each: see --precision."
    if idle := [_name(each) for each in summary["gpus"] if each["idle"]]:
        yield f"Allocated and never used: GPU {', '.join(idle)}."
    if unused := summary["unused_partitions"]:
        yield f"Allocated and never used: {counted(unused, 'partition')}, which the figures leave out."
    busy, units = summary["busy_ratio"]["value"], summary["cu_active_ratio"]["value"]
    if busy and units is not None and busy > 0.5 and units < 0.1 * busy:
        yield f"Busy, but with {units:.0%} of the compute units at work, as when waiting in a collective."
    for gpu in summary["gpus"]:
        for cause, share in gpu["throttled_by"].items():
            if share >= _SUSTAINED and cause != "power":
                why = _CAUSES.get(cause, cause)
                yield f"GPU {_name(gpu)} was slowed for {share:.0%} of the time by {why}."
    if (share := summary["throttled_by"].get("power", 0)) >= _SUSTAINED:
        yield f"At the power cap for {share:.0%} of the time, which is normal under load."


def _evidence(page: Page, summary: Summary) -> None:
    order = ("hardware", "application", "unclear", "warning")
    for fault in sorted(summary["faults"], key=lambda each: order.index(each["role"])):
        page.gap()
        repeats = f", {fault['count']:,} times" * (fault["count"] > 1)
        page.line(
            f"{_node(fault)}{fault['id']} ({fault['role']}), {moment(fault['first_seen'])}{repeats}",
            bold=True,
        )
        page.paragraph(fault["summary"], "  ")
        for quoted in fault["lines"]:
            page.line(f"  > {quoted}")


def _least_busy(page: Page, gpus: Sequence[Summary]) -> list[Summary]:
    page.line(f"The {_MOST_ROWS // 4} least busy of {len(gpus):,} GPUs. --json has them all.")
    return sorted(gpus, key=lambda gpu: gpu["busy_ratio"]["value"] or 0)[: _MOST_ROWS // 4]


def _table(page: Page, summary: Summary, gpus: Sequence[Summary]) -> None:
    """The job's own numbers for its GPUs are shown where they are not the node's."""
    rows = [["GPU", "In job", "Model", *(name for _, name, _ in _FIGURES)]]
    for gpu in gpus:
        in_job = "-" if gpu["index_in_job"] is None else str(gpu["index_in_job"])
        rows.append([_name(gpu), in_job, gpu["model"] or "-", *_cells(gpu)])
    rows += [["All", "", "", *_cells(summary)]] * (len(gpus) > 1)
    if all(gpu["index_in_job"] in (None, gpu["index"]) for gpu in gpus):
        rows = [[row[0], *row[2:]] for row in rows]
    page.table(rows[0], rows[1:], numeric=True)


def _later_tests(page: Page, summary: Summary) -> None:
    tests = summary["later_tests"]
    if passes := sum(each["outcome"] == "passed" for each in tests):
        page.paragraph(f"Since it began, {passes:,} of its GPUs passed a test for silent data corruption.")
    if summary["answer"] == "no evidence" and summary["gpus"]:
        page.paragraph("After NaNs or a spike in the loss, add --verify to test its GPUs for wrong results.")
    for each in (x for x in tests if x["outcome"] != "passed"):
        page.gap()
        heading = f"Root's {each['test']} test of GPU {_name(each)}: {each['outcome']}"
        page.line(f"{heading}, {moment(each['time'])}", bold=True)
        page.paragraph(_OUTCOMES.get(each["outcome"]) or f"{each['summary']} ({each['finding']})", "  ")


def _earlier_runs(page: Page, summary: Summary) -> None:
    missing = summary.get("earlier_missing", {})
    if summary["earlier_runs"] or missing:
        page.gap()
        page.line(f"This is the job's latest run on {summary['host']}. Before it:")
    for run in summary["earlier_runs"]:
        page.paragraph(f"{_node(run)} {_times(run)}. {run['reason']}".lstrip(), "  ")
    for why, names in grouped((why, name) for name, why in missing.items()).items():
        page.paragraph(f"No record from {fold(names)}, where it may have run: {why}.", "  ")


def render(summary: Summary) -> str:
    page, gpus = Page(), summary["gpus"]
    owner = f" of {summary['user']}" if summary["user"] else ""
    label = " (SIMULATED: these are not a real GPU's figures)" * summary["simulated"]
    page.line(f"Job {summary['job_id']}{owner} on {summary['host']}{label}", bold=True)
    page.line(_times(summary))
    page.gap()
    if gpus:
        shown = gpus if len(gpus) <= _MOST_ROWS or "node" not in gpus[0] else _least_busy(page, gpus)
        _table(page, summary, shown)
        page.gap()
    for text in (*_remarks(summary), *_caveats(summary)) if gpus else ["It is not known to have used a GPU."]:
        page.paragraph(text)
    page.gap()
    page.line(f"Node or code: {_ANSWERS[summary['answer']]}", bold=True)
    page.paragraph(summary["reason"])
    _later_tests(page, summary)
    _evidence(page, summary)
    _earlier_runs(page, summary)
    return str(page)
