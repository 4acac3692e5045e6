"""The parameters of tasks: what release 33a9e91 queued, and what a task keeps when it parks."""

import pytest

from pomelo.core.errors import Invalid
from pomelo.core.records import Address
from pomelo.core.settings import Home
from pomelo.fleet import task_types as fleet
from pomelo.scenarios import task_types as scenarios
from pomelo.sessions import task_types as sessions
from pomelo.sessions import waiting
from pomelo.store.change import Change
from pomelo.store.queue import queues
from pomelo.store.queue.jobs import Job
from pomelo.tasks import base

TO = {"project": "p", "workspace": "work", "role": "claude"}
ORDER = {"to": TO, "caller": None, "request_id": "request-1"}
WORKSPACE = {"project": "p", "name": "work", "node": "n", "root": "/p", "epoch": 2, "status": "ready"}
SEND = {"id": "s", "request_id": "request-1", "to": TO, "text": "hello", "queue": True, "status": "new"}
WAIT = {"to": TO, "until": "turn-end", "turn": 3, "timeout": 60.0, "deadline_ms": 1234}
START = {**ORDER, "workspace": WORKSPACE, "limits": {"model": "m"}, "cli": "claude", "fresh": True, "prompt": "go"}
ANSWER = {"handle": "work/claude", "request": "r", "deny": True, "request_id": "request-1"}

# With the names under which that release stored them. Never change these.
QUEUED = [
    (sessions.START, {"order": {**START, "vault": "v", "inline": {"mcp_config": None}}}),
    (sessions.SEND, {"order": SEND, "detach": False, "timeout": None}),
    (sessions.SEND, {"order": SEND, "detach": False, "timeout": 5.0, "deadline_ms": 99}),
    (sessions.WAIT, {"wait": WAIT}),
    (sessions.ASK, {"order": SEND, "detach": False, "timeout": 5.0}),
    (sessions.ASK, {"order": SEND, "detach": False, "timeout": 5.0, "wait": WAIT}),
    (sessions.INTERRUPT, {"order": {**ORDER, "take": True, "as_person": False}}),
    (sessions.STOP, {"order": {"to": TO, "request_id": "request-1"}}),
    (sessions.RELEASE, {"order": ORDER}),
    (sessions.ANSWER, {"order": {**ORDER, "answer": ANSWER}}),
    (sessions.FETCH_RESULT, {"path": "/file", "parcel": "x"}),
    (sessions.CREATE_WORKSPACE, {"workspace": WORKSPACE, "base": None, "vault": "v"}),
    (sessions.DELETE_WORKSPACE, {"workspace": WORKSPACE, "force": True, "vault": None}),
    (fleet.TICKET, {"project": "p", "ticket": "t"}),
    (fleet.CLEAR, {"project": "p", "workspace": "work"}),
    (fleet.DIFF, {"project": "p", "ticket": "t", "parcel": "x"}),
    (fleet.FOLLOW_UP, {"batch": "b", "errand": "e"}),
    (fleet.GC_FILES, {"histories": ["h"], "commits": ["c"], "cutoff_ms": 5, "root": "/p"}),
    (scenarios.OVERSEE, {"batch": "b"}),
    (scenarios.RUN, {"batch": "b", "index": 0}),
    (scenarios.DELIVER, {"batch": "b", "index": 1}),
    (scenarios.FETCH_ARTIFACTS, {"batch": "b", "index": 1, "loan": "x"}),
]


def only(found, wanted):
    """The parts of `found` that `wanted` has too."""
    if not isinstance(wanted, dict):
        return found
    return {name: only(found[name], value) for name, value in wanted.items()}


@pytest.mark.parametrize(("task_type", "stored"), QUEUED, ids=[task_type.name for task_type, _ in QUEUED])
def test_parameters_that_the_first_release_queued_load_and_are_stored_again_unchanged(task_type, stored):
    params = task_type.params.model_validate({**stored, "parked": True, "first_run_at": 1.5})
    assert only(task_type.job(params, queues.SHARED, "").params, stored) == stored


@pytest.fixture
def deliver(tmp_path, redis_store):
    worker = base.Worker(Home(tmp_path), "worker@n", redis_store)
    return lambda job: base.Run(worker, job)


def test_a_signature_is_resolved_once_and_keeps_what_it_changed_before_it_parked(deliver):
    resolved = []

    def resolve(run):
        resolved.append(run.id)
        return sessions.WaitParams(wait=waiting.Condition(to=Address(**TO)))

    def work(run, params):
        if not run.has_parked:
            params.wait.turn = 7
            run.park(Change(), [])
        return params.wait.turn

    task = base.Implementation(sessions.WAIT, work, resolve=resolve)
    job = Job(sessions.WAIT.name, queues.SHARED, "", {"args": ["work/claude"], "kwargs": {}})
    with pytest.raises(base._Suspend):
        task.run(deliver(job))
    assert task.run(deliver(job)) == 7
    assert resolved == [job.id]
    assert job.params["args"] == ["work/claude"]


def test_a_signature_with_only_its_arguments_has_nothing_to_withdraw_or_clean_up(deliver):
    def fail(run, params=None):
        raise Invalid("called")

    task = base.Implementation(sessions.SEND, fail, revoked=fail, withdraw=fail, resolve=fail)
    job = Job(sessions.SEND.name, queues.SHARED, "", {"args": ["work/claude", "hello"], "kwargs": {}})
    assert task.try_to_withdraw(deliver(job)) is False
    task.clean_up_revoked(deliver(job))
    job.params["order"] = SEND
    with pytest.raises(Invalid, match="called"):
        task.try_to_withdraw(deliver(job))
