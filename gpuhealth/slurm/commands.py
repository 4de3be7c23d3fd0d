"""Runs other gpuhealth commands, each in a process that can be stopped and left behind."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import IO, Any

from gpuhealth.core.child import die_with_parent
from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.paths import private_run_directory
from gpuhealth.core.readings import known

GPUHEALTH = (sys.executable, "-I", "-m", "gpuhealth")

_STOP_SECONDS = 3
_MEMORY_SECONDS = 10
_MEMORY_SLACK_BYTES = 2**28


def environment() -> dict[str, str]:
    """A hook's visible-devices variables hold Slurm's numbers, which mean nothing outside the job."""
    hidden = ("_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "NOTIFY_SOCKET", "WATCHDOG_USEC")
    return {name: value for name, value in os.environ.items() if not name.endswith(hidden)}


def run(
    command: Sequence[str],
    seconds: float,
    variables: Mapping[str, str] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> tuple[int | None, str, str]:
    """Its status, or None if we stopped it; its output; and its last line of errors."""
    deadline, scratch = time.monotonic() + seconds, private_run_directory()
    # Files, since a descendant that is stuck in a driver would keep a pipe open for ever.
    with tempfile.TemporaryFile(dir=scratch) as out, tempfile.TemporaryFile(dir=scratch) as errors:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=errors,
            env={**environment(), **(variables or {})},
            start_new_session=True,
            preexec_fn=die_with_parent,
        )
        while process.poll() is None and time.monotonic() < deadline and not should_stop():
            time.sleep(0.02)
        if (status := process.poll()) is None:
            _end(process)
        texts = [file.seek(0) or file.read(2**26).decode(errors="replace") for file in (out, errors)]
    return status, str(texts[0]), str(texts[1]).strip().rpartition("\n")[2][:300]


def start_detached(command: Sequence[str], output: IO[bytes] | int = subprocess.DEVNULL) -> None:
    """For work that outlasts a health check, which Slurm kills after a minute."""
    subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env=environment(),
        start_new_session=True,
    )


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Its whole group, since the leader may go and leave the work running."""
    with contextlib.suppress(ProcessLookupError):
        for number in (signal.SIGTERM, signal.SIGKILL):
            os.killpg(process.pid, number)
            deadline = time.monotonic() + _STOP_SECONDS
            while time.monotonic() < deadline:
                time.sleep(0.02)
                process.poll()
                os.killpg(process.pid, 0)


def report(
    arguments: Sequence[str], seconds: float, should_stop: Callable[[], bool] = lambda: False
) -> dict[str, Any]:
    """The JSON of `diag` or `status`. One that was stopped still reports what it had found."""
    status, out, error = run([*GPUHEALTH, *arguments, "--json"], seconds, should_stop=should_stop)
    try:
        return dict(json.loads(out))
    except ValueError:
        how = "was stopped before it answered" if status is None else f"gave no report: {error or status}"
        raise CannotRunError(f"`gpuhealth {' '.join(arguments[:3])}` {how}.") from None


def load_test(
    config: Config,
    arguments: Sequence[str],
    gpus: Collection[str],
    seconds: float,
    should_stop: Callable[[], bool] = lambda: False,
) -> dict[str, Any]:
    """Returns once the driver has taken back the test's memory, which it does after the workers have gone."""
    from gpuhealth.devices.sampler import Sampler
    from gpuhealth.devices.skus import SkuTable

    def used() -> dict[str, int]:
        return {
            gpu.pci: known(gpu.memory_used_bytes) or 0 for gpu in sampler.sample().gpus if gpu.pci in gpus
        }

    with Sampler(config, SkuTable(config.skus)) as sampler:
        before = used()
        try:
            return report(["diag", *arguments, "-i", ",".join(gpus)], seconds, should_stop)
        finally:
            deadline = time.monotonic() + _MEMORY_SECONDS
            while time.monotonic() < deadline and any(
                size > before[pci] + _MEMORY_SLACK_BYTES for pci, size in used().items()
            ):
                time.sleep(0.2)
