"""A ticket's life on a node: set-up, then turn, check and review until they agree, then the commit."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pomelo.core.errors import PomeloError, Unavailable
from pomelo.core.settings import Home
from pomelo.fleet import (
    capturing,
    checking,
    checkpoints,
    closing,
    conversing,
    endings,
    preparing,
    prompts,
    repairs,
    stays,
    watching,
)
from pomelo.fleet.driver import Again, Driver, Wait
from pomelo.fleet.records import Outcome, Record, Talk
from pomelo.fleet.requests import DEFAULT_ATTEMPTS, REVIEWER
from pomelo.sessions import orders
from pomelo.store import sessions
from pomelo.store.change import Change
from pomelo.store.connection import RedisError, Store

RETRY_MS = 2000
log = logging.getLogger(__name__)


def advance(
    store: Store, home: Home, host: Callable[..., Any], task: str, name: tuple[str, str], leaving: threading.Event
) -> str:
    """Runs steps until the ticket is no longer this task's, and returns its state. Raises Wait in between."""
    failures: list[Exception] = []
    while (record := Record.find(store, *name)) and record.work.task == task:
        driver, place = Driver(record, home, host), stays.Place(home, record.project, record.ticket.workspace)
        try:
            with place.exclusive():
                if failures:
                    _recover(driver, failures.pop())
                while record.work.task == task and not leaving.is_set():
                    _step(driver, place)
        except Again:
            continue
        except Wait:
            raise
        except (Unavailable, RedisError) as error:
            log.warning("%s waits: %s", record.ticket.workspace, error)
            raise Wait(Change(), [record.topic], store.now_ms() + RETRY_MS) from None
        except Exception as error:  # whatever it is, the ticket must not be left without a task
            if not isinstance(error, PomeloError):
                log.exception("%s: a step failed", record.ticket.workspace)
            failures.append(error)
        if leaving.is_set():  # what failed was killed with the worker
            threading.Event().wait()
    return record.ticket.state if record else "gone"


def _recover(driver: Driver, error: Exception) -> None:
    reason = str(error) if isinstance(error, PomeloError | OSError) else f"Pomelo failed with {error!r}; see `pom logs`"
    if isinstance(error, PomeloError) and error.details.get("output"):
        driver.note("output", error.details["output"])
    with suppress(PomeloError):
        repairs.after_failure(Path(driver.workspace.root), driver.ticket.workspace)
    if driver.work.mishaps and not driver.work.prepared and not driver.work.stop and driver.other_nodes():
        driver.work.avoid.append(driver.home.node)  # else one broken node would fail the whole queue
        driver.work.mishaps = 0
        driver.hand_back("agent", reason, f"pom fleet show {endings.naming(driver.record)}")
    if driver.work.stop and driver.work.mishaps >= 2:
        closing.give_up(driver, reason)
    driver.mishap(reason, most=3 if not driver.work.stop else 4)


def _step(driver: Driver, place: stays.Place) -> None:
    work = driver.work
    if work.not_before_ms:
        if work.not_before_ms > driver.store.now_ms() and not (work.stop and work.stop.state == "cancelled"):
            driver.wait([], work.not_before_ms)
        work.not_before_ms = 0
    if work.step == "close":
        closing.close(driver, place)
    elif work.stop:
        checking.end_leftovers(place.group_file)
        closing.commit(driver, work.stop)
    elif not work.prepared:
        preparing.prepare(driver, place)
    elif work.step == "turn":
        _turn(driver)
    elif work.step == "check":
        _check(driver, place)
    elif work.step == "review":
        _review(driver)
    elif _is_settled(driver, stop=True):
        closing.commit(driver, Outcome(state="done"))


def _turn(driver: Driver) -> None:
    work, spec = driver.work, driver.record.spec
    session, turn = conversing.answer(driver, driver.main, work.talk, lambda: spec.prompt)
    driver.ticket.attempts += not work.talk.free
    work.turns = [*work.turns, turn.turn] if turn.turn not in work.turns else work.turns
    work.talk.turn, work.talk.free = turn.turn, True
    checkpoints.take(driver, session)
    news = [
        g
        for g in session.grants.values()
        if g.request not in work.told and (g.scope != "always" or g.request in work.asked)
    ]
    if turn.error:
        again = Talk(text=work.talk.text, repeats=work.talk.repeats + 1)
        _try_again(driver, again, f"its turn ended in an error: {turn.error.message[:300]}")
    elif news:
        work.told += [grant.request for grant in news]
        work.talk = Talk(text=prompts.answered(news, work.talk.text or spec.prompt), free=True)
        driver.go_to("turn")
    elif spec.check or driver.workspace.copied:
        driver.go_to("check")
    else:
        driver.go_to("review" if spec.review else "commit")


def _check(driver: Driver, place: stays.Place) -> None:
    """The ticket's own check comes first, since what that writes would be committed too."""
    spec = driver.record.spec
    if not _is_settled(driver):
        return
    if spec.check:
        began = time.monotonic()
        finished = checking.run(driver, spec.check, place.group_file)
        driver.note("output", finished.output)
        if finished.timed_out:
            watching.timed_out(driver)
        if finished.status == -signal.SIGKILL:  # from outside: it says nothing about the work
            raise PomeloError("its check was killed", details={"output": finished.output})
        driver.work.spent_ms += int((time.monotonic() - began) * 1000)
        if finished.status:
            return _try_again(driver, Talk(text=prompts.check_failed(spec.check, finished)), f"its check {finished}")
    if driver.workspace.copied and (taken := capturing.capture(driver)).leak:
        return _try_again(driver, Talk(text=prompts.leaked(taken.withheld)), taken.leak)
    driver.go_to("review" if spec.review else "commit")


def _review(driver: Driver) -> None:
    """Each round has a new reviewer, who owes nothing to the last one's objections."""
    work, spec = driver.work, driver.record.spec
    to = driver.main.peer(REVIEWER)
    session, turn = conversing.answer(
        driver, to, work.review, lambda: prompts.review(spec, capturing.diff(driver, False))
    )
    reply = sessions.turns(driver.store, session, [turn.turn])[0].text
    verdict = None if turn.error else prompts.verdict(reply)
    driver.note("review", reply)
    if verdict is None:
        work.review = Talk(text=None if turn.error else prompts.ASK_FOR_VERDICT)
        why = f"ended in an error: {turn.error.message[:300]}" if turn.error else "gave no verdict"
        driver.mishap(f"its reviewer {why}", most=3)
    driver.host("stop", orders.Order(to=to, request_id=work.round))
    work.review, work.starts = Talk(), work.starts + 1
    del work.histories[to.role]
    if verdict == "changes":
        return _try_again(driver, Talk(text=prompts.objections(reply)), "its reviewer asks for changes")
    driver.go_to("commit")


def _is_settled(driver: Driver, stop: bool = False) -> bool:
    """False if someone has sent the agent another turn since, whose work must be checked in its turn."""
    session = conversing.at_rest(driver, driver.main)
    if stop:
        driver.stop_sessions()
        session = sessions.get(driver.store, driver.main)
    if session.turn == driver.work.talk.turn:
        if driver.work.waiting:
            driver.go_to(driver.work.step)
        return True
    driver.go_to("turn")
    return False


def _try_again(driver: Driver, talk: Talk, reason: str) -> None:
    if driver.ticket.attempts >= (driver.record.spec.attempts or DEFAULT_ATTEMPTS):
        driver.fail(reason, f"pom fleet show {endings.naming(driver.record)}")
    driver.work.talk = talk
    driver.go_to("turn")
