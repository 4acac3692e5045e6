"""Watching a ticket's session while it works: what it spends, and whom it waits for."""

import shlex
from typing import NoReturn

from pomelo.core import durations
from pomelo.core.records import Address, Session
from pomelo.core.wire import Permission, TurnError, Usage
from pomelo.fleet import endings, wire
from pomelo.fleet.progress.budget import WATCH_MS
from pomelo.fleet.requests import API_TESTER, DEFAULT_TIMEOUT_S
from pomelo.fleet.run import faults
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.schedule import pauses
from pomelo.store import fleet, nodes, sessions

LEAST_HELD = 16


def look(driver: TicketRun, to: Address) -> Session:
    """The session as it is now. It also counts the tokens of all the ticket's sessions."""
    count_usage(driver)
    session, driver.seen = sessions.snapshot(driver.store, to)
    if session.conversation_id != driver.work.dialogue.conversations.get(to.role):
        driver.fail(f"someone opened another conversation as {to.handle}")
    return session


def count_usage(driver: TicketRun) -> None:
    work = driver.work
    for session in sessions.of_workspaces(driver.store, driver.record.project, [driver.ticket.workspace]):
        if session.conversation_id not in work.dialogue.foreign_conversations and wire.tokens(session.spent):
            work.budget.usage[session.conversation_id] = session.spent
    driver.ticket.usage = sum(work.budget.usage.values(), Usage())


def until_rest(driver: TicketRun, session: Session, turn: int = 0) -> Session:
    """Parks unless the session, which `look` has just read, is at rest."""
    work = driver.work
    now = driver.store.now_ms()
    if work.budget.clock_ms:
        work.budget.run_clock(now)
    has_answered = wire.tokens(driver.ticket.usage) > driver.record.saved_tokens
    if has_answered or session.state == "tool_use":  # the time in a tool is never given back
        work.budget.unanswered_ms = 0
    if session.lease.driver == "person":
        driver.block("person", f"a person drives {session.handle}", f"pom agent release {shlex.quote(session.handle)}")
        park(driver, session)
    # The agent works on after a policy's request, but not after one of its own.
    if asking := [request for request in session.requests if request.kind == "agent" or not session.running]:
        _await_approval(driver, session, asking[0])
    if session.state in ("idle", "died") and not session.typing and session.turn >= turn:
        return session
    if driver.ticket.blocked_on != "login":
        driver.running()
    if session.current and session.current.retrying:
        _await_retry(driver, session.current.retrying)
    else:
        if work.placement.probing and has_answered:
            got_through(driver)
        if session.role != API_TESTER:
            work.budget.run_clock(now)
    if _is_ending(driver, session, now):
        park(driver, session, now + WATCH_MS)
    check_limits(driver)
    park(driver, session, now + min(WATCH_MS, driver.time_left_ms))


def _is_ending(driver: TicketRun, session: Session, now_ms: int) -> bool:
    """A turn's final message is counted a moment before the turn ends. Its limits then fail it no more."""
    turn = sessions.turn_head(driver.store, session, session.turn)
    if turn is None or turn.model_stop != "end_turn":
        return False
    work = driver.work
    work.dialogue.final_message_ms = work.dialogue.final_message_ms or now_ms
    return now_ms - work.dialogue.final_message_ms < WATCH_MS


def park(driver: TicketRun, session: Session, deadline_ms: int | None = None) -> NoReturn:
    """Under a budget, each message of any of the ticket's sessions wakes it."""
    topics = [sessions.topic(session, what) for what in ("idle", "input", "answered", "gone", "retrying")]
    if driver.work.placement.probing or driver.record.spec.max_tokens or driver.batch.budget:
        peers = sessions.of_workspaces(driver.store, driver.record.project, [driver.ticket.workspace])
        topics += [sessions.topic(peer, "usage") for peer in peers]
    driver.change.include(driver.seen)
    driver.wait(topics, deadline_ms)


def check_limits(driver: TicketRun) -> None:
    """Fails the ticket if it may not spend any more."""
    _check_budgets(driver)
    if driver.time_left_ms <= 0:
        timed_out(driver)


def _check_budgets(driver: TicketRun) -> None:
    spec, tokens = driver.record.spec, wire.tokens(driver.ticket.usage)
    if spec.max_tokens and tokens - driver.work.budget.tokens_before >= spec.max_tokens:
        driver.fail(f"it has spent its budget of {spec.max_tokens:,} tokens")
    if spent := driver.batch.over_budget(driver.store, tokens - driver.record.saved_tokens):
        driver.finish(spent)


def timed_out(driver: TicketRun) -> NoReturn:
    driver.fail(f"it reached its timeout of {durations.brief(driver.record.spec.timeout or DEFAULT_TIMEOUT_S)}")


def pause_model(driver: TicketRun, error: TurnError, fault: faults.Fault) -> None:
    """New turns wait for the model's API, and the ticket gets back the time that it has waited for it."""
    reason = faults.describe(error)
    name = pauses.of_model(driver.batch)
    pauses.impose(driver.store, driver.change, name, reason, driver.work.dialogue.sent_ms, fault.longest_pause_s)
    driver.work.budget.refund_time()
    show_pause(driver, reason)


def _await_retry(driver: TicketRun, error: TurnError) -> None:
    """Claude Code tries again by itself, for minutes. Its turn finds out when the API is back."""
    if pauses.of_model(driver.batch) in pauses.every(driver.store):
        driver.work.budget.refund_time()
        show_pause(driver, faults.describe(error))
    else:
        pause_model(driver, error, faults.OUTAGE)
    driver.work.placement.probing = True


def show_pause(driver: TicketRun, reason: str) -> None:
    if driver.ticket.state == "running":
        driver.ticket.reason = f"paused: {reason}"


def got_through(driver: TicketRun) -> None:
    """The model has answered, so what was paused before the turn began, or while it was trying, works again."""
    work = driver.work
    paused = pauses.every(driver.store)
    names = [*pauses.on_node(paused, driver.batch, driver.home.node), pauses.of_model(driver.batch)]
    over = [
        name
        for name in names
        if name in paused and (work.placement.probing or paused[name].since_ms <= work.dialogue.sent_ms)
    ]
    pauses.lift(driver.change, over)
    work.placement.probing = False
    driver.running()


def _await_approval(driver: TicketRun, session: Session, request: Permission) -> NoReturn:
    work = driver.work
    if session.running:  # its subagents go on spending
        _check_budgets(driver)
    work.dialogue.awaited_requests += [
        other.id
        for other in session.requests
        if other.kind == "policy" and other.id not in work.dialogue.awaited_requests
    ]
    questions = request.questions
    reason = f"it asks: {request.summary}" if questions else f"{request.tool_name} needs an approval: {request.summary}"
    if not work.placement.waiting and not work.placement.wanted and _is_crowded(driver):
        driver.stop_sessions()
        work.machine.infra_failures = 0
        reason += " (its agent was stopped, since too many wait on this node; it will ask again)"
        driver.block("approval", reason, f"pom fleet retry {endings.naming(driver.record)}")
        driver.step_aside(requeue=False)
    fix = f"pom agent approve {shlex.quote(session.handle)} {request.id}" + " --answer ANSWER" * len(questions)
    driver.block("approval", reason, fix)
    park(driver, session)


def _is_crowded(driver: TicketRun) -> bool:
    """Blocked tickets hold no slot, so without a bound their agents would fill the node's memory."""
    node = driver.home.node
    held = fleet.placed(node).size(driver.store) - fleet.slots(node).size(driver.store)
    return held >= LEAST_HELD and any(n.name == node and held >= n.capacity // 2 for n in nodes.every(driver.store))
