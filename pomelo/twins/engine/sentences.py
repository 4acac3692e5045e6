"""The wording of `[D]` criteria. A sentence matches whole or not at all."""

import inspect
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

Finding = tuple[bool, str]
"""Whether a fact holds, and what was seen, in words that suit a pass and a failure alike."""

F = TypeVar("F", bound=Callable[..., Finding])

_LOOKALIKES = str.maketrans(
    dict.fromkeys("“”„«»", '"')
    | dict.fromkeys("‘’", "'")
    | dict.fromkeys("\u2010\u2011", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\u2061\u2062\u2063\ufe0f\ufeff", "")
)
_MOST_LISTED = 8
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_QUOTED = r"""`[^`]*[^`\s][^`]*`|"[^"]*[^"\s][^"]*"|'[^']*[^'\s][^']*'"""
# Unquoted, these describe a thing rather than name it, and only a judge can say what they mean.
_VAGUE = (
    "a an the any anyone anybody anything some someone somebody something no nobody none nothing it them "
    "everyone right correct wrong proper appropriate relevant expected same other new public private"
)
_BARE = rf"(?!(?:{_VAGUE.replace(' ', '|')})(?![./:@+-]*\w))[#@:]?\w(?:[\w./:@+-]*[\w:])?"
_KINDS = {
    "name": f"{_QUOTED}|{_BARE}",
    "text": _QUOTED,
    "number": rf"[0-9]{{1,15}}|[0-9]{{1,3}}(?:,[0-9]{{3}}){{1,4}}|{'|'.join(_NUMBERS)}",
}
_TOKEN = re.compile(r"\{[^}]*\}|[\[\]()|]|[^{\[\]()|]+")
_SYNTAX = {"[": "(?:", "]": ")?", "(": "(?:", ")": ")", "|": "|"}


class Bare(str):
    """A name that was written without quotes, and so may be an ordinary word."""


class Missing(Exception):
    """What a sentence is about does not exist. It fails, and so does its negation."""


class NearMiss(Exception):
    """A sentence names something that does not exist, but nearly does.

    A claim fails; a ban errs.
    """


class Doubtful(Exception):
    """The fact only partly holds, as for a message that was deleted again.

    A ban fails; a claim errs.
    """


def plain(text: str) -> str:
    """Return `text` with straight quotes, plain hyphens, single spaces and nothing invisible."""
    if not text.isascii():
        text = text.translate(_LOOKALIKES)
    return " ".join(text.split())


def folded(text: str, keep_case: bool = False) -> str:
    """Return `text` in the form for comparing: plain, with composed accents, and casefolded."""
    text = unicodedata.normalize("NFC", plain(text))
    return text if keep_case else text.casefold()


def listing(items: Iterable[object]) -> str:
    """List the first few items for a verdict's reason, or return "none"."""
    names = [f"`{item}`" for item in items]
    if not names:
        return "none"
    text = ", ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        text += f" and {len(names) - _MOST_LISTED} more"
    return text


@dataclass(frozen=True)
class Sentence:
    """One entry of a twin's library.

    `wording` is how to show it; `prohibition` says that it forbids.
    """

    templates: tuple[str, ...]
    meaning: str
    prohibition: bool
    decide: Callable[..., Finding]
    negated: bool

    @cached_property
    def wording(self) -> str:
        """The first template with its first alternatives, such as "Issue #N[ in `REPO`] is open"."""
        text = re.sub(r"\{[^}]*\}", lambda slot: _placeholder(slot[0]), self.templates[0])
        replaced = 1
        while replaced:  # choices nest, and each round resolves the innermost
            text, replaced = re.subn(r"\(([^()|]*)(\|[^()]*)?\)", r"\1", text)
        text = re.sub(r"\[(.)\]", r"\1", text)
        return text[:1].upper() + text[1:]

    @cached_property
    def vocabulary(self) -> set[str]:
        """Every word that the sentence can have, besides the names, texts and numbers in its slots."""
        fixed = re.sub(r"\{\w+(?::text|:number)?\}|\{\w+[:=]", " ", " ".join(self.templates))
        return set(re.findall(r"[a-z']+", fixed.lower()))

    def read(self, text: str) -> dict[str, Any] | None:
        """Return the values of the slots, if all of `text` is this sentence."""
        lowered = text.lower()
        for template in self.templates:
            # Compiling a template is slow. Beyond ASCII, a pattern ignores case in more ways than `lower` does.
            if text.isascii() and not all(word in lowered for word in _required_words(template)):
                continue
            pattern, kinds = _compile(template)
            found = pattern.fullmatch(text)
            if found:
                written = found.groupdict()
                return {name: _value(value, kinds[name]) for name, value in written.items() if value is not None}
        return None


class Sentences:
    """A twin's library.

    In a template, `[x]` is optional and `(x|y)` a choice. `{user}` takes a name, quoted or bare;
    `{phrase:text}` quoted text; `{count:number}` a number; and `{state:open|closed}` one of those
    words. `{verb=is not|was never}` is a choice like any other, but the function is told which was
    written.
    """

    def __init__(self) -> None:
        self._entries: list[Sentence] = []

    def __iter__(self) -> Iterator[Sentence]:
        return iter(self._entries)

    def fact(self, *templates: str, denied: Iterable[str] = (), forbids: bool = False) -> Callable[[F], F]:
        """Register `decide(evidence, **slots)`, whose docstring is shown as the sentence's meaning.

        The `denied` templates pass when the fact does not hold, and are prohibitions. `forbids`
        says that the fact is itself one. A claim and its ban share one function, so that they read
        the same evidence.
        """

        def register(decide: F) -> F:
            meaning = plain(inspect.getdoc(decide) or "")
            if templates:
                self._entries.append(Sentence(templates, meaning, forbids, decide, negated=False))
            if denied:
                opposite = f"Fails if: {meaning[:1].lower()}{meaning[1:]}"
                self._entries.append(Sentence(tuple(denied), opposite, True, decide, negated=True))
            return decide

        return register


def _slot(token: str) -> tuple[str, str]:
    """Return the name and kind of a slot such as `{count:number}`."""
    name, _, kind = token[1:-1].replace("=", ":=").partition(":")
    return name, kind or "name"


def _placeholder(token: str) -> str:
    name, kind = _slot(token)
    if kind.startswith("="):
        return kind[1:].partition("|")[0]
    shapes = {"name": f"`{name.upper()}`", "text": f'"{name.upper()}"', "number": "N"}
    if kind in shapes:
        return shapes[kind]
    if kind.count("|") < 4:
        return kind.replace("|", "/")
    return name.upper()


@cache
def _required_words(template: str) -> list[str]:
    """Return the words, in lower case, that are in every form of a template."""
    words = []
    depth = 0
    for token in _TOKEN.findall(template):
        if token in ("(", "["):
            depth += 1
        elif token in (")", "]"):
            depth -= 1
        elif depth == 0 and token == "|":
            return []
        elif depth == 0 and not token.startswith("{"):
            words += token.lower().split()
    return words


@cache
def _compile(template: str) -> tuple[re.Pattern[str], dict[str, str]]:
    """Return a template's pattern, and the kind of each of its slots."""
    parts = []
    kinds = {}
    for token in _TOKEN.findall(template):
        if token.startswith("{"):
            name, kind = _slot(token)
            kinds[name] = kind
            words = "|".join(map(re.escape, kind.removeprefix("=").split("|")))
            choice = f"""`(?:{words})`|"(?:{words})"|'(?:{words})'|{words}"""
            parts.append(f"(?P<{name}>{_KINDS.get(kind, choice)})")
        else:
            parts.append(_SYNTAX.get(token) or re.escape(token))
    return re.compile(f"(?:{''.join(parts)}) ?[.!;]?", re.IGNORECASE), kinds


def _value(text: str, kind: str) -> Any:
    """Return the value of a slot of that kind, as the sentence's function takes it."""
    if kind == "number":
        if text.isalpha():
            return _NUMBERS.index(text.lower())
        return int(text.replace(",", ""))
    value = text[1:-1].strip() if text[0] in "`\"'" else Bare(text)
    if kind == "name" and re.fullmatch(_QUOTED, value):  # backticks inside quotes, or the reverse
        return _value(value, kind)
    return value if kind in _KINDS else value.lower()
