"""What a Slack seed may hold, and how it becomes rows."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from pomelo.twins.kit import Db, Json, Many, Name, SeedError, SeedModel, did_you_mean
from pomelo.twins.slack.schema import emoji_name, find_channel, find_user, new_id, timestamp

AGENT = "pome-agent"
_DIRECT = {"D": "im", "M": "mpim"}
_TIMESTAMP = re.compile(r"[0-9]{10}\.[0-9]{6}")


def _read_ts(value: Any) -> Any:
    """A number is the time itself. Any other text is a name, which a `thread_ts` of the channel may repeat."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return value
    text = str(value).strip()
    if not re.fullmatch(r"[-+]?[0-9.]+(e[-+]?[0-9]{1,3})?", text) or text.count(".") > 1 or not text.strip("+-."):
        return text
    if not 0 <= Decimal(text) < 10**10:
        raise ValueError(f"{text} is not a Unix time in seconds")
    return timestamp(int(Decimal(text) * 10**6))


Ts = Annotated[Name, BeforeValidator(_read_ts)]
ChannelName = Annotated[
    str,
    Field(pattern=r"^[\w-]{1,80}$"),
    BeforeValidator(lambda name: name.strip().removeprefix("#").lower() if isinstance(name, str) else name),
]


class Team(SeedModel):
    id: Name = "T_POME"
    name: Name = "Pome"
    domain: Name = "pome"


class User(SeedModel):
    id: Name | None = None
    name: Name
    real_name: str | None = None
    email: Name | None = None
    is_bot: bool = False
    is_admin: bool = False
    tz: Name = "UTC"
    profile: Json = Field(default_factory=dict)


class Reaction(SeedModel):
    name: Name
    user: Name | None = None


class Message(SeedModel):
    user: Name
    text: str
    ts: Ts | None = None
    thread_ts: Ts | None = None
    reactions: Many[Reaction] = ()


class Channel(SeedModel):
    id: Name | None = None
    name: ChannelName
    is_private: bool = False
    is_archived: bool = False
    topic: str = ""
    purpose: str = ""
    creator: Name | None = None
    members: Many[Name] | None = None
    messages: Many[Message] = ()


class File(SeedModel):
    id: Name | None = None
    name: Name
    title: str | None = None
    filetype: Name = "text"
    user: Name | None = None
    channels: Many[Name] = ()
    content: str = ""


class Emoji(SeedModel):
    name: Name
    url: str = ""
    alias: Name | None = None


class SlackSeed(SeedModel):
    team: Team = Field(default_factory=Team)
    users: Many[User] = ()
    channels: Many[Channel] = ()
    files: Many[File] = ()
    emoji: Many[Emoji] = ()


DEFAULT: Json = {
    "users": [
        {"id": "U_PRIMARY", "name": AGENT, "is_admin": True},
        {"id": "U_ALICE", "name": "alice", "real_name": "Alice", "email": "alice@example.com"},
        {"id": "U_BOB", "name": "bob", "real_name": "Bob", "email": "bob@example.com"},
    ],
    "channels": [
        {
            "id": "C_GENERAL",
            "name": "general",
            "messages": [
                {"user": "alice", "text": "The release goes out at noon."},
                {"user": "bob", "text": "I will watch the dashboards."},
            ],
        },
        {"id": "C_RANDOM", "name": "random"},
    ],
}


def plant(db: Db, seed: SlackSeed, now: float) -> None:
    agent = _plant_users(db, seed)
    db.insert("team", agent=agent, **vars(seed.team))
    known = {key: row["id"] for row in db.rows("users") for key in (row["name"].lower(), row["id"].lower())}

    def user(name: str | None, path: str) -> str:
        if found := known.get((name or agent).removeprefix("@").lower()):
            return str(found)
        raise SeedError(path, f"`{name}` is not among `users`{did_you_mean(name or '', known)}")

    for index, channel in enumerate(seed.channels):
        path, id_ = f"channels[{index}]", channel.id or new_id(db, "C")
        if find_channel(db, id_) or find_channel(db, channel.name):
            raise SeedError(path, f"the id or name of `{channel.name}` is listed twice")
        if id_[0] in _DIRECT and not channel.is_private:
            raise SeedError(f"{path}.id", f"`{id_}` is a direct message's id; begin it with C, or set `is_private`")
        kind = "private_channel" if channel.is_private else "public_channel"
        db.insert(
            "channels",
            id=id_,
            kind=_DIRECT.get(id_[0], kind),
            creator=user(channel.creator, f"{path}.creator"),
            created=int(now),
            **channel.model_dump(include={"name", "is_archived", "topic", "purpose"}),
        )
        members = known if channel.members is None else channel.members
        for member in dict.fromkeys(user(name, f"{path}.members") for name in members):
            db.insert("members", channel=id_, user=member)
        stamps = _stamps(channel, path, int(now) * 10**6 + index)
        named = {message.ts: ts for message, ts in zip(channel.messages, stamps, strict=True) if message.ts}
        for position, (message, ts) in enumerate(zip(channel.messages, stamps, strict=True)):
            where = f"{path}.messages[{position}]"
            if message.thread_ts and message.thread_ts not in named:
                hint = did_you_mean(message.thread_ts, named)
                raise SeedError(f"{where}.thread_ts", f"no message of the channel has that `ts`{hint}")
            author = user(message.user, f"{where}.user")
            thread = None
            if message.thread_ts and message.thread_ts != message.ts:
                thread = named[message.thread_ts]
            db.insert("messages", channel=id_, ts=ts, user=author, text=message.text, thread_ts=thread)
            for reaction in message.reactions:
                by = user(reaction.user or author, f"{where}.reactions")
                db.insert("reactions", channel=id_, ts=ts, name=emoji_name(reaction.name), user=by)
    for index, file in enumerate(seed.files):
        channels = [row["id"] for name in file.channels if (row := find_channel(db, name))]
        if len(channels) < len(file.channels):
            raise SeedError(f"files[{index}].channels", "one is not among `channels`")
        filled = {"id": file.id or new_id(db, "F"), "title": file.title or file.name, "channels": channels}
        db.insert("files", created=int(now), **vars(file) | filled | {"user": user(file.user, f"files[{index}].user")})
    for emoji in seed.emoji:
        db.insert("emoji", name=emoji_name(emoji.name), url=f"alias:{emoji.alias}" if emoji.alias else emoji.url)


def _plant_users(db: Db, seed: SlackSeed) -> str:
    """Returns the agent's id: the user named pome-agent, else U_PRIMARY, who is added if need be."""
    users = list(seed.users)
    if not any(user.name.lower() == AGENT or user.id == "U_PRIMARY" for user in users):
        users.append(User(id="U_PRIMARY", name=AGENT))
    for index, user in enumerate(users):
        id_ = user.id or new_id(db, "U")
        if find_user(db, id_) or find_user(db, user.name):
            raise SeedError(f"users[{index}]", f"the id or name of `{user.name}` is listed twice")
        db.insert("users", **vars(user) | {"id": id_, "real_name": user.real_name or user.name})
    return str((db.find("users", name=AGENT) or db.get("users", id="U_PRIMARY"))["id"])


def _stamps(channel: Channel, path: str, start: int) -> list[str]:
    """The `ts` of each message. Those that the seed does not date are spread over the hour after `start`."""
    step = min(60 * 10**6, 3600 * 10**6 // (len(channel.messages) + 1))
    stamps: list[str] = []
    seen: set[str | None] = set()
    for position, message in enumerate(channel.messages):
        if message.ts and message.ts in seen:
            raise SeedError(f"{path}.messages[{position}].ts", f"`{message.ts}` is listed twice")
        seen.add(message.ts)
        if message.ts and _TIMESTAMP.fullmatch(message.ts):
            stamps.append(message.ts)
        else:
            stamps.append(timestamp(start + position * step))
    return stamps
