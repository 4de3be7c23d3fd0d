"""The runtime for the command line. Its functions raise UsageError or CannotRunError."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from gpuhealth.containers.lean import Mistake, Obstacle, explain, say
from gpuhealth.containers.runtime import (
    changes,
    files,
    foreground,
    holder,
    names,
    overlay,
    removal,
    rootfs,
    saved,
    saving,
)
from gpuhealth.containers.runtime.request import MODES, Request, account, checked_name
from gpuhealth.containers.runtime.state import Named, Node
from gpuhealth.core.errors import CannotRunError, UsageError

Settings = dict[str, Any]


@contextmanager
def _public_errors() -> Iterator[None]:
    try:
        yield
    except Mistake as error:
        raise UsageError(str(error)) from None
    except (Obstacle, OSError) as error:
        raise CannotRunError(explain(error)) from None


def _home() -> str:
    return account(dict(os.environ))[1]


def _working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Obstacle("The current directory has been removed. Change to another.") from None


def _as_records(request: Mapping[str, Any]) -> dict[str, list[str]]:
    records = {}
    for key, value in {"cwd": _working_directory(), "environment": os.environ, **request}.items():
        if isinstance(value, Mapping):
            value = [f"{name}={text}" for name, text in value.items()]
        values = value if isinstance(value, list | tuple) else [value] * (value is not None)
        if values:
            records[key.replace("_", "-")] = [str(int(x) if isinstance(x, bool) else x) for x in values]
    return records


def run(settings: Settings, request: Mapping[str, Any], command: Sequence[str]) -> int:
    """`request` has the plugin's keys, with lists, booleans and None allowed. `cwd` and `environment` default
    to ours. With no `name`, `image` is NAME_OR_IMAGE. Returns the command's exit status, as a shell gives it.
    """
    with _public_errors():
        records = _as_records(request)
        if "name" not in records and "image" in records:
            name, _, mode = records["image"][-1].partition(":")
            known = {*Node(settings).names(), *saved.names(Request(records).home), *settings["catalogue"]}
            if name in known and mode in ("", *MODES):
                records["name"] = records.pop("image")
        elif "image" in records and (entry := settings["catalogue"].get(records["image"][-1])):
            if not (vendor := names.catalogue_vendor(entry)):
                raise Mistake(f"The catalogue's {records['image'][-1]} has no image for this node's GPUs.")
            records["image"] = [entry[vendor]]
        sys.stdout.flush()
        return foreground.run(settings, Request(records), list(command))


def save(settings: Settings, name: str, as_name: str | None = None) -> str:
    """Returns the save's directory. Under scope=job, `name` is NAME:JOB."""
    with _public_errors():
        plain = checked_name(name.partition(":")[0])
        checked_name(name.replace(":", ""))
        return saving.save(settings, _home(), name, checked_name(as_name or plain))


def remove(settings: Settings, name: str, with_save: bool = False) -> None:
    """This node's copy, and the save only if that is asked for."""
    with _public_errors():
        removal.remove(settings, _home(), name, with_save)


def exists(settings: Settings, name: str) -> bool:
    """On this node or as a save, even a damaged one."""
    with _public_errors():
        return removal.is_here(Node(settings), name) or name in saved.names(_home())


def containers(settings: Settings) -> list[dict[str, Any]]:
    """A row a name: `name`, `image`, `digest`, and whether it is `here`, `running`, `changed` and `saved`.

    `changed` means that this node has changes which are not saved. `saved_size` is in bytes.
    """
    rows = []
    with _public_errors():
        node, home = Node(settings), _home()
        for name in sorted({*node.names(), *saved.names(home)}):
            try:
                named, manifest = Named(node, name).read(), saved.manifest(home, name)
            except Obstacle as damage:
                say(str(damage))
                continue
            if changes.was_cleaned(named):
                say(changes.advice(name))
            changed = named.has_unsaved_changes()
            if facts := (named.record if changed or not manifest else manifest):
                paths = filter(os.path.exists, saved.layer_paths(home, name, manifest) if manifest else [])
                row = {"name": name, "image": facts["source"], "digest": facts["digest"]}
                state = {"here": bool(named.record), "running": bool(node.uses(name)), "changed": changed}
                size = sum(map(os.path.getsize, paths))
                rows.append(row | state | {"saved": bool(manifest), "saved_size": size})
    return rows


def probe(settings: Settings) -> str | None:
    """What keeps the calling user from a container, or from a quick one. None if nothing does."""
    try:
        node = Node(settings)
        use, lock = node.new_use("")
        try:
            holder.call(lambda: _start_empty(node, use))
        finally:
            files.remove_tree(use)
            os.close(lock)
    except (Mistake, Obstacle, OSError, UsageError, CannotRunError) as error:
        return explain(error)
    return None


def _start_empty(node: Node, use: str) -> None:
    os.mkdir(f"{use}/layer")
    plan: dict[str, Any] = {"mounts": [], "files": {}, "links": {}, "devices": []}
    image = {"layers": [f"{use}/layer"], "kind": "oci"}
    blueprint = rootfs.Blueprint(Request({"writable": ["1"]}), image, plan, use)
    blueprint.may_copy = False
    try:
        rootfs.build(blueprint, node.stage)
    except overlay.Refused as refusal:
        raise Obstacle(f"{refusal} Until then, each container is a slow copy of its image.") from None
    os.mkdir("/written")
