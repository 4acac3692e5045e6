"""The guard rails: who may do what to a session. One pure function, `check`, serves the command line, HTTP and MCP."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pomelo.agents import registry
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
    send_ages_ms: Sequence[int] = ()  # how long ago each of the calling agent's earlier sends was
    # The rest are the call's own options.
    timeout: float | None = None
    queue: bool = False
    take: bool = False
    as_person: bool = False
    trust: bool = False
    command: bool = False
    always: bool = False

    @property
    def depth(self) -> int:
        """The number of agents in the chain of sends that leads to the turn which this send would start."""
        if not self.caller:
            return 0
        if self.sender and self.sender.current:
            return self.sender.current.depth + 1
        return 1


def check(attempt: Attempt) -> None:
    """Raise the first refusal that applies to the call."""
    if attempt.caller:
        _check_open_to_agent(attempt, attempt.caller)
    if attempt.target and attempt.verb != "look":
        _check_may_drive(attempt, attempt.target)
    if attempt.verb != "send":
        return
    if attempt.caller and attempt.queue:
        raise Refused("an agent cannot queue a turn; wait until the session is idle, then send", "queue")
    if attempt.target:
        _check_takes_prompt(attempt, attempt.target)
    if attempt.caller:
        _check_depth(attempt)
        _check_rate(attempt.send_ages_ms)


def drives(agent: Address, session: Session) -> bool:
    """Return whether that agent holds the session's lease."""
    return session.lease.driver == "agent" and session.lease.role == agent.role


def _check_open_to_agent(attempt: Attempt, agent: Address) -> None:
    """Refuse the verbs, places and options that no agent may use, whatever the target."""
    if attempt.verb == "operate":
        raise Invalid("only a person or an orchestrator can do that, never an agent")
    if (attempt.project, attempt.workspace) != (agent.project, agent.workspace):
        raise Refused(f"an agent reaches only the sessions of its own workspace, {agent.workspace}", "other_workspace")
    if attempt.timeout is not None and attempt.timeout > MAX_WAIT_S:
        raise Refused("an agent waits at most 10 minutes in one call; wait again after that", "wait_cap")
    reserved_flags = {
        "--take": attempt.take,
        "--as-person": attempt.as_person,
        "--trust": attempt.trust,
        "--command": attempt.command,
    }
    for flag, is_given in reserved_flags.items():
        if is_given:
            raise Invalid(f"{flag} is for a person or an orchestrator, never an agent")
    if attempt.always:
        raise Refused("an agent approves a call once or denies it, never always", "approve_always")


def _check_may_drive(attempt: Attempt, target: Session) -> None:
    if not target.drivable and attempt.verb not in ("start", "stop"):
        raise Refused(f"{target.handle} runs {target.cli}, which only a person can drive", "not_drivable")
    if attempt.caller:
        _check_agent_lease(attempt, attempt.caller, target)
    elif attempt.verb in ("send", "interrupt") and not attempt.take:
        _check_operator_lease(attempt, target)


def _check_agent_lease(attempt: Attempt, agent: Address, target: Session) -> None:
    """An agent acts on the sessions that it drives. It may also send to its own driver, unless a person drives that."""
    if agent.role == target.role:
        raise Refused("a session never drives itself", "self")
    if drives(agent, target):
        return
    reports_back = attempt.verb == "send" and attempt.sender is not None and drives(target, attempt.sender)
    if reports_back and target.lease.driver != "person":
        return
    raise Refused(f"{target.handle} is driven by {_describe_driver(target)}, not by you", "lease")


def _check_operator_lease(attempt: Attempt, target: Session) -> None:
    """A person or an orchestrator sends and interrupts while the lease is theirs."""
    driver = target.lease.driver
    if attempt.as_person:
        if driver == "person":
            return
        advice = "run `pom agent takeover` first"
    else:
        if driver == "orchestrator":
            return
        if driver == "agent" and attempt.verb == "interrupt":  # whoever started the agents may always stop their work
            return
        advice = "pass --take to take it over"
    raise Refused(f"{_describe_driver(target)} drives {target.handle}; {advice}", "lease")


def _check_takes_prompt(attempt: Attempt, target: Session) -> None:
    if not target.alive:
        advice = f"`pom agent start {target.workspace} --role {target.role}` resumes it"
        raise Died(f"{target.handle} has died ({target.cause}); {advice}", details=death_details(target))
    if attempt.queue:
        return
    if target.state == "needs_trust":
        raise needs_trust(target)
    if target.state != "idle" or attempt.busy:
        state = "about to take another turn" if target.state == "idle" else target.state
        advice = "wait for it" if attempt.caller else "wait for it, or pass --queue"
        details = {"state": target.state, "reason": target.reason}
        raise Refused(f"{target.handle} is {state}; {advice}", "busy", details)


def _check_depth(attempt: Attempt) -> None:
    if attempt.depth > MAX_DEPTH:
        raise Refused(f"a chain of agents goes at most {MAX_DEPTH} deep; finish this turn yourself", "depth")


def _check_rate(send_ages_ms: Sequence[int]) -> None:
    """Refuse an agent's send that comes too soon. The error says how long it takes until both limits allow one."""
    ages = sorted(age for age in send_ages_ms if age < HOUR_MS)
    gap_left_ms = 0
    if ages:
        gap_left_ms = SEND_GAP_MS - ages[0]
    hour_left_ms = 0
    if len(ages) >= SENDS_PER_HOUR:
        hour_left_ms = HOUR_MS - ages[SENDS_PER_HOUR - 1]

    if gap_left_ms > 0:
        code = "rate"
        rule = f"once in {SEND_GAP_MS // 1000} s"
    elif hour_left_ms > 0:
        code = "rate_hour"
        rule = f"{SENDS_PER_HOUR} times an hour"
    else:
        return
    seconds = math.ceil(max(gap_left_ms, hour_left_ms) / 1000)
    raise Refused(f"an agent sends at most {rule}; try again in {seconds} s", code, {"retry_after_s": seconds})


def _describe_driver(session: Session) -> str:
    if session.lease.role:
        return f"the agent {session.lease.role}"
    if session.lease.driver == "person":
        return "a person"
    return "an orchestrator"


def needs_trust(session: Session) -> NeedsTrust:
    """Return the error for a session that waits at its agent CLI's question about trust."""
    return NeedsTrust(
        f"{registry.get(session.cli).title} asks whether you trust the folder of {session.workspace}; answer yes with "
        f"`pom agent start {session.workspace} --role {session.role} --trust`, "
        f"or yourself with `pom agent attach {session.handle} --take`",
        details={"handle": session.handle, "session_id": session.session_id},
    )


def ended_before(session: Session) -> Died:
    """Return the error for a send whose session died before it became a turn."""
    return Died(f"{session.handle} ended ({session.cause}) before this turn", details=death_details(session))


def death_details(session: Session) -> dict[str, Any]:
    """Return the details for an error about a dead session: its cause, and how it ended if that is known."""
    if session.death is None:
        return {"cause": session.cause}
    return {"cause": session.cause, "death": session.death.model_dump()}
