"""Limits in dollars as people write them, and what tickets and batches have cost on a plain Redis."""

import json
import shlex
from dataclasses import replace

import pytest

from pomelo.core import metering
from pomelo.core import requests as core_requests
from pomelo.core.errors import Invalid
from pomelo.core.prices import Price
from pomelo.core.records import Workspace
from pomelo.core.restrictions import Restrictions
from pomelo.core.settings import Home
from pomelo.fleet import control, endings, requests, spending, views, wire
from pomelo.fleet.intake import submission, ticket_files
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.progress.resumption import Resumption
from pomelo.fleet.records import Batch, Submitter, TicketRow
from pomelo.fleet.run import receipts
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.store.change import Change
from tests.unit.test_release_tickets import PROJECT as OLD_PROJECT
from tests.unit.test_release_tickets import STORED

CLONE = requests.SubmitterClone(commits={"": {"": "0" * 40}}, restrictions=Restrictions(), branch="main")


def submitter(branch="main", **usd_for_a_million):
    prices = {model: Price(input=usd, output=usd) for model, usd in usd_for_a_million.items()}
    return Submitter("p", CLONE.model_copy(update={"prices": prices, "branch": branch}), "node")


def submit(store, caller, *listed, **settings):
    file = ticket_files.read(requests.Source(tickets=[{"prompt": "work", **fields} for fields in listed]))
    return submission.submit(store, file, requests.Settings(**settings), caller, dry_run=False).batch


def retry(store, batch, caller, **fields):
    control.retry(store, batch.id, [], requests.Retry(**fields), caller)
    return Batch.load(store, batch.id)


def spend(batch, row, model, millions):
    """Count one more conversation of the ticket, as its task would, and leave it unsaved."""
    metered = metering.of_request(model, {"output_tokens": millions * 10**6})
    budget = row.progress.budget
    budget.note_usage(f"conversation {len(budget.usage)}", metering.usage_of(metered), metered)
    row.record_usage(budget.total_usage)
    row.record_cost(spending.of_ticket(batch, row))
    return row


def end(store, row, state="failed"):
    change = Change()
    endings.end(change, row, Outcome(state=state), store.now_ms())
    assert store.commit(change)


def status(store, batch):
    return wire.Status.model_validate_json(views.status(store, batch, [], None))


@pytest.mark.parametrize(
    ("text", "usd"),
    {
        "$50": 50,
        " $ 50 ": 50,
        "50$": 50,
        "50 USD": 50,
        "usd50": 50,
        "US$50": 50,
        "$50 USD": 50,
        "50 dollars": 50,
        "＄５０": 50,
        "$1,000": 1000,
        "$1,000.50": 1000.5,
        "1.000,50\N{NO-BREAK SPACE}$": 1000.5,
        "$1.5k": 1500,
        "$0.50": 0.5,
        "$.5": 0.5,
        "0,50 USD": 0.5,
        "$0.125": 0.125,
    }.items(),
)
def test_dollars_are_read_as_people_write_them(text, usd):
    settings = core_requests.parse(requests.Settings, {"budget": text})
    assert (settings.budget, settings.budget_usd) == (None, usd)
    assert core_requests.parse(requests.Options, {"max_cost": text}).max_cost == usd


@pytest.mark.parametrize("left", ["0", "00", "", ",000", ".50", "bash.50", "$0", "$", "$-5", "$5 0", "$nan", "$20M"])
def test_what_a_shell_leaves_of_an_amount_is_refused_with_how_to_quote_it(left):
    with pytest.raises(Invalid, match="single quotes"):
        core_requests.parse(requests.Settings, {"budget": left})


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"budget": "€50"}, "US dollars"),
        ({"budget": "$1.000"}, "two ways"),
        ({"budget": "20M", "budget_usd": 5}, "one budget"),
        ({"budget_usd": True}, "budget_usd: write an amount"),
        ({"budget_usd": float("inf")}, "budget_usd"),
    ],
)
def test_a_doubtful_budget_is_refused(fields, complaint):
    with pytest.raises(Invalid, match=complaint):
        core_requests.parse(requests.Settings, fields)


def test_a_spreadsheet_gives_a_max_cost_and_a_bad_one_names_its_line():
    text = 'ID,Prompt,Max Cost\na,work,"$1,200.50"\nb,work,2\nc,work,\n'
    file = ticket_files.read(requests.Source(text=text, name="tickets.csv"))
    assert [spec.max_cost for spec in file.specs] == [1200.5, 2, None]
    with pytest.raises(Invalid, match=r"tickets.csv:5: max_cost.*'cheap'"):
        ticket_files.read(requests.Source(text=text + "d,work,cheap\n", name="tickets.csv"))


def test_a_budget_counts_what_is_unsaved_and_its_fix_gives_as_much_again(redis_store):
    batch = submit(redis_store, submitter(ours=1), {"id": "a"}, {"id": "b"}, budget="$5")
    end(redis_store, spend(batch, TicketRow.load(redis_store, "p", "a"), "ours", 3))
    row = spend(batch, TicketRow.load(redis_store, "p", "b"), "ours", 1)
    assert spending.over_limit(redis_store, batch, row) is None
    outcome = spending.over_limit(redis_store, batch, spend(batch, row, "ours", 1))
    assert (outcome.cause, shlex.split(outcome.fix)[-1]) == ("budget", "$10.00")

    end(redis_store, row)
    with pytest.raises(Invalid, match=r"above the \$5.00 that it has used"):
        retry(redis_store, batch, submitter(ours=1))
    in_tokens = retry(redis_store, batch, submitter(ours=1), budget="9M")
    assert (in_tokens.budget, in_tokens.budget_usd) == (9_000_000, None)
    assert [found.cost_usd for found in status(redis_store, batch).tickets] == [3, 2]


def test_a_retry_renews_max_cost_and_the_cost_counts_on(redis_store):
    batch = submit(redis_store, submitter(ours=1), {"id": "a", "max_cost": "$2"})
    row = spend(batch, TicketRow.load(redis_store, "p", "a"), "ours", 2)
    assert spending.over_limit(redis_store, batch, row).reason == "it has spent its budget of $2.00"
    end(redis_store, row)
    retry(redis_store, batch, submitter(ours=1))
    row = spend(batch, TicketRow.load(redis_store, "p", "a"), "ours", 1)
    assert spending.over_limit(redis_store, batch, row) is None
    assert (row.ticket.cost_usd, row.ticket.max_cost) == (3, 2)
    assert spending.over_limit(redis_store, batch, spend(batch, row, "ours", 1))


def test_a_ticket_that_the_queue_sends_back_keeps_what_it_has_spent_of_max_cost(redis_store):
    batch = submit(redis_store, submitter(ours=1), {"id": "a", "max_cost": 2})
    row = spend(batch, TicketRow.load(redis_store, "p", "a"), "ours", 1)
    row.resume(batch.id, Resumption(text="mend it", work={}, start={}), {}, renews_tokens=False)
    assert spending.over_limit(redis_store, batch, spend(batch, row, "ours", 1))


def test_a_receipt_gives_a_batch_back_the_cost_that_redis_has_lost(redis_store, tmp_path):
    batch = submit(redis_store, submitter(ours=1), {"id": "a"})
    (tmp_path / "node").write_text("node")
    (tmp_path / "tickets").mkdir()

    def read():
        run = TicketRun(redis_store, Home(tmp_path), None, TicketRow.load(redis_store, "p", "a"))
        run.use_workspace(Workspace(project="p", name="pom/a", node="node", root="/"))
        return run

    lost = read()
    spend(batch, lost.row, "ours", 3)
    receipts.write(lost, Outcome(state="done"))
    again = read()
    end(redis_store, again.row, receipts.restore(again).state)
    found = status(redis_store, batch)
    assert (found.cost_usd, found["a"].cost_usd, found.usage_by_model["ours"].cost_usd) == (3, 3, 3)


@pytest.mark.parametrize(("fields", "settings"), [({"max_cost": 100}, {}), ({}, {"budget": "$100"})])
@pytest.mark.parametrize("model", ["other", None])
def test_a_limit_in_dollars_stops_at_a_model_with_no_price(redis_store, fields, settings, model):
    batch = submit(redis_store, submitter(ours=1), {"id": "a", **fields}, **settings)
    row = spend(batch, TicketRow.load(redis_store, "p", "a"), "ours", 1)
    outcome = spending.over_limit(redis_store, batch, spend(batch, row, model, 1))
    assert outcome.cause == "price" and f"`{model or 'unknown'}: {{input: N, output: N}}`" in outcome.reason
    assert (row.ticket.cost_usd, row.ticket.priced_usd, row.ticket.unpriced_tokens) == (None, 1, 10**6)


def test_a_later_call_adds_the_prices_that_a_batch_lacks_and_changes_none(redis_store):
    batch = submit(redis_store, submitter(ours=1), {"id": "a"})
    row = TicketRow.load(redis_store, "p", "a")
    for model in ("ours", "other", "claude-haiku-4-5"):
        spend(batch, row, model, 1)
    end(redis_store, row, "done")

    assert list(retry(redis_store, batch, submitter("pom/a", other=0)).prices) == ["ours"]
    assert status(redis_store, batch).cost_usd is None
    later = submitter(**{"ours": 0, "claude-haiku-4-5": 0, "other": 7})
    batch = retry(redis_store, batch, later)
    spending.reprice(redis_store, batch)
    found = status(redis_store, batch)
    assert (found.cost_usd, found["a"].cost_usd, found["a"].unpriced_tokens) == (1 + 7 + 5, 13, None)
    notices = spending.notices(redis_store, batch, requests.Settings(), later.clone)
    assert "for ours, claude-haiku-4-5 is not used" in notices[-1]


def test_a_budget_of_a_few_tokens_is_pointed_out(redis_store):
    batch = submit(redis_store, submitter(), {"id": "a"})
    [notice] = spending.notices(redis_store, batch, requests.Settings(budget="5"), CLONE)
    assert notice.startswith("the budget is 5 tokens, not dollars")
    assert spending.notices(redis_store, batch, requests.Settings(budget="5k"), CLONE) == []


def test_tokens_of_the_first_release_have_no_price_and_a_new_budget_counts_from_now_on(redis_store, tmp_path):
    for command in json.loads(STORED.read_text().replace("SANDBOX", str(tmp_path))):
        redis_store._redis.execute_command(*command)
    batch = views.newest(redis_store, OLD_PROJECT)
    before = status(redis_store, batch)
    assert before.tokens and (before.cost_usd, before.unpriced_tokens) == (None, before.tokens)
    assert before["failed"].usage.output_tokens and before["failed"].cost_usd is None

    caller = replace(submitter(), project=OLD_PROJECT)
    batch = retry(redis_store, batch, caller, budget="$8", only="failed")
    [notice] = spending.notices(redis_store, batch, requests.Settings(budget="$8"), CLONE)
    assert f"leaves out {before.tokens:,} earlier tokens" in notice
    row = spend(batch, TicketRow.load(redis_store, OLD_PROJECT, "failed"), "claude-haiku-4-5", 1)
    assert spending.over_limit(redis_store, batch, row) is None
    assert spending.over_limit(redis_store, batch, spend(batch, row, "claude-haiku-4-5", 1)).cause == "budget"
    end(redis_store, row)
    after = status(redis_store, batch)
    assert (after.cost_usd, after.priced_usd, after["failed"].cost_usd) == (None, 10, None)
