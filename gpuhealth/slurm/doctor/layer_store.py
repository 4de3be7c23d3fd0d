"""Whether the layer store can hold layers, and whether they outlast a job and the node's cleaner."""

import os
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from gpuhealth.containers import settings
from gpuhealth.containers.store import disk, places
from gpuhealth.devices.host import slurm_conf
from gpuhealth.slurm.doctor.facts import Answer, Facts, UnknownError

# Slurm's default, and all that it had before 23.02.
_USUAL_DIRECTORIES = "/tmp,/dev/shm"
_PREPARE = f"As root, run `gpuhealth slurm install` on this node, which makes {places.DEFAULT_STORE}."
_AGED_KINDS = "dDevqQC"


def _of_job_container(path: str, node: str) -> list[str]:
    options: slurm_conf.Line = {}
    lines = slurm_conf.read(path)
    for line in sorted(lines, key=lambda each: "nodename" in each):
        if "nodename" not in line or slurm_conf.includes(line["nodename"], node):
            options |= line
    is_on = not options.get("basepath", "none").lower().startswith("none")
    return options.get("dirs", _USUAL_DIRECTORIES).split(",") * is_on


def _of_namespace_yaml(path: str, node: str) -> list[str]:
    document = yaml.safe_load(Path(path).read_bytes())
    options: dict[str, Any] = document.get("defaults") or {}
    for entry in document.get("node_confs") or []:
        hosts = entry["nodes"] if isinstance(entry["nodes"], str) else ",".join(entry["nodes"])
        if slurm_conf.includes(hosts, node):
            options |= entry.get("options") or {}
    listed = [each["path"] for each in options.get("dir_confs") or []]
    is_on = not (options.get("base_path") or "none").lower().startswith("none")
    return (listed or (options.get("dirs") or _USUAL_DIRECTORIES).split(",")) * is_on


def private_directories(plugin: str, conf: str, node: str) -> list[str]:
    """Those of which Slurm gives each job an empty one of its own."""
    kind = plugin.rpartition("/")[2].lower()
    if kind not in ("tmpfs", "linux"):
        return []
    path = slurm_conf.beside(conf, "job_container.conf" if kind == "tmpfs" else "namespace.yaml")
    read = _of_job_container if kind == "tmpfs" else _of_namespace_yaml
    try:
        return [os.path.realpath(each.strip()) for each in read(path, node) if each.strip()]
    except (
        OSError,
        slurm_conf.ConfError,
        yaml.YAMLError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ):
        raise UnknownError(f"{path} cannot be read, so each job may get an empty layer store.") from None


def cleaned_by(rules: str, store: Path) -> str:
    """The directory whose age limit in these tmpfiles.d lines reaches the store, if any does."""
    lines = [line.split() for line in rules.splitlines() if len(line.split()) > 1]
    for directory in map(str, (store, *store.parents)):
        if any(kind[0] == "x" and fnmatchcase(directory, path) for kind, path, *_ in lines):
            break
        # The first line for a path counts, and a directory with one is left out of those above.
        if own := [x for x in lines if x[0][0] in _AGED_KINDS and x[1].rstrip("/") == directory]:
            return directory if own[0][5:6] not in ([], ["-"]) else ""
    return ""


def _tmpfiles_rules() -> str:
    try:
        return os.fsdecode(subprocess.run(["systemd-tmpfiles", "--cat-config"], capture_output=True).stdout)
    except OSError:
        return ""


def judge(facts: Facts) -> Answer:
    chosen = settings.load(facts.config)
    stores = places.stores(chosen)
    # Users cannot make the default, so until root has, they get the other.
    path = Path(os.path.realpath(next(filter(os.path.isdir, stores), stores[-1])))
    is_unprepared = chosen["store"] == places.DEFAULT_STORE and not os.path.isdir(chosen["store"])
    if kind := disk.unfit_file_system(str(path)):
        seen = f"The layer store {path} is on {kind}, where overlayfs cannot keep layers."
        remedy = "Put containers.store on a local disk. A shared file system serves as containers.cache."
        return Answer("fail", seen, remedy)
    plugin = facts.value("NamespaceType") or facts.value("JobContainerType")
    for private in private_directories(plugin, facts.site.conf, facts.site.node):
        if path.is_relative_to(private):
            seen = f"Slurm gives each job its own {private}, so the layer store {path} is empty at every job."
            return Answer("fail", seen, _PREPARE if is_unprepared else "Put containers.store elsewhere.")
    if aged := cleaned_by(_tmpfiles_rules(), path):
        seen = f"systemd-tmpfiles deletes old files from {aged}, and so from the containers in {path}."
        remedy = f"Put `x {path}*` in a file in /etc/tmpfiles.d."
        return Answer("warn", seen, _PREPARE if is_unprepared else remedy)
    return Answer("pass", f"{path} is on a local file system, and outlasts a job.")
