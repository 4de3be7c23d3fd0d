"""The agent's pages. Each is made when first asked for after a sample, and then served from memory."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from gpuhealth.core.errors import CannotRunError
from gpuhealth.devices.model import SourceState
from gpuhealth.exporters import api, native, views
from gpuhealth.exporters.exposition import CONTENT_TYPE, Family, Renderer
from gpuhealth.exporters.identity import Viewer
from gpuhealth.exporters.job_shelf import JobShelf
from gpuhealth.exporters.state import NodeState
from gpuhealth.exporters.web import Response
from gpuhealth.store.job_summary import Run

Names = Callable[[NodeState], Iterable[Family]]

JOBS = "/v1/jobs/"

_TEXT = "text/plain; charset=utf-8"
_INDEX = b"gpuhealth agent\n\n/metrics\n/healthz\n/v1/status\n/v1/jobs/ID\n"


def _json(status: int, document: dict[str, Any]) -> Response:
    return Response(status, "application/json", json.dumps(document).encode())


class Pages:
    """publish() and configure() are for the sampling thread, and never wait for a reader."""

    def __init__(self, state: NodeState) -> None:
        self._state = state
        self._names: Sequence[Names] = ()
        self._stale_seconds = 0.0
        self._lock = threading.Lock()
        self._renderer = Renderer()
        self._shelf = JobShelf()
        self._made: dict[tuple[str, Viewer], Response] = {}
        self._made_from = state
        # Given a POST's path and its sender's uid, in a server's thread. Only the local socket takes one.
        self.on_post: Callable[[str, int], Response] = lambda *_: Response(404, _TEXT, _INDEX)

    def configure(self, other_names: Sequence[Names], stale_seconds: float) -> None:
        self._names = (native.families, *other_names)
        self._stale_seconds = stale_seconds

    def publish(self, state: NodeState) -> None:
        self._state = state

    def _fresh(self) -> tuple[NodeState, bool]:
        """If sampling itself has stopped, its last readings must not pass for the present."""
        state = self._state
        if time.monotonic() - state.monotonic < self._stale_seconds:
            return state, True
        stalled = SourceState("agent", None, "stale", state.monotonic)
        return NodeState(state.host, state.simulated, sources=(stalled,), monotonic=time.monotonic()), False

    def _once(self, name: str, viewer: Viewer, make: Callable[[NodeState], Response]) -> Response:
        with self._lock:
            if (state := self._fresh()[0]) is not self._made_from:
                self._made, self._made_from = {}, state
            if (name, viewer) not in self._made:
                self._made[name, viewer] = make(views.seen_by(viewer, state))
            return self._made[name, viewer]

    def _render(self, state: NodeState) -> Response:
        return Response(
            200, CONTENT_TYPE, self._renderer.render(chain(*(each(state) for each in self._names)))
        )

    def metrics(self, viewer: Viewer) -> Response:
        return self._once("metrics", viewer, self._render)

    def _record(self, state: NodeState, job_id: str) -> tuple[list[Run], str | None]:
        """Its runs and its owner: the latest, since an id can come round again. Raises CannotRunError."""
        runs = state.jobs.get(job_id) or self._shelf.read(job_id)
        owners = [each.user for each in runs] or [x.owner.user for x in state.uses if x.owner.job == job_id]
        return runs, owners[-1] if job_id and owners else None

    def owner(self, job_id: str) -> str | None:
        """None if there is no record to give."""
        with contextlib.suppress(CannotRunError):
            return self._record(self._fresh()[0], job_id)[1]
        return None

    def _job(self, job_id: str, viewer: Viewer) -> Response:
        state = self._fresh()[0]
        try:
            runs, owner = self._record(state, job_id)
        except CannotRunError as error:
            return _json(503, {"error": str(error)})
        if owner is None:
            return _json(404, {"error": "That job is not on record here."})
        if not viewer.may_see(owner):
            return _json(403, {"error": f"Its record is withheld, since {viewer.withheld}."})
        own = [each for each in runs if viewer.may_see(each.user)]
        return _json(200, api.job(views.seen_by(viewer, state), job_id, own))

    def answer(self, path: str, viewer: Viewer) -> Response:
        if path == "/metrics":
            return self.metrics(viewer)
        if path == "/v1/status":
            return self._once("status", viewer, lambda state: _json(200, api.status(state)))
        if path in ("/healthz", "/health"):  # dcgm-exporter's probes use the second
            return (
                Response(200, _TEXT, b"ok\n")
                if self._fresh()[1]
                else Response(503, _TEXT, b"sampling has stalled\n")
            )
        if path.startswith(JOBS):
            return self._job(path.removeprefix(JOBS), viewer)
        return Response(200 if path == "/" else 404, _TEXT, _INDEX)
