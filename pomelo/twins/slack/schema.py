"""Slack's tables, and the ways in which people name their rows."""

import re

from pomelo.twins.kit import Db, Row

EMOJI = re.compile(r"[\w+'-]+(::skin-tone-\d)?")

SCHEMA = """
CREATE TABLE team (id TEXT PRIMARY KEY, name TEXT, domain TEXT, agent TEXT);
CREATE TABLE users (
    id TEXT PRIMARY KEY, name TEXT COLLATE NOCASE UNIQUE, real_name TEXT, email TEXT COLLATE NOCASE,
    is_bot BOOL, is_admin BOOL, tz TEXT, profile JSON TEXT);
-- `kind` is public_channel, private_channel, im or mpim.
CREATE TABLE channels (
    id TEXT PRIMARY KEY, name TEXT COLLATE NOCASE UNIQUE, kind TEXT, is_archived BOOL DEFAULT 0,
    topic TEXT DEFAULT '', purpose TEXT DEFAULT '', creator TEXT, created INTEGER);
CREATE TABLE members (channel TEXT, user TEXT, PRIMARY KEY (channel, user));
-- `options` are the switches for previews and markup. `scheduled` is the id that a message had until it was due.
CREATE TABLE messages (
    channel TEXT, ts TEXT, user TEXT, text TEXT, thread_ts TEXT, broadcast BOOL DEFAULT 0, edited TEXT,
    blocks JSON TEXT, attachments JSON TEXT, files JSON TEXT, username TEXT, icons JSON TEXT,
    metadata JSON TEXT, options JSON TEXT, scheduled TEXT, PRIMARY KEY (channel, ts));
CREATE INDEX messages_by_thread ON messages (channel, thread_ts);
CREATE TABLE scheduled_messages (
    id TEXT PRIMARY KEY, channel TEXT, post_at INTEGER, text TEXT, thread_ts TEXT, blocks JSON TEXT,
    attachments JSON TEXT, broadcast BOOL DEFAULT 0, metadata JSON TEXT, options JSON TEXT);
CREATE TABLE reactions (channel TEXT, ts TEXT, name TEXT, user TEXT, PRIMARY KEY (channel, ts, name, user));
CREATE TABLE pins (channel TEXT, ts TEXT, PRIMARY KEY (channel, ts));
CREATE TABLE bookmarks (id TEXT PRIMARY KEY, channel TEXT, title TEXT, link TEXT, emoji TEXT);
CREATE TABLE files (
    id TEXT PRIMARY KEY, name TEXT, title TEXT, filetype TEXT, user TEXT, channels JSON TEXT, content TEXT,
    created INTEGER);
CREATE TABLE emoji (name TEXT PRIMARY KEY, url TEXT);
CREATE TABLE _uploads (id TEXT PRIMARY KEY, name TEXT, filetype TEXT, content TEXT);
CREATE TABLE _serials (id INTEGER PRIMARY KEY);
"""


def new_id(db: Db, prefix: str) -> str:
    return f"{prefix}0P{db.insert('_serials', id=None):08d}"


def timestamp(microseconds: int) -> str:
    """Return a message's `ts`. Its fixed width lets text order stand for time order."""
    return f"{microseconds // 10**6:010d}.{microseconds % 10**6:06d}"


def find_channel(db: Db, name: str) -> Row | None:
    return db.find("channels", id=name) or db.find("channels", name=name.removeprefix("#"))


def find_user(db: Db, name: str) -> Row | None:
    return db.find("users", id=name) or db.find("users", name=name.removeprefix("@"))


def emoji_name(name: str) -> str:
    """Return an emoji's name as Slack stores it, with its skin tone if it has one."""
    base, mark, tone = name.strip(": ").lower().partition("::")
    return {"thumbsup": "+1", "thumbsdown": "-1"}.get(base, base) + mark + tone
