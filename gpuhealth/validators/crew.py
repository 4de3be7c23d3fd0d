"""The parent's side of the workers: starts them, hands out jobs and gives up on the silent."""

import os
import time
from collections.abc import Iterable, Sequence
from functools import partial

import gpuhealth.compute.one_thread  # noqa: F401
from gpuhealth.compute.loaded import LoadedLibrary
from gpuhealth.compute.runtime import VISIBLE_DEVICES
from gpuhealth.core.child import Child, Ended, receive_any, stop
from gpuhealth.core.config import Config
from gpuhealth.validators import failures
from gpuhealth.validators.failures import Failure
from gpuhealth.validators.parameters import Parameters
from gpuhealth.validators.session import Subject
from gpuhealth.validators.worker import Done, Job, serve

Team = tuple[Subject, ...]  # the subjects of one worker

_SELECTORS = (*VISIBLE_DEVICES.values(), "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_EXIT_SECONDS = 10  # a driver takes a while to take back a large memory
_CLEAN_UP_SECONDS = 5  # for a worker to end the user's program and remove its output


def environment_for(team: Sequence[Subject]) -> dict[str, str]:
    """Ours, but showing these subjects alone."""
    environment = {name: value for name, value in os.environ.items() if name not in _SELECTORS}
    environment[VISIBLE_DEVICES[team[0].gpu.vendor]] = ",".join(subject.runtime_id for subject in team)
    return environment


class Crew:
    def __init__(self, config: Config, parameters: Parameters, subjects: int) -> None:
        self._config = config
        self._parameters = parameters
        self._subjects = subjects
        self._workers: dict[Team, Child] = {}
        self._deadlines: dict[Team, float] = {}  # of those that are working
        self._grace = 0.0
        self.libraries: list[LoadedLibrary] = []  # that any worker has loaded

    @property
    def working(self) -> list[Team]:
        return list(self._deadlines)

    def workers_on(self, gpu: int) -> int:
        return sum(subject.gpu.index == gpu for team in self._workers for subject in team)

    def assign(self, test: str, team: Team, command: Sequence[str] = (), earlier_error: str = "") -> None:
        if team not in self._workers:
            # A GPU in exclusive mode takes one process at a time.
            self.dismiss(other for other in self._workers if set(other) & set(team))
            # Forked, to spare each its own imports. That is safe because we never load a GPU library.
            self._workers[team] = Child(partial(serve, environment_for(team)))
        self._grace = _CLEAN_UP_SECONDS if command else 0
        self._workers[team].send(
            Job(test, team, self._parameters, self._config, self._subjects, command, earlier_error)
        )
        self._deadlines[team] = time.monotonic() + self._config.timeouts.worker

    def poll(self, seconds: float) -> tuple[Team, Done | Failure] | None:
        """The next outcome, if one comes in time."""
        teams = {self._workers[team]: team for team in self._deadlines}
        limit = self._config.timeouts.worker
        if arrived := receive_any(teams, seconds):
            team, message = teams[arrived[0]], arrived[1]
            self._deadlines[team] = time.monotonic() + limit
            if isinstance(message, LoadedLibrary) and message not in self.libraries:
                self.libraries.append(message)
            if isinstance(message, Done):
                del self._deadlines[team]
                return team, message
            if isinstance(message, Failure | Ended):
                self.dismiss([team], wait=1)
                return team, failures.from_end(message) if isinstance(message, Ended) else message
        for team, deadline in self._deadlines.items():
            # Asked once more: if we were suspended ourselves, its word is waiting for us.
            if time.monotonic() > deadline and not self._workers[team].has_news:
                self.dismiss([team], wait=1)
                return team, Failure(
                    "test.hang", f"the worker was stuck in the GPU's driver or a library for {limit:g} s"
                )
        return None

    def dismiss(self, teams: Iterable[Team] | None = None, wait: float = _EXIT_SECONDS) -> None:
        """End these workers, or all of them."""
        leaving = list(self._workers if teams is None else teams)
        for team in leaving:
            self._deadlines.pop(team, None)
        stop([self._workers.pop(team) for team in leaving], wait, self._grace)
