"""NVIDIA GPUs as a source. NVML is loaded only in the children that call it."""

import importlib
from collections.abc import Callable, Mapping, Sequence

from gpuhealth.devices.host.pci import PciDevice
from gpuhealth.devices.model import Driver, Gpu
from gpuhealth.devices.nvidia import kernel, visibility


class NvidiaSource:
    vendor = "nvidia"

    def preload(self) -> None:
        """Import what the children need, so that they share its pages. This does not load NVML."""
        for module in ("driver", "reader"):
            importlib.import_module(f"{__package__}.{module}")

    def is_gpu(self, device: PciDevice) -> bool:
        return kernel.is_compute_gpu(device)

    def has_driver(self) -> bool:
        return kernel.module_is_loaded() or kernel.has_control_file()

    def driver(self, on_bus: Sequence[PciDevice]) -> Driver:
        from gpuhealth.devices.nvidia.driver import ask_driver

        return ask_driver(on_bus)

    def reader(self, pci: str, monitoring: bool = False) -> Callable[[], Gpu]:
        from gpuhealth.devices.nvidia.reader import Reader

        return Reader(pci, monitoring).read

    def apply_visibility(self, gpus: Sequence[Gpu], environment: Mapping[str, str]) -> list[Gpu]:
        return visibility.apply(gpus, environment)
