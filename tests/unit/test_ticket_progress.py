"""What release 0.1.0 stored of a ticket's progress still loads."""

import json

import pytest

from pomelo.fleet.progress import TicketProgress

USAGE = {"input_tokens": 200, "output_tokens": 20, "cache_read": 80, "cache_write": 14}
CHECKPOINT = {"heads": {"": "head"}, "snapshots": {"": "snapshot"}, "session_id": "s", "pieces": 2, "size": 99}
STOP = {"state": "cancelled", "reason": "it was cancelled"}
PROMPT = {"text": "The check failed", "turn": 3, "repeats": 1, "heard": True, "free": True}
# Every field of that release: its value, and the record and field that have it now.
FIELDS = {
    "base": ({"": "base"}, "git.base"),
    "only_on": ("laptop", "placement.only_on"),
    "own_branch": (False, "git.own_branch"),
    "round": ("d916ba1e503fc19a", "dialogue.round"),
    "task": ("a-task", "placement.task"),
    "waiting": (True, "placement.waiting"),
    "stay": ("a-token", "placement.claim"),
    "kept": (True, "placement.kept"),
    "prepared": (True, "placement.is_set_up"),
    "portable": (False, "placement.portable"),
    "avoid": (["big"], "placement.avoided_nodes"),
    "inputs": ([{"": "base"}, {"": "other"}], "git.inputs"),
    "start": ({"": "start"}, "git.start"),
    "before": ({"": "before"}, "git.before"),
    "step": ("close", "machine.step"),
    "talk": (PROMPT, "dialogue.prompt"),
    "review": ({"turn": 1}, "dialogue.review"),
    "sends": (4, "dialogue.sends"),
    "starts": (2, "dialogue.starts"),
    "histories": ({"claude": "ours"}, "dialogue.conversations"),
    "foreign": (["theirs"], "dialogue.foreign_conversations"),
    "usage": ({"ours": USAGE}, "budget.usage"),
    "tokens_before": (50, "budget.tokens_before"),
    "turns": ([1, 2], "dialogue.turns"),
    "asked": (["r1", "r2"], "dialogue.awaited_requests"),
    "told": (["r1"], "dialogue.told_requests"),
    "spent_ms": (759, "budget.spent_ms"),
    "clock_ms": (1798887350000, "budget.clock_ms"),
    "mishaps": (2, "machine.infra_failures"),
    "not_before_ms": (1798887351000, "machine.not_before_ms"),
    "probing": (True, "placement.probing"),
    "wanted": (True, "placement.wanted"),
    "resend": (True, "dialogue.resend"),
    "announced": ("it asks", "placement.announced"),
    "checkpoint": (CHECKPOINT, "git.checkpoint"),
    "stop": (STOP, "machine.outcome"),
    "commits": ({"": "result"}, "git.commits"),
    "earlier": (["old"], "git.kept_commits"),
    "unsaved": ("vendor", "git.unsaved"),
    "borrowed": (True, "placement.borrowed"),
}


def load(**fields):
    return TicketProgress.model_validate_json(json.dumps({"base": {}, "rank": 7, "submitted_ms": 5, **fields}))


def test_every_field_of_the_release_is_kept():
    progress = load(**{name: value for name, (value, _) in FIELDS.items()})
    expected = {"rank": 7, "submitted_ms": 5, "machine": {"cancelled": True}, "dialogue": {"own_turns": [1, 2, 3]}}
    for value, place in FIELDS.values():
        record, field = place.split(".")
        expected.setdefault(record, {})[field] = value
    stored = progress.model_dump_json(exclude_defaults=True)
    assert json.loads(stored) == expected
    assert TicketProgress.model_validate_json(stored) == progress


@pytest.mark.parametrize(
    "fields, step, after_setup",
    [
        ({}, "setup", "turn"),
        ({"step": "check"}, "setup", "check"),
        ({"prepared": True}, "turn", "turn"),
        ({"prepared": True, "step": "review"}, "review", "turn"),
        ({"prepared": True, "step": "check", "stop": STOP}, "save", "turn"),
        ({"stop": STOP}, "save", "turn"),
        ({"prepared": True, "step": "close", "stop": STOP}, "close", "turn"),
        ({"prepared": True, "step": "close"}, "ended", "turn"),
    ],
)
def test_a_ticket_of_the_release_goes_on_at_the_step_that_it_had_reached(fields, step, after_setup):
    machine = load(**fields).machine
    assert (machine.step, machine.after_setup) == (step, after_setup)


def test_a_send_that_the_release_began_keeps_its_id_and_so_is_not_typed_again():
    assert load(round="d916ba1e503fc19a", sends=1).dialogue.send_id == "d46cf9349f398e54f3fbbc079eefc3c8"


@pytest.mark.parametrize("only_on", [None, "laptop"])
def test_the_json_of_a_new_ticket_loads_with_what_it_was_given(only_on):
    stored = TicketProgress.initial_json({"": "base"}, 7, 5, own_branch=False, only_on=only_on)
    assert TicketProgress.model_validate_json(stored) == load(base={"": "base"}, own_branch=False, only_on=only_on)
