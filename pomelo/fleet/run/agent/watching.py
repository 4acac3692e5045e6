"""Watching a ticket's sessions until they are at rest: what they spend, and whom they wait for."""

import os
import shlex
from contextlib import suppress

from pomelo.core import platform, processes
from pomelo.core.records import Address, Session
from pomelo.core.wire import Permission
from pomelo.fleet.progress.budget import WATCH_MS
from pomelo.fleet.requests import API_TESTER, REVIEWER
from pomelo.fleet.run import limits
from pomelo.fleet.run.agent import api_errors, starting
from pomelo.fleet.run.results import Finish, Next, Park, Result, StepAside, fail
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.store import nodes, sessions, tickets, turns

ALWAYS_ROOM_FOR = 16  # blocked agents on one node


def look(run: TicketRun, to: Address) -> Session | Finish:
    """Return one of the ticket's sessions as it is now, and count the tokens of all of them."""
    limits.count_usage(run)
    session = run.read_session(to)
    if session.conversation_id != run.dialogue.conversations.get(to.role):
        return fail(f"someone opened another conversation as {to.handle}")
    return session


def session_at_rest(run: TicketRun, to: Address, turn: int = 0) -> Session | Result:
    """Return the session if it has ended `turn`, does nothing, asks nothing and is driven by no person."""
    while True:
        session = look(run, to)
        if isinstance(session, Finish):
            return session
        if session.alive or not session.requests or session.lease.driver == "person":
            return wait_for_rest(run, session, turn) or session
        failure = starting.start(run, to, run.spec.model)  # only a live session's request can be answered
        if failure:
            return failure


def settle(run: TicketRun, stop_sessions: bool) -> Result | None:
    """Return None once no session can change the ticket's files any more, and its last turn is the one that is known.

    If someone has sent the agent another turn since, the ticket goes back to take that turn's work in.
    """
    session = session_at_rest(run, run.main)
    if isinstance(session, Result):
        return session
    everyone = run.read_sessions()
    waiting = _wait_for_peers(run, everyone)
    if waiting:
        return waiting
    run.budget.drop_clock()
    if stop_sessions:
        run.stop_sessions()
        session = sessions.get(run.store, run.main)
    else:
        for idle in everyone:
            _end_background_commands(idle)
    if session.turn != run.dialogue.prompt.turn:
        return Next("turn")
    if run.placement.waiting:
        run.machine.forget_infra_failures()
        run.show_running()
        run.save()
    return None


def wait_for_rest(run: TicketRun, session: Session, turn: int = 0) -> Result | None:
    """Return None if the session, which has just been read, is at rest. Otherwise return how the ticket waits."""
    now_ms = run.store.now_ms()
    if run.budget.clock_ms:
        run.budget.run_clock(now_ms)
    has_answered = run.row.unsaved_tokens > 0
    if has_answered or session.state == "tool_use":  # the time in a tool is never given back
        run.budget.note_model_answered()

    if session.lease.driver == "person":
        run.block("person", f"a person drives {session.handle}", f"pom agent release {shlex.quote(session.handle)}")
        return park(run, session)
    for request in session.requests:
        if request.kind == "agent" or not session.running:  # the agent works on after a policy's request
            return _await_approval(run, session, request)
    if session.state in ("idle", "died") and not session.typing and session.turn >= turn:
        return None
    return _await_running_turn(run, session, has_answered, now_ms)


def park(run: TicketRun, session: Session, deadline_ms: int | None = None) -> Park:
    """Wait for news of the session that was last read.

    Under a budget, or during a probe, each message of any of the ticket's sessions also ends the wait.
    """
    topics = [sessions.topic(session, what) for what in ("idle", "input", "answered", "gone", "retrying")]
    if run.placement.probing or limits.is_limited(run):
        topics += [sessions.topic(peer, "usage") for peer in run.read_sessions()]
    run.expect_session_unchanged()
    return Park(deadline_ms, topics)


def _await_running_turn(run: TicketRun, session: Session, has_answered: bool, now_ms: int) -> Park | Finish:
    if run.ticket.blocked_on != "login":
        run.show_running()
    if session.current and session.current.retrying:
        api_errors.note_retrying(run, session.current.retrying)
    else:
        if run.placement.probing and has_answered:
            api_errors.lift_pauses(run)
        if session.role != API_TESTER:
            run.budget.run_clock(now_ms)
    if _is_ending(run, session, now_ms):
        return park(run, session, now_ms + WATCH_MS)
    failure = limits.exceeded(run)
    if failure:
        return failure
    return park(run, session, now_ms + min(WATCH_MS, run.time_left_ms))


def _is_ending(run: TicketRun, session: Session, now_ms: int) -> bool:
    """Return whether the turn has just had its final message.

    That message is counted a moment before the turn ends, and its limits must then not fail the ticket.
    """
    turn = turns.head(run.store, session, session.turn)
    if turn is None or turn.model_stop != "end_turn":
        return False
    run.dialogue.note_final_message(now_ms)
    return now_ms - run.dialogue.final_message_ms < WATCH_MS


def _await_approval(run: TicketRun, session: Session, request: Permission) -> Result:
    if session.running:  # its subagents go on spending
        failure = limits.tokens_exceeded(run)
        if failure:
            return failure
    run.dialogue.note_awaited(other.id for other in session.requests if other.kind == "policy")
    if request.questions:
        reason = f"it asks: {request.summary}"
    else:
        reason = f"{request.tool_name} needs an approval: {request.summary}"

    if not run.placement.waiting and not run.placement.wanted and _is_crowded(run):
        run.stop_sessions()
        run.machine.forget_infra_failures()
        reason += " (its agent was stopped, since too many wait on this node; it will ask again)"
        run.block("approval", reason, run.command("retry"))
        return StepAside(requeue=False)
    answers = " --answer ANSWER" * len(request.questions)
    run.block("approval", reason, f"pom agent approve {shlex.quote(session.handle)} {request.id}{answers}")
    return park(run, session)


def _is_crowded(run: TicketRun) -> bool:
    """Return whether too many agents wait on this node. They hold no slot, so they could fill its memory."""
    blocked = tickets.count_blocked_on(run.store, run.home.node)
    if blocked < ALWAYS_ROOM_FOR:
        return False
    return any(node.name == run.home.node and blocked >= node.capacity // 2 for node in nodes.every(run.store))


def _wait_for_peers(run: TicketRun, everyone: list[Session]) -> Result | None:
    """Wait while any of these sessions works. The agent may have left a part of its work to a peer."""
    for peer in everyone:
        if peer.running and peer.role not in (REVIEWER, API_TESTER):
            waiting = wait_for_rest(run, run.read_session(peer.address))
            if waiting:
                return waiting
    return None


def _end_background_commands(session: Session) -> None:
    """End what the shell commands of an idle agent have left running, which could go on writing to its files.

    An agent CLI gives each command a process session of its own, and keeps its MCP servers in its own.
    """
    pid = session.pid
    if not session.alive or pid is None or processes.variable(pid, "POM_AGENT_HOLDER") != session.holder:
        return
    for child in platform.children(pid):
        with suppress(ProcessLookupError):
            if os.getsid(child) != os.getsid(pid):
                processes.end_trees([child])
