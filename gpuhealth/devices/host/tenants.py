"""Whether each process on a GPU still has a reason to be there."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

from gpuhealth.core.readings import Reading, unsupported
from gpuhealth.devices.host import files
from gpuhealth.devices.host.jobs import job_of
from gpuhealth.devices.host.processes import every_pid, services_named, status_of

Standing = Literal["job", "service", "stray", "ended", "unkillable"]

_DAEMONS = ("nvidia-cuda-mps", "nvidia-persiste", "nv-hostengine", "Xorg", "gpuhealth")
_STEP_TITLE = re.compile(r"slurmstepd: \[([0-9]+)\.")


class Tenant(NamedTuple):
    standing: Standing
    started: str = ""  # tells it from an earlier process with its pid
    job: str = ""
    uid: int = 0


class Tenants(NamedTuple):
    by_pid: Mapping[int, Tenant]
    step_daemons: tuple[int, ...] = ()  # kept so that the next read need not search for them


def _schedulers(root: str) -> set[str]:
    """Those that keep their jobs in cgroups here."""
    slices = (f"/{name}" for name in files.names(f"{root}/sys/fs/cgroup") if name.endswith(".slice"))
    places = ("", "/freezer", *slices)  # CgroupSlice in cgroup.conf can name any
    groups = [name for place in places for name in files.names(f"{root}/sys/fs/cgroup{place}")]
    signs = {"slurm": r"slurm(_[^.]+)?|(.+_)?slurmstepd\.scope", "kubernetes": r"kubepods(\.slice)?"}
    return {name for name, sign in signs.items() if any(re.fullmatch(sign, group) for group in groups)}


def _running_jobs(root: str, among: Iterable[int]) -> dict[str, int]:
    """A job runs while it has a slurmstepd, which is in its cgroup under v2 and is named for it always."""
    jobs = {}
    for pid in services_named("slurmstepd", among):
        jobs[job_of(files.text(f"{root}/proc/{pid}/cgroup"))[1]] = pid
        if title := _STEP_TITLE.match(files.text(f"{root}/proc/{pid}/cmdline")):
            jobs[title[1]] = pid
    return jobs


def parse_start(stat: str) -> str:
    """The name before it may hold spaces and brackets."""
    fields = stat.rpartition(")")[2].split()
    return fields[19][:20] if len(fields) > 19 else ""


def _is_helper(directory: str) -> bool:
    """By name, which is enough: a user who takes one only escapes a warning."""
    named = files.text(f"{directory}/comm").startswith(_DAEMONS)
    return named or "gpuhealth" in files.text(f"{directory}/cmdline")


def read_tenants(pids: Collection[int], earlier: Tenants | None = None) -> Reading[Tenants]:
    root = files.root()
    if not (schedulers := _schedulers(root)):
        return unsupported("no scheduler keeps jobs in cgroups on this node")
    cgroups = {pid: files.text(f"{root}/proc/{pid}/cgroup") for pid in pids}
    owners = {pid: job_of(text)[:2] for pid, text in cgroups.items() if text}
    jobs = {job for scheduler, job in owners.values() if scheduler == "slurm" and scheduler in schedulers}
    running = _running_jobs(root, earlier.step_daemons if earlier else ())
    if jobs - running.keys():
        running = _running_jobs(root, every_pid())
    tenants = {}
    for pid, (_, job) in owners.items():
        if not (status := status_of(pid)):
            continue
        standing: Standing
        if job in jobs:
            standing = "job" if job in running else "ended"
        elif not job and status.is_service and "/user.slice" not in cgroups[pid]:
            standing = "service"
        elif status.killed:
            standing = "unkillable"
        elif job or "/slurmd.service" in cgroups[pid]:
            standing = "job"
        else:
            standing = "service" if _is_helper(f"{root}/proc/{pid}") else "stray"
        tenants[pid] = Tenant(standing, parse_start(files.text(f"{root}/proc/{pid}/stat")), job, status.uid)
    return Tenants(tenants, tuple(running[job] for job in jobs & running.keys()))
