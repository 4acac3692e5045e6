"""How a fleet waits out each kind of error of the model's API, and when such an error is the ticket's own."""

from dataclasses import dataclass

from pomelo.agents.cli import ErrorKind
from pomelo.core.wire import TurnError
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.schedule import pauses

MESSAGE_CHARS = 200
_PLACEHOLDER_CODES = ("unknown", "retrying")  # these tell a person nothing


@dataclass(frozen=True)
class Backoff:
    """How to wait out a kind of error that may pass by itself.

    Some kinds can also be provoked by one ticket's conversation. Once a ticket has met such an error `test_after` times
    in a row, a new conversation tests the API. The error is the ticket's own when `tests_needed` tests in a row were
    answered while its own turns were not.
    """

    longest_pause_s: int
    test_after: int | None = None
    tests_needed: int = 1


# An error of a kind that is not here is always the ticket's own.
BACKOFFS: dict[ErrorKind, Backoff] = {
    "account": Backoff(longest_pause_s=300),
    "overloaded": Backoff(longest_pause_s=30),
    "rate_limit": Backoff(longest_pause_s=300, test_after=12, tests_needed=3),  # one request can exceed the limit
    "rejected": Backoff(longest_pause_s=300, test_after=1),
    "outage": Backoff(longest_pause_s=30, test_after=3, tests_needed=2),
}


def pause_model(run: TicketRun, error: TurnError, backoff: Backoff) -> None:
    """Have new turns wait for the model's API, and give the ticket back the time that it has waited for it."""
    reason = _describe(error)
    pause = pauses.of_model(run.batch)
    pauses.impose(run.store, run.change, pause, reason, run.dialogue.sent_ms, backoff.longest_pause_s)
    run.budget.refund_time()
    run.row.show_pause(reason)


def note_retrying(run: TicketRun, error: TurnError) -> None:
    """Note that the agent CLI tries a request again by itself, for minutes. Its turn finds out when the API is back."""
    if pauses.of_model(run.batch) in pauses.every(run.store):
        run.budget.refund_time()
        run.row.show_pause(_describe(error))
    else:
        pause_model(run, error, BACKOFFS["outage"])
    run.placement.begin_probe()


def lift_pauses(run: TicketRun) -> None:
    """Now that the model has answered, lift the pauses from before the turn, and those that it was to test."""
    paused = pauses.every(run.store)
    over = []
    for name in (*pauses.on_node(paused, run.batch, run.home.node), pauses.of_model(run.batch)):
        if name in paused and (run.placement.probing or paused[name].since_ms <= run.dialogue.sent_ms):
            over.append(name)
    pauses.lift(run.change, over)
    run.placement.end_probe()
    run.show_running()


def _describe(error: TurnError) -> str:
    message = " ".join(error.message.split())[:MESSAGE_CHARS]
    if error.code in _PLACEHOLDER_CODES:
        return f"the model's API fails: {message}"
    return f"the model's API fails ({error.code}): {message}"
