"""What the vendors' exporters give a series to: a whole GPU, or one instance or partition of it."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuhealth.core.findings import Status
from gpuhealth.core.readings import Reading, known
from gpuhealth.devices.host.jobs import Owner
from gpuhealth.devices.model import NOT_REPORTED, Activity, Gpu, Partition
from gpuhealth.exporters.state import NodeState, PodUse


class Memory(NamedTuple):
    """In bytes."""

    total: Reading[int]
    used: Reading[int]
    reserved: Reading[int] = NOT_REPORTED

    @property
    def free(self) -> int | None:
        total, used = known(self.total), known(self.used)
        if total is None or used is None:
            return None
        return max(total - used - (known(self.reserved) or 0), 0)  # an unknown reserve is part of `used`


@dataclass(frozen=True)
class Device:
    gpu: Gpu
    instance: int | None  # None for a whole GPU
    profile: str
    memory: Memory
    activity: Activity
    owners: tuple[Owner, ...]  # of its jobs
    pods: tuple[PodUse, ...]
    driver_version: Reading[str]
    verdict: Status
    gpu_count: int
    logged: tuple[str, ...] | None  # as in NodeState


def devices(state: NodeState, gpu: Gpu) -> list[Device]:
    """The GPU's instances in order, or itself if it has none."""
    version = next((each.version for each in state.drivers if each.vendor == gpu.vendor), NOT_REPORTED)
    shared = (
        version,
        state.gpu_verdicts.get(gpu.index, "unknown"),
        len(state.gpus),
        state.logged.get(gpu.index),
    )
    uses = [use for use in state.uses if use.gpu == gpu.index and use.owner.job]
    pods = tuple(each for each in state.pods if each.gpu == gpu.index)
    instances = _instances(gpu)
    if not instances:
        memory = Memory(gpu.memory_total_bytes, gpu.memory_used_bytes, gpu.memory_reserved_bytes)
        return [Device(gpu, None, "", memory, gpu.activity, tuple(use.owner for use in uses), pods, *shared)]
    found = []
    for number, parts in sorted(instances.items()):
        indexes = {part.index for part in parts}
        owners = tuple(use.owner for use in uses if use.partition in indexes)
        own_pods = tuple(each for each in pods if each.partition in indexes)
        profile = parts[0].profile or known(gpu.partition_mode) or "unknown"
        memory = Memory(_total([p.memory_bytes for p in parts]), _total([p.memory_used_bytes for p in parts]))
        found.append(Device(gpu, number, profile, memory, parts[0].activity, owners, own_pods, *shared))
    return found


def _instances(gpu: Gpu) -> dict[int, list[Partition]]:
    """The compute instances of one MIG GPU instance count as one, as in DCGM."""
    if not gpu.is_divided:
        return {}
    ids = [part.instance for part in gpu.partitions if part.instance is not None]
    if len(ids) < len(gpu.partitions):
        ids = [part.index for part in gpu.partitions]
    instances: dict[int, list[Partition]] = {}
    for number, part in zip(ids, gpu.partitions, strict=True):
        instances.setdefault(number, []).append(part)
    return instances


def _total(shares: list[Reading[int]]) -> Reading[int]:
    """The compute instances of a GPU instance each report a share of its memory."""
    sizes = [share for share in shares if isinstance(share, int)]
    return sum(sizes) if len(sizes) == len(shares) else NOT_REPORTED
