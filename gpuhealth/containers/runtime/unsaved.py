"""Keeps the changes of a container with --container-save until its file is written.

A SIGKILL takes the holder along with the tasks, and a save can fail. So an unnamed container gets a name.
"""

from __future__ import annotations

import os

from gpuhealth.containers.runtime import files, names
from gpuhealth.containers.runtime.state import Named, Node

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuhealth.containers.runtime.request import Request
    from gpuhealth.containers.runtime.state import Facts

_PREFIX = "unsaved-"


def is_ours(name: str) -> bool:
    token = name.removeprefix(_PREFIX)
    return token != name and len(token) == len(files.token()) and not token.strip("0123456789abcdef")


def give_name(request: Request) -> None:
    if request.save and request.image and not request.name:
        request.name = _PREFIX + files.token()
    if is_ours(request.name):
        request.key = request.name  # it outlasts the job, whatever the site's scope


def to_save(request: Request, facts: Facts) -> Facts:
    """All that a save needs, and that outlasts the holder."""
    where = {"key": request.key, "partial": f"{request.save}.{files.token()}.partial"}
    return where | {name: facts[name] for name in ("image", "upper", "copy")}


def release(node: Node, key: str, only_unchanged: bool = False) -> None:
    """Removes it, if it had its name only for the save."""
    if not is_ours(key):
        return
    with Named(node, key) as named:
        if not (only_unchanged and named.has_changes()):
            node.discard(named.path)
            names.slow_images().release(node.settings, key)
    node.sweep()


def advice(request: Request) -> str:
    """For after a failed save."""
    import shlex

    node = request.environment.get("SLURMD_NODENAME") or os.uname().nodename
    if request.job and request.key != request.name:
        return f"The container was not saved. '{request.name}' stays on {node} until the job ends."
    if request.job:
        words = ["srun", "-w", node, f"--container-name={request.name}", f"--container-save={request.save}"]
    else:
        words = ["gpuhealth", "container", "run", f"--save={request.save}", request.name, "--"]
    return f"The container was not saved. It stays on {node}. To save it: {shlex.join(words)} true"
