"""The tools of Slack's own MCP server.

Their arguments and defaults differ from those of the Web API.
"""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from pomelo.twins.kit import Json, Lacked, Name, Row, Scope
from pomelo.twins.slack.operations import canvases, conversations, marks, messages, users
from pomelo.twins.slack.operations.base import Channel, Cursor, Workspace, api, error, split_words
from pomelo.twins.slack.operations.canvases import Document, Edit
from pomelo.twins.slack.operations.conversations import Listing, Window
from pomelo.twins.slack.operations.files import get_file, show_file
from pomelo.twins.slack.operations.messages import Content, Destination, Display, Persona
from pomelo.twins.slack.operations.search import Search
from pomelo.twins.slack.schema import emoji_name

RESULTS = 20
MEMBERS = 30
MESSAGES = 100
MIN_DELAY = 120
MAX_TEXT_ELEMENT = 5_000
_CONCISE_MESSAGE = ("user", "username", "text", "ts", "channel")
_CONCISE_USER = ("id", "name", "real_name")


class Format(Scope):
    """Whether a tool's caller wants whole items, or only their main fields."""

    def __init__(self, response_format: Literal["detailed", "concise"] = "detailed") -> None:
        self.concise = response_format == "concise"

    def of(self, items: list[Json], concise_fields: tuple[str, ...]) -> list[Json]:
        if not self.concise:
            return items
        return [{key: item[key] for key in concise_fields if key in item} for item in items]


@api.tool("chat.postMessage", channel_id="channel", message="text")
def slack_send_message(
    slack: Workspace,
    to: Destination,
    text: str,
    unfurl_app_links: bool | None = None,
    draft_id: Annotated[str, Lacked, Field(description="Not implemented")] = "",
) -> Json:
    """Send a message to a channel or a user, by id, or with `thread_ts` to a thread."""
    sent = messages.post_message(to, _markdown(slack, text), Display(unfurl_links=unfurl_app_links), Persona())
    return sent | {"message_link": messages.permalink(to.channel, sent["ts"])}


@api.tool("chat.scheduleMessage", channel_id="channel", message="text")
def slack_schedule_message(slack: Workspace, to: Destination, text: str, post_at: int) -> Json:
    """Schedule a message for a Unix time from two minutes to 120 days ahead."""
    if post_at - slack.now < MIN_DELAY:
        raise error("time_in_past", "post_at must be at least two minutes ahead")
    return messages.schedule_message(to, _markdown(slack, text), Display(), post_at)


def _markdown(slack: Workspace, text: str) -> Content:
    if any(len(line) > MAX_TEXT_ELEMENT for line in text.split("\n")):
        raise error("msg_too_long", f"A paragraph may have {MAX_TEXT_ELEMENT} characters")
    return Content(slack, text)


@api.tool("reactions.add", channel_id="channel", message_ts="timestamp", reaction="name", emoji="name")
def slack_add_reaction(channel: Channel, timestamp: str, name: str) -> None:
    """React to a message with an emoji's name, without colons. Doing so again changes nothing."""
    if not channel.db.find("reactions", channel=channel.id, ts=timestamp, name=emoji_name(name), user=channel.slack.me):
        marks.add_reaction(channel, timestamp, name)


@api.tool("conversations.create", channel_name="name")
def slack_create_conversation(
    slack: Workspace, name: str = "", user_ids: list[str] | None = None, is_private: bool = False
) -> Json:
    """Create the channel `channel_name` and invite `user_ids`; or, with no name, open a direct message with them."""
    if not name:
        if not user_ids:
            raise error("invalid_arguments", "Give channel_name, user_ids or both")
        return conversations.get_channel(conversations.direct(slack, user_ids))
    name = re.sub(r"[^\w-]+", "-", name.strip("# ").lower())
    channel = Channel(slack, conversations.create_conversation(slack, name, is_private)["channel"]["id"])
    others = [user for user in user_ids or [] if user != slack.me]
    if others:
        conversations.invite_to_channel(channel, others)
    return conversations.get_channel(channel)


@api.tool("conversations.history", channel_id="channel")
def slack_read_channel(slack: Workspace, channel: str, cursor: Cursor, window: Window, format: Format) -> Json:
    """Read a channel's messages, newest first, without the replies in threads. A user's id reads a direct message."""
    if slack.db.find("users", id=channel):
        source = conversations.direct(slack, [channel], create=False)
    else:
        source = Channel(slack, channel)
    cursor.cap(MESSAGES)
    page = conversations.get_channel_history(source, cursor, window)
    return page | {"messages": format.of(page["messages"], _CONCISE_MESSAGE)}


@api.tool("conversations.replies", channel_id="channel", message_ts="ts")
def slack_read_thread(channel: Channel, ts: str, cursor: Cursor, window: Window, format: Format) -> Json:
    """Read a thread: its first message, then the replies."""
    page = conversations.get_thread_replies(channel, ts, cursor, window)
    return page | {"messages": format.of(page["messages"], _CONCISE_MESSAGE)}


@api.tool("conversations.members", channel_id="channel")
def slack_list_channel_members(
    channel: Channel,
    cursor: Cursor,
    response_format: Literal["detailed", "concise", "ids_only"] = "detailed",
    include_bots: bool = False,
    include_deleted: Annotated[bool, Field(description="No user of a twin is deactivated")] = False,
) -> Json:
    """List a channel's people with their profiles, or the ids of all its members."""
    slack = channel.slack
    if channel.row["kind"] == "im":
        raise error("method_not_supported_for_channel_type")
    cursor.cap(MEMBERS)
    if response_format == "ids_only":
        return conversations.list_channel_members(channel, cursor)
    rows = [row for row in map(slack.user, slack.members(channel.id)) if include_bots or not row["is_bot"]]
    return _page_of_users(slack, rows, cursor, Format(response_format))


@api.tool("users.profile.get", user_id="user")
def slack_read_user_profile(slack: Workspace, format: Format, user: str = "", include_locale: bool = False) -> Json:
    """Get a user's profile, or your own."""
    view = users.show_user(slack, slack.user(user or slack.me), include_locale)
    profile = {key: value for key, value in view.items() if key in ("id", "tz", "locale")} | view["profile"]
    return {"profile": format.of([profile], ("id", "real_name", "display_name", "email", "locale"))[0]}


@api.tool("canvases.create")
def slack_create_canvas(slack: Workspace, title: Name, content: str) -> Json:
    """Create a canvas from Markdown."""
    return canvases.create_canvas(slack, title, Document(type="markdown", markdown=content))


@api.tool("files.info", canvas_id="file")
def slack_read_canvas(slack: Workspace, file: str) -> Json:
    """Read a canvas, with the id of each section. The ids change with every edit."""
    sections = canvases.sections(canvases.canvas(slack, file))
    return get_file(slack, file) | {"section_id_mapping": sections}


class SectionEdit(BaseModel):
    edit_type: Literal["append", "prepend", "replace", "delete"]
    section_id: str = ""
    content: str = ""

    def as_edit(self) -> Edit:
        operations = {"append": "insert_at_end", "prepend": "insert_at_start"}
        if self.section_id:
            operations = {"append": "insert_after", "prepend": "insert_before"}
        operation = operations.get(self.edit_type, self.edit_type)
        document = {"type": "markdown", "markdown": self.content}
        return Edit.model_validate(
            {"operation": operation, "section_id": self.section_id, "document_content": document}
        )


@api.tool("canvases.edit")
def slack_update_canvas(
    slack: Workspace,
    canvas_id: str,
    sections: Annotated[list[SectionEdit], Field(max_length=100)] | None = None,
    action: Literal["append", "prepend", "replace"] | None = None,
    content: str = "",
    section_id: str = "",
) -> Json:
    """Edit a canvas: several `sections`, or one `action`. With no `section_id`, an edit applies to the whole."""
    edits = list(sections or [])
    if action:
        edits.append(SectionEdit(edit_type=action, section_id=section_id, content=content))
    if not edits:
        raise error("invalid_arguments", "Give sections, or action and content")
    canvases.edit_canvas(slack, canvas_id, [edit.as_edit() for edit in edits])
    return {"section_id_mapping": canvases.sections(canvases.canvas(slack, canvas_id))}


class Finder(Scope):
    """A search of messages and files."""

    def __init__(
        self,
        search: Search,
        cursor: Cursor,
        format: Format,
        content_types: Annotated[str, Field(pattern=r"^ *(messages|files) *(, *(messages|files) *)?$")] = "messages",
        after: Annotated[float, Field(description="A Unix time")] = 0,
        before: Annotated[float, Field(description="A Unix time")] = 0,
        include_bots: bool = False,
        only_my_channels: bool = False,
        context_channel_id: Annotated[str, Field(description="This channel's matches come first")] = "",
        include_context: Annotated[bool, Field(description="Also the messages before and after each match")] = True,
        max_context_length: Annotated[int, Field(ge=0)] | None = None,
    ) -> None:
        self.search = search
        self.cursor = cursor
        self.format = format
        self.slack = search.slack
        self.content_types = content_types
        self.after = after
        self.before = before or float("inf")
        self.include_bots = include_bots
        self.only_my_channels = only_my_channels
        self.preferred = context_channel_id
        self.include_context = include_context and not format.concise
        self.max_context_length = max_context_length

    def among(self, kinds: list[str]) -> Json:
        """Return a page of the matches in channels of these kinds: messages first, then files."""
        if not set(kinds) <= set(conversations.KINDS):
            raise error("invalid_types")
        messages = self._messages(kinds) if "messages" in self.content_types else []
        files = self._files() if "files" in self.content_types else []
        hits = [{"key": f"{row['channel']}/{row['ts']}", "message": row} for row in messages]
        hits += [{"key": row["id"], "file": row} for row in files]
        self.cursor.cap(RESULTS)
        page = self.cursor.page("hits", hits, "key", dict)
        shown = page.pop("hits")
        matches = [self._match(hit["message"]) for hit in shown if "message" in hit]
        matches = self.format.of(matches, _CONCISE_MESSAGE)
        page |= {"query": self.search.query, "messages": {"total": len(messages), "matches": matches}}
        if "files" in self.content_types:
            page["files"] = {"total": len(files), "matches": [show_file(hit["file"]) for hit in shown if "file" in hit]}
        return page

    def _messages(self, kinds: list[str]) -> list[Row]:
        channels = [row for row in self.slack.channels() if row["kind"] in kinds]
        if self.only_my_channels:
            channels = [row for row in channels if self.slack.is_member(row["id"])]
        rows = self.search.messages(channels)
        if not self.include_bots:
            other_bots = self.slack.bot_ids.keys() - {self.slack.me}
            rows = [row for row in rows if row["user"] not in other_bots]
        rows = [row for row in rows if self.after <= float(row["ts"]) <= self.before]
        return sorted(rows, key=lambda row: row["channel"] != self.preferred)

    def _files(self) -> list[Row]:
        return [row for row in self.search.files() if self.after <= row["created"] <= self.before]

    def _match(self, row: Row) -> Json:
        match = self.search.match(row)
        if self.include_context:
            match["context"] = {"before": self._beside(row, "<", "DESC"), "after": self._beside(row, ">", "ASC")}
        return match

    def _beside(self, row: Row, sign: str, order: str) -> Json | None:
        sql = f"""SELECT user, ts, text FROM messages
                  WHERE channel = ? AND thread_ts IS ? AND ts {sign} ? ORDER BY ts {order}"""
        other = self.slack.db.one(sql, row["channel"], row["thread_ts"], row["ts"])
        if other is None:
            return None
        return other | {"text": other["text"][: self.max_context_length]}


@api.operation(reads=True)
def slack_search_public(finder: Finder) -> Json:
    """Search the messages of public channels, or files, as in `deploy in:#general from:@alice`."""
    return finder.among(["public_channel"])


@api.tool("search.messages")
def slack_search_public_and_private(finder: Finder, channel_types: str = ",".join(conversations.KINDS)) -> Json:
    """Search all the messages or files that you can see, as in `deploy in:#general from:@alice`."""
    return finder.among(split_words(channel_types))


@api.operation(reads=True)
def slack_search_channels(
    slack: Workspace,
    query: str,
    cursor: Cursor,
    format: Format,
    channel_types: str = "public_channel",
    include_archived: bool = False,
) -> Json:
    """Find channels by name, topic or purpose. `channel_types` may also have `private_channel`."""
    rows = [row for row in slack.channels() if _holds(query, row["name"], row["topic"], row["purpose"])]
    cursor.cap(RESULTS)
    listing = Listing(slack, cursor, split_words(channel_types), not include_archived)
    page = listing.of(rows, Channel.counted)
    return page | {"channels": format.of(page["channels"], ("id", "name", "is_archived"))}


@api.operation(reads=True)
def slack_search_users(slack: Workspace, query: str, cursor: Cursor, format: Format) -> Json:
    """Find users by name, email address or profile. `-word` leaves out those who have the word."""
    rows = slack.db.rows("users")
    rows = [row for row in rows if _holds(query, row["name"], row["real_name"], row["email"], *row["profile"].values())]
    cursor.cap(RESULTS)
    return _page_of_users(slack, rows, cursor, format)


@api.operation(reads=True)
def slack_search_emojis(slack: Workspace, query: str) -> Json:
    """Find custom emoji by any of several names, with commas between them."""
    terms = [term for term in query.split(",") if term.strip()]
    custom = users.list_emoji(slack)["emoji"]
    return {"emoji": {name: url for name, url in custom.items() if any(_holds(term, name) for term in terms)}}


def _page_of_users(slack: Workspace, rows: list[Row], cursor: Cursor, format: Format) -> Json:
    page = cursor.page("members", rows, "id", lambda row: users.show_user(slack, row))
    return page | {"members": format.of(page["members"], _CONCISE_USER)}


def _holds(query: str, *values: object) -> bool:
    """Return whether the values have each word of the query, and none that begins with a minus."""
    text = " ".join(str(value) for value in values if value).casefold()
    for word in query.casefold().split():
        present = word.lstrip("-").strip('#@:"') in text
        wanted = not word.startswith("-")
        if present != wanted:
            return False
    return True


api.alias("slack_reply_to_thread", "chat.postMessage", requires=["thread_ts"], channel_id="channel")
api.alias("slack_get_reactions", "reactions.get", channel_id="channel", message_ts="timestamp")
api.alias("slack_get_thread_replies", "conversations.replies", channel_id="channel", thread_ts="ts")
api.alias("slack_read_file", "files.info", file_id="file")
