"""Following a workspace's events: at once through pub/sub, and without gaps through its stream."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec

from pomelo.api.services import RECHECK_S, Services
from pomelo.core import requests
from pomelo.core.events import Event
from pomelo.core.records import Address
from pomelo.sessions import waiting
from pomelo.store import channels, events, sessions, turns
from pomelo.store.change import event_line
from pomelo.store.connection import OUTAGES, Store
from pomelo.store.hub import Heard

_ENCODER = msgspec.json.Encoder()


async def follow(services: Services, project: str, workspace: str, seq: int) -> AsyncGenerator[list[Event], None]:
    """Yield each event after `seq`, once and in order, and live text. An empty list says that no more is there now."""
    async with services.hub.listen(channels.events(project, workspace)) as heard:
        event: Event | None = None
        while True:
            if event and "seq" not in event:  # live text, which the stream does not keep
                yield [event]
            elif event and event["seq"] == seq + 1:
                seq += 1
                yield [event]
            elif not event or event["seq"] > seq:  # pub/sub may have missed some, so read the stream
                with suppress(*OUTAGES):  # the hub says when Redis is back
                    while True:
                        page = await services.call(events.after, services.store, project, workspace, seq)
                        if not page:
                            break
                        missed = page[0]["seq"] - seq - 1
                        if missed:
                            yield [msgspec.json.decode(event_line(workspace, "replay_cut", missed=missed))]
                        seq = page[-1]["seq"]
                        yield page
                yield []
            event = await _next_event(heard)


async def _next_event(heard: asyncio.Queue[Heard]) -> Event | None:
    """Return the next event from pub/sub. Return None after a silence, and when pub/sub has connected again."""
    with suppress(TimeoutError):
        async with asyncio.timeout(RECHECK_S):
            _, message = await heard.get()
        if message:
            event: Event = msgspec.json.decode(message)
            return event
    return None


def starting_point(store: Store, project: str, workspace: str, asked: requests.Watch) -> tuple[int, int | None]:
    """Return the seq after which the watch begins, and the turn that its `until` means."""
    if asked.after is not None:
        seq = asked.after
    elif asked.from_start:
        seq = 0
    else:
        seq = events.last_seq(store, project, workspace)
    if not (asked.until and asked.role):
        return seq, None
    session = sessions.get(store, Address(project=project, workspace=workspace, role=asked.role))
    return seq, asked.turn or waiting.default_turn(session)


async def lines(
    services: Services, project: str, workspace: str, asked: requests.Watch, seq: int, turn: int | None
) -> AsyncGenerator[bytes, None]:
    """Yield a watch as NDJSON, until its timeout or the end of `turn`.

    An empty line now and then finds out whether the reader is still there.
    """
    address = Address(project=project, workspace=workspace, role=asked.role or "")
    deadline = None
    if asked.timeout is not None:
        deadline = asyncio.get_running_loop().time() + asked.timeout
    reached = None
    if turn:
        reached = await services.call(_reached, services.store, address, turn)
    caught_up = False
    async with aclosing(follow(services, project, workspace, seq)) as source:
        while not (reached and caught_up):
            try:
                async with asyncio.timeout_at(deadline if caught_up else None):  # a replay is never cut short
                    page = await anext(source)
            except TimeoutError:
                return
            shown = [event for event in page if _is_wanted(event, asked)]
            if shown:
                yield _ENCODER.encode_lines(shown)
            if not page:
                caught_up = True
                yield b"\n"
            if turn and not reached and any(_may_end_turn(event) for event in shown):
                reached = await services.call(_reached, services.store, address, turn)
    yield event_line(workspace, "watch_end", role=asked.role, reached=reached, for_turn=turn).encode() + b"\n"


def _is_wanted(event: Event, asked: requests.Watch) -> bool:
    if asked.role is not None and event.get("role", asked.role) != asked.role:
        return False
    return asked.live or event["event"] != "live_text"


def _may_end_turn(event: Event) -> bool:
    return event.get("state") == "died" or "stop_reason" in event.get("detail", ())


def _reached(store: Store, address: Address, number: int) -> str | None:
    """Return how a watch for the end of that turn is over, or None if it is not."""
    session = sessions.get(store, address)
    turn = turns.head(store, session, number)
    if turn and turn.stop_reason not in ("running", "died"):
        return "turn-end"
    if not session.alive or (turn and turn.stop_reason == "died"):
        return "died"
    return None
