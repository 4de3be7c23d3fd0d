"""Runs tasks as exclusive Slurm jobs, a bounded number at once, and gives up on those that cannot run.

A drained node's part of a task runs beside the job, with no allocation.
"""

import contextlib
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gpuhealth.core import hostlist
from gpuhealth.core.config import Config
from gpuhealth.fleet import cluster, unallocated
from gpuhealth.fleet.run_files import Request
from gpuhealth.fleet.srun import Srun
from gpuhealth.fleet.tasks import Job, Outcome, Task
from gpuhealth.reports.wording import duration
from gpuhealth.slurm.controller import Controller, ControllerError

_TICK_SECONDS = 0.1
_LONGEST_BETWEEN_LOOKS = 10
_GRACE_SECONDS = 60
_PING_SECONDS = 30


class Scheduler:
    """A context manager, which takes back its jobs."""

    def __init__(self, config: Config, request: Request, progress: Callable[[int, int], None]) -> None:
        """`progress` is given the numbers of tasks that run and that wait."""
        self._config, self._settings = config, config.fleet
        self._controller: Controller = cluster.connect(config)
        self._prefix, self._serial = f"gpuhealth-{request.id}-", 0
        self._partitions = request.partitions and set(request.partitions.split(","))
        self._are_named = request.are_named
        self._progress = progress
        self._nodes = {node.name: node for node in self._controller.nodes()}
        self._began = time.monotonic()
        self._waiting: list[Task] = []
        self._jobs: list[Job] = []
        self._between_looks = min(
            _LONGEST_BETWEEN_LOOKS, config.fleet.wait / 4, config.fleet.start_timeout / 4
        )

    def __enter__(self) -> "Scheduler":
        self._cancel_all()  # those of a run that was killed
        return self

    def __exit__(self, *_: object) -> None:
        sruns = [srun for job in self._jobs for srun in job.sruns]
        for srun in sruns:
            srun.ask_to_stop()
        if self._jobs:
            self._cancel_all()
        for srun in sruns:
            srun.close()

    def _queue(self) -> dict[str, list[str]]:
        """Each of our jobs' id, state and nodes, by name."""
        text = self._controller.run("squeue", "--all", "--noheader", f"--user={os.getuid()}", "-o%j|%A|%T|%N")
        rows = (line.split("|") for line in text.splitlines() if line.startswith(self._prefix))
        return {row[0]: row[1:] for row in rows if len(row) == 4}

    def _cancel_all(self) -> None:
        with contextlib.suppress(ControllerError):
            if ids := [id for id, _, _ in self._queue().values()]:
                self._controller.run("scancel", *ids)

    def _end(self, job: Job) -> None:
        if not all(srun.has_ended for srun in job.sruns):
            with contextlib.suppress(ControllerError):
                self._controller.run("scancel", f"--user={os.getuid()}", f"--name={job.name}")
        for srun in job.sruns:
            srun.close()
        self._jobs.remove(job)

    def _take_back(self, job: Job) -> None:
        self._end(job)
        self._waiting += job.tasks

    def _partitions_of(self, task: Task) -> list[str]:
        common = set.intersection(*(set(self._nodes[name].partitions) for name in task.nodes))
        return sorted(common & (self._partitions or common))

    @property
    def _has_had_time(self) -> bool:
        """A node that was just resumed counts as not responding until it has answered a ping."""
        return time.monotonic() - self._began > min(_PING_SECONDS, self._settings.start_timeout)

    def _obstacle(self, task: Task) -> Outcome | None:
        for name in task.nodes:
            if not (node := self._nodes.get(name)):
                return Outcome(task, (), f"Slurm no longer knows {name}", [name])
            advice = unallocated.obstacle(node, self._are_named) if node.is_out else ""
            if advice or (not node.is_out and cluster.is_dead(node) and self._has_had_time):
                why = f"Slurm has it as {cluster.state_of(node)}" + f": {node.reason}" * bool(node.reason)
                return Outcome(task, (), why + f". {advice}" * bool(advice), [name])
        return None if self._partitions_of(task) else Outcome(task, (), "no partition holds it", task.nodes)

    def _is_free(self, task: Task) -> bool:
        return all(name in self._nodes and cluster.is_free(self._nodes[name]) for name in task.nodes)

    def _drained(self, task: Task) -> tuple[str, ...]:
        return tuple(name for name in task.nodes if name in self._nodes and self._nodes[name].is_out)

    def _submit(self, tasks: list[Task]) -> None:
        self._serial += 1
        job = Job(f"{self._prefix}{self._serial}", tasks, self._drained(tasks[0]))
        if job.drained == tasks[0].nodes:
            self._start_on_drained(job)
        else:
            self._ask_for_nodes(job)
        self._jobs.append(job)

    def _start_on_drained(self, job: Job) -> None:
        [task], count = job.tasks, len(job.drained)
        options = ["--no-allocate", f"--nodelist={','.join(job.drained)}", f"--ntasks={count}"]
        options += [f"--job-name={job.name}", "--kill-on-bad-exit=1"]
        arguments = ("fleet", "unallocated", "--") * task.loads + task.arguments
        job.sruns.append(
            Srun(self._controller, self._config, options, arguments, announces_itself=task.loads)
        )
        job.given_at = job.given_at or time.monotonic()

    def _ask_for_nodes(self, job: Job) -> None:
        tasks, first = job.tasks, job.tasks[0]
        wanted = {name for task in tasks for name in task.nodes} - {*job.drained}
        count, gpus = len(first.nodes) - len(job.drained), min(self._nodes[each].gpus for each in wanted)
        # No count of tasks: with one, --exclusive holds each task to a single CPU.
        options = [f"--job-name={job.name}", f"--nodes={count}", "--exclusive", "--mem=0"]
        options += [f"--time={math.ceil((first.seconds + _GRACE_SECONDS) / 60)}", "--kill-on-bad-exit=1"]
        options += [
            f"--partition={','.join(self._partitions_of(first))}",
            *[f"--gres=gpu:{gpus}"] * (gpus > 0),
        ]
        if len(tasks) == 1:
            options.append(f"--nodelist={hostlist.fold(wanted)}")
        elif others := self._nodes.keys() - wanted:
            options.append(f"--exclude={hostlist.fold(others)}")
        options += self._settings.srun_options
        job.sruns.append(Srun(self._controller, self._config, options, first.arguments))

    def _fill_slots(self) -> None:
        """A job asks for any one node of its share, so that no node's turn waits behind a long job."""
        if not (slots := self._settings.parallel - len(self._jobs)):
            return
        taken = {name for job in self._jobs for task in job.tasks for name in task.nodes}
        alike: dict[object, list[Task]] = defaultdict(list)
        for task in sorted(self._waiting, key=lambda each: not self._is_free(each)):
            drained = self._drained(task)
            if not self._is_free(replace(task, nodes=drained)):  # Slurm would not make it wait
                continue
            if task.alone or drained or len(task.nodes) > 1:
                alike[task].append(task)
            else:
                node = self._nodes[task.nodes[0]]
                alike[task.arguments, node.gpus, node.partitions].append(task)
        count, submitted = sum(map(len, alike.values())), set[Task]()
        for tasks in alike.values():
            shares = min(slots, len(tasks), math.ceil(slots * len(tasks) / count))
            for share in (tasks[start::shares] for start in range(shares)):
                if taken.isdisjoint(share[0].nodes):
                    self._submit(share)
                    taken.update(share[0].nodes)
                    submitted.update(share)
                    slots -= 1
            count -= len(tasks)
        self._waiting = [task for task in self._waiting if task not in submitted]

    def _look(self) -> None:
        """A controller that is away for a while changes nothing: our own deadlines hold."""
        with contextlib.suppress(ControllerError):
            self._nodes = {node.name: node for node in self._controller.nodes()}
            queue = self._queue()
            for job in self._jobs:
                _, state, nodes = queue.get(job.name, ("", "", ""))
                job.is_queued = state == "PENDING"
                if state == "RUNNING" and job.given_at is None:
                    job.nodes, job.given_at = hostlist.expand(nodes), time.monotonic()
        stuck = [x for x in self._jobs if x.is_queued and not x.started_on and not x.has_ended]
        taken = {name for job in self._jobs for task in job.tasks for name in task.nodes}
        ready = sum(self._is_free(task) and taken.isdisjoint(task.nodes) for task in self._waiting)
        for job in stuck:
            if all(self._obstacle(x) or self._drained(x) != job.drained for x in job.tasks):
                self._take_back(job)
            elif ready and not any(map(self._is_free, job.tasks)):  # its slot is better used
                self._take_back(job)
                ready -= 1

    def _overdue(self, job: Job, now: float) -> str:
        if job.began_at is not None:
            limit = job.tasks[0].seconds + _GRACE_SECONDS
            return f"its job gave no result within {duration(limit)}" * (now > job.began_at + limit)
        limit = self._settings.start_timeout
        is_late = job.given_at is not None and now > job.given_at + limit
        return f"its job did not begin within {duration(limit)} of having the node" * is_late

    def _tend(self, job: Job) -> Iterator[Outcome]:
        has_ended, now = job.has_ended, time.monotonic()
        for srun in job.sruns:
            srun.new_lines()
        if job.started_on and job.given_at is None:  # the controller may be away
            job.given_at = now
        if len(job.started_on) >= len(job.tasks[0].nodes):
            job.began_at = job.began_at or now
            job.relay()
        elif job.drained and len(job.sruns) == 1 and {*job.started_on} - {*job.drained} and not has_ended:
            self._start_on_drained(job)  # now that its partner is there
        if not (complaint := job.complaint() if has_ended else self._overdue(job, now)):
            return
        self._end(job)
        if unallocated.IN_SERVICE in job.lines:
            self._waiting += job.tasks
            self._look()
        elif task := job.task:
            self._waiting += [each for each in job.tasks if each is not task]
            yield Outcome(task, job.lines, complaint, sorted({*task.nodes} - {*job.started_on}))
        else:  # which node let it down is not known, so each is asked for by name
            self._waiting += [replace(each, alone=True) for each in job.tasks]

    def _drop_hopeless(self) -> Iterator[Outcome]:
        obstacles = [self._obstacle(task) for task in self._waiting]
        self._waiting = [task for task, why in zip(self._waiting, obstacles, strict=True) if not why]
        yield from filter(None, obstacles)

    def _give_up(self) -> Iterator[Outcome]:
        for job in list(self._jobs):
            self._take_back(job)
        late, self._waiting = self._waiting, []
        for task in late:
            busy = [name for name in task.nodes if not self._is_free(replace(task, nodes=(name,)))]
            why = f"Slurm did not start its job within {duration(self._settings.wait)} (--wait)"
            yield self._obstacle(task) or Outcome(task, (), why, busy or task.nodes)

    def run(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        """One outcome for each task."""
        self._waiting, active_at, looked_at, is_news = list(tasks), time.monotonic(), -math.inf, True
        while self._waiting or self._jobs:
            for job in (each for each in list(self._jobs) if each in self._jobs):
                for outcome in self._tend(job):
                    active_at = time.monotonic()
                    yield outcome
                is_news |= job not in self._jobs
            if time.monotonic() - looked_at >= self._between_looks:
                self._look()
                looked_at, is_news = time.monotonic(), True
            if is_news:
                yield from self._drop_hopeless()
                self._fill_slots()
            running = sum(job.given_at is not None for job in self._jobs)
            self._progress(running, len(self._waiting) + sum(len(job.tasks) for job in self._jobs) - running)
            if running:
                active_at = time.monotonic()
            elif time.monotonic() - active_at > self._settings.wait:
                yield from self._give_up()
            is_news = False
            time.sleep(_TICK_SECONDS)
