"""Which GPU or partition a device plugin or a DRA driver means by a device's id."""

import os
import re
from collections.abc import Iterator, Sequence

from gpuhealth.core.readings import known
from gpuhealth.devices.amd import kfd, partitions
from gpuhealth.devices.device_files import nvidia_information, nvidia_minor
from gpuhealth.devices.host import files
from gpuhealth.devices.model import Gpu

Place = tuple[int, int | None]  # the indexes of a GPU and, if it is divided, of a partition
Names = dict[tuple[str, str], Place]  # by DRA driver, empty for a device plugin, and id

_NVIDIA_DRA = "gpu.nvidia.com"
_AMD_DRA = "gpu.amd.com"
# A replica under time-slicing or MPS, in NVIDIA's spelling and GKE's. DRA names a MIG instance by its
# placement, which we do not read, so that one counts for its whole GPU.
_SHARE = re.compile(r"(::[0-9]+|/vgpu[0-9]+|-mig-.*)\Z")


def _nvidia(gpu: Gpu) -> Iterator[tuple[str, str, int | None]]:
    yield "", known(gpu.uuid) or "", None
    minor = nvidia_minor(nvidia_information(gpu.pci))
    if minor:
        yield "", f"nvidia{minor}", None
        yield _NVIDIA_DRA, f"gpu-{minor}", None
    for each in gpu.partitions if gpu.is_divided else ():
        yield "", each.runtime_id, each.index
        yield "", each.runtime_alias, each.index
        if minor:
            yield "", f"nvidia{minor}/gi{each.instance}", each.index


def _amd(gpu: Gpu, nodes: Sequence[kfd.Node]) -> Iterator[tuple[str, str, int | None]]:
    """The first partition goes by the PCI address, and the others by their platform devices."""
    yield "", gpu.pci, 0 if gpu.is_divided else None
    for index, node in zip(partitions.indexes(nodes), nodes, strict=True):
        partition = index if gpu.is_divided else None
        device = f"{files.root()}/sys/class/drm/renderD{node.render_minor}/device"
        name = os.path.basename(os.path.realpath(device))
        if name.startswith("amdgpu_xcp"):
            yield "", name, partition
        for card in files.names(f"{device}/drm"):
            if card.startswith("card"):
                yield _AMD_DRA, f"gpu-{card.removeprefix('card')}-{node.render_minor}", partition


def names(gpus: Sequence[Gpu]) -> Names:
    """May block."""
    topology = kfd.read_topology()
    return {
        (driver, name): (gpu.index, partition)
        for gpu in gpus
        for driver, name, partition in (
            _amd(gpu, topology.of(gpu.pci)) if gpu.vendor == "amd" else _nvidia(gpu)
        )
        if name
    }


def place(known_names: Names, driver: str, device: str) -> Place | None:
    """None for what is no GPU of ours, such as a network adapter."""
    return known_names.get((driver, _SHARE.sub("", device)))
