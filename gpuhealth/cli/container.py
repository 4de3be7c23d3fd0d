import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpuhealth.cli.common import config_option, emit, json_option
from gpuhealth.containers import settings as container_settings
from gpuhealth.containers.runtime.names import catalogue_vendor
from gpuhealth.core import config
from gpuhealth.core.errors import UsageError
from gpuhealth.core.text import printable

Settings = dict[str, Any]

# Pyxis's flags, with and without their prefix.
_VALUES = {
    "name": ("NAME", "Keep the container under this name."),
    "workdir": ("PATH", "The working directory inside."),
    "save": ("FILE", "Write it as a squashfs at the end."),
}
_LISTS = {
    "mounts": ("SRC[:DST[:FLAGS]],...", "Bind these. Repeatable."),
    "env": ("NAME,...", "Keep your value of these, over the image's. Repeatable."),
    "unshare": ("net,ipc,uts", "More namespaces. Repeatable."),
}
_SWITCHES = {
    "mount-home": ("no-mount-home", "Bind your home directory."),
    "remap-root": ("no-remap-root", "Be root inside."),
    "writable": ("readonly", "Let the image's files be changed."),
    "entrypoint": ("no-entrypoint", "Run the image's entrypoint first."),
    "entrypoint-log": ("no-entrypoint-log", "Show its output."),
}


@click.group("container")
def command() -> None:
    """Run images with this node's GPUs, with no privilege and no daemon."""


def _settings(path: Path | None) -> Settings:
    return container_settings.load(config.load(path))


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _catalogue(settings: Settings) -> dict[str, str]:
    """This node's image for each name."""
    chosen = {name: catalogue_vendor(each) for name, each in settings["catalogue"].items()}
    return {name: settings["catalogue"][name][vendor] for name, vendor in chosen.items() if vendor}


def _pyxis_options(function: Callable[..., int]) -> Callable[..., int]:
    for name, (opposite, help) in reversed(_SWITCHES.items()):
        long_off = f"--no-container-{name}" if opposite.startswith("no-") else f"--container-{opposite}"
        spellings = f"--{name}/--{opposite}", f"--container-{name}/{long_off}"
        function = click.option(*spellings, name.replace("-", "_"), default=None, help=help)(function)
    for name, (metavar, help) in reversed((_VALUES | _LISTS).items()):
        spellings = f"--{name}", f"--container-{name}"
        function = click.option(*spellings, name, metavar=metavar, multiple=name in _LISTS, help=help)(
            function
        )
    return function


@command.command("run")
@_pyxis_options
@config_option
@click.argument("image", metavar="NAME_OR_IMAGE")
@click.argument("program", nargs=-1, metavar="[-- COMMAND...]")
def run(config_path: Path | None, program: tuple[str, ...], **request: Any) -> int:
    """Run a command, or a shell, in a container, and pass on its exit status.

    \b
    gpuhealth container run pytorch -- python train.py
    gpuhealth container run --mounts /data rocm/vllm:latest -- vllm serve /data/model
    """
    from gpuhealth.containers.runtime import api

    return api.run(_settings(config_path), request, program)


@command.command("pull")
@click.argument("names", nargs=-1, metavar="NAME_OR_IMAGE...")
@click.option("--all", "everything", is_flag=True, help="Every catalogue image for this node's GPUs.")
@click.option("--shared", is_flag=True, help="As root: one copy of a catalogue image, for every user.")
@config_option
def pull(names: tuple[str, ...], everything: bool, shared: bool, config_path: Path | None) -> int:
    """Fetch images into this node's store, following their tags, and mend damaged layers."""
    from gpuhealth.containers import images

    if bool(names) == everything:
        raise UsageError("Name what to pull, or give --all, but not both.")
    settings = _settings(config_path)
    catalogue = _catalogue(settings)
    if lacking := [name for name in names if name in settings["catalogue"] and name not in catalogue]:
        raise UsageError(
            f"The catalogue's {lacking[0]} has no image for this node's GPUs. Give the image itself."
        )
    sources = [catalogue.get(name, name) for name in names or catalogue]
    if shared and (private := [each for each in sources if each not in catalogue.values()]):
        raise UsageError(
            f"Every user can read a shared image, so {private[0]} must be in the catalogue first."
        )
    for source in dict.fromkeys(sources):
        image = images.pull_and_check(settings, source, shared, _say)
        emit(printable(f"{image['reference']} {image['digest']}"))
    return 0


@command.command("save")
@click.argument("name")
@click.argument("new_name", required=False)
@config_option
def save(name: str, new_name: str | None, config_path: Path | None) -> int:
    """Keep a container's changes as a small layer in your home, so that its name works on every node."""
    from gpuhealth.containers.runtime import api

    emit(printable(f"Saved {new_name or name} in {api.save(_settings(config_path), name, new_name)}."))
    return 0


@command.command("list")
@json_option
@config_option
def list_command(as_json: bool, config_path: Path | None) -> int:
    """Show your containers, the images on this node and the catalogue."""
    from gpuhealth.containers import images
    from gpuhealth.containers.runtime import api
    from gpuhealth.reports import containers
    from gpuhealth.reports.json_format import SCHEMA

    settings = _settings(config_path)
    own, stored, catalogue = api.containers(settings), images.listing(settings), _catalogue(settings)
    document = {"schema": SCHEMA, "containers": own, "images": stored, "catalogue": catalogue}
    every_name = {name: catalogue.get(name) for name in settings["catalogue"]}
    emit(json.dumps(document, indent=2) if as_json else containers.render(own, stored, every_name))
    return 0


@command.command("remove")
@click.argument("names", nargs=-1, required=True, metavar="NAME_OR_IMAGE...")
@click.option("--saved", is_flag=True, help="Also a container's save in your home, which every node uses.")
@config_option
def remove(names: tuple[str, ...], saved: bool, config_path: Path | None) -> int:
    """Remove containers, with their unsaved changes, or images from this node."""
    from gpuhealth.containers import images
    from gpuhealth.containers.runtime import api
    from gpuhealth.containers.store.disk import size_text

    settings = _settings(config_path)
    for name in names:
        if api.exists(settings, name):
            api.remove(settings, name, saved)
            stays = " from this node. Its save stays" * api.exists(settings, name)
            emit(printable(f"Removed the container {name}{stays}."))
        else:
            freed = images.remove(settings, _catalogue(settings).get(name, name))
            emit(printable(f"Removed the image {name}, which freed {size_text(freed)}."))
            if not freed:
                emit("Its layers are in use, or another image, a container or a save needs them.")
    return 0


@command.command("prune")
@click.option("--all", "everything", is_flag=True, help="Every layer that no container uses.")
@config_option
def prune(everything: bool, config_path: Path | None) -> int:
    """Free the layers that no current tag or file needs. As root, also users' unused ones on a full disk."""
    from gpuhealth.containers import images, reclaim
    from gpuhealth.containers.store.disk import size_text

    settings = _settings(config_path)
    emit(f"Freed {size_text(images.prune(settings, everything))}.")
    if os.geteuid() == 0 and reclaim.reclaim(settings):
        emit("The disk was nearly full, so layers that users had left unused were evicted.")
    return 0


@command.command("cdi")
@click.option("-o", "--output", metavar="FILE", help="Default: /etc/cdi/gpuhealth.json. - prints it.")
@json_option
@config_option
def cdi_command(output: str | None, as_json: bool, config_path: Path | None) -> int:
    """Write the CDI spec that gives Docker and Podman this node's GPUs and RDMA devices by one flag."""
    from gpuhealth.containers import cdi

    config.load(config_path)  # only so that a mistake in it is reported
    if output not in (None, "-") or not (as_json or output):
        cdi.write(output or cdi.DEFAULT_PATH)
    if as_json or output == "-":
        emit(json.dumps(cdi.spec(), indent=2))
    else:
        emit(printable(f"Wrote {output or cdi.DEFAULT_PATH}. Use it with `--device {cdi.KIND}=all`."))
    return 0
