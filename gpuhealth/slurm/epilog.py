"""The epilog: what the job has left on its GPUs, what went wrong while it ran, and its summary."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator, Sequence

from gpuhealth.core import syscalls
from gpuhealth.core.config import Config
from gpuhealth.core.findings import Finding
from gpuhealth.core.paths import is_simulated
from gpuhealth.core.plain import plain
from gpuhealth.core.text import counted
from gpuhealth.devices.host.jobs import owner_of
from gpuhealth.reports.job_line import one_line
from gpuhealth.reports.json_format import finding_entry
from gpuhealth.slurm import assessment, bulletin, commands, idle, notes
from gpuhealth.slurm.assessment import Entry
from gpuhealth.slurm.prolog import whole_gpus
from gpuhealth.slurm.steward import Steward
from gpuhealth.store import allocations
from gpuhealth.validators import occupancy
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.job_record import summarise_without_agent

_POLL_SECONDS = 0.5


def _is_of(job: str, pid: int) -> bool:
    """From 26.05 Slurm names a job's cgroup by its SLUID."""
    owner, names = owner_of(pid), (job, os.environ.get("SLURM_JOB_SLUID"))
    return owner is not None and owner.scheduler == "slurm" and owner.job in names


def _leftovers(job: str, own: Sequence[str], gpus: Sequence[Entry]) -> Iterator[Finding]:
    for gpu in gpus:
        readings = gpu.get("readings", {})
        processes, used = readings.get("processes"), readings.get("memory_used_bytes") or 0
        if pids := [each["pid"] for each in processes or () if _is_of(job, each["pid"])]:
            seen = f"job {job} has left {counted(len(pids), 'process')} on it"
            yield finding("slurm.leftover-process", None, seen, pci=gpu["pci"], job=job, pids=pids[:50])
        elif (
            processes == []
            and gpu["pci"] in whole_gpus(job, own, gpus)
            and occupancy.is_much_memory(
                used, readings.get("memory_total_bytes") or 0, readings.get("memory_is_numa_node")
            )
        ):
            seen = f"{used / 2**30:.1f} GiB of its memory is still taken after job {job}, by no process"
            yield finding(
                "slurm.leftover-memory", None, seen, pci=gpu["pci"], job=job, memory_used_bytes=used
            )


def _kill(job: str, pid: int) -> None:
    with contextlib.suppress(OSError):
        handle = syscalls.open_process(pid)  # first, so that the number cannot pass to another process
        try:
            if _is_of(job, pid):
                syscalls.signal_process(handle, signal.SIGKILL)
                notes.log(f"Killed process {pid}, which job {job} had left on a GPU.")
        finally:
            os.close(handle)


def _read(seconds: float) -> Entry:
    return bulletin.read() or commands.report(["status"], seconds)


def _after_the_grace(steward: Steward, job: str, own: Sequence[str]) -> list[Finding]:
    settings = steward.settings
    deadline, killed = time.monotonic() + settings.leftover_grace, set[int]()
    kills = settings.kill_leftovers and settings.mode == "enforce" and not is_simulated()
    while found := list(_leftovers(job, own, _read(settings.hook_timeout / 3)["gpus"])):
        for pid in {pid for each in found for pid in each.evidence.get("pids", ())} - killed if kills else ():
            _kill(job, pid)
            killed.add(pid)
        if time.monotonic() >= deadline:
            break
        time.sleep(_POLL_SECONDS)
    return found


def run(config: Config, job: str) -> None:
    """Raises CannotRunError."""
    began, steward = time.monotonic(), Steward(config)
    allocation = allocations.read(job)
    allocations.add(job, ended=f"{time.time():.3f}", exit=os.environ.get("SLURM_JOB_EXIT_CODE2", ""))
    try:
        left = _after_the_grace(steward, job, (allocation and allocation.gpus) or ())
        stored = steward.desk.add("epilog", left) if left else []
        for each in stored:
            notes.log(each.summary)
        found = assessment.assess(config.slurm.hook_timeout / 3)
        entries = [plain(finding_entry(each, is_simulated())) for each in stored]
        faults = {each["record"]: each for each in (*found.faults, *entries) if each["drain"]}
        steward.tend(list(faults.values()), job)
        if not faults:
            idle.after_job(steward, job, found, began)
    finally:
        if (bulletin.read() or {"released": True})["released"] and (ended := allocations.read(job)):
            summarise_without_agent(config, ended)
            notes.log(one_line(job) or f"Job {job} has no summary.")
