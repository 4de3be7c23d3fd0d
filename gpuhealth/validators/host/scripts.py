"""What the site's own scripts say. A script's own failure is never the node's."""

import re

from gpuhealth.core.findings import Finding, Status
from gpuhealth.core.readings import Absent, Reading
from gpuhealth.core.text import counted, printable
from gpuhealth.devices.host.script import Outcome
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.host.options import SiteScript
from gpuhealth.validators.host.view import NOT_READ, HostView, skipped
from gpuhealth.validators.results import Judgement

_NAGIOS: dict[int, Status] = {0: "pass", 1: "warn", 2: "fail"}
_IDS = {"warn": "script.warning", "fail": "script.failed", "unknown": "script.broken"}
# From here on: not runnable, not found, a signal, or NHC's own timeout and lock.
_FIRST_SHELL_STATUS = 126
_SUMMARY_LENGTH = 200


def _gave_no_verdict(script: SiteScript, outcome: Outcome) -> bool:
    """A verdict that it has printed and exited with stands, whatever else its interpreter says."""
    word = "WARNING" if (script.style, outcome.status) == ("nagios", 1) else "CRITICAL|ERROR"
    return outcome.interpreter_failed and not re.search(rf"^(\S+ )?({word})\b", outcome.output, re.MULTILINE)


def status_of(script: SiteScript, outcome: Reading[Outcome]) -> Status:
    if isinstance(outcome, Absent):
        return "unknown" if outcome.kind == "failed" else "skip"
    if outcome.status == 0:
        return "pass"
    if not 0 < outcome.status < _FIRST_SHELL_STATUS or _gave_no_verdict(script, outcome):
        return "unknown"
    return "fail" if script.style == "nhc" else _NAGIOS.get(outcome.status, "unknown")


def _lines(outcome: Outcome) -> list[str]:
    return [line.rstrip() for line in f"{outcome.output}\n{outcome.errors}".split("\n") if line.strip()]


def headline(script: SiteScript, outcome: Outcome) -> str:
    """Its first line, NHC's first error, or the interpreter's last. Nagios's figures follow a bar."""
    lines = [line.strip() for line in _lines(outcome)] or [""]
    if _gave_no_verdict(script, outcome):
        line = lines[-1]
    elif script.style == "nhc":
        line = next((each for each in lines if each.startswith("ERROR")), lines[0])
    else:
        line = lines[0].partition("|")[0].rstrip()
    return printable(line)[:_SUMMARY_LENGTH]


def _finding(script: SiteScript, outcome: Reading[Outcome], status: Status) -> Finding:
    place = f"Script {script.name}"
    if isinstance(outcome, Absent):
        return finding(_IDS[status], None, printable(outcome.reason), place=place, device=script.name)
    ending = f"signal {-outcome.status}" if outcome.status < 0 else f"exit status {outcome.status}"
    said = headline(script, outcome)
    return finding(
        _IDS[status],
        None,
        f"{said} ({ending})" if said else ending,
        place=place,
        device=script.name,
        exit_status=outcome.status,
        output=[printable(line)[:_SUMMARY_LENGTH] for line in _lines(outcome)[:20]],
    )


def check(view: HostView) -> Judgement:
    findings, ran, reason = [], 0, "no script is configured"
    for script in view.settings.site_scripts:
        outcome = view.readings.scripts.get(script.name, NOT_READ)
        status = status_of(script, outcome)
        if status in _IDS:
            findings.append(_finding(script, outcome, status))
        if status == "skip" and isinstance(outcome, Absent):
            reason = outcome.reason
        else:
            ran += 1
    left_out = f"; not all, since {reason}" if ran < len(view.settings.site_scripts) else ""
    return Judgement(findings, notes={None: counted(ran, "script") + left_out}) if ran else skipped(reason)
