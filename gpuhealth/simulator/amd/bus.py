"""A simulated GPU on the PCI bus, behind the switch in its own package, and its DRM nodes."""

import struct
from pathlib import Path

from gpuhealth.simulator.amd.package import Package
from gpuhealth.simulator.entries import Entry
from gpuhealth.simulator.node import SimulatedGpu
from gpuhealth.simulator.tree import pci_chain

LANES = 16
_AMD_GPUS, _AMD_PROCESSORS = 0x1002, 0x1022
_BRIDGE_CLASS = 0x060400


def device_directory(package: Package) -> str:
    return pci_chain(package.pci)[-1]


def _function(directory: str, ids: tuple[int, int, int], speed: int, lanes: int | None) -> dict[str, Entry]:
    """`lanes` is None for a function that does not answer, whose registers read as all ones."""
    vendor, device, class_code = ids
    header = struct.pack("<HHII", vendor, device, 0x100006, class_code << 8).ljust(64, b"\0")
    files: dict[str, Entry] = {
        "vendor": f"0x{vendor:04x}\n",
        "device": f"0x{device:04x}\n",
        "class": f"0x{class_code:06x}\n",
        "revision": "0x00\n",
        "subsystem_vendor": f"0x{vendor:04x}\n",
        "subsystem_device": f"0x{device:04x}\n",
        "config": header if lanes else b"\xff" * 64,
        "max_link_speed": f"{speed}.0 GT/s PCIe\n",
        "max_link_width": f"{LANES}\n",
        "current_link_speed": f"{speed}.0 GT/s PCIe\n" if lanes else "Unknown\n",
        "current_link_width": f"{lanes or 63}\n",
    }
    return {f"{directory}/{name}": entry for name, entry in files.items()}


def bus_files(gpu: SimulatedGpu, package: Package, driver: str | None) -> dict[str, Entry]:
    """Only the link between the root port and the switch can narrow; the inner one never does."""
    root, outer, inner, device = pci_chain(package.pci)
    model, lanes = package.model, gpu.pcie_width or LANES
    speed, answers = model.pcie_gigatransfers, gpu.presence != "lost"
    class_code = 0x038000 if model.is_mi200 else 0x120000
    files = _function(root, (_AMD_PROCESSORS, 0x14AB, _BRIDGE_CLASS), speed, lanes)
    files |= _function(outer, (_AMD_GPUS, 0x1500, _BRIDGE_CLASS), speed, lanes if answers else None)
    files |= _function(inner, (_AMD_GPUS, 0x1501, _BRIDGE_CLASS), speed, LANES if answers else None)
    files |= _function(device, (_AMD_GPUS, model.device_id, class_code), speed, LANES if answers else None)
    files[f"{device}/numa_node"] = "0\n"
    files[f"{device}/power/runtime_status"] = "active\n"
    if driver:
        files[f"sys/bus/pci/drivers/{driver}/{package.pci}"] = Path(device)
        files[f"{device}/driver"] = Path(f"sys/bus/pci/drivers/{driver}")
    files[f"sys/bus/pci/devices/{package.pci}"] = Path(device)
    return files


def drm_files(gpu: SimulatedGpu, package: Package) -> dict[str, Entry]:
    """Only the first partition has the PCI device; the others are platform devices."""
    files: dict[str, Entry] = {}
    for partition, node in enumerate(package.nodes):
        minor = node.render_minor
        device = f"sys/devices/platform/amdgpu_xcp_{minor - 128}" if partition else device_directory(package)
        for name in (f"card{minor - 127}", f"renderD{minor}"):  # card0 is the BMC's display
            files[f"{device}/drm/{name}/device"] = Path(device)
            files[f"sys/class/drm/{name}"] = Path(f"{device}/drm/{name}")
            if gpu.presence != "hidden":
                files[f"dev/dri/{name}"] = ""
    return files
