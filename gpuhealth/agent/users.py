"""Which jobs and users are on each GPU."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuhealth.core.child import Undead
from gpuhealth.core.readings import known
from gpuhealth.devices.errand import Errand
from gpuhealth.devices.host.jobs import Owner, owner_of
from gpuhealth.devices.model import Gpu, Process
from gpuhealth.exporters.state import Use
from gpuhealth.store import allocations

MOST_USES = 32  # on one GPU; the rest are added up under OTHERS
OTHERS = Owner("other", "")
_NOBODY = Owner("", "")
_MOST_PROCESSES = 4096
_REFRESH_SECONDS = 60  # a process can be moved into a job, as pam_slurm_adopt does


def _owners(pids: Sequence[int]) -> dict[int, Owner | None]:
    """A job goes by its number, also where its cgroup has its SLUID."""
    numbers = {each.sluid: each.job for each in allocations.read_all() if each.sluid}
    owners = {pid: owner_of(pid) for pid in pids}
    return {pid: x and replace(x, job=numbers.get(x.job, x.job)) for pid, x in owners.items()}


def uses_of(gpu: Gpu, owners: Mapping[int, Owner | None]) -> list[Use]:
    groups: dict[tuple[Owner, int | None], list[Process]] = defaultdict(list)
    for process in known(gpu.processes) or ():
        places: Sequence[int | None] = (process.partitions if gpu.is_divided else ()) or [None]
        for place in places if process.pid in owners else ():
            key = owners[process.pid] or _NOBODY, place
            groups[key if key in groups or len(groups) < MOST_USES else (OTHERS, None)].append(process)
    uses = []
    for (owner, place), processes in groups.items():
        # A process on several partitions gives one figure for all of them.
        sizes = [
            each.memory_bytes // max(1, len(each.partitions))
            for each in processes
            if each.memory_bytes is not None
        ]
        pids = tuple(each.pid for each in processes)
        uses.append(Use(owner, gpu.index, place, len(pids), sum(sizes) if sizes else None, pids))
    return uses


class Users:
    def __init__(self, timeout: float, undead: Undead) -> None:
        self.errand = Errand("jobs", _owners, timeout, undead)
        self.uses: tuple[Use, ...] = ()
        self._refresh_at = 0.0
        self._basis: tuple[object, ...] = ()

    def update(self, gpus: Sequence[Gpu], now: float) -> None:
        self.errand.collect()
        basis = (self.errand.answer, *(gpu.processes for gpu in gpus))
        if basis == self._basis and now < self._refresh_at:
            return
        self._basis, owners = basis, self.errand.answer or {}
        pids = sorted({each.pid for gpu in gpus for each in known(gpu.processes) or ()})[:_MOST_PROCESSES]
        if now >= self._refresh_at or not (self.errand.state().problem or owners.keys() >= set(pids)):
            self._refresh_at = now + _REFRESH_SECONDS
            if pids:
                self.errand.send(pids)
        self.uses = tuple(use for gpu in gpus for use in uses_of(gpu, owners))
