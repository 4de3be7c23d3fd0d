"""Who asks the agent, and how a MUNGE credential proves it. Nothing here depends on a web server."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuhealth.core import munge
from gpuhealth.core.munge import MungeError

CREDENTIAL_HEADER = "Munge-Credential"


@dataclass(frozen=True)
class Caller:
    """What the connection and the request say of their sender."""

    path: str
    is_admitted: bool = False  # by a password or a client certificate of the web configuration
    uid: int | None = None  # on the local socket, from the kernel
    credential: str = ""  # not checked yet
    address: Any = None  # our end of the connection, as getsockname() gives it


@dataclass(frozen=True)
class Viewer:
    """What a caller may see."""

    withheld: str = ""  # why it does not see everything. Empty if it does
    names: frozenset[str] = frozenset()  # its own, as a job's owner is given: its user name and its uid

    def may_see(self, owner: str) -> bool:
        return not self.withheld or owner in self.names


UNRESTRICTED = Viewer()
ANONYMOUS = Viewer("the request came with no MUNGE credential, password or client certificate")


def _payload(address: Any, path: str) -> bytes:
    """Ties a credential to one request at one agent.

    Slurm wants the hash of its message here, led by the number of a hash plugin, so it refuses ours.
    """
    host = ipaddress.ip_address(address[0].partition("%")[0])
    host = getattr(host, "ipv4_mapped", None) or host
    # Every machine has the same loopback addresses.
    machine = Path("/proc/sys/kernel/random/boot_id").read_text().strip() if host.is_loopback else "-"
    return f"gpuhealth 1 {machine} {host} {address[1]} {path}".encode(errors="replace")


def make_credential(address: Any, path: str, munge_socket: str) -> str:
    """`address` is the agent's, as getpeername() gives it. Raises MungeError."""
    return munge.encode(_payload(address, path), munge_socket)


def uid_by_credential(caller: Caller, munge_socket: str) -> int:
    """Raises MungeError."""
    uid, payload = munge.decode(caller.credential, munge_socket)
    if payload != _payload(caller.address, caller.path):
        raise MungeError("it was made for another address or request")
    return uid
