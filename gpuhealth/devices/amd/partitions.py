"""A GPU's logical devices, from SPX to CPX."""

from collections.abc import Sequence

from gpuhealth.core.readings import Absent, Reading, known, unsupported
from gpuhealth.devices.amd.kfd import Node, read_properties, runtime_id
from gpuhealth.devices.combine import then
from gpuhealth.devices.model import Gpu, Partition

# CPX makes one for each XCD, so its count depends on the model.
_COUNTS = {"DPX": 2, "TPX": 3, "QPX": 4}


def mode_name(compute: Reading[str], memory: Reading[str]) -> Reading[str]:
    return then(compute, lambda name: name if isinstance(memory, Absent) else f"{name}/{memory}")


def _memory_share(gpu: Gpu, node: Node, listed: int) -> Reading[int]:
    """KFD may offer each partition the whole of a memory that it shares with others."""
    count = max(listed, _COUNTS.get((known(gpu.partition_mode) or "")[:3], 1))
    bank = read_properties(node.directory / "mem_banks/0").get("size_in_bytes")
    sizes = [size for size in (bank, (known(gpu.memory_total_bytes) or 0) // count) if size]
    return min(sizes) if sizes else unsupported("KFD gives no memory size")


def _units(node: Node) -> Reading[int]:
    return then(node.figure("simd_per_cu"), lambda per_unit: node.properties["simd_count"] // per_unit)


def indexes(nodes: Sequence[Node]) -> list[int]:
    """Of one GPU's nodes. Older drivers give all partitions the same location."""
    numbers = [node.partition for node in nodes]
    return numbers if len(set(numbers)) == len(nodes) else list(range(len(nodes)))


def partitions(gpu: Gpu, nodes: Sequence[Node], usable: Sequence[Node]) -> tuple[Partition, ...]:
    return tuple(
        Partition(
            index=number,
            runtime_id=runtime_id(node, usable),
            units=_units(node),
            memory_bytes=_memory_share(gpu, node, len(nodes)),
            in_scope=node in usable,
        )
        for number, node in zip(indexes(nodes), nodes, strict=True)
    )
