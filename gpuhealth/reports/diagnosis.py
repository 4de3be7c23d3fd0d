"""The report of `diag` for people: a table of tests by GPU, the figures, and each finding."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuhealth.core.findings import Finding, Status, rank, worst
from gpuhealth.core.readings import known
from gpuhealth.core.text import counted
from gpuhealth.reports.page import Page, gpus_named
from gpuhealth.reports.wording import moment, what_clears
from gpuhealth.validators.ledger import LEVEL_2
from gpuhealth.validators.plan import BY_NAME
from gpuhealth.validators.results import Report, TestResult

# Test, measurement, label.
_FIGURES = (
    ("memory_bandwidth", "gbps", "memory copy, GB/s"),
    ("pcie", "host_to_device_gbps", "from host, GB/s"),
    ("pcie", "device_to_host_gbps", "to host, GB/s"),
    ("p2p", "slowest_gbps", "slowest peer, GB/s"),
    ("allreduce", "bus_gbps", "all-reduce bus, GB/s"),
    *(
        ("gemm", f"{name}_tflops", f"{name.upper()}, TFLOP/s")
        for name in ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8")
    ),
    ("gemm", "int8_tflops", "INT8, TOP/s"),
    ("stress", "tflops", "sustained, TFLOP/s"),
    ("stress", "power_watts", "sustained power, W"),
    ("stress", "power_limit_watts", "power limit, W"),
    ("stress", "peak_celsius", "hottest sensor, C"),
)


def heading(page: Page, report: Report, what: str) -> None:
    models = ", ".join(
        f"{count} x {model}" for model, count in Counter(gpu.model for gpu in report.gpus).items()
    )
    drivers = "".join(f", driver {version}" for each in report.drivers if (version := known(each.version)))
    page.line(f"{what} on {report.host}: {models or 'no GPU'}{drivers}", bold=True)
    if report.simulated:
        page.line("Simulated node: no figure here was measured on a GPU.")
    if image := report.compute_image:
        page.line(f"ROCm is from the image {image['name']}: {image['reference']} ({image['digest'][:19]}).")
    for reason, indexes in _grouped((gpu.presence_reason, gpu.index) for gpu in report.out_of_scope).items():
        page.line(f"Out of scope: {gpus_named(indexes)} ({reason}).")


def _grouped(pairs: Iterator[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def _cell(statuses: Sequence[Status]) -> str:
    status = worst(statuses) if statuses else "-"
    return status.upper() if status in ("fail", "warn") else status


def _is_of_host(row: TestResult) -> bool:
    return row.name in BY_NAME and BY_NAME[row.name].mode == "host"


def _results(page: Page, report: Report) -> None:
    rows = [row for row in report.tests if not _is_of_host(row)]
    columns: list[int | None] = [gpu.index for gpu in report.gpus]
    columns += [None] if any(row.gpu is None for row in rows) else []
    cells = _grouped(((row.name, row.gpu), row.status) for row in rows)
    names = dict.fromkeys(row.name for row in rows)
    header = ["Test", *("node" if column is None else f"GPU {column}" for column in columns)]
    page.table(header, ([name, *(_cell(cells.get((name, each), ())) for each in columns)] for name in names))
    if of_host := _grouped((row.name, row) for row in report.tests if _is_of_host(row)):
        page.gap()
        page.table(
            ("Host", "Result", ""),
            (
                [name, _cell([x.status for x in own]), own[-1].reason or own[-1].note]
                for name, own in of_host.items()
            ),
        )


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _figures(page: Page, report: Report) -> None:
    latest = {(row.name, row.gpu): row.measurements for row in report.tests if row.measurements}
    rows = []
    for test, key, label in _FIGURES:
        each: list[Mapping[str, Any]] = [latest.get((test, gpu.index), {}) for gpu in report.gpus]
        if any(key in values for values in each):
            rows.append([label, *(_number(values[key]) if key in values else "-" for values in each)])
            share = "share_of_peak" if key == "gbps" else key.replace("_tflops", "_share_of_peak")
            if share != key and any(share in values for values in each):
                rows.append(
                    ["  of peak", *(f"{values[share]:.0%}" if share in values else "-" for values in each)]
                )
    if rows:
        page.gap()
        title = "Simulated figures" if report.simulated else "Measured"
        page.table([title, *(f"GPU {gpu.index}" for gpu in report.gpus)], rows, numeric=True)


def _remarks(page: Page, tests: Sequence[TestResult]) -> None:
    """One line for each test and remark, or for all the tests that share a reason."""
    notes: dict[tuple[str, int], str] = {}
    for row in tests:
        if (
            row.gpu is not None
            and row.note
            and row.status in ("pass", "warn")
            and row.name in ("memory", "memtest", "sdc", "replay")
        ):
            notes[row.name, row.gpu] = row.note
    lines = [
        f"{name}, {gpus_named(indexes)}: {note}."
        for (name, note), indexes in _grouped(
            ((name, note), gpu) for (name, gpu), note in notes.items()
        ).items()
    ]
    reasons = _grouped(
        ((row.name, row.reason), row.gpu) for row in tests if row.reason and row.gpu is not None
    )
    for (where, reason), names in _grouped(
        ((gpus_named(gpus), why), name) for (name, why), gpus in reasons.items()
    ).items():
        which = ", ".join(names) if len(names) < 4 else counted(len(names), "test")
        lines.append(f"{which}, {where}: {reason.rstrip('.')}.")
    if lines:
        page.gap()
    for line in lines:
        page.paragraph(line)


def _one_finding(page: Page, alike: Sequence[Finding]) -> None:
    first = alike[0]
    page.gap()
    # The same words about many GPUs are said once.
    by_text = _grouped((each.summary.removeprefix(f"GPU {each.gpu}: "), each) for each in alike)
    for text, same in by_text.items():
        indexes = [each.gpu for each in same if each.gpu is not None]
        page.line(
            f"{gpus_named(indexes)}: {text}" if len(indexes) > 1 else same[0].summary,
            lead=lead(first),
        )
    describe(page, alike)


def lead(finding: Finding) -> str:
    return "JOB" if finding.blame == "application" else finding.status.upper()


def describe(page: Page, alike: Sequence[Finding]) -> None:
    """What follows the summaries."""
    first = alike[0]
    page.paragraph(first.meaning, "  Meaning: ")
    page.paragraph(first.remedy, "  Do:      ")
    facts = [first.id, *dict.fromkeys(each.pci for each in alike if each.pci and len(alike) == 1)]
    facts += [f"action: {first.action}"] * (first.action != "none") + ["drain the node"] * first.drain
    facts += ["a failure, but its rule only observes"] * bool(first.observed)
    page.paragraph(", ".join(facts), "  Finding: ")
    if stored := [each for each in alike if each.record]:
        since, events = min(each.first_seen or 0 for each in stored), sum(each.count for each in stored)
        repeats = f", {events:,} times" if events > len(stored) else ""
        page.paragraph(
            f"{' '.join(each.record for each in stored)}, since {moment(since)}{repeats}", "  Record:  "
        )
        test = f"`gpuhealth diag -r {first.retest or LEVEL_2}`"
        page.paragraph(what_clears(first.clears, first.quiet_seconds or 0, test), "  Clears:  ")


def findings_and_verdict(page: Page, report: Report) -> None:
    findings = sorted(report.findings, key=lambda each: rank(each.status))
    for alike in _grouped(
        ((each.id, each.status, each.meaning, each.remedy, each.retest), each) for each in findings
    ).values():
        _one_finding(page, alike)
    page.gap()
    for each in report.silenced:
        page.line(f"Silenced: {each.summary} ({each.id})")
    affected = [
        row.gpu for row in report.tests if row.status == report.verdict != "pass" and row.gpu is not None
    ]
    where = f" on {gpus_named(affected)}" if affected else ""
    seed = "" if report.seed is None else f", seed {report.seed}"
    page.line(f"{where} ({report.seconds:.1f} s{seed})".lstrip(), lead=report.verdict.upper())


def render(report: Report) -> str:
    page = Page()
    heading(page, report, f"gpuhealth diag{f' level {report.level}' if report.level else ''}")
    if report.gpus:
        page.gap()
        _results(page, report)
        _figures(page, report)
        _remarks(page, report.tests)
    findings_and_verdict(page, report)
    return str(page)
