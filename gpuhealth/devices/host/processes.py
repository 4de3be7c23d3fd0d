"""Facts about the processes that use a GPU, and about the daemons that serve it."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuhealth.core.paths import host_path
from gpuhealth.devices.host import files

_SIGKILL_BIT = 1 << 8
_SERVICE_UIDS = (range(1000), range(61184, 65520))  # the system's, and systemd's dynamic ones


class ProcessStatus(NamedTuple):
    uid: int
    killed: bool  # SIGKILL has been sent

    @property
    def is_service(self) -> bool:
        return is_service_account(self.uid)


def is_service_account(uid: int) -> bool:
    return any(uid in uids for uids in _SERVICE_UIDS)


def process_name(pid: int) -> str | None:
    """None if it has ended or lives in another pid namespace."""
    try:
        return host_path(f"/proc/{pid}/comm").read_text(errors="replace").rstrip("\n")
    except OSError:
        return None


def parse_status(status: str) -> ProcessStatus | None:
    if not (uid := re.search(r"^Uid:\t([0-9]{1,10})\b", status, re.MULTILINE)):
        return None
    pending = re.findall(r"^(?:Sig|Shd)Pnd:\t([0-9a-f]{1,32})$", status, re.MULTILINE)
    return ProcessStatus(int(uid[1]), any(int(mask, 16) & _SIGKILL_BIT for mask in pending))


def status_of(pid: int) -> ProcessStatus | None:
    return parse_status(files.text(f"{files.root()}/proc/{pid}/status", 2**16))


def every_pid() -> list[int]:
    return [int(name) for name in files.names(f"{files.root()}/proc") if name.isdecimal()]


def services_named(name: str, among: Iterable[int]) -> Iterator[int]:
    """Anyone can take a daemon's name, so a user's process does not count."""
    root = files.root()
    for pid in among:
        # The kernel keeps 15 characters.
        named = files.text(f"{root}/proc/{pid}/comm") == name[:15]
        if named and (status := status_of(pid)) and status.is_service:
            yield pid
