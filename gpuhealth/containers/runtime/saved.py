"""Containers saved in the user's home, where every node finds them.

containers/NAME/manifest   the save's `id`, the base's `source` and `digest`, and the number `added` of layers
containers/NAME/ID-N.layer the layers above the base, lowest first
"""

from __future__ import annotations

import os

from gpuhealth.containers.lean import Obstacle
from gpuhealth.containers.runtime import files
from gpuhealth.containers.runtime.state import read_versioned


def directory(home: str, name: str = "") -> str:
    return os.path.join(home, ".local/share/gpuhealth/containers", name).rstrip("/")


def names(home: str) -> list[str]:
    if not os.access(directory(home), os.R_OK):
        return []
    return [name for name in files.listing(directory(home)) if os.path.exists(manifest_path(home, name))]


def manifest_path(home: str, name: str) -> str:
    return f"{directory(home, name)}/manifest"


def manifest(home: str, name: str) -> dict[str, str]:
    """Empty if nothing is saved under this name."""
    path = manifest_path(home, name)
    found = read_versioned(path) if os.path.exists(path) else {}
    whole = found.get("id", "").isalnum() and found.get("added", "").isdecimal() and found.get("source")
    if found and not (whole and "digest" in found):
        raise Obstacle(f"{path} is damaged. Save again, or run `gpuhealth container remove {name}`.")
    return found


def layer_paths(home: str, name: str, manifest: dict[str, str]) -> list[str]:
    return [f"{directory(home, name)}/{manifest['id']}-{n}.layer" for n in range(int(manifest["added"]))]
