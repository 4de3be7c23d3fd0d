"""Turns someone else's JSON into our dataclasses, or says where it is wrong. Unknown keys are ignored.

People edit bundles, so unlike the much faster core.typed it names the place and makes text safe to show.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from gpuhealth.core.readings import Absent, unsupported
from gpuhealth.core.text import printable

T = TypeVar("T")

_LONGEST_TEXT = 4000
_DEEPEST = 16
_LARGEST = 2**80  # a counter of 64 bits, times its unit
_NOT_RECORDED = unsupported("the bundle does not hold it")
_NOUNS = {str: "text", bool: "true or false", int: "a whole number", float: "a number"}

_hints = functools.cache(typing.get_type_hints)


def _scalar(kind: type, value: object, where: str) -> Any:
    if kind is int and isinstance(value, float) and value.is_integer():  # as some JSON tools save it
        value = int(value)
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise ValueError(f"{where} must be {_NOUNS[kind]}")
    if isinstance(value, str):
        return printable(value[:_LONGEST_TEXT])
    if isinstance(value, int | float) and not abs(value) < _LARGEST:  # NaN too
        raise ValueError(f"{where} is out of range")
    return value


def _instance(kind: Any, value: Mapping[str, Any], where: str, depth: int) -> Any:
    given, hints = {}, _hints(kind)
    for field in dataclasses.fields(kind):
        if field.name in value:
            given[field.name] = _convert(hints[field.name], value[field.name], f"{where}.{field.name}", depth)
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{where} has no {field.name}")
    return kind(**given)


def _convert(kind: Any, value: Any, where: str, depth: int) -> Any:
    if (depth := depth + 1) > _DEEPEST:
        raise ValueError(f"{where[:80]} is nested too deeply")
    if kind is Any:
        loose: dict[type, Any] = {dict: Mapping[str, Any], list: tuple[Any, ...]}
        found = value if value is None else _convert(loose.get(type(value), type(value)), value, where, depth)
        return list(found) if isinstance(found, tuple) else found
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # X | None, or a reading
        if value is None:
            return _NOT_RECORDED if Absent in arguments else None
        return _convert(arguments[0], value, where, depth - 1)
    if origin is Literal:
        if value not in arguments:
            raise ValueError(f"{where} must be one of {', '.join(arguments)}")
        return value
    if origin in (tuple, frozenset):
        if not isinstance(value, list):
            raise ValueError(f"{where} must be a list")
        return origin(_convert(arguments[0], x, f"{where}[{place}]", depth) for place, x in enumerate(value))
    if origin is Mapping or dataclasses.is_dataclass(kind):
        if not isinstance(value, dict):
            raise ValueError(f"{where} must be an object")
        if origin is None:
            return _instance(kind, value, where, depth)
        return {
            _convert(arguments[0], key, f"a key of {where}", depth): _convert(
                arguments[1], each, f"{where}.{key[:40]}", depth
            )
            for key, each in value.items()
        }
    return _scalar(kind, value, where)


def typed(kind: type[T], value: object, where: str) -> T:
    """Text comes out with its control characters spelled out. Raises ValueError."""
    return typing.cast(T, _convert(kind, value, where, 0))
