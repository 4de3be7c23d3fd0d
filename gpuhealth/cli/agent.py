import contextlib
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuhealth.agent import control, holds, imports
from gpuhealth.cli.common import Parsed, config_option
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.schema import parse_seconds


@click.group("agent", invoke_without_command=True)
@click.option(
    "--listen", metavar="HOST:PORT", help="Default: 127.0.0.1:9400. :9400 is every address; `off` is none."
)
@click.option(
    "--compat", multiple=True, type=click.Choice(["dcgm", "amd"]), help="Also serve that exporter's names."
)
@click.option("--counters", metavar="FILE", help="dcgm-exporter's counters CSV. Implies --compat dcgm.")
@click.option("--amd-prefix", metavar="TEXT", help="What stands before the names of --compat amd.")
@click.option(
    "--web-config-file",
    "--web.config.file",
    "web_config_file",
    metavar="FILE",
    help="TLS and basic auth, in Prometheus's format.",
)
@click.option("--textfile", metavar="PATH", help="Also write the metrics there, for node_exporter.")
@click.option("--log-format", type=click.Choice(["logfmt", "json"]), help="Default: logfmt.")
@config_option
@click.pass_context
def command(context: click.Context, /, config_path: Path | None, **flags: Any) -> int:
    """Watch the GPUs and serve their metrics and verdicts.

    Serves /metrics, /healthz, /v1/status and /v1/jobs/ID. SIGHUP reloads the configuration.
    """
    if context.invoked_subcommand is None:
        imports.load_lean()
        from gpuhealth.agent import daemon, settings

        daemon.Daemon(
            partial(settings.load, config_path, {key: value for key, value in flags.items() if value})
        ).run()
    return 0


def _record_reset(program: tuple[str, ...], began: float) -> None:
    from gpuhealth.core import config
    from gpuhealth.validators.ledger import resets

    if (gpus := resets.made_by(program)) is not None:
        try:
            resets.record(config.load(), gpus, began)
        except (CannotRunError, UsageError) as error:
            click.echo(f"The reset is not on record, so use `gpuhealth findings clear`. {error}", err=True)


def _hold(verb: str, done: str, seconds: float | None, program: tuple[str, ...]) -> int:
    with holds.claim(verb) if program else contextlib.nullcontext():
        if problem := control.give(control.Order(verb, seconds, claimed=bool(program))):
            raise CannotRunError(f"{problem} Try again; if they stay, only a reboot will free the GPUs.")
        if not program:
            click.echo(
                f"{done} {f'for {seconds:g} s, or ' if seconds else ''}until `gpuhealth agent resume`."
            )
            return 0
        began = time.time()
        try:
            status = subprocess.call(program)
        except OSError as error:
            raise UsageError(f"Cannot run {program[0]}: {error.strerror}.") from None
        if status == 0:
            _record_reset(program, began)
        return status if status >= 0 else 128 - status


def _hold_options(function: Callable[..., int]) -> Callable[..., int]:
    limit = Parsed("TIME", parse_seconds, 1, 365 * 86400, "from a second to a year")
    function = click.argument("program", nargs=-1, metavar="[-- COMMAND...]")(function)
    return click.option("--for", "seconds", type=limit, help="Resume by itself after this long.")(function)


@command.command("release")
@_hold_options
def release(seconds: float | None, program: tuple[str, ...]) -> int:
    """Let go of the GPUs, for a reset or a driver upgrade. With a command, only while it runs."""
    return _hold(holds.RELEASE, "The agent has let go of the GPUs,", seconds, program)


@command.command("pause-profiler")
@_hold_options
def pause_profiler(seconds: float | None, program: tuple[str, ...]) -> int:
    """Leave AMD's counters to another profiler. With a command, only while it runs."""
    return _hold(holds.PAUSE, "The profiler is paused,", seconds, program)


@command.command("resume")
def resume() -> int:
    """Undo release and pause-profiler, and restart a profiler that has stopped itself."""
    control.give(control.Order("resume"))
    click.echo("The agent is watching the GPUs.")
    return 0
