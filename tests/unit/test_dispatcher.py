"""The dispatcher on a plain Redis. The tests stand in for the nodes and for the tickets' tasks."""

import random
from collections import Counter

import pytest
import redis

from pomelo.core.records import Node
from pomelo.core.wire import Usage
from pomelo.fleet import control, endings, gc, requests, views, wire
from pomelo.fleet.intake import submission, ticket_files
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import Batch, Submitter, TicketRow
from pomelo.fleet.schedule import dispatch, pauses
from pomelo.store import batches, nodes, scheduling, tickets, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import jobs

PROJECT = "p"
OWN_NODE = "own"
BASE = "0" * 40
SUBMITTER = Submitter(PROJECT, requests.SubmitterClone(commits={"": {"": BASE}}), OWN_NODE)
LONG_AGO_MS = 1
HOUR_MS = 3_600_000
SEEDS = range(10)


class StoreWithClock(Store):
    """Pauses and postponements go by this clock. Heartbeats go by Redis's own."""

    clock_ms = 1_000_000

    def now_ms(self):
        return self.clock_ms


class Fleet:
    """A project on some nodes, with what a person, a node or a ticket's task can do to it."""

    def __init__(self, url, **capacities):
        self.store = StoreWithClock(url)
        self.capacities = capacities
        self.lost = set()
        self.store.commit(nodes.beat(self._node(OWN_NODE), LONG_AGO_MS, []))  # the cluster has long been up
        for name in capacities:
            workspaces.register_project(self.store, PROJECT, name, "/", "none")
            self.revive(name)

    def _node(self, name):
        return Node(name=name, version="", offered=True, capacity=self.capacities[name], sessions=0)

    def _beat(self, name, time_ms):
        self.store.commit(nodes.beat(self._node(name), time_ms, [str(time_ms)]))

    def revive(self, name):
        self.lost.discard(name)
        self._beat(name, Store.now_ms(self.store) + HOUR_MS)  # so that it is alive however long a test takes

    def lose(self, name):
        self.lost.add(name)
        self._beat(name, LONG_AGO_MS)

    def rows(self):
        ids = sorted(tickets.all_ids(self.store, PROJECT))
        return {row.id: row for row in TicketRow.many(self.store, PROJECT, ids)}

    def row(self, ticket_id):
        return TicketRow.load(self.store, PROJECT, ticket_id)

    def states(self):
        return {row.id: row.ticket.state for row in self.rows().values()}

    def running(self):
        return [ticket_id for ticket_id, state in self.states().items() if state == "running"]

    def round(self):
        """Run one round, and return whether another should follow at once."""
        with scheduling.queue_lock(self.store) as lock:
            this_round = dispatch.DispatchRound(lock, OWN_NODE)
            this_round.run()
        return this_round.has_more

    def dispatch(self):
        while self.round():
            pass

    def submit(self, listed, **settings):
        source = requests.Source(tickets=[{"prompt": "work", **fields} for fields in listed])
        file = ticket_files.read(source)
        return submission.submit(self.store, file, requests.Settings(**settings), SUBMITTER, dry_run=False).batch

    def retry(self, batch, named=(), **fields):
        return control.retry(self.store, batch.id, list(named), requests.Retry(**fields), SUBMITTER)

    def finish(self, ticket_id, state="done", tokens=0):
        """End a ticket as its task would. One that was stopped ends as it was told to."""
        row = self.row(ticket_id)
        workspace, change = workspaces.snapshot(self.store, PROJECT, row.ticket.workspace)
        workspaces.put(change, workspace.model_copy(update={"status": "deleted"}))
        jobs.drop(change, row.progress.placement.task)
        row.record_usage(row.ticket.usage + Usage(input_tokens=tokens))
        endings.end(change, row, row.progress.machine.outcome or Outcome(state=state), self.store.now_ms())
        assert self.store.commit(change)

    def block(self, ticket_id):
        row = self.row(ticket_id)
        row.show_blocked("approval", "it asks", "answer it")
        row.progress.placement.free_slot()
        assert self.store.commit(row.put(Change()))

    def pin(self, ticket_id):
        row = self.row(ticket_id)
        row.progress.placement.pin_to_node()
        assert self.store.commit(row.put(Change()))

    def hand_back(self, ticket_id, pause_model=False):
        """Pause the ticket's node or its model, and queue the ticket again."""
        row = self.row(ticket_id)
        batch = Batch.load(self.store, row.ticket.batch)
        name = pauses.of_model(batch) if pause_model else pauses.of_node(batch, row.ticket.node)
        change = jobs.drop(Change(), row.progress.placement.task)
        pauses.impose(self.store, change, name, "it fails", self.store.now_ms(), longest_s=4)
        row.show_blocked("agent", "it fails", "mend it")
        row.release(self.store.now_ms())
        assert self.store.commit(row.put(row.enqueue(change)))

    def lift_pauses(self):
        self.store.commit(pauses.lift(Change(), list(pauses.every(self.store))))

    def status(self, batch):
        return wire.Status.model_validate_json(views.status(self.store, batch, [], None))


@pytest.fixture
def fleet(redis_url):
    return Fleet(redis_url, own=1)


def test_tickets_start_by_priority_and_then_in_the_order_of_their_file(fleet):
    fleet.submit([{"id": "low", "priority": -1}, {"id": "z"}, {"id": "a"}, {"id": "high", "priority": 5}])
    started = []
    for _ in range(4):
        fleet.dispatch()
        started += fleet.running()
        fleet.finish(started[-1])
    assert started == ["high", "z", "a", "low"]


def test_batches_of_equal_priority_share_the_slots(redis_url):
    fleet = Fleet(redis_url, own=4)
    fleet.submit([{"id": f"a{number}"} for number in range(4)])
    fleet.submit([{"id": f"b{number}"} for number in range(4)])
    fleet.dispatch()
    assert fleet.running() == ["a0", "a1", "b0", "b1"]


def test_a_blocked_ticket_frees_its_slot(fleet):
    fleet.submit([{"id": "a"}, {"id": "b"}])
    fleet.dispatch()
    fleet.block("a")
    fleet.dispatch()
    assert fleet.states() == {"a": "blocked", "b": "running"}


def test_a_retry_of_a_failed_ticket_takes_those_that_were_skipped_for_it(fleet):
    batch = fleet.submit([{"id": "a"}, {"id": "b", "after": "a"}, {"id": "c", "after": "b"}])
    fleet.dispatch()
    fleet.finish("a", "failed")
    fleet.dispatch()
    reasons = [ticket.reason for ticket in fleet.status(batch).tickets[1:]]
    assert reasons == ["it follows a, which failed", "it follows b, which was skipped"]
    assert fleet.status(batch).outcome == "failed"

    fleet.retry(batch, ["a"])
    fleet.dispatch()
    assert fleet.states() == {"a": "running", "b": "queued", "c": "queued"}


def test_a_blocked_ticket_that_gets_done_during_a_retry_does_not_start_over(fleet, monkeypatch):
    batch = fleet.submit([{"id": "a"}])
    fleet.dispatch()
    fleet.block("a")
    listed = control.retryable(fleet.store, batch)
    fleet.finish("a")
    monkeypatch.setattr(control, "retryable", lambda store, batch: listed)
    assert fleet.retry(batch) == ["nothing had failed or was blocked"]
    assert fleet.states() == {"a": "done"}


def test_a_ticket_that_is_retried_without_the_failed_one_before_it_is_skipped_again(fleet):
    batch = fleet.submit([{"id": "a"}, {"id": "b", "after": "a"}])
    fleet.dispatch()
    fleet.finish("a", "failed")
    fleet.dispatch()
    fleet.retry(batch, ["b"])
    assert fleet.states() == {"a": "failed", "b": "queued"}
    fleet.dispatch()
    assert fleet.states() == {"a": "failed", "b": "skipped"}


def test_one_ticket_tries_a_node_whose_pause_has_run_out(redis_url):
    fleet = Fleet(redis_url, own=2)
    fleet.submit([{"id": "a"}, {"id": "b"}])
    fleet.dispatch()
    fleet.hand_back("a")
    fleet.hand_back("b")
    fleet.dispatch()
    assert tickets.placed_on(fleet.store, OWN_NODE) == []

    fleet.store.clock_ms += 5000
    fleet.dispatch()
    assert tickets.placed_on(fleet.store, OWN_NODE) == [(PROJECT, "a")]
    assert fleet.states() == {"a": "blocked", "b": "blocked"}  # until it gets past the obstacle

    fleet.lift_pauses()
    fleet.dispatch()
    assert fleet.running() == ["b"]


@pytest.mark.parametrize("late_ms", [0, 5000])
def test_a_ticket_that_was_handed_back_goes_to_a_node_without_a_pause(redis_url, late_ms):
    fleet = Fleet(redis_url, own=2, other=1)
    fleet.submit([{"id": "a"}])
    fleet.dispatch()
    assert fleet.row("a").ticket.node == OWN_NODE
    fleet.hand_back("a")
    fleet.store.clock_ms += late_ms
    fleet.dispatch()
    assert tickets.placed_on(fleet.store, "other") == [(PROJECT, "a")]


@pytest.mark.parametrize("obstacle", ["full", "pinned"])
def test_a_ticket_that_cannot_move_tries_its_own_node_again(redis_url, obstacle):
    fleet = Fleet(redis_url, own=2, other=1)
    fleet.submit([{"id": name} for name in ("abc" if obstacle == "full" else "a")])
    fleet.dispatch()
    if obstacle == "pinned":
        fleet.pin("a")
    fleet.hand_back("a")
    fleet.store.clock_ms += 5000
    fleet.dispatch()
    assert (PROJECT, "a") in tickets.placed_on(fleet.store, OWN_NODE)


def test_a_pause_that_begins_during_a_round_holds_in_that_round(fleet):
    fleet.submit([{"id": "a"}])
    fleet.dispatch()
    with scheduling.queue_lock(fleet.store) as lock:
        this_round = dispatch.DispatchRound(lock, OWN_NODE)
        fleet.hand_back("a")
        this_round.run()
    assert tickets.placed_on(fleet.store, OWN_NODE) == []


def test_gc_keeps_the_tickets_that_a_newer_batch_lists_and_the_packs_that_they_need(fleet):
    change = Change()
    for commit, needs in {BASE: ["parent"], "parent": [], "unused": []}.items():
        tickets.put_pack(change, PROJECT, commit, "{}", needs)
    fleet.store.commit(change)
    old = fleet.submit([{"id": "a"}, {"id": "b"}])
    control.cancel(fleet.store, old, ["a", "b"])
    fleet.dispatch()
    fleet.submit([{"id": "b"}, {"id": "c"}])

    collected = gc.collect(fleet.store, older_than_s=0, dry_run=False)
    assert (collected.batches, collected.tickets) == (1, 1)
    assert fleet.states() == {"b": "cancelled", "c": "queued"}
    assert tickets.pack_needs(fleet.store, PROJECT) == {BASE: ["parent"], "parent": []}
    assert tickets.pack(fleet.store, PROJECT, "unused") is None


def test_a_spent_budget_skips_the_tickets_that_have_not_begun(fleet):
    fleet.submit([{"id": "a"}, {"id": "b"}], budget=100)
    fleet.dispatch()
    fleet.finish("a", tokens=100)
    fleet.dispatch()
    assert fleet.states() == {"a": "done", "b": "skipped"}
    assert fleet.row("b").ticket.cause == "budget"


def test_a_ticket_moves_from_a_lost_node_whose_writes_are_then_refused(redis_url):
    fleet = Fleet(redis_url, own=1, other=2)
    fleet.submit([{"id": "a"}])
    fleet.dispatch()
    before = workspaces.get(fleet.store, PROJECT, "pom/a")
    assert before.node == "other"

    fleet.lose("other")
    fleet.dispatch()
    assert [span.node for span in fleet.row("a").ticket.spans] == ["other", "own"]
    assert workspaces.get(fleet.store, PROJECT, "pom/a").node == "own"
    assert not fleet.store.commit(workspaces.fenced(Change(), PROJECT, "pom/a", before.epoch))


def test_a_ticket_whose_work_is_only_on_a_lost_node_waits_for_it(redis_url):
    fleet = Fleet(redis_url, own=1, other=2)
    fleet.submit([{"id": "a"}])
    fleet.dispatch()
    fleet.pin("a")
    fleet.lose("other")
    fleet.dispatch()
    assert fleet.row("a").ticket.blocked_on == "node"

    fleet.revive("other")
    fleet.store.clock_ms += dispatch.POSTPONE_MS
    fleet.dispatch()
    ticket = fleet.row("a").ticket
    assert (ticket.state, ticket.node) == ("running", "other")


def test_the_dispatchers_task_ends_with_the_last_batch(fleet):
    fleet.submit([{"id": "a"}])
    task_id = scheduling.dispatcher_task(fleet.store)
    assert dispatch.run_round(fleet.store, "another task", OWN_NODE) is None
    assert fleet.running() == []

    sleep = dispatch.run_round(fleet.store, task_id, OWN_NODE)
    assert fleet.store.commit(sleep.unless_woken)
    fleet.block("a")
    assert not fleet.store.commit(sleep.unless_woken)

    fleet.finish("a")
    assert dispatch.run_round(fleet.store, task_id, OWN_NODE) is None
    assert scheduling.dispatcher_task(fleet.store) is None


def test_a_status_counts_states_and_not_texts_that_look_like_one(fleet):
    batch = fleet.submit([{"id": "a", "title": '"state":"done"'}, {"id": "b"}, {"id": "c"}])
    fleet.dispatch()
    control.cancel(fleet.store, batch, ["c"])
    status = wire.Status.model_validate_json(views.status(fleet.store, batch, [], limit=2))
    assert Counter(status.counts) == Counter(running=1, queued=1, cancelled=1)
    assert [ticket.id for ticket in status.tickets] == ["a", "b"]


class RandomHistory:
    """Does random things to a fleet, and checks each round of the dispatcher against what must always hold."""

    def __init__(self, url, seed):
        self.chance = random.Random(seed)
        self.fleet = Fleet(url, own=self.chance.randint(1, 2), other=self.chance.randint(1, 3))
        self.store = self.fleet.store
        self.listed = []  # every ticket that was submitted, in order
        self.batches = {}

    # What happens

    def submit(self):
        """Submit some new tickets, now and then together with earlier ones, which they may follow."""
        chance = self.chance
        listed = []
        if self.listed and chance.random() < 0.5:
            listed = self.listed[: chance.randint(1, len(self.listed))]
        for _ in range(chance.randint(2, 5)):
            earlier = [fields["id"] for fields in listed]
            fields = {
                "id": f"t{len(self.listed):02}",
                "priority": chance.choice([0, 0, 1, -1]),
                "workspace": chance.choice([None, None, None, "left", "right"]),
                "after": chance.sample(earlier, min(len(earlier), chance.choice([0, 0, 1, 2]))),
            }
            listed.append(fields)
            self.listed.append(fields)
        batch = self.fleet.submit(listed, concurrency=chance.choice([None, 1, 2]))
        self.batches[batch.id] = batch

    def act(self):
        chance = self.chance
        batch = chance.choice(list(self.batches.values()))
        some_ids = chance.sample(batch.ticket_ids(self.store), 2)
        action = chance.choice(["task"] * 6 + ["submit", "cancel", "retry", "retry", "node", "time"])
        if action == "task":
            self.act_as_a_task()
        elif action == "submit" and len(self.batches) < 3:
            self.submit()
        elif action == "cancel":
            control.cancel(self.store, batch, some_ids)
        elif action == "retry":
            self.fleet.retry(batch, chance.choice([[], some_ids]))
        elif action == "node" and self.fleet.lost:
            self.fleet.revive("other")
        elif action == "node":
            self.fleet.lose("other")
        else:
            self.store.clock_ms += chance.choice([500, 5000])

    def act_as_a_task(self):
        live = [name for node in self.fleet.capacities if node not in self.fleet.lost for name in self.placed(node)]
        if not live:
            return
        ticket_id = self.chance.choice(live)
        action = self.chance.choice(["done", "done", "done", "failed", "block", "pin", "pause"])
        if action in ("done", "failed"):
            self.fleet.finish(ticket_id, action, tokens=self.chance.randint(0, 9))
        elif action == "block":
            self.fleet.block(ticket_id)
        elif action == "pin":
            self.fleet.pin(ticket_id)
        else:
            self.fleet.hand_back(ticket_id, pause_model=self.chance.random() < 0.3)

    def placed(self, node):
        return [name.id for name in tickets.placed_on(self.store, node)]

    def drain(self):
        """Bring every node back and have every task succeed, until no batch is active."""
        self.fleet.revive("other")
        for _ in range(2 * len(self.listed) + 2):
            self.fleet.lift_pauses()
            self.store.clock_ms += dispatch.POSTPONE_MS
            self.dispatch()
            if not batches.any_active(self.store):
                return
            for node in self.fleet.capacities:
                for ticket_id in self.placed(node):
                    self.fleet.finish(ticket_id)
        pytest.fail(f"these never end: {self.fleet.states()}")

    # What must hold

    def dispatch(self):
        before = self.fleet.rows()
        paused = {name: pause.until_ms > self.store.now_ms() for name, pause in pauses.every(self.store).items()}
        self.fleet.dispatch()
        rows = self.fleet.rows()
        started = [row for row in rows.values() if task_of(row) not in (None, task_of(before[row.id]))]
        self.check_tasks(before, rows)
        self.check_limits(started, rows)
        self.check_pauses(started, paused)
        self.check_order(started, before, rows)
        self.check_followers(before, rows)
        self.check_indexes(rows)

    def check_tasks(self, before, rows):
        """A ticket keeps its one task until its node is lost, and no other has a worktree in its workspace."""
        for row in rows.values():
            earlier = before[row.id]
            if task_of(earlier) and task_of(earlier) != task_of(row):
                assert earlier.ticket.node in self.fleet.lost
                assert not jobs.is_unfinished(self.store, task_of(earlier))
            if task_of(row):
                assert not row.ended
                assert row.ticket.node not in self.fleet.lost
                assert jobs.is_unfinished(self.store, task_of(row))
                assert workspaces.get(self.store, PROJECT, row.ticket.workspace).node == row.ticket.node
            if earlier.progress.placement.claim and not earlier.progress.placement.portable:
                assert row.ticket.node == earlier.ticket.node
        claimed = [row.ticket.workspace for row in rows.values() if row.progress.placement.claim]
        assert len(claimed) == len(set(claimed))

    def check_limits(self, started, rows):
        with_slot = [row.ticket for row in rows.values() if has_slot(row)]
        for row in started:
            on_node = [ticket for ticket in with_slot if ticket.node == row.ticket.node]
            assert len(on_node) <= self.fleet.capacities[row.ticket.node]
            concurrency = self.batches[row.ticket.batch].concurrency
            of_batch = [ticket for ticket in with_slot if ticket.batch == row.ticket.batch]
            assert concurrency is None or len(of_batch) <= concurrency

    def check_pauses(self, started, paused):
        """Nothing starts during a pause, and only one ticket tries a node whose pause has run out."""
        tries = Counter()
        for row in started:
            batch = self.batches[row.ticket.batch]
            of_node = pauses.of_node(batch, row.ticket.node)
            assert not paused.get(pauses.of_model(batch))
            assert not paused.get(of_node)
            if of_node in paused:
                tries[of_node] += 1
        assert max(tries.values(), default=0) <= 1

    def check_order(self, started, before, rows):
        """A ticket begins after those that it follows are done, and never ahead of a better one that lacks nothing."""
        for row in started:
            assert all(rows[earlier].ticket.state == "done" for earlier in row.spec.after or [])
            if before[row.id].progress.placement.claim:
                continue
            for other in rows.values():
                lacks_nothing = not other.spec.after and not other.spec.workspace
                has_not_begun = other.ticket.state == "queued" and not other.progress.placement.claim
                if lacks_nothing and has_not_begun and other.ticket.batch == row.ticket.batch:
                    assert row.progress.rank <= other.progress.rank
                    assert row.spec.priority >= other.spec.priority

    def check_followers(self, before, rows):
        """The dispatcher skips a ticket exactly if one that it follows has ended without being done."""
        for row in rows.values():
            if before[row.id].ended:
                assert row.ticket.state == before[row.id].ticket.state
                continue
            earlier = [rows[ticket_id] for ticket_id in row.spec.after or []]
            follows_a_failure = any(other.ended and other.ticket.state != "done" for other in earlier)
            assert (row.ticket.state == "skipped") == follows_a_failure

    def check_indexes(self, rows):
        store = self.store
        blocked = [row.name for row in rows.values() if row.ticket.state == "blocked"]
        assert tickets.blocked(store) == blocked
        for node in self.fleet.capacities:
            placed = [row for row in rows.values() if task_of(row) and row.ticket.node == node]
            assert self.placed(node) == [row.id for row in placed]
            assert tickets.count_slots_on(store, node) == len([row for row in placed if has_slot(row)])
        active = batches.active(store)
        for batch in self.batches.values():
            with_slot = [row for row in rows.values() if has_slot(row) and row.ticket.batch == batch.id]
            assert tickets.count_slots_of(store, batch.id) == len(with_slot)
        for row in rows.values():
            assert row.ended or batches.is_open(store, row.ticket.batch, row.id)
            assert row.ended or row.ticket.batch in active
        spent = sum(batch.tokens(store) for batch in self.batches.values())
        assert spent == sum(wire.tokens(row.ticket.usage) for row in rows.values())


def task_of(row):
    return row.progress.placement.task


def has_slot(row):
    return task_of(row) is not None and not row.progress.placement.waiting


@pytest.mark.parametrize("seed", SEEDS)
def test_every_rule_holds_through_a_random_history_and_every_ticket_ends(redis_url, seed):
    history = RandomHistory(redis_url, seed)
    history.submit()
    history.submit()
    for _ in range(16):
        history.dispatch()
        for _ in range(history.chance.randint(1, 3)):
            history.act()
    history.drain()

    assert all(history.fleet.status(batch).finished for batch in history.batches.values())
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        key_parts = {part for key in client.scan_iter("pom:fleet:*") for part in key.split(":")}
    queues_and_indexes = {"active", "blocked", "ended", "placed", "slots", "open", "ready", "later"}
    assert not key_parts & (queues_and_indexes | {"holders", "line", "awaits", "followers"})
