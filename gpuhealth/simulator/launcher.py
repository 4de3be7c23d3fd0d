"""Builds a simulated node in a temporary directory and runs a command on it."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from gpuhealth.core.child import die_with_parent
from gpuhealth.core.errors import UsageError, suggest
from gpuhealth.core.paths import SIMULATED_MARKER
from gpuhealth.simulator import amd, nvidia, sharing, tree
from gpuhealth.simulator.compute import ComputeStandIn
from gpuhealth.simulator.faults import Fault
from gpuhealth.simulator.fits import check_fits
from gpuhealth.simulator.live import LiveFile
from gpuhealth.simulator.node import Backend, Shape
from gpuhealth.simulator.sensors import Sensors

if TYPE_CHECKING:
    from gpuhealth.simulator.replay import Replay

MODELS = (*amd.MODELS, *nvidia.MODELS)
DEFAULT_MEMORY_BYTES = 16 * 2**20

_TICK_SECONDS = 0.05


def replay_for(node: str, shape: Shape) -> "Replay | None":
    """None unless the node is a bundle."""
    if node.lower() in MODELS:
        return None
    from gpuhealth.simulator.replay import from_bundle, is_bundle  # a model does not pay for the store

    return from_bundle(Path(node), shape) if is_bundle(Path(node)) else None


def backend_for(node: str, shape: Shape) -> Backend:
    if node.lower() in MODELS:
        return (amd.from_model if node.lower() in amd.MODELS else nvidia.from_model)(node.lower(), shape)
    path = Path(node)
    if not os.path.exists(node):
        raise UsageError(f"'{node}' is neither a model nor a file. {suggest(node, MODELS)}")
    if amd.is_capture(path):
        return amd.from_capture(path, shape)
    if os.path.isdir(node):
        raise UsageError(f"{node} is neither an unpacked bundle nor a KFD topology, which holds `nodes`.")
    amd.refuse_tool_output(path)
    return nvidia.from_capture(path, shape)


@dataclass(frozen=True)
class Simulation:
    environment: dict[str, str]  # what a command needs to see the node
    compute: ComputeStandIn
    sensors: Sensors
    live: LiveFile
    umask: int  # for the command


@contextlib.contextmanager
def simulate(
    backend: Backend,
    faults: Sequence[Fault],
    memory_bytes: int,
    live_path: Path | None = None,
    replay: "Replay | None" = None,
) -> Iterator[Simulation]:
    for fault in faults:
        check_fits(fault, backend, memory_bytes)
    with (
        tempfile.TemporaryDirectory(prefix="gpuhealth-simulated-", dir=tree.scratch_parent()) as name,
        contextlib.ExitStack() as afterwards,
    ):
        afterwards.callback(os.umask, umask := os.umask(0o022))  # as in /sys
        directory = Path(name)
        root, libraries = directory / "root", directory / "lib"
        libraries.mkdir()
        tree.write(root / SIMULATED_MARKER.lstrip("/"), "")
        live = LiveFile(
            live_path or directory / "live",
            faults,
            partial(check_fits, backend=backend, memory_bytes=memory_bytes),
        )
        faults = live.faults
        sensors = (
            replay.restore(faults, root, directory / "state") if replay else Sensors(backend, faults, root)
        )
        compute = ComputeStandIn(backend, directory / "compute", memory_bytes)
        environment = backend.install(root, libraries) | compute.install(libraries, faults)
        sensors.tick(compute, 0)

        settings = yaml.safe_load(Path(__file__).with_name("settings.yaml").read_text(encoding="utf-8"))
        settings["compute"] = {"library_path": [str(libraries)]}
        settings["amd"] = {"rocm_path": str(directory)}
        if len(backend.gpus) == 3 and not replay:  # no board or guest has three, so a site would have to say
            settings["expected_gpus"] = 3
        # A step gives each unit 1,024 results of an operation on AMD and 512 on NVIDIA.
        settings["tests"]["sdc"]["steps"] *= 2 if backend.vendor == "nvidia" else 1
        tree.write(directory / "settings.yaml", yaml.safe_dump(settings))
        if os.geteuid() == 0 and not replay:  # a bundle holds another node's logs
            sharing.open_to_users(directory)
        private = {"CONFIG": os.devnull, "STATE_DIR": f"{name}/state", "RUN_DIR": f"{name}/run"}
        for key, value in private.items():
            environment[f"GPUHEALTH_{key}"] = os.environ.get(f"GPUHEALTH_{key}") or value
        environment["GPUHEALTH_SIMULATED_LIVE"] = str(live.path)
        environment["GPUHEALTH_ROOT"] = str(root)
        environment["GPUHEALTH_CONFIG_DEFAULTS"] = str(directory / "settings.yaml")
        environment["LD_LIBRARY_PATH"] = ":".join(
            filter(None, [str(libraries), os.getenv("LD_LIBRARY_PATH")])
        )
        yield Simulation(environment, compute, sensors, live, umask)


def run(simulation: Simulation, command: Sequence[str]) -> int:
    """The command's exit status, as a shell would give it."""
    # So that `gpuhealth` is found also when this one was started by its full path.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)])
    environment = {**os.environ, **simulation.environment, "PATH": path}
    try:
        process = subprocess.Popen(
            command, env=environment, umask=simulation.umask, preexec_fn=die_with_parent
        )
    except OSError as error:
        raise UsageError(f"Cannot run {command[0]}: {error.strerror}.") from None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: process.send_signal(received))
    last = time.monotonic()
    try:
        while process.poll() is None:
            time.sleep(_TICK_SECONDS)
            now = time.monotonic()
            changed = simulation.live.refresh()
            simulation.sensors.faults = simulation.live.faults
            simulation.sensors.tick(simulation.compute, now - last)
            if changed:
                simulation.compute.describe(simulation.live.faults)
            last = now
    finally:
        if process.poll() is None:  # the node is about to vanish under it
            process.terminate()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode
