"""How `pom fleet` shows batches and tickets to a person."""

import argparse
import shutil
import sys
import time
from contextlib import ExitStack
from typing import Any

from pomelo.cli import output
from pomelo.cli.output import Cell, Json
from pomelo.client.fleet_calls import FleetCalls
from pomelo.core import durations, money

MOST_ROWS = 100
LONGEST_SILENCE_S = 60  # of a wait that is not on a terminal
SHORTEST_SILENCE_S = 5  # between two of its reports of progress
STATE_STYLES = {"running": "cyan", "blocked": "yellow", "done": "green", "failed": "red"}
DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}  # by a line's first character
SHOW_COMMAND = "pom fleet show "
HEADERS = ("TICKET", "STATE", "BRANCH", "NODE", "ATTEMPTS", "TOKENS", "COST", "NOTE")


def status(reply: Json) -> None:
    output.print_table(HEADERS, map(_row, reply["tickets"]))
    for line in _footer(reply):
        output.say(line)


def batches(reply: Json) -> None:
    if not reply["batches"]:
        output.say("No batches. `pom fleet submit FILE` starts one.")
        return
    now = time.time()
    rows = []
    for batch in reply["batches"]:
        age = durations.brief(max(0, now - batch["created_ms"] / 1000))
        tokens = batch["tokens"]
        rows.append(
            (batch["batch"], batch["project"], f"{age} ago", _counts(batch), f"{tokens:,}", _cost(batch, tokens))
        )
    output.print_table(("BATCH", "PROJECT", "SUBMITTED", "TICKETS", "TOKENS", "COST"), rows)


def detail(reply: Json) -> None:
    ticket = reply["ticket"]
    output.print_table(HEADERS, [_row(ticket)])
    read_command = None
    if ticket.get("handle"):
        read_command = f"pom agent read {ticket['handle']} --since 1"
    sections = {
        "commit": ticket.get("commit"),
        "work": reply["location"],
        "turns": read_command,
        "summary": ticket.get("summary"),
        "usage": "\n".join(_model_line(model, usage) for model, usage in reply["usage_by_model"].items()),
        "prompt": reply["prompt"],
        "check": reply["check"],
        "output": reply["output"],
        "review": reply["review"],
        "fix": _fix_after_showing(ticket),
    }
    for title, text in sections.items():
        if text:
            output.say((f"\n{title}\n", "dim"), text.rstrip())


def _fix_after_showing(ticket: Json) -> str:
    """Return the ticket's fix. If that is to show it, the reader has done so, and the next step is to retry it."""
    fix: str = ticket.get("fix") or ""
    if fix.startswith(SHOW_COMMAND):
        return f"pom fleet retry {fix.removeprefix(SHOW_COMMAND)}"
    return fix


def _model_line(model: str, usage: Json) -> str:
    cost = "no price"
    if usage["cost_usd"] is not None:
        cost = money.show(usage["cost_usd"])
    return (
        f"{model}: {usage['input_tokens']:,} in, {usage['output_tokens']:,} out, "
        f"{usage['cache_read']:,} from cache, {usage['cache_write']:,} to cache; {cost}"
    )


def diff(text: str) -> None:
    for line in text.removesuffix("\n").split("\n"):
        output.say((line, DIFF_STYLES.get(line[:1], "")))


# Following a batch until it ends


class ProgressReporter:
    """Says on stderr, once, each thing that holds a batch up, and now and then how far the batch is."""

    def __init__(self) -> None:
        self._reported_troubles: set[str] = set()
        self._last_progress = ""
        self._last_progress_at = float("-inf")

    def report(self, reply: Json) -> None:
        lines = [line for line in _troubles(reply) if line not in self._reported_troubles]
        self._reported_troubles.update(lines)
        progress = _progress(reply)
        silence = time.monotonic() - self._last_progress_at
        has_changed = progress != self._last_progress
        if silence > LONGEST_SILENCE_S or (has_changed and silence > SHORTEST_SILENCE_S):
            self._last_progress = progress
            self._last_progress_at = time.monotonic()
            lines.append(progress)
        for line in lines:
            print(output.plain(line), file=sys.stderr, flush=True)


def follow(
    args: argparse.Namespace,
    calls: FleetCalls,
    selection: Json,
    timeout: float | None = None,
    reporter: ProgressReporter | None = None,
) -> Json:
    """Show the batch until it has got as far as `--until` says or the time is up, and return its last status.

    A terminal gets a live table. Anything else gets lines from `reporter`.
    """
    reporter = reporter or ProgressReporter()
    deadline = float("inf")
    if timeout is not None:
        deadline = time.monotonic() + timeout
    with ExitStack() as stack:
        live = None
        if sys.stdout.isatty() and not args.json:
            from rich.live import Live

            live = stack.enter_context(Live(console=output.console(), transient=True, auto_refresh=False))
        interval = 0.0  # the first status is wanted at once
        while True:
            left = max(0.0, deadline - time.monotonic())
            reply = calls.call("wait", **selection, until=args.until, timeout=min(interval, left), limit=MOST_ROWS)
            selection = _by_batch_id(selection, reply["batch"])
            if reply["finished"] or reply.get("settled") or left <= interval:
                break
            if live:
                live.update(_screen(reply), refresh=True)
            else:
                reporter.report(reply)
            interval = 1 + reply["total"] / 10_000
    if args.json and len(reply["tickets"]) < reply["total"]:
        reply = {**reply, **calls.call("status", **selection)}  # a status does not tell `settled`
    output.show(args, calls.receive(reply), status)
    return reply


def _by_batch_id(selection: Json, batch: str) -> Json:
    """Name the same tickets so that neither a newer batch nor a project that was moved away changes them."""
    tickets = selection.get("tickets", [])
    if selection.get("batch") not in (None, batch):  # a ticket's id stood in for its batch
        tickets = [selection["batch"], *tickets]
    return {"batch": batch, "tickets": tickets}


def _screen(reply: Json) -> Any:
    """Return what fits on the terminal: the footer's end, and the tickets that most need a person."""
    from rich.console import Group
    from rich.text import Text

    footer = _footer(reply)[-8:]
    room = max(3, shutil.get_terminal_size().lines - 2 * len(footer) - 2)
    states = list(reply["counts"])  # the most urgent comes first
    tickets = sorted(reply["tickets"], key=lambda ticket: states.index(ticket["state"]))
    table = output.table(HEADERS, map(_row, tickets[:room]))
    table.columns[-1].overflow = "ellipsis"
    return Group(table, *(Text(output.plain(line)) for line in footer))


# The parts of a status


def _row(ticket: Json) -> list[Cell]:
    tokens = sum(ticket["usage"].values())
    return [
        ticket["id"],
        (ticket["state"], STATE_STYLES.get(ticket["state"], "dim")),
        ticket["workspace"],
        ticket["node"] or "",
        ticket["attempts"],
        f"{tokens:,}",
        _cost(ticket, tokens),
        _note(ticket),
    ]


def _cost(priced: Json, tokens: int) -> str:
    """Return the estimated cost of a ticket or a batch, or nothing if it has spent no tokens."""
    if not tokens:
        return ""
    return money.show_cost(priced.get("cost_usd"), priced.get("priced_usd"))


def _note(ticket: Json) -> str:
    """Return the last cell of a ticket's row, on one line."""
    parts = []
    if ticket.get("reason"):
        parts.append(ticket["reason"])
    elif ticket.get("step"):
        parts.append(ticket["step"])
    elif ticket.get("files_changed") is not None:
        parts.append(f"{_count_of(ticket['files_changed'], 'file')} changed")
    if ticket.get("notice"):
        parts.append(ticket["notice"])
    if ticket.get("landed"):
        parts.append(f"landed as {ticket['landed'][:12]}")
    if ticket.get("pushed"):
        parts.append("pushed")
    if ticket.get("lost_turns"):
        parts.append(f"{_count_of(ticket['lost_turns'], 'turn')} lost with a node and sent again")
    return " ".join(", ".join(parts).split())


def _footer(reply: Json) -> list[str]:
    lines = []
    hidden = reply["total"] - len(reply["tickets"])
    if hidden:
        lines.append(f"... and {hidden:,} more; `pom fleet status {reply['batch']} --all` lists them")
    unpriced = [model for model, usage in reply["usage_by_model"].items() if usage["cost_usd"] is None]
    if unpriced:
        lines.append(f"note: the cost leaves out {', '.join(unpriced)}; `prices:` in pom.yml gives a model a price")
    return [*lines, *_troubles(reply), _progress(reply)]


def _troubles(reply: Json) -> list[str]:
    """Say what holds the batch up or has gone wrong, with the commands that mend it."""
    lines = [f"note: {notice}" for notice in reply["notices"]]
    if reply["landing"] and reply["landing"]["fix"]:
        lines.append(f"  $ {reply['landing']['fix']}")
    for ticket in reply["tickets"]:
        if ticket["state"] in ("blocked", "failed"):
            lines.append(_with_fix(f"{ticket['id']} {ticket['state']}: {ticket['reason']}", ticket.get("fix")))
    for ticket in reply["tickets"]:
        if ticket["state"] == "skipped" and ticket.get("fix"):
            lines.append(_with_fix(f"tickets were skipped: {ticket['reason']}", ticket["fix"]))
            break  # one fix serves them all
    for follow_up in reply["errands"][:MOST_ROWS]:
        trouble = _follow_up_trouble(reply, follow_up)
        if trouble:
            lines.append(trouble)
    return lines


def _follow_up_trouble(reply: Json, follow_up: Json) -> str | None:
    occasion = f"at the {follow_up['event']} event"
    if follow_up.get("ticket"):
        occasion = f"after {follow_up['ticket']['id']}"
    if follow_up["state"] == "failed" and follow_up["node"]:
        return _with_fix(f"{occasion}: {follow_up['reason']}", f"pom fleet retry {reply['batch']} --only errands")
    if follow_up["reason"]:
        return f"{occasion}: {follow_up['reason']}"
    if reply["finished"]:
        return f"{occasion}: its errand waits for the node {follow_up['node']}"
    return None


def _with_fix(trouble: str, fix: str | None) -> str:
    if not fix:
        return trouble
    return f"{trouble}\n  $ {fix}"


def _progress(reply: Json) -> str:
    tokens = f"{reply['tokens']:,}"
    if reply["budget"]:
        tokens += f" of {reply['budget']:,}"
    counts = _counts(reply)
    queue = reply["landing"]
    if queue:
        counts += f"; {queue['landed']:,} landed on {queue['onto']}"
        if queue["waiting"]:
            counts += f", {queue['waiting']:,} in its queue"
    line = f"batch {reply['batch']}: {counts}; {tokens} tokens"
    if reply["tokens"] or reply["budget_usd"]:
        line += f", cost {money.show_cost(reply['cost_usd'], reply.get('priced_usd'))}"
    if reply["budget_usd"]:
        line += f" of {money.show(reply['budget_usd'])}"
    return line


def _counts(reply: Json) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in reversed(reply["counts"].items()) if count)


def _count_of(count: int, noun: str) -> str:
    """Return words such as "no files", "1 file" and "2 files"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count or 'no'} {noun}s"
