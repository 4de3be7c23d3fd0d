"""Which containers the kubelet has given each GPU to."""

from collections.abc import Sequence
from dataclasses import replace

from gpuhealth.core.child import Undead
from gpuhealth.core.config import Kubernetes
from gpuhealth.devices.errand import Errand
from gpuhealth.devices.host import pod_devices, pod_resources
from gpuhealth.devices.model import Gpu
from gpuhealth.exporters.state import NodeState, PodUse


def read(socket: str, gpus: Sequence[Gpu]) -> tuple[tuple[PodUse, ...], str]:
    """The uses, or a sentence on why there are none. May block."""
    from gpuhealth.devices.host import unary_call  # in a child, so that the agent need not carry h2

    try:
        grants = pod_resources.parse(unary_call.call(socket, pod_resources.LIST))
    except (OSError, ValueError) as error:
        return (), f"Cannot ask the kubelet at {socket}: {getattr(error, 'strerror', None) or error}."
    names = pod_devices.names(gpus) if grants else {}
    uses = (
        PodUse(*place, each.namespace, each.pod, each.container)
        for each in grants
        if (place := pod_devices.place(names, each.driver, each.device))
    )
    return tuple(dict.fromkeys(uses)), ""  # a container may hold several replicas of one GPU


class Pods:
    name = "kubelet"

    def __init__(self, settings: Kubernetes, undead: Undead) -> None:
        self.detail = ""
        self._settings = settings
        self._errand = Errand(self.name, read, settings.timeout, undead)
        self._uses: tuple[PodUse, ...] = ()
        self._failures = 0
        self._ask_at = 0.0
        self._asked_about: object = None

    def take(self, state: NodeState) -> NodeState:
        """The state with its pods."""
        if self._errand.collect():
            self._uses, self.detail = self._errand.answer or ((), self._errand.detail)
            self._failures += bool(self.detail)
        if not state.gpus:
            return state
        outline = [(gpu.index, gpu.uuid, len(gpu.partitions)) for gpu in state.gpus]
        if not self._errand.is_out and (state.monotonic >= self._ask_at or outline != self._asked_about):
            self._ask_at, self._asked_about = state.monotonic + self._settings.pods_interval, outline
            self._errand.send(self._settings.socket, state.gpus)
        source = replace(self._errand.state(), failures=self._failures)
        if self.detail:
            source = replace(source, problem=source.problem or "failed", last_success=None, seconds=None)
        uses = tuple(each for each in self._uses if each.gpu in state.addresses)
        return replace(state, pods=uses, sources=(*state.sources, source))

    def close(self) -> None:
        self._errand.close()
