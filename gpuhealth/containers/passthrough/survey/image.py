"""What an image holds of ROCm, CUDA and RDMA."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gpuhealth.containers import lean
from gpuhealth.containers.passthrough.survey import libraries
from gpuhealth.containers.passthrough.survey.layers import Layers
from gpuhealth.containers.passthrough.survey.verbs import survey_image_verbs

_PYTHON_PREFIXES = ("/usr/local", "/usr", "/opt/conda", "/opt/venv")
# NVIDIA's framework images keep theirs in lib.real, for a start-up script that needs a writable root.
_COMPAT = ("/usr/local/cuda/compat", "/usr/local/cuda/compat/lib.real")
_OF_THE_DRIVER = re.compile(r"lib(cuda|cudadebugger|nvcuvid|nvidia-[\w-]+)\.so")


def _release(candidates: Iterable[str | None]) -> tuple[int, ...] | None:
    """The first major and minor version. Empty if the stack is there but none is given; None if it is not."""
    present = [text for text in candidates if text]
    found = next(filter(None, (re.search(r"([0-9]{1,3})\.([0-9]{1,3})", text) for text in present)), None)
    return (int(found[1]), int(found[2])) if found else () if present else None


def _package_directories(layers: Layers, path: str) -> Iterator[str]:
    on_path = [each.removesuffix("/bin") for each in path.split(":") if each.endswith("/bin")]
    for prefix in dict.fromkeys([*on_path, *_PYTHON_PREFIXES]):
        for python in (name for name in layers.names(f"{prefix}/lib") if name.startswith("python3")):
            yield from (f"{prefix}/lib/{python}/{name}" for name in ("site-packages", "dist-packages"))


def _torch_builds(layers: Layers, packages: list[str]) -> Iterator[tuple[str, str]]:
    """PyTorch's wheels bring their own CUDA or ROCm, to images that show no other sign of it."""
    for directory in packages:
        text = layers.read(f"{directory}/torch/version.py").decode("latin-1")
        yield from re.findall(r"^(cuda|hip)\b[^=\n]*= *['\"]([0-9.]+)", text, re.MULTILINE)


def _compat(layers: Layers, requirement: str) -> dict[str, Any]:
    pattern = re.compile(r"libcuda\.so\.([0-9]{3,4})\.[0-9.]+")
    found = [(int(m[1]), each) for each in _COMPAT for m in map(pattern.fullmatch, layers.names(each)) if m]
    branch, directory = max(found, default=(0, ""))
    accepts = sorted({int(each) for each in re.findall(r"driver>=([0-9]{3,4})", requirement)})
    paths = {"compat": directory, "real_compat": layers.resolve(directory) if directory else None}
    return paths | {"compat_branch": branch, "compat_accepts": accepts}


def _driver_copies(layers: Layers, library_path: str) -> dict[str, list[str]]:
    """Files that are named like the driver's, in each directory where the image tells its loader to look."""
    cached = map(os.path.dirname, libraries.parse_linker_cache(layers.read("/etc/ld.so.cache")))
    named = {each for each in (*cached, *library_path.split(":")) if each.startswith("/")}
    directories = sorted(set(filter(None, map(layers.resolve, named))))
    found = {each: list(filter(_OF_THE_DRIVER.match, layers.names(each))) for each in directories}
    return {directory: names for directory, names in found.items() if names}


def survey_image(lowest_first: Sequence[str], env: list[str]) -> dict[str, Any]:
    variables = lean.variables(env)
    layers = Layers(lowest_first)
    packages = list(_package_directories(layers, variables.get("PATH", "")))
    torch = dict(reversed(list(_torch_builds(layers, packages))))
    rocm_file = layers.read("/opt/rocm/.info/version").decode("latin-1")
    rocm = (rocm_file, variables.get("ROCM_VERSION"), layers.resolve("/opt/rocm"), torch.get("hip"))
    cuda = (torch.get("cuda"), variables.get("CUDA_VERSION"), layers.resolve("/usr/local/cuda"))
    existing = list(filter(None, map(layers.resolve, libraries.SYSTEM_DIRECTORIES)))
    with_libc = [each for each in existing if layers.resolve(f"{each}/libc.so.6")]
    directory = with_libc[0] if with_libc else "/usr/lib"
    return {
        "rocm": _release(rocm),
        "cuda": _release(cuda),
        "has_ray": any(layers.resolve(f"{each}/ray") for each in packages),
        "library_directory": directory,
        "driver_copies": _driver_copies(layers, variables.get("LD_LIBRARY_PATH", "")),
        "glibc": libraries.newest_glibc(layers.read(f"{directory}/libc.so.6")),
        **_compat(layers, variables.get("NVIDIA_REQUIRE_CUDA", "")),
        **survey_image_verbs(layers),
    }
