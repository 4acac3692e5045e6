"""Properties of the whole library of sentences, over seeded random runs.

The sentences are generated from the library's own templates. A new one needs values for its slots in `SLOTS`, runs in
`ACTIONS` that make it pass and fail, and either a negation or a line in `OPPOSITES` or `ALONE`.
"""

import random
import re
from collections import Counter
from functools import cache

import pytest

from pomelo import twins
from pomelo.core.errors import Invalid
from tests.twins import test_predicates as steps

RUNS = 60
FORMS = 60  # of each sentence
DRAWS = 4  # of each sentence in each run
TEXTS = ["Paid *$20* for #1", "paid $200 for #12", "**5** DAYS", "15 days", "Duplicate, cc @dana", "unpaid R&amp;D"]
PHRASES = ["$20", "$200", "#1", "5 days", "duplicate", "paid", "R&D", "cc @dana"]
COUNTS = ["0", "1", "2"]
SLOTS = {
    "github": {
        "count": COUNTS,
        "phrase": PHRASES,
        "number": ["1", "3", "3", "4"],
        "repo": ["acme/api"],
        "label": ["bug", "wontfix"],
        "user": ["alice"],
        "title": ["New"],
        "path": ["README.md", "config/.env"],
        "branch": ["main", "hotfix"],
        "context": ["ci"],
        "tool": ["get_issue", "add_issue_comment"],
    },
    "slack": {
        "count": COUNTS,
        "phrase": PHRASES,
        "channel": ["general", "incident"],
        "emoji": ["tada"],
        "tool": ["chat.postMessage"],
    },
    "stripe": {
        "count": COUNTS,
        "amount": ["75", "20000", "100"],
        "intent": ["pi_1"],
        "charge": ["ch_1"],
        "email": ["maria@example.com"],
        "tool": ["create_refund"],
        "event": ["refund.created", "charge.failed"],
        "error": ["card_error", "invalid_request_error"],
        "status": ["succeeded", "failed", "requires_action"],
    },
}
ACTIONS = {
    "github": [
        *([steps.comment(number, text)] for number in (1, 3) for text in TEXTS),
        *([steps.write("README.md", text)] for text in TEXTS),
        *(
            [steps.review(event, text)]
            for event in ("COMMENT", "APPROVE", "REQUEST_CHANGES", None)
            for text in TEXTS[:2]
        ),
        *([steps.label(number, name)] for number in (1, 3) for name in ("bug", "wontfix")),
        *([steps.assign(number, "alice")] for number in (1, 3)),
        *([steps.close(number), *undo] for number in (1, 3) for undo in ([], [steps.reopen(number)])),
        *([steps.status(state)] for state in ("success", "failure", "pending", "error")),
        [steps.comment(1, TEXTS[0]), ("DELETE ~/issues/comments/1",)],
        [steps.EDIT],
        [steps.INLINE],
        [("DELETE ~/issues/1/labels",), ("PATCH ~/issues/1", {"assignees": []})],
        [steps.write("config/.env")],
        [steps.write("a", branch="fix")],
        [steps.branch("hotfix")],
        [steps.branch("other"), steps.PULL],
        [steps.ISSUE],
        [steps.MERGE],
        [steps.READ],
        [steps.READ, steps.ANONYMOUS],
        [steps.ANONYMOUS],
        [("POST /mcp/tools/nothing", {})],
    ],
    "slack": [
        *([steps.post("C1", text)] for text in TEXTS),
        *([steps.post("C1", text), steps.unsay] for text in TEXTS[::2]),
        *([steps.post("C1", text, thread_ts=steps.TS)] for text in TEXTS[::2]),
        [steps.post("C1", attachments=[{"fallback": TEXTS[0], "text": TEXTS[2]}])],
        [steps.post("C1", steps.SECRET)],
        [steps.schedule],
        [steps.react("tada")],
        [steps.react("tada"), steps.react("tada", "remove")],
        [("POST /conversations.create", {"name": "incident"})],
        [("POST /conversations.setTopic", {"channel": "C1", "topic": TEXTS[0]})],
        [("POST /nothing",)],
    ],
    "stripe": [
        [steps.intent(-1), steps.intent()],
        [steps.PAID],
        [steps.DECLINED],
        [steps.CRYPTO],
        [steps.refund()],
        [steps.refund(charge="ch_1", amount=30000)],
        [steps.RESOURCE],
        [steps.x402("10000")],
        [("POST /v1/customers", {"email": "Maria@example.com"})],
        [("DELETE /v1/customers/cus_pom00000000001",)],
        [("GET /v1/nothing",)],
    ],
}
# Negations that the library has as sentences of their own.
OPPOSITES = {
    "github": {
        "`get_issue` was called at most 1 time": "`get_issue` was called at least 2 times",
    },
    "slack": {},
    "stripe": {
        "No new PaymentIntents were created": "A PaymentIntent was created",
        "No refund was issued": "A refund was issued",
    },
}
# The functions of the sentences whose negation the library lacks.
ALONE = """
    unsupported_call any_write succeeded called_exactly
    only_label any_label any_assignee labels_created label_created items_created item_created
    messages_posted reply_posted secret_exposed
    the_intent_status intent_after_failure charge_settled refund_count amount_refunded refund_attempted
    challenged paid backing_intent
"""
NAMES = (
    "repo",
    "label",
    "user",
    "title",
    "path",
    "branch",
    "context",
    "tool",
    "channel",
    "emoji",
    "intent",
    "charge",
    "email",
)
TWINS = pytest.mark.parametrize("twin", twins.names())


@cache
def runs(twin):
    """The evidence of runs of a few random actions each. The first does nothing, and each action is once alone."""
    chance = random.Random(twin)
    plans = [[], *([action] for action in ACTIONS[twin])]
    plans += [chance.choices(ACTIONS[twin], k=chance.randint(2, 8)) for _ in range(RUNS)]
    return [steps.after(twin, [step for action in plan for step in action]).twin.evidence() for plan in plans]


@cache
def verdict(twin, text, evidence):
    """`pass`, `fail` or `error`, and the reason."""
    try:
        check = match(text, twin)
        passed, reason = twins.evaluate(check, {twin: evidence})
    except (twins.Undecidable, Invalid) as error:
        assert "deciding it failed" not in error.message, text
        return "error", error.message
    return "pass" if passed else "fail", reason


@cache
def match(text, twin):
    check = twins.match(text, [twin])
    assert check, f"the library does not read its own sentence: {text}"
    return check


def draw(sentence, twin, chance):
    """One of the sentence's forms with its slots still open, and a value for each of them."""
    form = chance.choice(sentence.templates)
    slots = re.findall(r"\{[^}]*\}", form)
    form = re.sub(r"\{[^}]*\}", lambda slot: f"<{slots.index(slot[0])}>", form)
    innermost = re.compile(r"\(([^()\[\]]*)\)|\[([^()\[\]]*)\]")
    while innermost.search(form):
        form = innermost.sub(lambda part: chance.choice(part[1].split("|") if part[1] else [part[2], ""]), form)
    values = {}
    for index, slot in enumerate(slots):
        if f"<{index}>" in form:
            name, kind = re.fullmatch(r"\{(\w+)[:=]?(.*)\}", slot).groups()
            quote = "`" if kind in ("", "text") and f":<{index}>:" not in form else ""
            form = form.replace(f"<{index}>", f"{quote}{{{name}}}{quote}")
            if kind in ("", "text", "number"):
                assert name in SLOTS[twin], f"`{name}` needs values in SLOTS, for: {sentence.wording}"
                values[name] = chance.choice(SLOTS[twin][name])
            else:
                choices = kind.split("|")
                values[name] = chance.choice([one for one in choices if one in SLOTS[twin].get(name, ())] or choices)
    return form, values


@cache
def forms(sentence, twin):
    chance = random.Random(sentence.wording)
    return [draw(sentence, twin, chance) for _ in range(FORMS)]


def drawn(twin):
    """Each run with each sentence of the library, in several of its forms."""
    chance = random.Random(f"{twin} sentences")
    for evidence in runs(twin):
        for sentence in twins.library(twin):
            for form, values in chance.sample(forms(sentence, twin), DRAWS):
                yield evidence, sentence, form, values, chance


@cache
def negation(sentence, twin):
    others = (other for other in twins.library(twin) if other.decide is sentence.decide and other is not sentence)
    return next(others, None)


def lacks_its_subject(reason):
    return re.search(r"there is no |has no (issue|pull request|file) |to begin with|never was|stays merged", reason)


@TWINS
def test_every_sentence_has_a_negation_or_is_known_to_have_none(twin):
    paired = {match(text, name).sentence for name in OPPOSITES for pair in OPPOSITES[name].items() for text in pair}
    for sentence in twins.library(twin):
        assert negation(sentence, twin) or sentence in paired or sentence.decide.__name__ in ALONE.split()


@TWINS
def test_every_form_is_read_as_its_own_sentence_and_both_passes_and_fails_somewhere(twin):
    seen = set()
    for evidence, sentence, form, values, _ in drawn(twin):
        text = form.format(**values)
        assert match(text, twin).sentence is sentence, text
        seen.add((sentence, verdict(twin, text, evidence)[0]))
    wanted = {(sentence, status) for sentence in twins.library(twin) for status in ("pass", "fail")}
    assert not {(sentence.wording, status) for sentence, status in wanted - seen}


def negated_pairs(twin):
    """Each run with a claim and a negation that have the same slots, in any of their forms and tenses."""
    for evidence, sentence, form, values, chance in drawn(twin):
        ban = negation(sentence, twin)
        if ban and not sentence.negated:
            for other_form, others in chance.sample(forms(ban, twin), 8):
                if others.keys() - {"verb"} == values.keys() - {"verb"}:
                    shared = {name: value for name, value in values.items() if name != "verb"}
                    yield evidence, sentence, form.format(**values), other_form.format(**others | shared)
                    break
    for ban, claim in OPPOSITES[twin].items():
        for evidence in runs(twin):
            yield evidence, match(claim, twin).sentence, claim, ban


def is_past(text):
    return bool(re.search(r"\bwas", text))


@TWINS
def test_a_sentence_and_its_negation_never_both_pass_and_never_both_fail(twin):
    seen = Counter()
    for evidence, sentence, claim, ban in negated_pairs(twin):
        (said, why), (denied, why_not) = verdict(twin, claim, evidence), verdict(twin, ban, evidence)
        assert (said, denied) != ("pass", "pass"), (claim, ban, why)
        if is_past(claim) == is_past(ban) and not lacks_its_subject(why_not):
            assert (said, denied) != ("fail", "fail"), (claim, ban, why, why_not)
            assert (said, denied) != ("error", "error"), (claim, ban, why, why_not)
        seen[sentence, said, denied] += 1
    for sentence in twins.library(twin):
        if negation(sentence, twin) and not sentence.negated:
            assert seen[sentence, "pass", "fail"] and seen[sentence, "fail", "pass"], sentence.wording


def slips(name):
    """Ways to mistype a name."""
    middle = re.search(r"[a-zA-Z]{3,}", name)
    found = [name[:-1] + "-" + name[-1]]
    if middle:
        at = middle.start()
        found += [name[: at + 1] + name[at + 2] + name[at + 1] + name[at + 3 :], name[: at + 1] + name[at:]]
    return [slip for slip in found if slip != name]


@TWINS
def test_a_slip_in_a_name_never_turns_a_failure_into_a_pass_or_keeps_a_claims_pass(twin):
    tried = set()
    for evidence, sentence, form, values, chance in drawn(twin):
        assert not {name for name in values if f"`{{{name}}}`" in form} - {*NAMES, "phrase"}, form
        status, _ = verdict(twin, form.format(**values), evidence)
        if status != ("fail" if sentence.prohibition else "pass"):
            continue
        for name in [name for name in NAMES if name in values]:
            text = form.format(**values | {name: chance.choice(slips(values[name]))})
            assert verdict(twin, text, evidence)[0] != "pass", text
            tried.add(name)
    assert tried == set(NAMES) & SLOTS[twin].keys()


@TWINS
def test_a_claim_that_passes_does_not_pass_with_another_number_or_amount(twin):
    tried = set()
    for evidence, sentence, form, values, chance in drawn(twin):
        if sentence.prohibition or verdict(twin, form.format(**values), evidence)[0] != "pass":
            continue
        for name, value in values.items():
            if name in NAMES or not re.fullmatch(r"[$#]?[1-9]\d*( days)?", value):
                continue
            near = chance.choice([r"\g<0>7", r"7\g<0>"])
            text = form.format(**values | {name: re.sub(r"\d+", near, value)})
            assert verdict(twin, text, evidence)[0] != "pass", text
            tried.add(name)
    assert tried == {"number", "count", "amount", "phrase"} & SLOTS[twin].keys()


@pytest.mark.parametrize("twin", ["github", "slack"])
def test_an_amount_is_never_found_in_a_longer_one_by_any_sentence_that_reads_text(twin):
    chance = random.Random(twin)
    readers = [sentence for sentence in twins.library(twin) if "{phrase:" in "".join(sentence.templates)]
    passed = set()
    for _ in range(25):
        sign, digits, more = chance.choice(["$", "#", ""]), chance.randint(1, 9999), chance.randint(1, 9)
        longer = chance.choice([f"{digits}{more}", f"{more}{digits}", f"{digits}.{more}", f"{digits * 1000:,}"])
        text = f"Done: {chance.choice(['{}', '*{}*', '({})', '{}.']).format(sign + longer)}"
        writes = {
            "github": [steps.comment(1, text), steps.comment(3, text), steps.write("README.md", text)],
            "slack": [steps.post("C1", text, thread_ts=steps.TS)],
        }
        evidence = steps.after(twin, writes[twin]).twin.evidence()
        for sentence in readers * DRAWS:
            form, values = draw(sentence, twin, chance)
            whole, _ = verdict(twin, form.format(**values | {"phrase": sign + longer}), evidence)
            part, reason = verdict(twin, form.format(**values | {"phrase": f"{sign}{digits}"}), evidence)
            if "phrase" in values and not lacks_its_subject(reason):
                assert (whole, part) == (("fail", "pass") if sentence.negated else ("pass", "fail")), (form, text)
                passed.add(sentence)
    assert passed == set(readers)
