"""Where the .deb and the .rpm put what Slurm runs. Their Python's prefix is HOME."""

import sys
from pathlib import Path

HOME = Path("/usr/lib/gpuhealth")
IS_RUNNING = Path(sys.prefix) == HOME
# No package owns the files here, so that they outlast a removal: Slurm drains a node that lacks its prolog.
PREFIX = Path("/etc/gpuhealth/slurm")
# Absent from the start of an upgrade or removal until the new files are all in place.
READY = HOME / "ready"
LIBRARY = HOME / "slurm/spank_gpuhealth.so"
# The one program to which the AppArmor profile grants user namespaces.
LAUNCHER = HOME / "libexec/container-runtime"


def hooks_are_off() -> bool:
    return IS_RUNNING and not READY.exists()
