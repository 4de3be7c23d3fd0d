"""What the hooks keep in the run directory: their log, their own problems, and marks for one another."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from gpuhealth.core.findings import Finding
from gpuhealth.core.paths import private_run_directory, run_directory, write_aside_and_rename
from gpuhealth.core.text import printable
from gpuhealth.validators.catalogue import finding

HOLDING = "holding"  # the node is drained by us, or may be
OWES_TEST = "owes-test"  # before it may take a job. quick.py looks for this

_LOG_BYTES = 2**20
_PROBLEM_SECONDS = 3600  # a hook that is not run again cannot withdraw its problem
_PROBLEM_IDS = {"agent": "slurm.no-agent", "controller": "slurm.no-controller", "budget": "slurm.over-budget"}


def path(name: str) -> Path:
    return run_directory() / "slurm" / name


def read(name: str) -> str | None:
    try:
        return path(name).read_text(errors="replace")
    except OSError:
        return None


def age(name: str) -> float:
    """Infinite if it is not there."""
    try:
        return abs(time.time() - path(name).stat().st_mtime)
    except OSError:
        return float("inf")


def write(name: str, text: str = "") -> None:
    path(name).parent.mkdir(parents=True, exist_ok=True)
    write_aside_and_rename(path(name), text.encode())


def remove(name: str) -> None:
    path(name).unlink(missing_ok=True)


def log(text: str) -> None:
    import syslog

    text, file = printable(text), path("hooks.log")
    syslog.openlog("gpuhealth", syslog.LOG_PID, syslog.LOG_DAEMON)
    syslog.syslog(text)
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.exists() and file.stat().st_size > _LOG_BYTES:
            file.replace(file.with_suffix(".old"))
        with file.open("a") as opened:
            os.fchmod(opened.fileno(), 0o600)  # it tells how each job went
            opened.write(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {text}\n")


def report(problem: str, text: str) -> None:
    if read(f"problems/{problem}") != text:
        log(text)
    with contextlib.suppress(OSError):
        write(f"problems/{problem}", text)


def withdraw(*problems: str) -> None:
    for problem in problems:
        remove(f"problems/{problem}")


def problems() -> list[Finding]:
    try:
        names = sorted(name for name in os.listdir(path("problems")) if not name.startswith("."))
    except OSError:
        return []
    texts = {name: read(f"problems/{name}") for name in names if age(f"problems/{name}") < _PROBLEM_SECONDS}
    return [
        finding(_PROBLEM_IDS.get(name, "slurm.hook-failed"), None, text.strip()[:500], device=name)
        for name, text in texts.items()
        if text
    ]


@contextlib.contextmanager
def lock(name: str, seconds: float = 0) -> Iterator[bool]:
    """Yields whether it was had in time."""
    deadline = time.monotonic() + seconds
    with (private_run_directory() / f"slurm-{name}.lock").open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = True
            except BlockingIOError:
                held = False
            if held or time.monotonic() >= deadline:
                break
            time.sleep(0.05)
        yield held
