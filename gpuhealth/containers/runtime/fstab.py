"""Mounts, as --container-mounts and an image's /etc/fstab describe them."""

from __future__ import annotations

import os

from gpuhealth.containers.lean import Mistake
from gpuhealth.containers.runtime import kernel

_RESTRICTIONS = {
    "ro": kernel.READ_ONLY,
    "nosuid": kernel.NOSUID,
    "nodev": kernel.NODEV,
    "noexec": kernel.NOEXEC,
}
_OPPOSITES = {"rw": "ro", "suid": "nosuid", "dev": "nodev", "exec": "noexec"}
_PROPAGATION = {
    "private": kernel.PRIVATE,
    "slave": kernel.SLAVE,
    "shared": kernel.SHARED,
    "unbindable": kernel.UNBINDABLE,
}
# These are the default, or belong to the host's mount, which a user cannot change.
_WITHOUT_EFFECT = (
    "defaults auto noauto user nouser silent loud sync async dirsync mand nomand atime noatime diratime "
    "nodiratime relatime norelatime strictatime nostrictatime lazytime nolazytime iversion noiversion"
)
_ROOT = "${ENROOT_ROOTFS}"
_TMPFS_OPTIONS = ("size", "mode", "nr_inodes", "nr_blocks", "uid", "gid", "huge", "mpol")


class Mount:
    """`source` is a host path, `umount`, `volume` for the target itself, or a file system such as `tmpfs`."""

    def __init__(self, source: str, target: str, flags: str = "") -> None:
        self.source, self.target = source, target
        self.restrictions = self.propagation = 0
        self.recursive, self.optional = True, False
        self.options: list[str] = []
        for flag in filter(None, flags.replace("+", ",").split(",")):
            self._take(flag)

    @property
    def is_bind(self) -> bool:
        return self.source.startswith("/")

    def _take(self, flag: str) -> None:
        if flag in _RESTRICTIONS:
            self.restrictions |= _RESTRICTIONS[flag]
        elif flag in _OPPOSITES:
            self.restrictions &= ~_RESTRICTIONS[_OPPOSITES[flag]]
        elif (kind := flag.removeprefix("r")) in _PROPAGATION:
            self.propagation = _PROPAGATION[kind] | kernel.RECURSIVE * (kind != flag)
        elif flag in ("bind", "rbind"):
            self.recursive = flag == "rbind"
        elif flag == "nofail":
            self.optional = True
        elif not self.is_bind and flag.partition("=")[0] in _TMPFS_OPTIONS:
            self.options.append(flag)
        elif flag not in _WITHOUT_EFFECT.split() and not flag.startswith("x-"):
            raise Mistake(
                f"'{flag}' is not a flag for the mount at {self.target}. Join flags as in ro+nosuid."
            )


def parse_mounts(values: list[str], cwd: str) -> list[Mount]:
    entries = dict.fromkeys(entry for value in values for entry in value.split(",") if entry)
    return [_parse_entry(entry, cwd) for entry in entries]


def _parse_entry(entry: str, cwd: str) -> Mount:
    # An empty target is most often a variable that was not set.
    source, target, flags, *extra = [*entry.split(":"), ""] if ":" in entry else (entry, entry, "")
    if any(extra) or not source or not target:
        raise Mistake(f"'{entry}' is not a mount: write SRC[:DST[:FLAGS]].")
    if source.startswith((".", "/")):
        source = os.path.join(cwd, source)
    elif source not in ("tmpfs", "umount"):
        raise Mistake(f"The source in the mount '{entry}' must start with / or ., or be tmpfs or umount.")
    if not target.startswith((".", "/")):
        raise Mistake(f"The target in the mount '{entry}' must start with / or a dot.")
    if os.path.normpath(target.lstrip("/")).partition("/")[0] in (".", ".."):
        raise Mistake(f"The target in the mount '{entry}' is not beneath the container's root.")
    return Mount(source, "/" + target.lstrip("/"), flags)


def volume_line(path: str) -> str:
    escaped = path.replace(" ", "\\040")
    return f"{_ROOT}{escaped} {escaped} none x-create=dir,bind,rw,nosuid,nodev\n"


def parse_volumes(text: str) -> list[str]:
    """Enroot writes each of an image's volumes as a bind of the path on itself."""
    lines = map(_fields, text.split("\n"))
    return [target for source, target, *_ in lines if target and source == _ROOT + target]


def _fields(line: str) -> list[str]:
    return [*(word.replace("\\040", " ") for word in line.split()), *[""] * 4]


def parse_fstab(text: str) -> list[Mount]:
    """Its tmpfs and bind lines. A distribution's own lines, for disks and swap, mean nothing here."""
    mounts = []
    for line in text.split("\n"):
        source, target, kind, flags, *_ = _fields(line)
        if kind and not flags and (kind.endswith("bind") or "," in kind):
            kind, flags = "none", kind  # enroot's short form
        binds = source.startswith("/") and (not kind or {"bind", "rbind"} & set(flags.split(",")))
        target = target or source
        if source.startswith("#") or not target.startswith("/") or not (binds or kind == "tmpfs"):
            continue
        try:
            mounts.append(Mount(source if binds else "tmpfs", target, f"{flags},nofail"))
        except Mistake:
            continue
    return mounts
