"""Debian's docker-registry on loopback. Tests that use it are marked `vendor`."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import bcrypt

from tests.support.command import PATIENCE
from tests.support.images import digest_of, index_of
from tests.support.shared import REPOSITORY

PROGRAM = REPOSITORY / ".tools/docker-registry/bin/docker-registry"


class Request(NamedTuple):
    method: str
    path: str
    status: int
    size: int


class Registry:
    """`prefix` is a command such as nsenter that ends by executing the rest. `auth` is (user, password).

    A push writes the registry's files directly, so it works from outside its network namespace, and while it
    is stopped. `start` after `stop` keeps the address.
    """

    def __init__(self, directory, prefix=(), auth=None):
        self.directory, self._prefix, self._auth = Path(directory), list(prefix), auth
        self.address = "127.0.0.1:0"
        self._files = self.directory / "storage/docker/registry/v2"
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        assert PROGRAM.exists(), f"{PROGRAM} is missing: run `make tools`"
        self._files.mkdir(parents=True, exist_ok=True)
        command = [*self._prefix, PROGRAM, "serve", self._write_configuration()]
        log = self.directory / "registry.log"
        with log.open("w") as errors, (self.directory / "access.log").open("a") as accesses:
            # No inherited environment: REGISTRY_* variables would override the address.
            command[0] = shutil.which(command[0])
            environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
            self._process = subprocess.Popen(command, stdout=accesses, stderr=errors, env=environment)
        deadline = time.monotonic() + 30 * PATIENCE
        while not (found := re.search(r'listening on (127\.0\.0\.1:\d+)"', log.read_text())):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise AssertionError(f"The registry did not start:\n{log.read_text()}")
            time.sleep(0.01)
        self.address = found[1]

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def push(self, image, name):
        """Stores the image as `name`, which is REPOSITORY[:TAG], and returns its full reference."""
        return self._publish(image.blobs, [image.digest], name)

    def push_index(self, images, name):
        index = index_of(images)
        blobs = {digest: blob for image in images for digest, blob in image.blobs.items()}
        manifests = [*(image.digest for image in images), digest_of(index)]
        return self._publish(blobs | {digest_of(index): index}, manifests, name)

    def blob_path(self, digest):
        """The file behind a digest, for a test to damage."""
        return self._files / "blobs/sha256" / digest[7:9] / digest[7:] / "data"

    def requests(self):
        """Every request so far, oldest first."""
        time.sleep(0.03)  # A line is logged just after its answer is sent.
        lines = re.findall(r'"(\w+) (\S+) HTTP/\S+" (\d+) (\d+)', (self.directory / "access.log").read_text())
        return [Request(method, path, int(status), int(size)) for method, path, status, size in lines]

    def _publish(self, blobs, manifests, name):
        repository, _, tag = name.partition(":")
        links = self._files / "repositories" / repository
        for digest, blob in blobs.items():
            _write(self.blob_path(digest), blob)
            kind = "_manifests/revisions" if digest in manifests else "_layers"
            _write(links / kind / "sha256" / digest[7:] / "link", digest.encode())
        _write(links / "_manifests/tags" / (tag or "latest") / "current/link", manifests[-1].encode())
        return f"{self.address}/{name}"

    def _write_configuration(self):
        # With no `http.debug` section there is no second port.
        configuration = {
            "version": "0.1",
            "log": {"level": "info"},
            "storage": {
                "filesystem": {"rootdirectory": str(self.directory / "storage")},
                "maintenance": {"uploadpurging": {"enabled": False}},
            },
            "http": {"addr": self.address, "secret": "test"},
        }
        if self._auth:
            user, password = self._auth
            hashed = bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()
            (self.directory / "htpasswd").write_text(f"{user}:{hashed}\n")
            configuration["auth"] = {"htpasswd": {"realm": "test", "path": str(self.directory / "htpasswd")}}
        path = self.directory / "config.yml"
        path.write_text(json.dumps(configuration))
        return path


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_suffix(".new")
    aside.write_bytes(content)
    aside.replace(path)
