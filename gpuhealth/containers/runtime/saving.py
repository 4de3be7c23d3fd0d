"""`gpuhealth container save`: a container's changes, as layers in the user's home."""

import os
import time
from contextlib import suppress
from typing import Any

from gpuhealth.containers import images
from gpuhealth.containers.lean import Mistake, Obstacle, say
from gpuhealth.containers.runtime import bases, changes, files, saved
from gpuhealth.containers.runtime.state import COPY_WRITTEN, Named, Node, write_versioned
from gpuhealth.containers.store import records, warm


def save(settings: dict[str, Any], home: str, key: str, name: str) -> str:
    node = Node(settings)
    with Named(node, key) as named:
        record = named.read().record
        if not record:
            known = ", ".join(node.names()) or "none"
            raise Mistake(f"This node has no container of yours named {key!r}. It has: {known}.")
        if os.path.exists(f"{named.path}/{COPY_WRITTEN}"):
            raise Obstacle(
                "Without overlayfs the changes cannot be told from the image. Use --container-save."
            )
        if name == key and _is_behind(record, home, name):
            raise Mistake(
                f"'{name}' has been saved since this node's copy was made, and saving would undo that. "
                f"Save it under another name, or drop it with `gpuhealth container remove {name}`."
            )
        if changes.was_cleaned(named):
            if name in saved.names(home):
                raise Obstacle(f"The save '{name}' was not replaced. {changes.advice(key)}")
            say(changes.advice(key))
        # Taken first, so that a write during the save counts as unsaved.
        as_saved = {"saved_at": str(time.time_ns()), "fingerprint": named.fingerprint()}
        held = warm.kept(settings, key)
        try:
            layers = [*_earlier_layers(held, record), *[named.upper] * named.has_changes()]
            manifest = {"id": files.token()}
            manifest |= {x: record[x] for x in ("source", "digest", "inventory") if x in record}
            _write(home, name, manifest | {"added": str(len(layers))}, layers)
        finally:
            records.close_all(held["locks"] if held else [])
        bases.keep(settings, home)
        if name == key and held:
            named.write(record | {"origin": "saved", "saved": manifest["id"]} | as_saved)
    return saved.directory(home, name)


def _is_behind(record: dict[str, str], home: str, name: str) -> bool:
    with suppress(Obstacle):  # a damaged save may be replaced
        return "saved" in record and saved.manifest(home, name).get("id", record["saved"]) != record["saved"]
    return False


def _earlier_layers(image: dict[str, Any] | None, record: dict[str, str]) -> list[str]:
    """From the store, since another node's save may have replaced the files that they came from."""
    if not (count := int(record["added"])):
        return []
    if image is None:
        raise Obstacle("The container's image is gone from the store, so it cannot be saved.")
    return list(image["layers"][-count:])


def _write(home: str, name: str, manifest: dict[str, str], layers: list[str]) -> None:
    """The manifest comes last, so other nodes see the old save or the new."""
    os.makedirs(saved.directory(home, name), 0o700, exist_ok=True)
    paths, replaced = saved.layer_paths(home, name, manifest), []
    try:
        for layer, path in zip(layers, paths, strict=True):
            images.pack(layer, path)
        with suppress(Obstacle):  # a damaged save is replaced too
            if previous := saved.manifest(home, name):
                replaced = saved.layer_paths(home, name, previous)
        write_versioned(saved.manifest_path(home, name), manifest)
    except BaseException:
        for path in paths:
            files.remove_tree(path)
        raise
    for path in replaced:
        files.remove_tree(path)
