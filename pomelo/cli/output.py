"""Output for programs and for people. rich loads only for the latter, and honours NO_COLOR."""

import argparse
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

Json = dict[str, Any]
Cell = object | tuple[object, str]  # a value, or a value and its style
MOST_STYLED_ROWS = 100
STATE_STYLES = {
    "idle": "green",
    "died": "red",
    "awaiting_input": "yellow",
    "needs_trust": "yellow",
    "thinking": "cyan",
    "tool_use": "cyan",
    "compacting": "cyan",
}


def plain(text: object) -> str:
    """Return the text with every character escaped that could steer a terminal."""
    unsafe = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(unsafe, lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def show(args: argparse.Namespace, reply: Json, for_people: Callable[[Json], None]) -> None:
    """Print a reply as JSON if that was asked for, and otherwise with `for_people`."""
    if args.json:
        print(json.dumps(reply))
        return
    for_people(reply)
    if reply.get("notice"):
        print(f"note: {plain(reply['notice'])}", file=sys.stderr)


@cache
def console() -> "Console":
    from rich.console import Console

    class Piped(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    width = None if sys.stdout.isatty() else 100_000
    return Piped(highlight=False, markup=False, emoji=False, soft_wrap=True, width=width)


def say(*parts: Cell) -> None:
    """Print one line of plain and styled parts."""
    if sys.stdout.isatty():
        console().print(*map(_text, parts), sep="")
    else:
        print("".join(map(_bare, parts)))


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> "Table":
    from rich.table import Table

    built = Table(box=None, pad_edge=False, header_style="dim")
    for header in headers:
        built.add_column(header, overflow="fold")
    for row in rows:
        built.add_row(*map(_text, row))
    return built


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    rows = list(rows)
    if sys.stdout.isatty() and len(rows) <= MOST_STYLED_ROWS:
        console().print(table(headers, rows), soft_wrap=False)
        return
    # One line for each row, as grep and awk like it. rich takes up to a millisecond for each.
    lines = [[_bare(cell).replace("\n", " ") for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


@contextmanager
def spinner(args: argparse.Namespace, message: str) -> Iterator[None]:
    """Show `message` on stderr while the block runs, if a person is watching."""
    if args.json or not message or not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(_text(message)):
        yield


def _bare(cell: Cell) -> str:
    return plain(cell[0] if isinstance(cell, tuple) else cell)


def _text(cell: Cell) -> Any:
    from rich.text import Text

    if isinstance(cell, tuple):
        value, style = cell
        return Text(plain(value), style)
    return Text(plain(cell))
