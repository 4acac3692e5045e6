"""Files of text."""

from typing import Annotated
from urllib.parse import quote

from pydantic import BaseModel, Field

from pomelo.twins.kit import Json, Name, Row
from pomelo.twins.slack.operations.base import (
    PAGE,
    Channel,
    Encoded,
    Pages,
    Words,
    Workspace,
    api,
    error,
    found,
    method,
)
from pomelo.twins.slack.operations.dialect import UPLOAD, SlackDialect
from pomelo.twins.slack.operations.messages import Destination, Objects, read_blocks
from pomelo.twins.slack.schema import new_id


class Uploaded(BaseModel):
    id: str
    title: str | None = None


@method("files.upload")
def upload_file(
    slack: Workspace,
    content: str,
    filename: str = "untitled",
    title: str = "",
    filetype: str = "text",
    channels: Words | None = None,
    initial_comment: str = "",
    thread_ts: str = "",
) -> Json:
    """Upload a file of text and share it in channels."""
    row = create_file(slack, filename, title, filetype, content)
    targets = [Destination(slack, name, thread_ts) for name in channels or []]
    return {"file": _share(slack, [row], targets, initial_comment)[0]}


@method("files.getUploadURLExternal", tool=False)
def get_upload_url(
    slack: Workspace, filename: Name, length: Annotated[int, Field(ge=1)], snippet_type: str = "text"
) -> Json:
    """Begin an upload. There is no file until it is completed.

    Clients send no header to the upload's URL, so the URL carries the token.
    """
    id_ = new_id(slack.db, "F")
    call = slack.call
    slack.db.insert("_uploads", id=id_, name=filename, filetype=snippet_type)
    token = quote(SlackDialect().token(call.request, call.arguments))
    return {"file_id": id_, "upload_url": f"{call.url}{UPLOAD}/{id_}?token={token}"}


@api.operation(f"POST {UPLOAD}/{{file}}", tool=False)
def receive_upload(slack: Workspace, file: str, content: str = "") -> None:
    upload = found(slack.db.find("_uploads", id=file), "file_not_found")
    slack.db.update("_uploads", upload, content=content)


@method("files.completeUploadExternal", tool=False)
def complete_upload(
    slack: Workspace,
    files: Annotated[list[Uploaded], Field(min_length=1), Encoded],
    channel_id: str = "",
    channels: Words | None = None,
    initial_comment: str = "",
    thread_ts: str = "",
    blocks: Objects = None,
) -> Json:
    rows = []
    for file in files:
        upload = slack.db.find("_uploads", id=file.id)
        if upload is None or upload["content"] is None:
            raise error("file_not_found")
        slack.db.delete("_uploads", id=file.id)
        rows.append(create_file(slack, upload["name"], file.title, upload["filetype"], upload["content"], file.id))
    if channel_id:
        channels = [Channel(slack, channel_id).id]
    targets = [Destination(slack, id_, thread_ts) for id_ in channels or []]
    shown_blocks = None if initial_comment else read_blocks(blocks)
    return {"files": _share(slack, rows, targets, initial_comment, shown_blocks)}


@method("files.info", reads=True)
def get_file(slack: Workspace, file: str) -> Json:
    """Read a file or a canvas."""
    row = visible(slack, file)
    return {"file": show_file(row), "content": row["content"], "comments": []}


@method("files.list", reads=True)
def list_files(
    slack: Workspace,
    pages: Pages,
    channel: str = "",
    user: str = "",
    ts_from: float = 0,
    ts_to: float = 0,
    types: Words | None = None,
) -> Json:
    """List files, of one channel or user if given. Their `types` are `snippets` and `canvas`."""
    rows = [row for row in visible_files(slack) if row["created"] >= ts_from]
    if ts_to:
        rows = [row for row in rows if row["created"] <= ts_to]
    if channel:
        id_ = Channel(slack, channel).id
        rows = [row for row in rows if id_ in row["channels"]]
    if user:
        rows = [row for row in rows if row["user"] == user]
    if types and "all" not in types:
        rows = [row for row in rows if _listed_type(row) in types]
    rows, paging = pages.of(rows, PAGE)
    return {"files": list(map(show_file, rows)), "paging": paging}


@method("files.delete")
def delete_file(slack: Workspace, file: str) -> None:
    """Delete one of your files."""
    row = visible(slack, file)
    if row["user"] != slack.me and not slack.user(slack.me)["is_admin"]:
        raise error("cant_delete_file")
    slack.db.delete("files", id=row["id"])


def create_file(slack: Workspace, name: str, title: str | None, filetype: str, content: str, id_: str = "") -> Row:
    values = {"id": id_ or new_id(slack.db, "F"), "name": name, "title": title or name, "filetype": filetype}
    return slack.db.create("files", user=slack.me, channels=[], created=slack.now, content=content, **values)


def _listed_type(row: Row) -> str:
    return "canvas" if row["filetype"] == "canvas" else "snippets"


def _share(
    slack: Workspace, rows: list[Row], targets: list[Destination], comment: str, blocks: list[Json] | None = None
) -> list[Json]:
    """Post one message with the files to each target, and return the files' views."""
    files = [{key: row[key] for key in ("id", "name", "title")} for row in rows]
    for to in targets:
        to.channel.post(text=comment, blocks=blocks, files=files, **to.values)
    ids = list(dict.fromkeys(to.channel.id for to in targets))
    return [show_file(slack.db.update("files", row, channels=ids)) for row in rows]


def visible_files(slack: Workspace) -> list[Row]:
    return [row for row in slack.db.rows("files") if _sees(slack, row)]


def _sees(slack: Workspace, row: Row) -> bool:
    shared = [slack.db.get("channels", id=id_) for id_ in row["channels"]]
    return row["user"] == slack.me or not shared or any(map(slack.sees, shared))


def visible(slack: Workspace, id_: str, code: str = "file_not_found") -> Row:
    row = slack.db.find("files", id=id_)
    if row is None or not _sees(slack, row):
        raise error(code)
    return row


def show_file(row: Row) -> Json:
    return {key: value for key, value in row.items() if key != "content"} | {"size": len(row["content"].encode())}
