"""Checks of the SPANK plugin, and of what containers need from the node."""

import os
import pwd
import re
import subprocess
from pathlib import Path

from gpuhealth.core.paths import host_path
from gpuhealth.slurm import conf_lines, packaged, plugin, plugstack
from gpuhealth.slurm.doctor import layer_store
from gpuhealth.slurm.doctor.facts import Answer, Facts, UnknownError
from gpuhealth.slurm.doctor.places import weak_spot
from gpuhealth.slurm.plugstack import Entry
from gpuhealth.slurm.release import release_of

_INSTALL = (
    "Install the gpuhealth-slurm package for this Slurm, here and on the submit hosts."
    if packaged.IS_RUNNING
    else "Run `gpuhealth slurm install` again, here and on the submit hosts."
)
_UNUSED = Answer("skip", "Slurm does not load the plugin.")
_NOBODY = 65534


def _location(facts: Facts) -> str:
    if not facts.site.conf:
        return "The controller's plugstack.conf" if facts.is_configless else "Slurm's plugstack.conf"
    return plugstack.location(facts.settings, facts.site.conf)


def _read(path: str) -> list[Entry]:
    try:
        return plugstack.read(path)
    except OSError as error:
        raise UnknownError(f"{error.filename} cannot be read: {error.strerror}.") from None


def _ours(path: str) -> Entry | None:
    return next((each for each in _read(path) if os.path.basename(each.library) == plugin.LIBRARY), None)


def _on_disk(facts: Facts) -> Entry | None:
    """Beside the hooks, or where the manual puts it."""
    places = [os.path.dirname(os.path.realpath(x.chain[-1])) for x in facts.hooks.values() if x.chain]
    return next(filter(None, (_ours(f"{x}/{plugin.CONF}") for x in (*places, packaged.PREFIX))), None)


def _loaded(facts: Facts) -> Entry | None:
    """Where there is no file to read, as on a configless submit host, srun's own word counts."""
    if facts.site.conf:
        return _ours(_location(facts))
    if "[gpuhealth]" not in facts.srun_help:
        return None
    if entry := _on_disk(facts):
        return entry
    raise UnknownError(f"srun has our flags, from neither the hooks' directory nor {packaged.PREFIX}.")


def _installed(facts: Facts) -> Entry | None:
    return _loaded(facts) or _on_disk(facts)


def library(facts: Facts) -> Answer:
    if (entry := _installed(facts)) is None:
        seen = "No plugin is installed, so srun has no container or GPU flags of ours."
        return Answer("skip", seen, "`gpuhealth slurm install` builds it, or says what is missing.")
    for path in (entry.library, entry.value("python"), entry.value("runtime"), *entry.values("launcher")):
        if not os.path.isfile(path):
            return Answer("fail", f"The plugin needs {path or 'python= and runtime='}: not found.", _INSTALL)
    if (build := plugin.build_of(Path(entry.library).read_bytes())) is None:
        return Answer("fail", f"{entry.library} is damaged.", _INSTALL)
    built_for = plugin.release_name(build.release)
    if (release := release_of(facts.site)) and release != build.release:
        seen = f"It was built for Slurm {built_for}, and {plugin.release_name(release)} will not load it."
        return Answer("fail", f"{seen} Steps that ask for a container fail here.", _INSTALL)
    if place := weak_spot(entry.library, entry.file):
        seen = f"Users other than root can change {place}, and so act as root through the plugin."
        return Answer("fail", seen, "Make root its owner and only writer.")
    if build.source != plugin.source_digest():
        return Answer("warn", "It was built from another release of gpuhealth.", _INSTALL)
    return Answer("pass", f"{entry.library}, built for Slurm {built_for}.")


def in_plugstack(facts: Facts) -> Answer:
    if (entry := _installed(facts)) is None:
        return _UNUSED
    if not _loaded(facts):
        where = " on the controller" if facts.is_configless else ", here and on the submit hosts"
        seen = f"{_location(facts)} does not load the plugin, so srun has no container or GPU flags of ours."
        return Answer("warn", seen, f"Add `{plugstack.include_line(entry.file)}` to it{where}.")
    if entry.is_required:
        seen = "The plugin is `required`, so after an upgrade of Slurm neither slurmd nor srun will start."
        return Answer("warn", seen, f"Make it `optional` in {entry.file}.")
    if prolog := facts.value("TaskProlog"):
        seen = f"TaskProlog runs inside a job's container, and the step fails where {prolog} is not there."
        return Answer("warn", seen, "Mount it there, or move its work to the Prolog.")
    return Answer("pass", f"{_location(facts)} loads it.")


def pyxis(facts: Facts) -> Answer:
    if (entry := _loaded(facts)) is None:
        return _UNUSED
    if facts.site.conf:
        loader = next((each.file for each in _read(_location(facts)) if each.is_pyxis), "")
    else:
        loader = _location(facts) * ("[pyxis]" in facts.srun_help)
    if not loader:
        return Answer("pass", "Pyxis is not loaded.")
    if prefix := entry.value("flag_prefix"):
        return Answer("pass", f"Pyxis keeps its flags, and ours begin with --{prefix}-.")
    seen = f"{loader} loads Pyxis, which has the same flags. Slurm gives them to only one of the two."
    return Answer("fail", seen, "Take Pyxis out, or install with --flag-prefix.")


def store(facts: Facts) -> Answer:
    if _installed(facts) is None:
        return _UNUSED
    answer = layer_store.judge(facts)
    return answer._replace(status="warn") if answer.status == "fail" and not _loaded(facts) else answer


def start(facts: Facts) -> Answer:
    """With the plugin's own interpreter and variables, so that it also shows whether users may run them."""
    if (entry := _installed(facts)) is None:
        return _UNUSED
    is_root, launcher = os.geteuid() == 0, entry.value("launcher")
    direct = [entry.value("python"), "-I", "-B", "-m", "gpuhealth.containers.trial"]
    command = [launcher, "trial"] if launcher else direct
    user = pwd.getpwuid(os.geteuid() or int(os.environ.get("SUDO_UID") or 0) or _NOBODY)
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            env=entry.variables,
            cwd="/",
            user=user.pw_uid if is_root else None,
            group=user.pw_gid if is_root else None,
            extra_groups=[] if is_root else None,
        )
        if not done.returncode:
            return Answer("pass", f"A container starts for {user.pw_name}.")
        why, remedy = os.fsdecode(done.stderr).strip().rpartition("\n")[2][:600] or "It gave no reason.", ""
    except OSError as error:
        why, remedy = f"{command[0]}: {error.strerror}.", "Install gpuhealth where every user may run it."
    return Answer(
        "fail" if _loaded(facts) else "warn", f"No container starts for {user.pw_name}. {why}", remedy
    )


def _slurmds_memlock() -> str:
    """The hard limit, or nothing where no slurmd is to be seen."""
    for process in host_path("/proc").glob("[0-9]*"):
        try:
            if (process / "comm").read_bytes() == b"slurmd\n":
                return str(re.findall(r"Max locked memory +\S+ +(\S+)", (process / "limits").read_text())[0])
        except (OSError, IndexError):
            continue
    return ""


def memlock(facts: Facts) -> Answer:
    if _installed(facts) is None:
        return _UNUSED
    if not conf_lines.has_rdma():
        return Answer("skip", "This node has no RDMA device.")
    if (limit := _slurmds_memlock()).isdigit():
        seen = f"slurmd may lock {int(limit) // 1024} KiB. RDMA needs more, and a container cannot raise it."
        return Answer("warn", seen, "Give slurmd's unit LimitMEMLOCK=infinity.")
    if lines := conf_lines.memlock(facts.settings):
        seen = "Jobs take the submit host's limit on locked memory, which may be too low for RDMA."
        return Answer("warn", seen, f"Set {lines[0]} in slurm.conf.{''.join(x[1:] for x in lines[1:])}")
    return Answer(
        "pass", "Jobs take slurmd's limit on locked memory" + (", which is none." if limit else ".")
    )
