"""The jobs on this node, as the prolog and the epilog leave word of them in the run directory.

Each is a file of `key value` lines, named by the job's id. The prolog's quick path writes it with no imports.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from gpuhealth.core.paths import run_directory


@dataclass(frozen=True)
class Allocation:
    job: str
    uid: int | None
    user: str
    started: float | None  # seconds since the epoch. None: the prolog did not run
    gpus: tuple[str, ...] | None  # PCI addresses, once for each of Slurm's GPUs. None: they are not known
    ended: float | None = None
    exit: str = ""  # STATUS:SIGNAL, where Slurm told the epilog
    refused: str = ""  # why the prolog turned it away
    profiling: bool = False  # it has asked for the GPUs' counters
    sluid: str = ""  # from Slurm 26.05, the name of its cgroup


def directory() -> Path:
    return run_directory() / "slurm/jobs"


def make_directory() -> None:
    """Closed to others, since its files name the jobs' users."""
    directory().mkdir(parents=True, exist_ok=True)
    directory().chmod(0o700)


def parse(job: str, text: str) -> Allocation:
    """A later line outranks an earlier one, so that a hook need only append."""
    facts = dict(line.partition(" ")[::2] for line in text.split("\n")[:-1])

    def number(key: str) -> float | None:
        value = facts.get(key, "")
        return (
            float(value)
            if value.isascii() and value.replace(".", "", 1).isdigit() and len(value) < 30
            else None
        )

    uid, gpus = number("uid"), facts.get("gpus", "?")
    return Allocation(
        job,
        None if uid is None else int(uid),
        facts.get("user", ""),
        number("started"),
        None if gpus == "?" else tuple(gpus.split()),
        number("ended"),
        facts.get("exit", ""),
        facts.get("refused", ""),
        "profiling" in facts,
        facts.get("sluid", ""),
    )


def read(job: str) -> Allocation | None:
    try:
        return parse(job, (directory() / job).read_text(errors="replace"))
    except OSError:
        return None


def read_all() -> list[Allocation]:
    """Ended ones too, until their summary is stored."""
    try:
        names = [name for name in os.listdir(directory()) if name.isascii() and name.isdigit()]
    except OSError:
        return []
    return list(filter(None, map(read, sorted(names, key=int))))


def add(job: str, **facts: object) -> None:
    make_directory()
    with (directory() / job).open("a") as file:
        file.write("".join(f"{key} {' '.join(str(value).split())}\n" for key, value in facts.items()))
