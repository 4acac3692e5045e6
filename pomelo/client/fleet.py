"""`Client().fleet`: the verbs of `pom fleet` and `pom gc`."""

import os
from collections.abc import Sequence
from typing import Any

from pomelo.client import fleet_calls
from pomelo.client.transport import Transport
from pomelo.fleet import wire

Duration = float | str | None
_OF_THE_CALL = ("concurrency", "budget", "trust", "push", "dry_run", "id_column", "prompt_template")


class Fleet:
    """`batch` is a batch's id, a ticket's id, or None for the project's newest batch."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._calls, self._cwd = transport, fleet_calls.FleetCalls(transport), transport.cwd

    def submit(self, tickets: str | os.PathLike[str] | Sequence[dict[str, Any]], **options: Any) -> wire.Status:
        """From a file, or from dicts. Options: concurrency, budget, trust, push, dry_run, id_column and
        prompt_template; any field of a ticket is a default for all of them."""
        if isinstance(tickets, str | os.PathLike):
            given = fleet_calls.source(tickets, self._cwd)
        else:
            given = {"tickets": list(tickets), "folder": self._cwd}
        own = {name: options.pop(name, None) for name in _OF_THE_CALL}
        return wire.Status.model_validate(self._calls.submit(**given, **own, defaults=options))

    def status(self, batch: str | None = None, *tickets: str, limit: int | None = None) -> wire.Status:
        reply = self._calls.call("status", batch=batch, tickets=tickets, limit=limit)
        return wire.Status.model_validate(self._calls.receive(reply))

    def wait(self, batch: str | None = None, *tickets: str, timeout: Duration = None) -> wire.Status:
        """A failed ticket and a timeout raise nothing: see `ok` and `finished`. It waits on through blocked tickets."""
        with self._transport.within(timeout):
            reply = self._calls.call("wait", batch=batch, tickets=tickets, timeout=timeout)
            return wire.Status.model_validate(self._calls.receive(reply))

    def cancel(self, batch: str, *tickets: str) -> wire.Status:
        """Returns once they have ended, or after 30 seconds."""
        reply = self._calls.call("cancel", batch=batch, tickets=tickets)
        return wire.Status.model_validate(self._calls.receive(reply))

    def retry(self, batch: str | None = None, *tickets: str, **options: Any) -> wire.Status:
        """Options: only, concurrency, budget, trust, push."""
        return wire.Status.model_validate(self._calls.retry(batch, list(tickets), **options))

    def show(self, batch: str, *ticket: str) -> wire.Detail:
        return wire.Detail.model_validate(self._calls.call("show", batch=batch, tickets=ticket))

    def diff(self, batch: str, *ticket: str) -> str:
        return wire.Diff.model_validate(self._calls.call("diff", batch=batch, tickets=ticket)).diff

    def ls(self, *, all_projects: bool = False, limit: int = 20, skip: int = 0) -> list[wire.Summary]:
        reply = self._calls.call("ls", all_projects=all_projects, limit=limit, skip=skip)
        return wire.Batches.model_validate(reply).batches

    def blocked(self, *, all_projects: bool = False, limit: int = 1000) -> list[wire.BlockedTicket]:
        return wire.Blocked.model_validate(self._calls.call("blocked", all_projects=all_projects, limit=limit)).tickets

    def gc(self, older_than: float | str, *, dry_run: bool = False) -> wire.Collected:
        """Of every project on the stack."""
        return wire.Collected.model_validate(
            self._transport.post("/v1/gc", {"older_than": older_than, "dry_run": dry_run})
        )
