"""The app's searches through what is too long to send to a page whole: batches, and a session's turns."""

from collections.abc import Callable, Iterator

import msgspec

from pomelo.api import feed_parts
from pomelo.api.feed_parts import Json
from pomelo.core import requests, wire
from pomelo.core.records import Session
from pomelo.fleet.records import Batch
from pomelo.sessions import reading
from pomelo.store import batches, scenarios
from pomelo.store import turns as turn_store
from pomelo.store.connection import Store

TURNS_AT_ONCE = 50


def fleets(store: Store, text: str, skip: int, count: int) -> Json:
    """Return a page of the fleet batches whose id or project holds `text`, newest first, and their `total`."""

    def describe(name: str) -> str:
        batch = Batch.find(store, name)
        return f"{name} {batch.project}" if batch else ""

    names = _matching(batches.newest(store), text, describe)
    return {"total": len(names), "batches": feed_parts.fleet_summaries(store, names[skip : skip + count])}


def scenario_batches(store: Store, text: str, skip: int, count: int) -> Json:
    """Return a page of the scenario batches whose id, title, agent or model holds `text`, as `fleets` does."""

    def describe(name: str) -> str:
        summaries = feed_parts.scenario_summaries(store, [name])
        return " ".join(f"{name} {one['titles'][0]} {one['agent']} {one['model'] or ''}" for one in summaries)

    names = _matching(scenarios.newest(store, 0), text, describe)
    return {"total": len(names), "batches": feed_parts.scenario_summaries(store, names[skip : skip + count])}


def turns(store: Store, session: Session, text: str, skip: int, count: int) -> Json:
    """Return a page of the turns that hold `text`, newest first, and their `total`. A turn's number comes first."""
    wanted = text.casefold()
    numbers = [turn.turn for turn in _newest_first(store, session) if wanted in _words(turn).casefold()]
    named = wanted.removeprefix("turn ").removeprefix("#")
    if named.isdecimal() and 1 <= int(named) <= session.turn:
        numbers = list(dict.fromkeys([int(named), *numbers]))
    found = []
    for number in numbers[skip : skip + count]:
        found += reading.read(store, session, requests.Read(handle=session.handle, turn=number)).turns
    return {"total": len(numbers), "turns": [turn.model_dump(mode="json") for turn in found]}


def _matching(names: list[str], text: str, describe: Callable[[str], str]) -> list[str]:
    """Return the names whose description has every word of `text`."""
    words = text.casefold().split()
    if not words:
        return names
    descriptions = {name: describe(name).casefold() for name in names}
    return [name for name in names if all(word in descriptions[name] for word in words)]


def _newest_first(store: Store, session: Session) -> Iterator[wire.Turn]:
    numbers = range(session.turn, 0, -1)
    for first in range(0, len(numbers), TURNS_AT_ONCE):
        yield from turn_store.read(store, session, numbers[first : first + TURNS_AT_ONCE])


def _words(turn: wire.Turn) -> str:
    """Return all the text of a turn that a search looks through."""
    parts = [turn.prompt]
    for item in turn.items:
        if isinstance(item, wire.ToolCall):
            parts += [item.name, msgspec.json.encode(item.input).decode(), item.result or ""]
        else:
            parts.append(item.text)
    return "\n".join(parts)
