"""What an image holds of ROCm, CUDA and RDMA."""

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


def _release(candidates: Iterable[str | None]) -> tuple[int, ...] | None:
    """The first major and minor version. Empty if the stack is there but none is given; None if it is not."""
    present = [text for text in candidates if text]
    found = next(filter(None, (re.search(r"([0-9]{1,3})\.([0-9]{1,3})", text) for text in present)), None)
    return (int(found[1]), int(found[2])) if found else () if present else None


def _torch_builds(layers: Layers, path: str) -> Iterator[tuple[str, str]]:
    """PyTorch's wheels bring their own CUDA or ROCm, to images that show no other sign of it."""
    on_path = [each.removesuffix("/bin") for each in path.split(":") if each.endswith("/bin")]
    for prefix in dict.fromkeys([*on_path, *_PYTHON_PREFIXES]):
        for python in (name for name in layers.names(f"{prefix}/lib") if name.startswith("python3")):
            for packages in ("site-packages", "dist-packages"):
                text = layers.read(f"{prefix}/lib/{python}/{packages}/torch/version.py").decode("latin-1")
                yield from re.findall(r"^(cuda|hip)\b[^=\n]*= *['\"]([0-9.]+)", text, re.MULTILINE)


def _compat(layers: Layers, requirement: str) -> dict[str, Any]:
    pattern = re.compile(r"libcuda\.so\.([0-9]{3,4})\.[0-9.]+")
    found = [(int(m[1]), each) for each in _COMPAT for m in map(pattern.fullmatch, layers.names(each)) if m]
    branch, directory = max(found, default=(0, ""))
    accepts = sorted({int(each) for each in re.findall(r"driver>=([0-9]{3,4})", requirement)})
    return {"compat": directory, "compat_branch": branch, "compat_accepts": accepts}


def survey_image(lowest_first: Sequence[str], env: list[str]) -> dict[str, Any]:
    variables = lean.variables(env)
    layers = Layers(lowest_first)
    torch = dict(reversed(list(_torch_builds(layers, variables.get("PATH", "")))))
    rocm_file = layers.read("/opt/rocm/.info/version").decode("latin-1")
    rocm = (rocm_file, variables.get("ROCM_VERSION"), layers.resolve("/opt/rocm"), torch.get("hip"))
    cuda = (torch.get("cuda"), variables.get("CUDA_VERSION"), layers.resolve("/usr/local/cuda"))
    existing = list(filter(None, map(layers.resolve, libraries.SYSTEM_DIRECTORIES)))
    with_libc = [each for each in existing if layers.resolve(f"{each}/libc.so.6")]
    directory = with_libc[0] if with_libc else "/usr/lib"
    return {
        "rocm": _release(rocm),
        "cuda": _release(cuda),
        "library_directory": directory,
        "glibc": libraries.newest_glibc(layers.read(f"{directory}/libc.so.6")),
        **_compat(layers, variables.get("NVIDIA_REQUIRE_CUDA", "")),
        **survey_image_verbs(layers),
    }
