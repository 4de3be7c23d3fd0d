"""AMD's GPUs: device files and variables. ROCm itself comes from the image."""

from gpuhealth.containers.passthrough import host
from gpuhealth.containers.passthrough.hardware import KFD_NODES
from gpuhealth.containers.passthrough.start import Start

_ROCR, _HIP, _CUDA = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
_OPENCL = "GPU_DEVICE_ORDINAL"
# AMD's packaged module, by its own version, and the newest ROCm that AMD supports on it.
_NEWEST_ROCM = {
    (6, 2): (6, 1),
    (6, 3): (6, 2),
    (6, 7): (6, 4),
    (6, 8): (7, 0),
    (6, 10): (7, 0),
    (6, 12): (7, 2),
}


def render_minor(properties: str) -> int | None:
    """None for a CPU's node, and for a GPU that the cgroup keeps us from reading."""
    return host.number(properties.partition("drm_render_minor ")[2].partition("\n")[0]) or None


def _render_nodes() -> list[str]:
    minors = (render_minor(host.page(f"{node}/properties")) for node in host.paths(KFD_NODES))
    return [f"/dev/dri/renderD{minor}" for minor in minors if minor]


def _first(count: int) -> str:
    return ",".join(map(str, range(count)))


def _renumbered(value: str, usable: int) -> str:
    """ROCm counts from 0 among the GPUs that a cgroup leaves, so the node's own numbers would miss them."""
    numbers = {host.number(word) for word in value.split(",")}
    beyond = any(each is not None and each >= usable for each in numbers)
    return _first(usable) if beyond and None not in numbers and len(numbers) == usable else value


def _left_by_rocr(value: str, usable: int) -> list[str]:
    """ROCr stops at the first entry that names no GPU, or one that it already has."""
    left: list[str] = []
    for word in map(str.strip, value.split(",")):
        index = host.number(word)
        if word in left or not (word.upper().startswith("GPU-") if index is None else index < usable):
            break
        left.append(word)
    return left[:usable]


def _second_level(job: dict[str, str], left: list[str]) -> str:
    """Slurm copies ROCr's list to the other variables. Any other value is the user's own choice."""
    chosen = next((job[x] for x in (_HIP, _CUDA) if job.get(x, job[_ROCR]) != job[_ROCR]), None)
    if chosen is None:
        return _first(len(left))
    words = chosen.split(",")
    if set(words) <= set(left) and not set(words) <= set(_first(len(left)).split(",")):
        return ",".join(str(left.index(word)) for word in words)  # given in the node's numbers
    return chosen


def visible_devices(job: dict[str, str], usable: int) -> tuple[dict[str, str | None], int]:
    """The four variables, and how many GPUs they leave."""
    rocr = job.get(_ROCR)
    if rocr is None:
        count, above = usable, job.get(_HIP) or job.get(_CUDA, job.get(_HIP))
        above = above and _renumbered(above, usable)
    else:
        rocr = _renumbered(rocr, usable)
        left = _left_by_rocr(rocr, usable)
        count, above = len(left), _second_level(job, left)
    opencl = job.get(_OPENCL) if above is None or _OPENCL not in job else above
    variables = {_ROCR: rocr, _HIP: above, _CUDA: above, _OPENCL: opencl}
    return variables, len(_left_by_rocr(above, count)) if above else count


def _check_version(start: Start) -> None:
    # The kernel's own module has no version, and AMD publishes no table for it.
    driver, rocm = host.version(host.page("/sys/module/amdgpu/version")), start.image["rocm"]
    newest = next((x for module, x in _NEWEST_ROCM.items() if driver and driver[:2] <= module), None)
    if newest and rocm > newest:
        start.warn_once(
            f"The image has ROCm {host.dotted(rocm)}, but the amdgpu driver {host.dotted(driver)} supports"
            f" up to {host.dotted(newest)}. Use an older image, or ask for a newer driver."
        )


def _why_closed(nodes: list[str], usable: list[str]) -> str | None:
    if not host.exists("/dev/kfd"):
        return "/dev/kfd is missing, so ROCm will find no GPU. Ask for the amdgpu driver to be checked."
    if not host.may_open("/dev/kfd"):
        return "You may not open /dev/kfd, so ROCm will find no GPU. Ask to join its group, usually 'render'."
    if not usable and any(map(host.exists, nodes)):
        return "You may open no GPU in /dev/dri. Ask to join the group of its render nodes, usually 'render'."
    return None


def add(start: Start) -> int | None:
    """Returns how many GPUs the container can use, or None if it has said why there are none."""
    # All of them, since another task's cgroup may allow other GPUs than ours does.
    start.devices += host.paths("/dev", "kfd") + host.paths("/dev/dri", "renderD", "card")
    nodes = _render_nodes()
    usable = list(filter(host.may_open, nodes))
    variables, count = visible_devices(start.job, len(usable))
    # It would outrank the CUDA variable by which a script chooses its GPU. But Ray will not start without it.
    if _HIP not in start.job and not start.image["has_ray"]:
        variables[_HIP] = None
    for name, value in variables.items():
        start.set(name, value)
    if start.image["rocm"]:
        _check_version(start)
    wants_gpu = start.image["rocm"] is not None or any(variables.values())
    if wants_gpu and (problem := _why_closed(nodes, usable)):
        start.warn_of_node(problem)
        return None
    return count
