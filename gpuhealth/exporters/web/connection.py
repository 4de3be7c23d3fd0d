"""One client's socket, plain or TLS. Nothing here blocks."""

import contextlib
import selectors
import socket
import struct
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal

from gpuhealth.exporters.identity import Viewer
from gpuhealth.exporters.web.messages import Reply, Request

if TYPE_CHECKING:
    from gpuhealth.exporters.web.tls import Tls

Phase = Literal["handshake", "idle", "request", "password", "identity", "reply", "closing"]

_TLS_RECORD = 16 * 1024  # read whole, or OpenSSL would hold bytes that the selector cannot see
_SEND_BUFFER = 128 * 1024  # the kernel doubles it; left alone, it grows to megabytes for each client
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_TLS_WANTS = {2: selectors.EVENT_READ, 3: selectors.EVENT_WRITE}  # SSL_ERROR_WANT_READ and _WRITE


def wanted_event(error: OSError, phase: Phase) -> int | None:
    """What to wait for before trying again; None if the connection has failed."""
    if isinstance(error, BlockingIOError):
        return selectors.EVENT_WRITE if phase == "reply" else selectors.EVENT_READ
    return _TLS_WANTS.get(error.errno or 0) if type(error).__module__ == "ssl" else None


class Connection:
    def __init__(
        self, client: socket.socket, peer: str | int, tls: "Tls | None", reply_seconds: float
    ) -> None:
        """`peer` is an IP address, or on the local socket a uid."""
        client.setblocking(False)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
        if client.family != socket.AF_UNIX:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # The kernel's copy of a reply that nobody reads would outlive the socket by minutes.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(reply_seconds * 1000))
        self.socket: Any = client
        if tls:
            self.socket = tls.context.wrap_socket(client, server_side=True, do_handshake_on_connect=False)
        self.peer, self.tls = peer, tls
        self.events = 0  # that the selector watches for
        self.received = bytearray()
        self.request: Request | None = None  # while its password or its sender is checked
        self.viewer: Future[Viewer] | None = None
        self.has_certificate = False  # that the configured authority has signed
        self.reply: Reply | None = None
        self._unsent: list[memoryview] = []
        self._encrypted = tls is not None
        self.enter("handshake" if tls else "request")

    def enter(self, phase: Phase) -> None:
        """Time runs from the start of a phase, so a trickle of bytes buys none."""
        self.phase: Phase = phase
        self.since = time.monotonic()

    def shake_hands(self) -> bool:
        """False if the client turns out to speak plain HTTP."""
        try:
            self.socket.do_handshake()
        except OSError as error:
            if getattr(error, "reason", None) != "HTTP_REQUEST":
                raise
            self._encrypted = False
            return False
        if self.tls and not self.tls.admits(self.socket.getpeercert()):
            raise ConnectionAbortedError
        self.has_certificate = bool(self.socket.getpeercert())
        return True

    def receive(self) -> None:
        data = self.socket.recv(_TLS_RECORD)
        if not data:
            raise ConnectionAbortedError
        if self.phase != "closing":
            self.received += data

    def start_reply(self, reply: Reply) -> None:
        """The body is shared with every other client that is being sent it."""
        head, body = reply.head, memoryview(reply.body)
        if self._encrypted:  # TLS cannot gather, so the head fills up its record from the body
            room = max(_TLS_RECORD - len(head), 0)
            head, body = head + body[:room], body[room:]
        self.request = self.viewer = None
        self.reply, self._unsent = reply, [memoryview(head), body]
        self.enter("reply")

    def send(self) -> None:
        """Returns once the whole reply is with the kernel."""
        while unsent := [part for part in self._unsent if part]:
            sent = (
                self.socket.send(unsent[0]) if self._encrypted else socket.socket.sendmsg(self.socket, unsent)
            )
            self._unsent = [unsent[0][sent:], *(part[max(sent - len(unsent[0]), 0) :] for part in unsent[1:])]
        keep_alive = self.reply is not None and self.reply.keep_alive
        self.reply, self._unsent = None, []
        if keep_alive:
            self.enter("request" if self.received else "idle")
        else:
            # Closing over unread bytes would reset the connection, and the client would lose the reply.
            self.socket.shutdown(socket.SHUT_WR)
            self.received.clear()
            self.enter("closing")

    def close(self, *, reset: bool) -> None:
        """A reset also frees what the kernel still holds for the client."""
        with contextlib.suppress(OSError):
            if reset:
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.socket.close()
