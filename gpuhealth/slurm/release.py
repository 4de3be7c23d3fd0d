"""Which release of Slurm is installed here."""

import re

from gpuhealth.slurm.controller import Controller, ControllerError
from gpuhealth.slurm.site import Site

_SECONDS = 3


def release_of(site: Site) -> tuple[int, ...]:
    """(22, 5) for 22.05, or () if scontrol does not say. The controller is not asked."""
    try:
        found = re.search(
            r"([0-9]{2})\.([0-9]{2})\.", Controller(site, _SECONDS).run("scontrol", "--version")
        )
    except ControllerError:
        return ()
    return (int(found[1]), int(found[2])) if found else ()
