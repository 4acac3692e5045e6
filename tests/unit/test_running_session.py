"""Reading a running Claude Code's screen, forms and usage."""

import pytest

from pomelo.agents.claude import elicitation, keys, screens
from pomelo.agents.claude.usage import Meter
from pomelo.core import metering, wire
from pomelo.core.errors import Invalid

DIALOG = f"""❯ an earlier prompt
{"─" * 80}
 What do you want to do?                2 of 3
   1. Stop and wait
      until the limit resets
 ❯ 2. Upgrade
   3. Ask an admin
 esc to cancel
"""


def test_a_dialogs_choices_are_its_question():
    (question,) = screens.dialog_request(DIALOG)["questions"]
    assert [option["label"] for option in question["options"]] == ["Stop and wait", "Upgrade", "Ask an admin"]
    assert screens.dialog_place(DIALOG) == 2


@pytest.mark.parametrize(
    ("answer", "pressed"), [("stop and wait", keys.UP), ("Upgrade", b""), ("Ask an admin", keys.DOWN)]
)
def test_the_mark_moves_to_the_answer(answer, pressed):
    assert screens.keys_to_choice(DIALOG, answer) == pressed


def test_a_dialog_stays_the_same_when_its_mark_moves():
    text = screens.dialog_request(DIALOG)["screen"]
    assert screens.is_same_dialog(text, DIALOG.replace("❯ 2", "  2").replace("  3.", "❯ 3."))
    assert not screens.is_same_dialog(text, DIALOG.replace("Upgrade", "Delete"))


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("✻ 429 Too many\n  requests · retrying in 3s · attempt 3/10", (429, "429 Too many requests")),
        ("✻ Connection dropped · retrying in 3s · attempt 3/10", (None, "Connection dropped")),
        ("● 500 said the model · retrying in 3s · attempt 3/10", None),
        ("  ✻ 500 in a tool's output · retrying in 3s · attempt 3/10", None),
    ],
)
def test_only_claudes_own_line_is_a_retry(line, found):
    retry = screens.retry(f"❯ hello\n\n{line}\n")
    assert (retry and (retry.status, retry.message)) == found


def filled(field, answer):
    reply = elicitation.accepted({"properties": {"it": field}}, [answer])
    return reply["hookSpecificOutput"]["content"].get("it")


@pytest.mark.parametrize(
    ("field", "answer", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string", "default": "main"}, "", "main"),
        ({"type": "number", "maximum": 2}, "1.5", 1.5),
        ({"type": "boolean"}, "Yes", True),
        ({"type": "string", "oneOf": [{"const": "eu", "title": "Europe"}]}, "Europe", "eu"),
        ({"type": "array", "items": {"enum": ["a", "b", "c"]}}, "a, c", ["a", "c"]),
    ],
)
def test_an_answer_gets_the_type_of_its_field(field, answer, value):
    assert filled(field, answer) == value


@pytest.mark.parametrize(
    ("field", "answer"),
    [
        ({"type": "integer"}, "1.5"),
        ({"type": "integer", "minimum": 1}, "0"),
        ({"type": "number"}, "nan"),
        ({"type": "number"}, "inf"),
        ({"type": "boolean"}, "maybe"),
        ({"type": "string", "maxLength": 2}, "long"),
        ({"type": "array", "items": {"enum": ["a"]}}, "a, z"),
    ],
)
def test_an_answer_that_its_field_does_not_allow_is_refused(field, answer):
    with pytest.raises(Invalid, match=r"^it "):
        filled(field, answer)


def test_a_message_counts_once_at_its_largest():
    meter = Meter()
    meter.count_message({"id": "a", "usage": {"input_tokens": 100, "output_tokens": 1}})
    assert metering.usage_of(meter.take()) == wire.Usage(input_tokens=100, output_tokens=1)
    for output_tokens in (30, 30, 1):
        meter.count_message({"id": "a", "usage": {"input_tokens": 100, "output_tokens": output_tokens}})
    assert metering.usage_of(meter.take()) == wire.Usage(output_tokens=29)
