"""The lines of a workspace's event stream, as `watch` shows them. docs/reference.md says which event has which fields.

They are typed dicts and not models, since a hook writes several and a replay reads thousands.
"""

from typing import Any, NotRequired, TypedDict

# `from` is a keyword, so these cannot be declared in a class.
Sides = TypedDict("Sides", {"from": str, "from_class": str, "to": str, "to_class": str}, total=False)


class TextPiece(TypedDict, total=False):
    """A piece of a message that an agent is displaying."""

    message_id: str
    index: int
    final: bool
    delta: str


class EventFields(Sides, TextPiece, total=False):
    """The fields that only some events have."""

    role: str | None

    # A session's status
    session_id: str | None
    state: str
    turn: int
    reason: str | None
    running: bool
    phase: str | None
    tool: str
    detail: dict[str, Any]  # what the agent CLI has reported

    # Sends and leases
    holder: str
    depth: int
    origin: str
    chars: int
    error: str
    message: str

    # Answers to requests and to the dialog about trust
    request: str
    scope: str
    decided_by: str
    via: str
    folder: str

    # A watch itself
    missed: int
    reached: str | None
    for_turn: int | None


class Event(EventFields):
    """One line of the stream, with the fields that every event has."""

    schema: str
    t_ms: int
    workspace: str
    event: str
    seq: NotRequired[int]  # its place in the stream, which does not keep live text
