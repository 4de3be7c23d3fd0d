"""Tests a drained node. Slurm gives it no job, even in a reservation, so root runs `srun --no-allocate`."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuhealth.core.child import die_with_parent
from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError
from gpuhealth.fleet import cluster
from gpuhealth.fleet.srun import STARTED
from gpuhealth.slurm import bulletin, commands, notes
from gpuhealth.slurm.controller import ControllerError, Node
from gpuhealth.slurm.gpu_tests import Watch
from gpuhealth.validators.watch import Stopped, stoppable

IN_SERVICE = "gpuhealth-in-service"  # a line: the node has been resumed, and takes a job instead

_CGROUPS = Path("/sys/fs/cgroup")
_LIMITING = {"devices", "cpuset", "memory"}
_POLL_SECONDS = 0.1


def obstacle(node: Node, is_named: bool) -> str:
    """Why a node that is out of service is not tested, as the end of a sentence. Empty if it is."""
    if "NOT_RESPONDING" in node.states or cluster.is_asleep(node) or any("REBOOT" in x for x in node.states):
        return "Its slurmd cannot be relied on"
    if os.geteuid():
        return "Only root can test it"
    # Someone may be at work on it.
    return "" if is_named or (node.is_ours and not node.is_in_other_hands) else "Name it with -w to test it"


def _cgroups_of(process: str) -> dict[str, str]:
    rows = (line.split(":", 2) for line in Path(f"/proc/{process}/cgroup").read_text().splitlines())
    return {controllers: path for _, controllers, path in rows}


def _unlimited_cgroups() -> Iterator[Path]:
    """Those of init. Slurm's own give a step with no allocation one core and no GPU."""
    own, is_unified = _cgroups_of("self"), (_CGROUPS / "cgroup.controllers").exists()
    for controllers, path in _cgroups_of("1").items():
        limits = _LIMITING.intersection(controllers.split(",")) if controllers else is_unified
        if limits and own.get(controllers) != path:
            yield _CGROUPS / controllers / path.lstrip("/") / "cgroup.procs"


def _start(arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
    """We ourselves stay in the step, so that Slurm can still end the test by ending us."""
    cgroups = list(_unlimited_cgroups())

    def take_the_node() -> None:
        die_with_parent()
        for each in cgroups:
            each.write_text("0")
        os.sched_setaffinity(0, range(os.cpu_count() or 1))

    try:
        return subprocess.Popen(
            [*commands.GPUHEALTH, *arguments], env=commands.environment(), preexec_fn=take_the_node
        )
    except subprocess.SubprocessError:
        places = " and ".join(map(str, cgroups))
        raise CannotRunError(f"The test cannot be given the node's GPUs through {places}.") from None


def _supervise(arguments: Sequence[str], watch: Watch) -> int:
    process = _start(arguments)
    with contextlib.suppress(Stopped), stoppable(None):
        while process.poll() is None and not watch.job_has_come():
            time.sleep(_POLL_SECONDS)
    process.terminate()
    return process.wait()


def run(config: Config, arguments: Sequence[str]) -> int:
    """On the node. It waits for a repair or a test of the node's own, and gives way to any job."""
    controller = cluster.connect(config)
    with notes.lock("work", config.fleet.start_timeout) as has_turn:
        if not has_turn:
            raise CannotRunError("The node is still being repaired or tested.")
        watch = Watch()
        try:
            is_out, jobs = controller.node().is_out, controller.jobs()
        except ControllerError as error:
            raise CannotRunError(f"The node is not known to be free, since {error}.") from None
        if not is_out:
            print(IN_SERVICE, flush=True)
            raise CannotRunError("The node has returned to service.")
        if (bulletin.read() or {}).get("released"):
            raise CannotRunError("Its agent has let go of the GPUs, so someone is at work on them.")
        with watch.keeping_jobs_waiting() as may_begin:
            if jobs or not may_begin:
                raise CannotRunError("The node has a job.")
            print(STARTED + controller.site.node, flush=True)
            return _supervise(arguments, watch)
