"""NVIDIA's GPUs: device files, and the driver's libraries and programs, which must match its module."""

import os

from gpuhealth.containers.passthrough import cache, hardware, host
from gpuhealth.containers.passthrough.start import Start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CDI_DIRECTORIES = ("/var/run/cdi", "/etc/cdi")  # the first outranks the second
LISTERS = ("/usr/bin/nvidia-container-cli", "/usr/local/bin/nvidia-container-cli")
# A directory of their own: the system's on LD_LIBRARY_PATH would outrank every program's RUNPATH.
LIBRARIES = "/usr/lib/gpuhealth/nvidia"
_SOCKETS = ("/run/nvidia-persistenced/socket", "/run/nvidia-fabricmanager/socket", "/tmp/nvidia-mps")
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # for any release of that CUDA
_LONG_TERM_BRANCHES = (450, 470, 535, 580)


def module_version(banner: str) -> str:
    words = banner.partition("\n")[0].split()
    return next((word for word in words if len(host.version(word)) == word.count(".") + 1 > 1), "")


def loaded_version() -> str:
    return module_version(host.page("/proc/driver/nvidia/version"))


def device_files() -> tuple[list[str], list[str]]:
    """Those of single GPUs, and those that all share."""
    found = host.paths("/dev", "nvidia", "gdrdrv")
    gpus = [name for name in found if name.removeprefix("/dev/nvidia").isdigit()]
    return gpus, [file for name in found if name not in gpus for file in host.paths(name) or _if_file(name)]


def _if_file(name: str) -> list[str]:
    return [] if os.path.isdir(host.path(name)) else [name]


def sockets() -> list[str]:
    """They come and go with their daemons, so they are never cached."""
    return list(filter(host.exists, _SOCKETS))


def _driver(version: str, cache_directory: str) -> "dict[str, Any]":
    def survey() -> "dict[str, Any]":
        from gpuhealth.containers.passthrough.survey.driver import survey_driver

        return survey_driver(version)

    sources = [*(x for each in CDI_DIRECTORIES for x in host.paths(each)), *LISTERS, "/etc/ld.so.cache"]
    return cache.remembered(cache_directory, "nvidia", [version, *map(host.identity, sources)], survey)


def _is_too_new(cuda: tuple[int, ...], branch: int) -> bool:
    known = max(_OLDEST_DRIVER)
    if cuda[0] > known:
        return branch <= _OLDEST_DRIVER[known]  # all that can be said of a CUDA that we do not know
    return branch < _OLDEST_DRIVER.get(cuda[0], 0)


def _uses_compat(image: "dict[str, Any]", branch: int) -> bool:
    """An image's newer libcuda works only on data-centre GPUs, and on the branches that it was made for."""
    if image["compat_branch"] <= branch or not hardware.has_accelerator("nvidia"):
        return False
    if image["compat_accepts"]:
        return branch in image["compat_accepts"]
    return branch in _LONG_TERM_BRANCHES or bool(image["cuda"] and _is_too_new(image["cuda"], branch))


def _add_files(start: Start, driver: "dict[str, Any]") -> None:
    libraries = {f"{LIBRARIES}/{name}": source for name, source in driver["libraries"].items()}
    for target, source in (libraries | driver["others"]).items():
        if host.exists(source):
            start.mounts.append((host.path(source), target, True))
    start.mounts += [(host.path(name), name, False) for name in sockets()]
    start.links |= driver["links"]
    for alias, name in driver["aliases"].items():
        if alias != name:
            start.links[f"{LIBRARIES}/{alias}"] = name
        # For a script that replaces LD_LIBRARY_PATH, and for the linker's -lcuda.
        start.links[f"{start.image['library_directory']}/{alias}"] = f"{LIBRARIES}/{name}"


def _replace_copies(start: Start, driver: "dict[str, Any]", compat: list[str]) -> None:
    """The image's linker cache and library path outrank our links, so its own copies become links too."""
    ours = {name.partition(".so")[0]: name for name in driver["libraries"]}
    for directory, names in start.image["driver_copies"].items():
        for name in [] if directory in compat else names:
            if library := ours.get(name.partition(".so")[0]):
                start.links[f"{directory}/{name}"] = f"{LIBRARIES}/{library}"


def add(start: Start) -> int | None:
    """Returns how many GPUs the container can use, or None if it has said why there are none."""
    gpus, shared = device_files()
    start.devices += gpus + shared
    start.keep_from_job("CUDA_VISIBLE_DEVICES")
    start.set("ROCR_VISIBLE_DEVICES", None)  # Slurm's copy, for which the plugin would renumber CUDA's
    version, cuda = loaded_version(), start.image["cuda"]
    branch = (host.version(version) or (0,))[0]
    driver = _driver(version, start.cache_directory)
    if not driver["libraries"]:
        if cuda is not None:
            start.warn_of_node(
                f"No libcuda for the driver {version} was found, so CUDA will not start. Ask for the"
                " driver's libraries to be installed, or for 'nvidia-ctk cdi generate' to be run again."
            )
        return None if cuda is not None else 0
    _add_files(start, driver)
    compat = [start.image["compat"]] if _uses_compat(start.image, branch) else []
    _replace_copies(start, driver, [start.image["real_compat"]] * len(compat))
    own = start.container.get("LD_LIBRARY_PATH", "")
    added = [each for each in (*compat, LIBRARIES) if each not in own.split(":")]
    start.set("LD_LIBRARY_PATH", ":".join(filter(None, [own, *added])))
    # Triton would trust the image's linker cache, which may name a libcuda that is not there.
    start.set_default("TRITON_LIBCUDA_PATH", LIBRARIES)
    if cuda and branch and _is_too_new(cuda, branch) and not compat:
        start.warn_once(
            f"The image has CUDA {host.dotted(cuda)}, which is too new for the NVIDIA driver {version}."
            " Use an image with an older CUDA, or ask for a newer driver."
        )
    hidden = start.job.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    return 0 if hidden else sum(map(host.may_open, gpus))
