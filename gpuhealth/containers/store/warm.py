"""Finding an image that is already unpacked. Runs at each container's start, so it imports almost nothing.

An image is a plain dict: reference, digest, layers (directories, lowest first), env, workdir, entrypoint,
volumes, labels, shared, kind, and locks (descriptors that keep eviction off the layers while they are open).
"""

from __future__ import annotations

import os
import time

from gpuhealth.containers.reference import parse
from gpuhealth.containers.store import checks, records
from gpuhealth.containers.store.places import own_area, shared_area, user_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Image = dict[str, Any]
    Settings = dict[str, Any]

__all__ = ["cached", "cached_with_layer", "kept", "resolved", "user_directory"]


def is_file(source: str, cwd: str = "") -> bool:
    """Whether the source is a path, and not a registry's reference."""
    if "://" in source:
        return False
    if source.startswith(("/", ".")) or source.endswith((".sqsh", ".squashfs")):
        return True
    return source.endswith((".tar", ".tar.gz", ".tgz")) and os.path.exists(os.path.join(cwd, source))


def identity(path: str) -> str | None:
    """Changes whenever the file does. It omits the device, whose number a remount changes."""
    try:
        found = os.stat(f"{path}/index.json" if os.path.isdir(path) else path)
    except (OSError, ValueError):
        return None
    return f"{found.st_ino}:{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"


def names(source: str) -> tuple[str, str, str | None]:
    """A reference's repository, its tag and its digest."""
    reference = parse(source)
    return f"{reference.registry}/{reference.repository}", reference.tag or "latest", reference.digest


def last_resolved(settings: Settings, tagged: str) -> tuple[float, str | None]:
    """How many seconds ago the user or root last resolved the tag, and to what."""
    newest: tuple[float, str | None] = (float("inf"), None)
    for area in (own_area(settings), shared_area(settings)):
        if area and (record := records.find(f"{area}/names", tagged)):
            age = abs(time.time() - float(record["resolved"][0]))
            newest = min(newest, (age, record["digest"][0]))
    return newest


def asked_key(source: str) -> str:
    """Apart from the tag's own record, which names an image that this node has."""
    return "asked {}:{}".format(*names(source))


def resolved(settings: Settings, source: str) -> str | None:
    """What `images.resolve` would return, if that takes no network."""
    if is_file(source):
        return None
    repository, tag, digest = names(source)
    if digest:
        return digest
    try:
        age, digest = last_resolved(settings, f"{repository}:{tag}")
        record = records.find(f"{own_area(settings)}/names", asked_key(source))
    except Exception:  # CannotRunError, which is slow to import: a submit host needs no store.
        return None
    if record and (asked := abs(time.time() - float(record["asked"][0]))) < age:
        age, digest = asked, record["digest"][0]
    return digest if age < settings["tag_lifetime"] else None


def open_image(settings: Settings, record: records.Record) -> Image | None:
    """The record's image with its layers held. None if one has gone or is damaged."""
    own = own_area(settings)
    areas = {"own": own, "shared": shared_area(settings)}
    layers: list[str] = []
    locks: list[int] = []
    for layer in record["layer"]:
        whose, _, key = layer.partition(":")
        descriptor = records.hold(f"{areas[whose]}/layers/{key}") if areas[whose] else None
        if descriptor is None:
            records.close_all(locks)
            return None
        locks.append(descriptor)
        layers.append(f"{areas[whose]}/layers/{key}/root")
    if not checks.are_whole([os.path.dirname(layer) for layer in layers], own):
        records.close_all(locks)
        return None
    for area in {own, layers[0].rsplit("/", 3)[0]}:
        locks += records.keep_cleaners_out(os.path.dirname(area))
    return {name: record[name][0] for name in ("reference", "digest", "workdir", "kind")} | {
        "layers": layers,
        "env": record.get("env", []),
        "entrypoint": record.get("entrypoint", []),
        "volumes": record.get("volume", []),
        "labels": dict(zip(record.get("label", []), record.get("label_value", []), strict=False)),
        "shared": record["layer"][0].startswith("shared:"),
        "locks": locks,
    }


def lookup(settings: Settings, areas: list[str | None], key: str, version: str) -> Image | None:
    """`version` is a file's identity, and empty for a registry's image."""
    for area in areas:
        record = records.find(f"{area}/names", key) if area else None
        if record and record["identity"] == [version] and (image := open_image(settings, record)):
            return image
    return None


def usable_areas(settings: Settings, writable: bool) -> list[str | None]:
    """Root's files cannot be copied up in a user namespace, so a writable container needs the user's own."""
    return [own_area(settings), None if writable else shared_area(settings)]


def cached(
    settings: Settings, source: str, *, digest: str | None = None, writable: bool = False
) -> Image | None:
    """The image, if it can be had with no network and no unpacking."""
    areas = usable_areas(settings, writable)
    if is_file(source):
        version = identity(source)
        return lookup(settings, areas, os.path.realpath(source), version) if version else None
    repository, tag, own_digest = names(source)
    digest = own_digest or digest
    if digest is None:
        age, digest = last_resolved(settings, f"{repository}:{tag}")
        if age >= settings["tag_lifetime"]:
            return None
    return lookup(settings, areas, f"{repository}@{digest}", "")


def kept(settings: Settings, name: str) -> Image | None:
    """The image that `images.keep` pinned under this name."""
    record = records.find(f"{own_area(settings)}/kept", name)
    return open_image(settings, record) if record else None


def is_kept_as(settings: Settings, name: str, image: Image | None) -> bool:
    """Whether just this image, or none, is pinned under the name. The layers are not looked at."""
    record = records.find(f"{own_area(settings)}/kept", name)
    if not record or not image:
        return not record and not image
    return (record["digest"], record["layer"]) == ([image["digest"]], keys_of(settings, image))


def keys_of(settings: Settings, image: Image) -> list[str]:
    """How a record names its layers."""
    own = own_area(settings) + "/"
    return [f"{'own' if x.startswith(own) else 'shared'}:{x.split('/')[-2]}" for x in image["layers"]]


def inventory_of(image: Image) -> str:
    """A digest of the names and sizes in its lowest layer. Empty if that is not known."""
    facts = records.read(f"{os.path.dirname(image['layers'][0])}/facts") or {}
    return facts.get("inventory", [""])[0]


def added_key(image: Image, path: str) -> str:
    return f"{os.path.realpath(path)} on {image['layers'][-1].split('/')[-2]}"


def cached_with_layer(settings: Settings, image: Image, path: str) -> Image | None:
    """What `images.add_layer` would return, if it has unpacked this file on this image before."""
    area = own_area(settings)
    record = records.find(f"{area}/names", added_key(image, path))
    if not record or record["identity"] != [identity(path)]:
        return None
    layer = f"{area}/layers/{record['layer'][0].partition(':')[2]}"
    descriptor = records.hold(layer)
    if descriptor is None:
        return None
    if not checks.are_whole([layer], area):
        os.close(descriptor)
        return None
    return image | {"layers": [*image["layers"], f"{layer}/root"], "locks": [*image["locks"], descriptor]}
