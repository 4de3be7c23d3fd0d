"""The simulated host beside its GPUs: processes with their cgroups, ports, memory and file systems."""

import contextlib
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuhealth.simulator import tree
from gpuhealth.simulator.entries import Entry, Files
from gpuhealth.simulator.faults import Fault
from gpuhealth.simulator.host_faults import HostFaults
from gpuhealth.simulator.host_ports import GIGABITS, port_files
from gpuhealth.simulator.host_system import system_files
from gpuhealth.simulator.node import Backend

_WORDS_A_SECOND = GIGABITS * 1e9 / 32  # the counters count words of four bytes
_FIRST_WORDS = 72 * 500  # the subnet manager's packets
_FIRST_STEP_DAEMON_PID = 5_000_000  # above every other


@dataclass(frozen=True)
class HostProcess:
    job: int  # 0: none
    uid: int
    cgroup_version: str
    job_has_ended: bool = False
    killed: bool = False

    def cgroups(self) -> str:
        if not self.job:
            return f"0::/user.slice/user-{self.uid}.slice/session-4.scope\n"
        if self.cgroup_version == "v2":
            return f"0::/system.slice/slurmstepd.scope/job_{self.job}/step_0/user/task_0\n"
        step = f"/slurm/uid_{self.uid}/job_{self.job}/step_0"
        return f"12:pids:/system.slice/slurmd.service\n7:devices:{step}/task_0\n4:freezer:{step}\n"

    def files(self) -> dict[str, str]:
        status = "Uid:" + f"\t{self.uid}" * 4 + f"\nShdPnd:\t{self.killed << 8:016x}\n"
        return {"comm": "python\n", "cgroup": self.cgroups(), "status": status}


def _step_daemon(job: int) -> dict[str, str]:
    return {"comm": "slurmstepd\n", "cmdline": f"slurmstepd: [{job}.0]\0", "status": "Uid:\t0\t0\t0\t0\n"}


class _NewFiles(Files):
    """Nobody reads the tree while it is first laid out, so its files need not be renamed into place."""

    is_first = True

    def _change(self, path: Path, old: Entry | None, new: Entry | None) -> None:
        if self.is_first and isinstance(new, str):
            with contextlib.suppress(FileNotFoundError):  # the first file in its directory
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
                os.write(descriptor, new.encode())
                os.close(descriptor)
                return
        super()._change(path, old, new)


class Host:
    def __init__(self, root: Path, backend: Backend) -> None:
        self._root = root
        self._backend = backend
        self._files = _NewFiles(root)
        self._faults = HostFaults()
        self._processes: Mapping[int, HostProcess] = {}
        self._process_files: Mapping[int, Mapping[str, str]] = {}
        self._seconds = 0.0
        self._words = self._words_shown = float(_FIRST_WORDS)

    def show_processes(self, processes: Mapping[int, HostProcess]) -> None:
        if processes == self._processes:
            return
        jobs = {each.job for each in processes.values() if each.job and not each.job_has_ended}
        # A job's daemon comes first, so that the job never seems to have ended.
        files = {_FIRST_STEP_DAEMON_PID + job: _step_daemon(job) for job in jobs}
        files |= {pid: process.files() for pid, process in processes.items()}
        for pid, own in files.items():
            for name, text in own.items() if self._process_files.get(pid) != own else ():
                tree.write(self._root / f"proc/{pid}/{name}", text)
        for pid in sorted(self._process_files.keys() - files.keys()):
            shutil.rmtree(self._root / f"proc/{pid}")
        self._processes, self._process_files = processes, files

    def show(self, faults: Sequence[Fault], traffic: float, seconds: float) -> None:
        """`traffic` is a share of each compute port's rate."""
        self._seconds += seconds
        self._words += traffic * seconds * _WORDS_A_SECOND
        changed = self._faults.advance(faults, self._seconds)
        if changed or self._files.is_first or self._words - self._words_shown > _WORDS_A_SECOND / 4:
            self._words_shown = self._words
            ports = port_files(self._backend, self._faults, round(self._words))
            self._files.show(system_files(self._backend, self._faults) | ports)
            self._files.is_first = False
