"""One GPU's readings for the agent: what is live at every sample, and the rest in turns."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gpuhealth.core.readings import Absent, Reading, known, unsupported
from gpuhealth.devices.amd import presence, sysfs, xgmi
from gpuhealth.devices.amd.activity import ActivityMeter
from gpuhealth.devices.amd.errorlog import ErrorLog
from gpuhealth.devices.amd.files import read_number
from gpuhealth.devices.amd.metrics import field, sensor_readings
from gpuhealth.devices.amd.pcie import PcieLink
from gpuhealth.devices.amd.reader import ASLEEP, GpuReader
from gpuhealth.devices.amd.table import Table
from gpuhealth.devices.combine import first
from gpuhealth.devices.model import Activity, Gpu, revised

# Half a second short, so that they fall on every fourth and fifth sample however those jitter.
_PRESENCE_SECONDS, _TURN_SECONDS = 3.5, 4.5
_EVERYTHING_SECONDS = 120
_CALM = ("ok", "denied", "out-of-scope")  # with no readings to take: powered down, or not ours
_ERRORS = ("ecc_enabled", "ecc", "ecc_by_block", "retired_pages", "repair_pending", "repair_failed")
_IN_TEXT_TOO = (
    *("busy_ratio", "memory_busy_ratio", "temperatures"),
    *("power_watts", "clock_hertz", "memory_clock_hertz"),
)


@dataclass
class _Turn:
    read: Callable[[Reading[Table]], Mapping[str, Any]]
    due: float


class Monitor:
    def __init__(
        self, reader: GpuReader, error_log: ErrorLog | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._reader, self._error_log, self._clock = reader, error_log, clock
        self._meter = ActivityMeter()
        self._gpu = reader.blank
        self._everything_due = self._presence_due = 0.0
        self._measurable = False
        self._link_states: object = None

    def __call__(self) -> Gpu:
        now = self._clock()
        changes = None
        if self._measurable and now < self._everything_due and self._is_as_it_was(now):
            changes = self._sample(now)
        elif not self._measurable and self._gpu.presence in _CALM and now < self._presence_due:
            return self._gpu
        if changes is None:
            changes = self._start_afresh(now)
        self._gpu = revised(self._gpu, changes)
        return self._gpu

    def _start_afresh(self, now: float) -> dict[str, Any]:
        """Every reading, as without monitoring. This alone decides on the GPU's presence."""
        reader = self._reader
        gpu = reader()
        self._everything_due, self._presence_due = now + _EVERYTHING_SECONDS, now + _PRESENCE_SECONDS
        self._measurable = reader.table is not None and gpu.presence in ("ok", "denied")
        if reader.table is None or not self._measurable:
            reason = unsupported(gpu.presence_reason) if gpu.presence != "ok" else ASLEEP
            return vars(gpu) | {"activity": Activity(**dict.fromkeys(vars(gpu.activity), reason))}
        self._base, self._partitions = gpu, gpu.partitions
        self._directory = os.path.realpath(reader.device)
        self._has_table = not isinstance(reader.table, Absent)
        self._limits = {name: x.limit_celsius for name, x in (known(gpu.temperatures) or {}).items()}
        in_table = sensor_readings(reader.table, self._limits)
        self._from_text = [
            name
            for name in _IN_TEXT_TOO
            if isinstance(in_table[name], Absent) and not isinstance(getattr(gpu, name), Absent)
        ]
        self._memory_used, self._ecc = gpu.memory_used_bytes, gpu.ecc
        self._links, self._pcie = xgmi.Links(reader.device), PcieLink(reader.device)
        self._watch = presence.Watch(self._directory, reader.nodes)
        self._meter.describe(gpu, reader.nodes)
        self._meter.follow(reader.users)
        turns = (self._processes, self._errors, self._pcie_link, self._xgmi_links)
        self._turns = [_Turn(read, now + _TURN_SECONDS - rank) for rank, read in enumerate(turns)]
        return vars(gpu) | self._live(reader.table, now)

    def _is_as_it_was(self, now: float) -> bool:
        if now < self._presence_due:
            return True
        self._presence_due = now + _PRESENCE_SECONDS
        return self._reader.topology_is_current() and self._watch.is_unchanged()

    def _sample(self, now: float) -> dict[str, Any] | None:
        """None if the GPU answers otherwise than it did, so that everything must be read to see why."""
        try:
            table = self._reader.telemetry.table(self._directory)
        except sysfs.ResettingError:
            return None
        if isinstance(table, Absent) == self._has_table:
            return None
        changes: dict[str, Any] = {}
        if not isinstance(self._base.memory_total_bytes, Absent):
            changes |= self._memory()
        for turn in self._turns:
            if now >= turn.due:
                turn.due = now + _TURN_SECONDS
                changes |= turn.read(table)
        changes |= self._live(table, now)
        silent = isinstance(changes["temperatures"], Absent)
        return changes if silent == isinstance(self._base.temperatures, Absent) else None

    def _memory(self) -> dict[str, Any]:
        used = read_number(f"{self._directory}/mem_info_vram_used")
        if used != self._memory_used:
            self._memory_used, users = used, self._reader.users
            if not users.processes_found:  # else a job's first seconds would read as no occupancy
                self._turns[0].due = 0.0
            if not users.divided:
                self._partitions = users.with_memory(self._partitions, used)
        return {"memory_used_bytes": used}

    def _live(self, table: Reading[Table], now: float) -> dict[str, Any]:
        changes = sensor_readings(table, self._limits)
        if self._from_text:
            text = sysfs.read_sensors(self._reader.blank, self._reader.device)
            changes |= {name: getattr(text, name) for name in self._from_text}
        states = None if isinstance(table, Absent) else table.get("xgmi_link_status")
        if states != self._link_states:  # their running totals can wait for their turn
            self._link_states = states
            changes |= self._xgmi_links(table)
        changes["throttle_time"] = self._reader.throttle.advance(table)
        if self._error_log:
            changes |= self._error_log.readings(self._reader, self._ecc, now)
        return changes | self._meter.measure(self._partitions, table)

    def _processes(self, _: Reading[Table]) -> Mapping[str, Any]:
        users = self._reader.users
        before = users.processes, users.held
        users.scan()
        if (users.processes, users.held) != before:
            self._meter.follow(users)
            self._partitions = users.with_memory(self._partitions, self._memory_used)
        return {"processes": users.processes}

    def _errors(self, _: Reading[Table]) -> Mapping[str, Any]:
        found = self._reader.telemetry.errors(self._reader.blank, self._directory)
        self._ecc = found.ecc
        return {name: getattr(found, name) for name in _ERRORS}

    def _xgmi_links(self, table: Reading[Table]) -> Mapping[str, Any]:
        return {"links": self._links.read(table)}

    def _pcie_link(self, table: Reading[Table]) -> Mapping[str, Any]:
        replays = read_number(f"{self._directory}/pcie_replay_count")
        return self._pcie.read(table) | {
            "pcie_replays": first(replays, field(table, "pcie_replay_count_acc"))
        }
