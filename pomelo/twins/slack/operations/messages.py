"""Posting, editing and scheduling messages."""

from pomelo.twins.kit import Json, Row, Scope
from pomelo.twins.slack.operations.base import Channel, Cursor, Objects, Workspace, error, method
from pomelo.twins.slack.operations.conversations import direct
from pomelo.twins.slack.schema import find_channel, find_user, new_id

MAX_TEXT = 40_000


class Content(Scope):
    def __init__(
        self, text: str = "", blocks: Objects = None, attachments: Objects = None, markdown_text: str = ""
    ) -> None:
        self.values = {"text": text or markdown_text, "blocks": blocks, "attachments": attachments}
        if not any(self.values.values()):
            raise error("no_text")
        if len(text or markdown_text) > MAX_TEXT:
            raise error("msg_too_long")


class Destination(Scope):
    """A user stands for the direct message with them, and a reply's `ts` for its thread."""

    def __init__(self, slack: Workspace, channel: str, thread_ts: str = "") -> None:
        is_user = not find_channel(slack.db, channel) and find_user(slack.db, channel)
        self.channel = direct(slack, [channel]) if is_user else Channel(slack, channel)
        # Slack posts to the channel itself when the thread does not exist.
        parent = slack.db.find("messages", channel=self.channel.id, ts=thread_ts) if thread_ts else None
        self.thread = parent["thread_ts"] or parent["ts"] if parent else None


def permalink(channel: Channel, ts: str) -> str:
    return f"https://{channel.slack.team['domain']}.slack.example/archives/{channel.id}/p{ts.replace('.', '')}"


@method("chat.postMessage")
def post_message(to: Destination, content: Content, reply_broadcast: bool = False, username: str | None = None) -> Json:
    """Post a message to a channel or a user, or with `thread_ts` to a thread."""
    row = to.channel.post(thread_ts=to.thread, broadcast=reply_broadcast, username=username, **content.values)
    return _sent(to.channel, row)


@method("chat.update")
def update_message(channel: Channel, ts: str, content: Content) -> Json:
    """Edit one of your messages."""
    row = channel.writable().message(ts)
    if row["user"] != channel.slack.me:
        raise error("cant_update_message")
    values = {key: v for key, v in content.values.items() if key != "attachments" or v is not None}
    row = channel.db.update("messages", row, edited=f"{channel.slack.now}.000000", **values)
    return _sent(channel, row) | {"text": row["text"]}


@method("chat.delete")
def delete_message(channel: Channel, ts: str) -> Json:
    """Delete one of your messages, or anyone's if you are an admin."""
    slack = channel.slack
    if channel.message(ts)["user"] != slack.me and not slack.user(slack.me)["is_admin"]:
        raise error("cant_delete_message")
    for table in ("messages", "reactions", "pins"):
        slack.db.delete(table, channel=channel.id, ts=ts)
    return {"channel": channel.id, "ts": ts}


@method("chat.getPermalink", reads=True)
def get_permalink(channel: Channel, message_ts: str) -> Json:
    """Get the link to a message."""
    return {"channel": channel.id, "permalink": permalink(channel, channel.message(message_ts)["ts"])}


@method("chat.scheduleMessage")
def schedule_message(to: Destination, content: Content, post_at: int) -> Json:
    """Schedule a message for a Unix time. The twin holds it and never posts it."""
    channel, id_ = to.channel.writable(), new_id(to.channel.db, "Q")
    if not 0 < post_at - channel.slack.now <= 120 * 86_400:
        raise error("time_in_past" if post_at <= channel.slack.now else "time_too_far")
    where = {"channel": channel.id, "post_at": post_at}
    channel.db.insert("scheduled_messages", id=id_, thread_ts=to.thread, **where, **content.values)
    return {"scheduled_message_id": id_, **where, "message": {"type": "delayed_message", **content.values}}


@method("chat.scheduledMessages.list", reads=True)
def list_scheduled_messages(
    slack: Workspace, cursor: Cursor, channel: str = "", oldest: float = 0, latest: float = 0
) -> Json:
    """List the scheduled messages, of one channel if given."""
    rows = slack.db.rows("scheduled_messages", **({"channel": Channel(slack, channel).id} if channel else {}))
    rows = [row for row in rows if oldest <= row["post_at"] <= (latest or row["post_at"])]
    shown = [{key: row[key] for key in ("id", "post_at", "text")} | {"channel_id": row["channel"]} for row in rows]
    return cursor.page("scheduled_messages", shown, "id", dict)


@method("chat.deleteScheduledMessage")
def delete_scheduled_message(channel: Channel, scheduled_message_id: str) -> None:
    """Withdraw a scheduled message."""
    if not channel.db.delete("scheduled_messages", channel=channel.id, id=scheduled_message_id):
        raise error("invalid_scheduled_message_id")


def _sent(channel: Channel, row: Row) -> Json:
    return {"channel": channel.id, "ts": row["ts"], "message": channel.show(row)}
