"""HTTP/1.1 requests and replies as bytes.

A request's body is never read: one that announces a body ends its connection. That leaves a head, which is
two patterns of RFC 9112. The standard library's parser cannot be fed piecemeal, and it passes bad lines.
"""

import re
import time
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote
from wsgiref.handlers import format_date_time

from gpuhealth.exporters.identity import CREDENTIAL_HEADER

MAX_HEAD_BYTES = 16 * 1024
_MAX_HEADERS = 100
_TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
_REQUEST_LINE = re.compile(rf"({_TOKEN}) ([!-~\x80-\xff]+) HTTP/([0-9])\.([0-9])\r?")
_HEADER_LINE = re.compile(rf"({_TOKEN}):([\t -~\x80-\xff]*)\r?")
_TARGET = re.compile(r"(?:https?://[^/?#]*|(?=/))([^?#]*)", re.IGNORECASE)
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_REFUSED_CODING = re.compile(r"q=0(\.0*)?")
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Response(NamedTuple):
    status: int
    content_type: str
    body: bytes


class Request(NamedTuple):
    method: str
    path: str  # decoded, without the query
    keep_alive: bool
    accepts_gzip: bool
    authorization: str
    credential: str


class Reply(NamedTuple):
    head: bytes
    body: bytes
    keep_alive: bool


class BadRequestError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


def take_request(received: bytearray) -> Request | None:
    """Removes the first request from the buffer. None if it has not all arrived."""
    if received.startswith((b"\r", b"\n")):
        received[:] = received.lstrip(b"\r\n")
    end = _END_OF_HEAD.search(received, 0, MAX_HEAD_BYTES)
    if end is None:
        if len(received) >= MAX_HEAD_BYTES:
            raise BadRequestError(431 if b"\n" in received[:MAX_HEAD_BYTES] else 414)
        if received and not received[:1].isalpha():  # such as a TLS client, which would wait for ever
            raise BadRequestError(400)
        return None
    first, *lines = received[: end.start()].decode("latin-1").split("\n")
    del received[: end.end()]
    return _parse(first, lines)


def _parse(first: str, lines: list[str]) -> Request:
    start = _REQUEST_LINE.fullmatch(first)
    if not start or not first[0].isalpha():
        raise BadRequestError(400)
    method, target, major, minor = start.groups()
    if major != "1":
        raise BadRequestError(505)
    headers = _headers(lines)
    path = _TARGET.match(target)
    if not path and method in ("GET", "HEAD"):
        raise BadRequestError(400)
    has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
    options = _items(headers.get("connection", ""))
    persistent = "close" not in options and (minor != "0" or "keep-alive" in options)
    return Request(
        method,
        unquote(path[1].encode("latin-1").decode(errors="replace") or "/") if path else target,
        persistent and not has_body,
        _accepts_gzip(headers.get("accept-encoding", "")),
        headers.get("authorization", ""),
        headers.get(CREDENTIAL_HEADER.lower(), ""),
    )


def _headers(lines: list[str]) -> dict[str, str]:
    if len(lines) > _MAX_HEADERS:
        raise BadRequestError(431)
    headers: dict[str, str] = {}
    for line in lines:
        match = _HEADER_LINE.fullmatch(line)
        if not match:
            raise BadRequestError(400)
        name, value = match[1].lower(), match[2].strip(" \t")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def _items(header: str) -> list[str]:
    return header.lower().replace(" ", "").replace("\t", "").split(",")


def _accepts_gzip(header: str) -> bool:
    weights = dict(item.partition(";")[::2] for item in _items(header))
    weight = weights.get("gzip", weights.get("*"))
    return weight is not None and not _REFUSED_CODING.fullmatch(weight)


def refusal(status: int, advice: str = "") -> Response:
    return Response(status, "text/plain; charset=utf-8", f"{_PHRASES[status]}{advice}\n".encode())


def encode(response: Response, request: Request | None = None, headers: str = "") -> Reply:
    """`headers` are whole lines. With no request, the connection ends."""
    keep_alive = request is not None and request.keep_alive
    head = (
        f"HTTP/1.1 {response.status} {_PHRASES.get(response.status, '')}\r\n"
        f"Date: {format_date_time(time.time())}\r\n"
        f"Content-Type: {response.content_type}\r\n"
        f"Content-Length: {memoryview(response.body).nbytes}\r\n"
        f"Connection: {'keep-alive' if keep_alive else 'close'}\r\n"
        f"{headers}\r\n"
    )
    return Reply(head.encode(), b"" if request and request.method == "HEAD" else response.body, keep_alive)
