"""A batch's report as one HTML file, which loads nothing and has no script."""

import html
from collections.abc import Iterable
from importlib.resources import files

from pomelo.cli import output
from pomelo.cli.fleet_report.outline import Cause, Outline, Row, Section

MOST_LISTED = 200  # in each list, unless all are asked for
MOST_UNFOLDED = 12  # the rest of a longer list opens on a click
NOTE_CHARS = 160  # likewise for a longer note
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


class _Markup(str):
    """HTML that `_tag` has made. Any other string is text, and is escaped."""


def render(outline: Outline, as_of: str) -> str:
    """Return the page. `as_of` says when the report was made."""
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    header = _tag(
        "header",
        _tag("h1", outline.title),
        _tag("p", f"{outline.headline} As of {as_of}.", class_="muted"),
        _tag("p", _tag("strong", "Cost: "), outline.cost),
        _tag("nav", *_tiles(outline.sections)),
        *(_tag("p", notice, class_="notice") for notice in outline.notices),
    )
    sections = [_section(section, number) for number, section in enumerate(outline.sections)]
    return f"{_HEAD}{_tag('title', outline.title)}\n<style>\n{style}</style>\n{_tag('main', header, *sections)}\n"


def _tag(name: str, *children: str | None, **attributes: str) -> _Markup:
    """Return an element. A child that is None is left out, and `class_` stands for `class`."""
    opening = name + "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    inside = [child if isinstance(child, _Markup) else html.escape(output.plain(child)) for child in children if child]
    return _Markup(f"<{opening}>{''.join(inside)}</{name}>")


def _tiles(sections: list[Section]) -> Iterable[_Markup]:
    for number, section in enumerate(sections):
        if section.count is not None:
            count = _tag("strong", f"{section.count:,}")
            yield _tag("a", count, section.title, href=f"#part-{number}", class_=section.tone)


def _section(section: Section, number: int) -> _Markup:
    count = None if section.count is None else _tag("span", f" {section.count:,}", class_="muted")
    return _tag(
        "section",
        _tag("h2", section.title, count),
        *_folded([_cause(cause) for cause in section.causes], "causes"),
        *_folded([_row(row) for row in section.rows], "tickets", section.hidden),
        _command(section.command),
        id=f"part-{number}",
        class_=section.tone,
    )


def _cause(cause: Cause) -> _Markup:
    subject = _tag("strong", f"{cause.subject}: ") if cause.subject else None
    members = []
    for member in cause.members:
        if cause.members_differ:
            own = _tag("div", member.reason, _command(member.fix))
            members.append(_tag("div", _tag("code", member.id), own, class_="member"))
        else:
            members.append(_tag("code", member.id, class_="id"))
    return _tag(
        "article",
        _tag("p", subject, cause.reason),
        *_folded(members, "tickets", cause.hidden),
        cause.output and _tag("pre", cause.output),
        _command(cause.fix),
    )


def _row(row: Row) -> _Markup:
    note = _tag("div", row.note)
    if len(row.note) > NOTE_CHARS:
        note = _tag("details", _tag("summary", f"{row.note[:NOTE_CHARS]}..."), _tag("div", row.note, class_="note"))
    where = _tag("code", row.where, class_="muted")
    return _tag("div", _tag("strong", row.name), where, _tag("span", row.cost, class_="cost"), note, class_="row")


def _folded(items: list[_Markup], noun: str, hidden: int = 0) -> list[_Markup]:
    """Return the first items, and the rest behind a click. `hidden` counts those that the page does not have."""
    rest = items[MOST_UNFOLDED:]
    if len(rest) <= 1 and not hidden:
        return items
    summary = _tag("summary", f"{len(rest) + hidden:,} more {noun}")
    if hidden:
        rest.append(_tag("p", f"{hidden:,} of them are not in this file; --all lists them.", class_="muted"))
    return [*items[:MOST_UNFOLDED], _tag("details", summary, *rest, class_="rest")]


def _command(command: str | None) -> _Markup | None:
    if not command:
        return None
    return _tag("code", command, class_="command")
