import json
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click

from gpuhealth.cli.common import Parsed, config_option, emit, json_option, strict_option
from gpuhealth.core import config
from gpuhealth.core.config import Config
from gpuhealth.core.errors import UsageError, suggest
from gpuhealth.core.findings import exit_status
from gpuhealth.core.plain import plain
from gpuhealth.core.schema import parse_seconds
from gpuhealth.core.text import printable
from gpuhealth.devices.amd.source import AmdSource
from gpuhealth.devices.host import pci
from gpuhealth.devices.nvidia.source import NvidiaSource
from gpuhealth.reports import records
from gpuhealth.reports.json_format import SCHEMA
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.explanations import Explanations
from gpuhealth.validators.ledger.desk import Desk

_gpus_option = click.option(
    "-i", "--gpus", metavar="LIST", help="Only these GPUs: indexes, PCI addresses, UUIDs or serials."
)
_note_option = click.option(
    "--note", "--reason", default="", metavar="TEXT", help="Why. It is kept, with your name."
)


@click.group("findings", invoke_without_command=True)
@click.option("-a", "--all", "everything", is_flag=True, help="Also those that were cleared.")
@_gpus_option
@json_option
@strict_option
@config_option
@click.pass_context
def command(
    context: click.Context,
    /,
    everything: bool,
    gpus: str | None,
    as_json: bool,
    strict: bool,
    config_path: Path | None,
) -> int:
    """List the findings on record, or clear or silence them. Reads no GPU."""
    if context.invoked_subcommand:
        if everything or gpus:
            raise UsageError(f"Put the options after `{context.invoked_subcommand}`.")
        return 0
    desk = Desk(settings := config.load(config_path))
    if desk.is_empty and not _has_a_gpu(settings):  # on a login node, a pass would be taken for the cluster's
        found = finding("node.no-gpu", None, "This machine has no GPU, and the record is its own")
        remedy = "Run `gpuhealth fleet status` for the cluster, or run this on a GPU node."
        desk.other_doubts.append(replace(found, remedy=remedy))
    items = [each for each in desk.items(gpus) if everything or each.record.closed is None]
    emit((records.render_json if as_json else records.render)(desk, items))
    return exit_status(desk.verdict(items), strict)


def _has_a_gpu(settings: Config) -> bool:
    devices = pci.gpu_like_devices()
    return any(x.has_driver() or any(map(x.is_gpu, devices)) for x in (AmdSource(settings), NvidiaSource()))


def _given(name: str) -> Any:
    """An option's value, from before or after the subcommand."""
    context = click.get_current_context()
    return context.params[name] or (context.parent and context.parent.params[name])


def _shared_options(function: Callable[..., int]) -> Callable[..., int]:
    return json_option(config_option(function))


def _settings() -> Config:
    return config.load(_given("config_path"))


def _tell(key: str, entries: object, lines: list[str]) -> int:
    document = plain({"schema": SCHEMA, key: entries})
    emit(json.dumps(document, indent=2) if _given("as_json") else "\n".join(map(printable, lines)))
    return 0


@command.command("clear")
@click.argument("targets", nargs=-1, metavar="RECORD|ID...")
@click.option("--all", "everything", is_flag=True, help="Every open finding.")
@_gpus_option
@_note_option
@_shared_options
def clear(targets: tuple[str, ...], everything: bool, gpus: str | None, note: str, **_: object) -> int:
    """Clear findings, by record or by id. An id may hold *. What is still wrong will open again."""
    if bool(targets) == everything:
        raise UsageError("Name what to clear, or give --all, but not both.")
    cleared = Desk(_settings()).clear(targets or ("*",), gpus, note)
    lines = [f"Cleared {each.record.uid} ({each.finding.id}): {each.finding.summary}" for each in cleared]
    return _tell("cleared", [each.finding for each in cleared], lines or ["No finding was open."])


@command.command("silence")
@click.argument("pattern", metavar="ID")
@click.option(
    "--for",
    "seconds",
    type=Parsed("TIME", parse_seconds, 1, 90 * 86400, "from a second to 90 days"),
    default="24h",
    help="Default: 24h.",
)
@_gpus_option
@click.option("--device", default="", metavar="NAME", help="Only this port, mount or other device.")
@_note_option
@_shared_options
def silence(pattern: str, seconds: float, gpus: str | None, device: str, note: str, **_: object) -> int:
    """Keep findings of this id out of the verdict for a while. They are still recorded. An id may hold *."""
    settings = _settings()
    known = Explanations(settings)
    if not known.matches(pattern.lower()):
        raise UsageError(f"No finding has the id '{pattern}'. {suggest(pattern, known.ids())}")
    desk = Desk(settings)
    new = desk.silence(pattern.lower(), seconds, gpus, device, note)
    # Any device's name is accepted, since it may fail later, so this is the only sign of a wrong one.
    missed = [x.finding for x in desk.items() if x.counts and fnmatchcase(x.finding.id, pattern.lower())]
    lines = [*map(records.silence_line, new), *(f"Not silenced: {each.summary}" for each in missed)]
    return _tell("silences", new, lines)


@command.command("unsilence")
@click.argument("target", metavar="ID")
@_shared_options
def unsilence(target: str, **_: object) -> int:
    """End the silences of this id now."""
    ended = Desk(_settings()).unsilence(target)
    return _tell("ended", ended, [f"The silence of {each.pattern} has ended." for each in ended])
