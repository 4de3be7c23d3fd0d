"""What `explain` says about a kind of finding. docs/findings.md is made from the same facts."""

from typing import Any

from gpuhealth.core.config import Config
from gpuhealth.core.errors import UsageError, suggest
from gpuhealth.reports.page import Page
from gpuhealth.reports.wording import what_clears
from gpuhealth.validators import catalogue
from gpuhealth.validators.explanations import Explanations
from gpuhealth.validators.policy import Policy

_OF_LOAD_TESTS = "the test that found it"


class Explainer:
    def __init__(self, config: Config) -> None:
        self.known = Explanations(config)
        self._policy = Policy(config)
        self._hold = config.agent.hold

    def facts(self, id: str) -> dict[str, Any]:
        entry = self.known.entry(id)
        if entry is None:
            raise UsageError(f"No finding has the id '{id}'. {suggest(id, self.known.ids())}")
        rules, is_rule = self.known.log_rules, id in self.known.log_rules.entries
        of_load = id in catalogue.entries_by_file()["exercises"]
        clears = catalogue.with_usual(entry.clears, of_gpu=False)
        test = _OF_LOAD_TESTS if of_load else "`gpuhealth diag -r 2`"
        test += " (once reset or rebooted)" * catalogue.needs_reset(id, entry.status, entry.action)
        is_stored = not (entry.status == "unknown" and {"recovery", "test"} & set(clears))
        drains = entry.status == "fail" and entry.blame == "hardware"
        is_stored &= drains or id not in catalogue.entries_by_file()["fleet"]
        return {
            "id": id,
            "status": entry.status,
            "blame": "none" if entry.status == "unknown" else entry.blame,
            "drain": drains,
            "action": entry.action,
            "seen": entry.seen,
            "meaning": entry.meaning,
            "remedy": entry.remedy if is_rule else entry.remedy.format(gpu="GPU", seed="SEED", test="TEST"),
            "clears": clears,
            "cleared_by": what_clears(clears, entry.quiet or self._hold, test)
            if is_stored
            else "the next run",
            "needs_witness": entry.needs_witness,
            "mode": self._policy.mode(id),
            "samples": list(rules.samples(id)) if is_rule else [],
            "source": rules.source(id) if is_rule else None,
        }


def render(facts: dict[str, Any]) -> str:
    page = Page()
    blame = {"hardware": ", the node's fault", "application": ", the job's fault"}.get(facts["blame"], "")
    drains = "drains the node" if facts["drain"] else "does not drain"
    page.line(f"{facts['id']}: {facts['status']}{blame}, {drains}; action: {facts['action']}", bold=True)
    witness = "It is unknown unless a sibling GPU has no finding, or the driver reports a fault in that part."
    lines = {
        "Seen": facts["seen"],
        "Meaning": facts["meaning"],
        "Do": facts["remedy"],
        "Clears": facts["cleared_by"] + ".",
        "Caveat": witness * facts["needs_witness"],
        "Here": f"The configuration sets this rule to {facts['mode']}." * (facts["mode"] != "enforce"),
        "Source": facts["source"],
    }
    for label, text in lines.items():
        if text:
            page.paragraph(text, f"  {label + ':':9}")
    for line in (line for sample in facts["samples"][:3] for line in sample.split("\n")):
        page.line(f"  Sample:  {line}")
    return str(page)


def render_list(everything: list[dict[str, Any]]) -> str:
    page = Page()
    page.table(
        ("Id", "Status", "Action", "Seen"),
        ([x["id"], x["status"], x["action"], x["seen"]] for x in everything),
    )
    return str(page)
