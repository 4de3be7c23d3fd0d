"""The system calls that Python 3.10 does not wrap."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os

from gpuhealth.containers.lean import Obstacle

READ_ONLY, NOSUID, NODEV, NOEXEC = 1, 2, 4, 8
REMOUNT, BIND, RECURSIVE = 1 << 5, 1 << 12, 1 << 14
UNBINDABLE, PRIVATE, SLAVE, SHARED = 1 << 17, 1 << 18, 1 << 19, 1 << 20
NAMESPACES = {"user": 1 << 28, "mnt": 1 << 17, "net": 1 << 30, "ipc": 1 << 27, "uts": 1 << 26}
_HERE, _AT_RECURSIVE = -100, 0x8000
# The newer calls have one number on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_libc = ctypes.CDLL(None, use_errno=True)
# The real-time signal that ends a holder. SIGTERM can reach a whole step, whose tasks may go on.
END = 62


def _call(what: str, function: str, *arguments: str | bytes | int | None) -> int:
    passed = [
        ctypes.c_long(each) if isinstance(each, int) else each and os.fsencode(each) for each in arguments
    ]
    result: int = getattr(_libc, function)(*passed)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)
    return result


def mount(source: str | None, target: str, kind: str | None, flags: int, options: str | None = None) -> None:
    _call(f"mounting {source or target}", "mount", source, target, kind, flags, options or None)


def detach(target: str) -> None:
    _call(f"unmounting {target}", "umount2", target, 2)


def restrict(target: str, flags: int, recursive: bool = False, lift: int = 0) -> None:
    """Adds READ_ONLY, NOSUID, NODEV or NOEXEC to a mount, and takes `lift` away."""
    attributes = bytes((ctypes.c_uint64 * 4)(flags, lift, 0, 0))
    try:
        _call(target, "syscall", _MOUNT_SETATTR, _HERE, target, _AT_RECURSIVE * recursive, attributes, 32)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EPERM):
            raise
        # Before Linux 5.12. A remount must repeat the flags that the host has set.
        present = os.statvfs(target).f_flag & (READ_ONLY | NOSUID | NODEV | NOEXEC)
        mount(None, target, None, REMOUNT | BIND | present & ~lift | flags)


def clone_root() -> int:
    """A detached copy of the root mount, with none of those beneath it."""
    return _call("cloning the root", "syscall", _OPEN_TREE, _HERE, "/", 1 | os.O_CLOEXEC)


def attach(tree: int, target: str) -> None:
    _call("attaching the root", "syscall", _MOVE_MOUNT, tree, b"\0", _HERE, target, 4)


def pivot(root: str) -> None:
    os.chdir(root)
    _call("changing the root", "pivot_root", ".", ".")
    detach(".")
    os.chdir("/")


def unshare(*names: str) -> None:
    _call(f"making a namespace ({', '.join(names)})", "unshare", sum(NAMESPACES[name] for name in names))


def join(namespace: int) -> None:
    _call("joining the container", "setns", namespace, 0)


def parent_of(user_namespace: int) -> int:
    return fcntl.ioctl(user_namespace, 0xB702)


def enter_namespace(uid: int, gid: int) -> None:
    """New user and mount namespaces, with these ids inside. Supplementary groups go on working."""
    maps = {"setgroups": "deny", "uid_map": f"{uid} {os.geteuid()} 1", "gid_map": f"{gid} {os.getegid()} 1"}
    try:
        unshare("user", "mnt")
        for name, line in maps.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(line.encode())
        mount(None, "/", None, RECURSIVE | SLAVE)
    except OSError as error:
        raise Obstacle(f"This user cannot have a user namespace: {_why_no_namespace(error)}") from None


def _why_no_namespace(error: OSError) -> str:
    def sysctl(name: str) -> bytes:
        try:
            with open(f"/proc/sys/{name}", "rb") as file:
                return file.read().strip()
        except OSError:
            return b""

    if error.errno == errno.ENOSPC:
        return "user.max_user_namespaces or user.max_mnt_namespaces is 0 or used up. Raise it with sysctl."
    if sysctl("kernel/apparmor_restrict_unprivileged_userns") == b"1":
        return (
            "AppArmor restricts them. Use the .deb, which has a profile, give this Python one with the rule "
            "`userns,`, or set kernel.apparmor_restrict_unprivileged_userns=0."
        )
    if sysctl("kernel/unprivileged_userns_clone") == b"0":
        return "kernel.unprivileged_userns_clone is 0. Set it to 1 with sysctl."
    return f"{error.strerror}. A seccomp filter, a chroot or a security module may be in the way."


def raise_loopback() -> None:
    inet, datagram, set_flags, up = 2, 2, 0x8914, 1
    socket = _call("starting loopback", "socket", inet, datagram, 0)
    fcntl.ioctl(socket, set_flags, b"lo".ljust(16, b"\0") + bytes(ctypes.c_short(up)).ljust(24, b"\0"))
    os.close(socket)


def signal_at_parent_death(number: int) -> None:
    _call("prctl", "prctl", 1, number, 0, 0, 0)


def install_filter(program: bytes) -> None:
    code = ctypes.create_string_buffer(program)
    header = (ctypes.c_uint64 * 2)(len(program) // 8, ctypes.addressof(code))
    # Without the flag, Linux before 5.16 slows the process with its guard against speculative store bypass.
    number, set_filter, allow_speculation = _SECCOMP[os.uname().machine], 1, 4
    _call("installing a filter", "syscall", number, set_filter, allow_speculation, ctypes.addressof(header))


def keep_capabilities() -> None:
    """Over the next exec, which would take them from a user who is not root in the namespace."""
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    _call("capget", "capget", ctypes.addressof(header), ctypes.addressof(sets))
    permitted, inheritable = 1, 2
    sets[inheritable] = sets[permitted]
    _call("capset", "capset", ctypes.addressof(header), ctypes.addressof(sets))
    ambient, add = 47, 2
    for capability in range(32):
        _call("prctl", "prctl", ambient, add, capability, 0, 0)
