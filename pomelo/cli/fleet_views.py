"""Batches and tickets, for people."""

import argparse
import shutil
import sys
import time
from contextlib import ExitStack
from typing import Any

from pomelo.cli import output
from pomelo.cli.output import Cell, Json
from pomelo.client.fleet_calls import FleetCalls
from pomelo.core import durations

MOST_ROWS = 100
QUIET_S = 60  # the longest that a wait says nothing
STYLES = {"running": "cyan", "blocked": "yellow", "done": "green", "failed": "red"}
HEADERS = ("TICKET", "STATE", "BRANCH", "NODE", "ATTEMPTS", "TOKENS", "NOTE")


def status(reply: Json) -> None:
    output.print_table(HEADERS, map(_row, reply["tickets"]))
    for line in _footer(reply):
        output.say(line)


def follow(args: argparse.Namespace, calls: FleetCalls, selection: Json, timeout: float | None, told: "Teller") -> Json:
    """Shows the batch until it has finished or the time is up, and returns its last status."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    with ExitStack() as stack:
        live, pause = None, 0.0
        if sys.stdout.isatty() and not args.json:
            from rich.live import Live

            live = stack.enter_context(Live(console=output.console(), transient=True, auto_refresh=False))
        while True:
            left = max(0.0, deadline - time.monotonic())
            reply = calls.call("wait", **selection, timeout=min(pause, left), limit=MOST_ROWS)
            selection = _by_batch_id(selection, reply["batch"])
            if reply["finished"] or left <= pause:
                break
            if live:
                live.update(_screen(reply), refresh=True)
            else:
                told.news(reply)
            pause = 1 + reply["total"] / 10_000
    if args.json and len(reply["tickets"]) < reply["total"]:
        reply = calls.call("status", **selection)
    output.show(args, calls.receive(reply), status)
    return reply


def _by_batch_id(selection: Json, batch: str) -> Json:
    """The same tickets, named so that neither a newer batch nor a project that was moved away changes them."""
    tickets = selection.get("tickets", [])
    if selection.get("batch") not in (None, batch):  # a ticket's id stood in for its batch
        tickets = [selection["batch"], *tickets]
    return {"batch": batch, "tickets": tickets}


class Teller:
    """Says on stderr, once, each thing that holds a batch up, and now and then how far it is."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._progress, self._at = "", float("-inf")

    def news(self, reply: Json) -> None:
        lines = [line for line in _troubles(reply) if line not in self._said]
        self._said.update(lines)
        progress, quiet = _progress(reply), time.monotonic() - self._at
        if quiet > QUIET_S or (progress != self._progress and quiet > 5):
            self._progress, self._at = progress, time.monotonic()
            lines.append(progress)
        for line in lines:
            print(output.plain(line), file=sys.stderr, flush=True)


def batches(reply: Json) -> None:
    if not reply["batches"]:
        return output.say("No batches. `pom fleet submit FILE` starts one.")
    now = time.time()
    rows = [
        (
            b["batch"],
            b["project"],
            f"{durations.brief(max(0, now - b['created_ms'] / 1000))} ago",
            _counts(b),
            f"{b['tokens']:,}",
        )
        for b in reply["batches"]
    ]
    output.print_table(("BATCH", "PROJECT", "SUBMITTED", "TICKETS", "TOKENS"), rows)


def detail(reply: Json) -> None:
    ticket = reply["ticket"]
    output.print_table(HEADERS, [_row(ticket)])
    turns = ticket.get("handle") and f"pom agent read {ticket['handle']} --since 1"
    for title, text in {
        "commit": ticket.get("commit"),
        "work": reply["location"],
        "turns": turns,
        "prompt": reply["prompt"],
        "check": reply["check"],
        "output": reply["output"],
        "review": reply["review"],
        "fix": ticket.get("fix"),
    }.items():
        if text:
            output.say((f"\n{title}\n", "dim"), text.rstrip())


def diff(text: str) -> None:
    for line in text.removesuffix("\n").split("\n"):
        output.say((line, {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], "")))


def _screen(reply: Json) -> Any:
    from rich.console import Group
    from rich.text import Text

    footer = _footer(reply)[-8:]
    room = max(3, shutil.get_terminal_size().lines - 2 * len(footer) - 2)
    first = sorted(reply["tickets"], key=lambda ticket: list(reply["counts"]).index(ticket["state"]))[:room]
    table = output.table(HEADERS, map(_row, first))
    table.columns[-1].overflow = "ellipsis"
    return Group(table, *(Text(output.plain(line)) for line in footer))


def _row(ticket: Json) -> list[Cell]:
    return [
        ticket["id"],
        (ticket["state"], STYLES.get(ticket["state"], "dim")),
        ticket["workspace"],
        ticket["node"] or "",
        ticket["attempts"],
        f"{sum(ticket['usage'].values()):,}",
        _note(ticket),
    ]


def _note(ticket: Json) -> str:
    changed, lost = ticket.get("files_changed"), ticket.get("lost_turns")
    parts = [
        ticket.get("reason")
        or ticket.get("step")
        or (None if changed is None else f"{_some(changed, 'file')} changed"),
        ticket.get("notice"),
        ticket.get("pushed") and "pushed",
        lost and f"{_some(lost, 'turn')} lost with a node and sent again",
    ]
    return " ".join(", ".join(filter(None, parts)).split())


def _footer(reply: Json) -> list[str]:
    hidden = reply["total"] - len(reply["tickets"])
    more = [f"... and {hidden:,} more; `pom fleet status {reply['batch']} --all` lists them"] * bool(hidden)
    return [*more, *_troubles(reply), _progress(reply)]


def _troubles(reply: Json) -> list[str]:
    lines = [f"note: {notice}" for notice in reply["notices"]]
    for ticket in reply["tickets"]:
        if ticket["state"] in ("blocked", "failed"):
            fix = f"\n  $ {ticket['fix']}" if ticket.get("fix") else ""
            lines.append(f"{ticket['id']} {ticket['state']}: {ticket['reason']}{fix}")
    if skipped := next((t for t in reply["tickets"] if t["state"] == "skipped" and t.get("fix")), None):
        lines.append(f"tickets were skipped: {skipped['reason']}\n  $ {skipped['fix']}")
    for errand in reply["errands"][:MOST_ROWS]:
        whose = f"after {errand['ticket']['id']}" if errand.get("ticket") else f"at the {errand['event']} event"
        if errand["state"] == "failed" and errand["node"]:
            lines.append(f"{whose}: {errand['reason']}\n  $ pom fleet retry {reply['batch']} --only errands")
        elif errand["reason"] or reply["finished"]:
            lines.append(f"{whose}: {errand['reason'] or 'its errand waits for the node ' + errand['node']}")
    return lines


def _progress(reply: Json) -> str:
    budget = f" of {reply['budget']:,}" if reply["budget"] else ""
    return f"batch {reply['batch']}: {_counts(reply)}; {reply['tokens']:,}{budget} tokens"


def _counts(reply: Json) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in reversed(reply["counts"].items()) if count)


def _some(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count != 1)}"
