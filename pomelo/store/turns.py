"""Turns, and the live text of a running turn. Every read and write of a turn goes through this module.

A turn is stored as a head, which is all of it but its items, and one blob for each item. A change to a long turn
therefore writes only the items that changed.
"""

from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec

from pomelo.core import wire
from pomelo.core.records import Session
from pomelo.store import blobs, keys
from pomelo.store.change import Change, event_line
from pomelo.store.connection import Store

LIVE_TTL_S = 3600


def put(change: Change, session: Session, turn: wire.Turn, changed: Iterable[int] = ()) -> None:
    """Have the change store a turn's head, and its items at the `changed` places."""
    key, number = keys.turns(session.conversation_id), turn.turn
    change._write("HSET", key, number, turn.model_dump_json(exclude={"items"}))
    if turn.items:
        change._write("HSET", key, f"{number}:count", len(turn.items))
    for place in changed:
        blobs.write(
            change, blobs.turn_item(session.conversation_id, number, place), turn.items[place].model_dump_json()
        )


def head(store: Store, session: Session, number: int) -> wire.Turn | None:
    """Return a turn without its items, or None if the session has no such turn."""
    stored = store._redis.hget(keys.turns(session.conversation_id), number)
    if not stored:
        return None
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
    """Parse a turn from its stored parts. They are joined first, since one parse is much faster than many."""
    items = []
    for item in stored_items:
        assert item is not None, "an item is stored in the commit that counts it"
        items.append(item)
    joined = ",".join(items)
    return wire.Turn.model_validate_json(f'{stored_head[:-1]},"items":[{joined}]}}')


def show_text(change: Change, session: Session, piece: dict[str, object]) -> None:
    """Have the change keep and publish a piece of text that the agent displays in its running turn.

    The piece has a `message_id`, an `index`, a `delta` and `final`. It stays out of the event stream, which it would
    flood.
    """
    key = keys.live(session.conversation_id, session.turn)
    line = event_line(
        session.workspace, "live_text", role=session.role, session_id=session.session_id, turn=session.turn, **piece
    )
    change._write("RPUSH", key, msgspec.json.encode(piece).decode())._write("EXPIRE", key, LIVE_TTL_S)
    change._write("DEL", keys.live(session.conversation_id, session.turn - 2))
    change._write("PUBLISH", keys.workspace(session.project, session.workspace, "events"), line)


def shown_text(store: Store, session: Session, turn: int) -> wire.Live:
    """Return the text that the agent has displayed in a turn. Only that of the last two turns is kept."""
    messages: dict[str, wire.LiveMessage] = {}
    for stored in store._redis.lrange(keys.live(session.conversation_id, turn), 0, -1):
        piece = msgspec.json.decode(stored)
        name = piece["message_id"]
        message = messages.setdefault(name, wire.LiveMessage(message_id=name, text="", final=False))
        message.text += piece["delta"]
        message.final = piece["final"]
    text = "\n".join(message.text for message in messages.values())
    return wire.Live(turn=turn, text=text, messages=list(messages.values()))
