"""What is known of some nodes at one time. Its members are the keys of the JSON: add, and never rename."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from gpuhealth.core.findings import Action, Blame, Finding, Status, rank, verdict, worst
from gpuhealth.core.hostlist import in_order


class Figure(NamedTuple):
    label: str
    unit: str
    test: str
    measurement: str
    of_node: bool = False  # all its GPUs make it together


FIGURES = {
    "memory_gbps": Figure("Memory copy", "GB/s", "memory_bandwidth", "gbps"),
    "from_host_gbps": Figure("Copy from host", "GB/s", "pcie", "host_to_device_gbps"),
    "to_host_gbps": Figure("Copy to host", "GB/s", "pcie", "device_to_host_gbps"),
    "peer_gbps": Figure("Copy to a peer", "GB/s", "p2p", "gbps_to"),
    **{
        f"{name}_tflops": Figure(f"{name.upper()} GEMM", "TFLOP/s", "gemm", f"{name}_tflops")
        for name in ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8")
    },
    "int8_tflops": Figure("INT8 GEMM", "TOP/s", "gemm", "int8_tflops"),
    "sustained_tflops": Figure("Sustained load", "TFLOP/s", "stress", "tflops"),
    "allreduce_gbps": Figure("All-reduce in the node", "GB/s", "allreduce", "bus_gbps", of_node=True),
    "network_gbps": Figure("All-reduce between nodes", "GB/s", "network", "", of_node=True),
    "nvlink_gbps": Figure("All-reduce between nodes over NVLink", "GB/s", "network", "", of_node=True),
}
FACTS = {
    "gpus": "The number of GPUs",
    "driver": "The GPU driver",
    "vbios": "The VBIOS",
    "blas": "The BLAS library",
    "kernel": "The kernel",
    "nic_firmware": "The NIC firmware",
    "rdma_ports": "The number of RDMA ports that are up",
    "power_limit_watts": "The power limit in watts",
    "ecc": "ECC",
    "partition_mode": "The partition mode",
    "pcie_width": "The PCIe width",
    "acs": "ACS",
    "iommu": "The IOMMU",
    "numa_balancing": "NUMA balancing",
    "slurm_mode": "slurm.mode",
    "gpuhealth": "The version of gpuhealth",
}


@dataclass
class Item:
    """A finding, with its node."""

    id: str
    status: Status
    summary: str
    node: str | None = None  # None: it is about many
    gpu: int | None = None
    pci: str | None = None
    device: str = ""
    involves: list[int] = field(default_factory=list)
    blame: Blame = "none"
    action: Action = "none"
    meaning: str = ""
    remedy: str = ""
    evidence: dict[str, Any] = field(default_factory=dict)
    first_seen: float | None = None
    record: str = ""  # its name in the node's store, if it is stored

    @classmethod
    def of(cls, finding: Finding) -> "Item":
        shared = {each.name: getattr(finding, each.name) for each in fields(cls) if each.name != "node"}
        shared["involves"] = list(finding.involves)
        return cls(**shared)


@dataclass
class GpuIdentity:
    index: int
    pci: str
    model: str
    vendor: str = ""
    uuid: str | None = None
    serial: str | None = None
    partitions: int = 1


@dataclass
class Gpu(GpuIdentity):
    verdict: Status = "unknown"
    figures: dict[str, float] = field(default_factory=dict)
    peer_gbps: dict[str, float] = field(default_factory=dict)  # by the target's index
    digests: dict[str, str] = field(default_factory=dict)  # by operation
    digests_of: str = ""
    cluster_uuid: str = ""  # of its NVLink domain, where that spans nodes
    clique: int | None = None

    @property
    def kind(self) -> str:
        """Equal for GPUs that should be equally fast."""
        return self.model + f" in {self.partitions} partitions" * (self.partitions > 1)


@dataclass
class Node:
    name: str
    verdict: Status = "skip"
    simulated: bool = False
    slurm_state: str = ""  # empty: Slurm was not asked
    slurm_reason: str = ""
    gpus: list[Gpu] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    tests: dict[str, Status] = field(default_factory=dict)
    findings: list[Item] = field(default_factory=list)
    on_record: list[Item] = field(default_factory=list)  # from earlier comparisons, and not yet counted

    @property
    def model(self) -> str:
        return " + ".join(sorted({gpu.model for gpu in self.gpus}))

    @property
    def kind(self) -> str:
        return f"{len(self.gpus)} x {self.model}"

    def mark(self, test: str, status: Status) -> None:
        self.tests[test] = worst((self.tests.get(test, "skip"), status))
        self.verdict = worst((self.verdict, status))

    def add(self, test: str, finding: Finding, gpu: Gpu | None = None) -> Item:
        item = Item.of(finding)
        item.node = self.name
        if gpu:
            item.gpu, item.pci, item.summary = gpu.index, gpu.pci, f"GPU {gpu.index}: {item.summary}"
            gpu.verdict = worst((gpu.verdict, item.status))
        self.findings.append(item)
        self.mark(test, item.status)
        return item

    def recall(self, item: Item) -> None:
        """Count a finding that is on record."""
        self.findings.append(item)
        self.mark("history", item.status)
        for gpu in (each for each in self.gpus if each.index in (item.gpu, *item.involves)):
            gpu.verdict = worst((gpu.verdict, item.status))


@dataclass(frozen=True)
class Outlier:
    node: str
    gpu: int | None
    value: float
    status: Status


@dataclass
class Distribution:
    model: str
    figure: str
    values: list[float]  # rising. The JSON has them with their GPUs instead
    median: float
    spread: float  # a robust standard deviation
    mark: float  # under this a value is an outlier
    outliers: list[Outlier] = field(default_factory=list)
    floor: float | None = None


@dataclass(frozen=True)
class Change:
    """Since the baseline."""

    what: str
    nodes: str
    before: str
    after: str


@dataclass
class Lane:
    """An all-reduce between two nodes: over the GPU at one position in each, or over all."""

    position: int | None
    bus_gbps: float = 0.0
    wrong_words: int = 0
    error: str = ""


@dataclass
class Pair:
    nodes: list[str]
    round: int
    lanes: list[Lane] = field(default_factory=list)
    ports: dict[str, list[str]] = field(default_factory=dict)  # by node: the nearest to each GPU
    path: Literal["network", "nvlink"] = "network"  # nvlink: between two nodes of one NVLink domain
    time: float | None = None  # when it ended
    port_gbps: float = 0.0  # the rate of the slowest RDMA port that could have carried it, if any


@dataclass
class Survey:
    title: str
    time: float  # of the latest result
    nodes: list[Node]
    seed: int | None = None
    findings: list[Item] = field(default_factory=list)  # those of no one node
    distributions: list[Distribution] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def simulated(self) -> bool:
        return any(node.simulated for node in self.nodes)

    @property
    def verdict(self) -> Status:
        return verdict([*(node.verdict for node in self.nodes), *(each.status for each in self.findings)])

    def every_finding(self) -> Iterator[Item]:
        yield from self.findings
        for node in self.nodes:
            yield from node.findings

    def by_verdict(self) -> dict[Status, list[str]]:
        names: dict[Status, list[str]] = defaultdict(list)
        for node in sorted(self.nodes, key=lambda each: rank(each.verdict)):
            names[node.verdict].append(node.name)
        return names

    def causes(self) -> list[list[Item]]:
        """The findings that share an id and a status, the gravest and most common first."""
        alike: dict[tuple[str, Status], list[Item]] = defaultdict(list)
        for item in self.every_finding():
            alike[item.id, item.status].append(item)
        return sorted(alike.values(), key=lambda items: (rank(items[0].status), -len(items), items[0].id))


def nodes_of(items: list[Item]) -> list[str]:
    return in_order(item.node for item in items if item.node)
