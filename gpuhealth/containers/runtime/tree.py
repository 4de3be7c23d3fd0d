"""Paths inside a root that is not yet ours. Nothing here lands outside it."""

from __future__ import annotations

import os

from gpuhealth.containers.lean import Mistake
from gpuhealth.containers.runtime import files

_MOST_LINKS = 40


def resolve(root: str, path: str) -> str:
    """`path` with no link or `..` left, as seen from inside. It need not exist. The root itself is ''."""
    pending, inside, links = path.split("/")[::-1], "", 0
    while pending:
        part = pending.pop()
        if part == "..":
            inside = inside.rpartition("/")[0]
        elif part not in ("", "."):
            if not os.path.islink(f"{root}{inside}/{part}"):
                inside += f"/{part}"
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise Mistake(f"{path} is a loop of symbolic links in the container.")
            text = os.readlink(f"{root}{inside}/{part}")
            inside = "" if text.startswith("/") else inside
            pending += text.split("/")[::-1]
    return inside


def is_beneath(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")


class Tree:
    """Reads `view`, and adds to `layer`, which is `view` itself or will lie on top of it."""

    def __init__(self, view: str, layer: str | None = None) -> None:
        self.view, self.layer = view, layer or view

    def resolve(self, path: str) -> str:
        return resolve(self.view, path)

    def has(self, path: str) -> bool:
        parent, name = os.path.split(path)
        return os.path.lexists(f"{self.view}{self.resolve(parent)}/{name}")

    def read(self, path: str) -> str:
        full = self.view + self.resolve(path)
        text = os.fsdecode(files.read(full)) if os.path.isfile(full) and os.access(full, os.R_OK) else ""
        return text.removeprefix("\ufeff").replace("\r\n", "\n")

    def make_point(self, inside: str, is_directory: bool) -> None:
        """`inside` is resolved."""
        if os.path.lexists(self.view + inside):
            if os.path.isdir(self.view + inside) != is_directory:
                kind, other = ("directory", "file") if is_directory else ("file", "directory")
                raise Mistake(f"A {kind} cannot be mounted on the container's {other} {inside}.")
        elif is_directory:
            self._make_directories(inside)
        else:
            self._make_directories(inside.rpartition("/")[0])
            os.close(os.open(self.layer + inside, os.O_CREAT | os.O_NOFOLLOW, 0o644))

    def offer_directory(self, path: str) -> None:
        """Makes it, as the user's own, unless something of the image's is in the way."""
        try:
            self._make_directories(self.resolve(path))
        except (Mistake, OSError):
            return

    def write(self, path: str, content: bytes) -> None:
        with open(os.open(self._vacate(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            file.write(content)

    def link(self, path: str, text: str) -> None:
        os.symlink(text, self._vacate(path))

    def _vacate(self, path: str) -> str:
        """A link in the last place is replaced, not followed."""
        parent, name = os.path.split(os.path.normpath(f"/{path.lstrip('/')}"))
        parent = self.resolve(parent)
        self._make_directories(parent)
        if os.path.lexists(full := f"{self.layer}{parent}/{name}"):
            os.unlink(full)
        return full

    def _make_directories(self, inside: str) -> None:
        so_far = ""
        for part in inside.split("/")[1:]:
            so_far += f"/{part}"
            seen, made = self.view + so_far, self.layer + so_far
            blocked = os.path.lexists(seen) and not os.path.isdir(seen)
            if blocked or os.path.islink(made):
                raise Mistake(f"{so_far} is not a directory in the container.")
            if not os.path.isdir(made):
                # The topmost layer decides a directory's mode.
                mode = os.stat(seen).st_mode & 0o7777 if os.path.isdir(seen) else 0o755
                os.mkdir(made)
                os.chmod(made, mode)
