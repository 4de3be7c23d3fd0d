"""The two ways to a GPU's sensors and counters: its own files, or AMD SMI."""

from pathlib import Path
from typing import Protocol

from gpuhealth.core.readings import Reading, unsupported
from gpuhealth.devices.amd import ras, sysfs
from gpuhealth.devices.amd.files import Location
from gpuhealth.devices.amd.smi import SmiGpu
from gpuhealth.devices.amd.supplement import Supplement
from gpuhealth.devices.amd.table import Table, UnknownVersionError
from gpuhealth.devices.combine import merged
from gpuhealth.devices.model import Gpu


class Telemetry(Protocol):
    """`blank` is a GPU with no readings, and `device` its directory. May raise sysfs.ResettingError."""

    def everything(self, blank: Gpu, device: Path) -> tuple[Gpu, Reading[Table]]: ...

    def table(self, device: Location) -> Reading[Table]: ...

    def errors(self, blank: Gpu, device: Location) -> Gpu: ...


class Direct:
    def __init__(self, supplement: Supplement | None) -> None:
        self._supplement = supplement

    def everything(self, blank: Gpu, device: Path) -> tuple[Gpu, Reading[Table]]:
        table = sysfs.read_table(device)
        gpu = sysfs.read_text_files(sysfs.read_identity(blank, device), device)
        if self._supplement:
            return self._supplement.complete(gpu, device, table)
        return gpu, _explained(table)

    def table(self, device: Location) -> Reading[Table]:
        return _explained(sysfs.read_table(device))

    def errors(self, blank: Gpu, device: Location) -> Gpu:
        return ras.read_ras(blank, device)


def _explained(table: Reading[Table] | UnknownVersionError) -> Reading[Table]:
    if isinstance(table, UnknownVersionError):
        return unsupported(f"{table}; with amd.source set to amdsmi, AMD SMI reads it")
    return table


class ThroughSmi:
    def __init__(self, smi: SmiGpu) -> None:
        self._smi = smi

    def everything(self, blank: Gpu, device: Path) -> tuple[Gpu, Reading[Table]]:
        # AMD SMI's UUID changes between its releases, and a GPU's history must not.
        gpu, table = self._smi.read(blank)
        return merged(gpu, sysfs.read_identity(blank, device)), table

    def table(self, device: Location) -> Reading[Table]:
        return self._smi.table()

    def errors(self, blank: Gpu, device: Location) -> Gpu:
        return self._smi.errors(blank)
