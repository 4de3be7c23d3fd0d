"""The logical devices of a GPU (itself, or its MIG instances) and the processes on them."""

from collections import Counter

import pynvml

from gpuhealth.core.readings import Absent, Reading, known, unsupported
from gpuhealth.devices.combine import then
from gpuhealth.devices.model import Gpu, Partition, revised
from gpuhealth.devices.nvidia import calls, memory, processes
from gpuhealth.devices.nvidia.activity import UNDIVIDED, ActivityReader
from gpuhealth.devices.nvidia.nvml import NO_ACCESS, Device, absent

# NVML counts a whole GPU's FP32 cores but not its SMs.
CORES_PER_SM = {
    **dict.fromkeys(("sm_70", "sm_75", "sm_80"), 64),
    **dict.fromkeys(("sm_86", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120"), 128),
}
# An empty slot, or an instance that another job holds.
_NOT_OURS = {absent(code) for code in (pynvml.NVML_ERROR_NOT_FOUND, *NO_ACCESS)}
_DESTROYED = {absent(pynvml.NVML_ERROR_INVALID_ARGUMENT), absent(pynvml.NVML_ERROR_NOT_FOUND)}


class _Instance:
    """One MIG device."""

    def __init__(self, device: Device, index: int, uuid: str, parent: Gpu) -> None:
        gpu_instance = known(device.ask(pynvml.nvmlDeviceGetGpuInstanceId))
        compute_instance = known(device.ask(pynvml.nvmlDeviceGetComputeInstanceId))
        attributes = device.ask(pynvml.nvmlDeviceGetAttributes)
        name = known(device.ask(pynvml.nvmlDeviceGetName)) or ""
        self.ids = gpu_instance, compute_instance
        self.is_complete = None not in self.ids and not isinstance(attributes, Absent)
        self.total_bytes = then(attributes, lambda each: each.memorySizeMB * 2**20)
        self.sharers = 1  # the compute instances of one GPU instance share its memory
        self.partition = Partition(
            index,
            uuid,
            then(attributes, lambda each: each.multiprocessorCount),
            runtime_alias=f"MIG-{known(parent.uuid)}/{gpu_instance}/{compute_instance}",
            instance=gpu_instance,
            profile=name.partition(" MIG ")[2],
        )
        self.use(device)

    def use(self, device: Device) -> None:
        self.device = device
        self.usage = memory.usage(device)
        self.list_processes = processes.lister(device)

    def share(self, size: Reading[int]) -> Reading[int]:
        return size if isinstance(size, Absent) else size // self.sharers


class PartitionReader:
    def __init__(self, device: Device, identity: Gpu, activity: ActivityReader | None) -> None:
        self._device, self._identity, self._activity = device, identity, activity
        self._modes = calls.numbers(device, "nvmlDeviceGetMigMode", count=2)
        self._cores = calls.once(device, calls.numbers(device, "nvmlDeviceGetNumGpuCores"))
        self._list_processes = processes.lister(device)
        self._instances: list[_Instance] = []
        self._whole: Partition | None = None
        self._listed: object = None
        self.in_mig_mode = False

    def survey(self) -> calls.Readings:
        """Which partitions there are, and who uses them."""
        mode = then(self._modes(), lambda modes: "MIG" if modes[0] else "whole")
        self.in_mig_mode = mode == "MIG"
        found = self._find_instances() if self.in_mig_mode else []
        self._adopt(known(found) or [])
        uuid = known(self._identity.uuid)
        if self.in_mig_mode or not uuid:
            self._whole = None
        elif self._whole is None or isinstance(self._whole.units, Absent) or not self._device.monitoring:
            self._whole = Partition(0, uuid, self._units())
            if self._activity:
                self._whole = revised(self._whole, {"activity": UNDIVIDED})
        return {"partition_mode": found if isinstance(found, Absent) else mode, **self._processes()}

    def read(self, total_bytes: Reading[int], used_bytes: Reading[int]) -> calls.Readings:
        """Each partition's memory and activity. The arguments are the whole GPU's."""
        if self._whole:
            self._whole = revised(self._whole, {"memory_bytes": total_bytes, "memory_used_bytes": used_bytes})
            return {"partitions": (self._whole,)}
        usages = [each.usage() for each in self._instances]
        changes: calls.Readings = {}
        if any(isinstance(usage, Absent) and usage in _DESTROYED for usage in usages):
            changes = self.survey()
            if self._whole:
                return {**changes, **self.read(total_bytes, used_bytes)}
            usages = [each.usage() for each in self._instances]
        for each, usage in zip(self._instances, usages, strict=True):
            used = usage if isinstance(usage, Absent) else usage[-1]
            own: dict[str, object] = {"memory_used_bytes": each.share(used)}
            if self._activity:
                own["activity"] = self._activity.of_instance(each.partition.instance, each.sharers > 1)
            each.partition = revised(each.partition, own)
        return {**changes, "partitions": tuple(each.partition for each in self._instances)}

    def _units(self) -> Reading[int]:
        cores = self._cores()
        per_sm = CORES_PER_SM.get(known(self._identity.architecture) or "")
        if isinstance(cores, Absent):
            return cores
        if not cores or not per_sm or cores % per_sm:
            return unsupported("the number of cores in this architecture's SM is not known")
        return int(cores // per_sm)

    def _find_instances(self) -> Reading[list[_Instance]]:
        slots = self._device.ask(pynvml.nvmlDeviceGetMaxMigDeviceCount)
        if isinstance(slots, Absent):
            return slots
        before = {(each.partition.index, each.partition.runtime_id): each for each in self._instances}
        found = []
        for index in range(slots):
            handle = self._device.ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, index)
            if isinstance(handle, Absent):
                if handle in _NOT_OURS:
                    continue
                return handle
            device = Device(handle, self._device.monitoring)
            uuid = known(device.ask(pynvml.nvmlDeviceGetUUID))
            if uuid is None:
                continue  # destroyed while we looked
            instance = before.get((index, uuid))
            if instance is None or not instance.is_complete or not device.monitoring:
                instance = _Instance(device, index, uuid, self._identity)
            elif bytes(handle) != bytes(instance.device.handle):
                instance.use(device)
            found.append(instance)
        return found

    def _adopt(self, instances: list[_Instance]) -> None:
        if instances == self._instances:
            return
        for each in self._instances:
            if self._activity and each not in instances:
                self._activity.forget(each.partition.instance)
        sharers = Counter(each.partition.instance for each in instances)
        for each in instances:
            each.sharers = 1 if each.partition.instance is None else sharers[each.partition.instance]
            each.partition = revised(each.partition, {"memory_bytes": each.share(each.total_bytes)})
        self._instances, self._listed = instances, None

    def _processes(self) -> calls.Readings:
        entries = self._list_processes()
        if isinstance(entries, Absent) and self._instances:  # under MIG the whole GPU's list needs privilege
            lists = [each.list_processes() for each in self._instances]
            refusals = [each for each in lists if isinstance(each, Absent)]
            entries = refusals[0] if refusals else [entry for each in lists for entry in known(each) or ()]
        if entries == self._listed and self._device.monitoring:
            return {}
        self._listed = entries
        indexes = {each.ids: each.partition.index for each in self._instances}
        return {"processes": then(entries, lambda found: processes.describe(found, indexes))}
