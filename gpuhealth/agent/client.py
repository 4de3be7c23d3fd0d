"""Asks one agent by its URL, with no configuration. `fleet.agents` asks many, with TLS and passwords."""

import contextlib
import http.client
import json
from typing import Any
from urllib.parse import urlsplit

from gpuhealth.agent import control
from gpuhealth.core.errors import CannotRunError
from gpuhealth.store import job_files, job_summary
from gpuhealth.store.encoding import Damaged, LaterFormat
from gpuhealth.store.job_summary import Run

_LARGEST_STATUS = 2**24
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1", None: "127.0.0.1"}


def _get(url: str, path: str) -> tuple[int, Any]:
    """With no proxy and no redirect, since the agent is the only place to ask."""
    try:
        parts = urlsplit(url if "//" in url else f"http://{url}")
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        connection = kind(
            _EVERY_ADDRESS.get(parts.hostname) or str(parts.hostname), parts.port or 9400, timeout=3
        )
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            is_json = response.status == 200 or response.getheader("Content-Type") == "application/json"
            return response.status, json.loads(response.read(_LARGEST_STATUS)) if is_json else None
        finally:
            connection.close()
    except (OSError, ValueError, RecursionError, http.client.HTTPException) as error:
        raise CannotRunError(f"Cannot read the agent at {url}: {error}.") from None


def read_status(url: str) -> dict[str, Any]:
    status, document = _get(url, "/v1/status")
    if not isinstance(document, dict) or not {"gpus", "released"} <= document.keys():
        raise CannotRunError(f"{url} answered with status {status}, and not with an agent's status.")
    return document


def _agents_runs(url: str, job: str) -> list[Run]:
    status, document = _get(url, f"/v1/jobs/{job}")
    if isinstance(document, dict) and "error" in document:
        raise CannotRunError(f"Job {job}, at {url}: {str(document['error'])[:300]}")
    try:
        return job_summary.from_document(document["record"])
    except (KeyError, TypeError, Damaged, LaterFormat):
        raise CannotRunError(f"{url} answered with status {status}, and not with a job's summary.") from None


def job_runs(job: str, url: str | None) -> list[Run]:
    """At least one. A `url` that is given must answer. Raises UsageError or CannotRunError."""
    path = job_files.path(job)
    if url:
        return _agents_runs(url, job)
    if url := control.advertised():
        with contextlib.suppress(CannotRunError):
            return _agents_runs(url, job)
    if runs := job_files.read(job):
        return runs
    raise CannotRunError(
        f"Job {job} is not on record in {path.parent}. Run this on one of its nodes, or give --agent. "
        "For a task of an array, give its own SLURM_JOB_ID."
    )
