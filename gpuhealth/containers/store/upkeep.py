"""Listing and clearing the store, and pinning images in it."""

import os
from typing import Any

from gpuhealth.containers.store import places, warm
from gpuhealth.containers.store.area import Area
from gpuhealth.containers.store.contents import details_of
from gpuhealth.containers.store.disk import explained
from gpuhealth.containers.store.preparation import own_area
from gpuhealth.containers.store.records import Record
from gpuhealth.core.errors import UsageError
from gpuhealth.core.text import printable

Settings = dict[str, Any]
Image = dict[str, Any]


def _visible_areas(settings: Settings) -> list[Area]:
    shared = places.shared_area(settings)
    return [Area(places.own_area(settings)), *([Area(shared, shared=True)] if shared else [])]


def _changeable_areas(settings: Settings) -> list[Area]:
    areas = _visible_areas(settings)
    return [x for x in areas if os.path.isdir(x.path) and (os.geteuid() == 0 or not x.shared)]


def keep(settings: Settings, name: str, image: Image) -> None:
    """Pins the image's layers until `release`. Call it while the image's locks are open."""
    area = own_area(settings)
    process = {
        "Env": image["env"],
        "WorkingDir": image["workdir"],
        "Volumes": dict.fromkeys(image["volumes"]),
    }
    process |= {"Entrypoint": image["entrypoint"], "Labels": image["labels"]}
    details = details_of(image["reference"], image["digest"], image["kind"], process)
    with explained(area.path):
        area.write("kept", name, details | {"layer": warm.keys_of(settings, image)})


def release(settings: Settings, name: str) -> None:
    Area(places.own_area(settings)).forget("kept", name)


def _images(area: Area) -> list[Record]:
    return [record for record in area.read_all("names") if "reference" in record]


def listing(settings: Settings) -> list[dict[str, Any]]:
    """The caller's images and the shared ones, last used first. Layers in common count in each `size`."""
    rows, areas = [], _visible_areas(settings)
    kept = areas[0].read_all("kept")
    for area in areas:
        stored = {layer.key: layer for layer in area.layers()}
        for record in _images(area):
            if all(key in stored for key in area.keys_of(record)):
                layers = [stored[key] for key in area.keys_of(record)]
                row: dict[str, Any] = {name: record[name][0] for name in ("reference", "digest", "kind")}
                row |= {"layers": len(layers), "size": sum(layer.size for layer in layers)}
                row |= {"last_used": layers[-1].used, "shared": area.shared}
                row["kept_by"] = sorted(x["key"][0] for x in kept if record["layer"][-1] in x["layer"])
                rows.append(row)
    return sorted(rows, key=lambda row: -row["last_used"])


def _keys_named(area: Area, source: str) -> set[str]:
    """The records of this file, digest or tag. A tag covers what it named earlier too."""
    if warm.is_file(source) or os.path.realpath(source) in (x["key"][0] for x in _images(area)):
        return {os.path.realpath(source)}
    repository, tag, digest = warm.names(source)
    if digest:
        return {f"{repository}@{digest}"}
    tagged = f"{repository}:{tag}"
    keys = {x["key"][0] for x in _images(area) if x.get("tag") == [tagged]} | {tagged}
    return keys | {f"{repository}@{x['digest'][0]}" for x in area.read_all("names") if x["key"] == [tagged]}


def _evict_all(area: Area, keys: set[str]) -> int:
    return sum(x.size for x in area.layers() if x.key in keys and area.evict(x.key))


def _referenced(area: Area) -> set[str]:
    return {key for record in area.read_all("names") for key in area.keys_of(record)}


def remove(settings: Settings, source: str) -> int:
    freed, found = 0, False
    for area in _changeable_areas(settings):
        with explained(area.path):
            keys, before = _keys_named(area, source), _referenced(area)
            found |= any(record["key"][0] in keys for record in _images(area))
            for key in keys:
                area.forget("names", key)
            freed += _evict_all(area, before - _referenced(area))
    if not found:
        raise UsageError(
            f"You have no image {printable(source)} on this node. Only root removes shared ones."
        )
    return freed


def _is_current(record: Record, tags: dict[str, list[str]]) -> bool:
    if record["identity"] != [""]:
        return record["identity"] == [warm.identity(record["path"][0])]
    return "tag" not in record or record["digest"] in tags.values()


def prune(settings: Settings, everything: bool = False) -> int:
    freed = 0
    for area in _changeable_areas(settings):
        with explained(area.path):
            area.sweep()
            named, kept = area.read_all("names"), area.kept()
            tags = {x["key"][0]: x["digest"] for x in named if "resolved" in x}
            for record in named:
                if (
                    "layer" in record
                    and not _is_current(record, tags)
                    and not kept >= {*area.keys_of(record)}
                ):
                    area.forget("names", record["key"][0])
            unneeded = {layer.key for layer in area.layers()} - (set() if everything else _referenced(area))
            freed += _evict_all(area, unneeded)
            freed += area.free(sum(layer.size for layer in area.layers()) - settings["store_size"])
            area.forget_incomplete()
    return freed
