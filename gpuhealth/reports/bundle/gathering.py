"""Collects a bundle's members. A part that cannot be had costs only itself, and is named."""

import json
import os
import socket
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpuhealth import __version__
from gpuhealth.core.child import Undead
from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.paths import is_simulated
from gpuhealth.core.plain import plain
from gpuhealth.core.readings import Absent, known
from gpuhealth.core.scrubbing import scrubbed
from gpuhealth.devices import location
from gpuhealth.devices.host import machine, pci, rdma
from gpuhealth.devices.host.rounds import Rounds
from gpuhealth.devices.model import Gpu
from gpuhealth.reports import bundle, json_format, records
from gpuhealth.reports.bundle import allowed, log_excerpt, summary
from gpuhealth.reports.bundle.allowed import Document
from gpuhealth.store import files
from gpuhealth.validators import plan, runner
from gpuhealth.validators.ledger.desk import Desk
from gpuhealth.validators.ledger.seats import Seats
from gpuhealth.validators.results import Report

_PORT_KEYS = (
    *("device", "number", "link_layer", "up", "bytes_per_second", "traffic", "errors", "state"),
    *("physical_state", "pci", "board", "firmware", "virtual_function", "near_gpu", "mtu"),
)


@dataclass(frozen=True)
class Contents:
    manifest: Document
    members: dict[str, bytes]


def _level_1(config: Config, missing: list[str]) -> Report:
    try:
        report = runner.diagnose(plan.choose("1", plan.parameters(config)), config, stores=False)
    except (CannotRunError, OSError) as error:
        missing.append(f"The readings: {error}")
        return Report(socket.gethostname(), is_simulated(), (), (), (), (), 0.0)
    missing += [f"The {each.vendor} driver: {each.detail}" for each in report.drivers if each.state != "ok"]
    missing += [
        f"The readings of GPU {gpu.index}: {gpu.presence_reason}"
        for gpu in (*report.gpus, *report.out_of_scope)
        if gpu.presence != "ok" and isinstance(gpu.temperatures, Absent)
    ]
    return report


def _stored(desk: Desk, missing: list[str]) -> Document:
    items, ledger = desk.items(), desk.ledger
    document = records.document(desk, items)
    losses = [each.finding for each in items if each.counts and each.finding.id == "store.damaged"]
    missing += [f"The stored findings: {each.summary}" for each in (*desk.doubts, *losses)]
    if not desk.doubts and not files.may_write() and not os.access(files.copy_path(), os.F_OK):
        missing.append("The stored findings: there are none that this user can read")
    this_boot = {each.record.uid for each in items if each.record.boot == ledger.boot}
    return document | {
        "findings": [
            allowed.finding(each) | {"this_boot": each["record"] in this_boot}
            for each in document["findings"]
        ],
        "silences": list(map(allowed.silence, document["silences"])),
        "results": plain(ledger.results),
    }


def _read_host(config: Config, gpus: list[Gpu], addresses: list[str], missing: list[str]) -> dict[str, Any]:
    timeout, rounds = config.timeouts.read, Rounds(Undead())
    reads = {
        "machine": machine.read_machine,
        "server": location.read_server,
        "boot options": location.read_boot_options,
        "slots": partial(location.read_slots, addresses),
        "ports": partial(rdma.read_ports, (), addresses),
        "kernel log": partial(log_excerpt.read_excerpt, timeout / 2),
    }
    modules = partial(location.read_modules, {gpu.pci: gpu.vendor for gpu in gpus if gpu.presence == "ok"})
    try:
        rounds.send(reads, timeout)  # type: ignore[arg-type]
        rounds.send({"module ids": modules}, timeout)  # apart, since a vendor's library may crash
        rounds.collect(wait=True)
        answers = {name: rounds.answer(name) for name in (*reads, "module ids")}
    finally:
        rounds.close()
    missing += [f"The {name}: {why.reason}" for name, why in answers.items() if isinstance(why, Absent)]
    if (server := known(answers["server"])) and not server["serial"]:
        why = "only root can read it" if os.geteuid() and server["vendor"] else "the firmware gives none"
        missing.append(f"The server's serial: {why}")
    if (excerpt := known(answers["kernel log"])) and excerpt.left_out:
        missing.append(f"Part of the kernel log: {excerpt.left_out:,} repeats were left out")
    if excerpt and not excerpt.complete:
        missing.append("The end of the kernel log: it is flooded")
    return {name: known(answer) for name, answer in answers.items()}


def _seats(seats: Seats, boot: str, gpus: list[Gpu], read: dict[str, Any]) -> list[Document]:
    """Every address that has or had a GPU. What a GPU cannot say now is as it last said it."""
    present = {gpu.pci: gpu for gpu in gpus}
    return [
        {
            "pci": address,
            **{key: seat[key] for key in ("id", "serial", "index")},
            "this_boot": seat["boot"] == boot,
            "present": address in present,
            "slot": [x for name in ("slots", "module ids") for x in (read[name] or {}).get(address, ())],
        }
        for address, seat in sorted(seats.memory.items(), key=lambda each: pci.bus_order(each[0]))
    ]


def _json(document: Document) -> bytes:
    return f"{json.dumps(plain(document), indent=1)}\n".encode()


def gather(config: Config) -> Contents:
    """Must be called in the main thread. It adds nothing to the store."""
    missing: list[str] = []
    report, desk = _level_1(config, missing), Desk(config)
    gpus = [*report.gpus, *report.out_of_scope]
    seats = Seats(desk.ledger.seats.memory, gpus, desk.ledger.boot)
    status = allowed.report(json.loads(json_format.render(report, with_readings=True)))
    stored, read = _stored(desk, missing), _read_host(config, gpus, list(seats.memory), missing)
    excerpt = read["kernel log"]
    host = {
        "server": read["server"] or {},
        **{key: getattr(read["machine"], key, None) for key in ("kernel", "uptime", "virtual")},
        "boot_options": read["boot options"] or [],
        "log_read_at": excerpt and excerpt.monotonic,
        "seats": _seats(seats, desk.ledger.boot, gpus, read),
        "ports": [{key: getattr(port, key) for key in _PORT_KEYS} for port in read["ports"] or ()],
    }
    manifest = {
        "format": bundle.FORMAT,
        "gpuhealth": __version__,
        "host": report.host,
        "created": time.time(),
        "simulated": report.simulated,
        "verdict": report.verdict,
        "members": bundle.MEMBERS,
        "missing": [f"{scrubbed(each).rstrip('.')}." for each in missing],
    }
    members = {
        bundle.MANIFEST: _json(manifest),
        bundle.SUMMARY: f"{summary.render(manifest, status, stored, host)}\n".encode(),
        bundle.STATUS: _json(status),
        bundle.FINDINGS: _json(stored),
        bundle.HOST: _json(host),
        bundle.KERNEL_LOG: excerpt.text if excerpt else b"",
        bundle.CONFIG: _json(allowed.configuration(config)),
    }
    return Contents(manifest, members)
