"""Sessions, their turns and their sends."""

from collections.abc import Iterable, Sequence

import msgspec

from pomelo.core import wire
from pomelo.core.errors import NotFound
from pomelo.core.records import Address, Send, Session
from pomelo.store import keys, overview
from pomelo.store.change import Change, event_line
from pomelo.store.connection import Store

SETTLED_SEND_TTL_S = 7 * 86400
LIVE_TTL_S = 3600


def topic(address: Address, what: str | int) -> str:
    """A turn's number (it ended), `idle`, `input` (a request opened), `answered` (one closed), `usage` (it spent
    tokens), `retrying` (the agent began or ceased to retry the model's API) or `gone`."""
    return f"{address.key}:{what}"


def send_topic(send_id: str) -> str:
    return f"send:{send_id}"


def snapshot(store: Store, address: Address) -> tuple[Session, Change]:
    """The session, and a change that holds only while the session stays as it is."""
    stored = store.redis.hget(keys.sessions(address), address.role)
    if stored is None:
        raise missing(address)
    return Session.model_validate_json(stored), Change().expect(stored, "HGET", keys.sessions(address), address.role)


def missing(address: Address) -> NotFound:
    return NotFound(f"no session {address.handle}; `pom agent ls {address.workspace}` lists them")


def get(store: Store, address: Address) -> Session:
    return snapshot(store, address)[0]


def of_workspaces(store: Store, project: str, workspaces: Iterable[str], part: str = "sessions") -> list[Session]:
    """With `part="past"`: the conversations that a fresh start replaced."""
    pipe = store.redis.pipeline(transaction=False)
    for name in workspaces:
        pipe.hvals(keys.workspace(project, name, part))
    found = [Session.model_validate_json(stored) for values in pipe.execute() for stored in values]
    return sorted(found, key=lambda session: (session.workspace, session.role))


def put(change: Change, session: Session) -> None:
    change.write("HSET", keys.sessions(session), session.role, session.model_dump_json())


def set_live(change: Change, session: Session) -> None:
    change.write("SADD" if session.alive else "SREM", keys.node(session.node, "live"), session.key)
    overview.note_life(change, session)


def live_on(store: Store, node: str) -> list[Session]:
    return [get(store, Address.from_key(key)) for key in store.redis.smembers(keys.node(node, "live"))]


def forget_live(change: Change, node: str, address: Address) -> None:
    change.write("SREM", keys.node(node, "live"), address.key)


def archive(change: Change, session: Session) -> None:
    past = keys.workspace(session.project, session.workspace, "past")
    change.write("HSET", past, session.session_id, session.model_dump_json())


def turn_head(store: Store, session: Session, number: int) -> wire.Turn | None:
    """A turn without its items."""
    stored = store.redis.hget(keys.turns(session.conversation_id), number)
    return wire.Turn.model_validate_json(stored) if stored else None


def turns(store: Store, session: Session, numbers: Sequence[int]) -> list[wire.Turn]:
    key = keys.turns(session.conversation_id)
    heads = store.redis.hmget(key, [name for n in numbers for name in (n, f"{n}:count")]) if numbers else []
    found = [
        (n, head, int(count or 0)) for n, head, count in zip(numbers, heads[::2], heads[1::2], strict=True) if head
    ]
    places = [f"{number}:{place}" for number, _, count in found for place in range(count)]
    items = iter(store.redis.hmget(key, places) if places else [])
    return [
        wire.Turn.model_validate_json(f'{head[:-1]},"items":[{",".join(next(items) for _ in range(count))}]}}')
        for _, head, count in found
    ]


def show_text(change: Change, session: Session, piece: dict[str, object]) -> None:
    """Text as the agent displays it. It is published but kept out of the stream, which it would flood."""
    key = keys.live(session.conversation_id, session.turn)
    line = event_line(
        session.workspace, "live_text", role=session.role, session_id=session.session_id, turn=session.turn, **piece
    )
    change.write("RPUSH", key, msgspec.json.encode(piece).decode()).write("EXPIRE", key, LIVE_TTL_S)
    change.write("DEL", keys.live(session.conversation_id, session.turn - 2))
    change.write("PUBLISH", keys.workspace(session.project, session.workspace, "events"), line)


def shown_text(store: Store, session: Session, turn: int) -> wire.Live:
    messages: dict[str, wire.LiveMessage] = {}
    for piece in map(msgspec.json.decode, store.redis.lrange(keys.live(session.conversation_id, turn), 0, -1)):
        name = piece["message_id"]
        message = messages.setdefault(name, wire.LiveMessage(message_id=name, text="", final=False))
        message.text += piece["delta"]
        message.final = piece["final"]
    text = "\n".join(message.text for message in messages.values())
    return wire.Live(turn=turn, text=text, messages=list(messages.values()))


def send_snapshot(store: Store, send_id: str) -> tuple[Send | None, Change]:
    return parse_send(send_id, store.redis.get(keys.send(send_id)))


def parse_send(send_id: str, stored: str | None) -> tuple[Send | None, Change]:
    return Send.model_validate_json(stored) if stored else None, Change().expect(stored, "GET", keys.send(send_id))


def put_send(change: Change, send: Send, history: str | None = None) -> None:
    """Only a queued send keeps its text. One with a key lasts as long as the turns of `history`."""
    if send.status == "queued":
        change.write("SET", keys.send(send.id), send.model_dump_json())
        change.write("RPUSH", keys.queue(send.to), send.id)
        change.emit(send.to.project, send.to.workspace, "send_queued", role=send.to.role, chars=len(send.text))
        return
    lasting = send.keyed and send.status == "typed" and history
    expiry = () if lasting else ("EX", SETTLED_SEND_TTL_S)
    change.write("SET", keys.send(send.id), send.model_copy(update={"text": ""}).model_dump_json(), *expiry)
    if lasting and history:
        change.write("HSET", keys.turns(history), f"{send.turn}:send", send.id)
    if send.queue or send.keyed:  # a send with the same key can have been queued just now
        dequeue(change, send.to, send.id)


def dequeue(change: Change, address: Address, send_id: str) -> None:
    change.write("LREM", keys.queue(address), 1, send_id).wake(send_topic(send_id))


def claim(change: Change, send: Send) -> None:
    """Marks a queued send as one that its host is about to type. It keeps its place."""
    send.claims += 1
    change.write("SET", keys.send(send.id), send.model_dump_json())


def enqueue(store: Store, send: Send) -> None:
    """Puts the send at the end of its session's queue, unless its id is known."""
    while True:
        known, change = send_snapshot(store, send.id)
        if known and known.blocks(send):
            return
        put_send(change, send.model_copy(update={"status": "queued"}))
        if store.commit(change):
            return


def queue_length(store: Store, address: Address) -> int:
    return int(store.redis.llen(keys.queue(address)))


def queue_lengths(store: Store, addresses: Iterable[Address]) -> list[int]:
    pipe = store.redis.pipeline(transaction=False)
    for address in addresses:
        pipe.llen(keys.queue(address))
    return list(pipe.execute())


def queued(store: Store, address: Address) -> list[Send]:
    """The sends that wait for the session, oldest first, with their texts."""
    send_ids = store.redis.lrange(keys.queue(address), 0, -1)
    stored = store.redis.mget([keys.send(send_id) for send_id in send_ids])
    found = [Send.model_validate_json(value) for value in stored if value]
    return [send for send in found if send.status == "queued"]


def first_queued(store: Store, address: Address) -> tuple[str | None, Change]:
    """The id of the send at the head of the queue, and a change that holds only while that stays so."""
    send_id = store.redis.lindex(keys.queue(address), 0)
    return send_id, Change().expect(send_id, "LINDEX", keys.queue(address), "0")
