"""GitHub's tables. `repo` is a full name such as acme/api, so that a dump reads without joins."""

import time
from datetime import UTC, datetime

AGENT = "pome-agent"

SCHEMA = """
CREATE TABLE users (id INTEGER PRIMARY KEY, login TEXT COLLATE NOCASE UNIQUE, type TEXT, name TEXT);
CREATE TABLE repositories (
    id INTEGER PRIMARY KEY, full_name TEXT COLLATE NOCASE UNIQUE, owner TEXT COLLATE NOCASE, name TEXT,
    description TEXT, private BOOL, default_branch TEXT, parent TEXT, created_at TEXT,
    settings JSON TEXT DEFAULT '{}');
CREATE TABLE collaborators (repo TEXT, login TEXT COLLATE NOCASE, permission TEXT, PRIMARY KEY (repo, login));
CREATE TABLE labels (
    id INTEGER PRIMARY KEY AUTOINCREMENT, repo TEXT, name TEXT COLLATE NOCASE, color TEXT, description TEXT,
    UNIQUE (repo, name));
CREATE TABLE milestones (
    id INTEGER PRIMARY KEY AUTOINCREMENT, repo TEXT, number INTEGER, title TEXT, description TEXT, state TEXT,
    due_on TEXT, created_at TEXT, UNIQUE (repo, number));

-- A pull request is a row here and one in `pulls`: the two share numbers, labels and comments.
CREATE TABLE issues (
    id INTEGER PRIMARY KEY, repo TEXT, number INTEGER, is_pull BOOL, title TEXT, body TEXT, state TEXT,
    state_reason TEXT, author TEXT COLLATE NOCASE, milestone INTEGER, created_at TEXT, updated_at TEXT,
    closed_at TEXT, closed_by TEXT, type TEXT, duplicate_of INTEGER, UNIQUE (repo, number));
CREATE TABLE issue_labels (
    repo TEXT, number INTEGER, label TEXT COLLATE NOCASE, PRIMARY KEY (repo, number, label));
CREATE TABLE issue_assignees (
    repo TEXT, number INTEGER, login TEXT COLLATE NOCASE, PRIMARY KEY (repo, number, login));
CREATE TABLE comments (
    id INTEGER PRIMARY KEY AUTOINCREMENT, repo TEXT, number INTEGER, author TEXT COLLATE NOCASE, body TEXT,
    created_at TEXT, updated_at TEXT);
CREATE INDEX comments_by_issue ON comments (repo, number);
-- `subject` is the table of what was reacted to: issues, comments or review_comments.
CREATE TABLE reactions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, repo TEXT, subject TEXT, subject_id INTEGER, content TEXT, author TEXT,
    created_at TEXT);

-- While a pull request is open its branches say where it points; the shas hold once it is not.
CREATE TABLE pulls (
    repo TEXT, number INTEGER, head_repo TEXT, head TEXT, base TEXT, head_sha TEXT, base_sha TEXT,
    draft BOOL DEFAULT 0, merged BOOL DEFAULT 0, merged_by TEXT, merge_commit_sha TEXT,
    requested_reviewers JSON TEXT DEFAULT '[]', maintainer_can_modify BOOL DEFAULT 0, PRIMARY KEY (repo, number));
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY AUTOINCREMENT, repo TEXT, number INTEGER, author TEXT, state TEXT, body TEXT,
    commit_id TEXT, submitted_at TEXT);
CREATE TABLE review_comments (
    id INTEGER PRIMARY KEY AUTOINCREMENT, repo TEXT, number INTEGER, review_id INTEGER, in_reply_to_id INTEGER,
    author TEXT, body TEXT, path TEXT, line INTEGER, side TEXT, commit_id TEXT, created_at TEXT,
    start_line INTEGER, start_side TEXT, updated_at TEXT, resolved BOOL DEFAULT 0);

-- Objects are shared by all repositories, as in a fork network. `tree` maps each path to its blob.
-- A commit's `author` is the user who made it; `signers` has the author and committer that it was told to name.
CREATE TABLE blobs (sha TEXT PRIMARY KEY, content TEXT, encoding TEXT);
CREATE TABLE commits (
    sha TEXT PRIMARY KEY, message TEXT, author TEXT, date TEXT, parents JSON TEXT, tree JSON TEXT,
    signers JSON TEXT);
CREATE TABLE _trees (sha TEXT PRIMARY KEY, tree JSON TEXT);
CREATE TABLE refs (repo TEXT, ref TEXT, sha TEXT, PRIMARY KEY (repo, ref));
CREATE TABLE statuses (
    id INTEGER PRIMARY KEY, repo TEXT, sha TEXT, context TEXT COLLATE NOCASE, state TEXT, description TEXT,
    target_url TEXT, author TEXT, created_at TEXT);
CREATE TABLE check_runs (
    id INTEGER PRIMARY KEY, repo TEXT, sha TEXT, name TEXT, status TEXT, conclusion TEXT, details_url TEXT,
    output JSON TEXT, started_at TEXT, completed_at TEXT, external_id TEXT);
CREATE TABLE releases (
    id INTEGER PRIMARY KEY, repo TEXT, tag_name TEXT, name TEXT, body TEXT, target_commitish TEXT, draft BOOL,
    prerelease BOOL, author TEXT, created_at TEXT, make_latest BOOL DEFAULT 1, UNIQUE (repo, tag_name));
"""


def stamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def utc(moment: datetime) -> str:
    """Return GitHub's stamp of a moment.

    One with no zone is in UTC, whatever this machine's zone is.
    """
    return stamp(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
