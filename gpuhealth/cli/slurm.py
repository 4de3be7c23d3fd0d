import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import click

from gpuhealth.cli import slurm_flags
from gpuhealth.cli.common import config_option, emit, json_option, strict_option
from gpuhealth.core import config
from gpuhealth.core.config import Config
from gpuhealth.core.errors import UsageError
from gpuhealth.core.findings import counting, exit_status, worst
from gpuhealth.core.plain import plain
from gpuhealth.slurm import notes, scripts


@click.group("slurm")
def command() -> None:
    """Keep Slurm's jobs off bad GPUs. Start with `install`, then `doctor`."""


command.add_command(slurm_flags.gpu_check)
command.add_command(slurm_flags.pause_profiler)


def _load(path: Path | None) -> Config:
    if path:  # for the commands that a hook runs in turn
        os.environ["GPUHEALTH_CONFIG"] = str(path.absolute())
    return config.load(path)


@command.command("install")
@click.option(
    "--prefix", required=True, type=click.Path(path_type=Path), metavar="DIR", help="Where the files go."
)
@click.option(
    "--slurm-headers",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where slurm/spank.h is. Default: the include directory beside scontrol's.",
)
@click.option(
    "--flag-prefix", default="", metavar="WORD", help="Offer --WORD-container-image and so on, beside Pyxis."
)
@click.option(
    "--plugin-option",
    multiple=True,
    metavar="KEY=VALUE",
    help="container_scope, execute_entrypoint or sbatch_support, as in Pyxis. Repeatable.",
)
@json_option
@config_option
def install(
    prefix: Path,
    slurm_headers: Path | None,
    flag_prefix: str,
    plugin_option: tuple[str, ...],
    as_json: bool,
    config_path: Path | None,
) -> int:
    """Write the hooks, build the plugin, and print this node's lines for Slurm's files."""
    from gpuhealth.slurm.installation import install
    from gpuhealth.slurm.plugin import Choices

    done = install(prefix, config_path, Choices(slurm_headers, flag_prefix, plugin_option))
    emit(json.dumps(plain({"schema": 1, **vars(done)}), indent=2) if as_json else str(done))
    return 0


@command.command("doctor")
@json_option
@strict_option
@config_option
def doctor_command(as_json: bool, strict: bool, config_path: Path | None) -> int:
    """Look for the usual mistakes in the set-up. Changes nothing."""
    from gpuhealth.reports import checkup
    from gpuhealth.slurm import doctor

    checks = doctor.examine(_load(config_path))
    emit(json.dumps(checkup.to_json(checks), indent=2) if as_json else checkup.render(checks))
    return exit_status(checkup.verdict(checks), strict)


@command.command("status")
@json_option
@strict_option
@config_option
def status(as_json: bool, strict: bool, config_path: Path | None) -> int:
    """Show what was drained and resumed here, or would have been, and the hooks' own problems."""
    from gpuhealth.core.paths import is_simulated
    from gpuhealth.reports import slurm_status
    from gpuhealth.reports.json_format import SCHEMA, finding_entry
    from gpuhealth.slurm import bulletin
    from gpuhealth.slurm.steward import Steward

    steward = Steward(_load(config_path))
    desk, agent = steward.desk, (bulletin.read() or {}).get("verdict")
    problems, deeds = [*notes.problems(), *desk.doubts], desk.deeds(simulated_too=True)
    result = worst([agent or desk.verdict(desk.items()), *counting(problems)])
    document = {
        "schema": SCHEMA,
        "host": steward.site.node,
        "simulated": is_simulated(),
        "verdict": result,
        "mode": "enforce" if steward.enforces else "observe",
        "agent": agent,
        "events": deeds,
        "findings": [finding_entry(each, is_simulated()) for each in problems],
    }
    emit(
        json.dumps(plain(document), indent=2)
        if as_json
        else slurm_status.render(steward.site.node, steward.enforces, agent, deeds, problems, result)
    )
    return exit_status(result, strict)


def _job() -> str:
    job = os.environ.get("SLURM_JOB_ID", "")
    if not re.fullmatch("[0-9]{1,20}", job):
        raise UsageError(
            "SLURM_JOB_ID is not set. Slurm runs this, through the script from `gpuhealth slurm install`."
        )
    return job


@contextlib.contextmanager
def _as_hook(name: str) -> Iterator[None]:
    """The script notes a failure, since there may be no Python to do it. A success withdraws the note."""
    yield
    notes.withdraw(name)


@command.command("prolog")
@config_option
def prolog_command(config_path: Path | None) -> int:
    """Admit a job, or drain the node. For the script from `install`, never for slurm.conf itself."""
    from gpuhealth.slurm import prolog

    with _as_hook("prolog"):
        refused = prolog.run(_load(config_path), _job())
    return scripts.DRAINED if refused else 0


@command.command("epilog")
@config_option
def epilog_command(config_path: Path | None) -> int:
    """Look at what a job has left, and sum it up. For the script from `install`."""
    from gpuhealth.slurm import epilog

    with _as_hook("epilog"):
        epilog.run(_load(config_path), _job())
    return 0


@command.command("healthcheck")
@config_option
def healthcheck_command(config_path: Path | None) -> int:
    """Drain the node for a fault, or start its return to service. For the script from `install`."""
    from gpuhealth.slurm import healthcheck, store_space

    with _as_hook("healthcheck"):
        healthcheck.run(settings := _load(config_path))
        store_space.free_if_crowded(settings)
    return 0


@command.command("work", hidden=True)
def work() -> int:
    """What the health check starts and does not wait for."""
    from gpuhealth.slurm import healthcheck

    try:
        with _as_hook("work"):
            healthcheck.work(config.load())
    except Exception as error:
        notes.report("work", f"The repair or test of this node stopped: {error}")
        raise
    return 0
