"""`Client().fleet`: the verbs of `pom fleet` and `pom gc`."""

import os
from collections.abc import Sequence
from typing import Any

from pomelo.client import fleet_calls
from pomelo.client.transport import Transport
from pomelo.fleet import wire
from pomelo.fleet.reports.wire import Report

Duration = float | str | None
_BATCH_OPTIONS = (
    "concurrency",
    "budget",
    "budget_usd",
    "trust",
    "push",
    "land",
    "dry_run",
    "id_column",
    "prompt_template",
)


class Fleet:
    """`batch` is a batch's id, a ticket's id, or None for the project's newest batch."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._calls = fleet_calls.FleetCalls(transport)
        self._cwd = transport.cwd

    def submit(self, tickets: str | os.PathLike[str] | Sequence[dict[str, Any]], **options: Any) -> wire.Status:
        """Submit a batch of tickets, from a file or from dicts.

        Options: concurrency, budget, trust, push, land, dry_run, id_column and prompt_template. Any field of a ticket
        is a default for all of them.
        """
        if isinstance(tickets, str | os.PathLike):
            given = fleet_calls.source(tickets, self._cwd)
        else:
            given = {"tickets": list(tickets), "folder": self._cwd}
        of_batch = {name: options.pop(name, None) for name in _BATCH_OPTIONS}
        return wire.Status.model_validate(self._calls.submit(**given, **of_batch, defaults=options))

    def status(self, batch: str | None = None, *tickets: str, limit: int | None = None) -> wire.Status:
        """Return a batch and its tickets, in the order of its file."""
        reply = self._calls.call("status", batch=batch, tickets=tickets, limit=limit)
        return wire.Status.model_validate(self._calls.receive(reply))

    def report(self, batch: str | None = None, *tickets: str, limit: int | None = None) -> Report:
        """Return what has landed, what has failed and why, and what waits for a person. `limit` bounds each list."""
        reply = self._calls.call("report", batch=batch, tickets=tickets, limit=limit)
        return Report.model_validate(self._calls.receive(reply))

    def wait(
        self, batch: str | None = None, *tickets: str, timeout: Duration = None, until: str | None = None
    ) -> wire.Status:
        """Wait until the tickets have finished, also through the times when one is blocked.

        With `until="settled"` it also returns once nothing can move without a person. A failed ticket and a timeout
        raise nothing: see `ok`, `finished` and `settled`.
        """
        with self._transport.within(timeout):
            reply = self._calls.call("wait", batch=batch, tickets=tickets, timeout=timeout, until=until)
            return wire.Status.model_validate(self._calls.receive(reply))

    def cancel(self, batch: str, *tickets: str) -> wire.Status:
        """Cancel tickets, and return once they have ended, or after 30 seconds."""
        reply = self._calls.call("cancel", batch=batch, tickets=tickets)
        return wire.Status.model_validate(self._calls.receive(reply))

    def retry(self, batch: str | None = None, *tickets: str, **options: Any) -> wire.Status:
        """Try again what has failed or is blocked. Options: only, base, concurrency, budget, trust, push."""
        return wire.Status.model_validate(self._calls.retry(batch, list(tickets), **options))

    def revise(self, ticket: str, text: str, **options: Any) -> wire.Status:
        """Have the agent of a ticket that has ended go on with `text`. Options: concurrency, budget, trust, push."""
        return wire.Status.model_validate(self._calls.revise(ticket, text, **options))

    def land(
        self, batch: str | None = None, *tickets: str, onto: str | None = None, check: str | None = None, **options: Any
    ) -> wire.Status:
        """Land the named tickets on a branch, or else all as they finish. `wait` waits for that.

        Options: push, and for tickets that are sent back concurrency, budget and trust.
        """
        return wire.Status.model_validate(self._calls.land(batch, list(tickets), onto, check=check, **options))

    def show(self, batch: str, *ticket: str) -> wire.Detail:
        """Return one ticket, with its prompt, its last check's output and its last review."""
        return wire.Detail.model_validate(self._calls.call("show", batch=batch, tickets=ticket))

    def diff(self, batch: str, *ticket: str) -> str:
        """Return what one ticket has changed, so far or in the end."""
        return wire.Diff.model_validate(self._calls.call("diff", batch=batch, tickets=ticket)).diff

    def ls(self, *, all_projects: bool = False, limit: int = 20, skip: int = 0) -> list[wire.Summary]:
        """List batches, newest first."""
        reply = self._calls.call("ls", all_projects=all_projects, limit=limit, skip=skip)
        return wire.Batches.model_validate(reply).batches

    def blocked(self, *, all_projects: bool = False, limit: int = 1000) -> list[wire.BlockedTicket]:
        """List the tickets that wait for someone."""
        reply = self._calls.call("blocked", all_projects=all_projects, limit=limit)
        return wire.Blocked.model_validate(reply).tickets

    def gc(self, older_than: float | str, *, dry_run: bool = False) -> wire.Collected:
        """Delete what ended longer ago than `older_than`, in every project on the stack."""
        reply = self._transport.post("/v1/gc", {"older_than": older_than, "dry_run": dry_run})
        return wire.Collected.model_validate(reply)
