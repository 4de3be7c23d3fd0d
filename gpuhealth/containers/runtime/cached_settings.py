"""The settings without YAML: read once, then kept until a configuration file changes."""

from __future__ import annotations

import marshal
import os
import sys

from gpuhealth.containers.lean import allow_slow_imports
from gpuhealth.containers.runtime import files
from gpuhealth.containers.store.places import DEFAULT_STORE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_KEPT = 8


def _identity(path: str) -> str:
    try:
        found = os.stat(path)
    except OSError as error:
        return f"{path}:{error.errno}"
    return f"{path}:{found.st_dev}:{found.st_ino}:{found.st_ctime_ns}:{found.st_size}"


def _read(path: str) -> dict[str, dict[str, Any]]:
    """Empty unless we alone can have written it, since the directory is open to all."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            found = os.fstat(file.fileno())
            if (found.st_uid, found.st_mode, found.st_nlink) != (os.geteuid(), 0o100600, 1):
                return {}
            known = marshal.loads(file.read())
    except (OSError, ValueError, EOFError, TypeError):
        return {}
    return known if isinstance(known, dict) else {}


def load(config: str) -> dict[str, Any]:
    sources = (
        config or os.environ.get("GPUHEALTH_CONFIG") or "/etc/gpuhealth/config.yaml",
        os.environ.get("GPUHEALTH_CONFIG_DEFAULTS", ""),
        __file__.rsplit("/", 2)[0] + "/settings.py",
    )
    key = " ".join([sys.version, *map(_identity, sources)])
    # The store's place is itself a setting, so only the default can serve. /var/tmp may end with the job.
    lasting = DEFAULT_STORE if os.access(DEFAULT_STORE, os.W_OK) else "/var/tmp"
    path = f"{os.environ.get('TMPDIR') or lasting}/.gpuhealth-settings-{os.geteuid()}"
    known = _read(path)
    if key not in known:
        known = dict(list(known.items())[1 - _KEPT :]) | {key: _parse(config)}
        _try_to_write(path, marshal.dumps(known))
    return known[key]


def _parse(path: str) -> dict[str, Any]:
    allow_slow_imports()
    from pathlib import Path

    from gpuhealth.containers import settings
    from gpuhealth.core import config

    return settings.load(config.load(Path(path) if path else None))


def _try_to_write(path: str, content: bytes) -> None:
    try:
        files.replace(path, content)
    except OSError:
        return  # the next start is slow too, and no worse
