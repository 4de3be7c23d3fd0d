"""Follows each job from its start to its stored summary."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from gpuhealth.agent.job import Floor, Job
from gpuhealth.agent.job_hooks import Hooks
from gpuhealth.agent.job_keeper import JobKeeper, Stored
from gpuhealth.core.child import Undead
from gpuhealth.core.config import Config
from gpuhealth.devices.skus import SkuTable
from gpuhealth.exporters.state import NodeState, Use
from gpuhealth.store import job_files
from gpuhealth.store.allocations import Allocation
from gpuhealth.store.job_summary import Run
from gpuhealth.validators import job_faults, plan
from gpuhealth.validators.ledger import Ledger

QUIET_SECONDS = 180  # without a process, after which a job that no hook told of has ended
LINGER_SECONDS = 90  # after its end, since the finding that explains it may open later
_SAMPLES_BETWEEN_REVIEWS = 5
_MOST_JOBS = 512


class Jobs:
    def __init__(self, config: Config, skus: SkuTable, ledger: Ledger, undead: Undead) -> None:
        self.runs: Mapping[str, list[Run]] = {}  # copies, for other threads
        self.keeper = JobKeeper(config.timeouts.store, undead)
        self._ledger = ledger
        self._hooks = Hooks()
        self._jobs: list[Job] = []
        self._latest: dict[str, Job] = {}  # the last run of each
        self._over: set[str] = set()  # jobs that have ended and left processes behind
        self._state = NodeState("")
        self._sampled_at = 0.0
        self._samples = 0
        self._has_news = False
        self.configure(config, skus)

    def configure(self, config: Config, skus: SkuTable) -> None:
        self._skus = skus
        self._off: Collection[str] = plan.choose("1", plan.parameters(config)).switched_off()
        self._longest_step = max(5.0, 3 * config.agent.interval)

    def _add(self, run: Run) -> Job:
        job = self._latest[run.job] = Job(run)
        self._jobs.append(job)
        self._has_news = True
        return job

    def _blank(self, job: str, now: float) -> Run:
        return Run(job, self._state.host, self._ledger.boot, self._state.simulated, now, now)

    def _end(self, job: Job) -> None:
        """For a job of which no epilog has told."""
        run = job.run
        if run.ended is None:
            seen = run.started_by != "prolog" and not job.slipped_away
            run.ended_by = "reboot" if run.boot != self._ledger.boot else "process" if seen else "lost"
            run.ended, job.urgent, self._has_news = run.updated, True, True

    def _follow_hook(self, allocation: Allocation, now: float) -> None:
        run, job = self._blank(allocation.job, now), self._latest.get(allocation.job)
        run.follow(allocation)
        if job and job.run.is_continued_by(run):
            job.run.ended, job.run.ended_by, job.ended_at = None, "", None
            job.run.follow(allocation)
        else:
            if job:
                self._end(job)
            job = self._add(run)
        job.allocation, job.urgent, self._has_news = allocation, True, True
        self._over.discard(allocation.job)

    def _continue(self, stored: Stored) -> None:
        for id, runs in stored.items():
            if id not in self._latest and runs and runs[-1].ended is None:
                job = self._add(runs[-1])
                job.earlier, job.slipped_away = runs[:-1], job.run.log_read_until < job.run.updated + 5
        for job in [each for each in self._jobs if each.earlier is None and each.run.job in stored]:
            job.earlier, self._has_news = list(stored[job.run.job]), True
            last = job.earlier[-1] if job.earlier else None
            if last and last.is_continued_by(job.run):
                job.absorb(job.earlier.pop())
            elif last and job.allocation is None and (last.ended_by, last.boot) == ("epilog", job.run.boot):
                self._over.add(last.job)
                self._forget(job)

    def _forget(self, job: Job) -> None:
        self._jobs.remove(job)
        if self._latest.get(job.run.job) is job:
            del self._latest[job.run.job]
        self._has_news = True

    def _job_of(self, use: Use, pci: str, now: float) -> Job | None:
        owner = use.owner
        if owner.scheduler != "kubernetes" and not owner.job.isdigit():
            # Slurm may name its cgroups by SLUID, or make none.
            holders = [x for x in self._jobs if x.run.ended is None and pci in (x.run.allocated or ())]
            if len(holders) == 1 and owner.user in (holders[0].run.user, _uid(holders[0])):
                return holders[0]
        if not owner.scheduler or owner.job in self._over:
            return None
        job = self._latest.get(owner.job)
        if job and job.run.boot != self._ledger.boot:  # it was requeued
            self._end(job)
            job = None
        if job is None and job_files.is_id(owner.job) and len(self._jobs) < _MOST_JOBS:
            job = self._add(self._blank(owner.job, now))
            job.run.user, job.run.started_by = owner.user, "process"
        elif job and job.run.ended is not None:
            if job.run.ended_by == "epilog" or job.run.started_by == "prolog":
                return None
            job.run.ended, job.run.ended_by, job.ended_at, job.urgent = None, "", None, True
        return job

    def _measure(self, state: NodeState, now: float, seconds: float) -> None:
        by_gpu: dict[str, list[tuple[Job | None, Use]]] = defaultdict(list)
        by_job: dict[Job | None, list[tuple[str, Use]]] = defaultdict(list)
        for use in state.uses:
            if pci := state.addresses.get(use.gpu):
                job = self._job_of(use, pci, now)
                by_gpu[pci].append((job, use))
                by_job[job].append((pci, use))
        floor = Floor({gpu.pci: gpu for gpu in state.gpus}, by_gpu, self._skus, now, seconds)
        for job in (each for each in self._jobs if each.run.ended is None):
            hooked = job.run.started_by == "prolog"
            if job.run.boot != self._ledger.boot or (hooked and job.run.job not in self._hooks):
                self._end(job)
                continue
            job.take(floor, by_job[job])
            if now - job.run.updated >= QUIET_SECONDS:
                self._end(job)

    def _neighbours(self, job: Job, now: float) -> job_faults.Neighbours:
        state, own = self._state, set(job.run.pids)
        strangers = [use for use in state.uses if own.isdisjoint(use.pids)]
        others = [each for each in self._jobs if each is not job]
        pids = {pid for use in strangers for pid in use.pids} | {x for y in others for x in y.run.pids}
        addresses = {state.addresses.get(use.gpu, "") for use in strangers}
        for other in others:
            if other.run.end >= max(job.run.started, min(now, job.run.end) - self._longest_step):
                addresses |= other.addresses
        return job_faults.Neighbours(pids, addresses)

    def _review(self, now: float) -> None:
        state = self._state
        reads_log = state.settled and any(x.name == "kernel_log" and not x.problem for x in state.sources)
        since = min((job.run.started for job in self._jobs), default=None)
        found = [] if since is None else job_faults.suspects(self._ledger, self._off, since)
        of_jobs = any(each.finding.blame == "application" for each in found)
        for job in list(self._jobs):
            run = job.run
            neighbours = self._neighbours(job, now) if of_jobs else job_faults.Neighbours()
            job.urgent |= job_faults.review(run, found, neighbours)
            if reads_log and run.boot == self._ledger.boot:
                run.log_read_until = now
            if run.ended is not None:
                job.ended_at = job.ended_at or state.monotonic
                is_stored = job.stored_at > job.ended_at and not (job.urgent or job in self.keeper.writing)
                if is_stored and state.monotonic > job.ended_at + LINGER_SECONDS:
                    self._forget(job)
        self._over &= {use.owner.job for use in state.uses}
        self.runs = {id: job_files.with_run(x.earlier or [], x.run.copy()) for id, x in self._latest.items()}
        self._samples, self._has_news = 0, False

    def take(self, state: NodeState) -> None:
        """Never waits."""
        before, self._state, now = self._state, state, self._ledger.clock()
        seconds, self._sampled_at = state.monotonic - before.monotonic, now
        for allocation in self._hooks.news(_MOST_JOBS - len(self._jobs)):
            self._follow_hook(allocation, now)
        self._continue(self.keeper.collect(state.monotonic))
        if self._jobs or state.uses:
            self._measure(state, now, seconds if before.host and seconds <= self._longest_step else 0.0)
        self._samples += 1
        # A record names only its last repeat's process, so each change is looked at.
        changed = state.findings != before.findings or state.silenced != before.silenced
        if self._has_news or changed or self._samples >= _SAMPLES_BETWEEN_REVIEWS:
            self._review(now)
        self.keeper.send(self._jobs, state.monotonic)

    def store(self) -> None:
        """Waits, and after one missed deadline no longer."""
        now = self._state.monotonic
        for _ in ("read", "write"):
            self._continue(self.keeper.collect(now, wait=True))
            if not self._jobs:
                return
            self._review(self._sampled_at)
            self.keeper.send(self._jobs, now, everything=True)
        self.keeper.collect(now, wait=True)


def _uid(job: Job) -> str | None:
    """How a user appears who has no name."""
    return str(job.allocation.uid) if job.allocation else None
