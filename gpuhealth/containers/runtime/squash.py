"""--container-save: the merged tree as one squashfs file, which enroot can use too."""

import os
import signal
import subprocess
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpuhealth.containers.lean import Obstacle, find_program, variables
from gpuhealth.containers.runtime import files, fstab, holder, kernel, overlay, rc
from gpuhealth.containers.runtime.request import Request
from gpuhealth.containers.runtime.state import Node
from gpuhealth.containers.runtime.tree import Tree

if TYPE_CHECKING:
    from gpuhealth.containers.runtime.state import Facts


def stop(settings: dict[str, Any], request: Request) -> None:
    node = Node(settings)
    use = next((each for each in node.uses(request.key) if str(each["pid"]) == request.text("pid")), None)
    if use is None:
        raise Obstacle("The container had already ended" + ", so it was not saved" * bool(request.save) + ".")
    try:
        if request.save:
            write(node, use, request.save)
    finally:
        with suppress(ProcessLookupError):
            os.kill(use["pid"], signal.SIGTERM)


def write(node: Node, use: "Facts", path: str) -> None:
    """Replaces `path` whole or not at all."""
    if not (program := find_program("mksquashfs")):
        raise Obstacle("--container-save needs mksquashfs: install squashfs-tools on this node.")
    aside = f"{path}.{files.token()}.partial"
    try:
        holder.call(lambda: _pack(program, _merged(node, use), aside))
        os.replace(aside, path)
    finally:
        files.remove_tree(aside)


def _merged(node: Node, use: "Facts") -> str:
    """Mounted afresh, so that it has neither our own layer nor the job's mounts."""
    kernel.enter_namespace(0, 0)
    overlay.enter_stage(node.stage)
    for name in ("view", "top", "root"):
        os.mkdir(name)
    if use["copy"]:
        _describe(Tree(use["copy"]), use["image"])
        return str(use["copy"])
    layers = [*use["image"]["layers"], *filter(None, [use["upper"]])]
    overlay.mount(layers, "view")
    _describe(Tree(f"{node.stage}/view", f"{node.stage}/top"), use["image"])
    overlay.mount([*layers, f"{node.stage}/top"], "root")
    return f"{node.stage}/root"


def _describe(tree: Tree, image: dict[str, Any]) -> None:
    if image["kind"] == "sqsh":
        return
    pairs = variables(image["env"]).items()
    # A reader drops one pair of quotes, and spaces at the end.
    lines = [
        f'{k}="{v}"' if v[:1] in ("'", '"') or v[-1:].isspace() else f"{k}={v}"
        for k, v in pairs
        if "\n" not in v
    ]
    tree.write("/etc/environment", os.fsencode("".join(f"{line}\n" for line in lines)))
    tree.write("/etc/rc", os.fsencode(rc.script(image["workdir"], image["entrypoint"])))
    if lines := [fstab.volume_line(path) for path in image.get("volumes", [])]:
        tree.write("/etc/fstab", os.fsencode("".join([*lines, tree.read("/etc/fstab")])))


def _pack(program: str, tree: str, path: str) -> None:
    command = [program, tree, path, "-noappend", "-all-root", "-no-progress", "-no-xattrs", "-exit-on-error"]
    command += ["-processors", str(len(os.sched_getaffinity(0))), "-mem", "256M"]
    # It may hold secrets.
    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    # zstd is several times faster than the default, but not every build has it.
    for compression in (["-comp", "zstd", "-Xcompression-level", "1"], []):
        done = subprocess.run(command + compression, stdin=subprocess.DEVNULL, capture_output=True)
        if not done.returncode:
            return
    complaint = done.stderr.decode(errors="replace").strip().split("\n")[0]
    raise Obstacle(f"mksquashfs failed: {complaint or done.returncode}")
