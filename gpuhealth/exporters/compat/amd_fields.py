"""The metrics of AMD's device-metrics-exporter that our readings supply, in its units."""

from collections.abc import Callable
from typing import Literal

from gpuhealth.core.readings import Reading, known
from gpuhealth.devices.model import ThrottleCause
from gpuhealth.exporters.compat.device import Device
from gpuhealth.exporters.compat.values import (
    ErrorKind,
    Number,
    celsius,
    entry,
    errors,
    link_totals,
    mebibytes,
    times,
    whole,
)
from gpuhealth.exporters.exposition import Labels

# One value, or several that each add labels of their own.
Read = Callable[[Device], Number | dict[Labels, Number]]
Row = tuple[str, str, Read]

_GIGATRANSFERS = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32, 6: 64}
_HEALTH = {"pass": 1, "warn": 1, "fail": 0}
_SEVERITIES = {"corrected": "non_fatal_corrected", "uncorrected": "non_fatal_uncorrected", "fatal": "fatal"}
# Their places in the list of an MI300X, where eight core clocks come first.
_CORE_CLOCK = (("clock_index", "0"), ("clock_type", "system"))
_MEMORY_CLOCK = (("clock_index", "8"), ("clock_type", "memory"))
_ECC_KINDS: dict[str, ErrorKind] = {
    "correct": "corrected",
    "uncorrect": "uncorrected",
    "deferred": "deferred",
}
_ECC_BLOCKS = (
    *("umc", "sdma", "gfx", "mmhub", "athub", "bif", "hdp", "xgmi_wafl", "df", "smn"),
    *("sem", "mp0", "mp1", "fuse", "mca", "vcn", "jpeg", "ih", "mpio"),
)
_DRIVER_BLOCKS = {"bif": "pcie_bif", "umc": "dram"}  # what a driver calls them instead


def _heat(sensor: str) -> Read:
    return lambda device: celsius(entry(device.gpu.temperatures, sensor))


def _package_power(*, averaged: bool) -> Read:
    """The MI200 series has the one name, and later GPUs the other."""
    return lambda d: d.gpu.power_watts if (known(d.gpu.architecture) == "gfx90a") == averaged else None


def _speed(generation: Reading[int]) -> float | None:
    return _GIGATRANSFERS.get(known(generation) or 0)


def _clocks(device: Device) -> dict[Labels, Number]:
    gpu = device.gpu
    return {_CORE_CLOCK: whole(gpu.clock_hertz, 1e-6), _MEMORY_CLOCK: whole(gpu.memory_clock_hertz, 1e-6)}


def _dies(device: Device) -> dict[Labels, Number]:
    """Numbered from 0 within a partition."""
    dies = sorted((known(device.activity.die_ratios) or {}).items())
    return {
        (("xcc_index", str(die if device.instance is None else rank)),): whole(ratio, 100)
        for rank, (die, ratio) in enumerate(dies)
    }


def _link_kibibytes(direction: Literal["sent", "received"]) -> Read:
    return lambda device: {
        (("link_index", str(link)),): total // 1024
        for link, total in link_totals(device.gpu, direction).items()
    }


def _residency(cause: ThrottleCause | None) -> Read:
    def count(device: Device) -> int | None:
        totals = known(device.gpu.throttle_time)
        if totals is None:
            return None
        return totals.by_cause.get(cause) if cause else totals.elapsed

    return count


def _last_record(device: Device) -> dict[Labels, Number]:
    records = known(device.gpu.error_records)
    if not records:
        return {}
    last = max(reversed(records), key=lambda record: record.timestamp or 0)
    severity = "severity", _SEVERITIES[last.severity]
    return {(("afid_index", str(index)), severity): code for index, code in enumerate(last.codes)}


def _ecc(kind: ErrorKind, block: str) -> Read:
    names = block, _DRIVER_BLOCKS.get(block, block)

    def count(device: Device) -> int | None:
        gpu = device.gpu
        if kind == "deferred" and gpu.vendor != "amd":  # no other driver counts them
            return None
        return errors(gpu.ecc if block == "total" else entry(gpu.ecc_by_block, *names), kind)

    return count


# fmt: off
# Served for every partition.
OF_A_PARTITION: tuple[Row, ...] = (
    ("gpu_health", "0 if the GPU's verdict is fail, 1 if pass or warn", lambda d: _HEALTH.get(d.verdict)),
    ("gpu_total_vram", "Size of the memory, MiB", lambda d: mebibytes(d.memory.total)),
    ("gpu_used_vram", "Memory allocated, MiB", lambda d: mebibytes(d.memory.used)),
    ("gpu_free_vram", "Memory left to allocate, MiB", lambda d: mebibytes(d.memory.free)),
    ("gpu_gfx_busy_instantaneous", "How busy each XCD is, percent", _dies),
    ("gpu_prof_gui_util_percent", "Time with a kernel running, percent",
        lambda d: times(d.activity.engine_ratio, 100)),
    ("gpu_prof_tensor_active_percent", "Time that matrix cores worked, percent",
        lambda d: times(d.activity.matrix_ratio, 100)),
    ("gpu_prof_occupancy_percent", "Wave slots filled, percent",
        lambda d: times(d.activity.occupancy_ratio, 100)),
    ("gpu_prof_simd_utilization", "Time that a unit had work, 0 to 1", lambda d: d.activity.units_ratio),
    ("gpu_prof_sm_active", "Time spent on vector work, percent",
        lambda d: times(entry(d.activity.pipe_ratios, "vector"), 100)),
)
# Served once a GPU, under its first partition, so that sums count it once.
OF_A_GPU: tuple[Row, ...] = (
    ("gpu_edge_temperature", "Heat at the die's edge, Celsius", _heat("edge")),
    ("gpu_junction_temperature", "Heat of the core, Celsius", _heat("core")),
    ("gpu_memory_temperature", "Heat of the memory, Celsius", _heat("memory")),
    ("gpu_power_usage", "What the board draws, watts", lambda d: d.gpu.power_watts),
    ("gpu_package_power", "What the board draws, watts", _package_power(averaged=False)),
    ("gpu_average_package_power", "What an MI200 board draws, watts", _package_power(averaged=True)),
    ("gpu_energy_consumed", "Energy used, microjoules", lambda d: whole(d.gpu.energy_joules, 1e6)),
    ("gpu_gfx_activity", "Percent of the time with a kernel running", lambda d: whole(d.gpu.busy_ratio, 100)),
    ("gpu_umc_activity", "Time with memory in use, percent", lambda d: whole(d.gpu.memory_busy_ratio, 100)),
    ("gpu_clock", "Core and memory clocks, MHz", _clocks),
    ("gpu_max_clock", "Highest core clock, MHz", lambda d: {_CORE_CLOCK: whole(d.gpu.max_clock_hertz, 1e-6)}),
    ("pcie_speed", "PCIe speed now, GT/s", lambda d: _speed(d.gpu.pcie_generation)),
    ("pcie_max_speed", "PCIe speed at best, GT/s", lambda d: _speed(d.gpu.pcie_max_generation)),
    ("pcie_replay_count", "PCIe packets sent again", lambda d: d.gpu.pcie_replays),
    ("gpu_xgmi_link_rx", "Received over each link, KiB", _link_kibibytes("received")),
    ("gpu_xgmi_link_tx", "Sent over each link, KiB", _link_kibibytes("sent")),
    ("gpu_violation_current_accumulated_counter", "Ticks in all, throttled or not", _residency(None)),
    ("gpu_violation_ppt_residency_accumulated", "Ticks at the power cap", _residency("power")),
    ("gpu_violation_processor_hot_residency_accumulated", "Ticks overheated", _residency("hardware-thermal")),
    ("gpu_afid_errors", "The field ids of the newest error record", _last_record),
    *(
        (f"gpu_ecc_{word}_{block}", f"{kind.capitalize()} errors, {block}", _ecc(kind, block))
        for word, kind in _ECC_KINDS.items()
        for block in ("total", *_ECC_BLOCKS)
    ),
)
# fmt: on
