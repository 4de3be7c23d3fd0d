"""A bundle's compute ports, versions and kernel log, on an otherwise healthy simulated host."""

import time
from collections.abc import Sequence
from pathlib import Path

from gpuhealth.devices.host import kmsg
from gpuhealth.devices.host.rdma import Port
from gpuhealth.devices.location import DMI_FILES
from gpuhealth.reports.bundle import log_excerpt
from gpuhealth.reports.bundle.reading import Bundle
from gpuhealth.simulator.entries import Entry
from gpuhealth.simulator.faults import Fault
from gpuhealth.simulator.host import Host
from gpuhealth.simulator.host_faults import HostFaults
from gpuhealth.simulator.host_ports import error_counts
from gpuhealth.simulator.host_system import system_files
from gpuhealth.simulator.kernel_log import KernelLog
from gpuhealth.simulator.node import Backend

_WORD_BYTES = 4


def _port_files(port: Port, rank: int, faults: HostFaults) -> dict[str, Entry]:
    """A fault's `port` is its rank among the compute ports."""
    struck = faults.has("port-down", port=rank)
    gigabits = faults.value("port-slow", "rate", (port.bytes_per_second or 0) * 8 / 1e9, port=rank)
    counts = error_counts(port.errors, rank, faults)
    counts["port_xmit_data"] = port.traffic.get("sent", 0) // _WORD_BYTES
    counts["port_rcv_data"] = port.traffic.get("received", 0) // _WORD_BYTES or 1  # it has been up
    own = {
        "state": f"0: {'DOWN' if struck else port.state}",
        "phys_state": f"0: {'Polling' if struck else port.physical_state}",
        "rate": f"{gigabits:g} Gb/sec",
        "link_layer": port.link_layer,
        **{f"counters/{name}": str(count) for name, count in counts.items()},
    }
    device = f"sys/class/infiniband/{port.device}"
    facts = {"board_id": port.board, "fw_ver": port.firmware}
    facts |= {f"ports/{port.number}/{name}": text for name, text in own.items()}
    files: dict[str, Entry] = {f"{device}/{name}": f"{text}\n" for name, text in facts.items()}
    return files | ({f"{device}/device": Path(f"sys/devices/replayed/{port.pci}")} if port.pci else {})


class ReplayedHost(Host):
    def __init__(self, root: Path, backend: Backend, bundle: Bundle) -> None:
        super().__init__(root, backend)
        self._bundle = bundle

    def _recorded(self) -> dict[str, Entry]:
        host = self._bundle.host
        facts = {f"sys/class/dmi/id/{name}": host.server.get(key) for key, name in DMI_FILES.items()}
        facts["proc/sys/kernel/osrelease"] = host.kernel
        if host.uptime and not self._faults.has("booting"):
            facts["proc/uptime"] = f"{host.uptime:.2f} 0.00"
        files: dict[str, Entry] = {name: f"{text}\n" for name, text in facts.items() if text}
        for rank, port in enumerate(self._bundle.compute_ports):
            if not self._faults.has("port-gone", port=rank):
                files |= _port_files(port, rank, self._faults)
        return files

    def show(self, faults: Sequence[Fault], traffic: float, seconds: float) -> None:
        self._seconds += seconds
        if self._faults.advance(faults, self._seconds) or self._files.is_first:
            self._files.show(system_files(self._backend, self._faults) | self._recorded())
            self._files.is_first = False


class ReplayedLog(KernelLog):
    """The first boot's log starts with the bundle's records, as far apart as they were."""

    def __init__(self, root: Path, backend: Backend, bundle: Bundle) -> None:
        super().__init__(root, backend)
        times = [record.seconds for record in bundle.log] or [0.0]
        # This machine may have been up for less time than they span.
        shift = max(time.monotonic() - (bundle.host.log_read_at or max(times)), -min(times))
        lines = [
            log_excerpt.line(number, max(0.0, record.seconds + shift), kmsg.escape(record.message))
            for number, record in enumerate(bundle.log)
        ]
        if lines:
            (root / "dev/kmsg").write_bytes(b"".join(lines))
            self._sequence = len(lines)
        self.last_recorded = self._sequence - 1
        self.first_boot = (root / "proc/sys/kernel/random/boot_id").read_text().strip()
