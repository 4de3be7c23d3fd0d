"""NVIDIA's resets, which leave no line in the log. All that tells of one is the command that made it."""

import argparse
import contextlib
import os
from collections.abc import Sequence

from gpuhealth.core.config import Config
from gpuhealth.validators.ledger.desk import Desk
from gpuhealth.validators.ledger.log_feed import LogFeed

ALL = ""

_LOG_SECONDS = 10


def made_by(command: Sequence[str]) -> str | None:
    """The GPUs that it resets, as its `-i` names them, or ALL. None if it is no reset that we know."""
    if os.path.basename(command[0]) != "nvidia-smi":
        return None
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-i", "--id", default=ALL)
    try:
        chosen, others = parser.parse_known_args(command[1:])
    except argparse.ArgumentError:
        return None
    return str(chosen.id) if {"-r", "--gpu-reset"} & set(others) else None


def record(config: Config, gpus: str, began: float) -> None:
    """Raises UsageError for a GPU that is not on record, and CannotRunError."""
    desk = Desk(config)
    with contextlib.closing(LogFeed(config, desk.ledger)) as feed:  # or an unread line would open later
        feed.poll(_LOG_SECONDS)
    desk.reset(gpus, began)
