"""The configuration file."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpuhealth.core.errors import UsageError
from gpuhealth.core.fleet_settings import Fleet
from gpuhealth.core.paths import others_can_write
from gpuhealth.core.schema import Entry, fill, parse_boolean, parse_seconds, parse_yaml, setting
from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.core.text import read_text

DEFAULT_PATH = Path("/etc/gpuhealth/config.yaml")
LIMIT_BYTES = 2**20


def _timeout(default: float, help: str) -> float:
    return setting(default, help, low=0.01, high=86400, parse=parse_seconds)


def _sampled_or_boolean(text: str) -> bool | Literal["sampled"]:
    try:
        return "sampled" if text.lower() == "sampled" else parse_boolean(text)
    except ValueError:
        raise ValueError("sampled, true or false") from None


@dataclass(frozen=True)
class Amd:
    source: Literal["auto", "amdsmi", "sysfs"] = setting(
        "auto", "Where AMD readings come from. auto reads sysfs and asks amdsmi for what that lacks."
    )
    rocm_path: str | None = setting(None, "The ROCm install to try before ROCM_PATH and /opt/rocm.")
    profiler: bool | Literal["sampled"] = setting(
        "sampled",
        "Matrix-core activity and FLOP/s. sampled counts for a moment about once a minute, "
        "true counts all the time, which slows jobs, and false never counts.",
        parse=_sampled_or_boolean,
    )


@dataclass(frozen=True)
class Compute:
    library_path: tuple[str, ...] = setting(
        (), "If set, the only directories searched for the GPU runtime, BLAS and collective libraries."
    )
    kernel_directory: str | None = setting(None, "Kernel images to load in place of the shipped ones.")
    image: str | None = setting(
        None, "A catalogue image to take ROCm from, on a host that has only the driver."
    )


@dataclass(frozen=True)
class Timeouts:
    driver_start: float = _timeout(60.0, "For a driver or management library to start.")
    read: float = _timeout(10.0, "For one GPU's readings.")
    stall: float = _timeout(1800.0, "For a driver that answers for no GPU, before that is a failure.")
    kernel: float = _timeout(30.0, "For a GPU to finish the work queued on it.")
    store: float = _timeout(20.0, "For the store to be read or written.")
    worker: float = _timeout(180.0, "For a worker to show any sign of life, library loading included.")


@dataclass(frozen=True)
class Speed:
    warn_below: float = setting(0.9, "Warn under this share of the siblings' median speed.", low=0, high=1)
    fail_below: float = setting(0.8, "Fail under this share of the siblings' median speed.", low=0, high=1)
    under_floor: Literal["warn", "fail", "ignore"] = setting(
        "warn", "The status of a GPU slower than its model's floor."
    )
    floors: Literal["default", "amd-acceptance"] = setting(
        "default", "Which floors apply: our own, or AMD's pass marks where it has published one."
    )

    def __post_init__(self) -> None:
        if self.fail_below > self.warn_below:
            raise ValueError(
                f"fail_below ({self.fail_below}) must not be above warn_below ({self.warn_below})"
            )


@dataclass(frozen=True)
class Agent:
    listen: str = setting("127.0.0.1:9400", "Where to serve, as HOST:PORT, or `off`.")
    interval: float = setting(1.0, "Time between samples.", low=0.001, high=60, parse=parse_seconds)
    hold: float = _timeout(300.0, "How long a passing warning or a job's fault stays open.")
    retry: float = _timeout(30.0, "Time between tries of a driver that is not usable.")
    compat: tuple[Literal["dcgm", "amd"], ...] = setting((), "Also serve these exporters' metric names.")
    counters: str | None = setting(None, "dcgm-exporter's counters CSV, for compat dcgm.")
    amd_prefix: str = setting("", "What stands before the names of compat amd.")
    web_config_file: str | None = setting(None, "TLS and basic auth, in Prometheus's format.")
    textfile: str | None = setting(None, "Also write the metrics to this file, for node_exporter.")
    textfile_interval: float = _timeout(15.0, "Time between writes of the textfile.")
    log_format: Literal["logfmt", "json"] = setting("logfmt", "Of the log on standard error.")


@dataclass(frozen=True)
class Webhook:
    url: str | None = setting(None, "Where the agent posts changes of verdict and new failures.")
    url_file: str | None = setting(None, "A file that holds the URL, where that is a secret.")
    token_file: str | None = setting(None, "A file that holds a bearer token.")
    ca_file: str | None = setting(None, "The certificates to trust, in place of the system's.")
    timeout: float = _timeout(10.0, "For one try.")
    retry: float = _timeout(5.0, "Before the second try. It doubles each time, up to five minutes.")

    def __post_init__(self) -> None:
        if self.url and self.url_file:
            raise ValueError("give url or url_file, not both")


@dataclass(frozen=True)
class Kubernetes:
    pods: bool = setting(False, "Ask the kubelet which containers have each GPU.")
    socket: str = setting("/var/lib/kubelet/pod-resources/kubelet.sock", "The kubelet's pod-resources API.")
    pods_interval: float = _timeout(15.0, "Time between questions to the kubelet.")
    publish: bool = setting(False, "Publish the verdict as a condition of the node.")
    condition: str = setting("GpuUnhealthy", "The condition's type.")
    events: bool = setting(True, "With publish: also tell of findings and changes in events.")
    driver_grace: float = _timeout(900.0, "How long a driver may be missing before the condition is True.")
    allow_simulated: bool = setting(False, "Publish a simulated node's verdict too, for a rehearsal.")
    node: str | None = setting(None, "The node's name, in place of GPUHEALTH_NODE.")
    api_server: str | None = setting(None, "https://HOST:PORT, in place of the address that a pod is given.")
    credentials: str = setting(
        "/var/run/secrets/kubernetes.io/serviceaccount", "The directory of `token` and `ca.crt`."
    )
    heartbeat: float = _timeout(300.0, "Time between writes of a condition that has not changed.")
    timeout: float = _timeout(10.0, "For one try at the kubelet or the API server.")
    retry: float = _timeout(5.0, "Before the second try at the API server. It doubles, up to a minute.")

    def __post_init__(self) -> None:
        if not re.fullmatch("[A-Z][A-Za-z0-9]{0,62}", self.condition):
            raise ValueError("condition must be one word with a capital first, such as GpuUnhealthy")
        if re.fullmatch("Ready|NetworkUnavailable|(Memory|Disk|PID)Pressure", self.condition):
            raise ValueError(f"the condition {self.condition} is Kubernetes's own")

    @property
    def node_name(self) -> str:
        return self.node or os.environ.get("GPUHEALTH_NODE", "")


@dataclass(frozen=True)
class Config:
    expected_gpus: int | None = setting(None, "Fail when the node has fewer physical GPUs.", low=0)
    sample_interval: float = _timeout(1.0, "Time between sensor readings while a GPU is under load.")
    agent: Agent = Agent()
    amd: Amd = Amd()
    compute: Compute = Compute()
    timeouts: Timeouts = Timeouts()
    speed: Speed = Speed()
    webhook: Webhook = Webhook()
    kubernetes: Kubernetes = Kubernetes()
    slurm: Slurm = field(default_factory=Slurm)
    fleet: Fleet = field(default_factory=Fleet)
    rules: tuple[Entry, ...] = setting((), "enforce, observe or off, for a finding's id or a pattern of ids.")
    containers: tuple[Entry, ...] = setting((), "The image catalogue and the layer store.")
    host: tuple[Entry, ...] = setting((), "What the host and fabric checks expect.")
    kernel_log: tuple[Entry, ...] = setting((), "Kernel-log rules to add or amend, as kernel_log.ID.KEY.")
    tests: tuple[Entry, ...] = setting((), "Test parameters, as tests.NAME.KEY.")
    skus: tuple[Entry, ...] = setting((), "GPU models to add or amend, as skus.NAME.KEY.")


def chosen_path(path: Path | None) -> Path | None:
    """`path`, else GPUHEALTH_CONFIG, else the default file if it exists."""
    if named := path or os.environ.get("GPUHEALTH_CONFIG"):
        return Path(named)
    return DEFAULT_PATH if os.path.exists(DEFAULT_PATH) else None


def load(path: Path | None = None) -> Config:
    """Read the chosen file, over GPUHEALTH_CONFIG_DEFAULTS if that is set."""
    config = Config()
    for name in (os.environ.get("GPUHEALTH_CONFIG_DEFAULTS"), chosen_path(path)):
        if name:
            text = read_text(Path(name), LIMIT_BYTES)
            _refuse_if_others_can_write(Path(name))
            config = fill(config, parse_yaml(text, str(name)))
    return config


def _refuse_if_others_can_write(path: Path) -> None:
    """The file names libraries that we load, so whoever can change it could act as root."""
    if os.geteuid() != 0 or not path.is_file():
        return
    for part in (path, path.resolve().parent):
        if others_can_write(part):
            raise UsageError(
                f"Users other than root can change {part}, so root will not use {path.name}. "
                "Make root its owner and only writer, or copy the file to /etc/gpuhealth."
            )
