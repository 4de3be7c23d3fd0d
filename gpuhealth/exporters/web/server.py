"""One thread serves every client, and sleeps in the selector until a socket or a deadline needs it."""

import contextlib
import errno
import math
import selectors
import socket
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from gpuhealth.core.errors import UsageError
from gpuhealth.exporters.identity import ANONYMOUS, Caller, Viewer
from gpuhealth.exporters.local_socket import peer_uid
from gpuhealth.exporters.web.address import Address, listen
from gpuhealth.exporters.web.background import Worker, start_thread
from gpuhealth.exporters.web.config import WebConfig
from gpuhealth.exporters.web.connection import Connection, Phase, wanted_event
from gpuhealth.exporters.web.messages import BadRequestError, Request, Response, encode, refusal, take_request
from gpuhealth.exporters.web.responder import Responder

_ACCEPTS_A_TURN = 16  # few, so that a client is served before the newcomers can push it out
_FEW_CONNECTIONS = 8
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_EXHAUSTED_SECONDS = 0.1
_REPORT_SECONDS = 60.0
_UNCHECKED = Viewer("the agent could not check the caller's identity in time")


@dataclass(frozen=True)
class Limits:
    connections: int = 256
    request_seconds: float = 10.0  # for a handshake, for a request's head, and for its password check
    identity_seconds: float = 2.0  # and then it gets what anyone may see
    reply_seconds: float = 30.0
    idle_seconds: float = 300.0
    held_bytes: int = 8 * 2**20  # of different pages, for clients that are slow to read them

    def seconds(self, phase: Phase) -> float:
        if phase == "idle":
            return self.idle_seconds
        if phase == "identity":
            return self.identity_seconds
        return self.reply_seconds if phase in ("reply", "closing") else self.request_seconds


def _print_problem(text: str) -> None:
    print(text, file=sys.stderr)


class Server:
    """Binds when made, and serves inside `with`. `on_problem` hears of each kind once a minute at most."""

    def __init__(
        self,
        address: Address | socket.socket,
        web_config: WebConfig,
        handler: Callable[[str, Viewer], Response],
        *,
        identify: Callable[[Caller], Viewer | Future[Viewer]] = lambda _: ANONYMOUS,
        on_post: Callable[[str, int], Response] | None = None,
        on_problem: Callable[[str], object] = _print_problem,
        limits: Limits | None = None,
    ) -> None:
        """In place of an address it takes the local socket, where `on_post` gets a path and a uid."""
        self._listener = listen(address) if isinstance(address, Address) else address
        self._is_local = self._listener.family == socket.AF_UNIX
        self.address = None if self._is_local else Address(*self._listener.getsockname()[:2])
        self._handler, self._identify, self._on_post = handler, identify, on_post
        self._config, self._limits, self._on_problem = web_config, limits or Limits(), on_problem
        self._responder = Responder(self._report)
        self._checker = Worker("gpuhealth-passwords", self._wake)
        self._connections: set[Connection] = set()
        self._reported: dict[str, float] = {}
        self._thread: threading.Thread | None = None
        self._stopping = False
        self._alarm, self._waker = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        for each in (self._listener, self._alarm, self._waker):
            each.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._selector.register(self._alarm, selectors.EVENT_READ, self._resume_waiting)

    @property
    def url(self) -> str:
        return f"{'https' if self._config.tls else 'http'}://{self.address}"

    def reconfigure(self, web_config: WebConfig) -> None:
        """Holds for every request from now on, on connections that are already open too."""
        self._config = web_config
        self._wake()

    def __enter__(self) -> "Server":
        self._thread = start_thread("gpuhealth-web", self._serve)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._wake()
        if self._thread:
            self._thread.join()
        for connection in list(self._connections):
            self._drop(connection, reset=False)
        with contextlib.suppress(OSError):  # frees the port even if a child, just forked, still has it
            self._listener.shutdown(socket.SHUT_RDWR)
        self._checker.stop()
        for each in (self._selector, self._listener, self._alarm, self._waker):
            each.close()

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            self._waker.send(b".")

    def _report(self, kind: str, text: str) -> None:
        if time.monotonic() - self._reported.get(kind, -math.inf) >= _REPORT_SECONDS:
            self._reported[kind] = time.monotonic()
            with contextlib.suppress(Exception):  # such as a log that is closed
                self._on_problem(text)

    def _serve(self) -> None:
        while not self._stopping:
            try:
                for key, _ in self._selector.select(self._drop_overdue()):
                    key.data()
                self._check_a_password()
            except Exception:
                self._report("server", f"The web server met an error and goes on.\n{traceback.format_exc()}")
                time.sleep(_EXHAUSTED_SECONDS)

    def _drop_overdue(self) -> float | None:
        """Returns the time to the next deadline."""
        now = time.monotonic()
        left = {each: each.since + self._limits.seconds(each.phase) - now for each in self._connections}
        for connection, seconds in left.items():
            if seconds <= 0 and connection.phase == "identity":
                self._advance(connection)
                self._wake()  # so that its next deadline is seen
            elif seconds <= 0:
                self._drop(connection, reset=connection.phase != "idle")
        return min((seconds for seconds in left.values() if seconds > 0), default=None)

    def _drop(self, connection: Connection, *, reset: bool) -> None:
        self._watch(connection, 0)
        self._connections.discard(connection)
        connection.close(reset=reset)

    def _watch(self, connection: Connection, events: int) -> None:
        if events != connection.events:
            if connection.events:
                self._selector.unregister(connection.socket)
                connection.events = 0
            if events:
                self._selector.register(connection.socket, events, partial(self._advance, connection))
                connection.events = events

    def _make_room(self) -> None:
        """Drops the one that has stood still longest, but spares the addresses that have only a few."""
        counts = Counter(each.peer for each in self._connections)
        first = min(self._connections, key=lambda each: (counts[each.peer] <= _FEW_CONNECTIONS, each.since))
        self._drop(first, reset=True)

    def _accept(self) -> None:
        for _ in range(_ACCEPTS_A_TURN):
            try:
                client, origin = self._listener.accept()
            except OSError as error:
                if error.errno in _EXHAUSTED:
                    self._report("accept", f"Cannot accept a connection: {error.strerror}.")
                    if self._connections:
                        self._make_room()
                    else:
                        time.sleep(_EXHAUSTED_SECONDS)  # the listener stays readable, so this would spin
                return
            if len(self._connections) >= self._limits.connections:
                self._make_room()
            self._admit(client, peer_uid(client) if self._is_local else origin[0])

    def _admit(self, client: socket.socket, peer: str | int) -> None:
        tls = self._config.tls
        try:
            if tls:
                tls.renew()
        except UsageError as error:
            self._report("certificate", f"{error} The certificates loaded before stay in use.")
        try:
            connection = Connection(client, peer, tls, self._limits.reply_seconds)
        except OSError:
            client.close()
            return
        self._connections.add(connection)
        self._advance(connection)

    def _advance(self, connection: Connection) -> None:
        if connection not in self._connections:  # dropped earlier in this turn
            return
        try:
            self._watch(connection, self._step(connection))
        except OSError as error:
            if event := wanted_event(error, connection.phase):
                self._watch(connection, event)
                if connection.phase == "reply":
                    self._limit_held_pages()
            else:
                self._drop(connection, reset=False)
        except Exception:
            self._drop(connection, reset=True)
            raise

    def _step(self, connection: Connection) -> int:
        """Goes as far as one reply. Returns the event to wait for."""
        if connection.phase == "handshake":
            if connection.shake_hands():
                connection.enter("request")
            else:
                connection.start_reply(encode(refusal(400, ": this port takes https://")))
        if connection.phase in ("idle", "request"):
            self._read(connection)
        if connection.request:
            self._answer(connection, connection.request)
        if connection.phase == "reply":
            connection.send()
            # A request that came early waits for the next turn, and for room to be answered in.
            return selectors.EVENT_WRITE if connection.received else selectors.EVENT_READ
        if connection.phase == "closing":
            connection.receive()
        return 0 if connection.request else selectors.EVENT_READ

    def _read(self, connection: Connection) -> None:
        try:
            request = take_request(connection.received)
            if request is None:
                connection.receive()
                if connection.phase == "idle":
                    connection.enter("request")
                request = take_request(connection.received)
        except BadRequestError as error:
            connection.start_reply(encode(refusal(error.status), None, self._config.headers))
            return
        if request and self._responder.over_rate(self._config.rate_limit):
            connection.start_reply(encode(refusal(429), request, self._config.headers))
        else:
            connection.request = request

    def _answer(self, connection: Connection, request: Request) -> None:
        config = self._config
        if connection.tls is not config.tls:  # admitted under rules that no longer hold
            raise ConnectionAbortedError
        is_admitted = config.passwords is None or config.passwords.verdict(request.authorization)
        if is_admitted is None:
            if connection.phase != "password":
                connection.enter("password")
        elif request.method == "POST" and self._on_post and isinstance(connection.peer, int):
            make = partial(self._on_post, request.path, connection.peer)
            connection.start_reply(self._responder.reply(request, config, make))
        elif not is_admitted or request.method not in ("GET", "HEAD"):
            connection.start_reply(self._responder.refuse(request, config, is_admitted))
        elif viewer := self._viewer(connection, request, config):
            make = partial(self._handler, request.path, viewer)
            connection.start_reply(self._responder.reply(request, config, make))

    def _viewer(self, connection: Connection, request: Request, config: WebConfig) -> Viewer | None:
        """None while it is being looked up."""
        if connection.viewer is None:
            is_admitted = config.passwords is not None or connection.has_certificate
            uid = connection.peer if isinstance(connection.peer, int) else None
            caller = Caller(
                request.path, is_admitted, uid, request.credential, connection.socket.getsockname()
            )
            if isinstance(found := self._identify(caller), Viewer):
                return found
            connection.viewer = found
            connection.enter("identity")
            found.add_done_callback(lambda _: self._wake())
        if connection.viewer.done():
            return connection.viewer.result()
        return _UNCHECKED if time.monotonic() >= connection.since + self._limits.identity_seconds else None

    def _limit_held_pages(self) -> None:
        """The oldest pages go first. The newest stays, however large."""
        readers = sorted((each for each in self._connections if each.reply), key=lambda each: -each.since)
        kept: dict[int, int] = {}
        for reader in readers:
            if reader.reply and id(page := reader.reply.body) not in kept:
                if kept and sum(kept.values()) + len(page) > self._limits.held_bytes:
                    self._drop(reader, reset=True)
                else:
                    kept[id(page)] = len(page)

    def _resume_waiting(self) -> None:
        self._alarm.recv(4096)
        for connection in [each for each in self._connections if each.request]:
            self._advance(connection)

    def _check_a_password(self) -> None:
        """The waiting connections are the queue. One check answers all those with the same password."""
        passwords = self._config.passwords
        if passwords is None or self._checker.busy:
            return
        waiting = [(each, each.request) for each in self._connections if each.request]
        if waiting:
            # The quietest address and its newest request, so that a pile of guesses delays nobody else.
            crowds = Counter(each.peer for each, _ in waiting)
            _, request = min(waiting, key=lambda pair: (crowds[pair[0].peer], -pair[0].since))
            if passwords.verdict(request.authorization) is None:  # else its wake-up is on the way
                self._checker.run(partial(passwords.check, request.authorization))
