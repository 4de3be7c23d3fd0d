"""What `container list` shows."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from gpuhealth.containers.store.disk import size_text
from gpuhealth.reports.page import Page
from gpuhealth.reports.wording import duration

Row = Mapping[str, Any]


def _state(container: Row) -> str:
    words = {"running": "running", "changed": "unsaved changes", "saved": "saved in your home"}
    return ", ".join(text for key, text in words.items() if container[key]) or "unchanged"


def render(containers: Sequence[Row], images: Sequence[Row], catalogue: Mapping[str, str | None]) -> str:
    """`catalogue` has None for a name with no image for this node, as on a login node."""
    page = Page()
    if containers:
        page.table(("Container", "Image", "State"), ([x["name"], x["image"], _state(x)] for x in containers))
        page.gap()
    if images:
        rows = (
            [
                x["reference"],
                x["digest"][:19],
                size_text(x["size"]),
                f"{duration(time.time() - x['last_used'])} ago",
                "yes" * x["shared"],
            ]
            for x in images
        )
        page.table(("Image on this node", "Digest", "Size", "Used", "Shared"), rows)
    else:
        page.line("This node has no image of yours.")
    if catalogue:
        page.gap()
        names = ([name, image or "none for this node's GPUs"] for name, image in catalogue.items())
        page.table(("Catalogue name", "Image"), names)
    return str(page)
