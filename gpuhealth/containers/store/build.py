"""Gets an image's layers into an area: all fetched and unpacked at once, then finished from the bottom up.

A layer's key covers the layers below it too, since its hard links and implied directories depend on them.
"""

import errno
import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuhealth.containers.store import BadLayer, checks, inventory, records, streams
from gpuhealth.containers.store.area import Area, Claim
from gpuhealth.containers.store.disk import free_bytes, size_text, sync
from gpuhealth.containers.store.settle import settle
from gpuhealth.containers.store.streams import Chunks
from gpuhealth.containers.store.unpack import Unpacked, unpack
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.text import counted, printable

Progress = Callable[[str], None]
_USUAL_EXPANSION = 3
_BYTES_BETWEEN_LOOKS = 2**20
_FIRST_REPORT_SECONDS, _LONGEST_SILENCE_SECONDS = 5, 60


@dataclass(frozen=True)
class Blob:
    """`name` identifies the content: the diff_id where there is one. `size` is as it is fetched."""

    name: str
    size: int
    read: Callable[[], Iterable[bytes]]
    diff_id: str | None = None
    keep: bool = False  # beside a shared layer, for users who need their own copy
    extract: Callable[[str, bool, Callable[[int], None]], Unpacked] | None = None  # if it is not a tar


class _Abandoned(Exception):
    """Another layer failed."""


def chain(blobs: Sequence[Blob], below: str = "") -> list[str]:
    keys = []
    for blob in blobs:
        below = hashlib.sha256(os.fsencode(f"{below} {blob.name}")).hexdigest()[:32]
        keys.append(below)
    return keys


class Build:
    def __init__(self, settings: dict[str, Any], area: Area, title: str, progress: Progress) -> None:
        self._settings, self._area, self._title, self._progress = settings, area, printable(title), progress
        self._stop, self._counting = threading.Event(), threading.Lock()
        self._fetched = self._unpacked = self._unchecked = self._total = 0
        self._started, self._next_report = time.monotonic(), float(_FIRST_REPORT_SECONDS)
        self._claims: dict[str, Claim] = {}
        self._held: dict[str, int] = {}
        self._finished: list[str] = []  # and not yet in their places

    def run(self, blobs: Sequence[Blob], base: Sequence[str] = ()) -> tuple[list[str], list[int]]:
        """The layers' keys and locks. `base` is the directories that they will lie on."""
        keys = chain(blobs, base[-1].split("/")[-2] if base else "")
        try:
            missing = {key: blob for key, blob in zip(keys, blobs, strict=True) if not self._hold_whole(key)}
            if missing:
                self._area.sweep()
                if damaged := sum(os.path.isdir(self._area.layer(key)) for key in missing):
                    self._progress(
                        f"This node's copy of {self._title} has {counted(damaged, 'damaged layer')}."
                    )
                self._unpacked = sum(self._area.stored(key).size for key in self._held)
                self._make_room(sum(blob.size for blob in missing.values()))
                amount = f"{len(missing)} of {counted(len(keys), 'layer')}, {size_text(self._total)}"
                self._progress(f"Fetching {self._title}: {amount}.")
                self._make(keys, missing, base)
                self._progress(f"Unpacked {self._title} in {time.monotonic() - self._started:.1f} s.")
                self._area.free(sum(x.size for x in self._area.layers()) - self._settings["store_size"])
        except BaseException:
            records.close_all(list(self._held.values()))
            raise
        finally:
            for claim in self._claims.values():
                claim.release()
        return keys, [self._held[key] for key in keys]

    def _hold(self, key: str) -> bool:
        if (descriptor := records.hold(self._area.layer(key))) is not None:
            self._held[key] = descriptor
        return descriptor is not None

    def _hold_whole(self, key: str) -> bool:
        if self._hold(key) and not checks.are_whole([self._area.layer(key)], self._area.path):
            os.close(self._held.pop(key))
        return key in self._held

    def _too_large(self) -> UsageError:
        limit = size_text(self._settings["max_unpacked"])
        return UsageError(f"{self._title} unpacks to more than {limit} (containers.max_unpacked).")

    def _spend(self, size: int) -> None:
        if self._stop.is_set():
            raise _Abandoned
        with self._counting:
            self._unpacked += size
            self._unchecked += size
            if self._unchecked > _BYTES_BETWEEN_LOOKS:
                self._unchecked = 0
                # The last of them is yet to be written.
                if (lacking := size - free_bytes(self._area.path)) > 0 and self._area.free(lacking) < lacking:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if self._unpacked > self._settings["max_unpacked"]:
            raise self._too_large()

    def _make_room(self, download: int) -> None:
        self._total = download
        if self._unpacked + download > self._settings["max_unpacked"]:
            raise self._too_large()
        area, free = self._area, free_bytes(self._area.path)
        if download <= free + sum(layer.size for layer in area.layers()):
            area.free(download * (_USUAL_EXPANSION + area.shared) - free)
        if (free := free_bytes(area.path)) < download:
            raise CannotRunError(
                f"There is no space for {self._title}: it needs at least {size_text(download)}, "
                f"and {area.path} has {size_text(max(free, 0))} to spare."
            )

    def _make(self, keys: list[str], missing: dict[str, Blob], base: Sequence[str]) -> None:
        # Claims are taken from the bottom up, so two pulls that share layers cannot deadlock.
        with ThreadPoolExecutor(self._settings["parallel_layers"]) as pool:
            try:
                futures = {key: pool.submit(self._stage, key, blob) for key, blob in missing.items()}
                for key, future in futures.items():
                    if not future.done():
                        self._publish()
                    if layer := self._await(future, list(futures.values())):
                        lower = [*base, *map(self._root_of, keys[: keys.index(key)])]
                        self._finish(key, missing[key], layer, lower)
            finally:
                self._stop.set()
                self._publish()

    def _root_of(self, key: str) -> str:
        return f"{self._claims[key].directory if key in self._finished else self._area.layer(key)}/root"

    def _await(
        self, wanted: Future[Unpacked | None], every: list[Future[Unpacked | None]]
    ) -> Unpacked | None:
        while not wanted.done():
            wait([wanted], 0.2)
            for future in every:
                if future.done():
                    future.result()
            if (elapsed := time.monotonic() - self._started) >= self._next_report:
                self._next_report = elapsed + min(elapsed, _LONGEST_SILENCE_SECONDS)
                amount = f"{size_text(self._fetched)} of {size_text(self._total)}"
                self._progress(f"Fetched {amount}." if self._claims else "Waiting for another pull.")
        return wanted.result()

    def _refusal(self, blob: Blob, problem: BadLayer) -> UsageError:
        return UsageError(printable(f"Layer {blob.name[:19]} of {self._title} {problem}."))

    def _stage(self, key: str, blob: Blob) -> Unpacked | None:
        """None if another pull made the layer meanwhile."""
        self._spend(0)
        while (claim := self._area.claim(key)) is None:
            if self._stop.wait(0.05):
                raise _Abandoned
        if self._hold_whole(key):
            claim.release()
            with self._counting:
                self._unpacked += self._area.stored(key).size
            return None
        self._claims[key] = claim
        os.mkdir(claim.directory)
        root, shared = f"{claim.directory}/root", self._area.shared
        try:
            if blob.extract:
                return blob.extract(root, shared, self._spend)
            copy = f"{claim.directory}/blob" if shared and blob.keep else None
            fetched = streams.in_thread(self._fetch(blob, copy))
            with closing(streams.in_thread(streams.decompressed(fetched))) as plain:
                tar = streams.verified(self._bounded(plain), blob.diff_id, "diff_id")
                return unpack(tar, root, shared, self._spend)
        except BadLayer as problem:
            raise self._refusal(blob, problem) from None

    def _bounded(self, plain: Chunks) -> Chunks:
        """Padding costs no space, but must end too."""
        size = 0
        for chunk in plain:
            self._spend(0)
            if (size := size + len(chunk)) > self._settings["max_unpacked"]:
                raise self._too_large()
            yield chunk

    def _fetch(self, blob: Blob, copy: str | None) -> Chunks:
        with open(copy, "wb") if copy else nullcontext() as file:
            for chunk in blob.read():
                if file:
                    file.write(chunk)
                with self._counting:
                    self._fetched += len(chunk)
                yield chunk

    def _finish(self, key: str, blob: Blob, layer: Unpacked, lower: list[str]) -> None:
        try:
            settle(layer, lower)
        except BadLayer as problem:
            raise self._refusal(blob, problem) from None
        directory = self._claims[key].directory
        size = layer.size + (blob.size if os.path.exists(f"{directory}/blob") else 0)
        facts = {"size": [str(size)], "depth": [str(len(lower))], "content": [blob.name]}
        inventory.begin(directory, facts)
        Path(directory, "lock").write_bytes(b"\n")
        for name in os.listdir(directory):
            os.chmod(f"{directory}/{name}", 0o755 if name in ("root", "canary") else 0o644)
        os.chmod(directory, 0o755)
        self._finished.append(key)

    def _publish(self) -> None:
        """Only what is on the disk gets its name, so a power cut leaves a layer whole or absent."""
        finished, self._finished = self._finished, []
        if finished:
            sync(self._area.path)
        for key in finished:
            self._area.set_aside(key)
            os.rename(self._claims[key].directory, self._area.layer(key))
            if not self._hold(key):
                raise CannotRunError(f"Cannot lock {self._area.layer(key)}.")
            self._claims.pop(key).release()
