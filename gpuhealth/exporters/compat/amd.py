"""The series of AMD's device-metrics-exporter, where everything is a gauge."""

import re
from collections.abc import Iterable, Sequence

from gpuhealth.core.errors import UsageError
from gpuhealth.core.readings import Absent, known
from gpuhealth.core.text import printable
from gpuhealth.devices.host.jobs import Owner
from gpuhealth.exporters.compat.amd_fields import OF_A_GPU, OF_A_PARTITION, Read
from gpuhealth.exporters.compat.device import Device, devices
from gpuhealth.exporters.exposition import Family, Labels, Series
from gpuhealth.exporters.state import NodeState

_NO_JOB = Owner("", "")
# AMD's exporter always has these, and we have nothing to put in them.
_EMPTY_LABELS = tuple((name, "") for name in ("job_partition", "deployment_mode"))


class AmdNames:
    """Raises UsageError for a prefix that cannot start a metric's name."""

    def __init__(self, prefix: str = "") -> None:
        if not re.fullmatch("([A-Za-z_][A-Za-z0-9_]*)?", prefix):
            raise UsageError(
                f"'{printable(prefix)}' cannot start a metric's name. Use letters, digits and underscores, "
                "with no digit first, such as amd_."
            )
        self._prefix = prefix
        self._id_counts: dict[str, int] = {}

    def families(self, state: NodeState) -> Iterable[Family]:
        partitions: list[tuple[Device, Labels]] = []
        gpus = []
        extra_ids = 0
        for gpu in state.gpus:
            found = devices(state, gpu)
            # Every partition takes a gpu_id. A silent GPU keeps its ids, or those after it would move.
            if gpu.presence == "ok" or gpu.pci not in self._id_counts:
                self._id_counts[gpu.pci] = len(found)
            first = gpu.index + extra_ids
            partitions += [(each, _labels(each, first + rank, state.host)) for rank, each in enumerate(found)]
            gpus.append(partitions[-len(found)])
            extra_ids += max(self._id_counts[gpu.pci], len(found)) - 1
        if not state.released:
            count = (("hostname", state.host),), sum(self._id_counts[gpu.pci] for gpu in state.gpus)
            yield Family(
                f"{self._prefix}gpu_nodes_total", "gauge", "GPUs and partitions on the node.", [count]
            )
        for rows, labelled in ((OF_A_PARTITION, partitions), (OF_A_GPU, gpus)):
            for name, help, read in rows:
                if series := _series(read, labelled):
                    yield Family(self._prefix + name, "gauge", f"{help}.", series)


def _series(read: Read, labelled: Sequence[tuple[Device, Labels]]) -> list[Series]:
    series: list[Series] = []
    for device, labels in labelled:
        found = read(device)
        if isinstance(found, dict):
            series += [
                (labels + own, value) for own, value in found.items() if isinstance(value, int | float)
            ]
        elif found is not None and not isinstance(found, Absent):
            series.append((labels, found))
    return series


def _one_owner(device: Device, scheduler: str) -> Owner:
    """The labels have room for one job. The lowest id is the oldest, and so changes least often."""
    owners = (owner for owner in device.owners if owner.scheduler == scheduler)
    return min(owners, key=lambda owner: (len(owner.job), owner.job, owner.user), default=_NO_JOB)


def _labels(device: Device, gpu_id: int, host: str) -> Labels:
    gpu, job = device.gpu, _one_owner(device, "slurm")
    mode = (known(gpu.partition_mode) or "whole").lower()
    compute, _, memory = ("none" if mode == "whole" else mode).partition("/")
    uuid = known(gpu.uuid) or gpu.pci
    pod = min(((each.namespace, each.pod, each.container) for each in device.pods), default=("", "", ""))
    return (
        ("gpu_id", str(gpu_id)),
        # AMD's dashboards tell partitions apart by it.
        ("gpu_uuid", uuid if device.instance is None else f"{uuid}/{device.instance}"),
        ("serial_number", known(gpu.serial) or ""),
        ("card_model", known(gpu.name) or gpu.model),
        ("hostname", host),
        (
            "gpu_partition_id",
            "NA" if compute == "none" and device.instance is None else str(device.instance or 0),
        ),
        ("gpu_compute_partition_type", compute),
        ("gpu_memory_partition_type", memory or "none"),
        ("driver_version", known(device.driver_version) or ""),
        ("vbios_version", known(gpu.vbios) or ""),
        ("job_id", job.job),
        ("job_user", job.user),
        ("pod_uuid", _one_owner(device, "kubernetes").job),
        *zip(("namespace", "pod", "container"), pod, strict=True),
        *_EMPTY_LABELS,
    )
