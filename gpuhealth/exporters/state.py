"""Everything that the agent knows at one moment. It is never changed, so any thread may read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gpuhealth.core.findings import Finding, Status
from gpuhealth.devices.host.jobs import Owner
from gpuhealth.devices.host.rdma import Port
from gpuhealth.devices.model import Driver, Gpu, SourceState
from gpuhealth.store.book import Deed, LastResult
from gpuhealth.store.job_summary import LaterTest, Run


@dataclass(frozen=True)
class Use:
    """One job's, or one user's, processes on one GPU or partition."""

    owner: Owner
    gpu: int
    partition: int | None  # None: the GPU is whole, or the driver does not say
    processes: int
    memory_bytes: int | None
    pids: tuple[int, ...] = ()


@dataclass(frozen=True)
class PodUse:
    """A container that the kubelet has given a GPU or partition to, whether or not it uses it."""

    gpu: int
    partition: int | None  # None: the GPU is whole, or the device's id does not say
    namespace: str
    pod: str
    container: str


@dataclass(frozen=True)
class NodeState:
    host: str
    simulated: bool = False
    released: bool = False  # the agent has let go of the GPUs, and has no readings
    sampled: bool = False  # False also while a driver starts, and after sampling has failed
    drivers: tuple[Driver, ...] = ()
    # Those in scope. One that does not answer keeps its identity, and every other reading is absent.
    gpus: tuple[Gpu, ...] = ()
    verdict: Status = "unknown"
    gpu_verdicts: Mapping[int, Status] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    silenced: tuple[Finding, ...] = ()
    settled: bool = False  # every test has had its say since the agent started
    uses: tuple[Use, ...] = ()
    pods: tuple[PodUse, ...] = ()
    jobs: Mapping[str, list[Run]] = field(default_factory=dict)  # those that run or have just ended
    later_tests: tuple[LaterTest, ...] = ()  # of every GPU, for the jobs that had it
    ports: tuple[Port, ...] = ()
    sources: tuple[SourceState, ...] = ()
    last_results: Mapping[int, tuple[LastResult, ...]] = field(default_factory=dict)  # of diag, by GPU
    # The ids of what the kernel has logged about each GPU in this boot, latest first. None if it is not read.
    logged: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)  # of the kernel and the network's firmware
    slurm_mode: str = "observe"
    deeds: tuple[Deed, ...] = ()  # what was done in Slurm, or would have been
    monotonic: float = 0.0  # when it was put together
    withheld: str = ""  # why this is only a part. exporters/views.py lists what anyone may see

    @cached_property
    def addresses(self) -> Mapping[int | None, str]:
        return {gpu.index: gpu.pci for gpu in self.gpus}
