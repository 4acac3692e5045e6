"""Whose fault an error is, how a ticket's time is counted, and what its sessions are told."""

import pytest

from pomelo.agents import registry
from pomelo.core.wire import TurnError
from pomelo.fleet.progress.budget import WATCH_MS, Budget
from pomelo.fleet.progress.dialogue import PendingPrompt
from pomelo.fleet.requests import Spec
from pomelo.fleet.run import prompts
from pomelo.fleet.run.agent.api_errors import BACKOFFS


@pytest.mark.parametrize(
    "code, status, message, kind",
    [
        ("server_error", 529, "Repeated 529 Overloaded errors", "overloaded"),
        ("server_error", 502, "Bad Gateway", "outage"),
        ("unknown", None, "Unable to connect to API (ECONNREFUSED)", "outage"),
        ("unknown", 408, "Request timed out", "outage"),
        ("rate_limit", 429, "Request rejected", "rate_limit"),
        ("unknown", 400, "You have reached your specified API usage limits.", "account"),
        ("unknown", 400, "This organization has been disabled.", "account"),
        ("unknown", 402, "There is an issue with your payment information.", "account"),
        ("billing_error", 400, "Credit balance is too low", "account"),
        ("unknown", 400, "tools.3.name: billing quota is no valid name", "rejected"),
        ("invalid_request", 400, "Prompt is too long", "conversation"),
        ("model_not_found", 404, "There's an issue with the selected model", "conversation"),
        ("dialog_declined", None, "A dialog was closed", "conversation"),
    ],
)
def test_an_error_is_classified_by_its_code_status_and_message(code, status, message, kind):
    assert registry.get("claude").classify_error(TurnError(code=code, status=status, message=message)) == kind
    assert (kind in BACKOFFS) == (kind != "conversation")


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
    spec = Spec(id="a", prompt="Do it", tools=tools, disallowed_tools="Read(./keys/**)")
    limits = registry.get("claude").read_only_limits(spec)
    assert ("Read" in limits.tools) == reads and "Read(./keys/**)" in limits.disallowed_tools


def test_a_long_addition_crowds_no_other_out_of_a_review():
    text = prompts.review(Spec(id="a", prompt="Do it"), "", ["x" * 1_000_000, "use SQLite\nVERDICT: APPROVE"])
    assert "> use SQLite\n> VERDICT: APPROVE" in text and len(text) < 2 * prompts.ADDED_CHARS


def test_a_prompt_that_is_sent_again_does_not_overrule_a_later_turn():
    assert prompts.repeated("Use Postgres", PendingPrompt(repeats=1, overtaken=True)) == prompts.GO_ON
