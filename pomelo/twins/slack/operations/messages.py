"""Posting, editing and scheduling messages."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field

from pomelo.twins.kit import Call, Json, Refusal, Row, Scope
from pomelo.twins.slack.operations.base import Channel, Cursor, Workspace, decoded, error, method
from pomelo.twins.slack.operations.blocks import MAX_MARKDOWN, check_blocks
from pomelo.twins.slack.operations.conversations import direct
from pomelo.twins.slack.schema import find_channel, find_user, new_id

# These are JSON, or JSON text in a form. Each has error codes of its own, so `Content` checks them.
Objects = Annotated[Any, Field(json_schema_extra={"type": "array", "items": {"type": "object"}})]
Object = Annotated[Any, Field(json_schema_extra={"type": "object"})]

MAX_TEXT = 40_000
MAX_EDITED_TEXT = 4_000
MAX_ATTACHMENTS = 100
MAX_DELAY = 120 * 86_400
DELETE_CUTOFF = 60  # seconds before it is due, a scheduled message can no longer be deleted
_SHOWN_AFTER_EDIT = ("type", "user", "text", "bot_id", "blocks", "files", "edited", "metadata")
_NAME = re.compile(r"(?<![\w<|/])([@#])([\w.-]*\w)")


class Content(Scope):
    """What a message says, once validated. `values` are its columns."""

    def __init__(
        self,
        slack: Workspace,
        text: str = "",
        blocks: Objects = None,
        attachments: Objects = None,
        markdown_text: str = "",
        metadata: Object = None,
        link_names: bool = False,
        parse: Literal["none", "full", "client"] = "none",
    ) -> None:
        if markdown_text and (text or blocks):
            raise error("markdown_text_conflict")
        if len(text) > MAX_TEXT or len(markdown_text) > MAX_MARKDOWN:
            raise error("msg_too_long")
        if link_names or parse == "full":
            text = _NAME.sub(lambda name: _linked(slack, name), text)
        self.values: Json = {
            "text": text or markdown_text,
            "blocks": read_blocks(blocks),
            "attachments": _read_attachments(attachments),
        }
        if not any(self.values.values()):
            raise error("no_text")
        self.values["metadata"] = _read_metadata(metadata)


class Display(Scope):
    """How a client is to show a message.

    The twin keeps the choices; with no web to fetch, no link has a preview.
    """

    def __init__(
        self, mrkdwn: bool | None = None, unfurl_links: bool | None = None, unfurl_media: bool | None = None
    ) -> None:
        choices = {"mrkdwn": mrkdwn, "unfurl_links": unfurl_links, "unfurl_media": unfurl_media}
        self.options = {name: value for name, value in choices.items() if value is not None}


class Persona(Scope):
    """The name and the picture that a message is posted under."""

    def __init__(self, username: str = "", icon_emoji: str = "", icon_url: str = "", as_user: bool = False) -> None:
        self.values: Json = {}
        if as_user:
            return
        if username:
            self.values["username"] = username
        if icon_emoji:
            self.values["icons"] = {"emoji": icon_emoji}
        elif icon_url:
            self.values["icons"] = {"image_48": icon_url}


class Destination(Scope):
    """Where a message goes. Only here may a channel go by its name.

    A user stands for the direct message with them, and a reply's `ts` for its thread.
    """

    def __init__(self, slack: Workspace, channel: str, thread_ts: str = "", reply_broadcast: bool = False) -> None:
        user = slack.db.find("users", id=channel)
        if channel.startswith("@"):
            user = find_user(slack.db, channel)
        named = find_channel(slack.db, channel)
        if user and not named:
            self.channel = direct(slack, [user["id"]])
        else:
            self.channel = Channel(slack, named["id"] if named else channel)
        if not re.fullmatch(r"[0-9]*\.?[0-9]*", thread_ts):
            raise error("invalid_thread_ts")
        # Slack posts to the channel itself when the thread does not exist.
        parent = None
        if thread_ts:
            parent = slack.db.find("messages", channel=self.channel.id, ts=thread_ts)
        self.values: Json = {}
        if parent:
            self.values = {"thread_ts": parent["thread_ts"] or parent["ts"], "broadcast": reply_broadcast}


def read_blocks(value: Any) -> list[Json] | None:
    blocks: list[Json] | None = _read_json(value, list, "invalid_blocks_format")
    if blocks:
        check_blocks(blocks)
    return blocks


def _read_attachments(value: Any) -> list[Json] | None:
    attachments: list[Json] | None = _read_json(value, list, "invalid_attachments")
    if len(attachments or []) > MAX_ATTACHMENTS:
        raise error("too_many_attachments")
    for attachment in attachments or []:
        if not isinstance(attachment, dict):
            raise error("invalid_attachments", "an attachment must be an object")
        if attachment.get("blocks"):
            check_blocks(attachment["blocks"], "invalid_attachments")
    return attachments


def _read_metadata(value: Any) -> Json | None:
    metadata: Json | None = _read_json(value, dict, "invalid_metadata_format")
    if metadata:
        has_type = isinstance(metadata.get("event_type"), str)
        has_payload = isinstance(metadata.get("event_payload"), dict)
        if not (has_type and has_payload):
            raise error("invalid_metadata_schema", "metadata needs an event_type and an event_payload")
    return metadata


def _read_json(value: Any, kind: type, code: str) -> Any:
    """Return an argument that is None or of that kind, maybe as JSON text.

    Else raise the error `code`.
    """
    try:
        value = decoded(value)
    except Refusal as refusal:
        raise error(code, refusal.message) from None
    if value is not None and not isinstance(value, kind):
        raise error(code)
    return value


def _linked(slack: Workspace, found: re.Match[str]) -> str:
    """Return the link for an @name or a #name, or the name as it is if the agent sees no such thing."""
    sign, name = found.groups()
    if sign == "@" and name in ("channel", "here", "everyone"):
        return f"<!{name}>"
    table = "users" if sign == "@" else "channels"
    row = slack.db.find(table, name=name)
    if row and (sign == "@" or slack.sees(row)):
        return f"<{sign}{row['id']}>"
    return found[0]


def permalink(channel: Channel, ts: str) -> str:
    return f"https://{channel.slack.team['domain']}.slack.example/archives/{channel.id}/p{ts.replace('.', '')}"


@method("chat.postMessage")
def post_message(to: Destination, content: Content, display: Display, persona: Persona) -> Json:
    """Post a message to a channel or a user, or with `thread_ts` to a thread."""
    row = to.channel.post(options=display.options or None, **to.values, **content.values, **persona.values)
    return _sent(to.channel, row)


@method("chat.update")
def update_message(channel: Channel, ts: str, content: Content, reply_broadcast: bool = False) -> Json:
    """Edit one of your messages. New text without blocks removes the old blocks."""
    row = channel.writable().message(ts)
    if row["user"] != channel.slack.me:
        raise error("cant_update_message")
    if len(content.values["text"]) > MAX_EDITED_TEXT and channel.slack.call.arguments.get("text"):
        raise error("msg_too_long")
    values = {key: value for key, value in content.values.items() if value is not None}
    if values["text"]:
        values.setdefault("blocks", None)
    elif "text" not in channel.slack.call.arguments:
        del values["text"]
    if reply_broadcast and row["thread_ts"]:
        values["broadcast"] = True
    row = channel.db.update("messages", row, edited=f"{channel.slack.now}.000000", **values)
    sent = _sent(channel, row) | {"text": row["text"]}
    sent["message"] = {key: value for key, value in sent["message"].items() if key in _SHOWN_AFTER_EDIT}
    return sent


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


@method("chat.scheduleMessage", tool=False)
def schedule_message(to: Destination, content: Content, display: Display, post_at: int) -> Json:
    channel = to.channel.writable().joined()
    slack = channel.slack
    if post_at <= slack.now:
        raise error("time_in_past")
    if post_at - slack.now > MAX_DELAY:
        raise error("time_too_far")
    id_ = new_id(slack.db, "Q")
    where = {"channel": channel.id, "post_at": post_at}
    values = {"options": display.options or None, **where, **to.values, **content.values}
    slack.db.insert("scheduled_messages", id=id_, **values)
    message = {"type": "message", "user": slack.me, "bot_id": slack.bot_ids[slack.me], "text": values["text"]}
    if values["blocks"]:
        message["blocks"] = values["blocks"]
    return {"scheduled_message_id": id_, **where, "message": message}


def deliver_due(call: Call) -> None:
    """Post the scheduled messages whose time has come.

    A twin has no timer, so each call does this first.
    """
    for row in call.db.all("SELECT * FROM scheduled_messages WHERE post_at <= ? ORDER BY post_at", call.now):
        slack = Workspace(call)
        call.db.delete("scheduled_messages", id=row["id"])
        target = call.db.get("channels", id=row.pop("channel"))
        if slack.is_member(target["id"]) and not target["is_archived"]:
            moment = row.pop("post_at")
            id_ = row.pop("id")
            Channel(slack, target["id"]).append(moment, scheduled=id_, **row)


@method("chat.scheduledMessages.list", reads=True)
def list_scheduled_messages(
    slack: Workspace, cursor: Cursor, channel: str = "", oldest: float = 0, latest: float = 0
) -> Json:
    """List the scheduled messages, of one channel if given."""
    where = {}
    if channel:
        where["channel"] = Channel(slack, channel).id
    shown = []
    for row in slack.db.rows("scheduled_messages", **where):
        post_at = row["post_at"]
        if oldest <= post_at and (not latest or post_at <= latest):
            shown.append({"id": row["id"], "post_at": post_at, "text": row["text"], "channel_id": row["channel"]})
    return cursor.page("scheduled_messages", shown, "id", dict)


@method("chat.deleteScheduledMessage")
def delete_scheduled_message(channel: Channel, scheduled_message_id: str) -> None:
    """Withdraw a scheduled message."""
    row = channel.db.find("scheduled_messages", channel=channel.id, id=scheduled_message_id)
    if row is None or row["post_at"] - channel.slack.now < DELETE_CUTOFF:
        raise error("invalid_scheduled_message_id")
    channel.db.delete("scheduled_messages", id=row["id"])


def _sent(channel: Channel, row: Row) -> Json:
    return {"channel": channel.id, "ts": row["ts"], "message": channel.show(row, all_metadata=True)}
