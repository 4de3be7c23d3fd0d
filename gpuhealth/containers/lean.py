"""What a start needs in place of the modules that are too slow to import."""

from __future__ import annotations

import os
import sys

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Mistake(Exception):
    """Reaches callers as UsageError."""


class Obstacle(Exception):
    """Reaches callers as CannotRunError."""


def allow_slow_imports() -> None:
    """Under -S, the installed libraries are not yet on the path."""
    if "site" not in sys.modules:
        import site

        site.main()


def say(line: str) -> None:
    os.write(2, os.fsencode(f"gpuhealth: {line}\n"))


def explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    known = ("Mistake", "Obstacle", "UsageError", "CannotRunError")
    if any(kind.__name__ in known for kind in type(error).__mro__):
        return str(error)
    return f"Internal error: {error!r}"


def find_program(name: str) -> str | None:
    directories = f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}".split(":")
    paths = (f"{directory}/{name}" for directory in directories if directory.startswith("/"))
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def encode(records: list[tuple[str, str]]) -> bytes:
    """NUL-terminated `key=value` records: the form of requests, answers and stored state."""
    return b"".join(os.fsencode(f"{key}={value}") + b"\0" for key, value in records)


def decode(raw: bytes) -> dict[str, list[str]]:
    records: dict[str, list[str]] = {}
    for record in filter(None, os.fsdecode(raw).split("\0")):
        key, _, value = record.partition("=")
        records.setdefault(key, []).append(value)
    return records


def variables(lines: list[str]) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in lines if line.find("=") > 0)
