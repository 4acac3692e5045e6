"""How a service's search finds words in a text."""

import re
from functools import lru_cache

_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|(?<!s)s)$")


def has_words(text: str | None, phrase: str) -> bool:
    """Return whether the text has the phrase's words in a row, whole or with a regular English ending.

    `time` finds "timed" and not "timeout". A phrase that ends in `*` also finds longer words.
    """
    return bool(text and _pattern(phrase).search(text.casefold()))


@lru_cache(maxsize=256)
def _pattern(phrase: str) -> re.Pattern[str]:
    words = re.findall(r"[^\W_]+", phrase.casefold())
    if not words:
        return re.compile(re.escape(phrase))
    # Only Latin letters and digits bound a word, since some scripts leave no spaces.
    end = "" if phrase.endswith("*") else "(?![a-z0-9])"
    return re.compile("(?<![a-z0-9])" + r"[\W_]+".join(map(_any_form, words)) + end)


def _any_form(word: str) -> str:
    stem = _ENDING.sub("", word)
    endings = "ing|ed|es|s" if stem == word else "ing|ed|es|s|e"
    return f"{re.escape(stem)}(?:{endings})?"
