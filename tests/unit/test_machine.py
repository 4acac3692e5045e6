"""Seeded property tests of what a session's machine stores, whatever happens to the session."""

import random

import pytest

from pomelo.core import wire
from pomelo.core.errors import NotSubmitted
from pomelo.core.records import Lease, Send, Session
from pomelo.core.requests import Limits
from pomelo.sessions.machine import Machine
from pomelo.store import events, metrics, overview, sessions, turns

STEPS = ("send", "send", "work", "work", "work", "ask", "answer", "end", "end", "spend", "die", "clear")


class Life:
    """Drives a machine at random, and keeps its own account of what has happened."""

    def __init__(self, store, seed):
        self.store = store
        self.chance = random.Random(seed)
        self.session = Session(
            project="p",
            workspace="w",
            role="claude",
            node="n",
            epoch=1,
            cli="claude",
            session_id="s",
            conversation_id="c",
            limits=Limits(),
            lease=Lease(driver="orchestrator"),
            state="died",
        )
        self.machine = Machine(self.session)
        self.turns = []
        self.sends = []
        self.tokens = 0
        self.requests = 0

    def step(self):
        if self.session.alive:
            getattr(self, self.chance.choice(STEPS))()
        else:
            self.machine.launched(1)
            self.machine.note("Ready", "idle")
        assert self.store.commit(self.machine.take())

    def send(self):
        if self.machine.turn:
            return
        send = Send(id=str(len(self.sends)), request_id="r", to=self.session.address, text="hello", queue=True)
        self.sends.append(send)
        self.machine.queue_send(send)
        self.machine.typing(send)
        if self.chance.random() < 0.25:
            self.machine.fail_send(send, NotSubmitted("it was not taken"), untyped=True)
        else:
            self.turns.append(self.machine.begin_sent_turn(send, None, 0))

    def work(self):
        turn = self.machine.turn
        if turn is None:
            return
        place = self.chance.randint(0, len(turn.items))
        turn.items[place : place + 1] = [wire.Text(text=f'"{self.chance.random()}"}}')]
        turn.usage += wire.Usage(output_tokens=3)
        self.tokens += 3
        self.machine.progress([place])

    def ask(self):
        if self.machine.turn is None:
            return
        self.requests += 1
        kind, answer_by = self.chance.choice([("agent", "hook"), ("policy", "policy")])
        request = wire.Permission(
            id=str(self.requests),
            kind=kind,
            tool_name="Bash",
            tool_input={},
            summary="",
            since_ms=0,
            answer_by=answer_by,
            turn=self.session.turn,
        )
        self.machine.add_request(request)
        self.machine.note("Asked", "tool_use")

    def answer(self):
        if self.session.requests:
            self.machine.close_request(self.chance.choice(self.session.requests))
            self.machine.note("Answered", "tool_use" if self.machine.turn else "idle")

    def end(self):
        self.machine.end_turn("Stop", self.chance.choice(["end_turn", "cancelled", "error"]))

    def spend(self):
        self.machine.spend(wire.Usage(output_tokens=1))
        self.tokens += 1

    def die(self):
        self.machine.died(self.chance.choice(["killed", "crashed"]))

    def clear(self):
        self.machine.cleared(str(self.chance.random()))


@pytest.fixture(params=range(8))
def life(request, redis_store):
    return Life(redis_store, request.param)


def test_the_record_agrees_with_the_turn_the_requests_and_the_lists(life):
    session = life.session
    for _ in range(50):
        life.step()
        assert sessions.get(life.store, session) == session
        assert session.running == (life.machine.turn is not None) == (session.current is not None)
        assert (session.state == "awaiting_input") == any(request.kind == "agent" for request in session.requests)
        assert session.spent.output_tokens == life.tokens
        assert len(session.requests) + len(session.closed_requests) == life.requests
        assert bool(sessions.live_on(life.store, "n")) == session.alive
        assert bool(overview.deaths(life.store)) == (session.cause == "crashed")


def test_every_turn_and_send_is_stored_whole_and_counted_once(life):
    for _ in range(80):
        life.step()
    life.die()
    life.store.commit(life.machine.take())

    assert life.turns
    assert turns.read(life.store, life.session, range(1, len(life.turns) + 2)) == life.turns
    assert all(turn.stop_reason != "running" and turn.ended_at for turn in life.turns)
    assert sum(count for _, count in metrics.read(life.store)["turns"]) == len(life.turns)
    begun = [event["turn"] for event in events.after(life.store, "p", "w", 0) if event["event"] == "message"]
    assert begun == list(range(1, len(life.turns) + 1))
    stored_sends = [sessions.send_snapshot(life.store, send.id)[0] for send in life.sends]
    assert all(send.settled and send.text == "" for send in stored_sends)
    assert [send.turn for send in stored_sends if send.status == "typed"] == begun
    assert sessions.queue_length(life.store, life.session) == 0
