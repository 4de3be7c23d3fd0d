"""Runs the image's entrypoint around a placeholder shell, and takes the variables and directory it leaves."""

from __future__ import annotations

import fcntl
import os
import select

from gpuhealth.containers.lean import Mistake, explain, say, variables
from gpuhealth.containers.runtime import files, kernel
from gpuhealth.containers.runtime.kernel import END
from gpuhealth.core import syscalls

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # the same functions, without the import of enum

# It reports its pid, and stays until the holder ends, so that what the entrypoint started goes on.
_PLACEHOLDER = ("-c", "echo $$ >&8; read -r _ <&9")
_OF_THE_SHELL = ("_", "SHLVL", "PWD", "OLDPWD")
_LOG_BYTES = 2**20


def execute(command: list[str], environment: dict[str, str], seccomp: bytes) -> None:
    """Becomes the command, with default signals. Exits as a shell would if it cannot."""
    status = 126
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        if seccomp:
            kernel.install_filter(seccomp)
        directories = [""] if "/" in command[0] else environment.get("PATH", "/usr/bin:/bin").split(":")
        paths = [os.path.join(directory, command[0]) for directory in directories]
        present = [path for path in paths if os.path.isfile(path)]
        if not present:
            status = 127
            raise Mistake(f"{command[0]}: no such command in the container")
        os.execve(next((p for p in present if os.access(p, os.X_OK)), present[0]), command, environment)
    except (OSError, Mistake) as error:
        say(explain(error))
    finally:
        os._exit(status)


def run(
    command: list[str], environment: dict[str, str], seccomp: bytes, show_log: bool
) -> tuple[int, dict[str, str | None], str]:
    """From inside the container. Returns its process group, changed variables and directory."""
    shell = next((path for path in ("/bin/sh", "/usr/bin/sh") if os.path.exists(path)), None)
    if not shell:
        raise Mistake("An entrypoint needs /bin/sh in the image. Add --no-container-entrypoint.")
    log, (report, reporter), (waiter, _held_open) = syscalls.memory_file("entrypoint"), os.pipe(), os.pipe()
    if not (pid := os.fork()):
        try:
            os.setpgid(0, 0)
            sources = {0: os.open(os.devnull, os.O_RDONLY), 1: log, 2: log, 8: reporter, 9: waiter}
            moved = {n: fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, 10) for n, source in sources.items()}
            for number, source in moved.items():
                os.dup2(source, number)
            execute([*command, shell, *_PLACEHOLDER], environment, seccomp)
        finally:
            os._exit(126)
    placeholder, status = _await_placeholder(pid, report)
    if show_log or not placeholder:
        os.write(2, os.pread(log, _LOG_BYTES, 0))
    if not placeholder:
        end(pid)
        raise Mistake(f"The entrypoint ended with status {status}, without running its command.")
    left = variables(os.fsdecode(files.read(f"/proc/{placeholder}/environ")).split("\0"))
    # A shell drops what it cannot name, which is no wish of the entrypoint's.
    names = [name for name in environment | left if name.isidentifier() and name not in _OF_THE_SHELL]
    changes = {name: left.get(name) for name in names if left.get(name) != environment.get(name)}
    return pid, changes, os.readlink(f"/proc/{placeholder}/cwd")


def _await_placeholder(pid: int, report: int) -> tuple[int, int]:
    while not select.select([report], [], [], 0.01)[0]:
        if {signal.SIGTERM, END} & signal.sigpending():
            end(pid)
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return 0, os.waitstatus_to_exitcode(status)
    return int(os.read(report, 32)), 0


def end(group: int) -> None:
    try:
        os.killpg(group, signal.SIGKILL)
    except ProcessLookupError:
        return
