"""The messages of the commits that Pomelo makes for a ticket."""

import textwrap

from pomelo.fleet.requests import Spec

LINE_CHARS = 72
UNFINISHED = "Unfinished: "  # begins the subject of work that has not passed


def compose(spec: Spec, prefix: str, summary: str | None = None) -> str:
    """Return a message whose subject is the prefix and the ticket's title, and whose body is the summary."""
    title = spec.title or spec.prompt.partition("\n")[0]
    paragraphs = [prefix + _printable(title)[:LINE_CHARS], _body(summary or ""), f"Ticket: {spec.id}"]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph) + "\n"


def merge_of_inputs(ticket_id: str) -> str:
    return f"Merge the work that {ticket_id} follows"


def drafts(spec: Spec, summary: str | None) -> list[str]:
    """Return the messages to offer to the project's hooks, the best first.

    A convention for subjects seldom has room for an id at the start, and one for bodies may not suit an agent's words.
    """
    found = [compose(spec, prefix, body) for body in (summary, None) for prefix in (f"{spec.id}: ", "")]
    return list(dict.fromkeys(found))


def _body(summary: str) -> str:
    lines = []
    for line in summary.expandtabs(4).splitlines():
        wrapped = textwrap.wrap(_printable(line), LINE_CHARS, break_long_words=False, break_on_hyphens=False)
        lines += wrapped or [""]
    return "\n".join(lines).strip()


def _printable(text: str) -> str:
    return "".join(char for char in text if char.isprintable())
