"""The agent's side of Kubernetes. A part is imported only once it is switched on."""

from importlib.util import find_spec
from typing import Protocol

from gpuhealth.core.child import Undead
from gpuhealth.core.config import Kubernetes
from gpuhealth.core.errors import UsageError
from gpuhealth.exporters.state import NodeState


class _Part(Protocol):
    name: str  # as a source
    detail: str

    def take(self, state: NodeState) -> NodeState: ...

    def close(self) -> None: ...


def _parts(settings: Kubernetes, undead: Undead) -> list[_Part]:
    parts: list[_Part] = []
    if settings.publish:
        from gpuhealth.exporters.kubernetes import api_server, publisher

        parts.append(publisher.Publisher(api_server.load(settings), undead))
    if settings.pods:
        if not find_spec("h2"):
            raise UsageError("kubernetes.pods needs the h2 package. Install 'gpuhealth[kubernetes]'.")
        from gpuhealth.agent.pods import Pods

        parts.append(Pods(settings, undead))
    return parts


def check(settings: Kubernetes) -> None:
    """Raises UsageError."""
    _parts(settings, Undead())


class KubernetesLiaison:
    def __init__(self) -> None:
        self._settings = Kubernetes()
        self._undead = Undead()
        self._parts: list[_Part] = []

    def configure(self, settings: Kubernetes) -> None:
        if settings != self._settings:
            parts = _parts(settings, self._undead)
            self.close()
            self._settings, self._parts = settings, parts

    def take(self, state: NodeState) -> NodeState:
        """The state with its pods, and with these sources."""
        for part in self._parts:
            state = part.take(state)
        return state

    def detail(self, source: str) -> str:
        return next((part.detail for part in self._parts if part.name == source), "")

    def close(self) -> None:
        for part in self._parts:
            part.close()
