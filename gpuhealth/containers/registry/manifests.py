"""Reading indexes, manifests and image configurations. All of it is untrusted."""

import os
from dataclasses import dataclass
from typing import Any

from gpuhealth.containers.reference import ARCHITECTURES, MAX_LAYERS, is_digest
from gpuhealth.containers.registry.login import json_object
from gpuhealth.core.errors import UsageError
from gpuhealth.core.text import printable

MAX_MANIFEST_BYTES = 4 * 2**20
MAX_CONFIG_BYTES = 8 * 2**20
MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_CONFIG_TYPES = (
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
)
_LAYER_FAMILIES = ("application/vnd.oci.image.layer.", "application/vnd.docker.image.rootfs.")
_LAYER_ENDINGS = (".tar", ".tar+gzip", ".tar+zstd", ".tar.gzip", ".tar.zstd")


@dataclass(frozen=True)
class Descriptor:
    digest: str
    size: int
    media_type: str


@dataclass(frozen=True)
class Layer(Descriptor):
    diff_id: str


@dataclass(frozen=True)
class Manifest:
    """`config` is the whole configuration. Lowest layer first."""

    config: dict[str, Any]
    layers: tuple[Layer, ...]


class BadImage(UsageError):
    """The message lacks its subject, which is the image."""


def this_architecture() -> str:
    machine = os.uname().machine
    return ARCHITECTURES.get(machine, machine)


def parse_document(data: bytes) -> dict[str, Any]:
    """An index, which has `manifests`, or a manifest."""
    document = json_object(data)
    if document is None:
        raise BadImage("has a manifest that is not a JSON object")
    if document.get("schemaVersion") == 1:
        raise BadImage("is in Docker's retired schema 1. Push it again with a current tool")
    if document.get("schemaVersion") != 2 or ("manifests" in document) == ("layers" in document):
        raise BadImage("has a manifest of an unknown kind")
    return document


def choose_platform(index: dict[str, Any], architecture: str) -> Descriptor:
    entries = [entry for entry in _objects(index["manifests"]) if not _is_attachment(entry)]
    suitable = [entry for entry in entries if _platform(entry) == f"linux/{architecture}"]
    suitable = suitable or [entry for entry in entries if not entry.get("platform")]
    if not suitable:
        raise _wrong_platform(architecture, ", ".join(sorted(set(map(_platform, entries)))) or "nothing")
    # The lowest variant runs on every processor of the architecture.
    chosen = min(suitable, key=lambda entry: str(_object(entry.get("platform")).get("variant") or ""))
    return _descriptor(chosen)


def parse_contents(manifest: dict[str, Any]) -> tuple[Descriptor, list[Descriptor]]:
    """The configuration and the layers."""
    config, entries = _descriptor(_object(manifest.get("config"))), _objects(manifest["layers"])
    if config.media_type not in _CONFIG_TYPES:
        raise BadImage(f"is not a container image: it holds {_shown(config.media_type)}")
    if config.size > MAX_CONFIG_BYTES:
        raise BadImage(f"has a configuration larger than the limit of {MAX_CONFIG_BYTES >> 20} MiB")
    if not entries:
        raise BadImage("has no layers")
    if len(entries) > MAX_LAYERS:
        raise BadImage(f"has {len(entries)} layers, more than the limit of {MAX_LAYERS}")
    layers = [_descriptor(entry) for entry in entries]
    for layer in layers:
        if not (layer.media_type.startswith(_LAYER_FAMILIES) and layer.media_type.endswith(_LAYER_ENDINGS)):
            raise BadImage(f"has a layer that cannot be unpacked: {_shown(layer.media_type)}")
    return config, layers


def assemble(config_data: bytes, layers: list[Descriptor], architecture: str) -> Manifest:
    config = json_object(config_data)
    if config is None:
        raise BadImage("has a configuration that is not a JSON object")
    built_for = ARCHITECTURES.get(str(config.get("architecture")), config.get("architecture"))
    platform = f"{config.get('os') or 'linux'}/{built_for or architecture}"
    if platform != f"linux/{architecture}":
        raise _wrong_platform(architecture, platform)
    diff_ids = _object(config.get("rootfs")).get("diff_ids")
    if not isinstance(diff_ids, list) or len(diff_ids) != len(layers) or not all(map(is_digest, diff_ids)):
        raise BadImage("has a configuration that does not give one SHA-256 digest for each layer")
    paired = zip(layers, diff_ids, strict=True)
    return Manifest(config, tuple(Layer(x.digest, x.size, x.media_type, diff) for x, diff in paired))


def _descriptor(entry: dict[str, Any]) -> Descriptor:
    digest, size = entry.get("digest"), entry.get("size")
    if not is_digest(digest):
        raise BadImage(f"names a digest that is not SHA-256: {_shown(digest)}")
    if type(size) is not int or not 0 <= size < 2**63:
        raise BadImage(f"gives no valid size for {digest}")
    return Descriptor(str(digest), size, str(entry.get("mediaType")))


def _is_attachment(entry: dict[str, Any]) -> bool:
    """An attestation, a signature or the like."""
    return (
        entry.get("mediaType", MEDIA_TYPES[1]) not in MEDIA_TYPES
        or entry.get("artifactType", _CONFIG_TYPES[0]) not in _CONFIG_TYPES
        or "vnd.docker.reference.type" in _object(entry.get("annotations"))
        or _platform(entry) == "unknown/unknown"
    )


def _platform(entry: dict[str, Any]) -> str:
    platform = _object(entry.get("platform"))
    architecture = str(platform.get("architecture"))
    return f"{platform.get('os')}/{ARCHITECTURES.get(architecture, architecture)}"


def _wrong_platform(architecture: str, offered: str) -> BadImage:
    return BadImage(
        f"is for another architecture: it has {_shown(offered)}, and this is linux/{architecture}"
    )


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
        raise BadImage("has a malformed manifest")
    return value


def _shown(value: object) -> str:
    return printable(str(value)[:200])
