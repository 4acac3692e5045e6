"""Getting one answer out of a session, through deaths, limits, approvals and people."""

import os
import threading
from collections.abc import Callable
from typing import NoReturn

from pomelo.core import wire as agent
from pomelo.core.errors import Died, NeedsTrust, PomeloError, Refused, Unavailable
from pomelo.core.records import Address, Send, Session
from pomelo.fleet import endings
from pomelo.fleet.progress.dialogue import PendingPrompt
from pomelo.fleet.requests import API_TESTER
from pomelo.fleet.run import checkpoints, conditions, faults, prompts, session_options, watching
from pomelo.fleet.run.ticket_run import Again, TicketRun
from pomelo.fleet.schedule import pauses
from pomelo.sessions import host_commands
from pomelo.store import fleet, sessions
from pomelo.store.change import Change

MOST_DEATHS = 8
GIVE_WAY_MS = 500  # after a pause, tickets that have met no error try first
# Claude Code takes a second of CPU to start, and a start that is too slow is given up.
_starting = threading.Semaphore(2 * (os.cpu_count() or 1) + 2)


def answer(
    driver: TicketRun, to: Address, talk: PendingPrompt, compose: Callable[[], str]
) -> tuple[Session, agent.Turn]:
    """The turn that answered: it ended by itself, or in an error that is the ticket's own."""
    session, turn = _exchange(driver, to, talk, compose, driver.record.spec.model)
    fault = faults.classify(turn.error) if turn.error else None
    if turn.error and fault:
        if turn.usage.output_tokens:  # the API did answer this conversation
            talk.api_failures, talk.api_tests_passed = 0, 0
        if not _is_own(driver, talk, fault):
            watching.pause_model(driver, turn.error, fault)
            talk.api_failures += 1
            _once_more(driver, talk, session, turn)
    driver.work.budget.unanswered_ms = 0
    return session, turn


def _exchange(
    driver: TicketRun, to: Address, talk: PendingPrompt, compose: Callable[[], str], model: str | None
) -> tuple[Session, agent.Turn]:
    """Sends the words until a turn for them ends by itself or in an error."""
    work = driver.work
    if talk.turn is None:
        _send(driver, to, talk, compose, model)
    session = at_rest(driver, to, talk.turn or 0)
    turn = sessions.turn_head(driver.store, session, talk.turn or 0)
    if turn and session.turn > turn.turn and turn.stop_reason in ("end_turn", "cancelled"):  # someone else went on
        turn = sessions.turn_head(driver.store, session, session.turn)
    assert turn
    work.budget.stop_clock(driver.store.now_ms())
    if turn.stop_reason == "died":
        work.budget.refund_time()
    conditions.require(driver)
    if turn.stop_reason == "cancelled" and not work.dialogue.resend:
        driver.block("person", f"turn {turn.turn} was interrupted", f"pom fleet retry {endings.naming(driver.record)}")
        watching.park(driver, session)
    if turn.stop_reason in ("died", "cancelled"):
        _once_more(driver, talk, session, turn)
    if turn.stop_reason == "end_turn":
        watching.got_through(driver)
    return session, turn


def _is_own(driver: TicketRun, talk: PendingPrompt, fault: faults.Fault) -> bool:
    """Whether the API keeps failing this conversation while it answers a new one."""
    if fault.test_after is None or talk.api_failures + 1 < fault.test_after:
        return False
    # A request can be rejected for the ticket's `model`. An outage can be that of one model.
    model = None if fault is faults.REJECTION else driver.record.spec.model
    if _api_answers(driver, model):
        talk.api_tests_passed += 1
    else:
        talk.api_tests_passed = 0
    return talk.api_tests_passed >= fault.tests_needed


def _api_answers(driver: TicketRun, model: str | None) -> bool:
    work, to = driver.work, driver.main.peer(API_TESTER)
    _, turn = _exchange(driver, to, work.dialogue.api_test, lambda: prompts.API_TEST, model)
    driver.host("stop", host_commands.Order(to=to, request_id=work.dialogue.round))
    work.dialogue.api_test = PendingPrompt()
    work.dialogue.forget_conversation(to.role)
    return turn.error is None or faults.classify(turn.error) is None


def at_rest(driver: TicketRun, to: Address, turn: int = 0) -> Session:
    """Returns once the session has ended `turn`, does nothing, asks nothing and is driven by no person."""
    while True:
        session = watching.look(driver, to)
        if session.alive or not session.requests or session.lease.driver == "person":
            return watching.until_rest(driver, session, turn)
        _start(driver, to, driver.record.spec.model)  # only a live session's request can be answered


def _send(driver: TicketRun, to: Address, talk: PendingPrompt, compose: Callable[[], str], model: str | None) -> None:
    work, name = driver.work, driver.work.dialogue.send_id
    send = sessions.send_snapshot(driver.store, name)[0]
    if send is None or send.status == "typing":
        if send is None:
            watching.check_limits(driver)
            if to.role != API_TESTER:
                _await_model(driver, talk)
        if (
            to.role in work.dialogue.conversations
            and (session := watching.look(driver, to)).alive
            and not session.typing
        ):
            watching.until_rest(driver, session)
        _start(driver, to, model)
        text = prompts.repeated(talk.text or compose(), talk)
        try:
            send = Send(**driver.host("send", Send(id=name, request_id=name, to=to, text=text, keyed=True)))
        except (Refused, Died) as error:  # someone got in first, or it died just now
            driver.mishap(error.message, MOST_DEATHS)
    if send.status == "typing":
        driver.wait([], driver.store.now_ms() + 1000)
    work.dialogue.sends += 1
    if send.error:  # the prompt hook has kept it from running
        driver.mishap(send.error["message"], MOST_DEATHS)
    talk.turn, work.dialogue.resend = send.turn, False
    work.dialogue.sent_ms = driver.store.now_ms()
    work.dialogue.final_message_ms = 0
    if to.role != API_TESTER:
        work.budget.run_clock(work.dialogue.sent_ms)
    if to == driver.main and send.turn:
        work.dialogue.own_turns = [*work.dialogue.own_turns, send.turn]
    if driver.ticket.blocked_on != "login":
        driver.running()
    driver.save()


def _await_model(driver: TicketRun, talk: PendingPrompt) -> None:
    """Waits out a pause. The first ticket to come after it tries the API, and the others wait on."""
    name, unchanged = pauses.of_model(driver.batch), Change()
    pause = pauses.snapshot(driver.store, name, unchanged)
    if pause is None:
        return
    driver.change.include(unchanged)
    due_ms = pause.until_ms
    if talk.api_failures:
        due_ms += GIVE_WAY_MS
    now = driver.store.now_ms()
    if due_ms > now:
        watching.show_pause(driver, pause.reason)
        driver.wait([fleet.pause_topic(name)], due_ms)
    pauses.push_on(driver.change, name, pause, now)
    driver.work.placement.probing = True
    driver.save()


def _start(driver: TicketRun, to: Address, model: str | None) -> None:
    """Opens the ticket's own conversation for that role, or resumes it, unless it runs."""
    work = driver.work
    if to.role in work.dialogue.conversations and sessions.get(driver.store, to).state not in (
        "died",
        "starting",
        "needs_trust",
    ):
        return
    try:
        order = session_options.start_order(driver, to, model)
        with _starting:
            started = driver.host("start", order)
        if to == driver.main and driver.record.spec.extra_mcp_config:
            driver.ticket.notice = started.get("notice")
    except Unavailable:
        raise
    except Died as error:
        driver.mishap(error.message)
    except NeedsTrust:
        work.dialogue.conversations[to.role] = sessions.get(
            driver.store, to
        ).conversation_id  # a person may start it to answer
        reason = f"Claude Code asks whether you trust {driver.workspace.root}"
        driver.hand_back("trust", reason)
    except PomeloError as error:
        conditions.require(driver)
        if not work.machine.infra_failures:  # such as a start that the machine slept through
            driver.mishap(error.message)
        driver.hand_back("agent", error.message, "pom doctor")
    work.dialogue.conversations[to.role] = sessions.get(driver.store, to).conversation_id
    driver.ticket.handle = driver.main.handle
    driver.save()


def _once_more(driver: TicketRun, talk: PendingPrompt, session: Session, turn: agent.Turn) -> NoReturn:
    """The same words go out as a new turn, and no attempt is spent."""
    if session.role == driver.main.role and session.turn > max(driver.work.dialogue.own_turns, default=session.turn):
        talk.overtaken = True
    talk.turn, talk.repeats, talk.heard = None, talk.repeats + 1, talk.heard or turn.stop_reason == "error"
    if turn.cause == "auth_failed":
        _login_failed(driver, talk, session)
    if turn.stop_reason == "died":
        driver.mishap(f"its agent keeps dying ({turn.cause})", MOST_DEATHS)
    driver.save()
    raise Again


def _login_failed(driver: TicketRun, talk: PendingPrompt, session: Session) -> NoReturn:
    work = driver.work
    if (
        not work.dialogue.turns and not session.usage.output_tokens
    ):  # nothing is lost, and the tries do not pile up in it
        work.dialogue.forget_conversation(session.role)
        talk.repeats, talk.heard, talk.overtaken = 0, False, False
        if session.role == driver.main.role:
            work.dialogue.own_turns = []
    elif session.role == driver.main.role:
        checkpoints.take(driver, session)
    reason = f"Claude Code is not logged in on {driver.home.node}"
    driver.hand_back("login", reason, "claude auth login")
