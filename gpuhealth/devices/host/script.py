"""Runs one of the site's scripts. Only for a child process, whose group the script joins."""

import contextlib
import os
import pwd
import re
import select
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from gpuhealth.core.child import die_with_parent
from gpuhealth.core.paths import open_to_others
from gpuhealth.core.readings import Reading, failed

_ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
_INTERPRETER = re.compile(
    r"((ba|da|k|z|t?c|fi|tcl)?sh|[gm]?awk|python|perl|ruby|node|nodejs|php|lua|Rscript|julia)[0-9.]*"
    r"|env|timeout|nice|sudo"
)
_WORD = re.compile(r"[^\W\d_]{2,}")
_SOURCE_BYTES = 2**20
_KEPT_BYTES = 4096
_MOST_BYTES = 2**24
_LOOK_SECONDS = 0.02


class Outcome(NamedTuple):
    status: int  # negative: the signal
    output: str  # the start of its stdout
    errors: str = ""  # the end of its stderr
    seconds: float = 0.0
    interpreter_failed: bool = False  # going by its stderr


def _programs(command: Sequence[str]) -> list[Path]:
    """The script, and the interpreter if the command names one."""
    words = command if _INTERPRETER.fullmatch(os.path.basename(command[0])) else command[:1]
    return [Path(each) for each in words if each.startswith("/") and os.path.isfile(each)]


def _interpreter_failed(command: Sequence[str], output: str, errors: str) -> bool:
    """An interpreter that gives up exits with 1 or 2, as a verdict does, and each has its own wording.

    But it points to a line of the script or a helper, or has the last word, in words that the script lacks.
    """
    programs = _programs(command)
    scripts = [each for each in programs if not _INTERPRETER.fullmatch(each.name)] or programs[-1:]
    names = "|".join(re.escape(str(each)) for each in scripts or command[:1])
    if re.search(rf"\bline [0-9]|(?:{names}): ?[0-9]+(?::|$)", errors, re.MULTILINE):
        return True
    if output.strip() or not errors.strip():
        return False
    source = " ".join(command)
    for script in scripts:
        with contextlib.suppress(OSError), script.open(errors="replace") as file:
            source += " " + file.read(_SOURCE_BYTES)
    said = set(_WORD.findall(errors.strip().splitlines()[-1]))
    return len(said.intersection(_WORD.findall(source))) * 2 <= len(said)


def _home() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_dir
    except KeyError:
        return "/"


def _become(command: Sequence[str], variables: Mapping[str, str], output: int, errors: int) -> NoReturn:
    try:
        die_with_parent()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
            signal.signal(number, signal.SIG_DFL)
        os.dup2(output, 1)
        os.dup2(errors, 2)
        os.chdir("/")
        os.execve(command[0], list(command), {**_ENVIRONMENT, "HOME": _home(), **variables})
    except OSError as error:
        os.write(2, os.fsencode(f"{command[0]}: {error.strerror}"))
    finally:
        os._exit(127)


def _end(pid: int) -> None:
    """Waits, so that a script that cannot be killed gets no successor."""
    for kill in (os.killpg, os.kill):  # NHC makes a group of its own
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def run_script(command: Sequence[str], variables: Mapping[str, str], timeout: float) -> Reading[Outcome]:
    if os.geteuid() == 0 and (part := next(filter(None, map(open_to_others, _programs(command))), None)):
        return failed(f"users other than root can change {part}, so root will not run it")
    started, (stdout, their_stdout), (stderr, their_stderr) = time.monotonic(), os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        _become(command, variables, their_stdout, their_stderr)
    os.close(their_stdout)
    os.close(their_stderr)
    kept, total, pipes, status = {stdout: b"", stderr: b""}, 0, [stdout, stderr], None
    # Its end decides, and not the pipes': something that it left running may hold them open.
    while time.monotonic() - started < timeout and total < _MOST_BYTES:
        if status is None and (ended := os.waitpid(pid, os.WNOHANG))[0]:
            status = os.waitstatus_to_exitcode(ended[1])
        pause = 0 if status is not None else _LOOK_SECONDS if pipes else _LOOK_SECONDS / 10
        ready = select.select(pipes, [], [], pause)[0]
        if not ready and status is not None:
            break
        for pipe in ready:
            if not (data := os.read(pipe, 2**16)):
                pipes.remove(pipe)
            text, total = kept[pipe] + data, total + len(data)
            kept[pipe] = text[:_KEPT_BYTES] if pipe == stdout else text[-_KEPT_BYTES:]
    for pipe in kept:
        os.close(pipe)
    if status is None:
        _end(pid)
        return failed("it printed without end" if total >= _MOST_BYTES else f"it ran for over {timeout:g} s")
    output, errors = (each.decode(errors="replace") for each in kept.values())
    broke = status != 0 and _interpreter_failed(command, output, errors)
    return Outcome(status, output, errors, time.monotonic() - started, broke)
