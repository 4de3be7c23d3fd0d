"""What every user of the node may read of the book. What is not listed here stays with the store's owner."""

from dataclasses import replace
from typing import Any

from gpuhealth.core.redaction import redacted
from gpuhealth.store.book import Book, Mark

_NOTE = "note withheld"
_MARKS = ("seats", "host", "stalls")
_LOG_CURSOR = ("version", "boot", "sequence", "skew", "hive", "rules")


def _value(name: str, value: Any) -> Any:
    if name == "kernel_log" and isinstance(value, dict):
        return {key: value[key] for key in _LOG_CURSOR if key in value} | {"waiting": []}
    return value if name in _MARKS else None


def public_part(book: Book) -> Book:
    values = {name: _value(name.removeprefix("simulated "), each.value) for name, each in book.marks.items()}
    return Book(
        tuple(replace(x, finding=redacted(x.finding), note=x.note and _NOTE) for x in book.records),
        tuple(replace(each, note=each.note and _NOTE) for each in book.silences),
        book.results,
        {name: Mark(book.marks[name].changed, value) for name, value in values.items() if value is not None},
        book.deeds,
    )
