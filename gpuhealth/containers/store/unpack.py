"""Unpacks one layer's tar stream, with no privilege and without regard to the layers below.

Nothing else writes to the directory, so we know each directory and symlink in it. Links are resolved here,
against the layer's root, and the kernel is only ever given paths through real directories.
"""

import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gpuhealth.containers.store import BadLayer, tar_stream
from gpuhealth.containers.store.disk import remove_tree
from gpuhealth.containers.store.merged import join, resolve, status
from gpuhealth.containers.store.tar_stream import Entry, TarStream

WHITEOUT_PREFIX, OPAQUE_MARKER = ".wh.", ".wh..wh..opq"
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
ENTRY_COST = 2048  # An inode and a part-filled block, so that empty files count too.


@dataclass
class Unpacked:
    """A layer's tree, and what remains to be done once the layers below it are there."""

    root: str
    size: int = 0
    implied: set[str] = field(default_factory=set)  # directories that have no entry of their own
    opaque: set[str] = field(default_factory=set)
    whiteouts: set[str] = field(default_factory=set)
    lower_links: dict[str, str] = field(default_factory=dict)  # hard links to files of lower layers


def safe_mode(mode: int, directory: bool, shared: bool) -> int:
    """No setuid or setgid. The owner can read all, as root could; in shared layers everyone can."""
    if shared:
        return 0o755 if directory or mode & 0o111 else 0o644
    return mode & 0o1777 | 0o700 if directory else mode & 0o777 | 0o400


def _clean(name: str) -> str:
    path = posixpath.normpath(name.lstrip("/"))
    if path == ".." or path.startswith("../"):
        raise BadLayer(f"has an entry that leads outside it: {name!a}")
    return "" if path == "." else path


class _Unpacker:
    def __init__(self, root: str, shared: bool) -> None:
        self.result = Unpacked(root)
        self._root, self._shared = root, shared
        self._directories: dict[str, float | None] = {"": None}  # with their times
        self._symlinks: dict[str, str] = {}

    def _resolved(self, directory: str) -> str:
        return directory if directory in self._directories else resolve(directory, self._symlinks.get)

    def _make_parents(self, directory: str) -> None:
        path = ""
        for name in directory.split("/"):
            if (path := join(path, name)) not in self._directories:
                if status(f"{self._root}/{path}") or path in self.result.lower_links:
                    raise BadLayer(f"has an entry inside {path!a}, which is not a directory")
                self._make_directory(path, 0o755)
                self.result.implied.add(path)

    def _make_directory(self, path: str, mode: int) -> None:
        if path not in self._directories:
            os.mkdir(f"{self._root}/{path}")
            self._directories[path] = None
            self.result.size += ENTRY_COST
        os.chmod(f"{self._root}/{path}", safe_mode(mode, True, self._shared))

    def _displace(self, path: str) -> None:
        """A later entry wins. The earlier one has still hidden what lies below."""
        result = self.result
        result.whiteouts.add(path)
        self._symlinks.pop(path, None)
        if result.lower_links.pop(path, None) is not None:
            return
        remove_tree(f"{self._root}/{path}")
        if path in self._directories:
            inside = f"{path}/"
            for paths in (self._directories, self._symlinks, result.lower_links):
                for gone in [x for x in paths if f"{x}/".startswith(inside)]:
                    del paths[gone]
            result.implied = {x for x in result.implied if not f"{x}/".startswith(inside)}
            result.opaque = {x for x in result.opaque if not f"{x}/".startswith(inside)}
            result.whiteouts = {x for x in result.whiteouts if not x.startswith(inside)}

    def add(self, entry: Entry, content: Iterator[memoryview]) -> None:
        parent, _, name = _clean(entry.name).rpartition("/")
        if not name or f"/{WHITEOUT_PREFIX}" in f"/{parent}":  # The root, or aufs's own directories.
            return
        parent = self._resolved(parent)
        if parent not in self._directories:
            self._make_parents(parent)
        if name == OPAQUE_MARKER:
            self.result.opaque.add(parent)
        elif name.startswith(WHITEOUT_PREFIX):
            if (hidden := name.removeprefix(WHITEOUT_PREFIX)) in ("", ".", ".."):
                raise BadLayer(f"has a whiteout with no name: {entry.name!a}")
            self.result.whiteouts.add(join(parent, hidden))
        else:
            if (path := join(parent, name)) in self.result.lower_links:
                self._displace(path)
            try:
                self._create(path, entry, content)
            except FileExistsError:
                self._displace(path)
                self._create(path, entry, content)

    def _create(self, path: str, entry: Entry, content: Iterator[memoryview]) -> None:
        full, times = f"{self._root}/{path}", (entry.mtime, entry.mtime)
        if entry.kind == tar_stream.FILE:
            descriptor = os.open(full, _NEW_FILE, 0o600)
            try:
                for piece in content:
                    while piece:
                        piece = piece[os.write(descriptor, piece) :]
                os.fchmod(descriptor, safe_mode(entry.mode, False, self._shared))
                os.utime(descriptor, times)
            finally:
                os.close(descriptor)
        elif entry.kind == tar_stream.DIRECTORY:
            self._make_directory(path, entry.mode)
            self._directories[path] = entry.mtime
            self.result.implied.discard(path)
        elif entry.kind == tar_stream.SYMLINK:
            if not entry.target:
                raise BadLayer(f"has a symbolic link to nothing: {entry.name!a}")
            os.symlink(entry.target, full)
            os.utime(full, times, follow_symlinks=False)
            self._symlinks[path] = entry.target
        elif entry.kind == tar_stream.HARD_LINK:
            self._link(path, entry)
        elif entry.kind == tar_stream.FIFO:
            os.mkfifo(full)
            os.chmod(full, safe_mode(entry.mode, False, self._shared))
        else:
            # Devices take privilege, and the container gets the host's /dev.
            self._displace(path)

    def _link(self, path: str, entry: Entry) -> None:
        parent, _, name = _clean(entry.target).rpartition("/")
        parent = self._resolved(parent)
        if (target := join(parent, name)) == path:
            return
        if status(f"{self._root}/{path}"):
            self._displace(path)
        found = status(f"{self._root}/{target}") if parent in self._directories else None
        if found is None:
            self.result.lower_links[path] = self.result.lower_links.get(target, target)
        elif stat.S_ISDIR(found.st_mode):
            raise BadLayer(f"has a hard link to a directory: {entry.name!a}")
        else:
            os.link(f"{self._root}/{target}", f"{self._root}/{path}", follow_symlinks=False)
            if target in self._symlinks:
                self._symlinks[path] = self._symlinks[target]

    def set_directory_times(self) -> None:
        for path, mtime in self._directories.items():
            if mtime is not None:
                os.utime(f"{self._root}/{path}", (mtime, mtime))


def unpack(chunks: Iterator[bytes], root: str, shared: bool, spend: Callable[[int], None]) -> Unpacked:
    """Makes `root`. `spend` hears of each entry's size before it is written, and may raise."""
    os.mkdir(root)
    os.chmod(root, 0o755)
    unpacker, stream = _Unpacker(root, shared), TarStream(chunks)
    result = unpacker.result
    for entry in stream.entries():
        before = result.size
        spend(cost := entry.size + ENTRY_COST)
        unpacker.add(entry, stream.content())
        if result.size > before + ENTRY_COST:  # It implied directories.
            spend(result.size - before)
        result.size += cost
    unpacker.set_directory_times()
    return result
