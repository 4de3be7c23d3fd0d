"""The container's variables."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuhealth.containers.runtime.request import Request

# The image seldom has the host's locales.
_DROPPED = ("LANG", "LANGUAGE", "LC_ALL")
# Every login sets these, so a difference says nothing about the user's wishes.
_OF_THE_LOGIN = (
    *_DROPPED,
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "PWD",
    "SHLVL",
    "HOSTNAME",
    "_",
)


def compose(request: Request, of_image: dict[str, str]) -> dict[str, str]:
    variables = {
        name: value for name, value in request.environment.items() if name not in _DROPPED
    } | of_image
    variables["HOME"] = "/root" if request.remap_root else request.home
    return variables | request.kept_variables


def overlaid(variables: dict[str, str], changes: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in (variables | changes).items() if value is not None}


def override_warning(request: Request, of_image: dict[str, str], final: dict[str, str]) -> list[str]:
    """Names only, since a value may be a secret."""
    lost = ",".join(
        name
        for name, value in request.environment.items()
        if name in of_image and name not in _OF_THE_LOGIN and value != final.get(name) == of_image[name]
    )
    if not lost or request.environment.get("SLURM_NODEID", "0") != "0":
        return []
    return [f"The image overrides your {lost}. To keep yours, add --container-env={lost}."]
