"""The guard rails: one pure function, `check`, behind the command line, HTTP and MCP."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pomelo.core.durations import HOUR_MS
from pomelo.core.errors import Died, Invalid, NeedsTrust, Refused
from pomelo.core.records import Address, Caller, Session

SEND_GAP_MS = 5_000
SENDS_PER_HOUR = 20
MAX_DEPTH = 2
MAX_WAIT_S = 600


@dataclass
class Attempt:
    """What is known about a call. The API checks it before it has the sessions, and the host again with them."""

    verb: Literal["look", "start", "send", "interrupt", "stop", "answer", "operate"]
    caller: Caller
    project: str | None = None
    workspace: str | None = None  # None means more than one
    target: Session | None = None
    sender: Session | None = None  # the calling agent's own session
    busy: bool = False  # a prompt is being typed, or others are queued
    send_ages_ms: Sequence[int] = ()
    timeout: float | None = None
    queue: bool = False
    take: bool = False
    as_person: bool = False
    trust: bool = False
    command: bool = False
    always: bool = False

    @property
    def depth(self) -> int:
        """Of the turn that this send would start."""
        if not self.caller:
            return 0
        return 1 + (self.sender.current.depth if self.sender and self.sender.current else 0)


def check(attempt: Attempt) -> None:
    """Raises the first refusal that applies."""
    if attempt.caller:
        _reach(attempt, attempt.caller)
    if attempt.target and attempt.verb != "look":
        _target(attempt, attempt.target)
    if attempt.verb == "send":
        if attempt.caller and attempt.queue:
            raise Refused("an agent cannot queue a turn; wait until the session is idle, then send", "queue")
        if attempt.target:
            _ready(attempt, attempt.target)
        if attempt.caller:
            _limits(attempt)


def drives(agent: Address, session: Session) -> bool:
    return session.lease.driver == "agent" and session.lease.role == agent.role


def _reach(attempt: Attempt, agent: Address) -> None:
    if attempt.verb == "operate":
        raise Invalid("only a person or an orchestrator can do that, never an agent")
    if (attempt.project, attempt.workspace) != (agent.project, agent.workspace):
        raise Refused(f"an agent reaches only the sessions of its own workspace, {agent.workspace}", "other_workspace")
    if attempt.timeout is not None and attempt.timeout > MAX_WAIT_S:
        raise Refused("an agent waits at most 10 minutes in one call; wait again after that", "wait_cap")
    for flag in ("take", "as_person", "trust", "command"):
        if getattr(attempt, flag):
            raise Invalid(f"--{flag.replace('_', '-')} is for a person or an orchestrator, never an agent")
    if attempt.always:
        raise Refused("an agent approves a call once or denies it, never always", "approve_always")


def _target(attempt: Attempt, target: Session) -> None:
    if target.cli != "claude" and attempt.verb not in ("start", "stop"):
        raise Refused(f"{target.handle} runs {target.cli}, which only a person can drive", "not_drivable")
    if agent := attempt.caller:
        if agent.role == target.role:
            raise Refused("a session never drives itself", "self")
        reports_back = attempt.verb == "send" and attempt.sender is not None and drives(target, attempt.sender)
        if not (drives(agent, target) or (reports_back and target.lease.driver != "person")):
            raise Refused(f"{target.handle} is driven by {_driver(target)}, not by you", "lease")
    elif attempt.verb in ("send", "interrupt") and not attempt.take:
        if attempt.as_person and target.lease.driver != "person":
            raise Refused(f"{_driver(target)} drives {target.handle}; run `pom agent takeover` first", "lease")
        # Whoever started the agents may always stop their work.
        allowed = ("orchestrator", "agent") if attempt.verb == "interrupt" else ("orchestrator",)
        if not attempt.as_person and target.lease.driver not in allowed:
            raise Refused(f"{_driver(target)} drives {target.handle}; pass --take to take it over", "lease")


def _ready(attempt: Attempt, target: Session) -> None:
    if not target.alive:
        again = f"`pom agent start {target.workspace} --role {target.role}` resumes it"
        raise Died(f"{target.handle} has died ({target.cause}); {again}", details=death_details(target))
    if attempt.queue:
        return
    if target.state == "needs_trust":
        raise needs_trust(target)
    if target.state != "idle" or attempt.busy:
        state = "about to take another turn" if target.state == "idle" else target.state
        advice = "wait for it" if attempt.caller else "wait for it, or pass --queue"
        details = {"state": target.state, "reason": target.reason}
        raise Refused(f"{target.handle} is {state}; {advice}", "busy", details)


def needs_trust(session: Session) -> NeedsTrust:
    return NeedsTrust(
        f"Claude Code asks whether you trust the folder of {session.workspace}; answer yes with "
        f"`pom agent start {session.workspace} --role {session.role} --trust`, "
        f"or yourself with `pom agent attach {session.handle} --take`",
        details={"handle": session.handle, "session_id": session.session_id},
    )


def ended_before(session: Session) -> Died:
    return Died(f"{session.handle} ended ({session.cause}) before this turn", details=death_details(session))


def death_details(session: Session) -> dict[str, Any]:
    """For an error about a dead session: its cause, and how it ended if that is known."""
    if session.death is None:
        return {"cause": session.cause}
    return {"cause": session.cause, "death": session.death.model_dump()}


def _limits(attempt: Attempt) -> None:
    if attempt.depth > MAX_DEPTH:
        raise Refused(f"a chain of agents goes at most {MAX_DEPTH} deep; finish this turn yourself", "depth")
    ages = sorted(age for age in attempt.send_ages_ms if age < HOUR_MS)
    gap_left = SEND_GAP_MS - ages[0] if ages else 0
    hour_left = HOUR_MS - ages[SENDS_PER_HOUR - 1] if len(ages) >= SENDS_PER_HOUR else 0
    if gap_left > 0 or hour_left > 0:
        code, rule = ("rate", "once in 5 s") if gap_left > 0 else ("rate_hour", f"{SENDS_PER_HOUR} times an hour")
        seconds = math.ceil(max(gap_left, hour_left) / 1000)
        raise Refused(f"an agent sends at most {rule}; try again in {seconds} s", code, {"retry_after_s": seconds})


def _driver(session: Session) -> str:
    lease = session.lease
    return f"the agent {lease.role}" if lease.role else "a person" if lease.driver == "person" else "an orchestrator"
