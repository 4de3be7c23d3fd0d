"""XGMI: the state of each link, and which peers are wired directly."""

from collections.abc import Sequence
from pathlib import Path

from gpuhealth.core.readings import Absent, Reading, known, unsupported
from gpuhealth.devices.amd.files import numbered, read
from gpuhealth.devices.amd.kfd import Topology, read_properties
from gpuhealth.devices.amd.metrics import field
from gpuhealth.devices.amd.table import Table
from gpuhealth.devices.combine import nonzero, then
from gpuhealth.devices.model import Link

TRAFFIC = {"sent": "xgmi_write_data_acc", "received": "xgmi_read_data_acc"}
BYTES_PER_COUNT = 1024
_IS_DOWN = unsupported("the link is down")
_NOT_COUNTED = unsupported("gpu_metrics counts no traffic on this link")
_DOWN, _UP = 0, 1
_XGMI = 11
_ONE_HOP_WEIGHTS = (15, 41)  # between whole GPUs, and between partitions of two GPUs
_GFX90A = 90010


def _wiring(device: Path) -> list[int]:
    """How many links the driver found at start to each member of the hive, 0 for this GPU itself."""
    return known(read(device / "xgmi_num_links", lambda text: [int(x, 16) for x in text.split()])) or []


def _bytes(counts: Sequence[int | None], slot: int) -> Reading[int]:
    count = counts[slot] if slot < len(counts) else None
    return _NOT_COUNTED if count is None else count * BYTES_PER_COUNT


class Links:
    def __init__(self, device: Path) -> None:
        self._wiring = _wiring(device)

    def _slots(self, table: Table) -> Reading[dict[int, Reading[float]]]:
        """Each link's rate, which is _IS_DOWN for one that is down."""
        slots = enumerate(table.get("xgmi_link_status", ()))
        states = {slot: state == _UP for slot, state in slots if state in (_DOWN, _UP)}
        if not states:
            return unsupported("gpu_metrics gives no XGMI link state, as before version 1.7 or with no hive")
        up, wiring = sum(states.values()), self._wiring
        # A guest's driver cannot read the links, and shows all eight slots as down.
        if not up and (len(states) == len(table["xgmi_link_status"]) or not any(wiring)):
            return unsupported("the driver shows every XGMI slot as down, as it does in a virtual machine")
        if wiring.count(0) == 1 and 0 < sum(wiring) <= up:  # every peer is reached, so the rest are spare
            states = {slot: state for slot, state in states.items() if state}
        lanes = nonzero(field(table, "xgmi_link_width"), "the XGMI width")
        gigabits = nonzero(field(table, "xgmi_link_speed"), "the XGMI speed")
        rate = then(lanes, lambda width: then(gigabits, lambda speed: width * speed * 1e9 / 8))
        return {slot: rate if state else _IS_DOWN for slot, state in states.items()}

    def read(self, table: Reading[Table]) -> Reading[tuple[Link, ...]]:
        if isinstance(table, Absent):
            return table
        rates = self._slots(table)
        if isinstance(rates, Absent):
            return rates
        sent, received = (table.get(name, ()) for name in TRAFFIC.values())
        return tuple(
            Link(
                x, rate is not _IS_DOWN, rate, sent_bytes=_bytes(sent, x), received_bytes=_bytes(received, x)
            )
            for x, rate in rates.items()
        )


def routes(pci: str, topology: Topology) -> dict[str, str]:
    """A label for each peer one hop away. KFD lists the farther members of a hive too, without a rate."""
    node = topology.of(pci)[0]
    addresses = {other.number: other.pci for other in topology.nodes if other.pci != pci}
    directory = node.directory / "io_links"
    entries = (read_properties(directory / str(number)) for number in numbered(directory))
    peers = {
        addresses[entry["node_to"]]: entry
        for entry in entries
        if entry.get("type") == _XGMI and entry.get("node_to") in addresses
    }
    rates = {peer: entry["max_bandwidth"] for peer, entry in peers.items() if entry.get("max_bandwidth")}
    # An MI250X has one, two or four links to a neighbour, so without rates no two pairs are known alike.
    if rates or node.properties.get("gfx_target_version") == _GFX90A:
        return {peer: f"XGMI {rate / 1000:g} GB/s" for peer, rate in rates.items()}
    return {peer: "XGMI" for peer, entry in peers.items() if entry.get("weight") in _ONE_HOP_WEIGHTS}
