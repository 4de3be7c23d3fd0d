"""What several checks need, gathered once. Asking for a fact that could not be had makes a check unknown."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from gpuhealth.core.config import Config
from gpuhealth.core.findings import Status
from gpuhealth.devices.host import slurm_conf
from gpuhealth.devices.host.slurm_conf import ConfError, Line
from gpuhealth.slurm import bulletin, site
from gpuhealth.slurm.conf_lines import KEYS
from gpuhealth.slurm.controller import Controller, ControllerError, Node
from gpuhealth.slurm.doctor import hook_files
from gpuhealth.slurm.doctor.hook_files import Search
from gpuhealth.slurm.release import release_of
from gpuhealth.slurm.site import Site


class UnknownError(Exception):
    """A check cannot be made."""


class Answer(NamedTuple):
    status: Status
    seen: str
    remedy: str = ""


class Device(NamedTuple):
    vendor: str
    partitions: int


@dataclass
class Facts:
    config: Config
    gathered: dict[str, Any] = field(default_factory=dict)

    def lack(self, name: str) -> str:
        """Why it could not be had; empty if it was."""
        return str(self.gathered[name]) if isinstance(self.gathered[name], UnknownError) else ""

    def _get(self, name: str) -> Any:
        if why := self.lack(name):
            raise UnknownError(why)
        return self.gathered[name]

    @property
    def site(self) -> Site:
        return cast(Site, self._get("site"))

    @property
    def file(self) -> list[Line]:
        return cast(list[Line], self._get("file"))

    @property
    def settings(self) -> list[Line]:
        """The controller's, or else the file's."""
        if self.lack("live") and self.lack("file"):
            raise UnknownError("Neither the controller nor slurm.conf gave Slurm's settings.")
        return self.file if self.lack("live") else cast(list[Line], self._get("live"))

    @property
    def nodes(self) -> list[Node]:
        return cast(list[Node], self._get("nodes"))

    @property
    def gpus(self) -> dict[str, Device]:
        return cast(dict[str, Device], self._get("gpus"))

    @property
    def hooks(self) -> dict[str, Search]:
        return cast(dict[str, Search], self._get("hooks"))

    @property
    def srun_help(self) -> str:
        return cast(str, self._get("srun_help"))

    @property
    def is_configless(self) -> bool:
        return "enable_configless" in self.words("SlurmctldParameters")

    @property
    def fetches_settings(self) -> bool:
        """Whether this host has no slurm.conf, and needs none."""
        return not self.site.conf and not self.lack("live") and self.is_configless

    @property
    def is_only_for_submitting(self) -> bool:
        """A configless slurmd keeps a copy of slurm.conf, so a host with none is not a misnamed node."""
        return self.fetches_settings and all(node.name != self.site.node for node in self.nodes)

    def value(self, key: str) -> str:
        return slurm_conf.value(self.settings, key)

    def words(self, key: str) -> list[str]:
        return slurm_conf.words(self.value(key))


def parse_settings(text: str) -> list[Line]:
    """From `scontrol show config`. Several prologs are Prolog[0], Prolog[1] and so on."""
    pairs = re.findall(r"^(\w+)(?:\[[0-9]+\])? *= (.*)$", text, re.MULTILINE)
    return [{key.lower(): value.strip()} for key, value in pairs if value.strip() not in ("", "(null)")]


def find_site(facts: Facts) -> Site:
    return site.find(facts.config.slurm)


def read_file(facts: Facts) -> list[Line]:
    if not facts.site.conf:
        raise UnknownError("No slurm.conf was found.")
    try:
        return slurm_conf.read(facts.site.conf)
    except ConfError as error:
        raise UnknownError(f"{error}.") from None


def _controller(facts: Facts) -> Controller:
    return Controller(facts.site, facts.config.slurm.controller_timeout)


def ask_settings(facts: Facts) -> list[Line]:
    try:
        found = parse_settings(_controller(facts).run("scontrol", "show", "config"))
    except ControllerError as error:
        raise UnknownError(f"No answer from the controller: {error}.") from None
    if not found:
        raise UnknownError("`scontrol show config` printed no settings.")
    return found


def ask_nodes(facts: Facts) -> list[Node]:
    if facts.lack("live"):
        raise UnknownError("The controller did not answer.")
    try:
        return _controller(facts).nodes()
    except ControllerError as error:
        raise UnknownError(f"No list of nodes: {error}.") from None


def ask_srun(facts: Facts) -> str:
    """Its help, which lists the plugins' flags. Only for a host whose plugstack.conf cannot be read."""
    if facts.site.conf:
        return ""
    try:
        return _controller(facts).run("srun", "--help")
    except ControllerError as error:
        raise UnknownError(f"No slurm.conf was found, and {error}.") from None


def list_gpus(facts: Facts) -> dict[str, Device]:
    if document := bulletin.read():
        return {gpu["pci"]: Device(gpu["vendor"], gpu["partitions"]) for gpu in document["gpus"]}
    from gpuhealth.devices.sampler import Sampler
    from gpuhealth.devices.skus import SkuTable

    with Sampler(facts.config, SkuTable(facts.config.skus)) as sampler:
        snapshot = sampler.sample()
    for gpu in snapshot.gpus:
        if gpu.presence != "ok" and "vfio" not in gpu.presence_reason:
            raise UnknownError(f"The GPU at {gpu.pci} cannot be read: {gpu.presence_reason}.")
    return {gpu.pci: Device(gpu.vendor, len(gpu.partitions)) for gpu in snapshot.in_scope}


def find_hooks(facts: Facts) -> dict[str, Search]:
    named = {hook: slurm_conf.values(facts.settings, key) for hook, key in KEYS.items()}
    only_last = any(len(each) > 1 for each in named.values()) and () < release_of(facts.site) < (24, 5)
    return {
        hook: hook_files.search(
            hook, each[-1:] if only_last or hook == "healthcheck" else each, facts.site.conf
        )
        for hook, each in named.items()
    }
