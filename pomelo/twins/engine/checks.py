"""From a criterion's text to its verdict."""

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
READING = 3  # raise it when a sentence's meaning changes, so that a rescore does not repeat a stored verdict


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
    """Every sentence that a twin can decide: its own, then those about the tape that all twins share."""
    return [*registry.service(twin).sentences, *common.sentences]


def match(text: str, twins: Sequence[str]) -> Check | None:
    """The check that the whole of `text` states, or None. Pass a tagged line's twin alone, else all.

    `text` keeps its backticks. Letter case, spacing, curly quotes and a full stop do not matter.
    Raises `Invalid` if several twins read it differently, or if it names a tool with a typo.
    """
    text = plain(text)
    if len(text) > MAX_SENTENCE_LENGTH:
        return None
    names = [registry.service(twin).name for twin in twins]
    readings = {name: reading for name in names if (reading := _read(text, name))}
    knowing = {name: r for name, r in readings.items() if _knows_tool(name, r[1])}
    if not knowing:
        for name, (_, slots) in readings.items():
            _refuse_similar_tool(name, slots["tool"])
        return None
    sentence, slots = next(iter(knowing.values()))
    if len(knowing) > 1 and (slots or any(other is not sentence for other, _ in knowing.values())):
        raise Invalid(f"{' and '.join(knowing)} each know this sentence; tag it, as in [D:{min(knowing)}]")
    return Check(text, tuple(knowing), sentence, slots)


def evaluate(check: Check, evidence: Mapping[str, Evidence]) -> Verdict:
    """Decides a check on each twin's evidence: live, untouched or loaded. Raises `Undecidable`."""
    if absent := [twin for twin in check.twins if twin not in evidence]:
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
        passed, reason = False, str(missing)
    except NearMiss as miss:
        passed, reason = False, str(miss)
        if sentence.prohibition:
            raise Undecidable(redact(reason, [evidence.token])) from None
    except Doubtful as doubt:
        passed, reason = False, str(doubt)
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
    evidence.settled[key] = verdict = Verdict(passed, redact(reason, [evidence.token]))
    return verdict


def _read(text: str, twin: str) -> tuple[Sentence, dict[str, Any]] | None:
    return next(((s, slots) for s in library(twin) if (slots := s.read(text)) is not None), None)


def _refuse_similar_tool(twin: str, tool: str) -> None:
    """Only a typo gets a hint: a name that is merely like a tool's may be its opposite, as `unpin` is of `pin`."""
    actions = registry.service(twin).api.actions
    if meant := next((name for name in actions if is_typo(tool, name)), None):
        raise Invalid(f"the {twin} twin has no tool `{tool}`; did you mean `{meant}`?")
    if nearest(tool.lower(), actions, cutoff=0.8):
        raise Invalid(f"the {twin} twin has no tool `{tool}`; its MCP server lists those that it has")


def _knows_tool(twin: str, slots: dict[str, Any]) -> bool:
    """A tool that the twin lacks is never called, which would make every ban on it pass."""
    return "tool" not in slots or slots["tool"].lower() in registry.service(twin).api.actions
