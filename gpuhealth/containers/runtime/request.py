"""One request, checked: Pyxis's flags, and what the caller knows about the job."""

from __future__ import annotations

import grp
import os
import pwd

from gpuhealth.containers.lean import Mistake, variables
from gpuhealth.containers.runtime.fstab import parse_mounts
from gpuhealth.containers.store.warm import is_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

MODES = ("auto", "create", "exec", "no_exec")
_BOOLEANS = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("0", "false", "no", "n"), False)


def is_name(text: str) -> bool:
    plain = text.isprintable() and 0 < len(os.fsencode(text)) <= 128
    return plain and not text.startswith(".") and "/" not in text and ":" not in text


def checked_name(text: str) -> str:
    if not is_name(text):
        raise Mistake(
            f"{text!r} cannot be a container's name: use up to 128 characters, with no /, : or leading dot."
        )
    return text


def parse_name(text: str) -> tuple[str, str]:
    name, colon, mode = text.partition(":")
    if colon and mode not in MODES:
        raise Mistake(f"{mode!r} is not a mode for --container-name. Choose from: {', '.join(MODES)}.")
    return checked_name(name), mode or "auto"


def parse_unshare(text: str) -> list[str]:
    names = list(dict.fromkeys(filter(None, text.split(","))))
    for name in names:
        if name not in ("net", "ipc", "uts"):
            raise Mistake(f"--container-unshare takes net, ipc and uts, not {name!r}.")
    return names


def parse_names(values: list[str]) -> list[str]:
    names = [name for value in values for name in value.split(",")]
    for name in names:
        if not name:
            raise Mistake(f"--container-env={','.join(values)} has an empty name.")
        if "=" in name:
            raise Mistake(f"--container-env takes names only. Export {name.partition('=')[0]}, and name it.")
    return names


def account(environment: dict[str, str]) -> tuple[str, str]:
    """The user's name and home."""
    try:
        entry = pwd.getpwuid(os.geteuid())
        name, home = entry.pw_name, entry.pw_dir
    except KeyError:
        name, home = environment.get("USER") or f"user{os.geteuid()}", "/nonexistent"
    return name, environment["HOME"] if environment.get("HOME", "").startswith("/") else home


def _group_name() -> str:
    try:
        return grp.getgrgid(os.getegid()).gr_name
    except KeyError:
        return f"group{os.getegid()}"


class Request:
    def __init__(self, records: dict[str, list[str]]) -> None:
        self._records = records
        self.environment = variables(records.get("environment", []))
        self.user, self.home = account(self.environment)
        self.group = _group_name()
        self.job, self.pin, self.script = self.text("job"), self.text("pin").strip(), self.text("script")
        if self.job and not (self.job.isascii() and self.job.isdigit()):
            raise Mistake(f"{self.job!r} is not a job's number.")
        self.cwd = self.text("cwd") or "/"
        self.image, self.workdir, self.save = self.text("image"), self.text("workdir"), self.text("save")
        if is_file(self.image, self.cwd):
            self.image = os.path.join(self.cwd, self.image.removeprefix("./"))
        if self.save.endswith("/"):
            raise Mistake(f"--container-save takes a file, and {self.save} is a directory.")
        self.save = self.save and os.path.join(self.cwd, self.save)
        self.name, self.mode = parse_name(self.text("name")) if "name" in records else ("", "auto")
        # No name holds a colon, so a job's containers cannot meet the user's others.
        in_job = self.name and self.job and self.text("scope") == "job"
        self.key = f"{self.name}:{self.job}" if in_job else self.name
        # What a later step of the job calls an unnamed container, to join it.
        step = self.environment.get("SLURM_STEP_ID", "batch")
        self.step_name = f"{self.job}.{step}" if self.job and not self.name else ""
        self.mounts = parse_mounts(records.get("mounts", []), self.cwd)
        kept = parse_names(records.get("env", []))
        self.kept_variables = {name: self.environment[name] for name in kept if name in self.environment}
        self.unshare = parse_unshare(",".join(records.get("unshare", [])))
        # None where the job leaves the choice to the site.
        self.chosen = {
            "mount_home": self._switch("mount-home", "ENROOT_MOUNT_HOME"),
            "remap_root": self._switch("remap-root", "ENROOT_REMAP_ROOT"),
            "writable": self._switch("writable", "ENROOT_ROOTFS_WRITABLE"),
        }
        self.take_defaults({})
        self.entrypoint = bool(self._switch("entrypoint"))
        self.entrypoint_log = bool(self._switch("entrypoint-log"))
        self.minimal_dev = "ipc" in self.unshare or bool(self._switch("", "ENROOT_RESTRICT_DEV"))

    def take_defaults(self, settings: Mapping[str, object]) -> None:
        on = {key: bool(settings.get(key)) if wish is None else wish for key, wish in self.chosen.items()}
        self.mount_home, self.remap_root, self.writable = on["mount_home"], on["remap_root"], on["writable"]

    def text(self, key: str) -> str:
        return self._records.get(key, [""])[-1]

    def _switch(self, key: str, variable: str = "") -> bool | None:
        text = self.text(key) or self.environment.get(variable, "")
        if text and text.lower() not in _BOOLEANS:
            raise Mistake(f"{key if self.text(key) else variable} takes yes or no, not {text!r}.")
        return _BOOLEANS.get(text.lower())
