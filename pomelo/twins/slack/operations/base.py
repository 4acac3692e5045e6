"""What Slack's operations share: the workspace, the channel argument, and paging."""

import base64
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator

from pomelo.twins.kit import Api, ApiError, Call, Json, Row, Scope, json_value
from pomelo.twins.slack.schema import timestamp

F = TypeVar("F", bound=Callable[..., Any])

api = Api()

PAGE = 100
MAX_PAGE = 1000
LOCALE = "en-US"
_SHOWN_IF_SET = ("thread_ts", "blocks", "attachments", "files", "username", "icons")


def decoded(value: Any) -> Any:
    """Read a structure that a form carries as JSON text."""
    if isinstance(value, str):
        return json_value(value or "null")
    return value


def split_words(value: Any) -> Any:
    """Read a list that a form carries as words with commas between them."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value


Encoded = BeforeValidator(decoded)
Words = Annotated[list[str], BeforeValidator(split_words)]


def method(name: str, reads: bool = False, tool: bool = True) -> Callable[[F], F]:
    """Serve a Web API method, with or without `/api`, and as the tool `slack_<function>`."""

    def register(function: F) -> F:
        routes = [f"{verb} {prefix}/{name}" for verb in ("GET", "POST") for prefix in ("", "/api")]
        api.operation(*routes, name=name, tool=False, reads=reads)(function)
        shown = {f"{key}_id": key for key in ("channel", "user") if key in api.operations[name].parameters}
        if tool:
            api.alias(f"slack_{function.__name__}", name, requires=(), **shown)
        return function

    return register


def error(code: str, detail: str = "") -> ApiError:
    body: Json = {"ok": False, "error": code}
    if detail:
        body["response_metadata"] = {"messages": [f"[ERROR] {detail}"]}
    return ApiError(200, body)


def without(view: Json, *names: str) -> Json:
    """Return a view without some fields.

    Slack's methods each show other fields of the same thing.
    """
    return {name: value for name, value in view.items() if name not in names}


def found(row: Row | None, code: str) -> Row:
    """Return the row, or raise the error `code` if there is none."""
    if row is None:
        raise error(code)
    return row


class Workspace(Scope):
    """The team as the agent sees it, for one call. `me` is the agent's user id."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.db = call.db
        self.team = call.db.get("team")
        self.me: str = self.team["agent"]
        self.now = int(call.now)

    def user(self, id_: str) -> Row:
        return found(self.db.find("users", id=id_), "user_not_found")

    @cached_property
    def bot_ids(self) -> dict[str, str]:
        """The `bot_id` of each user who posts through an app: the bots, and the agent."""
        users = self.db.column("SELECT id FROM users WHERE is_bot OR id = ?", self.me)
        return {user: f"B{user[1:]}" for user in users}

    def members(self, channel: str) -> list[str]:
        return self.db.column("SELECT user FROM members WHERE channel = ?", channel)

    def is_member(self, channel: str, user: str = "") -> bool:
        return self.db.count("members", channel=channel, user=user or self.me) > 0

    def sees(self, channel: Row) -> bool:
        return channel["kind"] == "public_channel" or self.is_member(channel["id"])

    def channels(self) -> list[Row]:
        return list(filter(self.sees, self.db.rows("channels")))


class Channel(Scope):
    """A channel by its id. A private channel that the agent is not in does not exist for it."""

    def __init__(self, slack: Workspace, channel: str) -> None:
        row = slack.db.find("channels", id=channel)
        if row is None or not slack.sees(row):
            raise error("channel_not_found")
        self.row = row
        self.id: str = self.row["id"]
        self.slack = slack
        self.db = slack.db

    def writable(self) -> "Channel":
        if self.row["is_archived"]:
            raise error("is_archived")
        return self

    def joined(self) -> "Channel":
        if not self.slack.is_member(self.id):
            raise error("not_in_channel")
        return self

    def readable(self) -> "Channel":
        """Return the channel if the caller may read it.

        An app reads only the channels that it is in. Slack's MCP server reads as a person, who
        need not join.
        """
        if self.slack.call.over_mcp:
            return self
        return self.joined()

    def message(self, ts: str, code: str = "message_not_found") -> Row:
        return found(self.db.find("messages", channel=self.id, ts=ts), code)

    def post(self, **values: Any) -> Row:
        return self.writable().joined().append(self.slack.call.now, **values)

    def append(self, moment: float, **values: Any) -> Row:
        """Add a message of the agent's at that time, or right after the newest one."""
        last = self.db.value("SELECT max(ts) FROM messages WHERE channel = ?", self.id) or "0"
        ts = timestamp(max(int(moment * 10**6), int(last.replace(".", "")) + 1))
        return self.db.create("messages", channel=self.id, ts=ts, user=self.slack.me, **values)

    def view(self) -> Json:
        """Return the channel as the API shows it."""
        row = self.row
        members = self.slack.members(self.id)
        view = {key: row[key] for key in ("id", "name", "is_archived", "creator", "created")}
        for key in ("topic", "purpose"):
            view[key] = {"value": row[key], "creator": row["creator"], "last_set": 0}
        if row["kind"] == "im":
            others = [user for user in members if user != self.slack.me] or members
            view["user"] = others[0]
        return view | {
            "is_channel": row["kind"].endswith("channel"),
            "name_normalized": row["name"],
            "is_group": False,
            "is_shared": False,
            "is_ext_shared": False,
            "is_org_shared": False,
            "is_im": row["kind"] == "im",
            "is_mpim": row["kind"] == "mpim",
            "is_private": row["kind"] != "public_channel",
            "is_general": row["name"] == "general",
            "is_member": self.slack.me in members,
        }

    def counted(self) -> Json:
        return self.view() | {"num_members": len(self.slack.members(self.id))}

    def show(self, row: Row, all_metadata: bool = False) -> Json:
        """Return one of the channel's messages as the API shows it."""
        view = {"type": "message", "user": row["user"], "text": row["text"], "ts": row["ts"]}
        view |= {key: row[key] for key in _SHOWN_IF_SET if row[key]}
        if row["user"] in self.slack.bot_ids:
            view["bot_id"] = self.slack.bot_ids[row["user"]]
        if row["broadcast"]:
            view["subtype"] = "thread_broadcast"
        if row["metadata"] and all_metadata:
            view["metadata"] = row["metadata"]
        elif row["metadata"]:
            view["metadata"] = {"event_type": row["metadata"]["event_type"]}
        sql = "SELECT user, ts FROM messages WHERE channel = ? AND thread_ts = ?"
        replies = self.db.all(sql, self.id, row["ts"])
        if replies:
            view |= {"thread_ts": row["ts"], "reply_count": len(replies)}
            view["latest_reply"] = max(reply["ts"] for reply in replies)
            view["reply_users"] = list(dict.fromkeys(reply["user"] for reply in replies))
        if row["edited"]:
            view["edited"] = {"user": row["user"], "ts": row["edited"]}
        users: dict[str, list[str]] = {}
        for reaction in self.db.rows("reactions", channel=self.id, ts=row["ts"]):
            users.setdefault(reaction["name"], []).append(reaction["user"])
        if users:
            view["reactions"] = [{"name": name, "users": ids, "count": len(ids)} for name, ids in users.items()]
        return view


class Cursor(Scope):
    """Paging by a cursor.

    It holds the next item's key, so a message posted meanwhile shifts nothing.
    """

    def __init__(self, cursor: str = "", limit: int | None = None) -> None:
        self.limit = min(max(limit or 0, 0), MAX_PAGE)
        try:
            label, _, self.start = base64.urlsafe_b64decode(cursor).decode().partition(":")
        except ValueError:
            label = ""
        if cursor and label != "next":
            raise error("invalid_cursor")

    def cap(self, most: int) -> None:
        """Make `most` both the largest size of a page and the usual one."""
        self.limit = min(self.limit or most, most)

    def page(self, name: str, rows: Sequence[Row], key: str, view: Callable[[Row], Any], usual: int = PAGE) -> Json:
        """Return the page of `rows` at the cursor.

        `usual` is its size if the caller sets no limit.
        """
        keys = [row[key] for row in rows]
        if self.start and self.start not in keys:
            raise error("invalid_cursor")
        start = keys.index(self.start) if self.start else 0
        return self.first(name, rows[start:], key, view, usual)

    def first(self, name: str, rows: Sequence[Row], key: str, view: Callable[[Row], Any], usual: int = PAGE) -> Json:
        """Return the first page of rows that already begin at the cursor."""
        size = self.limit or usual
        cursor = ""
        if len(rows) > size:
            cursor = base64.urlsafe_b64encode(f"next:{rows[size][key]}".encode()).decode()
        items = [view(row) for row in rows[:size]]
        return {name: items, "response_metadata": {"next_cursor": cursor}}


class Pages(Scope):
    """Paging by number, as search and files have it."""

    def __init__(self, count: int | None = None, page: int = 1) -> None:
        self.count = min(max(count or 0, 0), PAGE)
        self.page = max(page, 1)

    def of(self, rows: list[Row], usual: int) -> tuple[list[Row], Json]:
        """Return the page's rows and its `paging`."""
        count = self.count or usual
        paging = {"count": count, "total": len(rows), "page": self.page, "pages": math.ceil(len(rows) / count)}
        start = (self.page - 1) * count
        return rows[start : start + count], paging
