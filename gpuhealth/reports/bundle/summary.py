"""The page that a support engineer reads first."""

import time
from collections.abc import Iterator

import click

from gpuhealth.core.findings import rank
from gpuhealth.reports.bundle.allowed import Document
from gpuhealth.reports.page import Page

_COLUMNS = ("GPU", "Model", "Serial", "PCI address", "Slot", "VBIOS", "State", "UUID")


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def _gpu_rows(status: Document, host: Document) -> Iterator[list[str]]:
    gpus = {gpu["pci"]: gpu for gpu in (*status["gpus"], *status["out_of_scope"])}
    for seat in host["seats"]:
        gpu = gpus.get(seat["pci"], {})
        cells = (
            str(gpu.get("index", "")),
            gpu.get("model"),
            seat["serial"],
            seat["pci"],
            ", ".join(seat["slot"]),
            gpu.get("readings", {}).get("vbios"),
            gpu.get("presence", "gone"),
            "@" not in seat["id"] and seat["id"],
        )
        yield [cell or "-" for cell in cells]


def _findings(page: Page, status: Document, host: Document) -> None:
    serials = {seat["pci"]: seat["serial"] for seat in host["seats"]}
    silenced = status["silenced"]
    for found in sorted([*status["findings"], *silenced], key=lambda each: rank(each["status"])):
        page.gap()
        page.line(found["summary"] + " (Silenced.)" * (found in silenced), lead=found["status"].upper())
        own = found["evidence"].get("serials") or [serials.get(found["pci"])]
        facts = [found["id"], f"blame {found['blame']}", f"action {found['action']}"]
        facts += [f"serial {each}" for each in own if each]
        facts += [f"{found['count']:,} times"] * (found["count"] > 1)
        facts += [f"since {_date(found['first_seen'])}"] if found["first_seen"] else []
        page.line(f"  {', '.join(facts)}")
        if message := found["evidence"].get("last_message"):
            page.line(f"  {message}")


def render(manifest: Document, status: Document, stored: Document, host: Document) -> str:
    page, server = Page(), host["server"]
    page.line(f"gpuhealth {manifest['gpuhealth']} on {manifest['host']}, {_date(manifest['created'])}")
    if manifest["simulated"]:
        page.line("SIMULATED: nothing here was read from real hardware.")
    page.gap()
    facts = {
        "Verdict": [manifest["verdict"].upper()],
        "Server": [server.get("vendor"), server.get("product")],
        "Serial": [server.get("serial")],
        "BIOS": [server.get("bios"), server.get("bios_date")],
        "Kernel": [host["kernel"]],
        "Driver": [
            f"{each['vendor']} {each['version'] or 'of unknown version'} ({each['state']})"
            for each in status["drivers"]
        ],
    }
    for name, words in facts.items():
        page.line(f"{name + ':':<9}{' '.join(filter(None, words)) or 'not known'}")
    page.gap()
    page.table(_COLUMNS, _gpu_rows(status, host))
    _findings(page, status, host)
    page.gap()
    cleared = sum(each.get("state") == "cleared" for each in stored["findings"])
    page.line(f"Open findings: {len(status['findings'])}. Cleared earlier: {cleared} (see findings.json).")
    for missing in manifest["missing"]:
        page.line(missing, lead="Not collected:")
    return click.unstyle(str(page))
