"""Requests and replies, and the `Dialect` that says how a service reads and writes them."""

from __future__ import annotations

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import msgspec

from pomelo.core import documents
from pomelo.core.errors import Invalid

if TYPE_CHECKING:
    from pomelo.twins.engine.db import Db
    from pomelo.twins.engine.operations import Call

Json = dict[str, Any]

MAX_BODY_BYTES = 10 * 1024 * 1024
MAX_FIELDS = 2_000
MAX_WIDTH = 50_000  # values at one depth; each bad one costs a validation error of its own


@dataclass(slots=True)
class Request:
    """`path` is still percent-encoded, and header names are in lower case."""

    method: str
    path: str
    query: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


@dataclass(slots=True)
class Reply:
    """`body` is sent as JSON unless it is bytes or None. An operation may also return a bare body.

    `note` is for a model, which sees no headers: an MCP result has it as a second text.
    """

    body: Any = None
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    note: str = ""

    def content(self) -> bytes:
        if self.body is None:
            return b""
        if isinstance(self.body, bytes):
            return self.body
        return msgspec.json.encode(self.body)


class ApiError(Exception):
    """Ends an operation with this reply and undoes its writes."""

    def __init__(self, status: int, body: Any) -> None:
        self.reply = Reply(body, status)


class Problem(Enum):
    """Why the engine itself answers a request."""

    NO_TOKEN = "no_token"
    BAD_TOKEN = "bad_token"
    MALFORMED = "malformed"
    MISSING = "missing"
    INVALID = "invalid"
    UNKNOWN = "unknown"
    TOO_LARGE = "too_large"
    RATE_LIMITED = "rate_limited"
    SERVER = "server"
    UNSUPPORTED = "unsupported"

    @property
    def status(self) -> int:
        return _STATUSES.get(self.value, 400)


UNAUTHENTICATED = (Problem.NO_TOKEN.value, Problem.BAD_TOKEN.value)  # as the tape has them
_STATUSES = {
    "no_token": 401,
    "bad_token": 401,
    "too_large": 413,
    "rate_limited": 429,
    "server": 500,
    "unsupported": 501,
}


class Refusal(Exception):
    """Ends an operation with a problem that the service's dialect puts into words."""

    def __init__(self, problem: Problem, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.problem = problem
        self.message = message
        self.param = param


class Dialect:
    """A plain JSON API with bearer tokens. A service overrides what it does differently."""

    refuses_unknown_arguments = False
    taped_headers: tuple[str, ...] = ()

    def token(self, request: Request, arguments: Json) -> str:
        scheme, _, rest = request.headers.get("authorization", "").strip().partition(" ")
        if scheme.lower() != "basic":
            return rest.strip() or scheme
        try:
            user, _, password = base64.b64decode(rest).decode().partition(":")
        except ValueError:
            return rest
        return password or user

    def lacks(self, operation: str, argument: str) -> bool:
        """Return whether the service acts on an argument that the operation lacks.

        Sending one is a 501.
        """
        return False

    def seeded_tokens(self, db: Db) -> list[str]:
        """Return the seed's keys.

        Every run has the same, so they work only under the run's own URL.
        """
        return []

    def arguments(self, request: Request) -> Json:
        return dict(form_pairs(request.query)) | self.body(request)

    def body(self, request: Request) -> Json:
        return json_object(request.body) if request.body.strip() else {}

    def refuse(self, refusal: Refusal) -> Reply:
        return Reply({"error": refusal.problem.value, "message": refusal.message}, refusal.problem.status)

    def succeeded(self, reply: Reply) -> bool:
        return reply.status < 400

    def failure(self, reply: Reply) -> str:
        """Return the cause that a failed call's reply names: the error's code, or else its message."""
        body = reply.body if isinstance(reply.body, dict) else {}
        error = body.get("error")
        if isinstance(error, dict):
            error = error.get("code") or error.get("type")
        return str(error or body.get("message") or "failed")

    def around(self, call: Call, run: Callable[[], Reply]) -> Reply:
        """Wrap every operation, inside its transaction and inside any fault."""
        return run()

    def environment(self, url: str, token: str) -> dict[str, str]:
        """Return variables for the agent beyond the ones that every twin sets."""
        return {}


def form_pairs(text: str | bytes) -> list[tuple[str, str]]:
    try:
        if isinstance(text, bytes):
            text = text.decode()
        if not text:
            return []
        return parse_qsl(text, keep_blank_values=True, max_num_fields=MAX_FIELDS)
    except ValueError as error:
        raise Refusal(Problem.MALFORMED, f"Problems parsing the form: {error}") from None


def json_value(body: bytes | str) -> Any:
    try:
        value = msgspec.json.decode(body)
        documents.check_extent(value, "it", MAX_WIDTH)
    except (ValueError, RecursionError, Invalid) as error:
        raise Refusal(Problem.MALFORMED, f"Problems parsing JSON: {error}") from None
    return value


def json_object(body: bytes) -> Json:
    value = json_value(body)
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise Refusal(Problem.MALFORMED, "Body should be a JSON object")
    return value
