"""Whether a GPU is ours to look at, whether it answers, and whether this user may open it."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from gpuhealth.core.paths import host_path
from gpuhealth.core.readings import known
from gpuhealth.devices.amd.files import Location, content, names, read_text
from gpuhealth.devices.amd.kfd import NODES, Node, Topology
from gpuhealth.devices.host.pci import bound_driver
from gpuhealth.devices.model import Presence

Obstacle: TypeAlias = tuple[Presence, str]

_BUS = "/sys/bus/pci/devices"
_NOT_GIVEN: Obstacle = ("out-of-scope", "its render node is not in this container or job")


def device_directory(pci: str, nodes: Sequence[Node]) -> Path:
    """Some sandboxes hide the PCI bus, and then DRM leads to the same directory."""
    on_bus = host_path(f"{_BUS}/{pci}")
    if nodes and not os.path.exists(on_bus):
        return host_path(f"/sys/class/drm/renderD{nodes[0].render_minor}/device")
    return on_bus


def _may_open(path: Location) -> bool:
    """Asks without opening: whoever has opened /dev/kfd is listed as a GPU user until they exit."""
    return os.access(path, os.R_OK | os.W_OK, effective_ids=True)


def _why_unlisted(pci: str, topology: Topology) -> Obstacle:
    device = host_path(f"{_BUS}/{pci}")
    driver = bound_driver(pci)
    if not os.path.exists(device):
        return "lost", "it has left the PCI bus"
    if driver not in (None, "amdgpu"):
        return "out-of-scope", f"the {driver} driver holds it"
    render_nodes = [host_path(f"/dev/dri/{x}") for x in names(device / "drm") if x.startswith("renderD")]
    # A denied node does not say whose it is, but the same cgroup rule covers the GPU's render node.
    if topology.denied and driver and not any(map(_may_open, render_nodes)):
        return "out-of-scope", "this process's cgroup denies it"
    if driver is None and not os.path.exists(host_path(NODES)):
        return "unreadable", "the amdgpu driver is not loaded"
    if driver is None:
        return "lost", "it is on the PCI bus, but amdgpu has not taken it up"
    if render_nodes and not any(map(os.path.exists, render_nodes)):
        return _NOT_GIVEN
    if topology.unreadable:
        return "unreadable", "part of the KFD topology cannot be read"
    return "lost", "amdgpu holds it, but KFD does not offer it for compute"


def out_of_reach(pci: str, topology: Topology, usable: Sequence[Node]) -> Obstacle | None:
    """Why the GPU is not to be read at all. Does not touch it."""
    nodes = topology.of(pci)
    if not nodes:
        return _why_unlisted(pci, topology)
    device = device_directory(pci, nodes)
    if not os.path.exists(device) and names(host_path(_BUS)):
        return "lost", "KFD lists it, but it has left the PCI bus"
    if any(node in usable for node in nodes):
        return None
    # sysfs shows a render node to every container, so its absence there is the driver's doing.
    if bound_driver(pci) and not names(device / "drm"):
        return "lost", "amdgpu has withdrawn its render node"
    return _NOT_GIVEN


def is_asleep(device: Path) -> bool:
    """An idle PCIe card may be powered down, and then the driver refuses to read its sensors."""
    return known(read_text(device / "power/runtime_status")) in ("suspended", "suspending", "resuming")


def off_the_bus(device: Location) -> Obstacle | None:
    # Up to the class code, since a virtual function's vendor and device ids read as all ones anyway.
    with contextlib.suppress(OSError):
        if content(f"{device}/config", 12) == b"\xff" * 12:
            return "lost", "it no longer answers on the PCI bus"
    return None


def not_permitted(nodes: Sequence[Node]) -> Obstacle | None:
    kfd = host_path("/dev/kfd")
    if not os.path.exists(kfd):
        return "denied", "/dev/kfd is missing; a container needs it as well as the render nodes"
    files = {"/dev/kfd": kfd} | {f"/dev/dri/{node.render_node.name}": node.render_node for node in nodes}
    for name, path in files.items():
        if not _may_open(path):
            return "denied", f"this user may not open {name}; join the group that owns it, usually render"
    return None


class Watch:
    """Notices cheaply when the presence of a GPU that could be read may have changed."""

    def __init__(self, device: str, nodes: Sequence[Node]) -> None:
        self._device = device
        self._files = [str(path) for path in (host_path("/dev/kfd"), *(node.render_node for node in nodes))]
        self._permitted = list(map(_may_open, self._files))

    def is_unchanged(self) -> bool:
        return not off_the_bus(self._device) and list(map(_may_open, self._files)) == self._permitted
