"""Orders to a running agent, over a socket that only its own user can reach."""

import contextlib
import fcntl
import json
import os
import socket
from dataclasses import asdict, dataclass
from pathlib import Path

from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.paths import private_run_directory
from gpuhealth.exporters.local_socket import short_address

SPARE = "spare"  # look again at which jobs have asked for the counters

_ANSWER_SECONDS = 30
_LARGEST_MESSAGE = 4096


@dataclass(frozen=True)
class Order:
    verb: str  # release, pause-profiler, spare, resume
    seconds: float | None = None  # until it is undone by itself
    claimed: bool = False  # it lasts only while its giver holds a claim


def _address() -> contextlib.AbstractContextManager[str]:
    return short_address(private_run_directory() / "agent.sock")


def give(order: Order) -> str:
    """Returns when the agent has carried it out, with what went wrong, if anything."""
    with _address() as address, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as channel:
        channel.settimeout(_ANSWER_SECONDS)
        try:
            channel.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            if order.claimed and os.geteuid() == 0:  # so that a remedy's command works with no agent too
                return ""
            raise CannotRunError(
                "No agent of this user is running. Run this as the agent's user, usually root."
            ) from None
        try:
            channel.send(json.dumps(asdict(order)).encode())
            return str(json.loads(channel.recv(_LARGEST_MESSAGE)))
        except (OSError, ValueError):
            raise CannotRunError("The agent did not answer. See its log.") from None


class Control:
    """The agent's end. Holding it is what makes an agent the only one of its user."""

    def __init__(self) -> None:
        self._lock = (private_run_directory() / "agent.lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CannotRunError(
                "Another agent of this user is running. Stop it, or set GPUHEALTH_RUN_DIR."
            ) from None
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with _address() as address:
            Path(address).unlink(missing_ok=True)
            self.socket.bind(address)
        self.socket.listen()
        self.socket.setblocking(False)

    def take(self) -> tuple[Order, socket.socket] | None:
        try:
            caller = self.socket.accept()[0]
        except OSError:
            return None
        try:
            caller.settimeout(1)
            return Order(**json.loads(caller.recv(_LARGEST_MESSAGE))), caller
        except (OSError, ValueError, TypeError):
            caller.close()
            return None

    @staticmethod
    def answer(caller: socket.socket, problem: str) -> None:
        with caller, contextlib.suppress(OSError):
            caller.send(json.dumps(problem).encode())
