"""Files of text, and canvases, which are files of Markdown."""

from typing import Annotated, Literal
from urllib.parse import quote

from pydantic import BaseModel

from pomelo.twins.kit import Json, Problem, Refusal, Row
from pomelo.twins.slack.operations.base import (
    PAGE,
    Channel,
    Encoded,
    Objects,
    Pages,
    Words,
    Workspace,
    api,
    error,
    method,
)
from pomelo.twins.slack.operations.dialect import UPLOAD, SlackDialect
from pomelo.twins.slack.operations.messages import Destination
from pomelo.twins.slack.schema import new_id


class Document(BaseModel):
    markdown: str


class Edit(BaseModel):
    operation: Literal[
        "insert_at_end", "insert_at_start", "replace", "insert_after", "insert_before", "delete", "rename"
    ]
    document_content: Document | None = None
    section_id: str = ""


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
    row = _create(slack, filename, title, filetype, content)
    return {"file": _show(_share(slack, row, channels or [], initial_comment, thread_ts))}


@method("files.getUploadURLExternal", tool=False)
def get_upload_url(slack: Workspace, filename: str) -> Json:
    """Clients send no header to the URL, so it carries the caller's token."""
    id_, call = _create(slack, filename, "", "text", "")["id"], slack.call
    token = quote(SlackDialect().token(call.request, call.arguments))
    return {"file_id": id_, "upload_url": f"{call.url}{UPLOAD}/{id_}?token={token}"}


@api.operation(f"POST {UPLOAD}/{{file}}", tool=False)
def receive_upload(slack: Workspace, file: str, content: str = "") -> None:
    slack.db.update("files", _own(slack, file), content=content)


@method("files.completeUploadExternal", tool=False)
def complete_upload(
    slack: Workspace,
    files: Annotated[list[Uploaded], Encoded],
    channel_id: str = "",
    channels: Words | None = None,
    initial_comment: str = "",
    thread_ts: str = "",
    blocks: Objects = None,
) -> Json:
    rows = [_own(slack, file.id) | ({"title": file.title} if file.title else {}) for file in files]
    targets = [channel_id] if channel_id else channels or []
    return {"files": [_show(_share(slack, row, targets, initial_comment, thread_ts, blocks)) for row in rows]}


@method("files.info", reads=True)
def get_file(slack: Workspace, file: str) -> Json:
    """Read a file or a canvas."""
    row = _visible(slack, file)
    return {"file": _show(row), "content": row["content"]}


@method("files.list", reads=True)
def list_files(
    slack: Workspace, pages: Pages, channel: str = "", user: str = "", ts_from: float = 0, ts_to: float = 0
) -> Json:
    """List files, of one channel or user if given."""
    id_ = channel and Channel(slack, channel).id
    rows = [r for r in slack.db.rows("files") if _sees(slack, r) and user in ("", r["user"])]
    rows = [r for r in rows if id_ in ("", *r["channels"]) and ts_from <= r["created"] <= (ts_to or r["created"])]
    rows, paging = pages.of(rows, PAGE)
    return {"files": list(map(_show, rows)), "paging": paging}


@method("files.delete")
def delete_file(slack: Workspace, file: str) -> None:
    """Delete one of your files."""
    slack.db.delete("files", id=_own(slack, file)["id"])


@method("canvases.create")
def create_canvas(
    slack: Workspace,
    title: str = "Untitled",
    content: str = "",
    document_content: Annotated[Document | None, Encoded] = None,
    channel_id: str = "",
) -> Json:
    """Create a canvas from Markdown `content`, in a channel if one is given."""
    row = _create(slack, title, title, "canvas", document_content.markdown if document_content else content)
    if channel_id:
        slack.db.update("files", row, channels=[Channel(slack, channel_id).writable().id])
    return {"canvas_id": row["id"]}


@method("canvases.edit")
def update_canvas(slack: Workspace, canvas_id: str, changes: Annotated[list[Edit], Encoded]) -> None:
    """Add Markdown to either end of a canvas, or replace all of it."""
    row = _visible(slack, canvas_id)
    for change in changes:
        if change.section_id or change.operation not in ("insert_at_end", "insert_at_start", "replace"):
            raise Refusal(Problem.UNSUPPORTED, "The slack twin edits only the whole of a canvas, or its ends")
        if change.document_content is None:
            raise Refusal(Problem.MISSING, "document_content: Field required")
        old, new = row["content"], change.document_content.markdown
        content = {"insert_at_end": f"{old}\n{new}", "insert_at_start": f"{new}\n{old}", "replace": new}
        row = slack.db.update("files", row, content=content[change.operation])


@method("canvases.delete", tool=False)
def delete_canvas(slack: Workspace, canvas_id: str) -> None:
    delete_file(slack, canvas_id)


def _create(slack: Workspace, name: str, title: str, filetype: str, content: str) -> Row:
    values = {"name": name, "title": title or name, "filetype": filetype, "content": content}
    return slack.db.create("files", id=new_id(slack.db, "F"), user=slack.me, channels=[], created=slack.now, **values)


def _share(
    slack: Workspace, row: Row, channels: list[str], comment: str, thread_ts: str, blocks: Objects = None
) -> Row:
    targets = [Destination(slack, name, thread_ts) for name in channels]
    files = [{key: row[key] for key in ("id", "name", "title")}]
    for to in targets:
        to.channel.post(text=comment, blocks=blocks, thread_ts=to.thread, files=files)
    ids = [*row["channels"], *(to.channel.id for to in targets)]
    return slack.db.update("files", row, title=row["title"], channels=list(dict.fromkeys(ids)))


def _sees(slack: Workspace, row: Row) -> bool:
    shared = [slack.db.get("channels", id=id_) for id_ in row["channels"]]
    return row["user"] == slack.me or not shared or any(map(slack.sees, shared))


def _visible(slack: Workspace, id_: str) -> Row:
    row = slack.db.find("files", id=id_)
    if row is None or not _sees(slack, row):
        raise error("file_not_found")
    return row


def _own(slack: Workspace, id_: str) -> Row:
    row = _visible(slack, id_)
    if row["user"] != slack.me and not slack.user(slack.me)["is_admin"]:
        raise error("access_denied")
    return row


def _show(row: Row) -> Json:
    return {key: value for key, value in row.items() if key != "content"} | {"size": len(row["content"].encode())}
