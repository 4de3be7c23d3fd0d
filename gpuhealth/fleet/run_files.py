"""A run's directory: what was asked, and each result as it arrives, so that the run can be continued."""

import contextlib
import fcntl
import gzip
import json
import os
import re
import shutil
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gpuhealth.core import hostlist
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.paths import open_to_others, others_can_write, write_aside_and_rename
from gpuhealth.core.plain import plain
from gpuhealth.core.text import read_text
from gpuhealth.core.typed import typed
from gpuhealth.reports.fleet.survey import Pair

FORMAT_VERSION = 1

_REQUEST = "run.json"
_FINISHED = "finished"
_LARGEST_FILE = 16 * 2**20
_KEPT_RUNS = 20  # of each -r: so many finished ones, and as many that can be continued
_OUR_NAME = re.compile(r"[0-9]{8}T[0-9]{6}Z-[0-9]+")
_OUR_FILES = re.compile(r"run\.json|lock|finished|nodes(/.+\.json\.gz)?|pairs(/.+\+.+\.json)?")


@dataclass
class Request:
    run: str  # as -r
    nodes: list[str]
    seed: int
    timeout: float  # for one node
    parameters: list[str] = field(default_factory=list)
    partitions: str | None = None
    gpus: dict[str, str] = field(default_factory=dict)  # as -i, for the nodes that test only some
    are_named: bool = False  # the nodes, with -w
    id: str = field(default_factory=lambda: os.urandom(4).hex())  # in its jobs' names


def _home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "gpuhealth/fleet")


def _remove_old_runs() -> None:
    """Never one that is in progress, that was named, or that holds a file of the user's."""
    counts = Counter[tuple[str, bool]]()
    for directory in sorted((x.parent for x in _home().glob(f"*/{_REQUEST}")), reverse=True):
        if not _OUR_NAME.fullmatch(directory.name) or directory.is_symlink():
            continue
        files = RunFiles(directory)
        with contextlib.suppress(OSError, UsageError, CannotRunError):
            counts[kind := (files.request().run, (directory / _FINISHED).exists())] += 1
            inside = (str(each.relative_to(directory)) for each in directory.rglob("*"))
            if counts[kind] > _KEPT_RUNS and all(map(_OUR_FILES.fullmatch, inside)):
                with files.locked():
                    shutil.rmtree(directory)


def new_directory() -> Path:
    _remove_old_runs()
    return _home() / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}"


def latest_directory() -> Path:
    if runs := sorted(_home().glob(f"*/{_REQUEST}")):
        return runs[-1].parent
    raise UsageError(f"There is no run to continue in {_home()}. Name its directory with --dir.")


class RunFiles:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def request(self) -> Request:
        path = self.directory / _REQUEST
        try:
            document = json.loads(read_text(path, _LARGEST_FILE))
            if (version := typed(int, document["format"])) > FORMAT_VERSION:
                raise ValueError(f"it has format {version}, from a later gpuhealth")
            request = typed(Request, document)
            if hostlist.expand(",".join(request.nodes)) != request.nodes:
                raise ValueError("its nodes' names are not plain")
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UsageError(f"Cannot continue from {path}: {error}.") from None
        return request

    def begin(self, request: Request) -> None:
        if (self.directory / _REQUEST).exists():
            raise UsageError(f"{self.directory} holds a run. Add --continue, or choose another --dir.")
        for name in ("nodes", "pairs"):
            (self.directory / name).mkdir(parents=True, exist_ok=True)
        document = {"format": FORMAT_VERSION, **plain(request)}
        write_aside_and_rename(self.directory / _REQUEST, json.dumps(document).encode(), durable=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with (self.directory / "lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CannotRunError(
                    f"Another gpuhealth is at work on the run in {self.directory}."
                ) from None
            except OSError:  # some shared file systems have no locks
                pass
            yield

    def keep(self) -> None:
        """The user has named it, so it is theirs to remove."""
        if _OUR_NAME.fullmatch(self.directory.resolve().name):
            (self.directory / "named").touch()

    def finish(self) -> None:
        """Nothing is left for --continue to test."""
        (self.directory / _FINISHED).touch()

    @property
    def is_roots_own(self) -> bool:
        """Whether nobody else could have made up a result."""
        parts = self.directory, *self.directory.rglob("*")
        return not (open_to_others(self.directory.absolute()) or any(map(others_can_write, parts)))

    def keep_report(self, node: str, text: str) -> None:
        packed = gzip.compress(text.encode(), 3, mtime=int(time.time()))
        write_aside_and_rename(self.directory / f"nodes/{node}.json.gz", packed)

    def time_of_report(self, node: str) -> float:
        """From gzip's header, which a copy of the directory keeps."""
        path = self.directory / f"nodes/{node}.json.gz"
        with gzip.GzipFile(path) as file:
            file.peek(1)
            return file.mtime or path.stat().st_mtime

    def reported(self, nodes: list[str]) -> list[str]:
        return [node for node in nodes if (self.directory / f"nodes/{node}.json.gz").exists()]

    def report(self, node: str) -> str | None:
        """A damaged one is as none: the node is tested again."""
        try:
            with gzip.open(self.directory / f"nodes/{node}.json.gz") as file:
                return file.read(_LARGEST_FILE).decode()
        except (OSError, EOFError, ValueError, zlib.error):
            return None

    def keep_pair(self, pair: Pair) -> None:
        path = self.directory / f"pairs/{'+'.join(pair.nodes)}{'+nvlink' * (pair.path == 'nvlink')}.json"
        write_aside_and_rename(path, json.dumps(plain(pair)).encode())

    def pairs(self) -> list[Pair]:
        found = []
        for path in sorted(self.directory.glob("pairs/*.json")):
            with contextlib.suppress(OSError, ValueError, RecursionError):
                found.append(pair := typed(Pair, json.loads(path.read_bytes())))
                pair.time = pair.time if 0 < (pair.time or 0) < 1e11 else path.stat().st_mtime
        return sorted((pair for pair in found if len(set(pair.nodes)) == 2), key=lambda pair: pair.round)
