"""Child processes that can be abandoned.

Vendor code can block for ever or crash, so it runs only here. The parent never waits without a
deadline, a child's output never reaches ours, and a child dies with its parent.
"""

import contextlib
import ctypes
import fcntl
import gc
import os
import pickle
import resource
import select
import signal
import socket
import struct
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from gpuhealth.core import syscalls

_LENGTH = struct.Struct("<Q")
_CHANNEL_FD = 3
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_LIBC = ctypes.CDLL(None)
_OUTPUT_TAIL_BYTES = 2000
_LARGEST_OUTPUT_BYTES = 2**18
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Ended:
    """The last message from every child."""

    status: int | None  # negative: the signal; None: it closed its channel but cannot be reaped
    output: str  # the end of its stdout and stderr

    def __str__(self) -> str:
        if self.status is not None and self.status < 0:
            cause = f"was ended by signal {-self.status} ({signal.strsignal(-self.status)})"
        else:
            cause = "ended" if self.status is None else f"exited with status {self.status}"
        last_line = self.output.strip().rpartition("\n")[2]
        return f"{cause}: {last_line}" if last_line else cause


def _scratch_file() -> int:
    descriptor = syscalls.memory_file("gpuhealth-child-output")
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)  # so that it can be emptied under the child
    return descriptor


def _frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return _LENGTH.pack(len(body)) + body


class Channel:
    """The child's end of the conversation."""

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=_CHANNEL_FD)
        self._socket.set_inheritable(False)
        self._incoming = self._socket.makefile("rb")

    def send(self, message: object) -> None:
        self._socket.sendall(_frame(message))

    def receive(self) -> Any:
        """The parent's next message. Ends the process once the parent has no more to say."""
        header = self._incoming.read(_LENGTH.size)
        if len(header) < _LENGTH.size:
            os._exit(0)
        return pickle.loads(self._incoming.read(_LENGTH.unpack(header)[0]))


class Child:
    """A forked process running `target`, in a process group of its own."""

    def __init__(self, target: Callable[[Channel], object]) -> None:
        self._socket, theirs = socket.socketpair()
        self._output = _scratch_file()
        self._buffer = bytearray()
        self._messages: deque[Any] = deque()
        self._status: int | None = None
        self._closed = False
        parent = os.getpid()
        # Held back until the child has dropped our handlers, which must not run twice.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            self.pid = os.fork()
            if self.pid == 0:
                _become_child(target, parent, theirs.fileno(), self._output)
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @classmethod
    def python(cls, module: str, environment: Mapping[str, str]) -> "Child":
        """A fresh interpreter that runs the module's main(), which gets its end from Channel()."""
        # Our own path replaces the default one, which would begin with the current directory.
        start = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main()"

        def replace_process(_: Channel) -> None:
            os.set_inheritable(_CHANNEL_FD, True)
            os.execve(sys.executable, [sys.executable, "-c", start, *filter(None, sys.path)], environment)

        return cls(replace_process)

    def send(self, message: object) -> None:
        """Send a short request. A child that has died shows as Ended on the next receive."""
        with contextlib.suppress(OSError):
            self._socket.sendall(_frame(message), socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)

    def receive(self, seconds: float) -> Any:
        """The next message, or None if none comes in time."""
        arrived = receive_any([self], seconds)
        return arrived[1] if arrived else None

    @property
    def has_news(self) -> bool:
        return bool(self._messages or (not self._closed and select.select([self._socket], [], [], 0)[0]))

    @property
    def running(self) -> bool:
        """True also after stop() for a process stuck in the kernel, which nothing can end."""
        if self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
        return self._status is None

    def _kill(self) -> None:
        if self._status is None:  # not reaped, so the number is still ours
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
                os.killpg(self.pid, signal.SIGKILL)

    def _reap(self, deadline: float) -> None:
        pause = 0.0005
        while self.running and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(pause * 2, 0.02)

    def _close(self) -> None:
        if not self._closed:
            self._closed = True
            self._socket.close()
            os.close(self._output)

    def _read(self) -> None:
        try:
            data = self._socket.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            self._kill()  # for its descendants; a process that is already exiting keeps its status
            self._reap(time.monotonic() + 2)
            start = max(0, os.fstat(self._output).st_size - _OUTPUT_TAIL_BYTES)
            tail = os.pread(self._output, _OUTPUT_TAIL_BYTES, start).decode(errors="replace")
            self._messages.append(Ended(self._status, tail))
            self._close()
            return
        if os.lseek(self._output, 0, os.SEEK_END) > _LARGEST_OUTPUT_BYTES:  # a library may warn for months
            os.ftruncate(self._output, 0)
        self._buffer += data
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            self._messages.append(pickle.loads(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]


class Undead:
    """Killed children that have not ended, and may be stuck in the kernel. None gets a successor."""

    def __init__(self) -> None:
        self._children: dict[str, tuple[Child, float]] = {}  # and when each was killed

    def keep(self, children: Mapping[str, Child]) -> None:
        self._children |= {name: (child, time.monotonic()) for name, child in children.items()}

    def names(self) -> list[str]:
        self._children = {name: each for name, each in self._children.items() if each[0].running}
        return list(self._children)

    def holds(self, name: str, for_seconds: float = 0) -> bool:
        return name in self.names() and time.monotonic() - self._children[name][1] >= for_seconds


def receive_any(children: Iterable[Child], seconds: float) -> tuple[Child, Any] | None:
    """The first message from any of the children, or None if none comes in time."""
    watched = list(children)
    deadline = time.monotonic() + seconds
    while True:
        for child in watched:
            if child._messages:
                return child, child._messages.popleft()
        listening = {child._socket.fileno(): child for child in watched if not child._closed}
        poller = select.poll()
        for descriptor in listening:
            poller.register(descriptor, select.POLLIN)
        ready = poller.poll(max(0.0, deadline - time.monotonic()) * 1000)
        if not ready:
            return None
        for descriptor, _ in ready:
            listening[descriptor]._read()


def stop(children: Iterable[Child], seconds: float = 1.0, grace: float = 0) -> None:
    """Kill the children and their process groups, and wait up to `seconds` for them to go.

    With `grace`, they first get SIGTERM and that long to clean up.
    """
    doomed = list(children)
    if grace:
        for child in (each for each in doomed if each._status is None):
            os.kill(child.pid, signal.SIGTERM)
        deadline = time.monotonic() + grace
        for child in doomed:
            child._reap(deadline)
    for child in doomed:
        child._kill()
    deadline = time.monotonic() + seconds
    for child in doomed:
        child._reap(deadline)
        child._close()


def die_with_parent(number: int = signal.SIGKILL) -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))


def adopt_orphans() -> None:
    _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def name_process(name: str) -> None:
    """For ps and top, since a forked child has its parent's command line. At most 15 characters."""
    _LIBC.prctl(_PR_SET_NAME, name.encode())


def _become_child(target: Callable[[Channel], object], parent: int, channel: int, output: int) -> NoReturn:
    status = 1
    try:
        os.setsid()
        die_with_parent()
        if os.getppid() != parent:
            os._exit(status)
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a GPU process's core can fill a disk
        gc.freeze()  # the parent's objects must not close descriptors that we reuse
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.dup2(channel, _CHANNEL_FD)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.closerange(_CHANNEL_FD + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        sys.stdout = sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
        channel_end = Channel()  # kept open to the end: its closing tells the parent that we are gone
        target(channel_end)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
