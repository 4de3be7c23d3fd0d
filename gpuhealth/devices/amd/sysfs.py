"""A GPU's own files in sysfs, read directly."""

import errno
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpuhealth.core.readings import Reading, failed, known, unsupported
from gpuhealth.devices.amd.files import Location, absent, names, page, read_number, read_text
from gpuhealth.devices.amd.metrics import ratio, sensors, temperature
from gpuhealth.devices.amd.partitions import mode_name
from gpuhealth.devices.amd.ras import read_ras
from gpuhealth.devices.amd.table import Table, UnknownVersionError, parse
from gpuhealth.devices.combine import first, nonzero, scaled, then
from gpuhealth.devices.model import Gpu, Temperature

_SENSOR_NAMES = {"junction": "core", "edge": "edge", "mem": "memory"}
_RESETTING = (errno.EBUSY, errno.EPERM)  # older drivers give the second


class ResettingError(Exception):
    """The driver refuses to read the GPU for now."""


def read_table(device: Location) -> Reading[Table] | UnknownVersionError:
    path = f"{device}/gpu_metrics"
    try:
        return parse(page(path))
    except OSError as error:
        if error.errno in _RESETTING:
            raise ResettingError from error
        return absent(path, error)
    except UnknownVersionError as error:
        return error
    except ValueError as error:
        return failed(f"gpu_metrics is damaged: {error}")


def read_identity(gpu: Gpu, device: Path) -> Gpu:
    """What the driver knows without asking the GPU, so that even a lost one can be named."""
    unique_id = nonzero(read_number(device / "unique_id", 16), "the unique id")
    return replace(
        gpu,
        name=read_text(device / "product_name"),
        uuid=then(unique_id, lambda number: f"GPU-{number:016x}"),
        serial=read_text(device / "serial_number"),
        vbios=read_text(device / "vbios_version"),
    )


def read_memory(gpu: Gpu, device: Path) -> Gpu:
    """Also known to the driver while the GPU sleeps. An MI300A has no memory of its own, and gives 0."""
    total = nonzero(read_number(device / "mem_info_vram_total"), "the memory size")
    return replace(
        gpu,
        memory_total_bytes=total,
        memory_used_bytes=then(total, lambda _: read_number(device / "mem_info_vram_used")),
    )


def _temperatures(hwmon: Path) -> Reading[Mapping[str, Temperature]]:
    found = {}
    for number in (1, 2, 3):
        if name := _SENSOR_NAMES.get(known(read_text(hwmon / f"temp{number}_label")) or ""):
            now, limit = (read_number(hwmon / f"temp{number}_{kind}") for kind in ("input", "crit"))
            found[name] = temperature(*(scaled(value, per=1000) for value in (now, limit)))
    return sensors(found)


def _hwmon(device: Path) -> Path:
    return device / "hwmon" / next(iter(names(device / "hwmon")), "none")


def read_sensors(gpu: Gpu, device: Path) -> Gpu:
    """Those that gpu_metrics has too."""
    hwmon = _hwmon(device)
    microwatts = first(read_number(hwmon / "power1_input"), read_number(hwmon / "power1_average"))
    return replace(
        gpu,
        busy_ratio=ratio(read_number(device / "gpu_busy_percent")),
        memory_busy_ratio=ratio(read_number(device / "mem_busy_percent")),
        temperatures=_temperatures(hwmon),
        power_watts=scaled(nonzero(microwatts, "power"), per=1e6),
        clock_hertz=scaled(read_number(hwmon / "freq1_input"), 1.0),
        memory_clock_hertz=scaled(read_number(hwmon / "freq2_input"), 1.0),
    )


def read_text_files(gpu: Gpu, device: Path) -> Gpu:
    """Everything that has one. Never pcie_bw, which takes a second, or xgmi_error, which clears."""
    mode = (read_text(device / f"current_{kind}_partition") for kind in ("compute", "memory"))
    limit = nonzero(read_number(_hwmon(device) / "power1_cap"), "the power limit")
    return replace(
        read_sensors(read_ras(read_memory(gpu, device), device), device),
        partition_mode=mode_name(*mode),
        power_limit_watts=scaled(limit, per=1e6),
        pcie_replays=read_number(device / "pcie_replay_count"),
        error_records=unsupported("only AMD SMI reads CPER records"),
        retired_page_limit=unsupported("only AMD SMI reads the bad-page threshold"),
    )
