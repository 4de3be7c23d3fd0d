"""The report of `findings`."""

import json
import socket
import time
from collections.abc import Sequence
from typing import Any

from gpuhealth.core.findings import rank
from gpuhealth.core.plain import plain
from gpuhealth.core.text import counted
from gpuhealth.reports.diagnosis import describe, lead
from gpuhealth.reports.json_format import finding_entry, heading
from gpuhealth.reports.page import Page
from gpuhealth.reports.wording import duration, moment
from gpuhealth.store.book import Silence
from gpuhealth.validators.ledger.desk import Desk, Item


def _state(item: Item) -> str:
    if item.record.closed:
        return "cleared"
    return "off" if item.ignored else "silenced" if item.silence else "open"


def item_entry(item: Item) -> dict[str, Any]:
    record = item.record
    return finding_entry(item.finding, record.simulated) | {
        "drain": item.finding.drain and item.counts,
        "source": record.source,
        "gpu_ids": record.gpus,
        "state": _state(item),
        "silenced_until": item.silence and item.silence.until,
        "cleared": record.closed,
        "cleared_by": record.closed_by,
        "note": record.note or None,
    }


def document(desk: Desk, items: Sequence[Item]) -> dict[str, Any]:
    simulated = desk.ledger.simulated
    found = [*(finding_entry(each, simulated) for each in desk.doubts), *map(item_entry, items)]
    body = {"verdict": desk.verdict(items), "findings": found, "silences": desk.silences()}
    return dict(plain(heading(socket.gethostname(), simulated) | body))


def render_json(desk: Desk, items: Sequence[Item]) -> str:
    return json.dumps(document(desk, items), indent=2)


def silence_line(silence: Silence) -> str:
    where = "".join(f" on {each}" for each in (silence.gpu, silence.device) if each)
    left = duration(silence.until - time.time())
    return f"{silence.pattern}{where} is silenced for {left}, until {moment(silence.until)} ({silence.note})."


def _fate(item: Item) -> str:
    record = item.record
    if record.closed is None:
        return "its rule is off" if item.ignored else "silenced"
    note = f" ({record.note})" if record.note else ""
    return f"{record.closed_by}{note}, after {duration(record.closed - record.opened)}"


def render(desk: Desk, items: Sequence[Item]) -> str:
    page = Page()
    page.line(f"gpuhealth findings on {socket.gethostname()}", bold=True)
    standing = [(each, False) for each in desk.doubts]
    standing += [(each.finding, each.record.simulated) for each in items if each.counts]
    standing.sort(key=lambda each: (rank(each[0].status), each[0].blame == "application"))
    for found, simulated in standing:
        page.gap()
        page.line(found.summary + " (Simulated.)" * simulated, lead=lead(found))
        describe(page, [found])
        if found.action == "rma" and (serials := list(filter(None, found.evidence.get("serials", ())))):
            page.paragraph(f"serial {', '.join(serials)}", "  Part:    ")
    if others := [each for each in items if not each.counts]:
        page.gap()
        rows = (
            [
                moment(each.record.opened),
                each.finding.status,
                each.finding.id + " (simulated)" * each.record.simulated,
                f"GPU {each.finding.gpu}"
                if each.finding.gpu is not None
                else each.finding.device or each.finding.pci or "-",
                f"{each.finding.count:,}",
                _fate(each),
            ]
            for each in others
        )
        page.table(("Opened", "Status", "Id", "Where", "Count", "Set aside by"), rows)
    if silences := desk.silences():
        page.gap()
    for silence in silences:
        page.line(silence_line(silence))
    page.gap()
    page.line(f"({counted(len(standing), 'open finding')} on record)", lead=desk.verdict(items).upper())
    return str(page)
