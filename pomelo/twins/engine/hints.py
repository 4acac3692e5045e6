"""Suggesting a known wording for a sentence that the library lacks.

It is better to suggest nothing than a wording that says the opposite.
"""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from pomelo.twins.engine.checks import library
from pomelo.twins.engine.names import is_typo
from pomelo.twins.engine.sentences import Sentence, plain

_LEAST_LIKENESS = 0.5
_NEGATION = re.compile(r"\b(?:no|not|never|nothing|unchanged|unassigned)\b|n't")
_COMMENTARY = re.compile(r" (?:\(|—).*")
_VALUE = re.compile(r"""`[^`]*`|"[^"]*"|(?<!\w)'[^']*'|[#@][\w-]+|\d+""")
# These can come and go without changing what a sentence says.
_FILLERS = (
    "a an the is are was were be been being has have had got get gets does do did should must will now still "
    "with to on in of as that agent ends end up there present attached put stuck given"
)


def nearest(text: str, twins: Sequence[str]) -> str | None:
    """Return the known wording most like `text`, of those with all its words and as many negations."""
    wanted = _COMMENTARY.sub("", _skeleton(plain(text)[:300]))
    words = set(re.findall(r"[a-z']+", wanted)).difference(_FILLERS.split())
    words = {word for word in words if not _NEGATION.search(word)}
    scores = {}
    for twin in twins:
        for sentence in library(twin):
            same_sense = _negations(wanted) == _negations(sentence.wording)
            if same_sense and all(_knows(sentence, word) for word in words):
                scores[sentence.wording] = _likeness(wanted, sentence.wording)
    if not scores:
        return None
    best = max(scores, key=lambda wording: scores[wording])
    return best if scores[best] >= _LEAST_LIKENESS else None


def _negations(text: str) -> int:
    return len(_NEGATION.findall(text.lower()))


def _knows(sentence: Sentence, word: str) -> bool:
    return any(_stem(word) == _stem(known) or is_typo(word, known) for known in sentence.vocabulary)


def _stem(word: str) -> str:
    return re.sub(r"(?<=...)(?:ed|ing|es|s|e)$", "", word)


def _likeness(skeleton: str, wording: str) -> float:
    """Return how alike the two are, with the wording's optional parts or without, whichever is more."""
    forms = [wording, re.sub(r"\[[^\]]*\]", "", wording)]
    return max(SequenceMatcher(None, skeleton, _first_choices(_skeleton(form))).ratio() for form in forms)


def _skeleton(sentence: str) -> str:
    """Return a sentence in lower case, with `_` for each name, text and number."""
    text = re.sub(r"[\[\]]", "", sentence)
    text = _VALUE.sub("_", text)
    return re.sub(r"\bN\b", "_", text).lower()


def _first_choices(wording: str) -> str:
    return re.sub(r"/(pull requests?|\w+)", "", wording)
