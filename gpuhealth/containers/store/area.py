"""Changing one area of the store: its work directories, its records, and eviction."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from gpuhealth.containers.store import records, users
from gpuhealth.containers.store.disk import remove_tree
from gpuhealth.containers.store.merged import status
from gpuhealth.containers.store.records import Record

_DAMAGED = ".damaged-"


@dataclass(frozen=True)
class Claim:
    """The sole right to make or remove one layer. What a killed holder leaves behind is swept."""

    directory: str
    descriptor: int

    def release(self) -> None:
        try:
            remove_tree(self.directory)
            os.unlink(f"{self.directory}.lock")
        finally:
            os.close(self.descriptor)


@dataclass(frozen=True)
class StoredLayer:
    key: str
    size: int
    depth: int
    used: float


@dataclass(frozen=True)
class Area:
    path: str
    shared: bool = False

    def create(self) -> None:
        for folder in ("", "layers", "names", "kept", "work"):
            os.makedirs(f"{self.path}/{folder}", exist_ok=True)
            os.chmod(f"{self.path}/{folder}", 0o755 if self.shared and folder != "work" else 0o700)

    def layer(self, key: str) -> str:
        return f"{self.path}/layers/{key}"

    def label(self, key: str) -> str:
        """How records name a layer."""
        return f"{'shared' if self.shared else 'own'}:{key}"

    def claim(self, key: str) -> Claim | None:
        """None while another has it. The claim's directory does not exist yet."""
        directory = f"{self.path}/work/{key}"
        os.makedirs(f"{self.path}/work", 0o700, exist_ok=True)  # A cleaner takes it, as it is empty.
        descriptor = os.open(f"{directory}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), os.stat(f"{directory}.lock")):
                    remove_tree(directory)
                    return Claim(directory, os.dup(descriptor))
            return None
        finally:
            os.close(descriptor)

    @contextmanager
    def scratch(self) -> Iterator[str]:
        """A path at which to make a temporary file."""
        while (claim := self.claim(secrets.token_hex(8))) is None:
            pass  # A sweep took it first.
        try:
            yield claim.directory
        finally:
            claim.release()

    def sweep(self) -> None:
        for key in {name.removesuffix(".lock") for name in self._list("work")}:
            if claim := self.claim(key):
                claim.release()
        for key in self._list("layers"):
            if _DAMAGED in key:
                self.evict(key)

    def set_aside(self, key: str) -> None:
        """Frees a damaged layer's place. Containers that run on it keep what is left, until they end."""
        aside = f"{key}{_DAMAGED}{secrets.token_hex(4)}"
        with suppress(FileNotFoundError):
            os.rename(self.layer(key), self.layer(aside))
            self.evict(aside)

    def write(self, folder: str, key: str, record: Record) -> None:
        os.makedirs(f"{self.path}/{folder}", 0o700, exist_ok=True)
        with self.scratch() as aside:
            with open(aside, "wb") as file:
                file.write(records.encode(record | {"key": [key]}))
                if folder == "kept":  # The others can be made again.
                    file.flush()
                    os.fsync(file.fileno())
            os.chmod(aside, 0o644)
            os.rename(aside, records.path_of(f"{self.path}/{folder}", key))

    def forget(self, folder: str, key: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(records.path_of(f"{self.path}/{folder}", key))

    def _list(self, folder: str) -> list[str]:
        try:
            return os.listdir(f"{self.path}/{folder}")
        except FileNotFoundError:
            return []

    def read_all(self, folder: str) -> list[Record]:
        return [x for name in self._list(folder) if (x := records.read(f"{self.path}/{folder}/{name}"))]

    def keys_of(self, record: Record) -> list[str]:
        """The record's layers that lie in this area."""
        prefix = self.label("")
        return [x.removeprefix(prefix) for x in record.get("layer", []) if x.startswith(prefix)]

    def has_layers_of(self, record: Record) -> bool:
        return all(os.path.isdir(self.layer(key)) for key in self.keys_of(record))

    def stored(self, key: str) -> StoredLayer:
        """A damaged layer counts as the oldest."""
        # `lock` is left unread, since its access time tells when others last used a shared layer.
        found = status(f"{self.layer(key)}/lock")
        facts = records.read(f"{self.layer(key)}/facts")
        if found is None or facts is None:
            return StoredLayer(key, 0, 0, 0)
        used = max(found.st_mtime, found.st_atime)
        return StoredLayer(key, int(facts["size"][0]), int(facts["depth"][0]), used)

    def layers(self) -> list[StoredLayer]:
        """In the order of eviction. Layers that were used together go from the top down."""
        return sorted(map(self.stored, self._list("layers")), key=lambda x: (x.used // 1, -x.depth))

    def kept(self) -> set[str]:
        """The layers that a named container or a save needs. In the shared area, any user's."""
        found = self.read_all("kept")
        for _, directory in users.directories(self.path.rsplit("/", 2)[0]) if self.shared else ():
            found += users.kept_records(directory)
        return {key for record in found for key in self.keys_of(record)}

    def evict(self, key: str) -> bool:
        """False if it is in use, or kept."""
        if (claim := self.claim(key)) is None:
            return False
        descriptors = []
        try:
            with suppress(FileNotFoundError):
                descriptors.append(os.open(f"{self.layer(key)}/lock", os.O_WRONLY))
            if not all(records.lock(x, fcntl.F_WRLCK) for x in descriptors):
                return False
            if key in self.kept():  # Read under the lock, since a holder may have only just let go.
                return False
            os.rename(self.layer(key), claim.directory)
        except FileNotFoundError:
            return False
        finally:
            records.close_all(descriptors)
            claim.release()
        return True

    def free(self, wanted: int) -> int:
        """Evicts the least recently used layers until that many bytes are freed. Returns how many were."""
        freed = 0
        for layer in self.layers():
            if freed < wanted and self.evict(layer.key):
                freed += layer.size
        if freed:
            self.forget_incomplete()
        return freed

    def forget_incomplete(self) -> None:
        for record in self.read_all("names"):
            if not self.has_layers_of(record):
                self.forget("names", record["key"][0])
