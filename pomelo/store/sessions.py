"""The records of sessions, and their sends and queues. Their turns are in `turns.py`."""

from collections.abc import Iterable
from typing import Literal

from pomelo.core.errors import NotFound
from pomelo.core.records import Address, Send, Session
from pomelo.store import keys, overview, turns
from pomelo.store.change import Change, Commands, Operation
from pomelo.store.connection import Store

SETTLED_SEND_TTL_S = 7 * 86400


def topic(address: Address, what: str | int) -> str:
    """Return the topic on which a task parks to hear of something in a session. `what` is one of these:

    a number    the turn of that number has ended
    idle        the session may take a send
    input       a request was opened
    answered    a request was closed
    usage       the agent has spent tokens
    retrying    the agent began or ceased to retry the model's API
    gone        the session has died
    """
    return f"{address.key}:{what}"


def send_topic(send_id: str) -> str:
    """Return the topic that is woken when a send leaves its queue."""
    return f"send:{send_id}"


# Sessions


class PutSession(Operation, frozen=True, tag="put_session"):
    """Store the record of the session that has a role in a workspace."""

    project: str
    workspace: str
    role: str
    record: str  # JSON of the Session

    def add_to(self, commands: Commands) -> None:
        commands.write("HSET", keys.workspace(self.project, self.workspace, "sessions"), self.role, self.record)


class ArchiveSession(Operation, frozen=True, tag="archive_session"):
    """Keep the record of a session whose role has passed to a newer conversation."""

    project: str
    workspace: str
    session_id: str
    record: str  # JSON of the Session

    def add_to(self, commands: Commands) -> None:
        commands.write("HSET", keys.workspace(self.project, self.workspace, "past"), self.session_id, self.record)


class MarkLive(Operation, frozen=True, tag="mark_live"):
    """List a session among those that run on a node, and no longer among those that have ended."""

    node: str
    session: str  # its Address.key

    def add_to(self, commands: Commands) -> None:
        commands.write("SADD", keys.node(self.node, "live"), self.session)
        overview.unlist(commands, self.session)


class MarkDead(Operation, frozen=True, tag="mark_dead"):
    """List a session among those that have ended, and no longer among those that run on its node."""

    node: str
    session: str  # its Address.key
    at_ms: int
    needs_attention: bool

    def add_to(self, commands: Commands) -> None:
        commands.write("SREM", keys.node(self.node, "live"), self.session)
        overview.list_ended(commands, self.session, self.at_ms, self.needs_attention)


def snapshot(store: Store, address: Address) -> tuple[Session, Change]:
    """Return a session, and a change that commits only while the session stays as it is. Raise NotFound if none."""
    key = keys.sessions(address)
    stored = store._redis.hget(key, address.role)
    if stored is None:
        raise missing(address)
    unchanged = Change()._expect(stored, "HGET", key, address.role)
    return Session.model_validate_json(stored), unchanged


def missing(address: Address) -> NotFound:
    """Return the error for an address that names no session."""
    return NotFound(f"no session {address.handle}; `pom agent ls {address.workspace}` lists them")


def get(store: Store, address: Address) -> Session:
    """Return a session, alive or dead. Raise NotFound if there is none."""
    session, _ = snapshot(store, address)
    return session


def of_workspaces(
    store: Store, project: str, workspaces: Iterable[str], part: Literal["sessions", "past"] = "sessions"
) -> list[Session]:
    """Return the sessions of these workspaces, sorted. With "past", return those that a fresh start replaced."""
    found = []
    for records in store._read_each(("HVALS", keys.workspace(project, name, part)) for name in workspaces):
        found += [Session.model_validate_json(record) for record in records]
    return sorted(found, key=lambda session: (session.workspace, session.role))


def live_on(store: Store, node: str) -> list[Session]:
    """Return the sessions that are listed as running on a node."""
    listed = store._redis.smembers(keys.node(node, "live"))
    return [get(store, Address.from_key(key)) for key in listed]


def put(change: Change, session: Session) -> None:
    """Have the change store the session's record as it is now."""
    change._add(PutSession(session.project, session.workspace, session.role, session.model_dump_json()))


def archive(change: Change, session: Session) -> None:
    """Have the change keep the record of a session whose role passes to a newer conversation."""
    change._add(ArchiveSession(session.project, session.workspace, session.session_id, session.model_dump_json()))


def set_live(change: Change, session: Session) -> None:
    """Have the change list a session that has just been launched as live, or one that has just died as ended."""
    if session.alive:
        change._add(MarkLive(session.node, session.key))
    else:
        change._add(MarkDead(session.node, session.key, session.last_event_ms, overview.needs_attention(session)))


def forget_live(change: Change, node: str, address: Address) -> None:
    """Have the change take a session off a node's list, wherever it runs now."""
    change._write("SREM", keys.node(node, "live"), address.key)


def delete_with_sends(store: Store, change: Change, session: Session) -> None:
    """Have the change delete a session's turns, sends and queue. Its record goes with its workspace."""
    queued_ids = store._redis.lrange(keys.queue(session), 0, -1)
    for send_id in [*turns.linked_sends(store, session), *queued_ids]:
        change._write("DEL", keys.send(send_id))
    turns.delete_all(change, session)
    change._write("DEL", keys.queue(session), keys.rate(session))
    overview.forget(change, session)


# Sends


class PutSend(Operation, frozen=True, tag="put_send"):
    """Store a send's record."""

    send_id: str
    record: str  # JSON of the Send
    expires: bool

    def add_to(self, commands: Commands) -> None:
        if self.expires:
            commands.write("SET", keys.send(self.send_id), self.record, "EX", SETTLED_SEND_TTL_S)
        else:
            commands.write("SET", keys.send(self.send_id), self.record)


class Enqueue(Operation, frozen=True, tag="enqueue"):
    """Put a send at the end of a session's queue."""

    session: str  # its Address.key
    send_id: str

    def add_to(self, commands: Commands) -> None:
        commands.write("RPUSH", keys.queue(Address.from_key(self.session)), self.send_id)


class Dequeue(Operation, frozen=True, tag="dequeue"):
    """Take a send out of a session's queue, if it is there."""

    session: str  # its Address.key
    send_id: str

    def add_to(self, commands: Commands) -> None:
        commands.write("LREM", keys.queue(Address.from_key(self.session)), 1, self.send_id)


def send_snapshot(store: Store, send_id: str) -> tuple[Send | None, Change]:
    """Return a send or None, and a change that commits only while that stays as it is."""
    return parse_send(send_id, store._redis.get(keys.send(send_id)))


def parse_send(send_id: str, stored: str | None) -> tuple[Send | None, Change]:
    """Return what `send_snapshot` does, from the text that was read under the send's key."""
    unchanged = Change()._expect(stored, "GET", keys.send(send_id))
    if not stored:
        return None, unchanged
    return Send.model_validate_json(stored), unchanged


def put_send(change: Change, send: Send, conversation_id: str | None = None) -> None:
    """Have the change store a send, and put it into its queue or take it out, as its status demands.

    Only a queued send keeps its text. Any other expires, unless it has a key and was typed: then it lasts as long as
    the turns of `conversation_id`.
    """
    to = send.to
    if send.status == "queued":
        change._add(PutSend(send.id, send.model_dump_json(), expires=False))
        change._add(Enqueue(to.key, send.id))
        change.emit(to.project, to.workspace, "send_queued", role=to.role, chars=len(send.text))
        return
    record = send.model_copy(update={"text": ""}).model_dump_json()
    if send.keyed and send.status == "typed" and conversation_id:
        assert send.turn is not None, "a typed send has begun a turn"
        change._add(PutSend(send.id, record, expires=False))
        change._add(turns.LinkSend(conversation_id, send.turn, send.id))
    else:
        change._add(PutSend(send.id, record, expires=True))
    if send.queue or send.keyed:  # a send with the same key can have been queued just now
        dequeue(change, to, send.id)


def dequeue(change: Change, address: Address, send_id: str) -> None:
    """Have the change take a send out of a session's queue, and wake those who wait for that."""
    change._add(Dequeue(address.key, send_id))
    change.wake(send_topic(send_id))


def put_claimed(change: Change, send: Send) -> None:
    """Have the change store a queued send that its host is about to type. It keeps its place in the queue."""
    change._add(PutSend(send.id, send.model_dump_json(), expires=False))


def enqueue(store: Store, send: Send) -> None:
    """Put a send at the end of its session's queue, unless a stored send with its id stands in for it."""
    while True:
        known, change = send_snapshot(store, send.id)
        if known and known.blocks(send):
            return
        put_send(change, send.model_copy(update={"status": "queued"}))
        if store.commit(change):
            return


def queue_length(store: Store, address: Address) -> int:
    """Return how many sends wait for a session."""
    return int(store._redis.llen(keys.queue(address)))


def queue_lengths(store: Store, addresses: Iterable[Address]) -> list[int]:
    """Return how many sends wait for each of these sessions."""
    return store._read_each(("LLEN", keys.queue(address)) for address in addresses)


def queued(store: Store, address: Address) -> list[Send]:
    """Return the sends that wait for a session, oldest first, with their texts."""
    send_ids = store._redis.lrange(keys.queue(address), 0, -1)
    records = store._redis.mget([keys.send(send_id) for send_id in send_ids])
    found = [Send.model_validate_json(record) for record in records if record]
    return [send for send in found if send.status == "queued"]


def first_queued(store: Store, address: Address) -> tuple[str | None, Change]:
    """Return the id of the send at the head of a queue, and a change that commits only while that stays so."""
    key = keys.queue(address)
    send_id = store._redis.lindex(key, 0)
    return send_id, Change()._expect(send_id, "LINDEX", key, "0")
