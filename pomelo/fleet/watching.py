"""Watching a ticket's session while it works: what it spends, and whom it waits for."""

import shlex
from typing import NoReturn

from pomelo.core import durations
from pomelo.core.records import Address, Session
from pomelo.core.wire import Permission, Usage
from pomelo.fleet import endings, pauses, wire
from pomelo.fleet.driver import Driver
from pomelo.fleet.requests import DEFAULT_TIMEOUT_S
from pomelo.store import fleet, nodes, sessions

CLOSE_WATCH_MS = 2000  # under a budget, or while its turn tries out a pause
LEAST_HELD = 16


def look(driver: Driver, to: Address) -> Session:
    """The session as it is now. It also counts the tokens of all the ticket's sessions."""
    count_usage(driver)
    session, driver.seen = sessions.snapshot(driver.store, to)
    if session.history != driver.work.histories.get(to.role):
        driver.fail(f"someone opened another conversation as {to.handle}")
    return session


def count_usage(driver: Driver) -> list[Session]:
    """Returns the sessions that it counted."""
    work, found = driver.work, sessions.of_workspaces(driver.store, driver.record.project, [driver.ticket.workspace])
    found = [session for session in found if session.history not in work.foreign]
    for session in found:
        running = sessions.turn_head(driver.store, session, session.turn) if session.current else None
        if wire.tokens(usage := session.usage + running.usage if running else session.usage):
            work.usage[session.history] = usage
    driver.ticket.usage = sum(work.usage.values(), Usage())
    return found


def until_rest(driver: Driver, session: Session, turn: int = 0) -> Session:
    """Parks unless the session, which `look` has just read, is at rest."""
    work = driver.work
    if session.lease.driver == "person":
        driver.block("person", f"a person drives {session.handle}", f"pom agent release {shlex.quote(session.handle)}")
        park(driver, session)
    # The agent works on after a policy's request, but not after one of its own.
    if asking := [request for request in session.requests if request.kind == "agent" or not session.running]:
        _await_approval(driver, session, asking[0])
    if session.state in ("idle", "died") and not session.typing and session.turn >= turn:
        return session
    now = driver.store.now_ms()
    work.clock_ms = work.clock_ms or now
    if work.probing and wire.tokens(driver.ticket.usage) > driver.record.saved_tokens:
        got_through(driver, work.clock_ms)
    if driver.ticket.blocked_on != "login":
        driver.running()
    check_limits(driver, now - work.clock_ms)
    deadline = work.clock_ms + driver.time_left_ms
    closely = work.probing or driver.record.spec.max_tokens or driver.batch.budget
    park(driver, session, min(deadline, now + CLOSE_WATCH_MS) if closely else deadline)


def park(driver: Driver, session: Session, deadline_ms: int | None = None) -> NoReturn:
    driver.change.include(driver.seen)
    driver.wait([sessions.topic(session, what) for what in ("idle", "input", "answered", "gone")], deadline_ms)


def check_limits(driver: Driver, running_ms: int = 0) -> None:
    """Fails the ticket if it may not spend any more."""
    spec, tokens = driver.record.spec, wire.tokens(driver.ticket.usage)
    if spec.max_tokens and tokens - driver.work.tokens_before >= spec.max_tokens:
        driver.fail(f"it has spent its budget of {spec.max_tokens:,} tokens")
    if spent := driver.batch.over_budget(driver.store, tokens - driver.record.saved_tokens):
        driver.finish(spent)
    if running_ms >= driver.time_left_ms:
        timed_out(driver)


def timed_out(driver: Driver) -> NoReturn:
    driver.fail(f"it reached its timeout of {durations.brief(driver.record.spec.timeout or DEFAULT_TIMEOUT_S)}")


def got_through(driver: Driver, began_ms: int) -> None:
    """The model has answered a turn that began then, so whatever was paused before that works again."""
    paused = pauses.every(driver.store)
    own = [*pauses.on_node(paused, driver.batch, driver.home.node), *([pauses.MODEL] * (pauses.MODEL in paused))]
    pauses.lift(driver.change, [name for name in own if paused[name].since_ms <= began_ms])
    driver.work.probing = False
    driver.running()


def _await_approval(driver: Driver, session: Session, request: Permission) -> NoReturn:
    work = driver.work
    work.asked += [other.id for other in session.requests if other.kind == "policy" and other.id not in work.asked]
    questions = request.tool_input.get("questions", []) if request.tool_name == "AskUserQuestion" else []
    reason = f"it asks: {request.summary}" if questions else f"{request.tool_name} needs an approval: {request.summary}"
    if not work.waiting and not work.wanted and _is_crowded(driver):
        driver.stop_sessions()
        work.mishaps = 0
        reason += " (its agent was stopped, since too many wait on this node; it will ask again)"
        driver.block("approval", reason, f"pom fleet retry {endings.naming(driver.record)}")
        driver.step_aside(requeue=False)
    fix = f"pom agent approve {shlex.quote(session.handle)} {request.id}" + " --answer ANSWER" * len(questions)
    driver.block("approval", reason, fix)
    park(driver, session)


def _is_crowded(driver: Driver) -> bool:
    """Blocked tickets hold no slot, so without a bound their agents would fill the node's memory."""
    node = driver.home.node
    held = fleet.placed(node).size(driver.store) - fleet.slots(node).size(driver.store)
    return held >= LEAST_HELD and any(n.name == node and held >= n.capacity // 2 for n in nodes.every(driver.store))
