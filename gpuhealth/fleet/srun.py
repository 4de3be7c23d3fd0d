"""One srun of ours. Results come back on its output, so no shared file system is needed."""

import contextlib
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from typing import Any

from gpuhealth.core.child import die_with_parent
from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError
from gpuhealth.slurm.commands import GPUHEALTH
from gpuhealth.slurm.controller import Controller

STARTED = "gpuhealth-started-on "

_LARGEST_OUTPUT = 16 * 2**20
_ANNOUNCE = f'echo "{STARTED}$SLURMD_NODENAME"; exec "$@"'
_STOP_SECONDS = 3
_FOR_OTHER_USERS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "SLURM_CONF", "SLURM_CONF_SERVER")


def _environment(controller: Controller) -> dict[str, str]:
    """Without what would make it a step of the caller's own job, or change its options."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SLURM_", "SRUN_", "SBATCH_")) or name.startswith("SLURM_CONF")
    }
    return kept | ({"SLURM_CONF": controller.site.conf} if controller.site.conf else {})


def _identity(controller: Controller, owner: tuple[int, int] | None) -> dict[str, Any]:
    """Slurm takes a step from the job's owner alone, so root becomes that user, and keeps its secrets."""
    environment = _environment(controller)
    if owner is None or not owner[0] or os.geteuid():
        return {"env": environment}
    harmless = {name: environment[name] for name in _FOR_OTHER_USERS if name in environment}
    return {"env": harmless, "user": owner[0], "group": owner[1], "extra_groups": [], "cwd": "/"}


def queue(controller: Controller, config: Config, node: str, arguments: Sequence[str]) -> str:
    """A small batch job that goes before any other on the node, however long it must wait. Returns its id."""
    [partitions] = (",".join(each.partitions) for each in controller.nodes() if each.name == node)
    options = ["--job-name=gpuhealth-record", f"--nodelist={node}", f"--partition={partitions}", "--nodes=1"]
    options += [
        "--mem=512M",
        "--time=5",
        "--priority=TOP",
        "--chdir=/",
        f"--output={os.devnull}",
        "--parsable",
    ]
    script = f"#!/bin/sh\nexec {shlex.join([*(config.fleet.command or GPUHEALTH), *arguments])}\n"
    try:
        done = subprocess.run(
            [controller.path("sbatch"), *options, *config.fleet.srun_options],
            input=script,
            capture_output=True,
            text=True,
            timeout=config.slurm.controller_timeout,
            env=_environment(controller),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CannotRunError(str(error)) from None
    if done.returncode:
        raise CannotRunError(done.stderr.strip().rpartition("\n")[2][:300])
    return done.stdout.strip()


class Srun:
    def __init__(
        self,
        controller: Controller,
        config: Config,
        options: Sequence[str],
        arguments: Sequence[str],
        owner: tuple[int, int] | None = None,
        announces_itself: bool = False,
    ) -> None:
        """`arguments` are gpuhealth's. `owner` is the user and group of the job that a step joins."""
        self._output, self._errors = (tempfile.TemporaryFile() for _ in range(2))  # noqa: SIM115
        self._read = 0
        self.lines: list[str] = []
        self.started_on: list[str] = []
        usual = "--quiet", "--mpi=none", "--cpu-bind=none", "--chdir=/"
        announce = () if announces_itself else ("/bin/sh", "-c", _ANNOUNCE, "sh")
        task = *announce, *(config.fleet.command or GPUHEALTH), *arguments
        try:
            self._process = subprocess.Popen(
                [controller.path("srun"), *usual, *options, *task],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._errors,
                bufsize=0,
                start_new_session=True,
                preexec_fn=die_with_parent,
                **_identity(controller, owner),
            )
        except OSError as error:
            raise CannotRunError(f"Cannot run {controller.path('srun')}: {error.strerror}.") from None

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None or os.fstat(self._output.fileno()).st_size > _LARGEST_OUTPUT

    @property
    def has_failed(self) -> bool:
        return self.has_ended and self._process.poll() != 0

    def new_lines(self) -> list[str]:
        size = min(os.fstat(self._output.fileno()).st_size, _LARGEST_OUTPUT)
        data = os.pread(self._output.fileno(), size - self._read, self._read)
        whole = data[: data.rfind(b"\n") + 1]
        self._read += len(whole)
        lines = whole.decode(errors="replace").split("\n")[:-1]
        self.started_on += [line.removeprefix(STARTED) for line in lines if line.startswith(STARTED)]
        self.lines += lines
        return lines

    def tell(self, line: str) -> None:
        """Every task reads it."""
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(f"{line}\n".encode())

    def complaint(self) -> str:
        """Why it gave no result: the task's last words, or else srun's first."""
        lines = os.pread(self._errors.fileno(), 2**16, 0).decode(errors="replace").strip().splitlines()
        own = [line for line in lines if not line.startswith(("srun: ", "slurmstepd: "))]
        said = own[-1] if own else lines[0] if lines else f"srun ended with status {self._process.poll()}"
        return said[:300].rstrip(".")

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def close(self) -> None:
        self.ask_to_stop()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        for file in (self._output, self._errors, self._process.stdin):
            assert file
            file.close()

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not (ended := self.has_ended) and time.monotonic() < deadline:
            time.sleep(0.05)
        self.new_lines()
        return ended
