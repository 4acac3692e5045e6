"""What a Slack seed may hold, and how it becomes rows."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from pomelo.twins.kit import Db, Json, Many, Name, SeedError, SeedModel, did_you_mean, on_text
from pomelo.twins.slack.schema import emoji_name, find_channel, find_user, new_id, timestamp

AGENT = "pome-agent"
_DIRECT = {"D": "im", "M": "mpim"}
_TIMESTAMP = re.compile(r"[0-9]{10}\.[0-9]{6}")


def _read_ts(value: Any) -> Any:
    """Read a number as a time. Any other text is a label, which a `thread_ts` may refer to."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return value
    text = str(value).strip()
    is_number = re.fullmatch(r"[-+]?[0-9.]+(e[-+]?[0-9]{1,3})?", text) and text.count(".") <= 1
    if not is_number or not text.strip("+-."):
        return text
    if not 0 <= Decimal(text) < 10**10:
        raise ValueError(f"{text} is not a Unix time in seconds")
    return timestamp(int(Decimal(text) * 10**6))


def _read_channel_name(text: str) -> str:
    return text.strip().removeprefix("#").lower()


Ts = Annotated[Name, BeforeValidator(_read_ts)]
ChannelName = Annotated[str, Field(pattern=r"^[\w-]{1,80}$"), on_text(_read_channel_name)]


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


class _Users:
    """The seed's users, for finding the one that another part of the seed names."""

    def __init__(self, db: Db, agent: str) -> None:
        self.agent = agent
        self.ids: dict[str, str] = {}  # by name and by id, in lower case
        for row in db.rows("users"):
            self.ids[row["name"].lower()] = row["id"]
            self.ids[row["id"].lower()] = row["id"]

    def id_of(self, name: str | None, path: str) -> str:
        """Return the id of the named user, or the agent's if there is no name."""
        found = self.ids.get((name or self.agent).removeprefix("@").lower())
        if found:
            return found
        raise SeedError(path, f"`{name}` is not among `users`{did_you_mean(name or '', self.ids)}")


def plant(db: Db, seed: SlackSeed, now: float) -> None:
    """Write a seed into the tables."""
    agent = _plant_users(db, seed)
    db.insert("team", agent=agent, **vars(seed.team))
    users = _Users(db, agent)
    for index, channel in enumerate(seed.channels):
        path = f"channels[{index}]"
        id_ = _plant_channel(db, channel, path, users, int(now))
        stamps = _stamps(channel, path, int(now) * 10**6 + index)
        _plant_messages(db, channel, id_, path, users, stamps)
    for index, file in enumerate(seed.files):
        _plant_file(db, file, f"files[{index}]", users, int(now))
    for emoji in seed.emoji:
        url = f"alias:{emoji.alias}" if emoji.alias else emoji.url
        db.insert("emoji", name=emoji_name(emoji.name), url=url)


def _plant_channel(db: Db, channel: Channel, path: str, users: _Users, now: int) -> str:
    """Add a channel with its members, and return its id."""
    id_ = channel.id or new_id(db, "C")
    if find_channel(db, id_) or find_channel(db, channel.name):
        raise SeedError(path, f"the id or name of `{channel.name}` is listed twice")
    if id_[0] in _DIRECT and not channel.is_private:
        raise SeedError(f"{path}.id", f"`{id_}` is a direct message's id; begin it with C, or set `is_private`")
    kind = "private_channel" if channel.is_private else "public_channel"
    db.insert(
        "channels",
        id=id_,
        kind=_DIRECT.get(id_[0], kind),
        creator=users.id_of(channel.creator, f"{path}.creator"),
        created=now,
        **channel.model_dump(include={"name", "is_archived", "topic", "purpose"}),
    )
    members = users.ids if channel.members is None else channel.members
    for member in dict.fromkeys(users.id_of(name, f"{path}.members") for name in members):
        db.insert("members", channel=id_, user=member)
    return id_


def _plant_messages(db: Db, channel: Channel, id_: str, path: str, users: _Users, stamps: list[str]) -> None:
    stamped = list(zip(channel.messages, stamps, strict=True))
    named = {message.ts: ts for message, ts in stamped if message.ts}
    for position, (message, ts) in enumerate(stamped):
        where = f"{path}.messages[{position}]"
        if message.thread_ts and message.thread_ts not in named:
            hint = did_you_mean(message.thread_ts, named)
            raise SeedError(f"{where}.thread_ts", f"no message of the channel has that `ts`{hint}")
        author = users.id_of(message.user, f"{where}.user")
        thread = None
        if message.thread_ts and message.thread_ts != message.ts:
            thread = named[message.thread_ts]
        db.insert("messages", channel=id_, ts=ts, user=author, text=message.text, thread_ts=thread)
        for reaction in message.reactions:
            by = users.id_of(reaction.user or author, f"{where}.reactions")
            db.insert("reactions", channel=id_, ts=ts, name=emoji_name(reaction.name), user=by)


def _plant_file(db: Db, file: File, path: str, users: _Users, now: int) -> None:
    channels = []
    for name in file.channels:
        row = find_channel(db, name)
        if row is None:
            raise SeedError(f"{path}.channels", "one is not among `channels`")
        channels.append(row["id"])
    db.insert(
        "files",
        id=file.id or new_id(db, "F"),
        name=file.name,
        title=file.title or file.name,
        filetype=file.filetype,
        user=users.id_of(file.user, f"{path}.user"),
        channels=channels,
        content=file.content,
        created=now,
    )


def _plant_users(db: Db, seed: SlackSeed) -> str:
    """Add the users and return the agent's id: that of pome-agent, or U_PRIMARY, who is added if need be."""
    users = list(seed.users)
    if not any(user.name.lower() == AGENT or user.id == "U_PRIMARY" for user in users):
        users.append(User(id="U_PRIMARY", name=AGENT))
    for index, user in enumerate(users):
        id_ = user.id or new_id(db, "U")
        if find_user(db, id_) or find_user(db, user.name):
            raise SeedError(f"users[{index}]", f"the id or name of `{user.name}` is listed twice")
        db.insert("users", **vars(user) | {"id": id_, "real_name": user.real_name or user.name})
    agent = db.find("users", name=AGENT) or db.get("users", id="U_PRIMARY")
    return str(agent["id"])


def _stamps(channel: Channel, path: str, start: int) -> list[str]:
    """Return the `ts` of each message. Undated ones are spread over the hour after `start`."""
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
