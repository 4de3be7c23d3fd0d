"""A stack of layer directories, seen as overlayfs would show it, with nothing mounted."""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence

from gpuhealth.containers.store import BadLayer

OPAQUE = "user.overlay.opaque"
_MAX_LINKS = 40


def is_whiteout(found: os.stat_result) -> bool:
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == 0


def is_opaque(directory: str) -> bool:
    try:
        return os.getxattr(directory, OPAQUE, follow_symlinks=False) == b"y"
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.EOPNOTSUPP):
            return False
        raise


def status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def join(directory: str, name: str) -> str:
    return f"{directory}/{name}" if directory else name


def resolve(path: str, link_at: Callable[[str], str | None]) -> str:
    """Follows symlinks as they would lead inside the container. The root is the empty string."""
    reached, links, ahead = "", 0, path.split("/")[::-1]
    while ahead:
        name = ahead.pop()
        if name == "..":
            reached = reached.rpartition("/")[0]
        elif name in ("", "."):
            continue
        elif (target := link_at(join(reached, name))) is None:
            reached = join(reached, name)
        elif (links := links + 1) > _MAX_LINKS:
            raise BadLayer(f"has a loop of symbolic links at {path!a}")
        else:
            ahead += target.split("/")[::-1]
            reached = "" if target.startswith("/") else reached
    return reached


def _holders(directories: Sequence[str], name: str) -> list[tuple[str, os.stat_result]]:
    """What makes up `name`, highest first: one file, or the directories that are merged."""
    holders: list[tuple[str, os.stat_result]] = []
    for directory in directories:
        if (found := status(path := f"{directory}/{name}")) is None:
            continue
        if not stat.S_ISDIR(found.st_mode):
            return holders if holders or is_whiteout(found) else [(path, found)]
        holders.append((path, found))
        if is_opaque(path):
            break
    return holders


def entries(directories: Sequence[str]) -> Iterator[tuple[str, list[tuple[str, os.stat_result]]]]:
    """Each name that shows in these merged directories, with what makes it up. Both are highest first."""
    present: dict[str, list[str]] = {}
    for directory in directories:
        for name in os.listdir(directory):
            present.setdefault(name, []).append(directory)
    for name, candidates in present.items():
        if holders := _holders(candidates, name):
            yield name, holders


def sources(layers: Sequence[str], path: str) -> list[tuple[str, os.stat_result]]:
    """Where the path comes from, highest first. It follows no symlink, so it never leaves the layers."""
    holders = [(layer, os.lstat(layer)) for layer in reversed(layers)]
    for name in filter(None, path.split("/")):
        holders = _holders([holder for holder, found in holders if stat.S_ISDIR(found.st_mode)], name)
    return holders


def link_in(layers: Sequence[str], path: str) -> str | None:
    holders = sources(layers, path)
    return os.readlink(holders[0][0]) if holders and stat.S_ISLNK(holders[0][1].st_mode) else None


def copy_entry(source: str, found: os.stat_result, destination: str) -> None:
    """Anything but a directory."""
    if stat.S_ISLNK(found.st_mode):
        os.symlink(os.readlink(source), destination)
    else:
        if stat.S_ISFIFO(found.st_mode):
            os.mkfifo(destination)
        else:
            import shutil  # slow, and a start that only surveys an image copies nothing

            shutil.copyfile(source, destination)
        os.chmod(destination, found.st_mode & 0o777 | (0o200 if found.st_uid != os.geteuid() else 0))
    os.utime(destination, ns=(found.st_mtime_ns, found.st_mtime_ns), follow_symlinks=False)


def flatten(layers: Sequence[str], directory: str) -> None:
    """Copies the merged tree into a new or empty directory. Writing to the copy cannot reach the layers."""
    os.makedirs(directory, exist_ok=True)
    copied: dict[tuple[int, int], str] = {}
    made: list[tuple[str, os.stat_result]] = []
    ahead = [(directory, list(reversed(layers)))]
    while ahead:
        parent, merged = ahead.pop()
        for name, holders in entries(merged):
            (source, found), destination = holders[0], f"{parent}/{name}"
            if stat.S_ISDIR(found.st_mode):
                os.mkdir(destination)
                made.append((destination, found))
                ahead.append((destination, [holder for holder, _ in holders]))
            elif first := copied.get((found.st_dev, found.st_ino)):
                os.link(first, destination, follow_symlinks=False)
            else:
                copy_entry(source, found, destination)
                if found.st_nlink > 1:
                    copied[found.st_dev, found.st_ino] = destination
    for destination, found in made:
        os.chmod(destination, found.st_mode & 0o1777 | 0o700)
        os.utime(destination, ns=(found.st_mtime_ns, found.st_mtime_ns))
