"""Which GPU a file in /dev opens. Nothing here touches a GPU."""

import os
import re

from gpuhealth.core.paths import host_path

_NVIDIA = "/proc/driver/nvidia"


def _names(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(host_path(directory)))
    except OSError:
        return []


def _text(path: str) -> str:
    try:
        return host_path(path).read_text(errors="replace")
    except OSError:
        return ""


def nvidia_information(address: str) -> str:
    """What the driver says of this GPU. Empty if it does not list it."""
    return _text(f"{_NVIDIA}/gpus/{address}/information")


def nvidia_minor(information: str) -> str | None:
    found = re.search(r"^Device Minor:\s*([0-9]+)", information, re.MULTILINE)
    return found[1] if found else None


def nvidia_files() -> dict[str, str]:
    """The address behind each file. The minors need not follow the PCI order."""
    minors = {address: nvidia_minor(nvidia_information(address)) for address in _names(f"{_NVIDIA}/gpus")}
    return {f"/dev/nvidia{minor}": address.lower() for address, minor in minors.items() if minor}


def has_mig_instances(file: str) -> bool:
    directory = f"{_NVIDIA}/capabilities/gpu{file.removeprefix('/dev/nvidia')}/mig"
    return any(name.startswith("gi") for name in _names(directory))


def amd_files() -> dict[str, str]:
    """The address behind each render node, in ROCm's order. Only KFD ties a partition to its GPU."""
    from gpuhealth.devices.amd.kfd import read_topology

    return {f"/dev/dri/renderD{node.render_minor}": node.pci for node in read_topology().nodes}


def rocm_smi_sorts_by_address() -> bool:
    """Its early releases went by card. The later ones hold this line for their log."""
    return "Sort index based on BDF" in _text("/opt/rocm/lib/librocm_smi64.so")


def address_of(file: str) -> str | None:
    """Links are followed, and then only the file's own name counts."""
    name = os.path.basename(os.path.realpath(host_path(file)))
    if re.fullmatch("nvidia[0-9]+", name):
        return nvidia_files().get(f"/dev/{name}")
    if not re.fullmatch("(renderD|card)[0-9]+", name):
        return None
    device = f"/sys/class/drm/{name}/device"
    parent = os.path.basename(os.path.realpath(host_path(device)))
    if re.fullmatch(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", parent):
        return parent
    partitions = amd_files()
    return next(
        filter(None, (partitions.get(f"/dev/dri/{x}") for x in (name, *_names(f"{device}/drm")))), None
    )
