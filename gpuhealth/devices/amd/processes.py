"""The processes that hold memory or queues on a GPU, from KFD's list."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuhealth.core.paths import host_path
from gpuhealth.core.readings import Absent, Reading, known, unsupported
from gpuhealth.devices.amd.files import absent, names, read_number
from gpuhealth.devices.amd.kfd import KFD, Node
from gpuhealth.devices.amd.partitions import indexes
from gpuhealth.devices.host.processes import is_service_account, process_name
from gpuhealth.devices.model import Partition, Process

PROFILER_NAME = "gpuhealth-prof"
_UNDERFLOW = 2**63  # the driver's count of a process's memory can fall below zero
_MISCOUNTED = unsupported("the driver's count of a process's memory has fallen below zero")


def _runs_as_a_service(pid: int) -> bool:
    """Anyone can take the profiler's name, and must not hide a job from root by it."""
    try:
        owner = host_path(f"/proc/{pid}").stat().st_uid
    except OSError:
        return False
    return owner == os.geteuid() or is_service_account(owner)


class Users:
    """Who uses one GPU, as of the last scan."""

    def __init__(self, nodes: Sequence[Node], divided: bool, earlier: "Users | None" = None) -> None:
        self._listing = str(host_path(f"{KFD}/proc"))
        self.divided = divided
        self._gpu_ids = {index: node.gpu_id() for index, node in zip(indexes(nodes), nodes, strict=True)}
        self._profilers: set[int] = earlier._profilers if earlier else set()
        self._names: dict[int, str] = {}
        self._elsewhere: set[int] = set()  # those with queues, but none on this GPU
        self.processes: Reading[tuple[Process, ...]] = ()
        self.held: dict[int, dict[int, int]] = {}  # by partition: each user's bytes, by pid

    @property
    def processes_found(self) -> bool:
        return any(self.held.values())

    def occupancy_files(self, partition: int) -> list[str]:
        name = f"stats_{self._gpu_ids[partition]}/cu_occupancy"
        return [f"{self._listing}/{pid}/{name}" for pid in self.held.get(partition, ())]

    def _holdings(self, pid: int) -> dict[int, int]:
        """By partition. Empty for one that has merely opened /dev/kfd, or that ends while we look."""
        directory = f"{self._listing}/{pid}"
        amounts = {
            index: known(read_number(f"{directory}/vram_{x}")) or 0 for index, x in self._gpu_ids.items()
        }
        if found := {index: amount for index, amount in amounts.items() if 0 < amount < _UNDERFLOW}:
            return found
        if pid in self._elsewhere:  # a job has dozens of queues, and a new one here takes memory here too
            return {}
        queued = [read_number(f"{directory}/queues/{x}/gpuid") for x in names(f"{directory}/queues")]
        found = {index: amounts[index] for index, gpu_id in self._gpu_ids.items() if gpu_id in queued}
        if queued and not found:
            self._elsewhere.add(pid)
        return found

    def _is_profiler(self, pid: int, name: str | None) -> bool:
        if name is None:  # KFD lists a process for a while after it has gone
            return pid in self._profilers
        return name == PROFILER_NAME and _runs_as_a_service(pid)

    def _pids(self) -> Reading[list[int]]:
        if unknown := [gpu_id for gpu_id in self._gpu_ids.values() if isinstance(gpu_id, Absent)]:
            return unknown[0]
        try:
            return sorted(int(name) for name in os.listdir(self._listing) if name.isdecimal())
        except OSError as error:
            return absent(self._listing, error)

    def scan(self) -> None:
        self.held = {index: {} for index in self._gpu_ids}
        pids = self._pids()
        if isinstance(pids, Absent):
            self.processes = pids
            return
        found, profilers = [], set()
        for pid in pids:
            if not (holdings := self._holdings(pid)):
                continue
            name = self._names.get(pid) or process_name(pid)
            if self._is_profiler(pid, name):
                profilers.add(pid)
                continue
            for index, amount in holdings.items():
                self.held[index][pid] = amount
            total = known(_total(holdings))
            found.append(Process(pid, name, total, tuple(holdings) if self.divided else ()))
        self.processes, self._profilers = tuple(found), profilers
        self._names = {process.pid: process.name for process in found if process.name}
        self._elsewhere.intersection_update(pids)

    def with_memory(self, partitions: Sequence[Partition], whole: Reading[int]) -> tuple[Partition, ...]:
        """The driver keeps no total for a partition, so there it is what its users hold."""
        if not self.divided:
            return tuple(replace(x, memory_used_bytes=whole) for x in partitions)
        unknown = [x for x in (self.processes, whole) if isinstance(x, Absent)]
        return tuple(
            replace(x, memory_used_bytes=unknown[0] if unknown else _total(self.held[x.index]))
            for x in partitions
        )


def _total(amounts: Mapping[int, int]) -> Reading[int]:
    return sum(amounts.values()) if all(x < _UNDERFLOW for x in amounts.values()) else _MISCOUNTED
