"""Asks many agents at once. One deadline covers them all, however slowly a peer or a name server answers."""

import asyncio
import base64
import contextlib
import http.client
import io
import ipaddress
import json
import os
import resource
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from gpuhealth.core.config import Config
from gpuhealth.core.errors import UsageError
from gpuhealth.core.text import read_text
from gpuhealth.slurm.controller import Node
from gpuhealth.slurm.credentials import Credentials

T = TypeVar("T")

LARGEST_REPLY = 4 * 2**20
_SPARE_FILES = 64
_LOOKUPS_AT_ONCE = 64


@dataclass(frozen=True)
class Silence:
    why: str
    status: int | None = None  # of HTTP, if the agent itself said no


class _Recording(io.BytesIO):
    """A socket, as far as http.client needs one."""

    def makefile(self, _: str) -> "_Recording":
        return self


def _document(reply: bytes) -> Any:
    response = http.client.HTTPResponse(cast(socket.socket, _Recording(reply)))
    response.begin()
    if response.status == 200:
        return json.loads(response.read())
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return Silence(str(json.loads(response.read())["error"])[:300].rstrip("."), response.status)
    hint = ". Set fleet.credentials_file" * (response.status == 401)
    return Silence(f"it answered with HTTP status {response.status}{hint}")


async def _resolve(host: str) -> list[str]:
    """In a daemon thread, since asyncio's own would hold up our exit."""
    with contextlib.suppress(ValueError):
        return [str(ipaddress.ip_address(host))]
    loop, found, done = asyncio.get_running_loop(), list[str](), asyncio.Event()

    def look_up() -> None:
        with contextlib.suppress(OSError, ValueError):
            found.extend(str(x[4][0]) for x in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
        with contextlib.suppress(RuntimeError):  # the deadline has passed
            loop.call_soon_threadsafe(done.set)

    threading.Thread(target=look_up, daemon=True).start()
    await done.wait()
    return found


def _most_connections() -> int:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return max(1, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_FILES)


class Agents:
    def __init__(self, config: Config) -> None:
        self._settings = settings = config.fleet
        own_port = config.agent.listen.rpartition(":")[2]
        self._port = settings.port or (own_port.isdecimal() and int(own_port)) or 9400
        self._tls: ssl.SSLContext | None = None
        self._authorisation = ""
        self._credentials = Credentials(config.slurm)
        self.withheld: dict[str, str] = {}  # why a node has given only a part of its status
        if settings.tls:
            try:
                self._tls = ssl.create_default_context(cafile=settings.ca_file)
                if settings.cert_file:
                    self._tls.load_cert_chain(settings.cert_file, settings.key_file)
            except OSError as error:
                raise UsageError(f"Cannot use fleet.ca_file, cert_file or key_file: {error}.") from None
        if settings.credentials_file:
            secret = read_text(Path(settings.credentials_file), 2**20).strip()
            if ":" not in secret or "\n" in secret:
                raise UsageError(f"{settings.credentials_file} must hold one line, USER:PASSWORD.")
            self._authorisation = f"Authorization: Basic {base64.b64encode(secret.encode()).decode()}\r\n"

    async def _exchange(self, host: str, address: str, path: str) -> Any:
        reader, writer = await asyncio.open_connection(
            address, self._port, ssl=self._tls, server_hostname=host if self._tls else None
        )
        try:
            name = f"[{host}]" if ":" in host else host
            head = f"Host: {name}:{self._port}\r\nConnection: close\r\n{self._authorisation}"
            for header in self._credentials.headers(writer.get_extra_info("peername"), path).items():
                head += f"{': '.join(header)}\r\n"
            writer.write(f"GET {path} HTTP/1.1\r\n{head}\r\n".encode())
            reply = bytearray()
            while part := await reader.read(2**18):
                reply += part
                if len(reply) > LARGEST_REPLY:
                    return Silence(f"its reply is larger than {LARGEST_REPLY >> 20} MiB")
        finally:
            writer.transport.abort()
        return _document(bytes(reply))

    async def _get(self, node: Node, path: str, lookups: asyncio.Semaphore) -> Any:
        host = self._settings.host.format(node=node.name, address=node.address)
        async with lookups:
            addresses = await _resolve(host)
        why = "its name cannot be resolved"
        for address in addresses:
            try:
                return await self._exchange(host, address, path)
            except ssl.SSLError as error:
                why = f"TLS failed: {getattr(error, 'verify_message', error.reason)}".rstrip(".")
            except OSError as error:
                why = f"port {self._port}: {os.strerror(error.errno) if error.errno else 'it hung up'}"
        return Silence(why)

    def ask(self, nodes: Sequence[Node], path: str, read: Callable[[str, Any], T]) -> dict[str, T | Silence]:
        """`read` gets a node's name and its JSON, keeps what is needed, and may raise ValueError."""
        late = Silence(f"no answer within {self._settings.timeout:g} s")
        answers: dict[str, T | Silence] = {node.name: late for node in nodes}

        async def one(node: Node, room: asyncio.Semaphore, lookups: asyncio.Semaphore) -> None:
            try:
                async with room:
                    got = await self._get(node, path, lookups)
                if isinstance(got, Silence) and got.status == 403:
                    got = Silence(self._credentials.explained(got.why), got.status)
                elif isinstance(got, dict) and got.get("withheld"):
                    self.withheld[node.name] = self._credentials.explained(str(got["withheld"])[:300])
                answers[node.name] = got if isinstance(got, Silence) else read(node.name, got)
            except (ValueError, RecursionError, OverflowError, http.client.HTTPException):
                answers[node.name] = Silence(
                    f"what answers on port {self._port} does not speak as an agent does"
                )

        async def every() -> None:
            limits = asyncio.Semaphore(_most_connections()), asyncio.Semaphore(_LOOKUPS_AT_ONCE)
            with contextlib.suppress(asyncio.TimeoutError):
                work = asyncio.gather(*(one(node, *limits) for node in nodes))
                await asyncio.wait_for(work, self._settings.timeout)

        self._credentials.try_once()
        asyncio.run(every())
        return answers
