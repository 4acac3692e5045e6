"""Properties of a ticket's state machine.

The loop, the steps from `turn` to `commit`, the sending, the receipts and Redis are real. A seeded `World` stands in
for the host, the agent, git and the check, and interrupts the steps wherever they call it.
"""

import random
import threading
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home
from pomelo.core.wire import TurnError
from pomelo.fleet import wire
from pomelo.fleet.progress import TicketProgress
from pomelo.fleet.progress.machine import TRANSITIONS, Machine, Outcome
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.requests import REVIEWER, Spec
from pomelo.fleet.run import checkpoints, conditions, loop
from pomelo.fleet.run.agent import activity, asking, starting, watching
from pomelo.fleet.run.commits import candidates, capturing, hooks, publishing
from pomelo.fleet.run.results import Conclude, End, HandBack, InfraFailure, Next, Park, Repeat, rework
from pomelo.fleet.run.steps import check, finish, review, setup
from pomelo.fleet.task_types import TicketParams
from pomelo.runner.kept import Finished
from pomelo.store import sessions, tickets
from pomelo.store.change import Change

MOST_SAVES = 300  # a ticket that needs more does not end
INFRASTRUCTURE = ("crash", "error", "park", "repeat", "death", "hand back", "failover")
PEOPLE = ("cancel", "extra turn", "late edit", "moved branch")
OWN_FAULTS = ("turn error", "flaw", "red check", "objection")
HARMLESS = ("no verdict", "ignored file")


class Crash(BaseException):
    """The worker dies."""


class World:
    """All that one ticket meets. Each of the `events` happens with the probability `chance` wherever it can."""

    def __init__(self, store, home, seed, events, chance, **spec):
        self.store = store
        self.home = home
        self.random = random.Random(seed)
        self.events = events
        self.chance = chance
        self.spec = Spec(id=f"t{seed}", prompt="Do it", **spec)
        self.files = 0  # a new number for each state of the agent's files
        self.turns = 0
        self.sends = {}
        self.typed = []  # the turns of the agent that the host typed
        self.own_faults = 0
        self.candidate_at_send = None
        self.under_review = None
        self.checked = []
        self.approved = []
        self.branch = None
        self.history = []  # the ticket after each commit

    def happens(self, event):
        happened = event in self.events and self.random.random() < self.chance
        if happened and event in OWN_FAULTS:
            self.own_faults += 1
        return happened

    # The queue

    def read(self):
        return TicketRow.find(self.store, "project", self.spec.id)

    def commit(self, change):
        committed = self.store.commit(change)
        self.history.append(self.read())
        assert len(self.history) < MOST_SAVES
        return committed

    def now_ms(self):
        return 1_000_000 * len(self.history)  # every delay is over after one save

    def __getattr__(self, name):
        return getattr(self.store, name)  # the world is also the ticket's store

    def submit(self):
        ticket = wire.Ticket(id=self.spec.id, workspace=f"pom/{self.spec.id}", batch="batch")
        progress = TicketProgress.initial_json({"": "base"}, 0, 0, own_branch=True, only_on=None)
        stored = tickets.StoredTicket(self.spec.id, self.spec.model_dump_json(), ticket.model_dump_json(), progress, 0)
        batch = Batch(id="batch", project="project", submitter_node=self.home.node, root="/project", created_ms=0)
        change = batch.put(Change())
        tickets.add(change, "project", [stored])
        self.commit(change)

    def dispatch(self):
        """Give the ticket a task unless it has one, now and then on another node. Return that task."""
        row = self.read()
        if not row.progress.machine.outcome and self.happens("failover"):
            row.progress.placement.lose_worktree()
            row.progress.rewind(lost_calls=None)
        row.assign(self.home.node, row.progress.placement.task or f"task {len(self.history)}", self.now_ms())
        self.commit(row.put(Change()))
        return row.progress.placement.task

    def cancel(self):
        row = self.read()
        row.progress.machine.stop(Outcome(state="cancelled"))
        self.commit(row.put(Change()))

    def run_to_the_end(self):
        self.submit()
        host = Mock(send_prompt=self.send_prompt)
        params = TicketParams(project="project", ticket=self.spec.id)
        while not self.history[-1].ended:
            try:
                parking = loop.advance(self, self.home, host, self.dispatch(), params, threading.Event())
            except Crash:
                continue
            if isinstance(parking, loop.Parking):
                self.commit(parking.change)
        return self.history[-1]

    # What the steps call

    def maybe_raise(self):
        if self.happens("cancel"):
            self.cancel()
        if self.happens("crash"):
            raise Crash
        if self.happens("error"):
            raise PomeloError("git failed")

    def interruption(self):
        self.maybe_raise()
        results = {
            "park": Park(),
            "repeat": Repeat(),
            "death": InfraFailure("it died"),
            "hand back": HandBack("login", "it is not logged in"),
        }
        for event, result in results.items():
            if self.happens(event):
                return result
        return None

    def set_up(self, run):
        interruption = self.interruption()
        if interruption:
            return interruption
        run.placement.finish_setup()
        return Next(run.machine.after_setup)

    def send_prompt(self, to, text, send_id, keyed):
        """Unlike the real host, this one would type a send twice."""
        if to.role == REVIEWER:
            self.under_review = self.candidate_at_send
        else:
            self.turns += 1
            self.files += 1
            self.typed.append(self.turns)
        self.sends[send_id] = SimpleNamespace(status="typed", error=None, turn=self.turns)
        self.maybe_raise()
        return self.sends[send_id]

    def ask(self, run, question):
        is_agent = question.to == run.main
        if question.prompt.turn is None:
            self.candidate_at_send = run.git_state.candidate
            assert asking._send(run, question) is None
        error = None
        if is_agent and self.happens("turn error"):
            error = TurnError(code="invalid_request", message="Prompt is too long")
        turn = SimpleNamespace(turn=self.turns, error=error)
        return self.interruption() or asking.AskedTurn(SimpleNamespace(grants={}), turn)

    def settle(self, run, stop_sessions):
        if self.happens("extra turn"):
            self.turns += 1
            self.files += 1
        if self.turns != run.dialogue.prompt.turn:
            return Next("turn")
        if self.happens("late edit"):
            self.files += 1
        return self.interruption()

    def snapshot(self):
        return {"": f"commit {self.files}"}

    def propose(self, run):
        self.maybe_raise()
        if self.happens("flaw"):
            return rework("Finish the rebase", "a rebase is unfinished")
        run.git_state.propose(self.snapshot())
        return {"": None}

    def run_check(self, run, command):
        self.maybe_raise()
        if self.happens("red check"):
            return Finished(1, False, "")
        self.checked.append(run.git_state.candidate)
        return Finished(0, False, "")

    def verdict(self, run, reply):
        if self.happens("no verdict"):
            return "Looks fine"
        if self.happens("objection"):
            return "VERDICT: CHANGES"
        self.approved.append(self.under_review)
        return "VERDICT: APPROVE"

    def tips_to_replace(self, run, commits):
        if self.happens("moved branch"):
            self.files += 1  # by the merge that follows
            return Next("check")
        return {"": self.branch}

    def move_branches(self, run, tips, commits):
        self.branch = commits

    def save_unfinished(self, run):
        self.maybe_raise()
        return Conclude(run.machine.outcome)

    def close(self, run):
        self.maybe_raise()
        return End(run.machine.outcome)

    def stand_in(self, patch):
        for step, function in {"setup": self.set_up, "save": self.save_unfinished, "close": self.close}.items():
            patch.setitem(loop.STEPS, step, function)
        patch.setattr(asking, "ask", self.ask)
        patch.setattr(sessions, "send_snapshot", lambda store, send_id: (self.sends.get(send_id), None))
        patch.setattr(activity, "closing_words", lambda run, turn: f"The words of turn {turn}")
        patch.setattr(review, "_compose", lambda run: "Review this")
        patch.setattr(watching, "settle", self.settle)
        patch.setattr(candidates, "propose", self.propose)
        patch.setattr(candidates, "is_current", lambda run, _: run.git_state.candidate == self.snapshot())
        patch.setattr(capturing, "capture", lambda run: {"": None})
        patch.setattr(capturing, "changes_anything", lambda _: True)
        patch.setattr(capturing, "ignored_among", lambda *_: ["notes"] if self.happens("ignored file") else [])
        patch.setattr(check, "_check_candidate", self.run_check)
        patch.setattr(review, "_read_text", self.verdict)
        patch.setattr(publishing, "tips_to_replace", self.tips_to_replace)
        patch.setattr(publishing, "move_branches", self.move_branches)
        patch.setattr(hooks, "post_commit", lambda *_: self.maybe_raise())
        patch.setattr(finish, "save_the_rest", lambda run, captures, outcome: outcome)
        for module, name in [
            (activity, "written_files"),
            (asking, "_await_other_turn"),
            (capturing, "remember_agent_commits"),
            (checkpoints, "take"),
            (conditions, "require"),
            (finish, "record_result"),
            (publishing, "repair"),
            (publishing, "send"),
            (setup, "adopt_worktrees"),
            (starting, "start"),
            (starting, "stop"),
        ]:
            patch.setattr(module, name, lambda *_: None)


@pytest.fixture
def play(redis_store, tmp_path):
    """Run one ticket to its end, and return its world and its last row."""
    (tmp_path / "node").write_text("node")
    home = Home(tmp_path)

    def play(seed, events, chance, **spec):
        world = World(redis_store, home, seed, events, chance, **spec)
        with pytest.MonkeyPatch.context() as patch:
            world.stand_in(patch)
            return world, world.run_to_the_end()

    return play


def transitions_of(world):
    machines = [row.progress.machine for row in world.history]
    return [(old, new) for old, new in pairwise(machines) if old.step != new.step]


def is_declared(old, new):
    ways = TRANSITIONS[old.step]
    if new.step == "setup":
        return new.after_setup == ways.after_failover
    if new.step in ways.next:
        return True
    if new.outcome and new.step == ways.when_stopped:
        return True
    from_receipt = new.step == "close" and new.outcome.state == "done"
    given_up = new.step == "ended" and old.outcome is not None
    return from_receipt or given_up


def test_whatever_happens_a_ticket_keeps_to_the_table_and_its_attempts_and_is_done_only_with_judged_work(play):
    everything = INFRASTRUCTURE + PEOPLE + OWN_FAULTS + HARMLESS
    states = set()
    taken = set()
    for seed in range(60):
        choose = random.Random(seed)
        events = choose.sample(everything, 8)
        spec = {"check": choose.choice([None, "make"]), "review": choose.choice([None, True])}
        world, row = play(seed, events, 0.15, attempts=choose.randint(1, 3), **spec)

        for old, new in transitions_of(world):
            assert is_declared(old, new), (seed, old, new)
            taken.add((old.step, new.step))
        assert row.progress.machine.step == "ended", seed
        assert row.ticket.attempts <= min(world.spec.attempts, 1 + world.own_faults), seed
        if row.ticket.state == "done":
            result = row.progress.git.commits
            assert result == world.branch == world.snapshot(), seed
            assert result in world.checked or not spec["check"], seed
            assert result in world.approved or not spec["review"], seed
        states.add(row.ticket.state)

    assert states == {"done", "failed", "cancelled"}
    declared = {(step, target) for step, ways in TRANSITIONS.items() for target in ways.next if target != step}
    of_landing = {("close", "land"), ("land", "setup"), ("land", "ended"), ("ended", "land")}  # tests/fleet takes them
    of_merging = {("setup", "merge"), ("merge", "turn"), ("turn", "merge")}  # and these
    of_others = {("review", "check"), ("ended", "setup")}  # a ticket of 0.1.0, and a retry
    assert declared - taken == {*of_others, *of_landing, *of_merging}


def test_what_is_not_the_tickets_fault_spends_no_attempt_and_does_not_fail_it(play):
    events = ("crash", "park", "repeat", "hand back", "failover", "extra turn", "moved branch", "ignored file")
    for seed in range(12):
        _, row = play(seed, events, 0.1, check="make", review=True, attempts=1)
        assert (row.ticket.state, row.ticket.attempts) == ("done", 1), seed


def test_no_crash_or_repeat_types_a_prompt_twice(play):
    for seed in range(12):
        world, row = play(seed, ("crash", "park", "repeat", "hand back", "red check"), 0.25, check="make")
        assert world.typed == row.progress.dialogue.own_turns, seed
        assert len(world.typed) == row.ticket.attempts, seed


@pytest.mark.parametrize(
    "event, attempts, reason",
    [
        ("error", 0, "git failed; its work could not be committed, and stays in its worktree"),
        ("death", 0, "it died"),
        ("turn error", 2, "its turn ended in an error: Prompt is too long"),
        ("flaw", 2, "a rebase is unfinished"),
        ("red check", 2, "its check exited with 1"),
        ("objection", 2, "its reviewer asks for changes"),
        ("no verdict", 1, "its reviewer gave no verdict"),
        ("late edit", 1, "something goes on changing its files after they were checked"),
    ],
)
def test_a_trouble_that_never_passes_fails_the_ticket(play, event, attempts, reason):
    world, row = play(0, [event], 1, check="make", review=True, attempts=2)
    assert (row.ticket.state, row.ticket.attempts, row.ticket.reason) == ("failed", attempts, reason)
    assert world.branch is None


def test_a_retry_starts_at_the_declared_step_with_all_its_attempts(play):
    _, row = play(0, ["red check"], 1, check="make")
    row.start_over("batch", tips={})
    assert row.progress.machine.step == "setup" and "setup" in TRANSITIONS["ended"].next
    assert row.ticket.attempts == 0 and not row.progress.git.candidate


def test_a_transition_that_is_not_declared_is_refused():
    with pytest.raises(ValueError, match="from the step turn to close"):
        Machine(step="turn").go_to("close")


def test_every_step_on_a_node_has_its_code():
    assert {*loop.STEPS, "land", "ended"} == set(TRANSITIONS)
