"""Slurm's folded lists of hosts, such as gpu[001-016,020],login."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable

MOST_HOSTS = 100_000

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"\s*([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?\s*")
_LAST_NUMBER = re.compile(r"(.*[^0-9]|)([0-9]{1,9})", re.DOTALL)


def in_order(names: Iterable[str]) -> list[str]:
    """Each once, and gpu9 before gpu10."""
    return sorted(set(names), key=lambda name: (re.sub("[0-9]+", lambda x: x[0].zfill(12), name), name))


def _numbers(ranges: str, most: int) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not match or not span:
            raise ValueError(f"'{part[:40]}' is not a number or a rising range")
        if len(numbers) + len(span) > most:
            raise ValueError(f"it has more than {most:,} hosts")
        numbers += [str(number).zfill(len(match[1])) for number in span]
    return numbers


def expand(text: str, most: int = MOST_HOSTS) -> list[str]:
    """Commas or white space part the items. Raises ValueError(what is wrong)."""
    if re.search(r"[\[\]]", _ITEM.sub("", text)):
        raise ValueError("its brackets do not match")
    names: list[str] = []
    for item in _ITEM.findall(text):
        choices: list[list[str]] = []
        for place, part in enumerate(re.split(r"[\[\]]", item)):
            choices.append(_numbers(part, most) if place % 2 else [part])
            if len(names) + math.prod(map(len, choices)) > most:
                raise ValueError(f"it has more than {most:,} hosts")
        if not _NAME.fullmatch("".join(each[-1] for each in choices)):
            raise ValueError(f"'{item[:40]}' is not a host's name")
        names += map("".join, itertools.product(*choices))
    return list(dict.fromkeys(names))


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for digits in sorted(numbers, key=lambda each: (len(each), each)):
        if runs and str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])) == digits:
            runs[-1][1:] = [digits]
        else:
            runs.append([digits])
    return numbers[0] if len(numbers) == 1 else f"[{','.join('-'.join(run) for run in runs)}]"


def fold(names: Iterable[str]) -> str:
    """Only a number that ends a name is folded, since Slurm 22.05 takes nothing after the brackets."""
    groups: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for name in in_order(names):
        if match := _LAST_NUMBER.fullmatch(name):
            groups[match[1], True].append(match[2])
        else:
            groups[name, False] = []
    return ",".join(start + (_ranges(numbers) if numbers else "") for (start, _), numbers in groups.items())
