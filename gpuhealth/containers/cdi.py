"""A CDI spec that gives Docker and Podman the node's GPUs and RDMA devices. It needs no hook."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gpuhealth.containers.passthrough import hardware, host, nvidia, rdma
from gpuhealth.containers.passthrough.survey.driver import survey_driver
from gpuhealth.containers.passthrough.survey.libraries import SYSTEM_DIRECTORIES
from gpuhealth.containers.passthrough.survey.verbs import survey_host_provider
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.paths import write_aside_and_rename
from gpuhealth.devices.amd.kfd import read_topology
from gpuhealth.devices.device_files import nvidia_files

KIND = "gpuhealth.local/gpu"
DEFAULT_PATH = Path("/etc/cdi/gpuhealth.json")
# The image is not known, so both Debian's and Red Hat's. Their loaders search these without a cache.
_LIBRARY_DIRECTORIES = SYSTEM_DIRECTORIES[:2]


class _Gpu(NamedTuple):
    uuid: str | None
    files: list[str]


def _amd_gpus() -> list[_Gpu]:
    topology = read_topology()
    if topology.denied:
        raise CannotRunError("A cgroup hides some GPUs from this process. Run it outside any job.")
    gpus = []
    for address in sorted(topology.compute_addresses()):
        nodes = topology.of(address)
        renders = [node.render_node.name for node in nodes]
        cards = [x for name in renders for x in host.names(f"/sys/class/drm/{name}/device/drm")]
        gpus.append(_Gpu(nodes[0].uuid, [f"/dev/dri/{name}" for name in dict.fromkeys(renders + cards)]))
    return gpus


def _nvidia_gpus() -> list[_Gpu]:
    gpus = []
    for file, address in sorted(nvidia_files().items(), key=lambda each: each[1]):
        information = host.page(f"/proc/driver/nvidia/gpus/{address}/information")
        uuid = re.search(r"^GPU UUID:\s*(GPU-[0-9a-f-]{36})\s", information, re.MULTILINE)
        gpus.append(_Gpu(uuid[1] if uuid else None, [file]))
    return gpus


def _nvidia_mounts() -> dict[str, str]:
    version = nvidia.loaded_version()
    driver = survey_driver(version)
    if not driver["libraries"]:
        raise CannotRunError(
            f"No libcuda for the driver {version} was found. Install the driver's libraries."
        )
    # With no hook to make links, each library is mounted under the names that are loaded.
    libraries = {
        f"{directory}/{alias}": driver["libraries"][name]
        for directory in _LIBRARY_DIRECTORIES
        for alias, name in driver["aliases"].items()
    }
    sockets = {name: name for name in nvidia.sockets() if name.startswith("/run/")}
    return {**libraries, **driver["others"], **sockets}


def _provider_mounts() -> dict[str, str]:
    mounts: dict[str, str] = {}
    for provider in rdma.cards():
        builds, entry = survey_host_provider(provider), f"{rdma.ENTRIES}/{provider}.driver"
        for name, (source, _) in builds.items():
            # Its own path as well, which the host's entry may name.
            places = [source, *(f"{each}/libibverbs/{name}" for each in _LIBRARY_DIRECTORIES)]
            mounts |= dict.fromkeys(places, source)
        if builds and host.exists(entry):
            mounts[entry] = entry
    return mounts


def _groups(files: Iterable[str]) -> list[int]:
    """Those that a user other than root needs, to open the files."""
    found = (os.stat(host.path(file)) for file in files)
    return sorted({each.st_gid for each in found if each.st_gid and each.st_mode & 0o006 != 0o006})


def _edits(files: Iterable[str], mounts: Mapping[str, str], env: Iterable[str] = ()) -> dict[str, Any]:
    present = list(filter(host.exists, files))
    edits = {
        "env": list(env),
        "deviceNodes": [{"path": file} for file in present],
        "mounts": [
            {"hostPath": source, "containerPath": target, "options": ["ro", "nosuid", "nodev", "bind"]}
            for target, source in mounts.items()
        ],
        "additionalGids": _groups(present),
    }
    return {key: value for key, value in edits.items() if value}


def spec() -> dict[str, Any]:
    """A device for each GPU by its index and its UUID, and `all`. Raises CannotRunError."""
    vendor = hardware.driven_vendor()
    gpus = _amd_gpus() if vendor == "amd" else _nvidia_gpus() if vendor else []
    uuids = [gpu.uuid for gpu in gpus]
    named = {str(index): gpu.files for index, gpu in enumerate(gpus)}
    named |= {gpu.uuid: gpu.files for gpu in gpus if gpu.uuid and uuids.count(gpu.uuid) == 1}
    named["all"] = [file for gpu in gpus for file in gpu.files]
    edits = {name: found for name, files in named.items() if (found := _edits(files, {}))}
    if not edits:
        raise CannotRunError("No GPU with a loaded driver was found. See 'gpuhealth status'.")
    if vendor == "amd":
        shared = _edits(["/dev/kfd", *rdma.device_files()], _provider_mounts())
    else:
        # `void` keeps NVIDIA's own runtime from adding every GPU.
        env = ["NVIDIA_VISIBLE_DEVICES=void", f"TRITON_LIBCUDA_PATH={_LIBRARY_DIRECTORIES[0]}"]
        files = [*nvidia.device_files()[1], *rdma.device_files()]
        shared = _edits(files, _nvidia_mounts() | _provider_mounts(), env)
    has_groups = any("additionalGids" in each for each in (shared, *edits.values()))
    return {
        "cdiVersion": "0.7.0" if has_groups else "0.5.0",  # the oldest that will do, for older runtimes
        "kind": KIND,
        "devices": [{"name": name, "containerEdits": each} for name, each in edits.items()],
        "containerEdits": shared,
    }


def write(path: str | Path) -> None:
    """As JSON, which is YAML too. Raises UsageError or CannotRunError."""
    path = Path(path)
    if path.suffix not in (".json", ".yaml"):
        raise UsageError(f"Container runtimes read only specs that end in .json or .yaml, not '{path}'.")
    content = json.dumps(spec(), indent=2) + "\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_aside_and_rename(path, content.encode())
    except OSError as error:
        raise CannotRunError(f"Cannot write {path}: {error.strerror}.") from error
