"""The agent's log, on standard error: what changed, and nothing while nothing does."""

import atexit
import contextlib
import functools
import queue
import threading
from collections.abc import Callable
from typing import Any

import structlog

from gpuhealth.core.findings import Finding
from gpuhealth.core.text import printable
from gpuhealth.devices.model import SourceState
from gpuhealth.exporters.state import NodeState
from gpuhealth.validators.results import identity

_EXPECTED = ("", "starting", "off")
_MOST_WAITING = 1000
_FLUSH_SECONDS = 2


def _as_text(_: object, __: str, event: Any) -> Any:
    return {
        key: printable(value) if isinstance(value, str) else value
        for key, value in event.items()
        if value is not None
    }


class _Stderr:
    """Writes from a thread, so that a reader that stalls cannot stop the sampling."""

    def __init__(self) -> None:
        self._lines: queue.Queue[str | None] = queue.Queue(_MOST_WAITING)
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()
        atexit.register(self._flush)

    def note_dropped(self, _: object, __: str, event: Any) -> Any:
        return event | {"lines_dropped": self._dropped} if self._dropped else event

    def msg(self, line: str) -> None:
        try:
            self._lines.put_nowait(line)
            self._dropped = 0
        except queue.Full:
            self._dropped += 1

    info = warning = error = msg

    def _write(self) -> None:
        # Not sys.stderr, whose lock a blocked write would hold through a fork and at exit.
        with open(2, "wb", buffering=0, closefd=False) as stderr:
            while (line := self._lines.get()) is not None:
                with contextlib.suppress(OSError):  # a full disk or a closed pipe
                    stderr.write(f"{line}\n".encode(errors="replace"))

    def _flush(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put(None, timeout=_FLUSH_SECONDS)
            self._writer.join(_FLUSH_SECONDS)


_stderr = functools.cache(_Stderr)


def logger(format: str) -> Any:
    steps = structlog.processors
    last = (
        steps.JSONRenderer()
        if format == "json"
        else steps.LogfmtRenderer(key_order=["timestamp", "level", "event"], bool_as_flag=False)
    )
    return structlog.wrap_logger(
        _stderr(), [steps.add_log_level, steps.TimeStamper("iso"), _stderr().note_dropped, _as_text, last]
    )


class Changes:
    def __init__(self) -> None:
        self._findings: dict[tuple[object, ...], Finding] = {}
        self._problems: dict[tuple[str, int | None], str] = {}
        self._why_off: dict[str, str] = {}
        self._last: tuple[Finding, ...] = ()

    def write(self, log: Any, state: NodeState, detail: Callable[[SourceState], str]) -> None:
        # With no readings there are no findings either, and yet none has cleared.
        if state.sampled and state.findings is not self._last:
            self._last, now = state.findings, {identity(each): each for each in state.findings}
            for key, each in now.items():
                if key not in self._findings:
                    write = log.error if each.status == "fail" else log.warning
                    write(
                        "finding",
                        id=each.id,
                        status=each.status,
                        gpu=each.gpu,
                        pci=each.pci,
                        device=each.device or None,
                        summary=each.summary,
                        remedy=each.remedy,
                    )
            silenced = set(map(identity, state.silenced))
            for key, each in self._findings.items():
                if key not in now:
                    event = "finding silenced" if key in silenced else "finding cleared"
                    log.info(event, id=each.id, gpu=each.gpu, pci=each.pci, device=each.device or None)
            self._findings = now
        for source in state.sources:
            if source.problem == "off" and (why := detail(source)) and why != self._why_off.get(source.name):
                self._why_off[source.name] = why
                log.info("source is off", source=source.name, detail=why)
            which, problem = (source.name, source.gpu), "" if source.problem in _EXPECTED else source.problem
            if problem != self._problems.get(which, ""):
                self._problems[which] = problem
                if problem:
                    log.warning(
                        "source has no readings",
                        source=source.name,
                        gpu=source.gpu,
                        reason=problem,
                        detail=detail(source) or None,
                    )
                else:
                    log.info("source recovered", source=source.name, gpu=source.gpu)
