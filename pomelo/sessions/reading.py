"""The verbs that only read: `ls` and `read`."""

from pomelo.core import costs, requests, wire
from pomelo.core.durations import now_ms
from pomelo.core.errors import NotFound
from pomelo.core.records import Address, Session
from pomelo.store import sessions, turns, workspaces
from pomelo.store.connection import Store

RESULT_BYTES = 2048


def list_sessions(store: Store, project: str, workspace: str | None) -> wire.Sessions:
    """Return the sessions of a workspace, or of every workspace of the project if `workspace` is None."""
    names = [workspace] if workspace else workspaces.names(store, project)
    now = now_ms()
    found = sessions.of_workspaces(store, project, names)
    views = [session.view(now) for session in found]
    for view, length in zip(views, sessions.queue_lengths(store, found), strict=True):
        view.queued = length
    return wire.Sessions(workspace=workspace, sessions=views)


def by_session_id(store: Store, project: str, names: list[str], session_id: str) -> Session:
    """Return the present or past session with that id in one of the named workspaces, or raise NotFound."""
    for part in ("sessions", "past"):
        for session in sessions.of_workspaces(store, project, names, part):
            if session.session_id == session_id:
                return session
    raise NotFound(f"no session has the id {session_id!r}; `pom agent ls --json` shows them")


def read(store: Store, address: Address, asked: requests.Read) -> wire.Turns:
    """Return the turns that a request asks for. Long tool results are cut short, unless it asks for them in full."""
    if asked.session_id:
        session = by_session_id(store, address.project, [address.workspace], asked.session_id)
    else:
        session = sessions.get(store, address)
    number = asked.turn or session.turn
    if asked.since is None:
        found = turns.read(store, session, [number])
    else:
        found = turns.read(store, session, range(max(asked.since, 1), session.turn + 1))
    for turn in found:
        costs.price_turn(turn, session.prices)
    if not asked.full:
        for call in tool_calls(found):
            _shorten(call)
    reply = wire.Turns(handle=session.handle, session_id=session.session_id, turns=found)
    if asked.live:
        view = session.view(now_ms())
        reply.state = view.state
        reply.reason = view.reason
        reply.running = view.running
        reply.phase = view.phase
        reply.live = turns.shown_text(store, session, number)
    return reply


def tool_calls(among: list[wire.Turn]) -> list[wire.ToolCall]:
    """Return the tool calls of those turns, in order."""
    return [item for turn in among for item in turn.items if isinstance(item, wire.ToolCall)]


def _shorten(call: wire.ToolCall) -> None:
    call.result_file = None
    encoded = (call.result or "").encode()
    if len(encoded) > RESULT_BYTES:
        call.result = encoded[:RESULT_BYTES].decode(errors="ignore")
        call.truncated = True
