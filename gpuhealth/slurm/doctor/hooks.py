"""Checks of the hook scripts and of all that they run."""

import os
import subprocess
from pathlib import Path

from gpuhealth.core import config
from gpuhealth.core.errors import UsageError
from gpuhealth.core.paths import run_directory
from gpuhealth.slurm import bulletin, packaged, quick, scripts
from gpuhealth.slurm.conf_lines import KEYS, OVERRUN_SECONDS, slurms_limit
from gpuhealth.slurm.doctor.facts import Answer, Facts, UnknownError
from gpuhealth.slurm.doctor.hook_files import Script
from gpuhealth.slurm.doctor.places import network_mount, weak_spot

_INSTALL = "Run `gpuhealth slurm install` again."
_ADD = "Add the line that `gpuhealth slurm install` prints, and run `scontrol reconfigure`."
_NONE = Answer("skip", "None of our hooks is in use.")
_LOCATE = "import importlib.util as u; print(u.find_spec('gpuhealth').submodule_search_locations[0])"


def installed(hook: str, facts: Facts) -> Answer:
    found, key = facts.hooks[hook], KEYS[hook]
    harm = "Slurm drains the node for it" if hook != "healthcheck" else "it does nothing"
    if found.direct:
        seen = f"{found.direct[0]} runs gpuhealth without our script, so Slurm sees our crashes and hangs."
        return Answer("fail", seen, f"Call the {hook} script that `gpuhealth slurm install` writes.")
    if found.missing:
        return Answer("fail", f"{key} names {found.missing[0]}, which is missing: {harm}.", _INSTALL)
    if found.misplaced:
        return Answer("fail", f"{found.misplaced[0]} is damaged, or is not the {hook} script.", _INSTALL)
    if stuck := [path for path in found.chain if not os.stat(path).st_mode & 0o111]:
        return Answer("fail", f"{stuck[0]} is not executable: {harm}.", f"Run `chmod 755 {stuck[0]}`.")
    if found.script:
        return Answer("pass", " calls ".join(found.chain))
    if found.opaque:
        seen = f"Whether {found.opaque[0]} calls our {hook} cannot be told."
        return Answer(
            "unknown", seen, "Run the doctor as root, and have a wrapper give our script's full path."
        )
    seen = (
        f"{key} is {', '.join(found.named)}, which does not call ours."
        if found.named
        else f"{key} is not set."
    )
    return Answer("fail" if hook == "prolog" else "warn", seen, _ADD)


def _scripts(facts: Facts) -> list[Script]:
    return [each.script for each in facts.hooks.values() if each.script]


def _config_path(script: Script) -> str:
    return script.variables.get("GPUHEALTH_CONFIG") or str(config.DEFAULT_PATH)


def _own_files(facts: Facts) -> list[str]:
    """The scripts and their interpreters."""
    chains = [path for each in facts.hooks.values() for path in each.chain]
    return chains + [each.interpreter for each in _scripts(facts)]


def _python(facts: Facts, program: str, code: str) -> str:
    """Its last line. Raises OSError."""
    done = subprocess.run(
        [program, "-I", "-B", "-c", code],
        capture_output=True,
        stdin=subprocess.DEVNULL,
        timeout=facts.config.timeouts.read,
        env={},
        cwd="/",
    )
    said = os.fsdecode(done.stderr if done.returncode else done.stdout).strip().rpartition("\n")[2]
    if done.returncode:
        raise OSError(said[:200] or f"status {done.returncode}")
    return said


def _refuse_if_open(paths: list[str]) -> None:
    """Root must not run what others have written."""
    if os.geteuid() == 0 and (place := weak_spot(*paths)):
        raise UnknownError(f"Not tried, since users other than root can change {place}.")


def _package(facts: Facts, program: str) -> str:
    """Where that interpreter finds gpuhealth, without importing it."""
    _refuse_if_open(_own_files(facts))
    if (key := f"package of {program}") not in facts.gathered:
        facts.gathered[key] = _python(facts, program, _LOCATE)
    return str(facts.gathered[key])


def _all_files(facts: Facts) -> list[str]:
    found = _own_files(facts)
    for script in _scripts(facts):
        found += [script.program, _config_path(script), script.variables.get("GPUHEALTH_SCONTROL", "")]
        try:
            found.append(_package(facts, script.interpreter))
        except (OSError, UnknownError):
            continue  # the interpreter's check says so
    return [path for path in dict.fromkeys(found) if path not in ("", os.devnull)]


def interpreter(facts: Facts) -> Answer:
    programs = sorted({each.interpreter for each in _scripts(facts)})
    for program in programs:
        if Path(program).is_relative_to(packaged.HOME) and not packaged.READY.exists():
            seen = "The gpuhealth package is removed or half installed, so the hooks check nothing."
            return Answer("fail", seen, "Install it again, or finish with `dpkg --configure -a`.")
        try:
            _refuse_if_open([_package(facts, program)])
            _python(facts, program, "import gpuhealth.cli.main, gpuhealth.slurm.prolog")
        except PermissionError:
            if os.geteuid() != 0:
                return Answer("unknown", f"You may not run {program}.", "Run the doctor as root.")
            return Answer("fail", f"{program} is not executable, so the hooks check nothing.", _INSTALL)
        except OSError as error:
            why = error.strerror or ("it is not installed there" if "NoneType" in str(error) else error)
            seen = f"`{program} -I` cannot import gpuhealth ({why}), so the hooks check nothing."
            return Answer("fail", seen, f"Install gpuhealth without PYTHONPATH or --user. {_INSTALL}")
    if gone := [
        each.program for each in _scripts(facts) if each.program and not os.path.exists(each.program)
    ]:
        return Answer("fail", f"{gone[0]} is missing, so the prolog checks nothing.", _INSTALL)
    return Answer("pass", f"{', '.join(programs)} imports gpuhealth.") if programs else _NONE


def permissions(facts: Facts) -> Answer:
    if not (paths := _all_files(facts)):
        return _NONE
    if place := weak_spot(*paths):
        seen = f"Users other than root can change {place}, and so act as root through the hooks."
        return Answer("fail", seen, "Make root its owner and only writer.")
    return Answer("pass", "Only root can change the hooks and what they run.")


def local_files(facts: Facts) -> Answer:
    if not (paths := _all_files(facts)):
        return _NONE
    for path in paths:
        if mount := network_mount(Path(path)) or network_mount(Path(os.path.realpath(path))):
            seen = f"{path} is on {mount.kind} ({mount.point}). If that hangs, so does every job's start."
            return Answer("warn", seen, "Install gpuhealth and its hooks on the node's own disk.")
    return Answer("pass", "The hooks and what they run are on local file systems.")


def _carried_config(script: Script) -> config.Config:
    """Raises UsageError. Checks run in a child, so the environment is ours to change."""
    for name in ("GPUHEALTH_CONFIG", "GPUHEALTH_CONFIG_DEFAULTS"):
        os.environ[name] = script.variables.get(name, "")
    path = _config_path(script)
    if os.path.exists(path) and not os.access(path, os.R_OK):
        raise UnknownError(f"You may not read {path}. Run the doctor as root.")
    return config.load()


def configuration(facts: Facts) -> Answer:
    for script in _scripts(facts):
        path, told = _config_path(script), script.variables
        try:
            _carried_config(script)
        except UsageError as error:
            return Answer(
                "fail", f"The {script.hook} cannot use its configuration: {error}", f"Mend it. {_INSTALL}"
            )
        if script.hook == "healthcheck" and told.get("SLURM_CONF") and not os.path.exists(told["SLURM_CONF"]):
            return Answer(
                "fail", f"The healthcheck carries {told['SLURM_CONF']}, which is missing.", _INSTALL
            )
        run = told.get("GPUHEALTH_RUN_DIR") or "/run/gpuhealth"
        agent = quick.fresh_bulletin(run, told.get("GPUHEALTH_ROOT", ""))
        if agent is None and bulletin.read():
            seen = (
                f"The {script.hook} looks for the verdict in {run}. The agent writes it in {run_directory()}."
            )
            return Answer("warn", seen, "Run `gpuhealth slurm install` with the agent's environment.")
        if agent and agent[0].get("config") != quick.signature(path):
            seen = f"The agent does not run with {path} as it now is, so every prolog takes the slow way."
            return Answer("warn", seen, "Restart the agent, or install the hooks with the agent's --config.")
    paths = sorted({x if os.path.isfile(x) else "the defaults" for x in map(_config_path, _scripts(facts))})
    return Answer("pass", f"The hooks use {' and '.join(paths)}.") if paths else _NONE


def time_limits(facts: Facts) -> Answer:
    found = _scripts(facts)
    for script in found:
        longest = script.limit + OVERRUN_SECONDS
        if (slurms := slurms_limit(facts.settings, script.hook)) and slurms[1] < longest:
            drains = script.hook != "healthcheck"
            seen = f"The {script.hook} may take {longest} s, and {slurms[0]} is {slurms[1]} s."
            remedy = f"Raise {slurms[0]} above {longest}, or shorten ours and install again."
            return Answer(
                "fail" if drains else "warn", seen + " A slow hook would drain the node." * drains, remedy
            )
    for script in found:
        try:
            wanted = scripts.time_limit(script.hook, _carried_config(script))
        except UsageError:
            raise UnknownError("The hooks' configuration cannot be used.") from None
        if wanted != script.limit:
            seen = (
                f"The {script.hook}'s limit is {script.limit} s. Its configuration now calls for {wanted} s."
            )
            return Answer("warn", seen, _INSTALL)
    return Answer("pass", ", ".join(f"{each.hook} {each.limit} s" for each in found)) if found else _NONE
