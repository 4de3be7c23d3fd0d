"""Container images built in memory. The same input gives the same digests.

layer({
    "etc/motd": "hello",
    "opt/run": file("#!/bin/sh\\n", mode=0o755),
    "srv": directory(0o700),
    "bin/vi": symlink("busybox"),
    "etc/issue": hardlink("etc/motd"),
    "etc/old": WHITEOUT,
    "var/cache": OPAQUE,
    "dev/null": a_tar_info,  # or (a_tar_info, content)
})
"""

import copy
import functools
import gzip
import hashlib
import io
import json
import os
import platform
import posixpath
import re
import shutil
import subprocess
import tarfile
from collections.abc import Mapping
from pathlib import Path

import zstandard

WHITEOUT, OPAQUE = object(), object()
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_COMPRESS = {
    None: bytes,
    "gzip": functools.partial(gzip.compress, compresslevel=1, mtime=0),
    "zstd": zstandard.compress,
}


def _entry(kind, mode, content=b"", **fields):
    info = tarfile.TarInfo()
    info.type, info.mode, info.mtime = kind, mode, 1_700_000_000
    for name, value in fields.items():
        setattr(info, name, value)
    return info, content


def file(content="", mode=0o644, **fields):
    """`fields` are TarInfo's, such as uid or pax_headers."""
    return _entry(tarfile.REGTYPE, mode, content, **fields)


def directory(mode=0o755, **fields):
    return _entry(tarfile.DIRTYPE, mode, **fields)


def symlink(target):
    return _entry(tarfile.SYMTYPE, 0o777, linkname=target)


def hardlink(target):
    return _entry(tarfile.LNKTYPE, 0o644, linkname=target)


def layer(entries):
    """A tar of exactly these entries, in order. Give a list of pairs to repeat a path."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for path, entry in entries.items() if isinstance(entries, Mapping) else entries:
            if entry is WHITEOUT:
                path, entry = posixpath.join(posixpath.dirname(path), ".wh." + posixpath.basename(path)), ""
            elif entry is OPAQUE:
                path, entry = posixpath.join(path, ".wh..wh..opq"), ""
            if isinstance(entry, str | bytes):
                entry = file(entry)
            info, content = entry if isinstance(entry, tuple) else (entry, b"")
            content = content.encode() if isinstance(content, str) else content
            info = copy.copy(info)
            info.name, info.size = path, len(content)
            tar.addfile(info, io.BytesIO(content))
    return packed.getvalue()


@functools.cache
def base_layer():
    """Debian's busybox-static, with every applet in /bin, and the files that any distribution has."""
    busybox = shutil.which("busybox")
    assert busybox, "busybox-static is missing: run `make tools`"
    applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True).stdout.split()
    folders = "bin dev etc home mnt opt proc run sys usr usr/bin var"
    return layer(
        {name: directory() for name in folders.split()}
        | {
            "root": directory(0o700),
            "tmp": directory(0o1777),
            "var/run": symlink("/run"),
            "bin/busybox": file(Path(busybox).read_bytes(), 0o755),
            "usr/bin/env": symlink("/bin/busybox"),
            "etc/passwd": "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
            "etc/group": "root:x:0:\nnogroup:x:65534:\n",
            "etc/os-release": "ID=busybox\n",
        }
        | {f"bin/{name}": symlink("busybox") for name in applets if name != "busybox"}
    )


@functools.cache
def host_layer(*paths):
    """Host programs or libraries, with those that ldd names. Each is a plain file at the path given."""
    wanted = [os.path.abspath(path if "/" in str(path) else shutil.which(path)) for path in paths]
    listing = subprocess.run(["ldd", *wanted], capture_output=True, text=True).stdout
    wanted += map(os.path.normpath, re.findall(r"(/\S+) \(0x", listing))
    entries = {}
    for path in map(Path, dict.fromkeys(wanted)):
        inside = path.relative_to("/")
        entries |= {str(parent): directory() for parent in reversed(inside.parents) if parent.name}
        entries[str(inside)] = file(path.read_bytes(), 0o755)
    return layer(entries)


def digest_of(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def descriptor(media_type, content):
    return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}


def index_of(images):
    """An OCI index, as bytes."""
    manifests = [
        descriptor(OCI_MANIFEST, image.manifest)
        | {"platform": {"os": "linux", "architecture": image.architecture}}
        for image in images
    ]
    return json.dumps({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests}).encode()


class Image:
    """`layers` are plain tars, lowest first. `env` is a mapping or a list of NAME=VALUE; PATH has a default.

    `config`, `manifest` and each of `compressed` are bytes. `blobs` holds them all by digest.
    """

    def __init__(
        self,
        layers,
        env=(),
        entrypoint=None,
        workdir=None,
        labels=None,
        compression="gzip",
        architecture=ARCHITECTURE,
        volumes=(),
    ):
        self.layers, self.architecture = list(layers), architecture
        self.compressed = [_COMPRESS[compression](tar) for tar in self.layers]
        self.diff_ids = [digest_of(tar) for tar in self.layers]
        variables = {"PATH": PATH} | dict(env if isinstance(env, Mapping) else (x.split("=", 1) for x in env))
        process = {
            "Env": [f"{name}={value}" for name, value in variables.items()],
            "Entrypoint": entrypoint,
            "WorkingDir": workdir,
            "Labels": labels,
            "Volumes": {path: {} for path in volumes} or None,
        }
        config = {
            "architecture": architecture,
            "os": "linux",
            "config": {name: value for name, value in process.items() if value is not None},
            "rootfs": {"type": "layers", "diff_ids": self.diff_ids},
        }
        self.config = json.dumps(config).encode()
        layer_type = "application/vnd.oci.image.layer.v1.tar" + (f"+{compression}" if compression else "")
        manifest = {
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": descriptor("application/vnd.oci.image.config.v1+json", self.config),
            "layers": [descriptor(layer_type, blob) for blob in self.compressed],
        }
        self.manifest = json.dumps(manifest).encode()
        self.digest = digest_of(self.manifest)
        self.layer_digests = [entry["digest"] for entry in manifest["layers"]]
        self.blobs = dict(zip(self.layer_digests, self.compressed, strict=True))
        self.blobs |= {digest_of(self.config): self.config, self.digest: self.manifest}

    def oci_archive(self, path):
        entries = {"oci-layout": '{"imageLayoutVersion": "1.0.0"}', "index.json": index_of([self])}
        entries |= {"blobs/" + digest.replace(":", "/"): blob for digest, blob in self.blobs.items()}
        Path(path).write_bytes(layer(entries))
        return path

    def docker_archive(self, path):
        """As `docker save` wrote it before release 25, with plain layers. Later ones add the OCI layout."""
        names = [f"{digest[7:]}/layer.tar" for digest in self.diff_ids]
        config = f"{digest_of(self.config)[7:]}.json"
        listing = json.dumps([{"Config": config, "RepoTags": ["test:latest"], "Layers": names}])
        entries = dict(zip(names, self.layers, strict=True)) | {config: self.config, "manifest.json": listing}
        Path(path).write_bytes(layer(entries))
        return path
