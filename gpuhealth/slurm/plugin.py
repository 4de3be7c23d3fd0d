"""Builds the SPANK plugin against the site's Slurm, and writes the line that loads it."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from gpuhealth.core.errors import UsageError
from gpuhealth.core.paths import write_aside_and_rename
from gpuhealth.slurm import packaged, scripts
from gpuhealth.slurm.release import release_of
from gpuhealth.slurm.site import Site

LIBRARY, CONF = "spank_gpuhealth.so", "plugstack.conf"
SOURCES = Path(__file__).with_name("spank")
RUNTIME = Path(__file__).parent.parent / "containers/entry.py"

_BOOLEAN = "1|true|yes|y|0|false|no|n"
_OPTIONS = {"container_scope": "global|job", "execute_entrypoint": _BOOLEAN, "sbatch_support": _BOOLEAN}
_LONGEST_LINE = 4094  # Slurm's buffer
_FLAGS = ("-std=gnu11", "-O1", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared", "-pthread", "-pipe")


class CannotBuildError(Exception):
    """What is missing, and how to get it."""


@dataclass(frozen=True)
class Choices:
    headers: Path | None = None
    flag_prefix: str = ""
    options: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch("([a-z][a-z0-9]{0,19})?", self.flag_prefix):
            raise UsageError("--flag-prefix takes one short word in lower case, such as gh.")
        for key, _, value in (option.partition("=") for option in self.options):
            if key not in _OPTIONS:
                raise UsageError(f"The plugin has no option '{key}'. It has {', '.join(_OPTIONS)}.")
            if value not in _OPTIONS[key].split("|"):
                raise UsageError(f"{key} takes {_OPTIONS[key]}, not '{value}'.")


class Build(NamedTuple):
    release: tuple[int, int]
    source: str


def release_name(release: Sequence[int]) -> str:
    return f"{release[0]}.{release[1]:02}"


def source_digest() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))).hexdigest()


def build_of(library: bytes) -> Build | None:
    found = re.search(rb"gpuhealth-build slurm=(0x[0-9a-fA-F]+) source=x([0-9a-f]+)", library)
    return Build(divmod(int(found[1], 16) >> 8, 256), found[2].decode()) if found else None


def _headers(site: Site, given: Path | None) -> Path:
    """The directory that holds slurm/spank.h."""
    beside = [
        Path(path).parent.parent / "include" for path in (os.path.realpath(site.scontrol), site.scontrol)
    ]
    places = [given, given / "include", given.parent] if given else beside
    for place in places:
        if (place / "slurm/spank.h").is_file():
            return place
    raise CannotBuildError(
        f"Slurm's headers are not in {places[0]}. Install libslurm-dev or slurm-devel, "
        "or name their directory with --slurm-headers."
    )


def compile_against(headers: Path, flags: Sequence[str] = ()) -> bytes:
    compiler = shlex.split(os.environ.get("CC", "")) or [next(filter(shutil.which, ("gcc", "clang")), "cc")]
    if not shutil.which(compiler[0]):
        raise CannotBuildError(f"There is no C compiler ({compiler[0]}). Install gcc, or name one in CC.")
    # As one unit, so that the headers are read once.
    unit = "".join(f'#include "{path.name}"\n' for path in sorted(SOURCES.glob("*.c")))
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, LIBRARY)
        command = [
            *compiler,
            *_FLAGS,
            *flags,
            f"-I{SOURCES}",
            "-isystem",
            str(headers),
            f"-DSOURCE=x{source_digest()}",
        ]
        done = subprocess.run(
            [*command, "-o", LIBRARY, "-x", "c", "-", "-ldl"],
            input=unit.encode(),
            capture_output=True,
            cwd=scratch,
        )
        if done.returncode or not output.exists():
            said = os.fsdecode(done.stderr).strip().split("\n")
            raise CannotBuildError(f"It did not compile: {next((x for x in said if 'error' in x), said[-1])}")
        return output.read_bytes()


def _other_release(library: bytes, site: Site) -> tuple[str, str] | None:
    """The library's release of Slurm and the site's, if they differ."""
    # Without its configuration, scontrol waits for one before it prints even its version.
    release = release_of(site) if os.path.exists(site.conf) else ()
    if release and (build := build_of(library)) and build.release != release:
        return release_name(build.release), release_name(release)
    return None


def _compile(site: Site, headers: Path) -> bytes:
    library = compile_against(headers)
    if releases := _other_release(library, site):
        raise CannotBuildError(
            f"The headers in {headers} are of Slurm {releases[0]}, and scontrol is of "
            f"{releases[1]}. Name the right ones with --slurm-headers."
        )
    return library


def _check_packaged(site: Site) -> None:
    if not packaged.LIBRARY.exists():
        raise CannotBuildError(
            "Install the gpuhealth-slurm package for this Slurm, or compile it here with --slurm-headers."
        )
    if releases := _other_release(packaged.LIBRARY.read_bytes(), site):
        raise CannotBuildError(
            f"The package is for Slurm {releases[0]}. Install gpuhealth-slurm{releases[1]}."
        )


def _line(library: Path, variables: Mapping[str, str], choices: Choices) -> str:
    options = [f"python={sys.executable}", f"runtime={RUNTIME}", *choices.options]
    options += [f"launcher={packaged.LAUNCHER}"] * packaged.IS_RUNNING
    options += [f"flag_prefix={choices.flag_prefix}"] * bool(choices.flag_prefix)
    options += [f"variable={name}={value}" for name, value in variables.items()]
    line = " ".join(["optional", str(library), *(quote(os.fsencode(x), safe="/=:,") for x in options)])
    if len(os.fsencode(line)) > _LONGEST_LINE:
        raise CannotBuildError("The GPUHEALTH_* variables are too long for a line of plugstack.conf.")
    return line


def conf(library: Path, variables: Mapping[str, str], choices: Choices) -> bytes:
    lines = [
        scripts.MARK,
        "# `required` would stop slurmd, srun and sbatch after an upgrade of Slurm, until the next install.",
        _line(library, variables, choices),
    ]
    return os.fsencode("\n".join([*lines, ""]))


def install(prefix: Path, site: Site, variables: Mapping[str, str], choices: Choices) -> Path:
    """Returns the library. Raises CannotBuildError, and then leaves an earlier plugin as it was."""
    is_packaged = packaged.IS_RUNNING and not choices.headers
    library = packaged.LIBRARY if is_packaged else prefix / LIBRARY
    text = conf(library, variables, choices)
    if is_packaged:
        _check_packaged(site)
    else:
        built = _compile(site, _headers(site, choices.headers and choices.headers.absolute()))
        # A new file, since running steps have the old one mapped.
        write_aside_and_rename(library, built, durable=True)
    write_aside_and_rename(prefix / CONF, text, durable=True)
    return library
