"""Builds the stand-in libraries with the system's C++ compiler, once, into the user's cache."""

import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpuhealth.core.errors import CannotRunError

NATIVE = Path(__file__).with_name("native")
_THIS_PROCESSOR = "-march=native"


def _cache_directory() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gpuhealth")
    uid = os.geteuid()
    # Other users' jobs load the libraries of root's simulation.
    shared = [Path("/var/cache/gpuhealth-simulator")] * (uid == 0 and not os.environ.get("XDG_CACHE_HOME"))
    for candidate in (*shared, usual, Path(tempfile.gettempdir(), f"gpuhealth-cache-{uid}")):
        try:
            candidate.mkdir(mode=0o755, parents=True, exist_ok=True)
            found = candidate.stat()
        except OSError:
            continue
        # We load code from here, so nobody else may be able to put any there.
        if found.st_uid == uid and not found.st_mode & 0o022 and os.access(candidate, os.W_OK):
            return candidate
    raise CannotRunError(f"Cannot use {usual}. Set XDG_CACHE_HOME to a directory that only you can write.")


def _processor() -> str:
    """Home directories are shared between unlike machines, and we compile for this one."""
    with open("/proc/cpuinfo") as lines:
        return platform.machine() + next((x for x in lines if x.startswith(("flags", "Features"))), "")


def native_flags() -> list[str]:
    """Use all of this processor, unless CXX names another. A shadow stack would forbid the fibers' jumps."""
    named = re.findall(r"-march=\S+", os.environ.get("CXX", ""))
    return [*(named or [_THIS_PROCESSOR]), "-fcf-protection=none"] if platform.machine() == "x86_64" else []


def shared_library(source: Path, flags: Sequence[str] = (), include: Sequence[Path] = ()) -> Path:
    """Compile `source`. It is built again when it, a file beside it or one in `include` changes."""
    digest = hashlib.sha256(
        repr((source.name, list(flags), _THIS_PROCESSOR in flags and _processor())).encode()
    )
    for directory in (source.parent, *include):
        for path in sorted(directory.iterdir()):
            if path.suffix in (".h", ".cpp"):
                digest.update(path.read_bytes())
    library = _cache_directory() / f"{source.stem}-{digest.hexdigest()[:20]}.so"
    if library.exists():
        return library
    compiler = shlex.split(os.environ.get("CXX") or next(filter(shutil.which, ("c++", "g++", "clang++")), ""))
    if not compiler or not shutil.which(compiler[0]):
        raise CannotRunError("The simulator needs a C++ compiler. Install g++ or clang++, or set CXX.")
    with open(os.open(library.with_suffix(".lock"), os.O_WRONLY | os.O_CREAT, 0o600), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            aside = library.with_suffix(".new")
            command = [
                *compiler,
                "-std=c++17",
                "-shared",
                "-fPIC",
                *flags,
                *(f"-I{path}" for path in include),
            ]
            result = subprocess.run([*command, str(source), "-o", str(aside)], capture_output=True, text=True)
            if result.returncode:
                raise CannotRunError(f"{compiler[0]} could not build {source.name}: {result.stderr[-2000:]}")
            aside.chmod(0o755)
            aside.replace(library)
    return library
