"""Keeps what was slow to find. A cache that is damaged or cannot be written only costs time."""

import marshal
import os

from gpuhealth import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_FORMAT = 2  # raise it when a survey's answer changes


def remembered(
    directory: str, name: str, key: object, find: "Callable[[], dict[str, Any]]"
) -> "dict[str, Any]":
    file = f"{directory}/passthrough-{name}"
    whole_key = (_FORMAT, __version__, os.environ.get("GPUHEALTH_ROOT", ""), key)
    try:
        with open(file, "rb") as stream:
            stored_key, stored = marshal.loads(stream.read())
        if stored_key == whole_key and isinstance(stored, dict):
            return stored
    except (OSError, EOFError, ValueError, TypeError):
        pass
    found = find()
    _store(file, (whole_key, found))
    return found


def _store(file: str, value: "Any") -> None:
    import contextlib

    aside = f"{file}.{os.urandom(6).hex()}"
    try:
        os.makedirs(os.path.dirname(file), mode=0o700, exist_ok=True)
        with open(aside, "wb") as stream:
            stream.write(marshal.dumps(value))
        os.replace(aside, file)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(aside)
