"""The verbs that only read: `ls` and `read`."""

from pomelo.core import requests, wire
from pomelo.core.durations import now_ms
from pomelo.core.errors import NotFound
from pomelo.core.records import Address, Session
from pomelo.store import sessions, workspaces
from pomelo.store.connection import Store

RESULT_BYTES = 2048


def list_sessions(store: Store, project: str, workspace: str | None) -> wire.Sessions:
    """Of every workspace of the project when `workspace` is None."""
    names = [workspace] if workspace else workspaces.names(store, project)
    now = now_ms()
    found = sessions.of_workspaces(store, project, names)
    views = [session.view(now) for session in found]
    for view, length in zip(views, sessions.queue_lengths(store, found), strict=True):
        view.queued = length
    return wire.Sessions(workspace=workspace, sessions=views)


def by_session_id(store: Store, project: str, names: list[str], session_id: str) -> Session:
    for part in ("sessions", "past"):
        for session in sessions.of_workspaces(store, project, names, part):
            if session.session_id == session_id:
                return session
    raise NotFound(f"no session has the id {session_id!r}; `pom agent ls --json` shows them")


def read(store: Store, address: Address, asked: requests.Read) -> wire.Turns:
    if asked.session_id:
        session = by_session_id(store, address.project, [address.workspace], asked.session_id)
    else:
        session = sessions.get(store, address)
    number = asked.turn or session.turn
    numbers = [number] if asked.since is None else range(max(asked.since, 1), session.turn + 1)
    turns = sessions.turns(store, session, numbers)
    if not asked.full:
        for call in tool_calls(turns):
            _shorten(call)
    reply = wire.Turns(handle=session.handle, session_id=session.session_id, turns=turns)
    if asked.live:
        view = session.view(now_ms())
        reply.state, reply.reason, reply.running, reply.phase = (view.state, view.reason, view.running, view.phase)
        reply.live = sessions.shown_text(store, session, number)
    return reply


def tool_calls(turns: list[wire.Turn]) -> list[wire.ToolCall]:
    return [item for turn in turns for item in turn.items if isinstance(item, wire.ToolCall)]


def _shorten(call: wire.ToolCall) -> None:
    call.result_file = None
    if call.result and len(encoded := call.result.encode()) > RESULT_BYTES:
        call.result, call.truncated = encoded[:RESULT_BYTES].decode(errors="ignore"), True
