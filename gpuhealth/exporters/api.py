"""The JSON of the status API. It has the shape of `gpuhealth status --json`."""

import time
from typing import Any

from gpuhealth.core.plain import plain
from gpuhealth.devices.model import Gpu
from gpuhealth.exporters.state import NodeState, Use
from gpuhealth.reports import job_figures
from gpuhealth.reports.json_format import finding_entry, gpu_entry, heading
from gpuhealth.store import job_summary
from gpuhealth.store.job_summary import Run
from gpuhealth.validators import later_tests


def _use(use: Use) -> dict[str, Any]:
    owner = {
        "job_id": use.owner.job or None,
        "user": use.owner.user or None,
        "scheduler": use.owner.scheduler or None,
    }
    return owner | {"partition": use.partition, "processes": use.processes, "memory_bytes": use.memory_bytes}


def _gpu(gpu: Gpu, state: NodeState) -> dict[str, Any]:
    results = state.last_results.get(gpu.index, ())
    return gpu_entry(gpu, with_readings=True) | {
        "verdict": state.gpu_verdicts.get(gpu.index, "unknown"),
        "jobs": [_use(use) for use in state.uses if use.gpu == gpu.index],
        "pods": [
            {"namespace": x.namespace, "pod": x.pod, "container": x.container, "partition": x.partition}
            for x in state.pods
            if x.gpu == gpu.index
        ],
        "last_diag": [
            {"name": each.test, "status": each.status, "finished": each.finished} for each in results
        ],
    }


def verdict_document(state: NodeState) -> dict[str, Any]:
    findings = [finding_entry(each, state.simulated) for each in state.findings]
    return heading(state.host, state.simulated) | {
        "verdict": state.verdict,
        "released": state.released,
        "settled": state.settled,
        "findings": findings,
    }


def status(state: NodeState) -> dict[str, Any]:
    sources = [
        {
            "name": each.name,
            "gpu": each.gpu,
            "problem": each.problem or None,
            "age_seconds": each.last_success and max(0, state.monotonic - each.last_success),
            "duration_seconds": each.seconds,
            "failures": each.failures,
        }
        for each in state.sources
    ]
    document = verdict_document(state) | {
        "withheld": state.withheld or None,
        "silenced": [finding_entry(each, state.simulated) for each in state.silenced],
        "drivers": state.drivers,
        "versions": state.versions,
        "gpus": [_gpu(gpu, state) for gpu in state.gpus],
        "rdma_ports": state.ports,
        "sources": sources,
        "slurm": {"mode": state.slurm_mode, "events": state.deeds},
    }
    return dict(plain(document))


def job(state: NodeState, job_id: str, runs: list[Run]) -> dict[str, Any]:
    """The GPUs that the job has a process on, as they are now, and its summary. It must have either."""
    uses = [use for use in state.uses if use.owner.job and use.owner.job == job_id]
    indexes, runs = {use.gpu for use in uses}, later_tests.added(runs, state.later_tests)
    places = (*indexes, None) if uses else ()
    findings = [each for each in state.findings if any(each.bears_on(gpu) for gpu in places)]
    document = heading(state.host, state.simulated) | {
        "job_id": job_id,
        "user": (runs[-1].user if runs else uses[0].owner.user) or None,
        "gpus": [_gpu(gpu, state) for gpu in state.gpus if gpu.index in indexes],
        "findings": [finding_entry(each, state.simulated) for each in findings],
        "summary": job_figures.summary(runs, time.time()) if runs else None,
        "record": job_summary.to_document(runs) if runs else None,
    }
    return dict(plain(document))
