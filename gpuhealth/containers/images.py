"""Getting images into the node's layer store. `store.warm` finds those that are already there."""

import os
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from gpuhealth.containers.archives import files, squashfs
from gpuhealth.containers.reference import is_digest, parse
from gpuhealth.containers.runtime import bases
from gpuhealth.containers.runtime.request import account
from gpuhealth.containers.store import inventory, places, preparation, records, streams, upkeep, warm
from gpuhealth.containers.store.area import Area
from gpuhealth.containers.store.build import Blob, Build, Progress
from gpuhealth.containers.store.contents import Contents, oci_contents
from gpuhealth.containers.store.disk import explained
from gpuhealth.containers.store.merged import flatten as _flatten
from gpuhealth.containers.store.pack import pack
from gpuhealth.containers.store.preparation import prepare_store
from gpuhealth.containers.store.records import Record
from gpuhealth.containers.store.upkeep import keep, listing, release
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.text import printable

if TYPE_CHECKING:
    from gpuhealth.containers.registry import Client

__all__ = ["add_layer", "flatten", "keep", "listing", "obtain", "pack", "prepare_store"]
__all__ += ["prune", "pull", "pull_and_check", "release", "remove", "resolve"]

Settings = dict[str, Any]
Image = dict[str, Any]
Environment = Mapping[str, str]


def _silent(_line: str) -> None:
    pass


def _client(settings: Settings, environment: Environment) -> "Client":
    # requests is slow to import, and a file does not need it.
    from gpuhealth.containers.registry import Client

    return Client(settings, environment)


def _keep_bases(settings: Settings, environment: Environment) -> None:
    with suppress(OSError):  # A home that is out of order must not stop a pull.
        bases.keep(settings, account(dict(environment))[1])


def _note_tag(area: Area, tagged: str, digest: str, age: float = 0) -> None:
    area.write("names", tagged, {"digest": [digest], "resolved": [repr(time.time() - age)]})


class _Pull:
    def __init__(self, settings: Settings, shared: bool, writable: bool, progress: Progress) -> None:
        self._settings, self._progress = settings, progress
        self.area = preparation.shared_area(settings) if shared else preparation.own_area(settings)
        self._usable: list[str | None] = [self.area.path] if shared else warm.usable_areas(settings, writable)

    def _install(self, key: str, contents: Contents, more: Record) -> Image:
        record = contents.details | more
        build = Build(self._settings, self.area, record["reference"][0], self._progress)
        keys, locks = build.run(contents.blobs)
        try:
            record["layer"] = [self.area.label(layer) for layer in keys]
            if record["kind"] == ["sqsh"]:
                record["env"] = squashfs.environment(f"{self.area.layer(keys[0])}/root")
            self.area.write("names", key, record)
            if (image := warm.open_image(self._settings, record)) is None:
                raise CannotRunError(f"Layers vanished from {self.area.path} during the pull.")
            return image
        finally:
            records.close_all(locks)

    def from_file(self, source: str, is_pinned: bool) -> Image:
        """A container that pins its image may have been made from the first of several, and checks it."""
        path = os.path.realpath(source)
        identity = warm.identity(path) or "none"
        if image := warm.lookup(self._settings, self._usable, path, identity):
            return image
        with files.opened(path, identity, self.area, self._settings["max_unpacked"], is_pinned) as contents:
            return self._install(path, contents, {"identity": [identity], "path": [path]})

    def _from_this_node(self, key: str) -> Image | None:
        """As it is, or unpacked again from the blobs of root's copy."""
        if image := warm.lookup(self._settings, self._usable, key, ""):
            return image
        path = places.shared_area(self._settings)
        if self.area.shared or not path or not (record := records.find(f"{path}/names", key)):
            return None
        shared, blobs = Area(path, shared=True), []
        try:
            for layer in map(shared.layer, shared.keys_of(record)):
                diff_id = (records.read(f"{layer}/facts") or {})["content"][0]
                read = partial(streams.read_file, f"{layer}/blob")
                blobs.append(Blob(diff_id, os.stat(f"{layer}/blob").st_size, read, diff_id))
            return self._install(key, Contents(blobs, record), {})
        except (FileNotFoundError, KeyError, UsageError):
            return None  # Evicted or damaged, and the registry may still have it.

    def from_registry(self, source: str, pinned: str | None, client: "Client") -> Image:
        from gpuhealth.containers.registry import Unreachable

        reference = parse(source)
        repository, tag, _ = warm.names(source)
        tagged, pinned = f"{repository}:{tag}", reference.digest or pinned
        known = None if pinned else warm.last_resolved(self._settings, tagged)[1]
        at_hand = bool(known) and any(
            area and records.find(f"{area}/names", f"{repository}@{known}")
            for area in warm.usable_areas(self._settings, writable=False)
        )
        try:
            digest = pinned or client.resolve(reference, quick=at_hand)
            if (image := self._from_this_node(key := f"{repository}@{digest}")) is None:
                manifest = client.manifest(reference, digest)
                blobs = [
                    Blob(x.diff_id, x.size, partial(client.blob, reference, x), x.diff_id, keep=True)
                    for x in manifest.layers
                ]
                contents = oci_contents(str(reference), digest, manifest.config, blobs)
                tags = [] if reference.digest else [tagged]
                image = self._install(key, contents, {"identity": [""], "tag": tags})
        except Unreachable as error:
            if not known or (image := self._from_this_node(f"{repository}@{known}")) is None:
                raise
            self._progress(f"{error} Using this node's copy of {reference} ({known[:19]}).")
            return image
        # A full disk must not stop an image that is there.
        with suppress(OSError):
            if not pinned:
                _note_tag(self.area, tagged, digest)
                self.area.forget("names", warm.asked_key(source))
            elif not reference.digest:
                # Another host resolved it, so it serves only when the registry is down.
                _note_tag(self.area, tagged, digest, age=self._settings["tag_lifetime"])
        return image


def pull(
    settings: Settings,
    source: str,
    shared: bool = False,
    *,
    digest: str | None = None,
    writable: bool = False,
    environment: Environment = os.environ,
    progress: Progress = _silent,
) -> Image:
    """Like `obtain`, but always asks what a tag names now. `shared` is for root, and serves every user."""
    if digest is not None and not is_digest(digest):
        raise UsageError(f"'{printable(digest)}' is not a digest.")
    if not warm.is_file(source):
        parse(source)
    job = _Pull(settings, shared, writable, progress)
    with explained(job.area.path):
        _keep_bases(settings, environment)
        if warm.is_file(source):
            return job.from_file(source, digest is not None)
        with closing(_client(settings, environment)) as client:
            return job.from_registry(source, digest, client)


def pull_and_check(settings: Settings, source: str, shared: bool, progress: Progress) -> Image:
    """Like `pull`, but compares every file of the layers that were there already, as a start cannot."""
    image, own = pull(settings, source, shared, progress=progress), places.own_area(settings)
    with explained(own):
        damaged = [root for root in image["layers"] if not inventory.inspect(os.path.dirname(root), own)]
    if not damaged:
        return image
    records.close_all(image["locks"])
    # As for a writable container: a user cannot mend root's copy, and so needs their own.
    return pull(settings, source, shared, writable=True, progress=progress)


def obtain(
    settings: Settings,
    source: str,
    *,
    digest: str | None = None,
    writable: bool = False,
    environment: Environment,
    progress: Progress,
) -> Image:
    """The image, fetched and unpacked if need be. The caller closes its `locks`."""
    return warm.cached(settings, source, digest=digest, writable=writable) or pull(
        settings, source, digest=digest, writable=writable, environment=environment, progress=progress
    )


def resolve(settings: Settings, source: str, environment: Environment) -> str | None:
    """The digest for every node of a step. None for a file, or if it cannot be had: each node then tries."""
    if warm.is_file(source):
        return None
    try:
        if digest := warm.resolved(settings, source):
            return digest
        with closing(_client(settings, environment)) as client:
            digest = client.resolve(parse(source), quick=True)
    except (UsageError, CannotRunError):
        return None
    with suppress(CannotRunError, OSError):  # The submit host may have no usable store.
        record = {"digest": [digest], "asked": [repr(time.time())]}
        preparation.own_area(settings).write("names", warm.asked_key(source), record)
    return digest


def add_layer(settings: Settings, image: Image, path: str) -> Image:
    """The image with a file from `pack` on top. It shares the given image's locks, and adds one."""
    path = os.path.realpath(path)
    if found := warm.cached_with_layer(settings, image, path):
        return found
    files.head_of(path)
    area, identity = preparation.own_area(settings), warm.identity(path) or "none"
    with explained(area.path):
        read = partial(streams.read_file, path)
        blob = Blob(files.stand_in_digest(path, identity), os.stat(path).st_size, read)
        (key,), locks = Build(settings, area, path, _silent).run([blob], image["layers"])
        record = {"identity": [identity], "path": [path], "layer": [area.label(key)]}
        area.write("names", warm.added_key(image, path), record)
    return image | {"layers": [*image["layers"], f"{area.layer(key)}/root"], "locks": image["locks"] + locks}


def prune(settings: Settings, everything: bool = False) -> int:
    """Evicts what no current tag or file needs, or `everything` that is not in use. Returns bytes freed."""
    _keep_bases(settings, os.environ)
    return upkeep.prune(settings, everything)


def remove(settings: Settings, source: str) -> int:
    """Forgets the image and evicts the layers that nothing else needs. Returns the bytes freed."""
    _keep_bases(settings, os.environ)
    return upkeep.remove(settings, source)


def flatten(layers: list[str], directory: str) -> None:
    """One merged copy in a new or empty directory, for a kernel that refuses overlayfs."""
    with explained(directory):
        _flatten(layers, directory)
