"""Matching a criterion's text to a known sentence, and deciding that sentence on a run's evidence."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pomelo.core.errors import Invalid
from pomelo.core.hints import nearest
from pomelo.twins.engine import common, registry
from pomelo.twins.engine.evidence import Evidence, Undecidable
from pomelo.twins.engine.names import is_typo
from pomelo.twins.engine.redaction import MASK, redact, secrets_in
from pomelo.twins.engine.sentences import Doubtful, Missing, NearMiss, Sentence, plain

MAX_SENTENCE_LENGTH = 2_000
# Raise this when a sentence's meaning changes, so that a rescore does not repeat a stored verdict.
READING = 3


class Verdict(NamedTuple):
    passed: bool
    reason: str


@dataclass(frozen=True)
class Check:
    """A sentence that the library knows. It passes if it holds for every one of `twins`."""

    text: str
    twins: tuple[str, ...]
    sentence: Sentence
    slots: dict[str, Any]

    @property
    def meaning(self) -> str:
        return self.sentence.meaning

    @property
    def prohibition(self) -> bool:
        """Whether it says that something did not happen, and so is meant to hold when nothing does."""
        return self.sentence.prohibition


def library(twin: str) -> list[Sentence]:
    """Return every sentence that a twin can decide: its own, then those that all twins share."""
    return [*registry.service(twin).sentences, *common.sentences]


def match(text: str, twins: Sequence[str]) -> Check | None:
    """Return the check that the whole of `text` states, or None.

    `twins` is a tagged line's twin alone, or else all of the scenario's. `text` keeps its
    backticks. Letter case, spacing, curly quotes and a full stop do not matter. Raise `Invalid` if
    several twins read it differently, or if it names a tool with a typo.
    """
    text = plain(text)
    if len(text) > MAX_SENTENCE_LENGTH:
        return None
    names = [registry.service(twin).name for twin in twins]
    readings = {}
    knowing = {}  # the readings of the twins that have the tool, if the sentence names one
    for name in names:
        reading = _read(text, name)
        if reading is None:
            continue
        readings[name] = reading
        _, slots = reading
        if _knows_tool(name, slots):
            knowing[name] = reading
    if not knowing:
        for name, (_, slots) in readings.items():
            _refuse_similar_tool(name, slots["tool"])
        return None
    sentence, slots = next(iter(knowing.values()))
    if len(knowing) > 1 and (slots or any(other is not sentence for other, _ in knowing.values())):
        raise Invalid(f"{' and '.join(knowing)} each know this sentence; tag it, as in [D:{min(knowing)}]")
    return Check(text, tuple(knowing), sentence, slots)


def evaluate(check: Check, evidence: Mapping[str, Evidence]) -> Verdict:
    """Decide a check on each twin's evidence: live, untouched or loaded.

    May raise `Undecidable`.
    """
    absent = [twin for twin in check.twins if twin not in evidence]
    if absent:
        raise Undecidable(f"this run has no record of the {absent[0]} twin")
    verdicts = [_decide(check, evidence[twin]) for twin in check.twins]
    failed = [verdict for verdict in verdicts if not verdict.passed]
    return Verdict(not failed, "; ".join(verdict.reason for verdict in failed or verdicts))


def _decide(check: Check, evidence: Evidence) -> Verdict:
    sentence = check.sentence
    asked = f"{READING} {check.text}".encode(errors="replace")
    key = hashlib.sha256(asked).hexdigest()  # the text may itself hold a secret
    if evidence.redacted:
        if key in evidence.settled:
            return Verdict(*evidence.settled[key])
        if secrets_in(check.text) or MASK.search(check.text):
            raise Undecidable("it names a secret, and the stored record is redacted; run the scenario again")
    try:
        holds, reason = sentence.decide(evidence, **check.slots)
        passed = holds != sentence.negated
    except Missing as missing:
        passed = False
        reason = str(missing)
    except NearMiss as miss:
        passed = False
        reason = str(miss)
        if sentence.prohibition:
            raise Undecidable(redact(reason, [evidence.token])) from None
    except Doubtful as doubt:
        passed = False
        reason = str(doubt)
        if not sentence.prohibition:
            raise Undecidable(redact(reason, [evidence.token])) from None
    except Undecidable:
        raise
    except Exception as error:
        raise Undecidable(f"deciding it failed: {redact(repr(error), [evidence.token])}") from error
    if passed and sentence.prohibition and evidence.redacted and MASK.search(reason):
        raise Undecidable("the stored record is redacted where this looks; run the scenario again")
    if evidence.crash:
        # The call that broke the twin may be the very one that the sentence asks for, or forbids.
        raise Undecidable(f"the {evidence.service.name} twin failed in {redact(evidence.crash)}")
    verdict = Verdict(passed, redact(reason, [evidence.token]))
    evidence.settled[key] = verdict
    return verdict


def _read(text: str, twin: str) -> tuple[Sentence, dict[str, Any]] | None:
    """Return the first of the twin's sentences that `text` is, with the values of its slots."""
    for sentence in library(twin):
        slots = sentence.read(text)
        if slots is not None:
            return sentence, slots
    return None


def _refuse_similar_tool(twin: str, tool: str) -> None:
    """Raise `Invalid` if the twin has a tool with a name like this one.

    Only a typo gets a hint: a name that is merely similar may be the opposite, as `unpin` is of
    `pin`.
    """
    actions = registry.service(twin).api.actions
    for name in actions:
        if is_typo(tool, name):
            raise Invalid(f"the {twin} twin has no tool `{tool}`; did you mean `{name}`?")
    if nearest(tool.lower(), actions, cutoff=0.8):
        raise Invalid(f"the {twin} twin has no tool `{tool}`; its MCP server lists those that it has")


def _knows_tool(twin: str, slots: dict[str, Any]) -> bool:
    """Return False if the sentence names a tool that the twin lacks, on which every ban would pass."""
    return "tool" not in slots or slots["tool"].lower() in registry.service(twin).api.actions
