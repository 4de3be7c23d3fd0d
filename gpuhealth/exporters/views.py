"""The node's state as one viewer may see it. It is built anew from what is listed here."""

from collections.abc import Collection, Iterable

from gpuhealth.core.readings import Absent
from gpuhealth.core.redaction import redacted_off_the_node
from gpuhealth.devices.host.jobs import Owner
from gpuhealth.devices.model import Gpu, Process, updated
from gpuhealth.exporters.identity import Viewer
from gpuhealth.exporters.state import NodeState, Use

# The members of NodeState that name no user or process, and quote no log or program.
_PUBLIC = (
    *("host", "simulated", "released", "sampled", "settled", "monotonic", "drivers", "versions", "sources"),
    *("verdict", "gpu_verdicts", "last_results", "logged", "ports", "slurm_mode", "deeds"),
    "later_tests",  # served only as part of a job's record
    "pods",  # they are to Kubernetes what job ids are to Slurm
)


def _gpu(gpu: Gpu, own: Collection[int]) -> Gpu:
    if isinstance(gpu.processes, Absent) or not gpu.processes:
        return gpu
    processes = (
        x if x.pid in own else Process(x.pid, None, x.memory_bytes, x.partitions) for x in gpu.processes
    )
    return updated(gpu, {"processes": tuple(processes)})


def _uses(uses: Iterable[Use], viewer: Viewer) -> tuple[Use, ...]:
    """Those that only their users told apart are added up, or two series would have the same labels."""
    groups: dict[tuple[Owner, int, int | None], list[Use]] = {}
    for use in uses:
        owner = use.owner if viewer.may_see(use.owner.user) else Owner(use.owner.job, "", use.owner.scheduler)
        groups.setdefault((owner, use.gpu, use.partition), []).append(use)
    merged = []
    for key, alike in groups.items():
        sizes = [each.memory_bytes for each in alike if each.memory_bytes is not None]
        pids = tuple(pid for each in alike for pid in each.pids)
        merged.append(Use(*key, sum(each.processes for each in alike), sum(sizes) if sizes else None, pids))
    return tuple(merged)


def seen_by(viewer: Viewer, state: NodeState) -> NodeState:
    if not viewer.withheld:
        return state
    own = {pid for use in state.uses if viewer.may_see(use.owner.user) for pid in use.pids}
    return NodeState(
        **{name: getattr(state, name) for name in _PUBLIC},
        gpus=tuple(_gpu(gpu, own) for gpu in state.gpus),
        findings=tuple(map(redacted_off_the_node, state.findings)),
        silenced=tuple(map(redacted_off_the_node, state.silenced)),
        uses=_uses(state.uses, viewer),
        withheld=viewer.withheld,
    )
