"""The known wording to suggest for a sentence that the library lacks. No hint is better than its opposite."""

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
    """The known wording that is most like an unmatched sentence, of those that have its sense and all of its words."""
    wanted = _COMMENTARY.sub("", _skeleton(plain(text)[:300]))
    words = set(re.findall(r"[a-z']+", wanted)).difference(_FILLERS.split())
    words = {word for word in words if not _NEGATION.search(word)}
    scores = {
        sentence.wording: _likeness(wanted, sentence.wording)
        for twin in twins
        for sentence in library(twin)
        if _negations(wanted) == _negations(sentence.wording) and all(_knows(sentence, word) for word in words)
    }
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] >= _LEAST_LIKENESS else None


def _negations(text: str) -> int:
    return len(_NEGATION.findall(text.lower()))


def _knows(sentence: Sentence, word: str) -> bool:
    return any(_stem(word) == _stem(known) or is_typo(word, known) for known in sentence.vocabulary)


def _stem(word: str) -> str:
    return re.sub(r"(?<=...)(?:ed|ing|es|s|e)$", "", word)


def _likeness(skeleton: str, wording: str) -> float:
    """With the wording's optional parts, or without them."""
    forms = [wording, re.sub(r"\[[^\]]*\]", "", wording)]
    return max(SequenceMatcher(None, skeleton, _first_choices(_skeleton(form))).ratio() for form in forms)


def _skeleton(sentence: str) -> str:
    """A sentence without what fills its slots."""
    return re.sub(r"\bN\b", "_", _VALUE.sub("_", re.sub(r"[\[\]]", "", sentence))).lower()


def _first_choices(wording: str) -> str:
    return re.sub(r"/(pull requests?|\w+)", "", wording)
