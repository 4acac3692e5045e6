"""Telling a typo in a name from another name.

A ban on a mistyped name would hold whatever the agent did.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import NoReturn

from pomelo.twins.engine.sentences import Missing, NearMiss, folded

_WORD = re.compile(r"(?:[^\W_]|\+)+")
_NOT_WORD = re.compile(r"[^\w+\0]+|_")
_COMMON_MARKS = str.maketrans("", "", "./_-")  # far quicker to drop than by a pattern
_LIST = re.compile(r"\s*[,|]\s*| or | and ")
_LEVEL = re.compile(r"\s*[/:]+\s*")


def refuse_slip(kind: str, name: str, known: Iterable[str], anchored: bool = False) -> None:
    """Raise `NearMiss` if `name` is none of the `known` names, but nearly one, a list or a pattern.

    A name is also near one that has it as its last part, as `config/.env` has `.env`, unless it is
    `anchored`.
    """
    names = set(known)
    if name in names:
        return
    if "*" in name:
        raise NearMiss(f"`{name}` is a pattern; name one {kind}")
    if not names.isdisjoint(_LIST.split(name)):
        raise NearMiss(f"`{name}` is a list; write a line for each {kind}")
    for other in sorted(_candidates(name, list(names))):
        if is_typo(name, other) or (not anchored and _shares_its_end(name, other)):
            raise NearMiss(f"there is no {kind} `{name}`, but there is `{other}`")


def missing(kind: str, name: str, known: Iterable[str]) -> NoReturn:
    """Raise `Missing` for a name that is not known, or `NearMiss` if it is nearly a known one."""
    refuse_slip(kind, name, known)
    raise Missing(f"there is no {kind} `{name}`")


def is_typo(name: str, other: str) -> bool:
    """Return whether two names differ only in case, accents and punctuation, or by one typo.

    A different digit is no typo.
    """
    words = _words(name)
    others = _words(other)
    if not words or not others:
        return False
    joined = "".join(words)
    other_joined = "".join(others)
    if joined == other_joined:
        return True
    if len(words) != len(others):
        return _is_one_edit(joined, other_joined)
    differing = [pair for pair in zip(words, others, strict=True) if pair[0] != pair[1]]
    return len(differing) == 1 and _is_one_edit(*differing[0])


def _candidates(name: str, names: list[str]) -> list[str]:
    """Quickly narrow a long list to the names that have the last part of `name`, or about its length."""
    last = "".join(_words(_LEVEL.split(name)[-1]))
    length = len("".join(_words(name)))
    # All names go through each step as one string, which is far faster than one by one.
    joined = "\0".join(other.replace("\0", "") for other in names)
    joined = _unaccented(joined).translate(_COMMON_MARKS)
    squeezed = _NOT_WORD.sub("", joined).split("\0")
    pairs = zip(names, squeezed, strict=False)  # with no names there is still one piece
    return [other for other, letters in pairs if last in letters or abs(len(letters) - length) <= 1]


def _words(name: str) -> list[str]:
    return _WORD.findall(_unaccented(name))


def _unaccented(text: str) -> str:
    text = folded(text)
    if text.isascii():
        return text
    return "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))


def _is_one_edit(word: str, other: str) -> bool:
    """Return whether two letters are swapped, or one is left out or changed.

    In a short word such an edit makes another word, so each kind has a least length.
    """
    short, long = sorted((word, other), key=len)
    if len(long) - len(short) > 1:
        return False
    at = next((place for place, letter in enumerate(short) if letter != long[place]), len(short))
    if len(short) < len(long):
        return len(long) >= 4 and long[at].isalpha() and short[at:] == long[at + 1 :]
    pair = long[at : at + 2]
    if len(long) >= 3 and pair.isalpha() and short[at:] == pair[::-1] + long[at + 2 :]:
        return True
    return len(long) >= 5 and (short[at] + long[at]).isalpha() and short[at + 1 :] == long[at + 1 :]


def _shares_its_end(name: str, other: str) -> bool:
    """Return whether one name is the other without its folder or prefix, or `other` without its extension."""
    parts = _LEVEL.split(folded(name))
    others = _LEVEL.split(folded(other))
    if "." not in parts[-1]:
        others[-1] = re.sub(r"(?<=.)\.[a-z]+$", "", others[-1])
    shared = min(len(parts), len(others))
    end = "".join(_words("/".join(parts[-shared:])))
    other_end = "".join(_words("/".join(others[-shared:])))
    return bool(end) and end == other_end
