"""Following a workspace's events: at once through pub/sub, and without gaps through its stream."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec

from pomelo.api.services import RECHECK_S, Services
from pomelo.core import requests
from pomelo.core.records import Address
from pomelo.sessions import waiting
from pomelo.store import events, keys, sessions
from pomelo.store.change import event_line
from pomelo.store.connection import OUTAGES, Store
from pomelo.store.events import Event

_ENCODER = msgspec.json.Encoder()


async def follow(services: Services, project: str, workspace: str, seq: int) -> AsyncGenerator[list[Event], None]:
    """Each event after `seq`, once and in order, and live text. An empty list marks that there is no more for now."""
    async with services.hub.listen(keys.workspace(project, workspace, "events")) as heard:
        message = None
        while True:
            event = msgspec.json.decode(message) if message else None
            if event and event.get("seq", seq + 1) == seq + 1:
                seq = event.get("seq", seq)
                yield [event]
            elif not event or event["seq"] > seq:
                with suppress(*OUTAGES):  # the hub says when Redis is back
                    while page := await services.call(events.after, services.store, project, workspace, seq):
                        if missed := page[0]["seq"] - seq - 1:
                            yield [msgspec.json.decode(event_line(workspace, "replay_cut", missed=missed))]
                        seq = page[-1]["seq"]
                        yield page
                yield []
            message = None
            with suppress(TimeoutError):
                async with asyncio.timeout(RECHECK_S):
                    message = (await heard.get())[1]


def starting_point(store: Store, project: str, workspace: str, asked: requests.Watch) -> tuple[int, int | None]:
    """The seq after which the watch begins, and the turn that its `until` means."""
    if (seq := asked.after) is None:
        seq = 0 if asked.from_start else events.last_seq(store, project, workspace)
    if not (asked.until and asked.role):
        return seq, None
    session = sessions.get(store, Address(project=project, workspace=workspace, role=asked.role))
    return seq, asked.turn or waiting.default_turn(session)


async def lines(
    services: Services, project: str, workspace: str, asked: requests.Watch, seq: int, turn: int | None
) -> AsyncGenerator[bytes, None]:
    """NDJSON. An empty line now and then finds out whether the reader is still there."""
    address = Address(project=project, workspace=workspace, role=asked.role or "")
    deadline = None if asked.timeout is None else asyncio.get_running_loop().time() + asked.timeout
    reached = await services.call(_ended, services.store, address, turn) if turn else None
    caught_up = False
    async with aclosing(follow(services, project, workspace, seq)) as source:
        while not (reached and caught_up):
            try:
                async with asyncio.timeout_at(deadline if caught_up else None):
                    page = await anext(source)
            except TimeoutError:
                return
            caught_up |= not page
            if shown := [event for event in page if _is_wanted(event, asked)]:
                yield _ENCODER.encode_lines(shown)
            elif not page:
                yield b"\n"
            if turn and not reached and any(map(_may_end_turn, shown)):
                reached = await services.call(_ended, services.store, address, turn)
    yield event_line(workspace, "watch_end", role=asked.role, reached=reached, for_turn=turn).encode() + b"\n"


def _is_wanted(event: Event, asked: requests.Watch) -> bool:
    return asked.role in (None, event.get("role", asked.role)) and (asked.live or event["event"] != "live_text")


def _may_end_turn(event: Event) -> bool:
    return event.get("state") == "died" or "stop_reason" in event.get("detail", ())


def _ended(store: Store, address: Address, number: int) -> str | None:
    session = sessions.get(store, address)
    turn = sessions.turn_head(store, session, number)
    if turn and turn.stop_reason not in ("running", "died"):
        return "turn-end"
    return "died" if not session.alive or (turn and turn.stop_reason == "died") else None
