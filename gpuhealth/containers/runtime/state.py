"""A user's containers on this node.

containers/KEY/   a named one: `record`, and its changes in `upper`. The directory's lock guards the name.
run/.writing/     KEY@TOKEN@BOOT for each writable use of a name, which a power cut leaves behind.
run/.tmp/JOB/     the /tmp of a job's containers, until its epilog.
run/KEY@TOKEN/    one use of a container, locked by its holder: `facts`, and any throw-away changes.
"""

from __future__ import annotations

import marshal
import os
import time

from gpuhealth.containers.lean import Obstacle, decode, encode
from gpuhealth.containers.runtime import files
from gpuhealth.containers.store import warm
from gpuhealth.containers.store.records import close_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Facts = dict[str, Any]

FORMAT = "1"
# Marks a flattened copy as holding changes.
COPY_WRITTEN = "written"
# For the /tmp of a job whose epilog did not run. It is the age at which systemd empties the host's.
_TMP_SECONDS = 10 * 86400


def read_versioned(path: str) -> dict[str, str]:
    """Empty if there is no such file."""
    records = {key: values[-1] for key, values in decode(files.read(path)).items()}
    if records and records.pop("format", None) != FORMAT:
        raise Obstacle(f"{path} is damaged, or was written by a newer gpuhealth.")
    return records


def write_versioned(path: str, records: dict[str, str]) -> None:
    files.replace(path, encode([("format", FORMAT), *records.items()]), durable=True)


class Node:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        home = warm.user_directory(settings)
        self.containers, self.run = f"{home}/containers", f"{home}/run"
        self.stage = f"{self.run}/.stage"
        os.makedirs(self.stage, 0o700, exist_ok=True)

    def names(self) -> list[str]:
        return [
            key for key in files.listing(self.containers) if os.path.exists(f"{self.containers}/{key}/record")
        ]

    def new_use(self, key: str) -> tuple[str, int]:
        path = f"{self.run}/{key}@{files.token()}"
        return path, files.lock_directory(path)

    def job_tmp(self, job: str) -> str:
        return f"{self.run}/.tmp/{job}"

    def make_tmp(self, job: str, use: str) -> str:
        """Empty if no program could run from it, as compilers' caches need."""
        if os.statvfs(self.run).f_flag & os.ST_NOEXEC:
            return ""
        path = self.job_tmp(job) if job else f"{use}/tmp"
        os.makedirs(path, exist_ok=True)
        os.chmod(path, 0o1777)
        os.utime(path)
        self.discard_old_tmps()
        return path

    def discard_old_tmps(self) -> None:
        for job in files.listing(self.job_tmp("")):
            if _is_old(self.job_tmp(job)) and all(each["job"] != job for each in self.uses()):
                self.discard(self.job_tmp(job))

    def uses(self, key: str | None = None) -> list[Facts]:
        """Those whose holder is alive, of one name or of all."""
        found = []
        for name in files.listing(self.run):
            if name.startswith(".") or key not in (None, name.rpartition("@")[0]):
                continue
            if is_held(path := f"{self.run}/{name}") and (raw := files.read(f"{path}/facts")):
                found.append(marshal.loads(raw) | {"path": path})
        return found

    def sweep(self) -> None:
        run = os.open(self.run, files.DIRECTORY)
        try:
            sweep(run)
        finally:
            os.close(run)

    def discard(self, path: str) -> str:
        """Moves it out of the way at once, to where a sweep finds it."""
        bin_path = f"{self.run}/{files.token()}"
        try:
            os.chmod(path, 0o700)  # A job may have closed it, and a move writes to a directory.
            os.rename(path, bin_path)
        except FileNotFoundError:
            pass
        return bin_path


def _is_old(path: str) -> bool:
    try:
        return time.time() - os.stat(path).st_mtime > _TMP_SECONDS
    except FileNotFoundError:  # its epilog has just run
        return False


def is_held(use: str) -> bool:
    if (claim := files.claim_if_unlocked(use)) is not None:
        os.close(claim)
    return claim is None and os.path.exists(use)


def pid_namespace() -> int:
    return os.stat("/proc/self/ns/pid").st_ino


def is_visible(use: Facts) -> bool:
    """Whether its `pid` means its holder here. Slurm can give each job a PID namespace."""
    ours = pid_namespace()
    return bool(use.get("pid_namespace", ours) == ours)


def open_namespaces(use: Facts, kinds: list[str]) -> list[int]:
    """Empty if its holder has just ended."""
    opened: list[int] = []
    try:
        for kind in kinds:
            opened.append(os.open(f"/proc/{use['pid']}/ns/{kind}", os.O_RDONLY))
    except (FileNotFoundError, ProcessLookupError):
        close_all(opened)
    return opened


def sweep(run: int, go_on: Callable[[], bool] = lambda: True) -> None:
    """Removes all in `run/` that no holder has locked."""
    for name in os.listdir(run):
        if go_on() and not name.startswith(".") and (claim := files.claim_if_unlocked(name, run)) is not None:
            files.remove_tree(name, run, go_on)
            os.close(claim)


class Named:
    """A name, locked within `with`.

    `record` has `origin` (image, catalogue or saved), the base's `source` and `digest`, and `added`, the
    number of saved layers above it. After a save it has that save's `saved` id, and the upper's `fingerprint`
    as of `saved_at`. `watched` says that it was given a canary, and `inventory` what a squashfs base held.
    """

    def __init__(self, node: Node, key: str) -> None:
        self.node, self.key = node, key
        self.path = f"{node.containers}/{key}"
        self.upper = f"{self.path}/upper"
        self.record: dict[str, str] = {}

    def __enter__(self) -> Named:
        self._lock = files.lock_directory(self.path)
        self._was_empty = not self.has_changes()
        return self

    def __exit__(self, *_: object) -> None:
        if self._was_empty and not os.path.exists(f"{self.path}/record") and not self._removed():
            files.remove_tree(self.node.discard(self.path))
        os.close(self._lock)

    def _removed(self) -> bool:
        return not os.path.exists(self.path) or not os.path.samestat(os.stat(self.path), os.fstat(self._lock))

    def read(self) -> Named:
        self.record = read_versioned(f"{self.path}/record")
        return self

    def write(self, record: dict[str, str]) -> None:
        if record != self.record:
            write_versioned(f"{self.path}/record", record)
            # systemd-tmpfiles spares a sticky file, so what it takes of the rest is at least reported.
            os.chmod(f"{self.path}/record", 0o1600)
            self.record = record

    def has_changes(self) -> bool:
        return bool(files.listing(self.upper)) or os.path.exists(f"{self.path}/{COPY_WRITTEN}")

    def has_unsaved_changes(self) -> bool:
        return self.has_changes() and self.fingerprint() != self.record.get("fingerprint")

    def fingerprint(self) -> str:
        """Differs after any change to the upper layer. A mount alone touches only its top directory."""
        count = total = 0
        for directory, directories, others in os.walk(self.upper):
            for name in directories + others:
                count, total = count + 1, total + os.lstat(f"{directory}/{name}").st_ctime_ns
        return f"{count}:{total}"
