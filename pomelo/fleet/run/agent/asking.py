"""Getting one answer out of a session, through deaths, limits, approvals and people."""

from collections.abc import Callable
from dataclasses import dataclass

from pomelo.agents.cli import ErrorKind
from pomelo.core.errors import Died, Refused
from pomelo.core.records import Address, Send, Session
from pomelo.core.wire import Turn
from pomelo.fleet.progress.dialogue import PendingPrompt
from pomelo.fleet.requests import API_TESTER
from pomelo.fleet.run import checkpoints, conditions, limits, prompts
from pomelo.fleet.run.agent import api_errors, starting, watching
from pomelo.fleet.run.results import HandBack, InfraFailure, Park, Repeat, Result
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.schedule import pauses
from pomelo.store import scheduling, sessions, turns
from pomelo.store.change import Change

MOST_DEATHS = 8
GIVE_WAY_MS = 500  # after a pause, tickets that have met no error try first
TYPING_MS = 1000  # how long to leave a send that the host is still typing


@dataclass(frozen=True)
class Question:
    """A prompt for one of the ticket's sessions."""

    to: Address
    prompt: PendingPrompt
    compose: Callable[[], str]  # makes the text, if the prompt has none
    model: str | None


@dataclass(frozen=True)
class AskedTurn:
    """The turn that a question led to, without its items."""

    session: Session
    turn: Turn


def ask(run: TicketRun, question: Question) -> AskedTurn | Result:
    """Return the turn that answered the question: it ended by itself, or in an error that is the ticket's own.

    Until there is one, return what the step has to do meanwhile. The step then asks again, which types nothing twice.
    """
    reply = _exchange(run, question)
    if isinstance(reply, Result):
        return reply
    interruption = _wait_out_api_error(run, question.prompt, reply)
    if interruption:
        return interruption
    run.budget.note_model_answered()
    return reply


def _exchange(run: TicketRun, question: Question) -> AskedTurn | Result:
    """Send the question until a turn for it ends by itself or in an error."""
    prompt = question.prompt
    if prompt.turn is None:
        interruption = _send(run, question)
        if interruption:
            return interruption
    session = watching.session_at_rest(run, question.to, prompt.turn or 0)
    if isinstance(session, Result):
        return session
    turn = _answering_turn(run, session, prompt.turn or 0)
    reply = AskedTurn(session, turn)

    run.budget.stop_clock(run.store.now_ms())
    if turn.stop_reason == "died":
        run.budget.refund_time()
    missing = conditions.require(run)
    if missing:
        return missing
    if turn.stop_reason == "cancelled" and not run.dialogue.resend:
        run.block("person", f"turn {turn.turn} was interrupted", run.command("retry"))
        return watching.park(run, session)
    if turn.stop_reason in ("died", "cancelled"):
        return _send_again(run, prompt, reply)
    if turn.stop_reason == "end_turn":
        api_errors.lift_pauses(run)
    return reply


def _answering_turn(run: TicketRun, session: Session, number: int) -> Turn:
    """Return the numbered turn, or the session's last one if someone else has gone on from it."""
    turn = turns.head(run.store, session, number)
    if turn and session.turn > number and turn.stop_reason in ("end_turn", "cancelled"):
        turn = turns.head(run.store, session, session.turn)
    assert turn
    return turn


def _send(run: TicketRun, question: Question) -> Result | None:
    """Have the question typed, unless a send of this id has done so before a crash, and save its turn's number."""
    send, _ = sessions.send_snapshot(run.store, run.dialogue.send_id)
    if send is None:
        interruption = limits.exceeded(run) or _await_model(run, question)
        if interruption:
            return interruption
    if send is None or send.status == "typing":
        submitted = _submit(run, question)
        if isinstance(submitted, Result):
            return submitted
        send = submitted
    if send.status == "typing":
        return Park(run.store.now_ms() + TYPING_MS)
    if send.error:  # the prompt hook has kept it from running
        run.dialogue.skip_send()
        return InfraFailure(send.error.message, MOST_DEATHS)

    now_ms = run.store.now_ms()
    run.dialogue.note_sent(question.prompt, send.turn, now_ms)
    if question.to.role != API_TESTER:
        run.budget.run_clock(now_ms)
    if run.ticket.blocked_on != "login":
        run.show_running()
    run.save()
    return None


def _submit(run: TicketRun, question: Question) -> Send | Result:
    """Give the host the send, once the session runs and is free."""
    to = question.to
    interruption = _await_other_turn(run, question) or starting.start(run, to, question.model)
    if interruption:
        return interruption
    text = prompts.repeated(question.prompt.text or question.compose(), question.prompt)
    try:
        return run.host.send_prompt(to, text, run.dialogue.send_id, keyed=True)
    except (Refused, Died) as error:  # someone got in first, or it died just now
        return InfraFailure(error.message, MOST_DEATHS)


def _await_other_turn(run: TicketRun, question: Question) -> Result | None:
    """Wait while the session is busy with what someone else has sent it, which a repeat must not overrule."""
    to = question.to
    if to.role not in run.dialogue.conversations:
        return None
    session = watching.look(run, to)
    if isinstance(session, Result):
        return session
    if question.prompt.repeats and _is_overtaken(run, session):
        question.prompt.note_overtaken()
    if session.alive and not session.typing:
        return watching.wait_for_rest(run, session)
    return None


def _await_model(run: TicketRun, question: Question) -> Park | None:
    """Wait out a pause of the model. The first ticket to come after it tries the API, and the others wait on."""
    if question.to.role == API_TESTER:
        return None
    name = pauses.of_model(run.batch)
    unchanged = Change()
    pause = pauses.snapshot(run.store, name, unchanged)
    if pause is None:
        return None
    run.change.include(unchanged)
    due_ms = pause.until_ms
    if question.prompt.api_failures:
        due_ms += GIVE_WAY_MS
    now_ms = run.store.now_ms()
    if due_ms > now_ms:
        run.row.show_pause(pause.reason)
        return Park(due_ms, [scheduling.pause_topic(name)])
    pauses.push_on(run.change, name, pause, now_ms)
    run.placement.begin_probe()
    run.save()
    return None


def _wait_out_api_error(run: TicketRun, prompt: PendingPrompt, reply: AskedTurn) -> Result | None:
    """Pause the model and ask again, if the turn ended in an error that is not the ticket's own."""
    error = reply.turn.error
    if error is None:
        return None
    kind = run.cli.classify_error(error)
    backoff = api_errors.BACKOFFS.get(kind)
    if backoff is None:
        return None
    if reply.turn.usage.output_tokens:  # the API did answer this conversation
        prompt.forget_api_failures()
    if backoff.test_after is not None and prompt.api_failures + 1 >= backoff.test_after:
        passed = _test_api(run, kind)
        if isinstance(passed, Result):
            return passed
        prompt.count_api_test(passed)
        # After earlier failures, the first test that passes may only show that an outage has just ended.
        may_have_ended = prompt.api_failures > 0 and prompt.api_tests_passed == 1
        if prompt.api_tests_passed >= backoff.tests_needed and not may_have_ended:
            return None
    api_errors.pause_model(run, error, backoff)
    prompt.count_api_failure()
    return _send_again(run, prompt, reply)


def _test_api(run: TicketRun, kind: ErrorKind) -> bool | Result:
    """Return whether the API answers a new conversation, after it has failed the ticket's with that kind of error."""
    # A request can be rejected for the ticket's `model`. An outage can be that of one model.
    model = None if kind == "rejected" else run.spec.model
    to = run.main.peer(API_TESTER)
    reply = _exchange(run, Question(to, run.dialogue.api_test, lambda: prompts.API_TEST, model))
    if isinstance(reply, Result):
        return reply
    starting.stop(run, to)
    run.dialogue.end_api_test()
    error = reply.turn.error
    return error is None or run.cli.classify_error(error) not in api_errors.BACKOFFS


def _send_again(run: TicketRun, prompt: PendingPrompt, reply: AskedTurn) -> Result:
    """Have the same prompt go out as a new turn, which spends no attempt."""
    session = reply.session
    turn = reply.turn
    prompt.send_again(heard=turn.stop_reason == "error", overtaken=_is_overtaken(run, session))
    if turn.cause == "auth_failed":
        return _await_login(run, prompt, session)
    if turn.stop_reason == "died":
        return InfraFailure(f"its agent keeps dying ({turn.cause})", MOST_DEATHS)
    return Repeat()


def _is_overtaken(run: TicketRun, session: Session) -> bool:
    """Whether someone else has sent the ticket's agent a turn since the ticket's last one."""
    last_own_turn = max(run.dialogue.own_turns, default=session.turn)
    return session.role == run.main.role and session.turn > last_own_turn


def _await_login(run: TicketRun, prompt: PendingPrompt, session: Session) -> HandBack:
    """Hand the ticket back. A conversation with nothing in it is dropped, so that the tries do not pile up there."""
    is_main = session.role == run.main.role
    if not run.dialogue.turns and not session.usage.output_tokens:
        run.dialogue.forget_conversation(session.role)
        prompt.forget_sends()
        if is_main:
            run.dialogue.forget_own_turns()
    elif is_main:
        checkpoints.take(run, session)
    return HandBack("login", f"{run.cli.title} is not logged in on {run.home.node}", run.cli.login_command)
