"""Search.

A modifier that the twin does not know is a 501, never a filter that is silently dropped.
"""

import re
from typing import Annotated, Any, Literal

from pomelo.twins.kit import Json, Lacked, Problem, Refusal, Row, Scope, has_words
from pomelo.twins.slack.operations.base import Channel, Pages, Workspace, error, method
from pomelo.twins.slack.operations.files import visible_files
from pomelo.twins.slack.operations.messages import permalink
from pomelo.twins.slack.schema import emoji_name, find_channel, find_user

_MODIFIERS = "in|from|before|after|on|during|has|hasmy|is|to|with|type|creator"
_TERM = re.compile(rf'(-?)(?:({_MODIFIERS}):)?(?:"([^"]*)"|(\S+))')
_DAYS = {"before": "<", "after": ">", "on": "="}
_SAME = "channel = messages.channel AND ts = messages.ts"
_FLAGS = {
    ("is", "thread"): """thread_ts IS NOT NULL OR EXISTS (
        SELECT 1 FROM messages reply WHERE reply.channel = messages.channel AND reply.thread_ts = messages.ts)""",
    ("has", "pin"): f"EXISTS (SELECT 1 FROM pins WHERE {_SAME})",
    ("has", "link"): "instr(text, 'http://') OR instr(text, 'https://')",
    ("has", "file"): "files IS NOT NULL",
}
_DIRECT_WITH = "channel IN (SELECT id FROM channels JOIN members ON channel = id WHERE kind = 'im' AND user = ?)"
_SHOWN = ("type", "user", "text", "ts", "blocks", "attachments", "files")


class Search(Scope):
    """A query for messages or files.

    All matches have the same score, so either `sort` orders by time.
    """

    def __init__(
        self,
        slack: Workspace,
        query: str,
        sort: Literal["score", "timestamp"] = "score",
        sort_dir: Literal["asc", "desc"] = "desc",
    ) -> None:
        if not query.strip():
            raise error("no_query")
        if len(query) > 1_000:
            raise error("query_too_long")
        self.slack = slack
        self.query = query
        self.order = sort_dir
        self.terms = [(bool(minus), key, quoted or bare) for minus, key, quoted, bare in _TERM.findall(query)]

    def messages(self, channels: list[Row]) -> list[Row]:
        conditions = []
        values = []
        for negated, key, value in self.terms:
            condition, parameters = self._test(key, value)
            conditions.append(f"NOT ({condition})" if negated else f"({condition})")
            values += parameters
        where = " AND ".join(conditions)
        ids = {channel["id"] for channel in channels}
        hits = self.slack.db.all(f"SELECT * FROM messages WHERE {where} ORDER BY ts {self.order}", *values)
        return [row for row in hits if row["channel"] in ids]

    def files(self) -> list[Row]:
        rows = visible_files(self.slack)
        for minus, key, value in self.terms:
            rows = [row for row in rows if self._file_holds(row, key, value) != minus]
        return sorted(rows, key=lambda row: row["created"], reverse=self.order == "desc")

    def match(self, row: Row) -> Json:
        channel = Channel(self.slack, row["channel"])
        about = channel.view()
        link = permalink(channel, row["ts"])
        if row["thread_ts"]:
            link += f"?thread_ts={row['thread_ts']}"
        return {
            **{key: value for key, value in channel.show(row).items() if key in _SHOWN},
            "channel": {key: about[key] for key in ("id", "name", "is_private")},
            "username": self.slack.user(row["user"])["name"],
            "permalink": link,
        }

    def _test(self, key: str, value: str) -> tuple[str, list[Any]]:
        """Return the SQL condition for one term of a search for messages, and its parameters."""
        if not key:
            return "has_words(text, ?)", [value]
        if key == "from":
            return "user = ?", [self._user(value)]
        if key == "in" and value.lstrip("<").startswith("@"):
            return _DIRECT_WITH, [self._user(value)]
        if key == "in":
            return "channel = ?", [self._channel(value)]
        if (key, value) in _FLAGS:
            return _FLAGS[key, value], []
        if key == "has" and value.startswith(":"):
            return f"EXISTS (SELECT 1 FROM reactions WHERE {_SAME} AND name = ?)", [emoji_name(value)]
        if key in _DAYS and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            return f"date(ts, 'unixepoch') {_DAYS[key]} ?", [value]
        raise _lacked(key, value)

    def _file_holds(self, row: Row, key: str, value: str) -> bool:
        if not key:
            return has_words(f"{row['name']} {row['title']} {row['content']}", value)
        if key in ("from", "creator"):
            return bool(row["user"] == self._user(value))
        if key == "in":
            return self._channel(value) in row["channels"]
        if (key, value) == ("type", "canvases"):
            return bool(row["filetype"] == "canvas")
        raise _lacked(key, value)

    def _user(self, value: str) -> str:
        name = self.slack.me if value == "me" else _bare(value)
        row = find_user(self.slack.db, name)
        return row["id"] if row else ""

    def _channel(self, value: str) -> str:
        row = find_channel(self.slack.db, _bare(value))
        return row["id"] if row else ""


@method("search.messages", reads=True, tool=False)
def search_messages(search: Search, pages: Pages, highlight: Annotated[bool, Lacked] = False) -> Json:
    rows, paging = pages.of(search.messages(search.slack.channels()), usual=20)
    messages = {"total": paging["total"], "matches": list(map(search.match, rows)), "paging": paging}
    return {"query": search.query, "messages": messages}


def _bare(mention: str) -> str:
    return mention.strip("<>#@").partition("|")[0]


def _lacked(key: str, value: str) -> Refusal:
    return Refusal(Problem.UNSUPPORTED, f"The slack twin cannot search by `{key}:{value}`")
