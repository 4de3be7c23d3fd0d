"""The stand-in for rocprofiler-sdk and HSA, and the files that tell it what the GPUs are doing."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuhealth.simulator.amd.device import Device
from gpuhealth.simulator.amd.package import KfdNode
from gpuhealth.simulator.build import NATIVE, shared_library
from gpuhealth.simulator.entries import Entry, Files

_AGENT = ("simd_count", "num_xcc", "gfx_target_version", "location_id", "domain", "drm_render_minor")


def _agent(node: KfdNode) -> str:
    properties = {"num_xcc": 1} | node.properties
    return " ".join(str(properties.get(name, 0)) for name in _AGENT) + "\n"


def _behaviour(device: Device, driver: str) -> str:
    gpu = device.gpu
    if "hung" in (gpu.presence, driver):
        return "hung"
    return gpu.profiler if gpu.presence == "ok" else "gone"


class CounterLibrary:
    def __init__(self, libraries: Path, rocm_6_4: bool) -> None:
        self._directory = libraries / "rocprofiler"
        self._files = Files(self._directory)
        (self._directory / "clients").mkdir(parents=True, exist_ok=True)
        self.environment = {"GPUHEALTH_SIMULATED_ROCPROFILER": str(self._directory)}
        built = shared_library(NATIVE / "rocprofiler/rocprofiler.cpp", ["-O1", *["-DROCM_6_4"] * rocm_6_4])
        # One file under both names, so that the loader maps it once and the two share their state.
        for name in (f"librocprofiler-sdk.so.{0 if rocm_6_4 else 1}", "libhsa-runtime64.so.1"):
            (libraries / name).unlink(missing_ok=True)
            (libraries / name).symlink_to(built)

    def show(self, cpus: Sequence[KfdNode], devices: Sequence[Device], driver: str) -> None:
        nodes = sorted(
            [*cpus, *(x for device in devices for x in device.package.nodes)], key=lambda x: x.number
        )
        files: dict[str, Entry] = {"agents": "".join(map(_agent, nodes))}
        for device in devices:
            state = f"{_behaviour(device, driver)} {device.hertz}"
            for node, work in zip(device.package.nodes, device.work(), strict=True):
                shares = f"{work.units} {work.occupancy} {work.matrix} {work.vector}"
                files[f"load/{node.render_minor}"] = f"{state} {shares}\n"
        self._files.show(files)

    def clients(self) -> dict[int, str]:
        """The name of each living process that has started HSA, by pid."""
        found = {}
        for pid in os.listdir(self._directory / "clients"):
            try:
                found[int(pid)] = Path("/proc", pid, "comm").read_text(errors="replace")
            except OSError:
                (self._directory / "clients" / pid).unlink()
        return found
