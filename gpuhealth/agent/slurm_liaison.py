"""The agent's side of Slurm: publishes its verdict for the hooks, and runs the health check in time."""

import contextlib
import os
from typing import Any

from gpuhealth.agent.settings import Settings
from gpuhealth.core.child import Child, Ended, Undead, stop
from gpuhealth.core.paths import boot_id
from gpuhealth.core.plain import plain
from gpuhealth.core.readings import known
from gpuhealth.devices.model import Gpu
from gpuhealth.exporters import api
from gpuhealth.exporters.state import NodeState
from gpuhealth.slurm import bulletin, calls, idle_schedule, notes, user_warnings

_PUBLISH_SECONDS = 2
_NAME = "healthcheck"


def _gpu(gpu: Gpu) -> dict[str, Any]:
    """Of what `status` gives, the little that the hooks read."""
    processes = known(gpu.processes)
    readings = {
        "processes": None if processes is None else [{"pid": each.pid} for each in processes],
        "memory_used_bytes": known(gpu.memory_used_bytes),
        "memory_total_bytes": known(gpu.memory_total_bytes),
    }
    return {"pci": gpu.pci, "vendor": gpu.vendor, "partitions": len(gpu.partitions), "readings": readings}


class SlurmLiaison:
    def __init__(self) -> None:
        self._heading: dict[str, Any] = {}
        self._basis: object = None
        self._published_at = self._started_at = -float("inf")
        self._handled: object = None
        self._child: Child | None = None
        self._undead = Undead()

    def take(self, state: NodeState, settings: Settings) -> None:
        basis = state.verdict, state.released, state.settled, state.findings
        if (changed := basis != self._basis) or state.monotonic - self._published_at >= _PUBLISH_SECONDS:
            if changed:
                self._basis, self._heading = basis, plain(api.verdict_document(state))
                user_warnings.publish(self._heading["findings"])
            self._published_at = state.monotonic
            document = self._heading | {"gpus": list(map(_gpu, state.gpus))}
            with contextlib.suppress(OSError):  # the hooks then look for themselves
                bulletin.publish(document, boot_id(), settings.config.slurm, settings.config_signature)
                self._follow(state, settings)

    def _is_due(self, state: NodeState, settings: Settings, faults: object) -> bool:
        chosen = settings.config.slurm
        if state.released or not (state.settled or state.verdict == "fail"):
            return False
        has_no_hooks = chosen.mode == "observe" and notes.read("site") is None
        if faults != self._handled and (state.verdict == "fail" or not has_no_hooks):
            return True
        if has_no_hooks:
            return False
        if state.monotonic - self._started_at < chosen.interval:
            return False
        marks = notes.HOLDING, notes.OWES_TEST, "problems/controller", f"problems/{_NAME}"
        wants_drain = chosen.mode == "enforce" and state.verdict == "fail"
        unfinished = wants_drain or any(notes.read(each) is not None for each in marks)
        may_test = not any(each.drain for each in state.findings)
        return (
            unfinished
            or bool(may_test and idle_schedule.due(map(_gpu, state.gpus), chosen))
            or bool(calls.due(self._heading["findings"], chosen))
        )

    def _follow(self, state: NodeState, settings: Settings) -> None:
        if self._child:
            late = state.monotonic - self._started_at > settings.config.slurm.hook_timeout
            if not isinstance(ended := self._child.receive(0), Ended) and not late:
                return
            self._end_child()
            if late or ended.status:
                notes.report(_NAME, f"The agent's health check {ended or 'did not finish'}")
            else:
                notes.withdraw(_NAME, "agent")
        faults = settings.config.slurm, {x.record for x in state.findings if x.drain or x.action == "test"}
        if self._is_due(state, settings, faults) and not self._undead.holds(_NAME):
            self._handled, self._started_at = faults, state.monotonic
            named = {"GPUHEALTH_CONFIG": str(settings.config_path)} if settings.config_path else {}
            self._child = Child.python("gpuhealth.slurm.healthcheck", {**os.environ, **named})

    def _end_child(self) -> None:
        if self._child:
            stop([self._child], 0.02)
            self._undead.keep({_NAME: self._child})
        self._child = None

    def close(self) -> None:
        self._end_child()
        user_warnings.publish(())
        with contextlib.suppress(OSError):
            bulletin.withdraw()
