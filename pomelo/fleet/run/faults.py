"""Telling from the error of a turn whose fault it is, and how a fleet waits it out."""

import re
from dataclasses import dataclass

from pomelo.core.wire import TurnError

OWN_CODES = ("invalid_request", "model_not_found", "max_output_tokens", "dialog_declined")
_OF_THE_ACCOUNT = re.compile(
    r"API usage limits|credit balance is too low|organization has been disabled", re.IGNORECASE
)
MESSAGE_CHARS = 200


@dataclass(frozen=True)
class Fault:
    """A kind of error that may pass by itself.

    Some kinds can also be provoked by one ticket's conversation. Once a ticket has met such an error `test_after` times
    in a row, a new conversation tests the API. The fault is the ticket's own when `tests_needed` tests in a row were
    answered while its own turns were not.
    """

    longest_pause_s: int
    test_after: int | None = None
    tests_needed: int = 1


ACCOUNT = Fault(longest_pause_s=300)
OVERLOAD = Fault(longest_pause_s=30)
RATE_LIMIT = Fault(longest_pause_s=300, test_after=12, tests_needed=3)  # one request can be larger than the limit
REJECTION = Fault(longest_pause_s=300, test_after=1)  # Claude Code does not know every error of an account
OUTAGE = Fault(longest_pause_s=30, test_after=3, tests_needed=2)


def classify(error: TurnError) -> Fault | None:
    """None for an error that is the ticket's own, such as a prompt that is too long."""
    if error.code == "rate_limit" or error.status == 429:
        return RATE_LIMIT
    if error.code == "overloaded" or error.status == 529 or error.type == "overloaded_error":
        return OVERLOAD
    if error.code == "billing_error" or error.status == 402 or _OF_THE_ACCOUNT.search(error.message):
        return ACCOUNT
    if error.code in OWN_CODES:
        return None
    if error.status is not None and 400 <= error.status < 500 and error.status not in (408, 409):
        return REJECTION
    return OUTAGE


def describe(error: TurnError) -> str:
    message = " ".join(error.message.split())[:MESSAGE_CHARS]
    if error.code in ("unknown", "retrying"):
        return f"the model's API fails: {message}"
    return f"the model's API fails ({error.code}): {message}"
