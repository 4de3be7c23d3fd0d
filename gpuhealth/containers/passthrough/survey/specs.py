"""Reads the CDI specs that NVIDIA's toolkit writes. Their hooks are read, and never run."""

import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuhealth.containers.lean import allow_slow_imports
from gpuhealth.containers.passthrough import host
from gpuhealth.containers.passthrough.nvidia import CDI_DIRECTORIES
from gpuhealth.containers.passthrough.survey.libraries import host_content

_KIND = "nvidia.com/gpu"


class Listing(NamedTuple):
    files: dict[str, str]  # the host's path, by the container's
    links: dict[str, str]


def _document(content: bytes) -> object:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        pass
    allow_slow_imports()
    import yaml

    try:
        return yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, ValueError, RecursionError):
        return None


def _items(holder: object, key: str, kind: type) -> list[Any]:
    found = holder.get(key) if isinstance(holder, dict) else None
    return [each for each in found if isinstance(each, kind)] if isinstance(found, list) else []


def _is_path(value: object) -> bool:
    return isinstance(value, str) and value.startswith("/") and value.isprintable()


def _links(arguments: list[str]) -> Iterator[tuple[str, str]]:
    for argument in arguments if "create-symlinks" in arguments else ():
        text, _, link = argument.removeprefix("--link=").partition("::")
        if text and text.isprintable() and _is_path(link):
            yield os.path.normpath(link), text


def parse_spec(content: bytes) -> Listing:
    """Empty for another kind's spec, and for one that is damaged."""
    listing = Listing({}, {})
    spec = _document(content)
    if not isinstance(spec, dict) or spec.get("kind") != _KIND:
        return listing
    for holder in (spec, *_items(spec, "devices", dict)):
        edits = holder.get("containerEdits")
        for mount in _items(edits, "mounts", dict):
            if _is_path(mount.get("hostPath")) and _is_path(mount.get("containerPath")):
                listing.files[os.path.normpath(mount["containerPath"])] = mount["hostPath"]
        for hook in _items(edits, "hooks", dict):
            listing.links.update(_links(_items(hook, "args", str)))
    return listing


def listings() -> Iterator[Listing]:
    for directory in CDI_DIRECTORIES:
        for file in host.paths(directory):
            if file.endswith((".json", ".yaml", ".yml")):
                yield parse_spec(host_content(file))
