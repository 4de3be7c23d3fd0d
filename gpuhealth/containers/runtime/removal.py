"""Removing named containers."""

from __future__ import annotations

import os

from gpuhealth.containers.lean import Mistake, Obstacle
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


def _may_have_unsaved_changes(named: Named) -> bool:
    try:
        return named.read().has_unsaved_changes()
    except Obstacle:  # Its record is damaged.
        return True


def remove(settings: dict[str, Any], home: str, key: str) -> None:
    """This node's copy if it holds anything of its own, and otherwise the save too."""
    node = Node(settings)
    here, at_home = key in node.names(), key in saved.names(home)
    if not here and not at_home:
        known = sorted({*node.names(), *saved.names(home)})
        raise Mistake(f"You have no container named {key!r}. Yours are: {', '.join(known) or 'none'}.")
    unsaved = here and at_home and _may_have_unsaved_changes(Named(node, key))
    if here:
        _remove_here(node, key)
    if at_home and not unsaved:
        os.unlink(saved.manifest_path(home, key))
        files.remove_tree(saved.directory(home, key))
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
