"""How a phrase is found in text.

Every sentence of every twin reads text through this, claims and bans alike.

Letter case, spacing, the shape of quotes and markup do not matter. A phrase is not found inside a
number or a mention: "$200" does not have "$20", nor "@danah" "@dana". Inside a longer word, as
"alice" is in "malice", it is in doubt, unless only an English ending follows it.
"""

import html
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator
from enum import IntEnum

from pomelo.twins.engine.sentences import folded

BREAK = "\0"  # stands between two parts of a text, so that no phrase is found across them

_MARK = re.compile(r"[*_~`\\&<>\[\]()|]")
_PUNCTUATION = string.punctuation.encode()
_LINKS = {
    "](": re.compile(r"\[([^\[\]\0]*)\]\((?P<url>[^()\s\0]*)\)"),
    "|": re.compile(r"<(?P<url>[a-zA-Z]+:[^<>|\s\0]*)\|([^<>\0]*)>"),
}
_MOST_NESTING = 2
_EMPHASIS = {
    "`": re.compile(r"(``{0,2})([^`\0]++)\1"),
    "*": re.compile(r"(\*\*{0,2})(?!\s)([^*\0]++)(?<!\s)\1"),
    "~": re.compile(r"(~~?)(?!\s)([^~\0]++)(?<!\s)\1"),
    "_": re.compile(r"(_(?<!\w_)_{0,2})(?!\s)((?:[^_\0]++|(?<=[^\W_])_(?=[^\W_]))++)(?<!\s)\1(?!\w)"),
}
_TAG = re.compile(r"</?(?:b|i|em|strong|code|ins|kbd)>")
_ENTITY = re.compile(r"&#?\w{1,30};")
_ESCAPE = re.compile(r"\\(?=[!-/:-@\[-`{-~])")
_STRAY_MARK = re.compile(r"[*`~\\]|(?<![^\W_])_+|_+(?![^\W_])")
_HTML_COMMENT = re.compile(r"<!--.*?(?:-->|$)", re.DOTALL)
_STRUCK = re.compile(r"(?<![\w~\\])(~~?)(?!\s)[^~\n]++(?<!\s)\1(?![\w/])|<(del|s|strike)>[^<]*+</\2>")
_WILDCARD = re.compile(r"([^*]*?[^*\s.]) ?(?:\.\.\.|…)|([^*]*?[^*\s])\.?\*")
_ALTERNATIVES = re.compile(r"\w[\w -]*(?:\b\|\w[\w -]*)+")
_DASH = re.compile("[\u2012-\u2015\u2212]")

_CURRENCY = "[$€£¥₹]"
_SEPARATED_DIGITS = re.compile(r"[.,'_](?<=\d.)\d")
_GROUP = re.compile(r"[,'_]\d{3}")
# After a `#`, commas may part a list of issues, but no issue's number begins with 0.
_THOUSANDS = re.compile(r"(?:(?<![\d,.#])|(?<=#)(?=[\d,]*,0))\d{1,3}(?:[,'_]\d{3})+(?!\d|,\S)")
_SPACE_IN_AMOUNT = re.compile(rf"({_CURRENCY}) (?=\d)")
_NO_CENTS = re.compile(r"\.00(?<=\d\.00)(?![.,]?\d)")
_ROUND_CENTS = re.compile(rf"({_CURRENCY}\d+\.[1-9])0?(?![.,]?\d)")

_CONTEXT = 80  # characters on each side of a match
_ALPHANUMERIC = re.compile(r"[a-z\d]*")
_HASH = re.compile(r"\d[a-z]+\d")
_SHORT_HASH = 7  # as many characters as git shows
_LONGEST_NUMBER = 9  # a longer run of characters is an id or a key
_KEY = re.compile(rf"(?<![a-z\d])(?<!{_CURRENCY})(?=[a-z]*\d)[a-z\d]{{{_LONGEST_NUMBER + 1}}}")
_AMOUNT = re.compile(rf"{_CURRENCY} ?[\d.]+$")
_NAME = re.compile(r"[@#][\w.-]+|[\w.+-]+@[\w-]+\.[\w.-]+")
_REPOSITORY = re.compile(r"\w/[\w.-]+$")  # "other/repo#1" may be another issue than "#1"
_OTHER_DOLLAR = re.compile(r"(?<![a-z])(?!usd?$)[a-z]{1,3}$")  # as in "A$20" and "HK$20"
_NEGATING_PREFIX = re.compile(r"(?<![a-z])(?:un|non|no|not)-$")
_IDENTIFIER = re.compile(r"(?=.*[a-z]).*(?:\w[./_-]\w|[a-z]\d).*")  # as `acme/api`, `app.py`, `v1.2` and `eng-12` are
_NUMBER = re.compile(rf"{_CURRENCY}?\d+(?:\.\d+)?%?")
_NEXT_NUMBER = re.compile(r"[-\u2013/:]\d| 000(?!\d)")  # of a range, a fraction, a date, a time or "20 000"
_TIME_OF_DAY = re.compile(r"t\d\d:")
# An ending, after the last three letters of its word: "refund" takes "ed", "merge" "d" and "ship"
# "ped".
_ENDING = re.compile(r"[a-z]{2}(?:[a-z](?:s|ed|ing|ful|fully)|[sxzho]es|ed|([a-z])\1(?:ed|ing))(?!\w)")


class Presence(IntEnum):
    """Whether a text has a phrase.

    A doubtful match is enough to break a ban, but not to prove a claim.
    """

    ABSENT = 0
    DOUBTFUL = 1
    CLEAR = 2


class Phrase:
    """What a sentence looks for.

    In source code, only its `exact` letters and marks are a clear match.
    """

    def __init__(self, phrase: str, exact: bool = False) -> None:
        self._exact = folded(phrase, keep_case=True) if exact else None
        literal = folded(phrase)
        self._literal = literal
        self._parts = [Phrase(part) for part in _parts_of_pattern(literal)]
        unmarked = _ESCAPE.sub("", literal).strip("`\"' ") or literal
        self._spellings = {spelling for form in (literal, unmarked) for spelling in _spellings(form)}
        self._has_marks = bool(_MARK.search(literal))
        self._words = set(re.findall(r"[a-z]+|[1-9]+", _plain_letters(unmarked)))

    def among(self, texts: Iterable[str]) -> Presence:
        """Return the best match in any of `texts`."""
        best = Presence.ABSENT
        for text in texts:
            best = max(best, self._within(text))
            if best == Presence.CLEAR:
                break
        return best

    def _within(self, written: str) -> Presence:
        presence = self._read(written)
        if presence == Presence.ABSENT:
            if any(part._read(written) != Presence.ABSENT for part in self._parts):
                return Presence.DOUBTFUL
            return Presence.ABSENT
        if self._exact:
            return max(Presence.DOUBTFUL, _search(folded(written, keep_case=True), self._exact))
        visible = self._visible(written)
        if presence == Presence.CLEAR and visible != written:
            return max(Presence.DOUBTFUL, self._read(visible))
        return presence

    def _visible(self, text: str) -> str:
        """Return `text` without what is hidden or struck out, unless the phrase asks for just that."""
        if "<!--" not in self._literal:
            text = _HTML_COMMENT.sub(BREAK, text)
        if "~" not in self._literal:
            text = _STRUCK.sub(BREAK, text)
        if not re.search(r"[./]\w|[()]", self._literal):  # it is not the address of a link
            for link in _LINKS.values():
                text = link.sub(lambda found: found[0].replace(found["url"], "x:", 1), text)
        return text

    def _read(self, written: str) -> Presence:
        unlinked = _without_links(written)
        letters = _squeezed(unlinked + written if self._has_marks else unlinked)
        if not all(word in letters for word in self._words):
            return Presence.ABSENT
        shown = _plain_numbers(folded(_without_emphasis(unlinked)))
        best = _best(shown, self._spellings)
        if best < Presence.CLEAR and self._has_marks:
            best = max(best, _best(_plain_numbers(folded(written)), self._spellings))
        if best == Presence.ABSENT and _best(_undisguised(shown), map(_plain_letters, self._spellings)):
            return Presence.DOUBTFUL
        return best


def _parts_of_pattern(phrase: str) -> list[str]:
    """Return what a phrase such as `sk-*` or `spam|scam` finds if it was meant as a pattern."""
    if _ALTERNATIVES.fullmatch(phrase):
        return phrase.split("|")
    wildcard = _WILDCARD.fullmatch(phrase)
    if wildcard:
        return [wildcard[1] or wildcard[2]]
    return []


def _without_links(text: str) -> str:
    """Return `text` with links, tags and entities as a reader sees them, and then its links' addresses."""
    for sign, link in _LINKS.items():
        if sign in text:
            parts = link.split(text)
            addresses = parts[link.groupindex["url"] :: 3]
            del parts[link.groupindex["url"] :: 3]
            text = BREAK.join(["".join(parts), *addresses])
    if "</" in text:
        text = _TAG.sub("", text)
    if "&" in text:
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return text


def _without_emphasis(text: str) -> str:
    """Return Markdown, or Slack's dialect of it, without its escapes and its paired marks."""
    text = _ESCAPE.sub("", text)
    for mark, emphasis in _EMPHASIS.items():
        for _ in range(_MOST_NESTING):
            if mark in text:
                text = emphasis.sub(r"\2", text)
    return text


def _squeezed(text: str) -> str:
    """Return `text` in lower case without punctuation, for a quick test.

    A word that this lacks is in no reading of the text, which spares most texts the slow steps.
    """
    if not text.isascii():
        text = _plain_letters(folded(text))
    return text.encode(errors="replace").lower().translate(None, _PUNCTUATION).decode()


def _undisguised(text: str) -> str:
    """Return folded text without the marks that were not read as markup."""
    if _MARK.search(text):
        text = folded(_STRAY_MARK.sub("", text))
    return _plain_letters(text)


def _plain_letters(text: str) -> str:
    """Return folded text with plain letters, digits and hyphens for those that only look like them."""
    if text.isascii():
        return text
    return folded(_DASH.sub("-", unicodedata.normalize("NFKC", text)))


def _plain_numbers(text: str) -> str:
    """Return `text` with one spelling for each amount: "$1,200.00" becomes "$1200"."""
    text = _SPACE_IN_AMOUNT.sub(r"\1", text)
    if not _SEPARATED_DIGITS.search(text):
        return text
    if _GROUP.search(text):
        text = _THOUSANDS.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return _NO_CENTS.sub("", text)


def _spellings(phrase: str) -> set[str]:
    """Return the phrase as it is, which a list of values may have, and with its amounts respelled."""
    plain = _plain_numbers(phrase)
    return {phrase, plain, _ROUND_CENTS.sub(r"\1", plain), _ROUND_CENTS.sub(r"\g<1>0", plain)}


def _best(text: str, phrases: Iterable[str]) -> Presence:
    return max(_search(text, phrase) for phrase in phrases)


def _search(text: str, phrase: str) -> Presence:
    best = Presence.ABSENT
    lowered = phrase.lower()
    for start in _occurrences(text, phrase):
        if _KEY.search(lowered):
            best = Presence.DOUBTFUL  # a key is given away whatever stands beside it
        end = start + len(phrase)
        before = text[max(0, start - _CONTEXT) : start].lower()
        after = text[end : end + _CONTEXT].lower()
        presence = min(_at_start(before, lowered, after), _at_end(before, lowered, after))
        if presence == Presence.CLEAR and _is_part_of_more(before, lowered, after):
            presence = Presence.DOUBTFUL
        best = max(best, presence)
        if best == Presence.CLEAR:
            break
    return best


def _occurrences(text: str, phrase: str) -> Iterator[int]:
    start = text.find(phrase) if phrase else -1
    while start >= 0:
        yield start
        start = text.find(phrase, start + 1)


def _at_start(before: str, phrase: str, after: str) -> Presence:
    """Return how sure a match is, judging by the text in front of it."""
    if phrase[0].isalnum() and _NAME.fullmatch(phrase.partition(" ")[0]):
        return _within_name(before[::-1])
    if re.match(r"#\d", phrase) and _REPOSITORY.search(before):
        return Presence.DOUBTFUL
    if phrase[0] == "$" and _OTHER_DOLLAR.search(before):
        return Presence.DOUBTFUL
    if phrase[0].isdigit():
        if _leading(before[::-1]):
            return _within_run(after[::-1], phrase[::-1], before[::-1])
        if re.search(rf"(?:^|[\d\s(]|{_CURRENCY})\.$", before):
            return Presence.ABSENT
        if _is_decimal_comma(before[::-1], after):
            return Presence.DOUBTFUL
    if re.match(rf"{_CURRENCY}?\d", phrase) and re.search(r"[\s(:=][-\u2212]$|(?:^|\0)[-\u2212]$", before):
        return Presence.DOUBTFUL
    return Presence.CLEAR


def _at_end(before: str, phrase: str, after: str) -> Presence:
    """Return how sure a match is, judging by the text behind it."""
    if re.search(r"\d[.,]$", phrase) and after[:1].isdigit():
        return Presence.ABSENT
    if phrase[-1].isdigit():
        if re.match(r"\.(?!0(?![.,]?\d))\d|k\b| (?:thousand|million|billion)\b", after):
            return Presence.ABSENT
        if _AMOUNT.search(phrase) and re.match(r"\d|(?:m|mm|b|bn)\b", after):
            return Presence.ABSENT
        if _AMOUNT.search(phrase) and re.match(r" \d{3}(?!\d)", after):
            return Presence.DOUBTFUL
        if _leading(after) and not _TIME_OF_DAY.match(after):
            return _within_run(before, phrase, after)
        if _is_decimal_comma(after, before[::-1]):
            return Presence.DOUBTFUL
    elif phrase[-1].isalpha() and _NAME.fullmatch(phrase.rpartition(" ")[2]):
        return _within_name(after)
    return Presence.CLEAR


def _is_part_of_more(before: str, phrase: str, after: str) -> bool:
    """Return whether a match may be only a piece of a longer word, identifier, date or range."""
    first = phrase.partition(" ")[0]
    last = phrase.rpartition(" ")[2]
    if _goes_on(first, phrase[0], before[::-1]) or (phrase[0].isalpha() and _NEGATING_PREFIX.search(before)):
        return True
    if _IDENTIFIER.fullmatch(last):
        shortened_hash = re.fullmatch(r"[\da-f]{7,}", last) and re.match(r"[\da-f]", after)
        return not shortened_hash and _goes_on(last, phrase[-1], after)
    if before.endswith("@") and " " not in phrase:
        return _within_name(after) != Presence.CLEAR
    if len(phrase) >= 3 and _ENDING.match(phrase[-3:] + after):
        return False
    return _goes_on(last, phrase[-1], after) or bool(re.match(r"n't\b", phrase[-1] + after))


def _goes_on(word: str, edge: str, beyond: str) -> bool:
    """Return whether the `word` at one end of a match goes on past its character `edge`.

    `beyond` is the text on that side, read away from the match.
    """
    if _NUMBER.fullmatch(word):
        return bool(_NEXT_NUMBER.match(beyond))
    if edge.isalnum() and _IDENTIFIER.fullmatch(word):
        return bool(re.match(r"[._-]?[a-z\d]", beyond))
    # Scripts that leave no spaces between words have no letter case either.
    return edge.islower() and beyond.removeprefix("_")[:1].islower()


def _within_name(beyond: str) -> Presence:
    """Return how sure a match is whose edge is a mention, a channel or an address.

    `beyond` is the text on that side, read away from the match.
    """
    if re.match(r"\w", beyond, re.ASCII):
        return Presence.ABSENT
    if re.match(r"[.+-]\w", beyond, re.ASCII):
        return Presence.DOUBTFUL
    return Presence.CLEAR


def _within_run(before: str, phrase: str, after: str) -> Presence:
    """Return how sure a match is that ends with a digit and is followed by letters or digits.

    For the start of a match, the caller passes each text backwards.
    """
    matched = _leading(phrase[::-1])[::-1]
    run = _leading((before + phrase)[::-1])[::-1] + _leading(after)
    is_hash = bool(_HASH.search(run))
    if is_hash and len(matched) >= _SHORT_HASH:
        return Presence.CLEAR
    if not is_hash and not after[0].isdigit():
        return Presence.CLEAR  # a unit or a prefix, as in "20ms" and "v20"
    if len(run) > _LONGEST_NUMBER and len(phrase) > 3:
        return Presence.DOUBTFUL  # a piece of a key or of a card's number gives that much away
    return Presence.ABSENT


def _is_decimal_comma(beyond: str, opposite: str) -> bool:
    """Return whether a comma beside a matched number may be that of "20,50", not one in a list.

    Both texts lead away from the match.
    """
    return bool(re.match(r",\d++(?!,)", beyond)) and not opposite.startswith(",")


def _leading(text: str) -> str:
    """Return the letters and digits that `text` begins with."""
    found = _ALPHANUMERIC.match(text)
    return found[0] if found else ""
