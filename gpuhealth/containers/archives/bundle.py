"""OCI layouts, as a directory or an archive, and docker-save archives. Read in place, never extracted."""

import hashlib
import json
import os
import platform
import posixpath
import tarfile
from functools import partial
from typing import Any

from gpuhealth.containers.reference import ARCHITECTURES, is_digest
from gpuhealth.containers.store import BadLayer, streams
from gpuhealth.containers.store.build import Blob
from gpuhealth.containers.store.contents import Contents, oci_contents
from gpuhealth.containers.store.streams import Chunks

_ARCHITECTURE = ARCHITECTURES.get(platform.machine(), platform.machine())
_MAX_DOCUMENT = 8 * 2**20
_MAX_MEMBERS = 10_000
_MAX_DEPTH = 4  # of links, and of indexes
_NOT_AN_IMAGE = "is not a squashfs file, an OCI archive or layout, or a docker-save archive"


class _Files:
    """The files of a directory or a plain tar, by name."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._members: dict[str, tarfile.TarInfo] | None = None
        if not os.path.isdir(path):
            self._members = {}
            with tarfile.open(path, "r:") as archive:
                for count, member in enumerate(archive):
                    if count > _MAX_MEMBERS:
                        raise BadLayer(_NOT_AN_IMAGE)
                    self._members[posixpath.normpath(member.name)] = member

    def find(self, name: str) -> tuple[str, int, int] | None:
        """The path, offset and size of its bytes."""
        if self._members is None:
            path = f"{self._path}/{name}"
            return (path, 0, os.stat(path).st_size) if os.path.isfile(path) else None
        for _ in range(_MAX_DEPTH):
            if (member := self._members.get(posixpath.normpath(name))) is None:
                break
            if member.isreg():
                return self._path, member.offset_data, member.size
            # docker-save links a repeated layer to its first copy.
            name = posixpath.join(posixpath.dirname(name) if member.issym() else "", member.linkname)
        return None

    def need(self, name: str) -> tuple[str, int, int]:
        if (place := self.find(name)) is None:
            raise BadLayer(f"lacks {name[:200]!a}")
        return place

    def read(self, name: str, digest: str | None = None) -> Chunks:
        return streams.verified(streams.read_file(*self.need(name)), digest, "digest")

    def document(self, name: str, digest: str | None = None) -> bytes:
        if self.need(name)[2] > _MAX_DOCUMENT:
            raise BadLayer(f"has a manifest or configuration of more than {_MAX_DOCUMENT // 2**20} MiB")
        return b"".join(self.read(name, digest))


def _blob_name(descriptor: dict[str, Any]) -> tuple[str, str]:
    if not is_digest(digest := descriptor["digest"]):
        raise BadLayer("has a digest that is not SHA-256")
    return f"blobs/{digest.replace(':', '/')}", digest


def _is_for_here(described: dict[str, Any]) -> bool:
    system, architecture = described.get("os") or "linux", described.get("architecture") or _ARCHITECTURE
    return (system, architecture) == ("linux", _ARCHITECTURE)


def _oci_manifest(files: _Files) -> tuple[str, dict[str, Any]]:
    document = json.loads(files.document("index.json"))
    for _ in range(_MAX_DEPTH):
        fitting = [x for x in document["manifests"] if _is_for_here(x.get("platform") or {})]
        present = [name for x in fitting if files.find((name := _blob_name(x))[0])]
        if not present:
            raise BadLayer(f"has no image for linux/{_ARCHITECTURE}")
        document = json.loads(files.document(*present[0]))
        if "manifests" not in document:
            return present[0][1], document
    raise BadLayer("has indexes nested too deeply")


def _image_names(files: _Files) -> list[str]:
    """One name for each image that suits this machine. Signatures and the like have none."""
    if not files.find("index.json"):
        listed = json.loads(files.document("manifest.json")) if files.find("manifest.json") else []
        return [*{x["Config"]: str((x.get("RepoTags") or [x["Config"]])[0]) for x in listed}.values()]
    entries = [
        x
        for x in json.loads(files.document("index.json"))["manifests"]
        if _is_for_here(x.get("platform") or {})
    ]
    names = {
        x["digest"]: (x.get("annotations") or {}).get("org.opencontainers.image.ref.name") for x in entries
    }
    return [str(name) for name in names.values() if name]


def _contents(files: _Files, reference: str) -> Contents:
    layers: list[tuple[str, str | None]]
    if files.find("index.json"):
        digest, manifest = _oci_manifest(files)
        config = json.loads(files.document(*_blob_name(manifest["config"])))
        layers = [_blob_name(layer) for layer in manifest["layers"]]
    elif files.find("manifest.json") and not os.path.isdir(reference):
        listed = json.loads(files.document("manifest.json"))[0]
        text = files.document(listed["Config"])
        digest, config = f"sha256:{hashlib.sha256(text).hexdigest()}", json.loads(text)
        layers = [(name, None) for name in listed["Layers"]]
    else:
        raise BadLayer(_NOT_AN_IMAGE)
    if not _is_for_here(config):
        raise BadLayer(f"is for {config.get('os')}/{config.get('architecture')}, not linux/{_ARCHITECTURE}")
    diff_ids = config["rootfs"]["diff_ids"]
    if len(diff_ids) != len(layers) or not all(map(is_digest, diff_ids)):
        raise BadLayer("has a configuration that does not list its layers")
    blobs = [
        Blob(diff_id, files.need(name)[2], partial(files.read, name, blob_digest), diff_id)
        for (name, blob_digest), diff_id in zip(layers, diff_ids, strict=True)
    ]
    return oci_contents(reference, digest, config, blobs)


def contents(path: str, reference: str, take_first: bool) -> Contents:
    """Its image for this machine. Raises BadLayer."""
    try:
        first = _contents(files := _Files(path), reference)
        if not take_first and len(names := _image_names(files)) > 1:
            raise BadLayer(
                f"holds several images ({', '.join(names)[:200]}). Save the one that you mean by itself"
            )
        return first
    except tarfile.TarError as error:
        raise BadLayer(f"{_NOT_AN_IMAGE} ({error})") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BadLayer("has a damaged manifest or configuration") from None
