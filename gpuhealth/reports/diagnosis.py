"""The report of `diag` for people: each finding, then what passed, and the verdict last."""

from collections import Counter
from collections.abc import Sequence

from gpuhealth import __version__
from gpuhealth.core.findings import Finding, rank
from gpuhealth.core.readings import known
from gpuhealth.reports import outcomes
from gpuhealth.reports.page import Page, gpus_named, grouped
from gpuhealth.reports.wording import moment, what_clears
from gpuhealth.validators import catalogue
from gpuhealth.validators.ledger import LEVEL_2
from gpuhealth.validators.results import Report, gpus_of


def _libraries(report: Report) -> list[str]:
    return [f"{each.name} {each.version or ''}".strip() for each in report.libraries]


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
    if report.libraries:
        page.paragraph(f"Libraries: {', '.join(_libraries(report))}.")
    for reason, indexes in grouped((gpu.presence_reason, gpu.index) for gpu in report.out_of_scope).items():
        page.line(f"Out of scope: {gpus_named(indexes)} ({reason}).")


def _one_finding(page: Page, alike: Sequence[Finding]) -> None:
    first = alike[0]
    page.gap()
    # The same words about many GPUs are said once.
    by_text = grouped((each.summary.removeprefix(f"GPU {each.gpu}: "), each) for each in alike)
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
    for each in first.evidence.get("messages", ()):
        page.line(f"  > {each['message']}" + f" ({each['count']:,} times)" * (each["count"] > 1))
    if unlisted := first.evidence.get("unlisted"):
        page.line(f"  And {unlisted:,} more.")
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
        test += " (once reset or rebooted)" * catalogue.needs_reset(first.id, first.status, first.action)
        page.paragraph(what_clears(first.clears, first.quiet_seconds or 0, test), "  Clears:  ")


def _for_the_vendor(page: Page, report: Report, alike: Sequence[Finding]) -> None:
    """What a ticket to return these GPUs must say."""
    stored = {each.gpu: serial for each in alike for serial in each.evidence.get("serials", ())[:1]}
    for gpu in (gpu for gpu in report.gpus if any(gpu.index in gpus_of(each) for each in alike)):
        serial = known(gpu.serial) or stored.get(gpu.index) or "not readable"
        facts = {"serial": serial, "UUID": known(gpu.uuid), "VBIOS": known(gpu.vbios)}
        named = ", ".join(f"{name} {value}" for name, value in facts.items() if value)
        page.paragraph(f"GPU {gpu.index}, {gpu.model}, {named}", "  Part:    ")
    versions = [f"driver {version}" for each in report.drivers if (version := known(each.version))]
    kernels = (x.measurements.get("kernel", ()) for x in report.tests if x.name == "versions")
    versions += [f"Linux {release}" for release in next(kernels, ())]
    page.paragraph(", ".join([*versions, *_libraries(report), f"gpuhealth {__version__}"]), "  Running: ")


def findings(page: Page, report: Report) -> None:
    ranked = sorted(report.findings, key=lambda each: rank(each.status))
    for alike in grouped(
        ((x.id, x.status, x.action, x.meaning, x.remedy, x.retest), x) for x in ranked
    ).values():
        _one_finding(page, alike)
        if alike[0].action == "rma":
            _for_the_vendor(page, report, alike)


def verdict(page: Page, report: Report) -> None:
    page.gap()
    for each in report.silenced:
        page.line(f"Silenced: {each.summary} ({each.id})")
    affected = [
        row.gpu for row in report.tests if row.status == report.verdict != "pass" and row.gpu is not None
    ]
    where = f" on {gpus_named(affected)}" if affected else ""
    seed = "" if report.seed is None else f", seed {report.seed}"
    page.line(f"{where} ({report.seconds:.1f} s{seed})".lstrip(), lead=report.verdict.upper())


def render(report: Report, verbose: bool = False) -> str:
    page = Page()
    heading(page, report, f"gpuhealth diag{f' level {report.level}' if report.level else ''}")
    for library in report.libraries if verbose else ():
        page.line(f"  {library.name}: {library.path}")
    findings(page, report)
    if report.gpus:
        (outcomes.tabulate if verbose else outcomes.fold)(page, report)
    verdict(page, report)
    return str(page)
