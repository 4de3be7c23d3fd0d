"""--container-save: the merged tree as one squashfs file, which enroot can use too."""

import os
import subprocess
from typing import TYPE_CHECKING, Any

from gpuhealth.containers.lean import Obstacle, find_program, variables
from gpuhealth.containers.runtime import files, fstab, holder, kernel, overlay, rc, unsaved
from gpuhealth.containers.runtime.state import Node
from gpuhealth.containers.runtime.tree import Tree
from gpuhealth.containers.store import checks, places, records

if TYPE_CHECKING:
    from gpuhealth.containers.runtime.state import Facts


def write(node: Node, saving: "Facts", path: str) -> None:
    """Replaces `path` whole or not at all. The holder has ended. `saving` is from `unsaved.to_save`."""
    if not (program := find_program("mksquashfs")):
        raise Obstacle("--container-save needs mksquashfs: install squashfs-tools on this node.")
    layers = [os.path.dirname(layer) for layer in saving["image"]["layers"]]
    locks = list(map(records.hold, layers))
    try:
        if None in locks or not checks.are_whole(layers, places.own_area(node.settings)):
            raise Obstacle("The container's image is gone from the store, or has been damaged.")
        files.remove_tree(saving["partial"])  # of an attempt that was killed
        os.close(os.open(saving["partial"], os.O_CREAT | os.O_EXCL, 0o600))  # it may hold secrets
        holder.call(lambda: _pack(program, _merged(node, saving), saving["partial"]))
        with open(saving["partial"], "rb") as written:
            os.fsync(written.fileno())
        os.replace(saving["partial"], path)
    finally:
        files.remove_tree(saving["partial"])
        records.close_all([lock for lock in locks if lock is not None])
    unsaved.release(node, saving["key"])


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
    # zstd is several times faster than the default, but not every build has it.
    for compression in (["-comp", "zstd", "-Xcompression-level", "1"], []):
        done = subprocess.run(command + compression, stdin=subprocess.DEVNULL, capture_output=True)
        if not done.returncode:
            return
    complaint = done.stderr.decode(errors="replace").strip().split("\n")[0]
    raise Obstacle(f"mksquashfs failed: {complaint or done.returncode}")
