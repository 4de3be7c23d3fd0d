"""The Slurm plugin's verbs. Requests and answers are NUL-terminated `key=value` records."""

from __future__ import annotations

import os
import sys

from gpuhealth.containers.lean import allow_slow_imports, decode, encode, explain, say
from gpuhealth.containers.runtime import cached_settings, holder, names
from gpuhealth.containers.runtime.request import Request
from gpuhealth.containers.runtime.start import start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _start(settings: dict[str, Any], request: Request) -> None:
    facts = start(settings, request)
    answer = [
        ("pid", str(facts["pid"])),
        ("namespaces", ",".join(facts["namespaces"])),
        ("cwd", facts["cwd"]),
        ("seccomp", facts["seccomp"].hex()),
        *(("environment", f"{name}={value}") for name, value in facts["environment"].items()),
    ]
    try:
        sys.stdout.buffer.write(encode(answer))
        sys.stdout.flush()
    except OSError:
        holder.end(facts["pid"])
        raise


def _stop(settings: dict[str, Any], request: Request) -> None:
    allow_slow_imports()
    from gpuhealth.containers.runtime import squash

    squash.stop(settings, request)


def _pin(settings: dict[str, Any], request: Request) -> None:
    os.write(1, f"{names.make_pin(settings, request)}\n".encode())


def _remove_job(settings: dict[str, Any], request: Request) -> None:
    from gpuhealth.containers.runtime import removal

    removal.remove_job(settings, request.job)


_VERBS = {"start": _start, "stop": _stop, "pin": _pin, "remove-job": _remove_job}


def main(arguments: list[str]) -> int:
    if len(arguments) != 1 or arguments[0] not in _VERBS:
        say(f"entry.py takes one of: {', '.join(_VERBS)}.")
        return 64
    try:
        request = Request(decode(sys.stdin.buffer.read()))
        _VERBS[arguments[0]](cached_settings.load(request.text("config")), request)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if arguments == ["pin"]:
            os.write(1, b"\n")  # `start` says what is wrong
            return 0
        say(explain(error))
        return 64 if type(error).__name__ in ("Mistake", "UsageError") else 3
    return 0
