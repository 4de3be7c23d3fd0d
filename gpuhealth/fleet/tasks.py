"""What is to be run on one node or a pair, the job that runs it, and what comes of it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuhealth.fleet.srun import Srun

RELAYED = "gpuhealth-relay "  # a line that one task prints for the others to read


@dataclass(frozen=True)
class Task:
    nodes: tuple[str, ...]
    arguments: tuple[str, ...]
    seconds: float
    alone: bool = False  # it may not share a job's request with others
    loads: bool = True  # it needs the GPUs


@dataclass(frozen=True)
class Outcome:
    task: Task
    lines: Sequence[str] = ()
    complaint: str = ""  # what to say if the lines hold no result
    culprits: Sequence[str] = ()  # the nodes on which it never began


@dataclass(eq=False)
class Job:
    """It runs one of its tasks: that of the first node to become free."""

    name: str
    tasks: list[Task]
    drained: tuple[str, ...]  # the nodes that it runs on with no allocation
    sruns: list[Srun] = field(default_factory=list)  # one for the nodes in service, then one for the drained
    relayed: int = 0
    nodes: list[str] = field(default_factory=list)  # once it has them
    given_at: float | None = None
    began_at: float | None = None
    is_queued: bool = False  # the controller has said so

    @property
    def started_on(self) -> list[str]:
        return [name for srun in self.sruns for name in srun.started_on]

    @property
    def lines(self) -> list[str]:
        return [line for srun in self.sruns for line in srun.lines]

    @property
    def has_ended(self) -> bool:
        return any(srun.has_failed for srun in self.sruns) or all(srun.has_ended for srun in self.sruns)

    def complaint(self) -> str:
        return max(self.sruns, key=lambda srun: srun.has_failed).complaint()

    def relay(self) -> None:
        lines = [line for line in self.lines if line.startswith(RELAYED)]
        for line, srun in itertools.product(lines[self.relayed :], self.sruns):
            srun.tell(line)
        self.relayed = len(lines)

    @property
    def task(self) -> Task | None:
        own = {*self.nodes, *self.started_on}
        return next((x for x in self.tasks if len(self.tasks) == 1 or own.intersection(x.nodes)), None)
