"""Search. A modifier that the twin does not know is a 501, never a filter that is silently dropped."""

import re
from typing import Literal

from pomelo.twins.kit import Json, Problem, Refusal, Row, Scope
from pomelo.twins.slack.operations.base import Channel, Pages, Workspace, api, error, method
from pomelo.twins.slack.operations.messages import permalink
from pomelo.twins.slack.operations.users import list_emoji, show_user
from pomelo.twins.slack.schema import find_channel, find_user

_TERM = re.compile(r'(-?)(?:(in|from|before|after|on|during|has|is|to|with):)?(?:"([^"]*)"|(\S+))')
_DAYS = {"before": "<", "after": ">", "on": "="}


class Search(Scope):
    def __init__(self, slack: Workspace, query: str, pages: Pages, sort_dir: Literal["asc", "desc"] = "desc") -> None:
        if not query.strip() or len(query) > 1_000:
            raise error("query_too_long" if query.strip() else "no_query")
        self.slack, self.query, self.order = slack, query, sort_dir
        self.pages = pages

    def among(self, channels: list[Row]) -> Json:
        terms = [(minus, *self._test(key, quoted or bare)) for minus, key, quoted, bare in _TERM.findall(self.query)]
        where = " AND ".join(f"{'NOT ' * bool(minus)}({test})" for minus, test, _ in terms)
        values = [value for _, _, value in terms]
        ids = {channel["id"] for channel in channels}
        hits = self.slack.db.all(f"SELECT * FROM messages WHERE {where} ORDER BY ts {self.order}", *values)
        rows, paging = self.pages.of([row for row in hits if row["channel"] in ids], usual=20)
        messages = {"total": paging["total"], "matches": list(map(self._match, rows)), "paging": paging}
        return {"query": self.query, "messages": messages}

    def _test(self, key: str, value: str) -> tuple[str, str]:
        db, name = self.slack.db, value.strip("<>#@").partition("|")[0]
        if key in ("in", "from"):
            row = find_channel(db, name) if key == "in" else find_user(db, self.slack.me if name == "me" else name)
            return f"{'channel' if key == 'in' else 'user'} = ?", row["id"] if row else ""
        if key in _DAYS and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            return f"date(ts, 'unixepoch') {_DAYS[key]} ?", value
        if key:
            raise Refusal(Problem.UNSUPPORTED, f"The slack twin cannot search by `{key}:{value}`")
        return "instr(casefold(text), casefold(?))", value.rstrip("*")

    def _match(self, row: Row) -> Json:
        channel = Channel(self.slack, row["channel"])
        return channel.show(row) | {
            "channel": {key: channel.view()[key] for key in ("id", "name", "is_private")},
            "username": self.slack.user(row["user"])["name"],
            "permalink": permalink(channel, row["ts"]),
        }


@method("search.messages", reads=True)
def search_public_and_private(search: Search) -> Json:
    """Search the messages that you can see, as in `deploy in:#general from:@alice`."""
    return search.among(search.slack.channels())


@api.operation(reads=True)
def slack_search_public(search: Search) -> Json:
    """Search the messages of public channels."""
    return search.among(search.slack.db.rows("channels", kind="public_channel"))


@api.operation(reads=True)
def slack_search_channels(slack: Workspace, query: str) -> Json:
    """Find channels by name, topic or purpose."""
    rows = [row for row in slack.channels() if _holds(query, row["name"], row["topic"], row["purpose"])]
    return {"channels": [Channel(slack, row["id"]).view() for row in rows]}


@api.operation(reads=True)
def slack_search_users(slack: Workspace, query: str) -> Json:
    """Find users by name or email address."""
    rows = [row for row in slack.db.rows("users") if _holds(query, row["name"], row["real_name"], row["email"])]
    return {"members": [show_user(slack, row) for row in rows]}


@api.operation(reads=True)
def slack_search_emojis(slack: Workspace, query: str) -> Json:
    """Find custom emoji by name."""
    return {"emoji": {name: url for name, url in list_emoji(slack)["emoji"].items() if _holds(query, name)}}


def _holds(query: str, *texts: str | None) -> bool:
    return any(query.strip("#@: ").casefold() in (text or "").casefold() for text in texts)
