"""An image that is yet to be unpacked, whatever its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuhealth.containers.reference import MAX_LAYERS
from gpuhealth.containers.store.build import Blob
from gpuhealth.containers.store.records import Record
from gpuhealth.core.errors import UsageError
from gpuhealth.core.text import printable


@dataclass(frozen=True)
class Contents:
    """`details` is the part of the image's record that does not depend on where its layers are."""

    blobs: Sequence[Blob]
    details: Record


def _strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def details_of(reference: str, digest: str, kind: str, process: Mapping[str, Any]) -> Record:
    """`process` has the keys of an OCI configuration's `config`. Values of the wrong type are dropped."""
    labels, workdir = process.get("Labels"), process.get("WorkingDir")
    volumes = process.get("Volumes")
    labels = {k: v for k, v in labels.items() if isinstance(v, str)} if isinstance(labels, dict) else {}
    return {
        "reference": [reference],
        "digest": [digest],
        "kind": [kind],
        "workdir": [workdir if isinstance(workdir, str) else ""],
        "env": [variable for variable in _strings(process.get("Env")) if variable.find("=") > 0],
        "entrypoint": _strings(process.get("Entrypoint")),
        "volume": _strings(list(volumes)) if isinstance(volumes, dict) else [],
        "label": list(labels),
        "label_value": list(labels.values()),
    }


def oci_contents(reference: str, digest: str, config: Mapping[str, Any], blobs: Sequence[Blob]) -> Contents:
    if not 0 < len(blobs) <= MAX_LAYERS:
        raise UsageError(f"{printable(reference)} has {len(blobs)} layers. It must have 1 to {MAX_LAYERS}.")
    process = config.get("config")
    return Contents(blobs, details_of(reference, digest, "oci", process if isinstance(process, dict) else {}))
