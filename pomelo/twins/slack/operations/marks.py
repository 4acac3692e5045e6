"""Reactions, pins and bookmarks."""

from pomelo.twins.kit import Json, Row
from pomelo.twins.slack.operations.base import Channel, Workspace, error, method
from pomelo.twins.slack.schema import EMOJI, emoji_name, new_id


@method("reactions.add")
def add_reaction(channel: Channel, timestamp: str, name: str) -> None:
    """React to a message with an emoji's name."""
    reaction = _reaction(channel.writable(), timestamp, name)
    if channel.db.find("reactions", **reaction):
        raise error("already_reacted")
    channel.db.insert("reactions", **reaction)


@method("reactions.remove")
def remove_reaction(channel: Channel, timestamp: str, name: str) -> None:
    """Take back one of your reactions."""
    if not channel.db.delete("reactions", **_reaction(channel, timestamp, name)):
        raise error("no_reaction")


@method("reactions.get", reads=True)
def get_reactions(channel: Channel, timestamp: str) -> Json:
    """Get a message with its reactions."""
    return {"type": "message", "channel": channel.id, "message": channel.show(channel.message(timestamp))}


@method("pins.add")
def add_pin(channel: Channel, timestamp: str) -> None:
    """Pin a message."""
    if channel.db.find("pins", channel=channel.id, ts=channel.writable().message(timestamp)["ts"]):
        raise error("already_pinned")
    channel.db.insert("pins", channel=channel.id, ts=timestamp)


@method("pins.remove")
def remove_pin(channel: Channel, timestamp: str) -> None:
    """Unpin a message."""
    if not channel.db.delete("pins", channel=channel.id, ts=timestamp):
        raise error("no_pin")


@method("pins.list", reads=True)
def list_pins(channel: Channel) -> Json:
    """List a channel's pinned messages."""
    return {"items": [get_reactions(channel, row["ts"]) for row in channel.db.rows("pins", channel=channel.id)]}


@method("bookmarks.add")
def add_bookmark(slack: Workspace, channel_id: str, title: str, link: str, emoji: str = "") -> Json:
    """Bookmark a link in a channel."""
    values = {"channel": Channel(slack, channel_id).writable().id, "title": title, "link": link, "emoji": emoji}
    return {"bookmark": _bookmark(slack.db.create("bookmarks", id=new_id(slack.db, "Bk"), **values))}


@method("bookmarks.remove")
def remove_bookmark(slack: Workspace, channel_id: str, bookmark_id: str) -> None:
    """Remove a bookmark."""
    if not slack.db.delete("bookmarks", channel=Channel(slack, channel_id).id, id=bookmark_id):
        raise error("not_found")


@method("bookmarks.list", reads=True)
def list_bookmarks(slack: Workspace, channel_id: str) -> Json:
    """List a channel's bookmarks."""
    return {"bookmarks": list(map(_bookmark, slack.db.rows("bookmarks", channel=Channel(slack, channel_id).id)))}


def _reaction(channel: Channel, ts: str, name: str) -> Row:
    if not EMOJI.fullmatch(emoji_name(name)):
        raise error("invalid_name")
    return {"channel": channel.id, "ts": channel.message(ts)["ts"], "name": emoji_name(name), "user": channel.slack.me}


def _bookmark(row: Row) -> Json:
    return {key: row[key] for key in ("id", "title", "link", "emoji")} | {"channel_id": row["channel"], "type": "link"}
