"""Suggestions for a mistyped name."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    return next(iter(get_close_matches(word[:200], list(known), 1, cutoff)), None)


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A clause to end a message with, or "" when nothing is near."""
    meant = nearest(word.lower(), known, cutoff)
    return f"; did you mean `{meant}`?" if meant else ""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown `word`."""
    names = list(known)
    meant = nearest(word, names)
    return f"did you mean `{meant}`?" if meant else f"use one of {', '.join(names)}"
