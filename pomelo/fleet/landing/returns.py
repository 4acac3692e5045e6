"""Sending a ticket from the landing queue back to its agent, on the branch's newest tip."""

from pomelo.fleet.landing import sharing
from pomelo.fleet.landing.checks import Failure
from pomelo.fleet.landing.queue import Queue
from pomelo.fleet.landing.target import Target
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.progress.resumption import Resumption
from pomelo.fleet.records import TicketRow
from pomelo.fleet.run import prompts

MOST_RETURNS = 5
MOST_NAMED = 5


def for_conflict(queue: Queue, target: Target, row: TicketRow, work: str, tip: str, files: list[str]) -> None:
    reason = f"it conflicts with {target.branch} in {name_files(files)}"
    resumption = _resumption(row, work, tip, prompts.conflicts_on_landing(target.branch))
    _send_back(queue, target, row, resumption, reason, files, output="")


def for_failure(queue: Queue, target: Target, row: TicketRow, work: str, tip: str, failure: Failure) -> None:
    reason = f"merged with {target.branch}, {failure.what}"
    resumption = _resumption(row, work, tip, prompts.fails_on_landing(target.branch, failure.what, failure.output))
    resumption.check = failure.check.command
    _send_back(queue, target, row, resumption, reason, [], failure.output)


def name_files(files: list[str]) -> str:
    named = ", ".join(files[:MOST_NAMED])
    if len(files) > MOST_NAMED:
        return f"{named} and {len(files) - MOST_NAMED:,} more"
    return named


def _resumption(row: TicketRow, work: str, tip: str, text: str) -> Resumption:
    return Resumption(text=text, work={"": work}, start=row.progress.git.start, onto={"": tip})


def _send_back(
    queue: Queue, target: Target, row: TicketRow, resumption: Resumption, reason: str, files: list[str], output: str
) -> None:
    if row.progress.landing.returns >= MOST_RETURNS:
        queue.note_output(row, output)
        reason = f"it was sent back {MOST_RETURNS} times, and still cannot land: {reason}"
        queue.end(row, Outcome(state="failed", reason=reason))
        return
    sharing.share(queue, target, row, resumption.onto[""], resumption.work[""])
    queue.send_back(row, resumption, reason, files, output)
