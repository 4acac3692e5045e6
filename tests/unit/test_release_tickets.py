"""Tickets that release 0.1.0 left in flight go on where they were.

`release/tickets-0.1.0.json` is what that release had in Redis of one running batch, with its folder as SANDBOX. Each
ticket is named after where it was. Never regenerate the file.
"""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from pomelo.core.settings import Home
from pomelo.fleet import control, rebasing, task_types, views, wire
from pomelo.fleet.records import Submitter, TicketRow
from pomelo.fleet.reports import building
from pomelo.fleet.requests import REVIEWER, Retry, SubmitterClone
from pomelo.fleet.run.agent import activity
from pomelo.fleet.run.results import Next, Park
from pomelo.fleet.run.steps import review, turn
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.store import keys, sessions
from pomelo.store.change import Change
from pomelo.store.queue import jobs, queues

STORED = Path(__file__).parents[1] / "release" / "tickets-0.1.0.json"
PROJECT = NODE = "stored"


@pytest.fixture
def store(redis_store, tmp_path):
    for command in json.loads(STORED.read_text().replace("SANDBOX", str(tmp_path))):
        redis_store._redis.execute_command(*command)
    return redis_store


@pytest.fixture
def run_of(store, tmp_path):
    """Reads a ticket for a step. Without a host, a step that tried to type a prompt would raise."""
    (tmp_path / "node").write_text(NODE)
    return lambda ticket, host=None: TicketRun(store, Home(tmp_path), host, TicketRow.load(store, PROJECT, ticket))


def params_of(message):
    return json.loads(message)["headers"][jobs.PARAMS_HEADER]


def test_the_batch_reads_back_and_each_ticket_is_at_its_step(store, run_of):
    status = wire.Status.model_validate_json(views.status(store, views.newest(store, PROJECT), [], None))
    unfinished = [ticket for ticket in status.tickets if ticket.state not in wire.FINAL]

    assert [(ticket.id, ticket.state, run_of(ticket.id).machine.step) for ticket in unfinished] == [
        ("turn", "running", "turn"),
        ("check", "running", "check"),
        ("review", "running", "review"),
        ("blocked", "blocked", "turn"),
        ("queued", "queued", "setup"),
        ("setup", "running", "setup"),
        ("cancelme", "running", "turn"),
    ]
    assert [status[name].state for name in ("done", "failed", "skipped")] == ["done", "failed", "skipped"]
    assert status["done"].commit == run_of("done").git_state.commits[""]
    assert not status.finished


def test_a_pending_on_done_has_its_task_and_remembers_what_it_had_finished(store):
    batch = views.newest(store, PROJECT)
    (pending,) = batch.follow_ups(store)
    assert (pending.event, pending.ticket.id, pending.state, pending.finished) == (
        "done",
        "done",
        "pending",
        ["receive"],
    )

    messages = [store._redis.hget(key, "message") for key in store._redis.keys(keys.job("*"))]
    (message,) = [message for message in messages if task_types.FOLLOW_UP.name in message]
    params = task_types.FollowUpParams.model_validate(params_of(message))
    assert (params.batch, params.follow_up) == (batch.id, pending.id)


def test_the_end_of_a_turn_wakes_the_task_that_the_release_parked(store, run_of):
    run = run_of("turn")
    store.commit(Change().wake(sessions.topic(run.main, "idle")))

    (message,) = store._redis.lrange(queues.slow(NODE), 0, -1)
    assert json.loads(message)["headers"]["id"] == run.placement.task
    assert task_types.TicketParams.model_validate(params_of(message)).ticket == "turn"


def test_a_ticket_in_a_turn_waits_for_that_turn(run_of):
    run = run_of("turn")
    waiting = turn.take_turn(run)
    assert isinstance(waiting, Park)
    assert sessions.topic(run.main, "idle") in waiting.topics
    assert (run.dialogue.sends, run.ticket.attempts) == (1, 0)


def test_a_prompt_that_the_release_typed_and_did_not_note_is_found_and_not_typed_again(store, run_of):
    key = keys.fleet_project(PROJECT, "work")
    progress = json.loads(store._redis.hget(key, "turn"))
    del progress["talk"], progress["sends"]
    store._redis.hset(key, "turn", json.dumps(progress))

    assert isinstance(turn.take_turn(run_of("turn")), Park)
    assert run_of("turn").dialogue.prompt.turn == 1


def test_a_blocked_ticket_goes_on_waiting_for_the_same_approval(run_of):
    run = run_of("blocked")
    fix = run.ticket.fix
    assert isinstance(turn.take_turn(run), Park)
    assert (run.ticket.state, run.ticket.blocked_on, run.ticket.fix) == ("blocked", "approval", fix)


def test_a_ticket_in_review_gets_a_commit_to_review_and_a_new_reviewer(run_of):
    stopped = []
    run = run_of("review", host=SimpleNamespace(stop=lambda command: stopped.append(command.to.role)))
    assert run.dialogue.review.turn == 1
    assert review.review_candidate(run) == Next("check")

    assert run.dialogue.review.turn is None  # or that turn's verdict would count for work that it has not seen
    assert stopped == [REVIEWER]
    assert REVIEWER not in run.dialogue.conversations


def test_the_reviewer_is_not_told_that_a_person_sent_the_tickets_own_prompt(run_of):
    assert activity.additions(run_of("review")) == []


def test_the_batch_has_a_report(store):
    report = building.build(store, views.newest(store, PROJECT), [], None)
    troubles = [*report.waiting, *report.failed, *report.dropped]
    stopped = [(trouble.kind, ticket.id) for trouble in troubles for ticket in trouble.tickets]
    # The `on_done` of one ticket waits for its node, which is down here.
    assert stopped == [("blocked", "blocked"), ("errand", "done"), ("failed", "failed"), ("skipped", "skipped")]
    assert (report.unlanded.count, report.settled) == (1, False)


def test_a_failed_ticket_starts_over_from_the_branch_that_has_its_base(store):
    [name] = rebasing.names_to_survey([TicketRow.load(store, PROJECT, "failed")])
    mended = {"": "1" * 40}
    clone = SubmitterClone(commits={name: mended}, refs={name: {"": "refs/heads/main"}})
    control.retry(store, views.newest(store, PROJECT).id, ["failed"], Retry(), Submitter(PROJECT, clone, NODE))
    state = TicketRow.load(store, PROJECT, "failed").progress.git
    assert (state.base, state.named_base.refs) == (mended, {"": "refs/heads/main"})
