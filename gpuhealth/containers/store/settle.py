"""Finishes an unpacked layer with what depends on the layers below it."""

import os
import stat
from collections.abc import Sequence

from gpuhealth.containers.store import BadLayer
from gpuhealth.containers.store.disk import remove_tree
from gpuhealth.containers.store.merged import OPAQUE, copy_entry, join, link_in, resolve, sources, status
from gpuhealth.containers.store.unpack import Unpacked


def _is_directory(found: os.stat_result | None) -> bool:
    return found is not None and stat.S_ISDIR(found.st_mode)


class _Settler:
    def __init__(self, layer: Unpacked, lower: Sequence[str]) -> None:
        self._layer, self._root, self._lower = layer, layer.root, lower
        self._stack = [*lower, layer.root]

    def _own(self, path: str) -> os.stat_result | None:
        """This layer's entry, reached through no symlink."""
        holders = sources([self._root], path)
        return holders[0][1] if holders else None

    def _beneath(self, path: str) -> tuple[str, os.stat_result] | None:
        """What this layer's entry covers, unless a directory above it is opaque."""
        parent, _, name = path.rpartition("/")
        merged = [holder for holder, found in sources(self._stack, parent) if _is_directory(found)]
        holders = sources([x for x in reversed(merged) if x != join(self._root, parent).rstrip("/")], name)
        return holders[0] if holders else None

    def _located(self, path: str, layers: Sequence[str]) -> str:
        parent, _, name = path.rpartition("/")
        return join(resolve(parent, lambda step: link_in(layers, step)), name)

    def _inherit(self, path: str, found: os.stat_result) -> None:
        os.chmod(f"{self._root}/{path}", stat.S_IMODE(found.st_mode))
        os.utime(f"{self._root}/{path}", ns=(found.st_mtime_ns, found.st_mtime_ns))

    def _make_directories(self, directory: str) -> None:
        path = ""
        for name in filter(None, directory.split("/")):
            found = status(f"{self._root}/{(path := join(path, name))}")
            if found is None:
                below = self._beneath(path)
                os.mkdir(f"{self._root}/{path}")
                os.chmod(f"{self._root}/{path}", 0o755)
                if below and _is_directory(below[1]):
                    self._inherit(path, below[1])
            elif not _is_directory(found):
                raise BadLayer(f"has an entry inside {path!a}, which is not a directory")

    def hide_directories(self) -> None:
        layer = self._layer
        if "" in layer.opaque:  # overlayfs ignores the mark on a layer's root.
            layer.whiteouts.update(name for below in self._lower for name in os.listdir(below))
        for path in (layer.opaque | layer.whiteouts) - {""}:
            if _is_directory(self._own(path)):
                os.setxattr(f"{self._root}/{path}", OPAQUE, b"y", follow_symlinks=False)

    def place_implied(self) -> None:
        """An implied directory keeps the mode that it has below. Where that is a symlink, it is followed."""
        layer = self._layer
        hidden = layer.opaque | layer.whiteouts
        for path in sorted(layer.implied):
            if path in layer.whiteouts or not _is_directory(self._own(path)):
                continue
            if (below := self._beneath(path)) is None:
                continue
            if _is_directory(below[1]):
                self._inherit(path, below[1])
            elif stat.S_ISLNK(below[1].st_mode) and path not in hidden:
                self._move_through_link(path)

    def _move_through_link(self, path: str) -> None:
        aside = f"{self._root}.aside"
        os.rename(f"{self._root}/{path}", aside)
        ahead, implied = [(aside, path)], self._layer.implied - self._layer.opaque - self._layer.whiteouts
        while ahead:
            source, written = ahead.pop()
            directory = resolve(written, lambda step: link_in(self._stack, step))
            self._make_directories(directory)
            for name in os.listdir(source):
                moved, found = f"{source}/{name}", os.lstat(f"{source}/{name}")
                destination = f"{self._root}/{join(directory, name)}"
                # An earlier move may have put a symlink in an implied directory's place.
                if _is_directory(found) and join(written, name) in implied:
                    ahead.append((moved, join(written, name)))
                elif _is_directory(found) and _is_directory(status(destination)):
                    ahead.append((moved, join(written, name)))
                    self._inherit(join(directory, name), found)
                else:
                    remove_tree(destination)
                    os.rename(moved, destination)
        remove_tree(aside)

    def link_to_lower(self) -> None:
        for written, target in self._layer.lower_links.items():
            holders = sources(self._lower, self._located(target, self._lower))
            # The target may be this layer's own, named through a lower symlink.
            holders = holders or sources([self._root], self._located(target, self._stack))
            if not holders or _is_directory(holders[0][1]):
                raise BadLayer(f"has a hard link to {target!a}, which is not a file of the image")
            path = self._located(written, self._stack)
            self._make_directories(path.rpartition("/")[0])
            remove_tree(f"{self._root}/{path}")
            try:
                os.link(holders[0][0], f"{self._root}/{path}", follow_symlinks=False)
            except OSError:  # Root's file, or on another file system.
                copy_entry(*holders[0], f"{self._root}/{path}")

    def write_whiteouts(self) -> None:
        """Only those that hide something: overlayfs lists the others, as files that cannot be opened."""
        for written in sorted(self._layer.whiteouts):
            path = self._located(written, self._stack)
            if _is_directory(found := self._own(path)):
                os.setxattr(f"{self._root}/{path}", OPAQUE, b"y", follow_symlinks=False)
            elif found is None and sources(self._stack, path):
                self._make_directories(path.rpartition("/")[0])
                os.mknod(f"{self._root}/{path}", stat.S_IFCHR, 0)


def settle(layer: Unpacked, lower: Sequence[str]) -> None:
    settler = _Settler(layer, lower)
    if lower:
        settler.hide_directories()
        settler.place_implied()
    settler.link_to_lower()
    if lower:
        settler.write_whiteouts()
