"""A batch's report in a terminal."""

from pomelo.cli import output
from pomelo.cli.fleet_report.outline import Cause, Outline, Row, Section

MOST_LISTED = 10  # in each list, unless all are asked for
NOTE_CHARS = 100
STYLES = {"wait": "bold yellow", "bad": "bold red", "good": "bold green", "busy": "bold cyan", "plain": "bold"}


def show(outline: Outline) -> None:
    output.say((outline.title, "bold"), f": {outline.headline}")
    counted = [section for section in outline.sections if section.count]
    output.say(" | ".join(f"{section.title}: {section.count:,}" for section in counted))
    output.say(f"Cost: {outline.cost}")
    for notice in outline.notices:
        output.say(f"note: {_one_line(notice)}")
    for section in outline.sections:
        _section(section)


def _section(section: Section) -> None:
    count = "" if section.count is None else f" ({section.count:,})"
    output.say((f"\n{section.title}{count}", STYLES[section.tone]))
    for cause in section.causes:
        _cause(cause)
    _table(section.rows)
    if section.hidden:
        output.say((f"  ... and {section.hidden:,} more; --all lists them", "dim"))
    _command(section.command, "  ")


def _cause(cause: Cause) -> None:
    subject = f"{cause.subject}: " if cause.subject else ""
    output.say("  ", (subject, "bold"), _one_line(cause.reason))
    more = f"and {cause.hidden:,} more" if cause.hidden else ""
    if cause.members_differ:
        for member in cause.members:
            reason = f": {_one_line(member.reason)}" if member.reason else ""
            output.say(f"    {member.id}{reason}")
            _command(member.fix, "      ")
        if more:
            output.say((f"    ... {more}", "dim"))
    elif cause.members:
        output.say(f"    {', '.join(member.id for member in cause.members)} {more}".rstrip())
    for line in (cause.output or "").splitlines():
        output.say(("    | ", "dim"), line)
    _command(cause.fix, "    ")


def _table(rows: list[Row]) -> None:
    """Print a line for each row, with the start of its note."""
    if not rows:
        return
    name_width = max(len(row.name) for row in rows)
    where_width = max(len(row.where) for row in rows)
    cost_width = max(len(row.cost) for row in rows)
    lines = []
    for row in rows:
        note = _one_line(row.note)
        if len(note) > NOTE_CHARS:
            note = f"{note[: NOTE_CHARS - 3]}..."
        lines.append(f"  {row.name:{name_width}}  {row.where:{where_width}}  {row.cost:>{cost_width}}  {note}".rstrip())
    output.say("\n".join(lines))


def _command(command: str | None, indent: str) -> None:
    if command:
        output.say((f"{indent}$ ", "dim"), (command, "cyan"))


def _one_line(text: str) -> str:
    """Return the text on one line, so that no part of it can pass for a line of the report, such as a command."""
    return " ".join(text.split())
