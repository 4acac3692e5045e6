"""Canvases, which are files of Markdown. Each heading, paragraph, list or table is a section."""

import hashlib
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from pomelo.twins.kit import Json, Row
from pomelo.twins.slack.operations.base import Channel, Encoded, Workspace, error, method
from pomelo.twins.slack.operations.files import create_file, delete_file, visible


class Document(BaseModel):
    type: Literal["markdown"]
    markdown: str


class Edit(BaseModel):
    operation: Literal[
        "insert_at_end", "insert_at_start", "replace", "insert_after", "insert_before", "delete", "rename"
    ]
    document_content: Document | None = None
    title_content: Document | None = None
    section_id: str = ""


@method("canvases.create", tool=False)
def create_canvas(
    slack: Workspace,
    title: str = "Untitled",
    document_content: Annotated[Document | None, Encoded] = None,
    channel_id: str = "",
) -> Json:
    content = document_content.markdown if document_content else ""
    row = create_file(slack, title, title, "canvas", content)
    if channel_id:
        channel = Channel(slack, channel_id).writable().joined()
        slack.db.update("files", row, channels=[channel.id])
    return {"canvas_id": row["id"]}


@method("canvases.edit", tool=False)
def edit_canvas(slack: Workspace, canvas_id: str, changes: Annotated[list[Edit], Field(min_length=1), Encoded]) -> None:
    """Every `section_id` names a section as it was before the first change."""
    row = canvas(slack, canvas_id)
    title = row["title"]
    parts = list(sections(row).items())
    for change in changes:
        if change.operation == "rename":
            title = _markdown(change.title_content, "title_content")
        else:
            _apply(change, parts)
    content = row["content"]
    if any(change.operation != "rename" for change in changes):
        content = "\n\n".join(text for _, text in parts)
    slack.db.update("files", row, title=title, content=content)


@method("canvases.delete", tool=False)
def delete_canvas(slack: Workspace, canvas_id: str) -> None:
    delete_file(slack, canvas(slack, canvas_id)["id"])


def canvas(slack: Workspace, id_: str) -> Row:
    row = visible(slack, id_, "canvas_not_found")
    if row["filetype"] != "canvas":
        raise error("canvas_not_found")
    return row


def sections(row: Row) -> dict[str, str]:
    """Return the Markdown of each section by its id. The ids change whenever the content does."""
    from markdown_it import MarkdownIt  # slow to import, and few runs have a canvas

    lines = row["content"].replace("\r\n", "\n").replace("\r", "\n").split("\n")
    tokens = MarkdownIt().enable("table").parse(row["content"])
    starts = sorted({0, *(token.map[0] for token in tokens if token.level == 0 and token.map)})
    texts = ["\n".join(lines[start:end]).strip("\n") for start, end in pairwise([*starts, len(lines)])]
    version = hashlib.sha1(row["content"].encode()).hexdigest()[:8]
    return {f"temp:C:{version}{index}": text for index, text in enumerate(texts) if text}


def _apply(change: Edit, parts: list[tuple[str, str]]) -> None:
    """Edit a list of sections, each an id and its Markdown. A new section has no id."""
    new = []
    if change.operation != "delete":
        new.append(("", _markdown(change.document_content, "document_content")))
    if change.operation == "insert_at_start":
        parts[:0] = new
    elif change.operation == "insert_at_end":
        parts.extend(new)
    elif change.operation == "replace" and not change.section_id:
        parts[:] = new
    else:
        ids = [id_ for id_, _ in parts]
        if not change.section_id or change.section_id not in ids:
            raise error("canvas_editing_failed", f"The canvas has no section `{change.section_id}`")
        index = ids.index(change.section_id)
        if change.operation == "insert_before":
            parts.insert(index, new[0])
        elif change.operation == "insert_after":
            parts.insert(index + 1, new[0])
        else:
            parts[index : index + 1] = new


def _markdown(document: Document | None, name: str) -> str:
    if document is None or not document.markdown:
        raise error("invalid_arguments", f"missing required field: {name}")
    return document.markdown
