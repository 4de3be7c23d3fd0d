"""ROCm from a catalogue image, for a host that has only the kernel driver.

It is laid out as a tree of links into the image's layers. That needs no namespace, so the counter child
keeps its capabilities, and it works where user namespaces are closed.
"""

import contextlib
import ctypes
import fcntl
import fnmatch
import glob
import os
import shutil
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuhealth.containers import images, settings
from gpuhealth.containers.store import merged, warm
from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError, UsageError, suggest

_KEPT_AS = ".compute"
# Where images have it: an install, or AMD's or PyTorch's wheels.
_SITES = (
    "opt/*/lib/python3*/site-packages",
    "opt/conda/envs/*/lib/python3*/site-packages",
    "usr/local/lib/python3*/*-packages",
)
_TREES = ("opt/rocm*", *(f"{site}/{name}" for site in _SITES for name in ("_rocm_sdk_*", "torch/lib")))
_SYSTEM = "usr/lib/*-linux-gnu", "usr/lib64", "opt/amdgpu/lib/*-linux-gnu", "opt/amdgpu/lib64"
# What ROCm needs of its distribution, and a minimal host may lack. The C library is always the host's.
_NEEDED = "libdrm libdrm_amdgpu libnuma libelf libdw libzstd libtinfo libgomp libgfortran libsqlite3"
_LIBRARY_DIRECTORIES = (
    "opt/rocm-*/lib",
    "opt/rocm/lib",
    "opt/rocm/core-*/lib",
    *(f"{x}/lib" if x.endswith("*") else x for x in _TREES[1:]),
)


@dataclass(frozen=True)
class Toolkit:
    name: str  # in the catalogue
    reference: str
    digest: str
    directories: tuple[str, ...]

    def applied(self, config: Config) -> Config:
        return replace(config, compute=replace(config.compute, library_path=self.directories))


def reference_of(config: Config) -> str | None:
    """Raises UsageError."""
    if (name := config.compute.image) is None:
        return None
    catalogue = {
        key: each["amd"] for key, each in settings.load(config)["catalogue"].items() if "amd" in each
    }
    if name not in catalogue:
        raise UsageError(
            f"compute.image: the catalogue has no AMD image named '{name}'. {suggest(name, catalogue)}"
        )
    return str(catalogue[name])


def _link(directories: Sequence[str], place: str, root: str, wanted: Sequence[Sequence[str]]) -> None:
    """`wanted` holds what is left of each pattern. An empty one takes everything below."""
    os.makedirs(f"{root}/{place}", exist_ok=True)
    for name, holders in merged.entries(directories):
        rest = [each[1:] for each in wanted if not each or fnmatch.fnmatchcase(name, each[0])]
        if not rest:
            continue
        paths = [path for path, _ in holders]
        if os.path.islink(paths[0]):  # it must lead to the image's file, and not to the host's
            inside = os.path.normpath(os.path.join(f"/{place}", os.readlink(paths[0]))).lstrip("/")
            os.symlink(os.path.relpath(f"/{inside}", f"/{place}"), f"{root}/{place}/{name}")
        elif os.path.isdir(paths[0]):
            _link(paths, f"{place}/{name}".lstrip("/"), root, rest)
        else:
            os.symlink(paths[0], f"{root}/{place}/{name}")


def _library_directories(root: str) -> list[str]:
    found = (sorted(glob.glob(f"{glob.escape(root)}/{each}"), reverse=True) for each in _LIBRARY_DIRECTORIES)
    return [directory for each in found for directory in each]


def _host_has(name: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(ctypes.CDLL(name))
    return False


def _lay_out(layers: Sequence[str], root: str) -> None:
    needed = [f"{directory}/{name}*" for directory in _SYSTEM for name in _NEEDED.split()]
    _link(layers[::-1], "", root, [each.split("/") for each in (*_TREES, "etc/alternatives/rocm*", *needed)])
    # ROCm's libraries look beside themselves first.
    for path in (x for each in _SYSTEM for x in glob.glob(f"{glob.escape(root)}/{each}/*.so.[0-9]")):
        for directory in () if _host_has(os.path.basename(path)) else _library_directories(root):
            with contextlib.suppress(FileExistsError):
                os.symlink(
                    os.path.relpath(path, os.path.realpath(directory)),
                    f"{directory}/{os.path.basename(path)}",
                )


def prepare(config: Config, progress: Callable[[str], None] = lambda _: None) -> Toolkit:
    """Pulls only if this node has no such image: a test must not wait for a tag that has moved."""
    reference, chosen = str(reference_of(config)), settings.load(config)
    image: Mapping[str, Any] = warm.cached(
        chosen | {"tag_lifetime": float("inf")}, reference
    ) or images.obtain(chosen, reference, environment=dict(os.environ), progress=progress)
    home = f"{warm.user_directory(chosen)}/toolkits"
    # The links hold the layers' paths, which change when the store moves.
    root = f"{home}/{image['digest'].rpartition(':')[2][:32]}-{zlib.crc32(os.fsencode(image['layers'][0])):x}"
    os.makedirs(home, exist_ok=True)
    try:
        with open(f"{home}/.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.path.isdir(root):
                for name in (each for each in os.listdir(home) if each != ".lock"):
                    shutil.rmtree(f"{home}/{name}")
                _lay_out(image["layers"], f"{root}.new")
                os.rename(f"{root}.new", root)
            images.keep(chosen, _KEPT_AS, dict(image))
    finally:
        for descriptor in image["locks"]:
            os.close(descriptor)
    if not (directories := _library_directories(root)):
        raise CannotRunError(f"The image {reference} has no ROCm in /opt or among its Python packages.")
    return Toolkit(str(config.compute.image), reference, image["digest"], tuple(directories))
