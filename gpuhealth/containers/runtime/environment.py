"""The container's variables."""

from __future__ import annotations

from gpuhealth.containers import lean

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuhealth.containers.runtime.names import Image
    from gpuhealth.containers.runtime.request import Request

# The image seldom has the host's locales.
_DROPPED = ("LANG", "LANGUAGE", "LC_ALL")
# Every login sets these, so a difference says nothing about the user's wishes.
_OF_THE_LOGIN = (*_DROPPED, "PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "SHLVL", "HOSTNAME", "_")
_FOR_THE_ENTRYPOINT = ("PATH", "HOME", "TERM", "GPU_DEVICE_ORDINAL")


def _of_image(request: Request, image: Image) -> dict[str, str]:
    found = lean.variables(image["env"])
    if image["kind"] != "sqsh":
        return found
    return {name: _expanded(value, request.environment) for name, value in found.items()}


def _expanded(value: str, job: dict[str, str]) -> str:
    """Enroot replaces each ${NAME} in an image's /etc/environment."""
    text, *parts = value.split("${")
    for part in parts:
        name, closed, rest = part.partition("}")
        text += job.get(name, "") + rest if closed and name.isidentifier() else "${" + part
    return text


def _describes_software(name: str, *values: str) -> bool:
    """A job's value for such a variable often comes from the host's modules, and would break the image."""
    has_path = any("/" in value and "://" not in value for value in values)
    return has_path or name.endswith("PATH") or "VERSION" in name or name in _OF_THE_LOGIN


def compose(request: Request, image: Image) -> dict[str, str]:
    variables = {name: value for name, value in request.environment.items() if name not in _DROPPED}
    for name, value in _of_image(request, image).items():
        if name not in variables or _describes_software(name, value, variables[name]):
            variables[name] = value
    variables["HOME"] = "/root" if request.remap_root else request.home
    return variables | request.kept_variables


def for_entrypoint(request: Request, image: Image, final: dict[str, str]) -> dict[str, str]:
    """The image's, ours and Slurm's. Of the user's others, only those that --container-env names."""
    wanted = {*_FOR_THE_ENTRYPOINT, *_of_image(request, image), *request.kept_variables}
    return {
        name: value
        for name, value in final.items()
        if name in wanted
        or name.startswith(("SLURM", "PMI_", "PMIX_"))
        or name.endswith("_VISIBLE_DEVICES")
        or value != request.environment.get(name)
    }


def overlaid(variables: dict[str, str], changes: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in (variables | changes).items() if value is not None}


def override_warning(request: Request, image: Image, final: dict[str, str]) -> list[str]:
    """Names only, since a value may be a secret."""
    of_image = _of_image(request, image)
    lost = ",".join(
        name
        for name, value in request.environment.items()
        if name in of_image and name not in _OF_THE_LOGIN and value != final.get(name) == of_image[name]
    )
    if not lost or request.environment.get("SLURM_NODEID", "0") != "0":
        return []
    return [f"The image overrides your {lost}. To keep yours, add --container-env={lost}."]
