"""When a batch is settled, and how often `on_settled` starts. The tests stand in for the nodes and the tasks."""

import pytest

from pomelo.fleet import control, endings
from pomelo.fleet.landing.state import Absence, Pause, QueueState
from pomelo.fleet.records import Batch, LandingSettings, TicketRow
from pomelo.fleet.schedule import pauses, settling
from pomelo.store import batches, keys, landing, nodes, tickets
from pomelo.store.change import Change
from pomelo.store.queue import jobs
from tests.unit.test_dispatcher import BASE, HOUR_MS, OWN_NODE, Fleet


class Watched(Fleet):
    """Its batches have an `on_settled`, whose runs it counts."""

    runs = 0

    def submit(self, listed, events=("settled",), lands=False, **settings):
        batch = super().submit(listed, **settings)
        batch.events = list(events)
        if lands:
            batch.land_as(LandingSettings(onto="main", start=BASE, lands_all=True, node=OWN_NODE))
        assert self.store.commit(batch.put(Change()))
        return batch

    def is_settled(self, batch, *named):
        """Let the dispatcher and the commands do all that they can, and then ask."""
        self.dispatch()
        batch = Batch.load(self.store, batch.id)
        if batch.ended_ms is None:
            settling.tell_if_settled(self.store, batch)
        for follow_up in batch.follow_ups(self.store):
            assert follow_up.event == "settled"
            assert named or not settling.is_settled(self.store, batch.id)
            self.runs += 1
            change = Change()
            batches.drop_follow_up(change, batch.id, follow_up.id)
            self.store.commit(change)
        return settling.is_settled(self.store, batch.id, named)

    def block(self, ticket_id):
        super().block(ticket_id)
        task = self.row(ticket_id).progress.placement.task
        self.store._redis.hset(keys.job(task), "state", "parked")

    def go_on(self, ticket_id):
        row = self.row(ticket_id)
        row.show_running("turn")
        row.progress.placement.take_slot()
        assert self.store.commit(row.put(Change()))

    def stop_node(self, ticket_id, obstacle):
        """Hand the ticket back as for that obstacle of its node."""
        row = self.row(ticket_id)
        name = pauses.of_node(Batch.load(self.store, row.ticket.batch), row.ticket.node)
        change = jobs.drop(Change(), row.progress.placement.task)
        pauses.impose(self.store, change, name, "it fails", self.store.now_ms(), 4, obstacle)
        row.show_blocked(obstacle, "it fails", "mend it")
        row.release(self.store.now_ms())
        assert self.store.commit(row.put(row.enqueue(change)))

    def join_queue(self, ticket_id, held_by=()):
        row = self.row(ticket_id)
        change = jobs.drop(Change(), row.progress.placement.task)
        row.progress.machine.step = "close"
        endings.wait_to_land(change, Batch.load(self.store, row.ticket.batch), row, None, self.store.now_ms())
        row.progress.landing.hold(list(held_by))
        assert self.store.commit(change) and self.store.commit(row.put(Change()))

    def put_queue(self, batch, pause=None, **fields):
        if pause is not None:
            pause = Pause(reason="it fails", pokes=landing.pokes(self.store, batch.id), until_ms=0, **pause)
        change = Change()
        landing.put_state(change, batch.id, QueueState(pause=pause, **fields).model_dump_json())
        self.store.commit(change)


@pytest.fixture
def fleet(redis_url):
    return Watched(redis_url, own=2)


def test_a_batch_settles_once_each_time_that_all_wait_for_a_blocked_ticket_and_at_its_end(fleet):
    shared = {"workspace": "shared"}
    batch = fleet.submit([{"id": "a", **shared}, {"id": "b", **shared}, {"id": "c", "after": "b"}, {"id": "d"}])
    assert not fleet.is_settled(batch)
    fleet.block("a")
    assert not fleet.is_settled(batch) and fleet.is_settled(batch, "c") and not fleet.is_settled(batch, "d")
    fleet.finish("d")
    assert fleet.is_settled(batch) and fleet.is_settled(batch) and fleet.runs == 1

    fleet.go_on("a")  # between two rounds, so the dispatcher never sees it run
    fleet.block("a")
    assert fleet.is_settled(batch) and fleet.runs == 2

    for name in "abc":
        fleet.finish(name)
        assert fleet.is_settled(batch) == (name == "c")
    assert fleet.is_settled(batch) and fleet.runs == 3


def test_a_ticket_that_is_about_to_start_or_to_be_skipped_is_not_settled(fleet):
    batch = fleet.submit([{"id": "a"}, {"id": "b", "after": "a"}], events=())
    assert not settling.is_settled(fleet.store, batch.id)
    fleet.dispatch()
    fleet.finish("a", "failed")
    assert not settling.is_settled(fleet.store, batch.id) and not settling.is_settled(fleet.store, batch.id, ["b"])
    assert fleet.is_settled(batch) and fleet.runs == 0


def test_a_blocked_ticket_whose_task_was_woken_is_not_settled(fleet):
    batch = fleet.submit([{"id": "a"}])
    fleet.dispatch()
    fleet.block("a")
    assert fleet.is_settled(batch)
    assert jobs.wake(fleet.store, fleet.row("a").progress.placement.task)
    assert not fleet.is_settled(batch)


def test_tickets_behind_a_node_that_needs_a_person_stay_settled_while_one_tries_again(redis_url):
    fleet = Watched(redis_url, own=1)
    batch = fleet.submit([{"id": "a"}, {"id": "b"}])
    fleet.dispatch()
    for _ in range(3):
        fleet.stop_node("a", "login")
        assert fleet.is_settled(batch)
        fleet.store.clock_ms += HOUR_MS
        assert fleet.is_settled(batch) and fleet.row("a").progress.placement.probing
    assert fleet.runs == 1
    fleet.lift_pauses()
    assert not fleet.is_settled(batch)


def test_a_pause_for_the_network_or_the_model_is_not_settled(redis_url):
    fleet = Watched(redis_url, own=1)
    batch = fleet.submit([{"id": "a"}, {"id": "b"}])
    fleet.dispatch()
    fleet.stop_node("a", "network")
    assert not fleet.is_settled(batch)
    fleet.lift_pauses()
    fleet.dispatch()
    fleet.hand_back("a", pause_model=True)
    assert not fleet.is_settled(batch) and fleet.running() == [] and fleet.runs == 0


def test_a_batch_is_settled_while_its_only_node_is_drained(fleet):
    nodes.drain(fleet.store, OWN_NODE, True)
    batch = fleet.submit([{"id": "a"}])
    assert fleet.is_settled(batch)
    nodes.drain(fleet.store, OWN_NODE, False)
    assert not settling.is_settled(fleet.store, batch.id)


def test_a_ticket_whose_work_is_on_a_lost_node_is_settled_until_that_is_back(redis_url):
    fleet = Watched(redis_url, own=1, other=2)
    batch = fleet.submit([{"id": "a"}])
    fleet.dispatch()
    fleet.pin("a")
    fleet.lose("other")
    assert fleet.is_settled(batch) and fleet.row("a").ticket.blocked_on == "node"
    fleet.revive("other")
    assert not settling.is_settled(fleet.store, batch.id)


def test_a_ticket_waits_for_another_batchs_ticket_in_its_workspace_and_for_no_other(fleet):
    fleet.submit([{"id": "theirs", "workspace": "shared"}], events=())
    fleet.dispatch()
    batch = fleet.submit([{"id": "ours", "workspace": "shared"}])
    assert not fleet.is_settled(batch)
    fleet.submit([{"id": "unrelated"}], events=())
    fleet.block("theirs")
    assert fleet.is_settled(batch) and fleet.running() == ["unrelated"]


@pytest.mark.parametrize(
    ("pause", "checking", "is_settled"),
    [
        (None, [], False),
        ({"tip": BASE, "seconds": 60}, [], True),
        ({"tip": BASE, "seconds": 60}, ["a"], False),
        ({"seconds": 2}, [], False),
        ({"seconds": 60}, [], True),
        ({"seconds": 1, "fix": "mend it"}, [], True),
    ],
)
def test_a_landing_queue_is_settled_on_a_red_tip_or_a_lasting_error(fleet, pause, checking, is_settled):
    batch = fleet.submit([{"id": "a"}, {"id": "b", "after": "a"}], lands=True)
    fleet.dispatch()
    fleet.join_queue("a")
    fleet.put_queue(batch, pause, checking=checking)
    assert fleet.is_settled(batch) == is_settled
    fleet.retry(batch)
    assert not settling.is_settled(fleet.store, batch.id)


def test_a_ticket_that_lands_behind_a_conflict_waits_for_the_one_that_resolves_it(fleet):
    batch = fleet.submit([{"id": "held"}, {"id": "absent"}], lands=True)
    fleet.dispatch()
    fleet.join_queue("held", held_by=["log"])
    fleet.put_queue(batch, absent={"absent": Absence(work=BASE, files=["log"])})
    assert not fleet.is_settled(batch)
    fleet.stop_node("absent", "login")
    assert not fleet.is_settled(batch)  # a blocked ticket holds no files, so the queue goes on
    row = fleet.row("absent")
    row.show_queued()
    assert fleet.store.commit(row.put(Change())) and fleet.is_settled(batch)


def test_a_round_reads_few_tickets_whether_the_batch_runs_waits_for_another_or_rests(fleet, monkeypatch):
    fleet.submit([{"id": "theirs", "workspace": "shared"}], events=())
    fleet.dispatch()
    followers = [{"id": f"t{number}", "after": "first"} for number in range(600)]
    batch = fleet.submit([{"id": "first", "workspace": "shared"}, *followers])
    read = []

    def counting(real):
        return lambda store, project, ids: read.extend(ids) or real(store, project, ids)

    monkeypatch.setattr(tickets, "read", counting(tickets.read))
    monkeypatch.setattr(tickets, "listing", counting(tickets.listing))

    def tickets_read_by_a_later_round():
        fleet.is_settled(batch)
        read.clear()
        fleet.dispatch()
        settling.tell_if_settled(fleet.store, batch)
        return len(set(read))

    assert tickets_read_by_a_later_round() == 1
    fleet.finish("theirs")
    assert tickets_read_by_a_later_round() == 1
    fleet.block("first")
    assert tickets_read_by_a_later_round() == 0 and fleet.runs == 1


def test_a_rest_is_not_told_if_a_ticket_moves_while_the_dispatcher_looks(fleet, monkeypatch):
    batch = fleet.submit([{"id": "a"}, {"id": "b", "after": "a"}])
    fleet.dispatch()
    fleet.block("a")

    def read_and_cancel(*given, real=TicketRow.many):
        rows = real(*given)
        monkeypatch.undo()
        control.cancel(fleet.store, batch, ["b"])
        return rows

    monkeypatch.setattr(TicketRow, "many", read_and_cancel)
    settling.tell_if_settled(fleet.store, batch)
    assert batch.follow_ups(fleet.store) == []
    assert fleet.is_settled(batch) and fleet.runs == 1


def test_a_named_ticket_that_goes_on_while_it_is_looked_at_is_not_settled(fleet, monkeypatch):
    batch = fleet.submit([{"id": "a"}])
    fleet.dispatch()
    fleet.block("a")
    assert fleet.is_settled(batch, "a")
    monkeypatch.setattr(jobs, "is_parked", lambda *given, real=jobs.is_parked: fleet.go_on("a") or real(*given))
    assert not settling.is_settled(fleet.store, batch.id, ["a"])
