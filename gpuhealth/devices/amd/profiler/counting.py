"""The counting process: the only one of the agent's that opens the GPUs."""

import os
import time
from collections.abc import Mapping, Sequence

from gpuhealth.core.child import Channel, name_process
from gpuhealth.core.readings import unsupported
from gpuhealth.devices.amd import kfd, visibility
from gpuhealth.devices.amd.partitions import indexes
from gpuhealth.devices.amd.processes import PROFILER_NAME
from gpuhealth.devices.amd.profiler import abi, formulas
from gpuhealth.devices.amd.profiler.library import Library, UnusableError
from gpuhealth.devices.amd.profiler.messages import Measured, Round, TopologyChanged, Unavailable, Visiting
from gpuhealth.devices.amd.profiler.session import Device, Session

_NICENESS = 10  # the SDK and HSA wait by spinning
_CDNA = range(90000, 100000)  # the counters of other families have 32 bits, and fill up within a second
_SAME_IN_KFD = ("location_id", "domain", "drm_render_minor", "simd_count", "gfx_target_version")
_NOT_COUNTED = unsupported("the profiler counts only on the Instinct devices that the agent may open")


def _is_node(agent: abi.Agent, node: kfd.Node) -> bool:
    """Agreement in all of these also shows that the SDK lays the agent out as we do."""
    return all(getattr(agent, name) == node.properties.get(name, 0) for name in _SAME_IN_KFD)


def _measure(nodes: Sequence[kfd.Node], devices: Mapping[int, Device]) -> Measured:
    own = [devices.get(node.render_minor) for node in nodes]
    parts = [device.measure() if device else _NOT_COUNTED for device in own]
    whole = formulas.combined(parts, [device.geometry.units if device else 0 for device in own])
    return Measured(whole, dict(zip(indexes(nodes), parts, strict=True)))


def _serve(channel: Channel) -> None:
    library = Library(channel.receive())
    stamp, topology = kfd.topology_stamp(), kfd.read_topology()
    visible = visibility.visible_nodes(topology.usable(), os.environ)
    ours = [node for node in visible if node.properties.get("gfx_target_version") in _CDNA]
    session = Session(library, lambda agent: any(_is_node(agent, node) for node in ours))
    if ours and not session.devices:
        raise UnusableError("rocprofiler-sdk lists none of the GPUs as KFD does")
    gpus = {pci: topology.of(pci) for pci in sorted(topology.compute_addresses())}
    while True:
        left_alone = channel.receive()
        if kfd.topology_stamp() != stamp:
            channel.send(TopologyChanged())
            continue
        started, measured = time.monotonic(), {}
        for pci, nodes in gpus.items():
            if pci not in left_alone:
                channel.send(Visiting(pci))
                measured[pci] = _measure(nodes, session.devices)
                continue
            for device in filter(None, (session.devices.get(node.render_minor) for node in nodes)):
                device.discard_window()
        channel.send(Round(measured, time.monotonic() - started))


def main() -> None:
    # Before KFD lists us, so that no reader ever takes us for a job.
    name_process(PROFILER_NAME)
    os.nice(_NICENESS)
    channel = Channel()
    try:
        _serve(channel)
    except UnusableError as error:
        channel.send(Unavailable(str(error)))
        while True:  # until the agent ends us
            channel.receive()
    except Exception as error:
        print(error, flush=True)
        os._exit(1)  # the SDK's exit handlers would call back into a stopped interpreter
