"""A GPU's readings through AMD SMI."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuhealth.core.readings import Absent, Reading, failed, unsupported
from gpuhealth.devices.amd import cper, ras
from gpuhealth.devices.amd.binding import Library
from gpuhealth.devices.amd.metrics import sensors, temperature
from gpuhealth.devices.amd.partitions import mode_name
from gpuhealth.devices.amd.table import FIELDS, PARTITION_FIELDS, Table
from gpuhealth.devices.combine import nonzero, scaled, then
from gpuhealth.devices.model import ErrorCounts, Gpu, Temperature

SENSORS = {"core": "HOTSPOT", "edge": "EDGE", "memory": "VRAM"}
PAGE_STATES = {"RESERVED": ras.RETIRED, "PENDING": ras.PENDING, "UNRESERVABLE": ras.UNRESERVABLE}
_ALL_ONES = (2**32 - 1, 2**64 - 1)


def _item(answer: Reading[Any], key: str) -> Reading[Any]:
    if isinstance(answer, Absent):
        return answer
    value = answer.get(key, "N/A")
    return unsupported(f"AMD SMI gives no {key}") if value in ("N/A", "", *_ALL_ONES) else value


def _number(answer: Reading[Any]) -> Reading[int]:
    if isinstance(answer, Absent) or (isinstance(answer, int) and answer not in _ALL_ONES):
        return answer
    return unsupported(f"AMD SMI gives {answer!r}")


def to_table(metrics: Mapping[str, Any]) -> Table:
    """Unfilled values come as 'N/A' or, from some releases, as all ones."""
    table = {}
    for name in FIELDS.keys() & metrics.keys():
        unfilled = (2**16 - 1, *_ALL_ONES) if FIELDS[name].format.endswith("H") else _ALL_ONES
        values = metrics[name] if isinstance(metrics[name], list) else [metrics[name]]
        # The binding turns the throttle bits into a truth value, and True names no cause.
        table[name] = tuple(
            int(x) if isinstance(x, int) and x is not True and x not in unfilled else None for x in values
        )
    for name in PARTITION_FIELDS:
        partitions = metrics.get(f"xcp_stats.{name}")
        if isinstance(partitions, list):
            values = [x for own in partitions if isinstance(own, list) for x in own]
            table[name] = tuple(x for x in values if isinstance(x, int) and x not in _ALL_ONES)
    return table


class SmiGpu:
    def __init__(self, library: Library, pci: str) -> None:
        self._library = library
        self._enums = library.module
        self._handle = library.handle(pci)

    def _ask(self, function: str, *arguments: object) -> Reading[Any]:
        return then(self._handle, lambda handle: self._library.call(function, handle, *arguments))

    def table(self) -> Reading[Table]:
        return then(self._ask("amdsmi_get_gpu_metrics_info"), to_table)

    def error_log(self, gpu: Gpu) -> Gpu:
        """What only root can read."""
        threshold = _number(self._ask("amdsmi_get_gpu_bad_page_threshold"))
        return replace(
            gpu,
            error_records=then(self._handle, lambda handle: cper.error_records(self._library, handle)),
            retired_page_limit=nonzero(threshold, "the bad-page threshold"),
        )

    def _temperature(self, sensor: str) -> Reading[Temperature]:
        kind, metric = self._enums.AmdSmiTemperatureType[sensor], self._enums.AmdSmiTemperatureMetric
        now, limit = (self._ask("amdsmi_get_temp_metric", kind, x) for x in (metric.CURRENT, metric.CRITICAL))
        return temperature(_number(now), _number(limit))

    def _counts(self, block: object) -> Reading[ErrorCounts]:
        counts = self._ask("amdsmi_get_gpu_ecc_count", block)
        if isinstance(counts, Absent):
            return counts
        deferred = counts.get("deferred_count", 0)
        return ras.error_counts(counts["correctable_count"], counts["uncorrectable_count"], deferred)

    def _page_states(self, pages: Any) -> Reading[list[str]]:
        states = {self._enums.AmdSmiMemoryPageStatus[name]: state for name, state in PAGE_STATES.items()}
        if isinstance(pages, str):  # older bindings say "No bad pages found."
            return []
        if any(page["status"] not in states for page in pages):
            return failed("AMD SMI gives a bad page an unknown status")
        return [states[page["status"]] for page in pages]

    def errors(self, gpu: Gpu) -> Gpu:
        features = _number(self._ask("amdsmi_get_gpu_ecc_enabled"))
        enabled = 0 if isinstance(features, Absent) else features
        blocks = {x.name.lower(): self._counts(x) for x in self._enums.AmdSmiGpuBlock if x & enabled}
        pages = then(self._ask("amdsmi_get_gpu_bad_page_info"), self._page_states)
        return ras.ras_readings(gpu, features, blocks, pages)

    def read(self, gpu: Gpu) -> tuple[Gpu, Reading[Table]]:
        board = self._ask("amdsmi_get_gpu_board_info")
        vram = self._enums.AmdSmiMemoryType.VRAM
        total = nonzero(_number(self._ask("amdsmi_get_gpu_memory_total", vram)), "the memory size")
        microwatts = nonzero(_item(self._ask("amdsmi_get_power_cap_info"), "power_cap"), "the power limit")
        gpu = replace(
            self.errors(self.error_log(gpu)),
            name=_item(board, "product_name"),
            serial=_item(board, "product_serial"),
            vbios=_item(self._ask("amdsmi_get_gpu_vbios_info"), "part_number"),
            partition_mode=mode_name(
                self._ask("amdsmi_get_gpu_compute_partition"), self._ask("amdsmi_get_gpu_memory_partition")
            ),
            memory_total_bytes=total,
            memory_used_bytes=then(total, lambda _: _number(self._ask("amdsmi_get_gpu_memory_usage", vram))),
            temperatures=sensors({name: self._temperature(sensor) for name, sensor in SENSORS.items()}),
            power_limit_watts=scaled(microwatts, per=1e6),
            pcie_replays=_number(self._ask("amdsmi_get_gpu_pci_replay_counter")),
        )
        return gpu, self.table()
