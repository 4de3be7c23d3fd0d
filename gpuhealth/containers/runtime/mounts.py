"""What is mounted in a container, and the mounting."""

from __future__ import annotations

import os

from gpuhealth.containers.lean import Mistake, say
from gpuhealth.containers.runtime import files, kernel
from gpuhealth.containers.runtime.fstab import Mount, parse_mounts
from gpuhealth.containers.runtime.tree import Tree, is_beneath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuhealth.containers.runtime.request import Request

_HOST_FILES = ("hosts", "hostname", "resolv.conf", "machine-id")
_CGROUPS, _LIMITING_CONTROLLERS = "/sys/fs/cgroup", ("memory", "cpu", "cpuset")
_BASIC_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
MINIMAL_DEV_LINKS = {"/dev/fd": "/proc/self/fd", "/dev/ptmx": "pts/ptmx"} | {
    f"/dev/{name}": f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}
# Mounting one of these from the host would hide the image's own software.
_SYSTEM_DIRECTORIES = "/ /bin /sbin /lib /lib64 /etc /opt /var /usr /usr/bin /usr/sbin /usr/lib /usr/local"


def own_cgroups(membership: str) -> list[Mount]:
    """From /proc/self/cgroup. Programs read their limits at the top, and Slurm sets them above a task's."""
    paths: dict[str, str] = {}
    for line in membership.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        parent, _, last = path.rpartition("/")
        paths |= dict.fromkeys(controllers.split(","), parent if last.startswith("task_") else path)
    tops = {f"{_CGROUPS}/{name}": paths[name] for name in _LIMITING_CONTROLLERS if name in paths}
    tops = tops or {_CGROUPS: paths.get("", "")}
    beneath = {top: path for top, path in tops.items() if path.strip("/") and ".." not in path.split("/")}
    return [Mount(top + path, top, "ro,nofail") for top, path in beneath.items()]


def standard(request: Request, devices: list[str], tmp: str) -> list[Mount]:
    """`tmp` is the host's directory for /tmp. Without one it is in memory."""
    mounts = [Mount("/proc", "/proc"), Mount("/sys", "/sys", "ro")]
    mounts += own_cgroups(os.fsdecode(files.read("/proc/self/cgroup")))
    if request.minimal_dev:
        paths = [*(f"/dev/{name}" for name in _BASIC_DEVICES), *devices]
        mounts += [Mount("tmpfs", "/dev", "nosuid,mode=755"), Mount("devpts", "/dev/pts", "nosuid")]
        mounts[-1].options = ["newinstance", "ptmxmode=0666"]
        mounts += [Mount(path, path, "nofail") for path in paths]
        if "ipc" in request.unshare:
            mounts += [Mount("tmpfs", "/dev/shm", "nosuid,nodev,mode=1777"), Mount("mqueue", "/dev/mqueue")]
        else:
            mounts.append(Mount("/dev/shm", "/dev/shm", "nofail"))
    else:
        mounts.append(Mount("/dev", "/dev"))
    mounts.append(Mount(tmp or "tmpfs", "/tmp", "nosuid,nodev"))
    modes = {"/var/run": 755, "/var/lock": 1777}
    mounts += [Mount("tmpfs", path, f"nosuid,nodev,mode={mode}") for path, mode in modes.items()]
    return mounts + [Mount(f"/etc/{name}", f"/etc/{name}", "ro,nofail") for name in _HOST_FILES]


def can_enter_submit_directory(request: Request) -> bool:
    return os.path.isdir(request.cwd) and os.path.normpath(request.cwd) not in _SYSTEM_DIRECTORIES.split()


def of_user(request: Request, site: list[str] | None) -> list[Mount]:
    """`site` is the site's list, for a catalogue or saved container, and None for any other."""
    mounts = []
    if request.mount_home or (
        request.chosen["mount_home"] is None and site is not None and request.home != "/"
    ):
        target = "/root" if request.remap_root else request.home
        mounts.append(Mount(request.home, target, "" if request.mount_home else "nofail"))
    if site is not None:
        for mount in parse_mounts(site, "/"):
            if mount.is_bind and not mount.optional and not os.path.exists(mount.source):
                say(f"The site's mount {mount.source} is missing on this node.")
            else:
                mounts.append(mount)
        # Inside the site's read-only mount, the submit directory stays read-only.
        real = os.path.realpath(request.cwd) == request.cwd
        covered = real and any(m.source == m.target and is_beneath(request.cwd, m.target) for m in mounts)
        if not can_enter_submit_directory(request):
            say(f"{request.cwd} is not mounted: it is missing on this node, or would hide the image's own.")
        elif not covered:
            mounts.append(Mount(request.cwd, request.cwd))
    mounts += request.mounts
    return mounts + [Mount(request.script, request.script, "ro")] * bool(request.script)


def available(mounts: list[Mount]) -> list[Mount]:
    missing = [mount for mount in mounts if mount.is_bind and not os.path.exists(mount.source)]
    for mount in missing:
        if not mount.optional:
            raise Mistake(f"Cannot mount {mount.source}: it is missing on this node, or closed to you.")
    return [mount for mount in mounts if mount not in missing]


def _place(tree: Tree, mount: Mount) -> str:
    if not (inside := tree.resolve(mount.target)):
        raise Mistake(f"The mount target {mount.target} is the container's root.")
    return inside


def _needs_directory(mount: Mount) -> bool:
    return not mount.is_bind or os.path.isdir(mount.source)


def make_points(tree: Tree, mounts: list[Mount]) -> None:
    """Those that lie in the image. One beneath another mount is made when its turn comes."""
    earlier: list[str] = []
    for mount in mounts:
        try:
            inside = _place(tree, mount)
            if mount.source != "umount" and not any(is_beneath(inside, other) for other in earlier):
                tree.make_point(inside, _needs_directory(mount))
                earlier += [inside] * (mount.source != "volume")
        except Mistake:
            if not mount.optional:
                raise


def apply(tree: Tree, mount: Mount) -> None:
    try:
        _apply(tree, mount)
    except Mistake:
        if not mount.optional:
            raise
    except OSError as error:
        if not mount.optional:
            action = "unmount" if mount.source == "umount" else f"mount {mount.source} at"
            raise Mistake(f"Cannot {action} {mount.target}: {error.strerror}.") from None


def _apply(tree: Tree, mount: Mount) -> None:
    inside = _place(tree, mount)
    target = tree.view + inside
    if mount.source == "umount":
        kernel.detach(target)
        return
    tree.make_point(inside, _needs_directory(mount))
    if mount.source == "volume":
        kernel.mount(target, target, None, kernel.BIND)
    elif mount.is_bind:
        kernel.mount(mount.source, target, None, kernel.BIND | kernel.RECURSIVE * mount.recursive)
        if mount.restrictions:
            kernel.restrict(target, mount.restrictions, recursive=True)
    else:
        kernel.mount(mount.source, target, mount.source, mount.restrictions, ",".join(mount.options))
    if mount.propagation:
        kernel.mount(None, target, None, mount.propagation)
