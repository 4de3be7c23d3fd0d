"""Builds a container around the calling process."""

from __future__ import annotations

import os

from gpuhealth.containers.lean import Obstacle, allow_slow_imports, say
from gpuhealth.containers.runtime import files, kernel, mounts, overlay, sharing
from gpuhealth.containers.runtime.fstab import Mount, parse_fstab
from gpuhealth.containers.runtime.state import COPY_WRITTEN
from gpuhealth.containers.runtime.tree import Tree, is_beneath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuhealth.containers.runtime.request import Request
    from gpuhealth.containers.runtime.state import Facts

# apt would change to a user that the namespace does not have.
_APT_DIRECTORY, _APT_SETTING = "/etc/apt/apt.conf.d", b'APT::Sandbox::User "root";\n'
_LOCAL_TIME = "/etc/localtime"


class Blueprint:
    def __init__(self, request: Request, image: dict[str, Any], plan: dict[str, Any], place: str) -> None:
        self.request, self.image, self.plan = request, image, plan
        # Where its changes or its flattened copy go.
        self.place = place
        self.with_upper, self.may_copy = request.writable, True
        # The user and mount namespaces of another use, whose overlay on that upper we must share.
        self.lender: list[int] = []
        self.user_mounts: list[Mount] = []
        # The image's working directory, if it is used. It need not be in any layer.
        self.image_workdir = ""
        # The host's directory for /tmp, and the image's that stay writable under a read-only root.
        self.tmp = ""
        self.volumes: list[str] = []
        self.uid, self.gid = os.geteuid(), os.getegid()

    @property
    def writes(self) -> bool:
        return self.request.writable or bool(self.volumes)


def build(blueprint: Blueprint, stage: str) -> Facts:
    request = blueprint.request
    borrowed = sharing.borrow(request.name, *blueprint.lender) if blueprint.lender else None
    kernel.enter_namespace(*((0, 0) if request.remap_root else (blueprint.uid, blueprint.gid)))
    if request.unshare:
        kernel.unshare(*request.unshare)
    if "net" in request.unshare:
        kernel.raise_loopback()
    overlay.enter_stage(stage)
    for name in ("root", "view", "top"):
        os.mkdir(name)
    root, facts = Tree(f"{stage}/root"), {"fuse": False, "copy": ""}
    if borrowed is not None:
        kernel.attach(borrowed, root.view)
        kernel.restrict(root.view, 0, lift=kernel.READ_ONLY)
        wanted = _furnish(blueprint, root, missing_only=True)
    else:
        try:
            wanted, facts["fuse"] = _mount_overlay(blueprint, stage)
        except overlay.Refused:
            if not blueprint.may_copy:
                raise
            copy = facts["copy"] = _flattened(blueprint)
            kernel.mount(copy, root.view, None, kernel.BIND)
            wanted = _furnish(blueprint, root)
    # A recursive bind of a directory above the stage must not carry it along. overlayfs needed it bindable.
    kernel.mount(None, stage, None, kernel.UNBINDABLE)
    _mount_all(blueprint, root, wanted)
    root.make_point(root.resolve(blueprint.image_workdir), is_directory=True)
    if not request.writable:
        kernel.restrict(root.view, kernel.READ_ONLY)
    kernel.pivot(root.view)
    return facts


def _mount_overlay(blueprint: Blueprint, stage: str) -> tuple[list[Mount], bool]:
    place, layers = blueprint.place, blueprint.image["layers"]
    if os.path.exists(f"{place}/{COPY_WRITTEN}"):
        raise overlay.Refused  # its changes are in the copy
    # A first mount shows where the image's links lead, and so where our own layer's entries belong.
    overlay.mount([*layers, *[f"{place}/upper"] * bool(files.listing(f"{place}/upper"))], "view")
    wanted = _furnish(blueprint, Tree(f"{stage}/view", f"{stage}/top"))
    # Unmounting an overlay syncs the upper's whole file system, unless it is volatile.
    lasting = bool(blueprint.request.name) and blueprint.writes
    changes = place if blueprint.with_upper else ""
    return wanted, overlay.mount([*layers, f"{stage}/top"], "root", changes, volatile=not lasting)


def _flattened(blueprint: Blueprint) -> str:
    allow_slow_imports()
    import hashlib

    from gpuhealth.containers import images

    place, layers = blueprint.place, blueprint.image["layers"]
    if files.listing(f"{place}/upper"):
        raise Obstacle("This container's changes need overlayfs, which the kernel now refuses.")
    name = os.fsdecode(files.read(f"{place}/{COPY_WRITTEN}"))
    name = name or "copy-" + hashlib.sha256(os.fsencode(":".join(layers))).hexdigest()[:16]
    if not os.path.isdir(f"{place}/{name}"):
        say("Neither overlayfs nor fuse-overlayfs works here, so the image is being copied.")
        files.remove_tree(f"{place}/unfinished")
        os.mkdir(f"{place}/unfinished")
        images.flatten(layers, f"{place}/unfinished")
        os.rename(f"{place}/unfinished", f"{place}/{name}")
    if blueprint.writes:
        files.replace(f"{place}/{COPY_WRITTEN}", name.encode())
    return f"{place}/{name}"


def _furnish(blueprint: Blueprint, tree: Tree, missing_only: bool = False) -> list[Mount]:
    """Adds our files and the mount points, and returns what is to be mounted."""
    request, plan = blueprint.request, blueprint.plan
    volumes = [] if request.writable else blueprint.volumes
    wanted = [Mount("volume", path, "nofail") for path in volumes]
    wanted += mounts.standard(request, plan["devices"], blueprint.tmp)
    if blueprint.image["kind"] == "sqsh":
        wanted += parse_fstab(tree.read("/etc/fstab"))
    wanted += [Mount(source, target, "ro" * read_only) for source, target, read_only in plan["mounts"]]
    wanted = mounts.available(wanted + blueprint.user_mounts)
    zone_files, zone_links = _time_zone(tree)
    for path, content in (_account_files(blueprint, tree) | zone_files | plan["files"]).items():
        if not (missing_only and tree.has(path)):
            tree.write(path, content)
    for path, text in (zone_links | plan["links"]).items():
        if not (missing_only and tree.has(path)):
            tree.link(path, text)
    mounts.make_points(tree, wanted)
    tree.make_point(tree.resolve(blueprint.image_workdir), is_directory=True)
    for path in ("/root", request.home, *blueprint.volumes):
        tree.offer_directory(path)
    return wanted


def _time_zone(tree: Tree) -> tuple[dict[str, bytes], dict[str, str]]:
    """The files and links for the host's. Some programs take the zone's name from the link."""
    if not (content := files.read(_LOCAL_TIME)):
        return {}, {}
    name = os.readlink(_LOCAL_TIME).partition("/zoneinfo/")[2] if os.path.islink(_LOCAL_TIME) else ""
    if not name:
        return {_LOCAL_TIME: content}, {}
    zone = f"/usr/share/zoneinfo/{name}"
    return {} if tree.has(zone) else {zone: content}, {_LOCAL_TIME: zone}


def _mount_all(blueprint: Blueprint, root: Tree, wanted: list[Mount]) -> None:
    """Our files beneath a fresh tmpfs are written again, since it hides them."""
    links = blueprint.plan["links"] | (mounts.MINIMAL_DEV_LINKS if blueprint.request.minimal_dev else {})
    for mount in wanted:
        mounts.apply(root, mount)
        if mount.source == "tmpfs" and mount not in blueprint.user_mounts and not mount.optional:
            fresh = root.resolve(mount.target)
            for path, content in blueprint.plan["files"].items():
                if is_beneath(root.resolve(os.path.dirname(path)), fresh):
                    root.write(path, content)
            for path, text in links.items():
                if is_beneath(root.resolve(os.path.dirname(path)), fresh):
                    root.link(path, text)


def _account_files(blueprint: Blueprint, tree: Tree) -> dict[str, bytes]:
    request, uid, gid = blueprint.request, blueprint.uid, blueprint.gid
    shell = "/bin/bash" if tree.has("/bin/bash") else "/bin/sh"
    passwd, group = tree.read("/etc/passwd"), tree.read("/etc/group")
    # An `x` would send PAM to /etc/shadow, and sshd would refuse the account.
    found = {"/etc/passwd": with_entry(passwd, f"{request.user}:*:{uid}:{gid}::{request.home}:{shell}")}
    if not any(line.split(":")[2:3] == [str(gid)] for line in group.split("\n")):
        found["/etc/group"] = with_entry(group, f"{request.group}:x:{gid}:")
    if os.path.isdir(tree.view + tree.resolve(_APT_DIRECTORY)):
        found[f"{_APT_DIRECTORY}/00gpuhealth"] = _APT_SETTING
    return found


def with_entry(table: str, entry: str) -> bytes:
    """Ours goes first, where a search by name or number meets it, and the image's stay for its packages."""
    name = entry.partition(":")[0]
    others = [line for line in table.split("\n") if line and line.partition(":")[0] != name]
    return os.fsencode("".join(f"{line}\n" for line in [entry, *others]))
