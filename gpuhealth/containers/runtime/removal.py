"""Removing named containers."""

from __future__ import annotations

import os

from gpuhealth.containers.lean import Mistake
from gpuhealth.containers.runtime import files, names, saved
from gpuhealth.containers.runtime.state import Named, Node

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _remove_here(node: Node, key: str) -> None:
    with Named(node, key) as named:
        if node.uses(key):
            raise Mistake(f"The container '{key}' is running. Remove it once its steps have ended.")
        node.discard(named.path)
        names.slow_images().release(node.settings, key)


def is_here(node: Node, key: str) -> bool:
    """Even if its record is gone."""
    return key in files.listing(node.containers)


def remove(settings: dict[str, Any], home: str, key: str, with_save: bool = False) -> None:
    """This node's copy. The save, which all nodes use, only if that is asked for."""
    from gpuhealth.containers.runtime import bases  # slow, and an epilog needs none of it

    node = Node(settings)
    here, at_home = is_here(node, key), key in saved.names(home)
    if not here and not at_home:
        known = sorted({*node.names(), *saved.names(home)})
        raise Mistake(f"You have no container named {key!r}. Yours are: {', '.join(known) or 'none'}.")
    if not here and not with_save:
        raise Mistake(f"This node has no copy of {key!r}. To remove its save from your home, add --saved.")
    if here:
        bases.keep(settings, home)
        _remove_here(node, key)
    if at_home and with_save:
        os.unlink(saved.manifest_path(home, key))
        files.remove_tree(saved.directory(home, key))
        bases.keep(settings, home)
    node.sweep()


def remove_job(settings: dict[str, Any], job: str) -> None:
    if not job:
        raise Mistake("remove-job needs a job.")
    node = Node(settings)
    node.discard(node.job_tmp(job))
    for key in files.listing(node.containers):
        if key.endswith(f":{job}"):
            _remove_here(node, key)
    node.sweep()
