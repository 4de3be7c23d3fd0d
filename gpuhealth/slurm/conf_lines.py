"""The lines that slurm.conf, gres.conf and plugstack.conf need for this node. Each can be pasted as it is."""

import fnmatch
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gpuhealth.core.config import Config
from gpuhealth.core.paths import host_path
from gpuhealth.core.readings import known
from gpuhealth.core.text import printable
from gpuhealth.devices import device_files
from gpuhealth.devices.host import slurm_conf
from gpuhealth.devices.host.pci import local_cpus
from gpuhealth.devices.host.slurm_conf import ConfError, Line
from gpuhealth.devices.model import Gpu
from gpuhealth.slurm import plugstack, scripts
from gpuhealth.slurm.site import Site

KEYS = {"prolog": "Prolog", "epilog": "Epilog", "healthcheck": "HealthCheckProgram"}
NO_HOLD = "nohold_on_prolog_fail"
OVERRUN_SECONDS = 5  # after its limit, a script ends the hook and leaves a note
# `scontrol reconfigure` ignores a new GresTypes, and a controller that is restarted first drains the nodes.
RESTART = "Restart every slurmd, and only then slurmctld."

_INTERVAL_SECONDS = 300
_UNLIMITED = 65534


def seconds(text: str) -> int | None:
    """Of `10` in a file or `10 sec` from the controller. None: not set, or without limit."""
    number = re.match("[0-9]{1,9}", text)
    return int(number[0]) if number and int(number[0]) < _UNLIMITED else None


def slurms_limit(lines: Sequence[Line], hook: str) -> tuple[str, int] | None:
    """The setting by which Slurm ends a hook, and its value."""
    if hook == "healthcheck":
        return "HealthCheckTimeout", seconds(slurm_conf.value(lines, "HealthCheckTimeout")) or 60
    key = f"{KEYS[hook]}Timeout" if slurm_conf.value(lines, f"{hook}timeout") else "PrologEpilogTimeout"
    limit = seconds(slurm_conf.value(lines, key))
    return None if limit is None else (key, limit)


def reaches_drained_nodes(states: str) -> bool:
    chosen = set(slurm_conf.words(states)) - {"cycle"}
    return not chosen or bool(chosen & {"any", "idle"})


def _setting(key: str, text: str) -> str:
    text = re.sub(r"([\\#])", r"\\\1", text)
    return f'{key}="{text}"' if re.search(r"\s", text) else f"{key}={text}"


def _merged(lines: Sequence[Line], key: str, *wanted: str) -> str:
    present = slurm_conf.value(lines, key)
    missing = [each for each in wanted if each.lower() not in slurm_conf.words(present)]
    return _setting(key, ",".join(filter(None, [present, *missing])))


def _hook(lines: Sequence[Line], hook: str, path: str) -> list[str]:
    key, present = KEYS[hook], slurm_conf.values(lines, KEYS[hook])
    if not present or any(fnmatch.fnmatchcase(path, x) and x.count("/") == path.count("/") for x in present):
        return [_setting(key, each) for each in present or [path]]
    found = [f"# {key} is already {', '.join(present)}. Keep it, and end that script with: exec {path}"]
    if hook != "healthcheck":
        found += ["# Or link ours where its pattern matches. Or, from Slurm 24.05, add a second line:"]
        found += [f"# {_setting(key, path)}"]
    return found


def _timing(lines: Sequence[Line], config: Config) -> list[str]:
    interval = seconds(slurm_conf.value(lines, "HealthCheckInterval")) or _INTERVAL_SECONDS
    states = slurm_conf.value(lines, "HealthCheckNodeState")
    found = [
        f"HealthCheckInterval={interval}",
        f"HealthCheckNodeState={states if states and reaches_drained_nodes(states) else 'ANY,CYCLE'}",
    ]
    needs = {hook: scripts.time_limit(hook, config) + OVERRUN_SECONDS for hook in KEYS}
    raised: dict[str, int] = {}
    for hook, need in needs.items():
        if (limit := slurms_limit(lines, hook)) and limit[1] < need:
            raised[limit[0]] = max(raised.get(limit[0], 0), need + OVERRUN_SECONDS)
    start = seconds(slurm_conf.value(lines, "BatchStartTimeout")) or 0
    if config.slurm.prolog_tests and start < needs["prolog"]:
        raised["BatchStartTimeout"] = needs["prolog"]
    return found + [f"{key}={min(limit, _UNLIMITED - 1)}" for key, limit in raised.items()]


def has_rdma() -> bool:
    return any(host_path("/sys/class/infiniband").glob("*"))


def memlock(lines: Sequence[Line]) -> list[str]:
    """What keeps the submit host's limit on locked memory from jobs. Slurm takes only one of the two keys."""
    key = "PropagateResourceLimits"
    excepted, copied = (slurm_conf.words(slurm_conf.value(lines, each)) for each in (f"{key}Except", key))
    if {"memlock", "all"} & set(excepted):
        return []
    if excepted or not copied:
        return [_merged(lines, f"{key}Except", "MEMLOCK")]
    if "all" in copied:
        return [f"{key}Except=MEMLOCK", f"# Take {key}=ALL out."]
    others = ",".join(each.upper() for each in copied if each != "memlock")
    return [f"{key}={others or 'NONE'}"] * ("memlock" in copied)


def _cores(address: str, node: Line) -> str:
    """Its whole socket, in Slurm's own numbering. Empty unless slurm.conf has the sockets as they are."""
    sockets: dict[int, dict[int, str]] = {}
    try:
        for topology in host_path("/sys/devices/system/cpu").glob("cpu[0-9]*/topology"):
            socket, core = ((topology / name).read_text() for name in ("physical_package_id", "core_id"))
            sockets.setdefault(int(socket), {})[int(topology.parent.name[3:])] = core
    except (OSError, ValueError):
        return ""
    sizes = {len(set(cores.values())) for cores in sockets.values()}
    near = local_cpus(address)
    homes = [rank for rank, socket in enumerate(sorted(sockets)) if near & sockets[socket].keys()]
    told = node.get("sockets", node.get("socketsperboard")), node.get("corespersocket")
    if len(sockets) < 2 or len(homes) != 1 or len(sizes) != 1 or told != (str(len(sockets)), str(max(sizes))):
        return ""
    return f" Cores={homes[0] * max(sizes)}-{(homes[0] + 1) * max(sizes) - 1}"


def _type(gpu: Gpu, profile: str = "") -> str:
    name = gpu.vendor if gpu.model == "unknown" else gpu.model
    if len(gpu.partitions) > 1:
        name += f" {(known(gpu.partition_mode) or 'part').partition('/')[0]}"
    return re.sub("[^a-z0-9.+]+", "_", (profile or name).lower()).strip("_")


def _gres(site: Site, node: Line, gpus: Sequence[Gpu]) -> tuple[Counter[str], list[str]]:
    """The count of each type, and the lines of gres.conf."""
    if any(part.profile for gpu in gpus for part in gpu.partitions):
        profiles = [_type(gpu, part.profile) for gpu in gpus for part in gpu.partitions]
        why = "# Only a Slurm built with NVML can give a job its MIG instance's UUID."
        return Counter(profiles), [why, f"NodeName={site.node} AutoDetect=nvml"]
    # In the runtime's order, so that Slurm's numbers select the right GPUs also with no device cgroup.
    by_address, nvidia = {gpu.pci: gpu for gpu in gpus}, device_files.nvidia_files()
    files = [(file, by_address[pci]) for file, pci in device_files.amd_files().items() if pci in by_address]
    files += [(file, gpu) for gpu in gpus for file, pci in nvidia.items() if pci == gpu.pci]
    types = [_type(gpu) for _, gpu in files]
    present = slurm_conf.gpu_counts(node.get("gres", ""))
    if len(set(types)) == 1 and list(present.values()) == [len(files)] and "" not in present:
        types = list(present) * len(files)  # the site's jobs ask for it by that name
    flags = ",".join(sorted({f"{gpu.vendor}_gpu_env" for _, gpu in files}))  # Slurm wants them all alike
    cores = {gpu.pci: _cores(gpu.pci, node) for gpu in gpus}
    cores = cores if all(cores.values()) else dict.fromkeys(cores, "")
    lines = [
        f"NodeName={site.node} Name=gpu Type={kind} File={file}{cores[gpu.pci]} Flags={flags}"
        for kind, (file, gpu) in zip(types, files, strict=True)
    ]
    listed = {gpu.pci for _, gpu in files}
    absent = [
        f"# The GPU at {pci} has no device file, and is left out." for pci in by_address if pci not in listed
    ]
    return Counter(types), [f"NodeName={site.node} AutoDetect=off"] * bool(lines) + lines + absent


def advice(prefix: Path, config: Config, site: Site, gpus: Sequence[Gpu]) -> dict[str, list[str]]:
    """By file. A line replaces the one with its key, whose present values it keeps."""
    try:
        lines = slurm_conf.read(site.conf) if site.conf else []
        node = slurm_conf.node(lines, site.node) or {}
    except ConfError:
        lines, node = [], {}
    main = [] if lines else ["# slurm.conf could not be read. Where it has one of these lists, add to that."]
    for hook in KEYS:
        main += _hook(lines, hook, str(prefix.absolute() / hook))
    main += _timing(lines, config)
    main += [
        _merged(lines, "PrologFlags", "Alloc", "DeferBatch"),
        _merged(lines, "SchedulerParameters", NO_HOLD),
    ]
    if "runinjob" in slurm_conf.words(slurm_conf.value(lines, "PrologFlags")):
        main += ["# RunInJob hides the other GPUs from the hooks. Take it out if you can."]
    main += memlock(lines) if has_rdma() else []
    counts, gres = _gres(site, node, gpus)
    if counts:
        others = [x for x in node.get("gres", "").split(",") if x and not slurm_conf.gpu_counts(x)]
        entries = ",".join([*(f"gpu:{kind}:{count}" for kind, count in counts.items()), *others])
        main += [_merged(lines, "GresTypes", "gpu"), f"# On the NodeName line of {site.node}: Gres={entries}"]
    files = {"slurm.conf": main, "gres.conf": gres or ["# No GPU was found on this node."]}
    return {name: list(map(printable, found)) for name, found in files.items()}


def plugstack_advice(included: Path, site: Site, flag_prefix: str) -> list[str]:
    found = [
        "# On the submit hosts too, after the same install there.",
        plugstack.include_line(str(included)),
    ]
    try:
        entries = plugstack.read(plugstack.location(slurm_conf.read(site.conf), site.conf))
    except (ConfError, OSError):
        entries = []
    if not flag_prefix and any(each.is_pyxis for each in entries):
        found += ["# Pyxis has the same flags. Take it out, or install with --flag-prefix to try both."]
    return found
