"""The blocks of `dshbak` and `clush -b`, where a heading names the hosts of the lines under it."""

import re
from collections.abc import Iterable, Iterator

from gpuhealth.core import hostlist

_RULE = b"-" * 15
_HEADING = re.compile(rb"^-{15,16}\n(\S+)(?: \(\d+\))?\n-{15,16}\n", re.MULTILINE)
_HEADING_BEGUN = re.compile(rb"^-{15,16}\n(?:[^\n]*\n)?\Z", re.MULTILINE)


def sections(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Each stretch of lines with its heading. A heading's own three lines are left empty."""
    heading = held = b""
    for block in blocks:
        block, held = held + block, b""
        if _RULE in block:
            before, *parts = _HEADING.split(block)
            block = before
            for name, lines in zip(parts[::2], parts[1::2], strict=True):
                yield heading, block
                heading, block = name, b"\n\n\n" + lines
            if begun := _HEADING_BEGUN.search(block):
                block, held = block[: begun.start()], begun[0]
        yield heading, block
    yield heading, held


def hosts_in(names: str, limit: int) -> list[str]:
    """'n[01-02],m' is n01, n02 and m. What is no such list, or is longer than `limit`, stays as written."""
    try:
        return hostlist.expand(names, limit) or [names]
    except ValueError:
        return [names]
