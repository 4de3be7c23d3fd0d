"""Reads what a node says of itself: its agent's status, or its `diag` report. Either may be damaged."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from gpuhealth.core.findings import Status, verdict, worst
from gpuhealth.core.typed import typed
from gpuhealth.reports.fleet.survey import FIGURES, Gpu, GpuIdentity, Item, Node
from gpuhealth.reports.page import gpus_named
from gpuhealth.validators.catalogue import entries_by_file, finding

_HOST_SETTINGS = {"acs": "host.acs", "iommu": "host.iommu", "numa_balancing": "host.numa-balancing"}
_FIGURES_OF = {
    test: [(name, each) for name, each in FIGURES.items() if each.test == test]
    for test in {each.test for each in FIGURES.values()}
}


@dataclass
class Process:
    pid: int


@dataclass
class Fabric:
    cluster_uuid: str = ""
    clique: int | None = None


@dataclass
class Readings:
    vbios: str | None = None
    power_limit_watts: float | None = None
    ecc_enabled: bool | None = None
    partition_mode: str | None = None
    pcie_width: int | None = None
    fabric: Fabric | None = None
    busy_ratio: float | None = None
    units_ratio: float | None = None
    power_watts: float | None = None
    link_rates: dict[str, float | None] | None = None
    processes: list[Process] | None = None


@dataclass
class Use:
    job_id: str | None = None


@dataclass
class GpuEntry(GpuIdentity):
    verdict: Status = "skip"
    readings: Readings = field(default_factory=Readings)
    jobs: list[Use] = field(default_factory=list)


@dataclass
class Port:
    up: bool
    firmware: str = ""
    default_route: bool = False
    virtual_function: bool = False
    traffic: dict[str, int] = field(default_factory=dict)


@dataclass
class Driver:
    version: str | None = None


@dataclass
class Library:
    name: str
    version: str | None = None


@dataclass
class Test:
    name: str
    status: Status
    gpu: int | None = None
    measurements: dict[str, Any] = field(default_factory=dict)


@dataclass
class EventFault:
    id: str


@dataclass
class Event:
    time: float
    kind: str
    text: str
    faults: list[EventFault]


@dataclass
class SlurmRecord:
    mode: str
    events: list[Event]


@dataclass
class Document:
    verdict: Status
    gpus: list[GpuEntry]
    findings: list[Item]
    version: str | None = None
    simulated: bool = False
    error: str = ""
    drivers: list[Driver] = field(default_factory=list)
    # An agent's.
    released: bool = False
    settled: bool = True
    versions: dict[str, str] = field(default_factory=dict)
    rdma_ports: list[Port] = field(default_factory=list)
    slurm: SlurmRecord | None = None
    # A report's.
    tests: list[Test] = field(default_factory=list)
    libraries: list[Library] = field(default_factory=list)
    out_of_scope: list[GpuEntry] = field(default_factory=list)
    silenced: list[Item] = field(default_factory=list)


def parse(document: Any) -> Document:
    """Raises ValueError."""
    return typed(Document, document)


def _spelled(values: Iterable[object]) -> str:
    words = {True: "on", False: "off"}
    known = (x for x in values if x not in (None, ""))
    return ", ".join(
        sorted({words[x] if type(x) is bool else f"{x:g}" if type(x) is float else str(x) for x in known})
    )


def _facts(document: Document, **more: Iterable[object]) -> dict[str, str]:
    """One that was not read is left out, and so differs from nothing."""
    if not document.gpus:
        return {}
    readings, ids = [gpu.readings for gpu in document.gpus], {each.id for each in document.findings}
    facts: dict[str, Iterable[object]] = {
        "gpus": [len(document.gpus) + len(document.out_of_scope)],
        "driver": [each.version for each in document.drivers],
        "vbios": [each.vbios for each in readings],
        **more,
        "power_limit_watts": [each.power_limit_watts for each in readings],
        "ecc": [each.ecc_enabled for each in readings],
        "partition_mode": [each.partition_mode for each in readings],
        "pcie_width": [each.pcie_width for each in readings],
        "gpuhealth": [document.version],
    }
    for name, id in _HOST_SETTINGS.items() if document.settled else ():
        facts[name] = ["flagged" if id in ids else "not flagged"]
    return {name: text for name, values in facts.items() if (text := _spelled(values))}


def _node(name: str, document: Document) -> Node:
    gpus = [
        Gpu(x.index, x.pci, x.model, x.vendor, x.uuid, x.serial, x.partitions, x.verdict)
        for x in document.gpus
    ]
    for gpu, entry in zip(gpus, document.gpus, strict=True):
        if fabric := entry.readings.fabric:
            gpu.cluster_uuid, gpu.clique = fabric.cluster_uuid, fabric.clique
    findings = [each for each in document.findings if each.blame != "application"]
    for each in findings:
        each.node = name
    verdict = worst([document.verdict, *(each.status for each in findings)])
    return Node(name, verdict, document.simulated, gpus=gpus, findings=findings)


def from_status(name: str, document: Document) -> Node:
    node = _node(name, document)
    ports = [x for x in document.rdma_ports if x.up and not (x.default_route or x.virtual_function)]
    node.facts = _facts(
        document,
        kernel=[document.versions.get("kernel")],
        nic_firmware=[port.firmware for port in ports],
        rdma_ports=[len(ports)] * document.settled,
        slurm_mode=[document.slurm and document.slurm.mode],
    )
    node.tests = {"agent": node.verdict, **{f"GPU {gpu.index}": gpu.verdict for gpu in node.gpus}}
    if node.verdict in ("unknown", "skip") and not any(each.status == "unknown" for each in node.findings):
        why = "has let go of the GPUs" if document.released else "has no verdict yet"
        node.add("agent", finding("fleet.no-verdict", None, f"The agent {why}"))
    return node


def _take_figures(node: Node, gpu: Gpu, test: str, measurements: dict[str, Any]) -> None:
    if test == "sdc":
        gpu.digests = typed(dict[str, str], measurements.get("digests", {}))
        gpu.digests_of = typed(str, measurements.get("digests_of", ""))
    # With a GPU left out, or with no BLAS library, these are other figures.
    ranks, load = measurements.get("ranks", len(node.gpus)), measurements.get("load", "gemm")
    for name, figure in _FIGURES_OF.get(test, ()) if (ranks, load) == (len(node.gpus), "gemm") else ():
        value = measurements.get(figure.measurement)
        if value and test == "p2p":  # the median, or one bad GPU would spoil all its peers' figures
            gpu.peer_gbps = typed(dict[str, float], value)
            value = statistics.median_high(gpu.peer_gbps.values())
        if value is not None and typed(float, value) > 0:
            (node if figure.of_node else gpu).figures[name] = value


def from_report(name: str, document: Document) -> Node:
    """Raises ValueError."""
    node, of_host = _node(name, document), dict[str, Any]()
    gpus, statuses = {gpu.index: gpu for gpu in node.gpus}, defaultdict(set)
    for test in document.tests:
        statuses[test.name].add(test.status)
        if test.gpu is None:
            of_host |= test.measurements if test.name in ("versions", "ports") else {}
        elif gpu := gpus.get(test.gpu):
            gpu.verdict = gpu.verdict if test.status == gpu.verdict else worst((gpu.verdict, test.status))
            if test.name in _FIGURES_OF or test.name == "sdc":
                _take_figures(node, gpu, test.name, test.measurements)
    for test_name, found in statuses.items():
        node.mark(test_name, worst(found))
    node.facts = _facts(
        document,
        blas=[f"{x.name} {x.version}" for x in document.libraries if "BLAS" in x.name and x.version],
        kernel=typed(list[str], of_host.get("kernel", [])),
        nic_firmware=typed(list[str], of_host.get("nic_firmware", [])),
        rdma_ports=[typed(int, of_host["up"])] if "up" in of_host else [],
    )
    if document.error:
        untested(node, document.error)
    return node


def untested(node: Node, why: str, test: str = "run") -> Node:
    node.add(test, finding("fleet.untested", None, f"Not tested: {why}"))
    return node


def _from_run(name: str, document: Document) -> Node:
    """What earlier comparisons have left on record is set apart, since this run may disprove it."""
    compared = entries_by_file()["fleet"]
    stored = [replace(each, node=name) for each in document.findings if each.id in compared]
    if stored:
        own = [each for each in document.findings if each.id not in compared]
        tests = [replace(x, status="pass") if x.name == "history" else x for x in document.tests]
        document = replace(document, findings=own, tests=tests, verdict=verdict(x.status for x in tests))
    node = from_report(name, document)
    node.on_record = stored + [
        replace(x, node=name, status="skip") for x in document.silenced if x.id in compared
    ]
    return node


def from_whole_node(name: str, document: Document) -> Node:
    """As from_report, for a job that should have been given every GPU."""
    node = _from_run(name, document)
    if hidden := [gpu.index for gpu in document.out_of_scope]:
        untested(node, f"{gpus_named(hidden)}, which the job was not given")
    return node


def from_part_of_node(name: str, document: Document) -> Node:
    node = _from_run(name, document)
    node.facts.pop("gpus", None)
    return node
