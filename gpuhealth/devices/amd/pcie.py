"""The PCIe link to the host.

An Instinct GPU sits behind a switch inside its own package. The link that its PCI function shows is that
inner one, which always looks perfect.
"""

from pathlib import Path

from gpuhealth.core.readings import Absent, Reading, known, unsupported
from gpuhealth.devices.amd.files import Location, read, read_number
from gpuhealth.devices.amd.metrics import field
from gpuhealth.devices.amd.table import Table
from gpuhealth.devices.combine import first, then

AMD_VENDOR_ID = 0x1002  # of GPUs and their inner switches; AMD's processors have another
_GENERATIONS = {25: 1, 50: 2, 80: 3, 160: 4, 320: 5, 640: 6}  # by tenths of GT/s
_BY_FIGURE = {f"{tenths / 10:g}": generation for tenths, generation in _GENERATIONS.items()}
_WIDTHS = (1, 2, 4, 8, 12, 16, 32)


def _generation(tenths: int) -> Reading[int]:
    return _GENERATIONS.get(tenths) or unsupported(f"{tenths / 10:g} GT/s is no PCIe speed")


def _width(lanes: int) -> Reading[int]:
    return lanes if lanes in _WIDTHS else unsupported(f"x{lanes} is no PCIe width")


def parse_speed(text: str) -> Reading[int]:
    """The generation, from '32.0 GT/s PCIe' or an older kernel's '8 GT/s'."""
    figure = text.partition(" GT/s")[0]
    return _BY_FIGURE.get(figure.removesuffix(".0")) or unsupported(f"the link's speed is {text[:40]!r}")


def _read_width(port: Location, which: str) -> Reading[int]:
    return then(read_number(f"{port}/{which}_link_width"), _width)


def _read_generation(port: Location, which: str) -> Reading[int]:
    return read(f"{port}/{which}_link_speed", parse_speed)


def _outer_port(device: Path) -> Path:
    while read_number(device.parent / "vendor", 16) == AMD_VENDOR_ID:
        device = device.parent
    return device


def _most(now: Reading[int], own: Reading[int], host: Reading[int]) -> Reading[int]:
    """What both ends can do. A virtual machine's made-up port may claim less than the link really does."""
    if isinstance(now, Absent) or isinstance(own, Absent):
        return now if isinstance(now, Absent) else own
    return max(now, min(own, known(host) or own))


class PcieLink:
    def __init__(self, device: Path) -> None:
        device = device.resolve()
        outer = _outer_port(device)
        self._port = str(outer) if outer != device else None
        self._widest = [_read_width(end, "max") for end in (outer, outer.parent)]
        self._fastest = [_read_generation(end, "max") for end in (outer, outer.parent)]

    def read(self, table: Reading[Table]) -> dict[str, Reading[int]]:
        """Some of a GPU's fields, by name."""
        width = then(field(table, "pcie_link_width"), _width)
        generation = then(field(table, "pcie_link_speed"), _generation)
        if self._port:
            width = first(_read_width(self._port, "current"), width)
            generation = first(_read_generation(self._port, "current"), generation)
        return {
            "pcie_width": width,
            "pcie_max_width": _most(width, *self._widest),
            "pcie_generation": generation,
            "pcie_max_generation": _most(generation, *self._fastest),
        }
