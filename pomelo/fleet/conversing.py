"""Getting one answer out of a session, through deaths, limits, approvals and people."""

import os
import threading
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from pomelo.core import stack
from pomelo.core import wire as agent
from pomelo.core.errors import Died, NeedsTrust, PomeloError, Refused, Unavailable
from pomelo.core.records import Address, Send, Session
from pomelo.core.requests import Limits
from pomelo.fleet import checkpoints, endings, origins, pauses, prompts, watching
from pomelo.fleet.driver import Again, Driver
from pomelo.fleet.records import Talk
from pomelo.fleet.requests import UNATTENDED_MODE
from pomelo.sessions import orders
from pomelo.store import fleet, sessions
from pomelo.store.change import Change

LIMITS = ("rate_limit", "billing_error", "overloaded")
OUTAGES = ("server_error",)  # they pause the fleet too, but spend an attempt, since they may never end
MOST_DEATHS = 8
READ_ONLY = {"tools": ["Read", "Grep", "Glob"], "disallowed_tools": ["mcp__pom"], "permission_mode": "dontAsk"}
# Claude Code takes a second of CPU to start, and a start that is too slow is given up.
_starting = threading.Semaphore(2 * (os.cpu_count() or 1) + 2)


def answer(driver: Driver, to: Address, talk: Talk, compose: Callable[[], str]) -> tuple[Session, agent.Turn]:
    """The turn that answered: it ended by itself, or in an error that waiting does not mend."""
    if talk.turn is None:
        _send(driver, to, talk, compose)
    session = at_rest(driver, to, talk.turn or 0)
    turn = sessions.turn_head(driver.store, session, talk.turn or 0)
    if turn and session.turn > turn.turn and turn.stop_reason in ("end_turn", "cancelled"):  # someone else went on
        turn = sessions.turn_head(driver.store, session, session.turn)
    assert turn
    work, began = driver.work, driver.work.clock_ms
    code = turn.error.code if turn.error else None
    if began and turn.stop_reason != "died" and code not in LIMITS and turn.started_at and turn.ended_at:
        took = datetime.fromisoformat(turn.ended_at) - datetime.fromisoformat(turn.started_at)
        work.spent_ms += min(int(took.total_seconds() * 1000), driver.store.now_ms() - began)
    work.clock_ms = 0
    if turn.stop_reason == "cancelled" and not work.resend:
        driver.block("person", f"turn {turn.turn} was interrupted", f"pom fleet retry {endings.naming(driver.record)}")
        watching.park(driver, session)
    if turn.error and code in (*LIMITS, *OUTAGES):
        reason = f"the model's API answered {code}"
        pauses.impose(
            driver.store, driver.change, pauses.MODEL, reason, began, pauses.LONGEST_S if code in LIMITS else 30
        )
    elif turn.stop_reason == "end_turn":
        watching.got_through(driver, began)
    if turn.stop_reason in ("died", "cancelled") or code in LIMITS:
        _once_more(driver, talk, session, turn)
    return session, turn


def at_rest(driver: Driver, to: Address, turn: int = 0) -> Session:
    """Returns once the session has ended `turn`, does nothing, asks nothing and is driven by no person."""
    while True:
        session = watching.look(driver, to)
        if session.alive or not session.requests or session.lease.driver == "person":
            return watching.until_rest(driver, session, turn)
        _start(driver, to)  # only a live session's request can be answered


def _send(driver: Driver, to: Address, talk: Talk, compose: Callable[[], str]) -> None:
    work, name = driver.work, driver.work.send_id
    send = sessions.send_snapshot(driver.store, name)[0]
    if send is None or send.status == "typing":
        if send is None:
            watching.check_limits(driver)
            _await_model(driver)
        if to.role in work.histories and (session := watching.look(driver, to)).alive and not session.typing:
            watching.until_rest(driver, session)
        _start(driver, to)
        text = prompts.repeated(talk.text or compose(), talk)
        try:
            send = Send(**driver.host("send", Send(id=name, request_id=name, to=to, text=text, keyed=True)))
        except (Refused, Died) as error:  # someone got in first, or it died just now
            driver.mishap(error.message, MOST_DEATHS)
    if send.status == "typing":
        driver.wait([], driver.store.now_ms() + 1000)
    work.sends += 1
    if send.error:  # the prompt hook has kept it from running
        driver.mishap(send.error["message"], MOST_DEATHS)
    talk.turn, work.clock_ms, work.resend = send.turn, driver.store.now_ms(), False
    if driver.ticket.blocked_on != "login":
        driver.running()
    driver.save()


def _await_model(driver: Driver) -> None:
    if (pause := pauses.snapshot(driver.store, pauses.MODEL, unchanged := Change())) is None:
        return
    driver.change.include(unchanged)
    if pause.until_ms > (now := driver.store.now_ms()):
        driver.ticket.reason = driver.ticket.reason or f"paused: {pause.reason}"
        driver.wait([fleet.pause_topic(pauses.MODEL)], pause.until_ms)
    pauses.push_on(driver.change, pauses.MODEL, pause, now)
    driver.work.probing = True
    driver.save()


def _start(driver: Driver, to: Address) -> None:
    """Opens the ticket's own conversation for that role, or resumes it, unless it runs."""
    work, spec = driver.work, driver.record.spec
    if to.role in work.histories and sessions.get(driver.store, to).state not in ("died", "starting", "needs_trust"):
        return
    try:
        order = orders.Start(
            to=to,
            request_id=f"{work.round}.{to.role}.{work.starts}",
            workspace=driver.workspace,
            fresh=to.role not in work.histories,
            trust=driver.batch.trust or bool(spec.trust),
            ticket=True,
            **(_own_options(driver) if to == driver.main else _reviewer_options(driver)),
        )
        with _starting:
            driver.host("start", order)
    except Unavailable:
        raise
    except Died as error:
        driver.mishap(error.message)
    except NeedsTrust:
        work.histories[to.role] = sessions.get(driver.store, to).history  # a person may start it to answer
        reason = f"Claude Code asks whether you trust {driver.workspace.root}"
        driver.hand_back("trust", reason)
    except PomeloError as error:
        driver.hand_back("agent", error.message, "pom doctor")
    work.histories[to.role] = sessions.get(driver.store, to).history
    driver.ticket.handle = driver.main.handle
    driver.save()


def _own_options(driver: Driver) -> dict[str, Any]:
    spec, vault = driver.record.spec, driver.vault
    limits = Limits(**spec.stated())
    limits.permission_mode = limits.permission_mode or driver.config.agents.permission_mode or UNATTENDED_MODE
    if spec.extra_mcp_config:
        servers = origins.read_mcp_config(Path(driver.workspace.root, spec.extra_mcp_config))
        vault = stack.stash(driver.home, {"env": driver.env, "mcp_config": servers})
    return {"limits": limits, "vault": vault, "system_prompt": prompts.briefing(spec)}


def _reviewer_options(driver: Driver) -> dict[str, Any]:
    limits = Limits.model_validate({**READ_ONLY, "on_ask": "deny", "model": driver.record.spec.model})
    return {"limits": limits, "vault": driver.vault}


def _once_more(driver: Driver, talk: Talk, session: Session, turn: agent.Turn) -> NoReturn:
    """The same words go out as a new turn, and no attempt is spent."""
    talk.turn, talk.repeats, talk.heard = None, talk.repeats + 1, talk.heard or turn.stop_reason == "error"
    if turn.cause == "auth_failed":
        _login_failed(driver, talk, session)
    if turn.stop_reason == "died":
        driver.mishap(f"its agent keeps dying ({turn.cause})", MOST_DEATHS)
    driver.save()
    raise Again


def _login_failed(driver: Driver, talk: Talk, session: Session) -> NoReturn:
    work = driver.work
    if not work.turns and not session.usage.output_tokens:  # nothing is lost, and the tries do not pile up in it
        del work.histories[session.role]
        work.starts, talk.repeats = work.starts + 1, 0
    elif session.role == driver.main.role:
        checkpoints.take(driver, session)
    reason = f"Claude Code is not logged in on {driver.home.node}"
    driver.hand_back("login", reason, "claude auth login")
