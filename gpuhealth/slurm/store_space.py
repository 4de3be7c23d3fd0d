"""The health check's care for the disk under the layer store."""

import os
import sys
from contextlib import suppress

from gpuhealth.containers import settings
from gpuhealth.containers.store import users
from gpuhealth.core.config import Config
from gpuhealth.core.errors import UsageError
from gpuhealth.slurm import commands, notes

_TRIED, _SECONDS_BETWEEN_TRIES = "reclaim-tried", 3600


def free_if_crowded(config: Config) -> None:
    with suppress(UsageError, OSError):
        if os.geteuid() or notes.age(_TRIED) < _SECONDS_BETWEEN_TRIES:
            return
        if users.on_crowded_disk(settings.load(config)["store"]):
            notes.write(_TRIED)
            notes.log("The layer store's disk is nearly full, so users' unused layers are being evicted.")
            commands.start_detached([sys.executable, "-I", "-m", "gpuhealth.containers.reclaim"])
