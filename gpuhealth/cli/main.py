"""The `gpuhealth` command: finds the subcommand, and turns every error into a message and an exit status."""

import gc
import importlib
import os
import sys
import traceback
from typing import NoReturn

import click

from gpuhealth import __version__
from gpuhealth.core.errors import CannotRunError, UsageError, suggest
from gpuhealth.core.findings import EXIT_UNKNOWN, EXIT_USAGE
from gpuhealth.core.text import printable

_COMMANDS = (
    "status",
    "top",
    "diag",
    "logs",
    "agent",
    "findings",
    "explain",
    "slurm",
    "fleet",
    "container",
    "bundle",
    "job",
    "simulate",
)
_NO_SUBCOMMAND = getattr(click.exceptions, "NoArgsIsHelpError", ())  # from click 8.2 on


def _keep_summaries_whole(command: click.Command) -> None:
    """Or a list of commands would cut each one's sentence at the edge of the screen."""
    command.short_help = command.get_short_help_str(200)
    for each in command.commands.values() if isinstance(command, click.Group) else ():
        _keep_summaries_whole(each)


class _LazyGroup(click.Group):
    """A command pays only for its own imports."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            raise UsageError(f"There is no command '{cmd_name}'. {suggest(cmd_name, _COMMANDS)}")
        command: click.Command = importlib.import_module(f"gpuhealth.cli.{cmd_name}").command
        _keep_summaries_whole(command)
        return command


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="gpuhealth")
def _group() -> None:
    """Diagnostics for AMD and NVIDIA GPU nodes.

    Exit status: 0 pass or warn, 2 fail, 3 unknown, 64 bad usage or configuration.
    """


def _complain(message: str, status: int) -> int:
    click.echo(f"gpuhealth: {printable(message)}", err=True)
    return status


def _run() -> int:
    try:
        with _group.make_context("gpuhealth", sys.argv[1:] or ["--help"]) as context:
            return int(_group.invoke(context) or 0)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.UsageError as error:
        if isinstance(error, _NO_SUBCOMMAND):  # its message is the whole help
            click.echo(error.message, err=True)
            return EXIT_USAGE
        path = error.ctx.command_path if error.ctx else "gpuhealth"
        return _complain(f"{error.format_message()} See `{path} --help`.", EXIT_USAGE)
    except UsageError as error:
        return _complain(str(error), EXIT_USAGE)
    except (CannotRunError, OSError) as error:
        return _complain(str(error), EXIT_UNKNOWN)
    except KeyboardInterrupt:
        return _complain("Interrupted.", EXIT_UNKNOWN)
    except Exception as error:  # our own fault must not read as the node's
        if os.environ.get("GPUHEALTH_DEBUG"):
            traceback.print_exc()
        message = f"Internal error: {type(error).__name__}: {error}. Set GPUHEALTH_DEBUG=1 to see where."
        return _complain(message, EXIT_UNKNOWN)


def main() -> NoReturn:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller; its number must not go to a file of ours
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115
    status = _run()
    gc.freeze()  # the last collection would take a tenth of a short command's time
    sys.exit(status)
