"""Takes users' requests to test a GPU. Of a request, only a GPU's address and a test's name are believed."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuhealth.core.findings import Finding
from gpuhealth.exporters.state import NodeState
from gpuhealth.exporters.web import Response
from gpuhealth.slurm import calls
from gpuhealth.validators import requested_tests
from gpuhealth.validators.ledger import Ledger

PATH = "/v1/tests/"  # and then ADDRESS/TEST
MOST_A_DAY = 4  # for each user
_DAY_SECONDS = 86400
_PUBLISH_SECONDS = 15  # within which a request is among the node's findings


@dataclass(frozen=True)
class Request:
    finding: Finding
    uid: int
    time: float


def _reply(status: int, problem: str = "") -> Response:
    """`problem` is why no test will follow."""
    return Response(status, "application/json", json.dumps({"problem": problem or None}).encode())


def _is_alike(one: Finding, other: Finding) -> bool:
    return (one.id, one.pci, one.retest) == (other.id, other.pci, other.retest)


class RequestQueue:
    """answer() is for the server's thread, and enter() for the sampling thread, which owns the ledger."""

    def __init__(
        self, ledger: Ledger, state: Callable[[], NodeState], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._ledger, self._state, self._clock = ledger, state, clock
        self._lock = threading.Lock()
        self._accepted: list[Request] = []  # in the last day
        self._waiting: deque[Request] = deque()

    def _admit(self, found: Finding, uid: int) -> bool:
        now = self._clock()
        self._accepted = [each for each in self._accepted if now - each.time < _DAY_SECONDS]
        recent = (each for each in self._accepted if now - each.time < _PUBLISH_SECONDS)
        if any(_is_alike(found, each.finding) for each in (*recent, *tuple(self._waiting))):
            return True
        if sum(each.uid == uid for each in self._accepted) >= MOST_A_DAY:
            return False
        self._accepted.append(Request(found, uid, now))
        self._waiting.append(self._accepted[-1])
        return True

    def answer(self, path: str, uid: int) -> Response:
        """202 until the hooks can see the request, and then 200. To ask again changes nothing."""
        state, (pci, _, test) = self._state(), path.removeprefix(PATH).partition("/")
        if not path.startswith(PATH) or test not in requested_tests.REQUESTABLE:
            return _reply(404, "the agent knows no such test")
        if (gpu := next((each for each in state.gpus if each.pci == pci), None)) is None:
            return _reply(404, "the agent is not watching this GPU now")
        failures = [each for each in state.findings if each.drain]
        if any(each.bears_on(gpu.index) for each in failures):
            return _reply(409, "a failure of this GPU is on record already")
        found = requested_tests.warning(gpu, test)
        if self._ledger.policy.mode(found.id) == "off" or self._ledger.silence_for(found):
            return _reply(403, f"this site has switched {found.id} off")
        is_open = any(_is_alike(found, each) for each in state.findings)
        with self._lock:
            if not is_open and not self._admit(found, uid):
                return _reply(429, f"the agent takes {MOST_A_DAY} requests a day from each user")
        problem = ""
        if not calls.can_be_run():
            problem = "the agent has put a warning on record, but no Slurm hook of ours is here to run a test"
        elif failures:
            problem = "the agent has put a warning on record, but tests nothing while the node has a failure"
        return _reply(200 if is_open else 202, problem)

    def enter(self) -> Iterator[Request]:
        """Puts those that wait into the ledger."""
        while self._waiting:
            with self._lock:
                request = self._waiting.popleft()
            self._ledger.add(requested_tests.SOURCE, [request.finding])
            yield request
