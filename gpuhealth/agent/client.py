"""Asks one agent: this node's by its socket, or another by its URL. `fleet.agents` asks many."""

import contextlib
import http.client
import json
import socket
from typing import Any
from urllib.parse import urlsplit

from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError, WithheldError
from gpuhealth.exporters import local_socket
from gpuhealth.slurm.credentials import Credentials
from gpuhealth.store import job_files, job_summary
from gpuhealth.store.encoding import Damaged, LaterFormat
from gpuhealth.store.job_summary import Run
from gpuhealth.validators import later_tests

_LARGEST_STATUS = 2**24
_ANSWER_SECONDS = 5
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1", None: "127.0.0.1"}


class _LocalConnection(http.client.HTTPConnection):
    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(_ANSWER_SECONDS)
        with local_socket.short_address(local_socket.path()) as address:
            self.sock.connect(address)


def _connection(url: str | None) -> http.client.HTTPConnection:
    if url is None:
        return _LocalConnection("localhost")
    parts = urlsplit(url if "//" in url else f"http://{url}")
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    host = _EVERY_ADDRESS.get(parts.hostname) or str(parts.hostname)
    return kind(host, parts.port or 9400, timeout=_ANSWER_SECONDS)


def _ask(method: str, path: str, url: str | None = None, config: Config | None = None) -> tuple[int, Any]:
    """With no proxy and no redirect, since the agent is the only place to ask."""
    credentials = Credentials((config or Config()).slurm) if url else None
    try:
        with contextlib.closing(_connection(url)) as connection:
            connection.connect()
            headers = credentials.headers(connection.sock.getpeername(), path) if credentials else {}
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            is_json = response.status == 200 or response.getheader("Content-Type") == "application/json"
            document = json.loads(response.read(_LARGEST_STATUS)) if is_json else None
    except (OSError, ValueError, RecursionError, http.client.HTTPException) as error:
        raise CannotRunError(f"Cannot read the agent at {url or local_socket.path()}: {error}.") from None
    if credentials and isinstance(document, dict) and "error" in document:
        document["error"] = credentials.explained(str(document["error"])).rstrip(".") + "."
    return response.status, document


def post(path: str) -> tuple[int, Any]:
    """To this node's agent. Returns the status and the JSON, if any. Raises CannotRunError."""
    return _ask("POST", path)


def read_status(url: str | None, config: Config) -> dict[str, Any]:
    status, document = _ask("GET", "/v1/status", url, config)
    if not isinstance(document, dict) or not {"gpus", "released"} <= document.keys():
        raise CannotRunError(f"{url} answered with status {status}, and not with an agent's status.")
    return document


def _agents_runs(job: str, url: str | None, config: Config | None) -> list[Run]:
    status, document = _ask("GET", f"/v1/jobs/{job}", url, config)
    if isinstance(document, dict) and "error" in document:
        kind = WithheldError if status == 403 else CannotRunError
        raise kind(f"Job {job}{f', at {url}' if url else ''}: {str(document['error'])[:300]}")
    try:
        return job_summary.from_document(document["record"])
    except (KeyError, TypeError, Damaged, LaterFormat):
        raise CannotRunError(f"{url} answered with status {status}, and not with a job's summary.") from None


def job_runs(job: str, url: str | None, config: Config | None = None) -> list[Run]:
    """At least one. A `url` that is given must answer. Raises UsageError, WithheldError or CannotRunError."""
    path = job_files.path(job)
    try:
        return _agents_runs(job, url, config)
    except CannotRunError as error:
        if url or isinstance(error, WithheldError):
            raise
    if runs := job_files.read(job):
        return later_tests.added(runs, later_tests.stored(config or Config()))
    raise CannotRunError(
        f"Job {job} is not on record in {path.parent}. Run this on one of its nodes, or give --agent. "
        "For a task of an array, give its own SLURM_JOB_ID."
    )
