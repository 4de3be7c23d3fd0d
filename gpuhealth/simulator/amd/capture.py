"""A node around a captured KFD topology: a copy of /sys/class/kfd/kfd/topology, plain or as a .tar.gz."""

import gzip
import io
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gpuhealth.core.errors import UsageError
from gpuhealth.core.text import decode
from gpuhealth.devices.amd.kfd import architecture, parse_properties
from gpuhealth.devices.host.pci import bus_order
from gpuhealth.simulator.amd.backend import AmdBackend
from gpuhealth.simulator.amd.models import model_like
from gpuhealth.simulator.amd.package import XGMI_LINK, KfdNode, Package
from gpuhealth.simulator.node import MOST_GPUS, Shape

LIMIT_BYTES = 128 * 2**20  # of an archive, unpacked
_FILE_LIMIT_BYTES = 2**16
_MOST_FILES = 20_000
_WANTED = re.compile(r"(?:.*/)?nodes/([0-9]{1,4})/(?:io_links/([0-9]{1,4})/)?properties")
_NEEDED = ("simd_per_cu", "gfx_target_version", "device_id", "location_id", "drm_render_minor")


def _nodes_directory(path: Path) -> Path | None:
    return next((x for x in (path / "nodes", path / "topology/nodes") if x.is_dir()), None)


def is_capture(path: Path) -> bool:
    """An archive is judged by its name, so that a damaged one is called damaged and not unknown."""
    try:
        return _nodes_directory(path) is not None or (
            path.name.endswith((".tar.gz", ".tgz")) and path.is_file()
        )
    except OSError:
        return False


def _directory_files(nodes: Path) -> Iterator[tuple[str, bytes]]:
    for pattern in ("*/properties", "*/io_links/*/properties"):
        for path in filter(Path.is_file, nodes.glob(pattern)):
            with path.open("rb") as file:
                yield f"nodes/{path.relative_to(nodes)}", file.read(_FILE_LIMIT_BYTES + 1)


def _archive_files(path: Path) -> Iterator[tuple[str, bytes]]:
    """Read in memory. Nothing is extracted, so no name or link in the archive can reach the disk."""
    with gzip.open(path) as file:
        data = file.read(LIMIT_BYTES + 1)
    if len(data) > LIMIT_BYTES:
        raise ValueError(f"it unpacks to more than {LIMIT_BYTES // 2**20} MiB")
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for member in archive:
            if member.isfile() and _WANTED.fullmatch(member.name) and (stream := archive.extractfile(member)):
                yield member.name, stream.read(_FILE_LIMIT_BYTES + 1)


def _read_nodes(path: Path) -> list[KfdNode]:
    directory = _nodes_directory(path)
    found: dict[tuple[int, int], dict[str, int]] = {}  # by node and link; -1 for the node's own
    for count, (name, data) in enumerate(_directory_files(directory) if directory else _archive_files(path)):
        if count >= _MOST_FILES or len(data) > _FILE_LIMIT_BYTES:
            raise ValueError("it has more or larger files than any KFD topology")
        if match := _WANTED.fullmatch(name):
            found[int(match[1]), int(match[2] or -1)] = parse_properties(decode(data))
    nodes: dict[int, KfdNode] = {}
    for (number, link), properties in sorted(found.items()):
        if link < 0:
            needed = _NEEDED if properties.get("simd_count") else ()
            if lacking := [x for x in ("simd_count", *needed) if x not in properties]:
                raise ValueError(f"node {number} has no {lacking[0]}")
            nodes[number] = KfdNode(number, properties)
        elif number in nodes and properties.keys() >= {"type", "node_to"}:
            nodes[number].links.append(properties)
    return list(nodes.values())


def _wiring(own: list[KfdNode], everyone: list[list[KfdNode]]) -> list[int]:
    """One link to each GPU that KFD joins it to."""
    reached = {link["node_to"] for link in own[0].links if link["type"] == XGMI_LINK}
    return [int(nodes is not own) for nodes in everyone if nodes is own or nodes[0].number in reached]


def _packages(gpu_nodes: list[KfdNode]) -> list[Package]:
    by_slot: dict[str, list[KfdNode]] = {}
    for node in gpu_nodes:
        if not 1 <= node.properties["simd_per_cu"] <= node.properties["simd_count"] <= 4096:
            raise ValueError(f"node {node.number} has an impossible count of compute units")
        by_slot.setdefault(node.pci[:-2], []).append(node)
    if not 1 <= len(by_slot) <= MOST_GPUS:
        raise ValueError(f"it has {len(by_slot)} GPUs, and a node needs 1 to {MOST_GPUS}")
    if max(Counter(node.render_minor for node in gpu_nodes).values()) > 1:
        raise ValueError("two of its nodes have the same drm_render_minor")
    everyone = [by_slot[slot] for slot in sorted(by_slot, key=bus_order)]
    packages = []
    for index, nodes in enumerate(everyone):
        target = nodes[0].properties["gfx_target_version"]
        model = model_like(nodes[0].properties["device_id"] & 0xFFFF, target)
        if model is None:
            raise ValueError(f"the simulator has no model of a {architecture(target)} GPU")
        if len(nodes) > model.xcds:
            raise ValueError(f"{len(nodes)} of its nodes have the same PCI address")
        packages.append(Package(model, nodes, _wiring(nodes, everyone), index % model.dies == 0))
    return packages


def from_capture(path: Path, shape: Shape) -> AmdBackend:
    """The topology is the capture's. Sensors and counters, which it lacks, are its model's."""
    try:
        nodes = _read_nodes(path)
        packages = _packages([node for node in nodes if node.properties["simd_count"]])
    except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot use {path} as a KFD topology: {reason}.") from None
    if shape.partitions != 1:
        raise UsageError("A capture's partitions are its own and cannot be chosen. Use a model for that.")
    shape.check_gpus(len(packages))
    shape.check_units(max(package.share_count for package in packages))
    for package in packages if shape.units else ():
        for node in package.nodes:
            units = (shape.units or 0) // package.share_count
            node.properties["simd_count"] = units * node.properties["simd_per_cu"]
    cpus = [node for node in nodes if not node.properties["simd_count"]]
    return AmdBackend(cpus, packages[: shape.gpus], shape.metrics_version)
