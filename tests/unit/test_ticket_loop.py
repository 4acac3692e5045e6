"""The loop of a ticket, when dealing with a step's error raises an error too."""

import threading

import pytest

from pomelo.core.settings import Home
from pomelo.fleet.run import conditions, loop
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.task_types import TicketParams
from tests.unit.test_dispatcher import OWN_NODE, PROJECT, Fleet

MOST_CALLS = 100


class Spinning(BaseException):
    """Ends a loop that would catch any Exception."""


class IdleHost:
    def stop_workspace(self, *_):
        pass


@pytest.fixture
def fleet(redis_url, monkeypatch):
    """A fleet with one running ticket. Each of its steps fails, and so does the recovery from that."""
    calls = []

    def broken(_run):
        calls.append(None)
        if len(calls) > MOST_CALLS:
            raise Spinning
        raise OSError("the disk cannot be read")

    monkeypatch.setattr(conditions, "require", broken)
    fleet = Fleet(redis_url, **{OWN_NODE: 1})
    fleet.submit([{"id": "a"}])
    fleet.dispatch()
    return fleet


def advance(fleet, folder):
    home = Home(folder)
    (folder / "node").write_text(OWN_NODE)
    task = fleet.row("a").progress.placement.task
    params = TicketParams(project=PROJECT, ticket="a")
    return loop.advance(fleet.store, home, IdleHost(), task, params, threading.Event())


def test_a_ticket_whose_recovery_always_raises_fails_with_the_error(fleet, tmp_path):
    assert advance(fleet, tmp_path) == "failed"
    assert "the disk cannot be read" in fleet.row("a").ticket.reason


def test_a_ticket_whose_failure_cannot_be_saved_keeps_its_task_and_waits(fleet, tmp_path, monkeypatch):
    def refuse(_run):
        raise ValueError("it cannot be saved")

    monkeypatch.setattr(TicketRun, "save", refuse)
    parking = advance(fleet, tmp_path)
    assert parking.deadline_ms == fleet.store.now_ms() + loop.STUCK_RETRY_MS
    assert parking.topics == [fleet.row("a").topic]
    assert fleet.states() == {"a": "running"}
