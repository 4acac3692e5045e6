"""Suggestions for a mistyped name."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that is most like `word`, unless even that is less alike than `cutoff`."""
    matches = get_close_matches(word[:200], list(known), 1, cutoff)
    return matches[0] if matches else None


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return a clause that ends a message with the nearest name, or "" when none is near."""
    meant = nearest(word.lower(), known, cutoff)
    if meant:
        return f"; did you mean `{meant}`?"
    return ""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown `word`: the nearest name, or else all of them."""
    names = list(known)
    meant = nearest(word, names)
    if meant:
        return f"did you mean `{meant}`?"
    return f"use one of {', '.join(names)}"
