"""Keeps the image under each of the user's saves on this node, since its source may no longer have it.

The store's record of that has the save's directory as its name, which no container can have.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gpuhealth.containers.lean import Obstacle
from gpuhealth.containers.runtime import saved
from gpuhealth.containers.runtime.state import read_versioned
from gpuhealth.containers.store import places
from gpuhealth.containers.store.area import Area
from gpuhealth.containers.store.records import Record


def _on_this_node(own: Area, shared: Area | None) -> Iterator[Record]:
    """The images with no saved layer on top, the user's own first."""
    yield from own.read_all("names")
    for record in own.read_all("kept"):
        with suppress(Obstacle):
            name = record["key"][0]
            path = f"{os.path.dirname(own.path)}/containers/{name}/record"
            if added := "0" if name.startswith("/") else read_versioned(path).get("added"):
                yield record | {"layer": record["layer"][: -int(added) or None]}
    yield from shared.read_all("names") if shared else ()


def keep(settings: dict[str, Any], home: str) -> None:
    """Call it before anything is evicted or forgotten. A home that cannot be read changes nothing."""
    if not os.path.isdir(home) or not os.access(home, os.R_OK | os.X_OK):
        return
    own, path = Area(places.own_area(settings)), places.shared_area(settings)
    shared = Area(path, shared=True) if path else None
    pins = {
        x["key"][0]: x for x in own.read_all("kept") if x["key"][0].startswith(saved.directory(home) + "/")
    }
    names = saved.names(home)
    for key in pins.keys() - {saved.directory(home, name) for name in names}:
        own.forget("kept", key)
    present = [
        record
        for record in (_on_this_node(own, shared) if names else ())
        if "reference" in record and all(x.has_layers_of(record) for x in (own, shared) if x)
    ]
    for name in names:
        with suppress(Obstacle, OSError):  # A damaged save keeps what it has. A full disk must allow a prune.
            key, digest = saved.directory(home, name), saved.manifest(home, name).get("digest")
            base = next((x for x in present if x["digest"] == [digest]), None)
            if base is None:
                own.forget("kept", key)
            elif base["layer"] != pins.get(key, {}).get("layer"):
                own.write("kept", key, base)
