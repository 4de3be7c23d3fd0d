"""The PCI bus as the kernel last enumerated it. Only is_off_bus() touches a device."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gpuhealth.core.paths import host_path

_DEVICES = "/sys/bus/pci/devices"
# Display controllers and processing accelerators.
_GPU_BASE_CLASSES = (0x03, 0x12)


@dataclass(frozen=True)
class PciDevice:
    address: str
    vendor_id: int
    device_id: int
    class_code: int
    driver: str | None


def normalise(address: str) -> str:
    """0000:5c:00.0 from any vendor's spelling, such as 00000000:5C:00.0."""
    match = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", address.strip().lower())
    if not match:
        raise ValueError(f"not a PCI address: {address!r}")
    return f"{int(match[1] or '0', 16):04x}:{match[2]}"


def bus_order(address: str) -> tuple[int, str]:
    """A sort key: domains can have more than four digits."""
    domain, _, rest = address.partition(":")
    return int(domain, 16), rest


def _hex(path: Path) -> int:
    return int(path.read_text(), 16)


def is_listed(address: str) -> bool:
    return os.path.exists(host_path(f"{_DEVICES}/{address}"))


def bound_driver(address: str) -> str | None:
    try:
        return os.path.basename(os.readlink(host_path(f"{_DEVICES}/{address}/driver")))
    except OSError:
        return None


def gpu_like_devices() -> list[PciDevice]:
    """Every display controller and accelerator, of any vendor."""
    try:
        directories = list(host_path(_DEVICES).iterdir())
    except OSError:
        return []
    found = []
    for directory in directories:
        try:
            class_code = _hex(directory / "class")
            if class_code >> 16 not in _GPU_BASE_CLASSES:
                continue
            driver = bound_driver(directory.name)
            ids = _hex(directory / "vendor"), _hex(directory / "device")
            found.append(PciDevice(normalise(directory.name), *ids, class_code, driver))
        except (OSError, ValueError):
            continue  # removed while we looked
    return sorted(found, key=lambda device: bus_order(device.address))


def is_off_bus(address: str) -> bool:
    """Gone from the kernel's list, or listed still while the bus answers for it with all ones."""
    directory = host_path(f"{_DEVICES}/{address}")
    try:
        with (directory / "config").open("rb", buffering=0) as file:
            # A virtual function's ids read as ones by design, so its command and class are read too.
            return file.read(12) == b"\xff" * 12
    except OSError:
        return os.path.isdir(directory.parent) and not os.path.exists(directory)


def local_cpus(address: str) -> set[int]:
    """The CPUs nearest to the device; empty if the kernel does not say."""
    try:
        spans = host_path(f"{_DEVICES}/{address}/local_cpulist").read_text().strip().split(",")
        bounds = [[int(bound) for bound in span.split("-")] for span in spans]
    except (OSError, ValueError):
        return set()
    return {cpu for span in bounds for cpu in range(span[0], span[-1] + 1)}
