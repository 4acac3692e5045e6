"""Turns, and the live text of a running turn. Every read and write of a turn goes through this module.

A turn is stored as a head, which is all of it but its items, and one blob for each item. A change to a long turn
therefore writes only the items that changed.
"""

from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec

from pomelo.core import wire
from pomelo.core.events import TextPiece
from pomelo.core.records import Session
from pomelo.store import blobs, channels, keys
from pomelo.store.change import Change, Commands, Operation, event_line
from pomelo.store.connection import AsyncStore, Store

LIVE_TTL_S = 3600
LIVE_TURNS = 2  # the live text of so many of a session's last turns is kept


class PutTurn(Operation, frozen=True, tag="put_turn"):
    """Store a turn's head, the number of its items, and those of them that have changed."""

    conversation_id: str
    turn: int
    head: str  # JSON of the wire.Turn without its items
    count: int
    items: dict[int, str]  # JSON of each changed item, by its place

    def add_to(self, commands: Commands) -> None:
        key = keys.turns(self.conversation_id)
        commands.write("HSET", key, self.turn, self.head)
        if self.count:  # a turn that is ended from its head alone keeps the items that it had
            commands.write("HSET", key, f"{self.turn}:count", self.count)
        for place, item in self.items.items():
            blob = blobs.turn_item(self.conversation_id, self.turn, place)
            blobs.PutBlob(blob, item).add_to(commands)


class LinkSend(Operation, frozen=True, tag="link_send"):
    """Note which send began a turn, so that the send's record can be deleted with the conversation."""

    conversation_id: str
    turn: int
    send_id: str

    def add_to(self, commands: Commands) -> None:
        commands.write("HSET", keys.turns(self.conversation_id), f"{self.turn}:send", self.send_id)


class ShowText(Operation, frozen=True, tag="show_text"):
    """Keep a piece of a turn's live text, and publish it. It stays out of the event stream, which it would flood."""

    project: str
    workspace: str
    conversation_id: str
    turn: int
    piece: str  # JSON
    line: str  # the `live_text` event

    def add_to(self, commands: Commands) -> None:
        key = keys.live(self.conversation_id, self.turn)
        commands.write("RPUSH", key, self.piece)
        commands.write("EXPIRE", key, LIVE_TTL_S)
        commands.write("DEL", keys.live(self.conversation_id, self.turn - LIVE_TURNS))
        commands.write("PUBLISH", channels.events(self.project, self.workspace), self.line)


def put(change: Change, session: Session, turn: wire.Turn, changed: Iterable[int] = ()) -> None:
    """Have the change store a turn's head, and its items at the `changed` places."""
    head_json = turn.model_dump_json(exclude={"items"})
    items = {place: turn.items[place].model_dump_json() for place in changed}
    change._add(PutTurn(session.conversation_id, turn.turn, head_json, len(turn.items), items))


def head(store: Store, session: Session, number: int) -> wire.Turn | None:
    """Return a turn without its items, or None if the session has no such turn."""
    stored = store._redis.hget(keys.turns(session.conversation_id), number)
    if not stored:
        return None
    return wire.Turn.model_validate_json(stored)


async def last_head(store: AsyncStore, session: Session) -> wire.Turn:
    """Return the session's last turn without its items. The session must have begun one."""
    stored = await store._redis.hget(keys.turns(session.conversation_id), session.turn)
    return wire.Turn.model_validate_json(stored)


def read(store: Store, session: Session, numbers: Sequence[int]) -> list[wire.Turn]:
    """Return those of the numbered turns that exist, with their items. It takes two round trips at most."""
    if not numbers:
        return []
    fields: list[int | str] = []
    for number in numbers:
        fields += [number, f"{number}:count"]
    stored = store._redis.hmget(keys.turns(session.conversation_id), fields)

    heads = []
    wanted = []
    for number, stored_head, stored_count in zip(numbers, stored[::2], stored[1::2], strict=True):
        if stored_head:
            count = int(stored_count or 0)
            heads.append((stored_head, count))
            wanted += [blobs.turn_item(session.conversation_id, number, place) for place in range(count)]
    items = iter(blobs.read_many(store, wanted))
    return [_assemble(stored_head, islice(items, count)) for stored_head, count in heads]


def _assemble(stored_head: str, stored_items: Iterable[str | None]) -> wire.Turn:
    """Parse a turn from its stored parts. They are joined first, so that there is one parse for all of them."""
    items = []
    for item in stored_items:
        assert item is not None, "an item is stored in the commit that counts it"
        items.append(item)
    return wire.Turn.model_validate_json(f'{stored_head[:-1]},"items":[{",".join(items)}]}}')


def linked_sends(store: Store, session: Session) -> list[str]:
    """Return the ids of the sends that last as long as the session's turns, because they have a key."""
    fields = [f"{number}:send" for number in range(session.turn + 1)]
    send_ids = store._redis.hmget(keys.turns(session.conversation_id), fields)
    return [send_id for send_id in send_ids if send_id]


def delete_all(change: Change, session: Session) -> None:
    """Have the change delete every turn of the session, with its items and its live text."""
    live = [keys.live(session.conversation_id, session.turn - back) for back in range(LIVE_TURNS)]
    change._write("DEL", keys.turns(session.conversation_id), *live)


def show_text(change: Change, session: Session, piece: TextPiece) -> None:
    """Have the change keep and publish a piece of the text that the agent displays in its running turn."""
    line = event_line(
        session.workspace, "live_text", role=session.role, session_id=session.session_id, turn=session.turn, **piece
    )
    piece_json = msgspec.json.encode(piece).decode()
    change._add(ShowText(session.project, session.workspace, session.conversation_id, session.turn, piece_json, line))


def shown_text(store: Store, session: Session, turn: int) -> wire.Live:
    """Return the text that the agent has displayed in one of its last two turns."""
    messages: dict[str, wire.LiveMessage] = {}
    for stored in store._redis.lrange(keys.live(session.conversation_id, turn), 0, -1):
        piece = msgspec.json.decode(stored)
        name = piece["message_id"]
        message = messages.setdefault(name, wire.LiveMessage(message_id=name, text="", final=False))
        message.text += piece["delta"]
        message.final = piece["final"]
    text = "\n".join(message.text for message in messages.values())
    return wire.Live(turn=turn, text=text, messages=list(messages.values()))
