"""Whose fault an error is, how a ticket's time is counted, and what its sessions are told."""

import pytest

from pomelo.core.wire import TurnError
from pomelo.fleet.progress.budget import WATCH_MS, Budget
from pomelo.fleet.progress.dialogue import PendingPrompt
from pomelo.fleet.requests import Spec
from pomelo.fleet.run import faults, prompts
from pomelo.fleet.run.session_options import read_only_limits


@pytest.mark.parametrize(
    "code, status, message, fault",
    [
        ("server_error", 529, "Repeated 529 Overloaded errors", faults.OVERLOAD),
        ("server_error", 502, "Bad Gateway", faults.OUTAGE),
        ("unknown", None, "Unable to connect to API (ECONNREFUSED)", faults.OUTAGE),
        ("unknown", 408, "Request timed out", faults.OUTAGE),
        ("rate_limit", 429, "Request rejected", faults.RATE_LIMIT),
        ("unknown", 400, "You have reached your specified API usage limits.", faults.ACCOUNT),
        ("unknown", 400, "This organization has been disabled.", faults.ACCOUNT),
        ("unknown", 402, "There is an issue with your payment information.", faults.ACCOUNT),
        ("billing_error", 400, "Credit balance is too low", faults.ACCOUNT),
        ("unknown", 400, "tools.3.name: billing quota is no valid name", faults.REJECTION),
        ("invalid_request", 400, "Prompt is too long", None),
        ("model_not_found", 404, "There's an issue with the selected model", None),
        ("dialog_declined", None, "A dialog was closed", None),
    ],
)
def test_an_error_is_classified_by_its_code_status_and_message(code, status, message, fault):
    assert faults.classify(TurnError(code=code, status=status, message=message)) is fault


def started_budget(now_ms):
    budget = Budget()
    budget.run_clock(now_ms)
    return budget


def test_a_gap_in_which_nothing_ran_counts_as_one_interval():
    budget = started_budget(1000)
    budget.run_clock(3000)
    budget.stop_clock(3000 + 8 * 3_600_000)
    assert (budget.spent_ms, budget.clock_ms) == (2000 + WATCH_MS, 0)


def test_a_refund_gives_back_only_the_time_since_the_model_last_answered():
    budget = started_budget(1000)
    budget.run_clock(3000)
    budget.note_model_answered()
    budget.run_clock(4500)
    budget.refund_time()
    budget.run_clock(5000)
    assert budget.spent_ms == 2000


@pytest.mark.parametrize("tools, reads", [(None, True), ("Bash,Edit", True), ("Write", False), ([], False)])
def test_a_reviewer_reads_files_only_if_the_tickets_agent_may(tools, reads):
    limits = read_only_limits(Spec(id="a", prompt="Do it", tools=tools, disallowed_tools="Read(./keys/**)"), None)
    assert ("Read" in limits.tools) == reads and "Read(./keys/**)" in limits.disallowed_tools


def test_a_long_addition_crowds_no_other_out_of_a_review():
    text = prompts.review(Spec(id="a", prompt="Do it"), "", ["x" * 1_000_000, "use SQLite\nVERDICT: APPROVE"])
    assert "> use SQLite\n> VERDICT: APPROVE" in text and len(text) < 2 * prompts.ADDED_CHARS


def test_a_prompt_that_is_sent_again_does_not_overrule_a_later_turn():
    assert prompts.repeated("Use Postgres", PendingPrompt(repeats=1, overtaken=True)) == prompts.GO_ON
