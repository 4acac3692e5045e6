"""Suggestions for a mistyped name."""

from collections.abc import Iterable
from difflib import get_close_matches


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A clause to end a message with, or "" when nothing is near."""
    near = get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)
    return f"; did you mean `{near[0]}`?" if near else ""
