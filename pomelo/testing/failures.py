"""The errors of the Messages API, with the bodies and headers that the real one sends."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Failure:
    """One way in which a request fails.

    `at` says when: `start` answers with the status, `stream` begins a reply and then sends the error as an event,
    and `drop` begins a reply and then closes the connection. `body` replaces the JSON, as a gateway's page does.
    """

    status: int
    type: str = "api_error"
    message: str = "Internal server error"
    headers: dict[str, str] = field(default_factory=dict)
    at: Literal["start", "stream", "drop"] = "start"
    body: str | None = None

    def text(self, request_id: str) -> str:
        if self.body is not None:
            return self.body
        error = {"type": self.type, "message": self.message}
        return json.dumps({"type": "error", "error": error, "request_id": request_id})


RETRY = {"x-should-retry": "true"}
NO_RETRY = {"x-should-retry": "false"}

BAD_REQUEST = Failure(400, "invalid_request_error", "messages: text content blocks must be non-empty", NO_RETRY)
PROMPT_TOO_LONG = replace(BAD_REQUEST, message="prompt is too long: 1204338 tokens > 1000000 maximum")
USAGE_LIMIT = replace(
    BAD_REQUEST,
    message="You have reached your specified API usage limits. You will regain access on 2099-01-01 at 00:00 UTC.",
)
NO_CREDIT = replace(
    BAD_REQUEST,
    message="Your credit balance is too low to access the Anthropic API. "
    "Please go to Plans & Billing to upgrade or purchase credits.",
)
ORGANIZATION_DISABLED = replace(BAD_REQUEST, message="This organization has been disabled.")
BAD_TOKEN = Failure(401, "authentication_error", "Invalid bearer token", NO_RETRY)
BILLING = Failure(402, "billing_error", "There is an issue with your billing or payment information.", NO_RETRY)
FORBIDDEN = Failure(403, "permission_error", "Your API key does not have permission to use this resource.", NO_RETRY)
NO_SUCH_MODEL = Failure(404, "not_found_error", "model: no-such-model", NO_RETRY)
TOO_LARGE = Failure(413, "request_too_large", "Request exceeds the maximum size", NO_RETRY)
RATE_LIMIT = Failure(
    429,
    "rate_limit_error",
    "This request would exceed the rate limit for your organization of 30,000 input tokens per minute.",
    {**RETRY, "retry-after": "1", "anthropic-ratelimit-input-tokens-remaining": "0"},
)
SERVER_ERROR = Failure(500, headers=RETRY)
BAD_GATEWAY = Failure(502, body="<html><body><h1>502 Bad Gateway</h1></body></html>")
TIMEOUT = Failure(504, "timeout_error", "Request timed out", RETRY)
OVERLOADED = Failure(529, "overloaded_error", "Overloaded", RETRY)

_USUAL = (BAD_REQUEST, BAD_TOKEN, BILLING, FORBIDDEN, NO_SUCH_MODEL, TOO_LARGE, RATE_LIMIT)
_USUAL_OF_SERVERS = (SERVER_ERROR, BAD_GATEWAY, TIMEOUT, OVERLOADED)
_BY_STATUS = {failure.status: failure for failure in (*_USUAL, *_USUAL_OF_SERVERS)}


def with_status(status: int, **changes: Any) -> Failure:
    """The usual failure for an HTTP status, with these fields changed."""
    return replace(_BY_STATUS.get(status, Failure(status)), **changes)


def subscription_limit(resets_at: int) -> Failure:
    """A subscription's five-hour limit, which ends at that Unix time."""
    headers = {
        **NO_RETRY,
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
        "anthropic-ratelimit-unified-reset": str(resets_at),
        "anthropic-ratelimit-unified-5h-reset": str(resets_at),
    }
    message = "This request would exceed your account's rate limit. Please try again later."
    return Failure(429, "rate_limit_error", message, headers)
