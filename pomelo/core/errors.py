"""The one error tree. Each class carries its wire code, exit status and HTTP status."""

from typing import Any

SCHEMA = "pom.agent/v1"


class PomeloError(Exception):
    """The work could not be done; the message says why."""

    code = "failed"
    exit_status = 1
    http_status = 500

    def __init__(self, message: str, code: str | None = None, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.details = details or {}
        # Celery rebuilds an exception from its args, so they hold all of it.
        self.args = (message, self.code, self.details)

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        # Flower shows this. The details, which can hold a command's output, stay out of it.
        return f"{type(self).__name__}({self.code}: {self.message})"

    def to_wire(self) -> dict[str, Any]:
        """Return the error as the JSON object that every interface shows."""
        return {"schema": SCHEMA, "error": self.code, "message": self.message, **self.details}


class Invalid(PomeloError):
    """An argument, a file or a configuration is wrong."""

    code = "invalid"
    http_status = 400


class NotFound(PomeloError):
    """No session, request or batch has that name."""

    code = "not_found"
    http_status = 404


class Stale(PomeloError):
    """The request was already answered, or its call is gone."""

    code = "stale"
    http_status = 409


class Unauthorized(PomeloError):
    """The token is missing or wrong."""

    code = "unauthorized"
    http_status = 401


class Unavailable(PomeloError):
    """A part of the stack cannot be reached. Trying again is safe."""

    code = "unavailable"
    http_status = 503


class Cancelled(PomeloError):
    """The task was revoked."""

    code = "cancelled"
    http_status = 409


class TimedOut(PomeloError):
    """A queued turn was not delivered in time, and was withdrawn."""

    code = "timeout"
    exit_status = 2
    http_status = 408


class Died(PomeloError):
    """The session's agent is gone."""

    code = "died"
    exit_status = 4
    http_status = 410


class NotSubmitted(PomeloError):
    """No turn began from the prompt."""

    code = "not_submitted"
    exit_status = 5
    http_status = 502


class Refused(PomeloError):
    """A guard rail said no; `code` names it."""

    code = "refused"
    exit_status = 6
    http_status = 403


class NeedsTrust(PomeloError):
    """Nobody has yet told the agent that its folder is trusted."""

    code = "needs_trust"
    exit_status = 7
    http_status = 409


def not_an_operator() -> Refused:
    """Return the refusal for a process that the stack runs, and that calls what only an operator may."""
    return Refused("only a person or an orchestrator can do that, not a command that Pomelo runs", "not_an_operator")


def from_wire(body: dict[str, Any]) -> PomeloError:
    """Return the error that `to_wire` described. A code with no class of its own is a guard rail's."""
    kinds = {kind.code: kind for kind in PomeloError.__subclasses__()}
    kinds[PomeloError.code] = PomeloError
    kind = kinds.get(body["error"], Refused)
    details = {key: value for key, value in body.items() if key not in ("schema", "error", "message")}
    return kind(body["message"], body["error"], details)
