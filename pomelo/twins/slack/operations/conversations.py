"""Channels, their members and their history."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

from pomelo.twins.kit import Json, Row, Scope
from pomelo.twins.slack.operations.base import (
    LOCALE,
    MAX_PAGE,
    PAGE,
    Channel,
    Cursor,
    Words,
    Workspace,
    error,
    method,
    without,
)
from pomelo.twins.slack.schema import new_id, timestamp

Moment = Annotated[Decimal, Field(ge=0, lt=10**10), BeforeValidator(lambda value: value or 0)]

KINDS = ("public_channel", "private_channel", "im", "mpim")
MAX_TOPIC = 250
MAX_IN_DIRECT_MESSAGE = 8  # besides the agent


class Window(Scope):
    """A range of time, as its first and its last `ts`."""

    def __init__(self, oldest: Moment = Decimal(0), latest: Moment = Decimal(0), inclusive: bool = False) -> None:
        margin = 0 if inclusive else 1  # in microseconds
        self.oldest = timestamp(int(oldest * 10**6) + margin)
        self.latest = ":"  # sorts after digits
        if latest:
            self.latest = timestamp(int(latest * 10**6) - margin)


class Listing(Scope):
    """The filters and the paging of a list of channels."""

    def __init__(
        self, slack: Workspace, cursor: Cursor, types: Words | None = None, exclude_archived: bool = False
    ) -> None:
        self.slack = slack
        self.cursor = cursor
        self.exclude_archived = exclude_archived
        self.kinds = types or ["public_channel"]
        if not types and slack.call.over_mcp:
            self.kinds.append("private_channel")
        if not set(self.kinds) <= set(KINDS):
            raise error("invalid_types")

    def of(self, channels: list[Row], view: Callable[[Channel], Json]) -> Json:
        rows = [row for row in channels if row["kind"] in self.kinds]
        if self.exclude_archived:
            rows = [row for row in rows if not row["is_archived"]]
        return self.cursor.page("channels", rows, "id", lambda row: view(Channel(self.slack, row["id"])))


@method("conversations.list", reads=True)
def list_channels(slack: Workspace, listing: Listing) -> Json:
    """List channels. `types` may have public_channel, private_channel, im and mpim."""
    return listing.of(slack.channels(), Channel.counted)


@method("users.conversations", reads=True, tool=False)
def list_user_channels(slack: Workspace, listing: Listing, user: str = "") -> Json:
    member = slack.user(user or slack.me)["id"]
    rows = [row for row in slack.channels() if slack.is_member(row["id"], member)]
    return listing.of(rows, lambda channel: without(channel.view(), "is_member"))


@method("conversations.info", reads=True)
def get_channel(channel: Channel, include_locale: bool = False, include_num_members: bool = False) -> Json:
    """Get a channel by its id."""
    view = channel.counted() if include_num_members else channel.view()
    if include_locale:
        view["locale"] = LOCALE
    return {"channel": view}


@method("conversations.create", tool=False)
def create_conversation(slack: Workspace, name: str, is_private: bool = False) -> Json:
    if not name:
        raise error("invalid_name_required")
    if len(name) > 80:
        raise error("invalid_name_maxlength")
    if not re.fullmatch(r"[\w-]+", name) or name != name.lower():
        raise error("invalid_name_specials")
    if not name.strip("-_"):
        raise error("invalid_name_punctuation")
    if slack.db.find("channels", name=name):
        raise error("name_taken")
    kind = "private_channel" if is_private else "public_channel"
    return get_channel(_create(slack, name, kind, {slack.me}))


@method("conversations.open")
def open_conversation(
    slack: Workspace,
    users: Words | None = None,
    channel: str = "",
    return_im: bool = False,
    prevent_creation: bool = False,
) -> Json:
    """Open a direct message with one user or several, by their ids, or one that exists by its id."""
    if not (users or channel):
        raise error("users_list_not_supplied")
    opened = direct(slack, users, create=not prevent_creation) if users else Channel(slack, channel)
    if opened.row["kind"] not in ("im", "mpim"):
        raise error("method_not_supported_for_channel_type")
    if not return_im:
        return {"channel": {"id": opened.id}}
    shown = ("id", "created", "is_im", "is_org_shared", "user")
    return {"channel": {key: value for key, value in opened.view().items() if key in shown}}


def direct(slack: Workspace, users: list[str], create: bool = True) -> Channel:
    """Return the agent's direct message with these users, opening it if `create` allows."""
    members = {slack.me, *(slack.user(id_)["id"] for id_ in users)}
    if len(members) > MAX_IN_DIRECT_MESSAGE + 1:
        raise error("too_many_users")
    for row in slack.channels():
        if row["kind"] in ("im", "mpim") and members == set(slack.members(row["id"])):
            return Channel(slack, row["id"])
    if not create:
        raise error("channel_not_found")
    kind = "im" if len(members) < 3 else "mpim"
    return _create(slack, f"dm:{'+'.join(sorted(members))}", kind, members)


@method("conversations.archive")
def archive_channel(channel: Channel) -> None:
    """Archive a channel."""
    if channel.row["is_archived"]:
        raise error("already_archived")
    if channel.row["name"] == "general":
        raise error("cant_archive_general")
    channel.db.update("channels", _joinable(channel).joined().row, is_archived=True)


@method("conversations.unarchive")
def unarchive_channel(channel: Channel) -> None:
    """Bring back an archived channel."""
    if not channel.row["is_archived"]:
        raise error("not_archived")
    channel.db.update("channels", channel.row, is_archived=False)


@method("conversations.invite")
def invite_to_channel(channel: Channel, users: Words, force: bool = False) -> Json:
    """Add users to a channel, by their ids. With `force`, ids that nobody has are passed over."""
    slack = _joinable(channel).joined().slack
    if not users:
        raise error("no_user")
    if force:
        users = [id_ for id_ in users if slack.db.find("users", id=id_)] or users
    for user in dict.fromkeys(slack.user(id_)["id"] for id_ in users):
        if user == slack.me:
            raise error("cant_invite_self")
        if slack.is_member(channel.id, user):
            raise error("already_in_channel")
        slack.db.insert("members", channel=channel.id, user=user)
    return get_channel(channel)


@method("conversations.join")
def join_channel(channel: Channel) -> Json:
    """Join a public channel."""
    if channel.row["kind"] != "public_channel":
        raise error("method_not_supported_for_channel_type")
    if not _joinable(channel).slack.is_member(channel.id):
        channel.db.insert("members", channel=channel.id, user=channel.slack.me)
    return get_channel(channel)


@method("conversations.leave")
def leave_channel(channel: Channel) -> Json:
    """Leave a channel."""
    if channel.row["kind"] == "im":
        raise error("method_not_supported_for_channel_type")
    if channel.writable().row["name"] == "general":
        raise error("cant_leave_general")
    if channel.db.delete("members", channel=channel.id, user=channel.slack.me):
        return {}
    return {"not_in_channel": True}


@method("conversations.kick")
def remove_from_channel(channel: Channel, user: str) -> None:
    """Remove a user from a channel."""
    id_ = channel.slack.user(user)["id"]
    if id_ == channel.slack.me:
        raise error("cant_kick_self")
    if _joinable(channel).joined().row["name"] == "general":
        raise error("cant_kick_from_general")
    if not channel.db.delete("members", channel=channel.id, user=id_):
        raise error("not_in_channel")


@method("conversations.members", reads=True, tool=False)
def list_channel_members(channel: Channel, cursor: Cursor) -> Json:
    return cursor.page("members", channel.db.rows("members", channel=channel.id), "user", lambda row: row["user"])


@method("conversations.setTopic")
def set_channel_topic(channel: Channel, topic: str) -> Json:
    """Set a channel's topic."""
    channel.row = channel.db.update("channels", channel.writable().joined().row, topic=_short(topic))
    return get_channel(channel)


@method("conversations.setPurpose")
def set_channel_purpose(channel: Channel, purpose: str) -> Json:
    """Set a channel's purpose."""
    channel.row = channel.db.update("channels", channel.writable().joined().row, purpose=_short(purpose))
    return get_channel(channel)


@method("conversations.history", reads=True)
def get_channel_history(channel: Channel, cursor: Cursor, window: Window, include_all_metadata: bool = False) -> Json:
    """Read a channel's messages, newest first, without the replies in threads."""
    sql = """SELECT * FROM messages WHERE channel = ? AND ts BETWEEN ? AND ? AND (thread_ts IS NULL OR broadcast)
             ORDER BY ts DESC LIMIT ?"""
    bounds = (window.oldest, cursor.start or window.latest)
    rows = channel.readable().db.all(sql, channel.id, *bounds, (cursor.limit or PAGE) + 1)
    return _with_more(cursor.first("messages", rows, "ts", lambda row: channel.show(row, include_all_metadata)))


@method("conversations.replies", reads=True)
def get_thread_replies(
    channel: Channel, ts: str, cursor: Cursor, window: Window, include_all_metadata: bool = False
) -> Json:
    """Read a thread: its first message, then the replies."""
    root = channel.readable().message(ts, "thread_not_found")["thread_ts"] or ts
    sql = """SELECT * FROM messages WHERE channel = ?1 AND (ts = ?2 OR thread_ts = ?2 AND ts BETWEEN ?3 AND ?4)
             ORDER BY ts"""
    rows = channel.db.all(sql, channel.id, root, window.oldest, window.latest)

    def show(row: Row) -> Json:
        return without(channel.show(row, include_all_metadata), "icons", "subtype", "username")

    return _with_more(cursor.page("messages", rows, "ts", show, usual=MAX_PAGE))


def _with_more(page: Json) -> Json:
    return page | {"has_more": bool(page["response_metadata"]["next_cursor"])}


def _short(text: str) -> str:
    if len(text) > MAX_TOPIC:
        raise error("too_long")
    return text


def _joinable(channel: Channel) -> Channel:
    """Return the channel if its members can change. Those of a direct message cannot."""
    if not channel.row["kind"].endswith("channel"):
        raise error("method_not_supported_for_channel_type")
    return channel.writable()


def _create(slack: Workspace, name: str, kind: str, members: set[str]) -> Channel:
    id_ = new_id(slack.db, "D" if kind == "im" else "C")
    slack.db.insert("channels", id=id_, name=name, kind=kind, creator=slack.me, created=slack.now)
    for user in sorted(members):
        slack.db.insert("members", channel=id_, user=user)
    return Channel(slack, id_)
