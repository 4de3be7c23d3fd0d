"""Errors that reach the user as one message."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 60


class UsageError(Exception):
    """A bad flag, parameter, file or configuration. Exit status 64."""


class CannotRunError(Exception):
    """The request is valid, but this machine cannot carry it out. Exit status 3."""


class WithheldError(CannotRunError):
    """There is an answer, and this caller may not see it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the valid choice nearest to `word`, or the choices when none is near."""
    valid = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), valid, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    if len(valid) > _MOST_LISTED:
        return f"There are {len(valid):,} to choose from, such as '{valid[0]}'."
    return f"Choose from: {', '.join(valid)}."
