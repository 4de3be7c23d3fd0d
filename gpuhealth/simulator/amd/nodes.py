"""Makes up the KFD topology of a node of some model."""

import hashlib

from gpuhealth.core.errors import UsageError
from gpuhealth.simulator.amd.backend import AmdBackend
from gpuhealth.simulator.amd.models import MODELS, Model
from gpuhealth.simulator.amd.package import XGMI_LINK, KfdNode, Package
from gpuhealth.simulator.node import Shape

_HIVE = 8
_CPUS = 2
_BUSES = (0x05, 0x27, 0x47, 0x65, 0x85, 0xA7, 0xC7, 0xE5)
_KFD_ORDER = (3, 2, 0, 1, 7, 6, 4, 5)  # as on a captured node, so that mixing up the two orders shows
# Links between the dies of four MI250X, in the manner of a Frontier node: four inside each package.
_MI250X_LINKS = {
    **dict.fromkeys([(0, 1), (2, 3), (4, 5), (6, 7)], 4),
    **dict.fromkeys([(0, 6), (2, 4)], 2),
    **dict.fromkeys([(0, 2), (1, 3), (1, 5), (3, 7), (4, 6), (5, 7)], 1),
}
_PCIE_LINK = 2


def _identifier(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "big")


def _links_between(model: Model, one: int, other: int) -> int:
    pair = min(one, other) % _HIVE, max(one, other) % _HIVE
    return _MI250X_LINKS.get(pair, 0) if model.is_mi200 else int(one != other)


def kfd_link(kind: int, source: KfdNode, target: KfdNode, weight: int, megabytes: int) -> dict[str, int]:
    ends = {"node_from": source.number, "node_to": target.number}
    rates = {"min_bandwidth": megabytes, "max_bandwidth": megabytes}
    return {"type": kind, **ends, "weight": weight, **rates, "flags": 1}


def cpu_node(number: int) -> KfdNode:
    zeros = dict.fromkeys(("simd_count", "vendor_id", "device_id", "location_id", "domain", "hive_id"), 0)
    return KfdNode(number, {"cpu_cores_count": 96, **zeros, "drm_render_minor": 0})


def gpu_node(model: Model, shape: Shape, index: int, partition: int, rank: int) -> KfdNode:
    xcds = model.xcds // shape.partitions
    properties = {
        "cpu_cores_count": 0,
        "simd_count": (shape.units or model.units) // shape.partitions * 4,
        "mem_banks_count": 1,
        "max_waves_per_simd": 8,
        "wave_front_size": 64,
        "array_count": 8 if model.is_mi200 else 4 * xcds,
        "simd_arrays_per_engine": 1,
        "cu_per_simd_array": 14 if model.is_mi200 else 10,
        "simd_per_cu": 4,
        "gfx_target_version": model.target,
        "vendor_id": 0x1002,
        "device_id": model.device_id,
        "location_id": _BUSES[index % _HIVE] << 8 | partition,
        "domain": index // _HIVE,
        "drm_render_minor": 128 + rank * model.xcds + partition,  # eight are set aside even in SPX
        "hive_id": _identifier("hive", index // _HIVE),
        "max_engine_clk_fcompute": model.megahertz,
        "unique_id": _identifier(model.name, index),
        "num_xcc": xcds,
    }
    return KfdNode(_CPUS + rank * shape.partitions + partition, properties)


def _xgmi_link(model: Model, shape: Shape, one: int, other: int) -> tuple[int, int]:
    """Its weight and MB/s. Between partitions KFD gives no rate, as between GPUs two hops apart."""
    if one == other:
        return 13, 819200
    if shape.partitions > 1:
        return 41, 0
    links = _links_between(model, one, other)
    return 15 if links else 30, links * model.xgmi_gigabits * 2000


def from_model(name: str, shape: Shape) -> AmdBackend:
    """With fewer than eight GPUs the baseboard is still full, so each keeps all its links."""
    model = MODELS[name]
    if shape.partitions not in ((1,) if model.is_mi200 else (1, 2, 4, 8)):
        offered = "cannot be partitioned" if model.is_mi200 else "can have 1, 2, 4 or 8 partitions"
        raise UsageError(f"An {model.name} {offered}, so it cannot have {shape.partitions}.")
    shape.check_gpus()
    shape.check_units(shape.partitions)
    count = shape.gpus or _HIVE
    in_kfd_order = sorted(range(count), key=lambda index: (index // _HIVE, _KFD_ORDER.index(index % _HIVE)))
    cpus = [cpu_node(number) for number in range(_CPUS)]
    packages = [
        Package(
            model,
            [gpu_node(model, shape, index, x, in_kfd_order.index(index)) for x in range(shape.partitions)],
            wiring=[_links_between(model, index % _HIVE, other) for other in range(_HIVE)],
            reports_power=index % model.dies == 0,
        )
        for index in range(count)
    ]
    placed = [(index, node) for index, package in enumerate(packages) for node in package.nodes]
    for index, node in placed:
        cpu = cpus[index % _HIVE * _CPUS // _HIVE]
        node.links.append(kfd_link(_PCIE_LINK, node, cpu, 20, model.pcie_gigatransfers * 2000))
        cpu.links.append(kfd_link(_PCIE_LINK, cpu, node, 20, model.pcie_gigatransfers * 2000))
        node.links += [
            kfd_link(XGMI_LINK, node, peer, *_xgmi_link(model, shape, index, other))
            for other, peer in placed
            if peer is not node and other // _HIVE == index // _HIVE
        ]
    return AmdBackend(cpus, packages, shape.metrics_version)
