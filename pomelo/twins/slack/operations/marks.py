"""Reactions, pins and bookmarks."""

import re
from typing import Literal

from pomelo.twins.kit import Json, Name, Row
from pomelo.twins.slack.operations.base import Channel, Workspace, error, method, without
from pomelo.twins.slack.operations.emoji import is_emoji
from pomelo.twins.slack.schema import emoji_name, new_id

MAX_REACTIONS_OF_A_USER = 23
MAX_EMOJI = 50  # on one message


@method("reactions.add", tool=False)
def add_reaction(channel: Channel, timestamp: str, name: str) -> None:
    reaction = _reaction(channel.writable(), timestamp, name)
    if channel.db.find("reactions", **reaction):
        raise error("already_reacted")
    present = channel.db.rows("reactions", channel=channel.id, ts=reaction["ts"])
    if sum(row["user"] == reaction["user"] for row in present) >= MAX_REACTIONS_OF_A_USER:
        raise error("too_many_reactions")
    if len({row["name"] for row in (*present, reaction)}) > MAX_EMOJI:
        raise error("too_many_emoji")
    channel.db.insert("reactions", **reaction)


@method("reactions.remove")
def remove_reaction(channel: Channel, timestamp: str, name: str) -> None:
    """Take back one of your reactions."""
    if not channel.db.delete("reactions", **_reaction(channel, timestamp, name)):
        raise error("no_reaction")


@method("reactions.get", reads=True)
def get_reactions(channel: Channel, timestamp: str) -> Json:
    """Get a message with its reactions."""
    thread = ("thread_ts", "reply_count", "reply_users", "latest_reply")
    return _item(channel, timestamp, "attachments", *thread)


@method("pins.add")
def add_pin(channel: Channel, timestamp: str) -> None:
    """Pin a message."""
    message = channel.writable().joined().message(timestamp)
    if channel.db.find("pins", channel=channel.id, ts=message["ts"]):
        raise error("already_pinned")
    channel.db.insert("pins", channel=channel.id, ts=timestamp)


@method("pins.remove")
def remove_pin(channel: Channel, timestamp: str) -> None:
    """Unpin a message."""
    message = channel.joined().message(timestamp)
    if not channel.db.delete("pins", channel=channel.id, ts=message["ts"]):
        raise error("no_pin")


@method("pins.list", reads=True)
def list_pins(channel: Channel) -> Json:
    """List a channel's pinned messages."""
    return {"items": [_item(channel, row["ts"]) for row in channel.db.rows("pins", channel=channel.id)]}


@method("bookmarks.add")
def add_bookmark(
    slack: Workspace, channel_id: str, title: Name, type: Literal["link"], link: str, emoji: str = ""
) -> Json:
    """Bookmark a link in a channel."""
    channel = Channel(slack, channel_id).writable().joined()
    if not re.fullmatch(r"https?://\S+", link):
        raise error("invalid_link")
    if emoji and not is_emoji(slack.db, emoji.strip(":")):
        raise error("invalid_emoji")
    values = {"channel": channel.id, "title": title, "link": link, "emoji": emoji}
    return {"bookmark": _bookmark(slack.db.create("bookmarks", id=new_id(slack.db, "Bk"), **values))}


@method("bookmarks.remove")
def remove_bookmark(slack: Workspace, channel_id: str, bookmark_id: str) -> None:
    """Remove a bookmark."""
    channel = Channel(slack, channel_id).joined()
    if not slack.db.delete("bookmarks", channel=channel.id, id=bookmark_id):
        raise error("not_found")


@method("bookmarks.list", reads=True)
def list_bookmarks(slack: Workspace, channel_id: str) -> Json:
    """List a channel's bookmarks."""
    rows = slack.db.rows("bookmarks", channel=Channel(slack, channel_id).id)
    return {"bookmarks": [_bookmark(row) for row in rows]}


def _item(channel: Channel, ts: str, *left_out: str) -> Json:
    view = channel.show(channel.message(ts))
    message = without(view, "edited", "icons", "metadata", "subtype", "username", *left_out)
    return {"type": "message", "channel": channel.id, "message": message}


def _reaction(channel: Channel, ts: str, name: str) -> Row:
    if not is_emoji(channel.db, name):
        raise error("invalid_name")
    return {"channel": channel.id, "ts": channel.message(ts)["ts"], "name": emoji_name(name), "user": channel.slack.me}


def _bookmark(row: Row) -> Json:
    return {key: row[key] for key in ("id", "title", "link", "emoji")} | {"channel_id": row["channel"], "type": "link"}
