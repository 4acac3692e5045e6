"""The host's journal against a real Redis that goes away, loses replies and forgets, and a host that crashes."""

import asyncio
import random
import shutil
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis

from pomelo.core import wire
from pomelo.core.errors import PomeloError, Unavailable
from pomelo.core.records import Lease, Send, Session, Workspace
from pomelo.core.requests import Limits
from pomelo.sessions.machine import Machine
from pomelo.store import events, metrics, overview, sessions, turns, workspaces
from pomelo.store.change import Change
from pomelo.store.host_store import HostStore
from pomelo.workers.host import journal as journal_module
from pomelo.workers.host.journal import Journal

# What the journal of 0.1.0 wrote for the steps of `one_life`.
RELEASED = Path(__file__).parents[1] / "release" / "journal-0.1.0.jsonl"
PROJECT = NODE = "stored"
WORKSPACES = ("work", "other")


def new_session(workspace="work"):
    return Session(
        project=PROJECT,
        workspace=workspace,
        role="claude",
        node=NODE,
        epoch=1,
        cli="claude",
        session_id="s1",
        conversation_id="c1",
        limits=Limits(),
        lease=Lease(driver="orchestrator"),
    )


class FaultyClient:
    """Stands in for a HostStore's client. It passes commands to a real Redis at points that only the seed decides."""

    def __init__(self, store):
        self.store = store
        self.is_down = False
        self.replies_to_lose = 0
        self.commits = []
        self.synced = 0  # how many of the commits a crash of Redis keeps

    async def call(self, command):
        await asyncio.sleep(0)
        if self.is_down:
            raise redis.ConnectionError("Redis is down")
        reply = command()
        await asyncio.sleep(0)
        if self.replies_to_lose:
            self.replies_to_lose -= 1
            raise redis.TimeoutError("the reply was lost")
        return reply

    async def get(self, key):
        return await self.call(lambda: self.store._redis.get(key))

    async def hget(self, key, field):
        return await self.call(lambda: self.store._redis.hget(key, field))

    async def commit(self, change):
        return await self.call(lambda: self.commit_now(change))

    def commit_now(self, change):
        committed = self.store.commit(change)
        if committed:
            self.commits.append(change)
        return committed

    def sync(self):
        self.synced = len(self.commits)

    def forget_after(self, kept):
        del self.commits[kept:]
        self.sync()
        self.store._redis.flushall()
        for change in self.commits:
            assert self.store.commit(change)


class FaultyStore(HostStore):
    def __init__(self, client):
        self.node = NODE
        self._redis = client
        self.commit = client.commit


class World:
    """A host with its journal, Redis, and the changes that the host believes it has made."""

    def __init__(self, store, path):
        self.store = store
        self.path = path
        self.now = 0
        self.client = FaultyClient(store)
        self.recorded = {name: [] for name in WORKSPACES}
        self.stored_at_move = {}
        self.fenced = set()
        self.journal = self.task = None
        for name in WORKSPACES:
            self.set_epoch(name, 1)

    def set_epoch(self, name, epoch):
        workspace = Workspace(project=PROJECT, name=name, node=NODE, root="/", epoch=epoch)
        self.client.commit_now(workspaces.put(Change(), workspace))
        self.client.sync()

    async def start_host(self):
        self.client.is_down = False
        self.client.replies_to_lose = 0
        self.journal = Journal(self.path, FaultyStore(self.client), lambda *where: self.fenced.add(where))
        await self.journal.open()
        self.task = asyncio.create_task(self.journal.run())

    async def kill_host(self):
        self.task.cancel()
        with suppress(asyncio.CancelledError):
            await self.task
        self.journal._file.close()

    def record(self, name):
        mark = sum(map(len, self.recorded.values()))
        self.journal.record(new_session(name), Change().emit(PROJECT, name, "marked", mark=mark))
        self.recorded[name].append(mark)

    def move(self, name):
        if name not in self.stored_at_move:
            self.set_epoch(name, 2)
            self.stored_at_move[name] = self.stored(name)

    def stored(self, name):
        return [event["mark"] for event in events.after(self.store, PROJECT, name, 0)]

    async def settle(self):
        """End all faults, and let the journal find out what Redis has forgotten."""
        self.client.is_down = False
        self.client.replies_to_lose = 0
        await pass_turns(20)
        await self.journal.flushed(patiently=True)


async def pass_turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


@pytest.fixture
def world(redis_store, tmp_path, monkeypatch):
    world = World(redis_store, tmp_path / "journal")
    monkeypatch.setattr(journal_module, "time", SimpleNamespace(monotonic=lambda: world.now))
    monkeypatch.setattr(journal_module, "RETRY_S", 0)
    monkeypatch.setattr(journal_module, "RECHECK_S", 0)
    monkeypatch.setattr(journal_module, "COMPACT_AT_BYTES", 500)
    return world


def run(world, steps):
    async def with_host():
        await world.start_host()
        async with asyncio.timeout(20):
            await steps()
        await world.kill_host()

    asyncio.run(with_host())


async def take_random_step(world, chance):
    client = world.client
    name = chance.choice(WORKSPACES)
    weights = {"record": 10, "outage": 2, "lose": 3, "forget": 3, "time": 2, "crash": 2, "tear": 1, "move": 0.4}
    (step,) = chance.choices(list(weights), list(weights.values()))
    if step == "record":
        world.record(name)
    elif step == "outage":
        client.is_down = not client.is_down
    elif step == "lose":
        client.replies_to_lose = chance.randint(1, 2)
    elif step == "forget":
        client.forget_after(chance.randint(client.synced, len(client.commits)))
    elif step == "time":
        client.sync()
        world.now += journal_module.KEEP_STORED_S + 1
    elif step == "crash":
        await world.kill_host()
        await world.start_host()
    elif step == "tear":  # the host dies in the middle of a write, so it never acted on that change
        world.task.cancel()
        before = world.path.stat().st_size
        world.record(name)
        world.recorded[name].pop()
        await world.kill_host()
        data = world.path.read_bytes()
        world.path.write_bytes(data[: chance.randrange(before, len(data) - 1)] + b"\0" * chance.choice([0, 30]))
        await world.start_host()
    elif step == "move":
        world.move(name)
    await pass_turns(chance.randint(0, 8))


@pytest.mark.parametrize("seed", range(30))
def test_redis_gets_each_change_once_and_in_order_and_none_after_a_move(world, seed):
    chance = random.Random(seed)

    async def steps():
        for _ in range(40):
            await take_random_step(world, chance)
        await world.settle()

    run(world, steps)
    for name, recorded in world.recorded.items():
        stored = world.stored(name)
        assert stored == world.stored_at_move.get(name, recorded)
        assert stored == recorded[: len(stored)]
    assert world.fenced <= {(PROJECT, name, 1) for name in world.stored_at_move}


def test_a_host_hears_that_it_is_fenced_and_its_other_workspaces_go_on(world):
    async def steps():
        world.move("work")
        world.record("work")
        world.record("other")
        await world.journal.flushed()

    run(world, steps)
    assert (world.stored("work"), world.stored("other")) == ([], [1])
    assert world.fenced == {(PROJECT, "work", 1)}


def test_flushed_raises_in_an_outage_unless_it_is_patient(world):
    async def steps():
        world.client.is_down = True
        world.record("work")
        with pytest.raises(Unavailable, match="Redis takes no changes"):
            await world.journal.flushed()
        patient = asyncio.create_task(world.journal.flushed(patiently=True))
        await pass_turns(20)
        assert not patient.done()
        world.client.is_down = False
        await patient

    run(world, steps)
    assert world.stored("work") == [0]


def test_the_file_is_emptied_once_redis_can_no_longer_forget(world):
    async def steps():
        world.record("work")
        await world.settle()
        assert world.path.stat().st_size > 0
        world.now += journal_module.KEEP_STORED_S + 1
        await world.settle()
        assert world.path.stat().st_size == 0

    run(world, steps)


def test_a_line_that_a_full_disk_cut_short_does_not_spoil_the_next(world):
    async def steps():
        world.client.is_down = True
        file = world.journal._file
        world.journal._file = SimpleNamespace(write=lambda data: file.write(data[:20]))
        world.record("work")
        world.journal._file = file
        world.record("work")
        await world.kill_host()
        await world.start_host()
        await world.settle()

    run(world, steps)
    assert world.stored("work") == [1]


def test_a_change_with_a_raw_command_is_refused(world):
    async def steps():
        with pytest.raises(TypeError, match="cannot hold"):
            world.journal.record(new_session(), Change().probe())

    run(world, steps)


def test_a_journal_of_a_newer_release_is_refused_and_kept(world):
    line = b'{"number":1,"project":"p","workspace":"w","epoch":1,"operations":[{"op":"unheard_of"}]}\n'
    world.path.write_bytes(line)
    with pytest.raises(PomeloError, match="upgrade Pomelo"):
        asyncio.run(world.start_host())
    assert world.path.read_bytes() == line


def one_life():
    """Yield the changes of a session that is launched, takes a turn, has a send queued, and dies."""
    session = new_session()
    machine = Machine(session)
    machine.launched(4242)
    yield machine.take()
    machine.note("Ready", "idle")
    yield machine.take()
    first = Send(id="first", request_id="r1", to=session.address, text="say hello", keyed=True)
    machine.typing(first)
    yield machine.take()
    turn = machine.begin_sent_turn(first, "p1", 0)
    yield machine.take()
    machine.show_text(message_id="m1", index=0, delta="héllo", final=True)
    yield machine.take()
    machine.queue_send(Send(id="second", request_id="r2", to=session.address, text="was queued", queue=True))
    yield machine.take()
    turn.items = [wire.Text(text="héllo")]
    turn.usage = wire.Usage(input_tokens=10, output_tokens=20)
    machine.progress([0])
    machine.end_turn("Stop", "end_turn")
    yield machine.take()
    machine.died("crashed")
    yield machine.take()


def assert_one_life_is_stored(store, queue_events):
    session = sessions.get(store, new_session())
    assert (session.state, session.cause, session.turn, session.usage.output_tokens) == ("died", "crashed", 1, 20)
    (turn,) = turns.read(store, session, [1, 2])
    assert (turn.prompt, turn.text, turn.stop_reason) == ("say hello", "héllo", "end_turn")
    assert turns.shown_text(store, session, 1).text == "héllo"
    assert turns.linked_sends(store, session) == ["first"]
    assert sessions.send_snapshot(store, "first")[0].status == "typed"
    assert [send.text for send in sessions.queued(store, session)] == ["was queued"]
    assert (sessions.live_on(store, NODE), overview.deaths(store)) == ([], [session.key])
    assert metrics.read(store)["turns"] == [({"stop_reason": "end_turn"}, 1)]
    names = [event["event"] for event in events.after(store, PROJECT, "work", 0)]
    assert names == ["Launched", "Ready", "message", "UserPromptSubmit", *queue_events, "Stop", "Died"]


def test_a_sessions_changes_are_replayed_from_a_file_that_names_no_redis_key(world):
    async def steps():
        world.client.is_down = True
        for change in one_life():
            world.journal.record(new_session(), change)
        await world.kill_host()
        assert b"pom:" not in world.path.read_bytes()
        await world.start_host()
        await world.settle()

    run(world, steps)
    assert_one_life_is_stored(world.store, ["send_queued"])


def test_a_journal_that_0_1_0_left_is_replayed_once_and_continued(world):
    shutil.copy(RELEASED, world.path)

    async def steps():
        await pass_turns(10)
        assert 0 < events.last_seq(world.store, PROJECT, "work") < 7
        world.record("other")
        await world.kill_host()
        await world.start_host()
        await world.settle()

    run(world, steps)
    assert_one_life_is_stored(world.store, [])  # 0.1.0 had no event for a queued send
    assert world.stored("other") == [0]
