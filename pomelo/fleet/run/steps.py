"""A ticket's life on a node: set-up, then turn, check and review until they agree, then the commit."""

import logging
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from pomelo.core.errors import PomeloError, Unavailable
from pomelo.core.records import Session
from pomelo.core.settings import Home
from pomelo.fleet import endings, environments
from pomelo.fleet.progress.dialogue import PendingPrompt
from pomelo.fleet.records import TicketRow
from pomelo.fleet.requests import API_TESTER, DEFAULT_ATTEMPTS, REVIEWER
from pomelo.fleet.run import (
    additions,
    authorship,
    candidates,
    capturing,
    checkpoints,
    checks,
    conditions,
    dialogue,
    disks,
    finish,
    ignored,
    prompts,
    receipts,
    repairs,
    setup,
    watching,
    worktree_claims,
)
from pomelo.fleet.run.capturing import Captures
from pomelo.fleet.run.ticket_run import Again, TicketRun, Wait
from pomelo.sessions import host_commands
from pomelo.store import sessions
from pomelo.store.change import Change
from pomelo.store.connection import RedisError, Store
from pomelo.vcs import git, snapshots
from pomelo.workspaces import lifecycle, shell

MOST_RECHECKS = 3  # of files that go on changing after the agent has ended
RETRY_MS = 2000
log = logging.getLogger(__name__)


def advance(
    store: Store, home: Home, host: Callable[..., Any], task: str, name: tuple[str, str], leaving: threading.Event
) -> str:
    """Runs steps until the ticket is no longer this task's, and returns its state. Raises Wait in between."""
    failures: list[Exception] = []
    while (record := TicketRow.find(store, *name)) and record.progress.placement.task == task:
        driver, place = (
            TicketRun(record, home, host),
            worktree_claims.Place(home, record.project, record.ticket.workspace),
        )
        try:
            with place.exclusive(), git.environment(partial(_git_environment, driver)):
                if failures:
                    _recover(driver, failures.pop())
                while record.progress.placement.task == task and not leaving.is_set():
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


def _git_environment(driver: TicketRun) -> dict[str, str]:
    """A ticket that has lost its submitter's environment is blocked, but it can still be cancelled."""
    try:
        return driver.env
    except environments.EnvironmentLost:
        if not driver.work.machine.cancelled:
            raise
        driver.env = shell.child_environment(dict(os.environ))
        return driver.env


def _recover(driver: TicketRun, error: Exception) -> None:
    output = error.details.get("output", "") if isinstance(error, PomeloError) else ""
    if disks.is_to_blame(driver, f"{error}\n{output}"):
        disks.ask_for_room(driver)
    conditions.require(driver)
    if isinstance(error, snapshots.SigningFailed):  # as when a passphrase expires in the night; the work is sound
        driver.hand_back("agent", error.message)
    reason = str(error) if isinstance(error, PomeloError | OSError) else f"Pomelo failed with {error!r}; see `pom logs`"
    if output:
        driver.note("output", output)
    with suppress(PomeloError):
        repairs.after_failure(Path(driver.workspace.root), driver.ticket.workspace)
    if (
        driver.work.machine.infra_failures
        and not driver.work.placement.is_set_up
        and not driver.work.machine.outcome
        and driver.other_nodes()
    ):
        driver.work.placement.avoided_nodes.append(driver.home.node)  # else one broken node would fail the whole queue
        driver.work.machine.infra_failures = 0
        driver.hand_back("agent", reason, f"pom fleet show {endings.naming(driver.record)}")
    if driver.work.machine.outcome and driver.work.machine.infra_failures >= 2:
        finish.give_up(driver, reason)
    driver.mishap(reason, most=3 if not driver.work.machine.outcome else 4)


def _step(driver: TicketRun, place: worktree_claims.Place) -> None:
    work = driver.work
    conditions.require(driver)
    if work.machine.not_before_ms:
        if work.machine.not_before_ms > driver.store.now_ms() and not (
            work.machine.outcome and work.machine.outcome.state == "cancelled"
        ):
            driver.wait([], work.machine.not_before_ms)
        work.machine.not_before_ms = 0
    if work.machine.step == "close":
        finish.close(driver, place)
    elif receipts.restore(driver):
        finish.resume_after_loss(driver)
    elif not work.placement.is_set_up and not work.machine.outcome:
        setup.prepare(driver, place)
    else:
        _work_on(driver, place)


def _work_on(driver: TicketRun, place: worktree_claims.Place) -> None:
    work = driver.work
    if (
        work.placement.is_set_up
        and not work.placement.borrowed
        and (work.machine.outcome or work.machine.step != "turn")
    ):
        setup.adopt_worktrees(driver)
    if work.machine.outcome:
        finish.save_unfinished(driver, work.machine.outcome)
    elif work.machine.step == "turn":
        _turn(driver)
    elif work.machine.step == "check":
        _check(driver, place)
    elif work.machine.step == "review":
        _review(driver)
    else:
        _commit(driver)


def _turn(driver: TicketRun) -> None:
    work, spec = driver.work, driver.record.spec
    session, turn = dialogue.answer(driver, driver.main, work.dialogue.prompt, lambda: spec.prompt)
    driver.ticket.attempts += not work.dialogue.prompt.free
    work.dialogue.turns = (
        [*work.dialogue.turns, turn.turn] if turn.turn not in work.dialogue.turns else work.dialogue.turns
    )
    work.dialogue.prompt.turn, work.dialogue.prompt.free = turn.turn, True
    authorship.remember(driver)
    checkpoints.take(driver, session)
    news = [
        g
        for g in session.grants.values()
        if g.request not in work.dialogue.told_requests
        and (g.scope != "always" or g.request in work.dialogue.awaited_requests)
    ]
    if turn.error:
        again = PendingPrompt(text=work.dialogue.prompt.text, repeats=work.dialogue.prompt.repeats + 1)
        _try_again(driver, again, f"its turn ended in an error: {turn.error.message[:300]}")
    elif news:
        work.dialogue.told_requests += [grant.request for grant in news]
        work.dialogue.prompt = PendingPrompt(
            text=prompts.answered(news, work.dialogue.prompt.text or spec.prompt), free=True
        )
        driver.go_to("turn")
    elif spec.check or spec.review:
        driver.go_to("check")
    else:
        driver.go_to("commit")


def _check(driver: TicketRun, place: worktree_claims.Place) -> None:
    """Makes the commit that is to be judged, and runs the ticket's check on it."""
    spec = driver.record.spec
    if not _is_settled(driver):
        return
    captures = _propose(driver)
    if spec.check:
        _run_check(driver, place, spec.check)
    _tell_of_ignored(driver, captures)
    finish.refuse_empty(driver, captures)
    driver.go_to("review" if spec.review else "commit")


def _run_check(driver: TicketRun, place: worktree_claims.Place, command: str) -> None:
    try:
        finished = checks.run(driver, place, command)
    except PomeloError as error:
        if error.details.get("exit_status") in (None, -signal.SIGKILL):  # it says nothing about the work
            raise
        driver.note("output", error.details["output"])
        reason = "the set-up fails in a fresh clone of its work"
        _try_again(driver, PendingPrompt(text=prompts.set_up_failed(error.message, error.details["output"])), reason)
    driver.note("output", finished.output)
    if finished.status:
        text = prompts.check_failed(command, finished, in_clone=not driver.work.placement.borrowed)
        _try_again(driver, PendingPrompt(text=text), f"its check {finished}")


def _propose(driver: TicketRun) -> Captures:
    """Sets the ticket's candidate, or sends work that cannot be committed back to the agent."""
    if driver.work.placement.borrowed:
        captures = capturing.capture(driver)
        driver.work.git.candidate = capturing.commit_all(captures, "After the ticket")
        return captures
    try:
        return candidates.propose(driver)
    except candidates.NotReady as problem:
        _try_again(driver, PendingPrompt(text=problem.prompt), problem.reason)


def _tell_of_ignored(driver: TicketRun, captures: Captures) -> None:
    """Only the agent knows whether such a file matters. It is asked once, which spends no attempt."""
    work = driver.work
    if work.placement.borrowed or work.dialogue.told_of_ignored:
        return
    paths = ignored.written_by_agent(driver, captures)
    if paths:
        work.dialogue.told_of_ignored = True
        work.dialogue.prompt, work.git.candidate = PendingPrompt(text=prompts.ignored(paths), free=True), {}
        driver.go_to("turn")
        raise Again


def _commit(driver: TicketRun) -> None:
    """With every session stopped, the candidate becomes the result if it is still all of the work."""
    work, spec = driver.work, driver.record.spec
    if not _is_settled(driver, stop=True):
        return
    if work.placement.borrowed or not (spec.check or spec.review):
        captures = _propose(driver)
        _tell_of_ignored(driver, captures)
    else:
        captures = capturing.capture(driver)
        if not candidates.is_current(driver, captures):
            return _check_again(driver)
    if not finish.accept(driver, captures):
        driver.go_to("check")


def _check_again(driver: TicketRun) -> None:
    driver.work.machine.rechecks += 1
    if driver.work.machine.rechecks > MOST_RECHECKS:
        driver.fail("something goes on changing its files after they were checked")
    if not driver.work.placement.kept:
        lifecycle.end_processes(driver.workspace)
    driver.go_to("check")


def _review(driver: TicketRun) -> None:
    """Each round has a new reviewer, who owes nothing to the last one's objections."""
    work, spec = driver.work, driver.record.spec
    if not work.git.candidate:  # it began its review under format 1
        return driver.go_to("check")
    to = driver.main.peer(REVIEWER)

    def compose() -> str:
        diff = capturing.diff_of(driver, driver.checkouts, work.git.candidate, binary=False)
        return prompts.review(spec, diff, additions.of_ticket(driver))

    session, turn = dialogue.answer(driver, to, work.dialogue.review, compose)
    reply = sessions.turns(driver.store, session, [turn.turn])[0].text
    verdict = None if turn.error else prompts.verdict(reply)
    driver.note("review", reply)
    if verdict is None:
        work.dialogue.review = PendingPrompt(text=None if turn.error else prompts.ASK_FOR_VERDICT)
        why = f"ended in an error: {turn.error.message[:300]}" if turn.error else "gave no verdict"
        driver.mishap(f"its reviewer {why}", most=3)
    driver.host("stop", host_commands.Order(to=to, request_id=work.dialogue.round))
    work.dialogue.review = PendingPrompt()
    work.dialogue.forget_conversation(to.role)
    if verdict == "changes":
        _try_again(driver, PendingPrompt(text=prompts.objections(reply)), "its reviewer asks for changes")
    driver.go_to("commit")


def _is_settled(driver: TicketRun, stop: bool = False) -> bool:
    """False if someone has sent the agent another turn since, whose work must be checked in its turn."""
    session = dialogue.at_rest(driver, driver.main)
    everyone = _await_peers(driver)
    if stop:
        driver.stop_sessions()
        session = sessions.get(driver.store, driver.main)
    else:
        for idle in everyone:
            checks.end_background_commands(idle)
    if session.turn == driver.work.dialogue.prompt.turn:
        if driver.work.placement.waiting:
            driver.go_to(driver.work.machine.step)
        return True
    driver.go_to("turn")
    return False


def _await_peers(driver: TicketRun) -> list[Session]:
    """Returns the ticket's sessions once none of them works. The agent may have left a part of its work to a peer."""
    found = sessions.of_workspaces(driver.store, driver.record.project, [driver.ticket.workspace])
    for peer in found:
        if peer.running and peer.role not in (REVIEWER, API_TESTER):
            session, driver.seen = sessions.snapshot(driver.store, peer.address)
            watching.until_rest(driver, session)
    driver.work.budget.clock_ms = 0
    return found


def _try_again(driver: TicketRun, talk: PendingPrompt, reason: str) -> NoReturn:
    if driver.work.machine.step in ("check", "commit") and disks.is_to_blame(
        driver, talk.text or ""
    ):  # it quotes the output
        disks.ask_for_room(driver)
        driver.save()
        raise Again
    conditions.require(driver)  # what failed may have failed for the lack of one of them
    if driver.ticket.attempts >= (driver.record.spec.attempts or DEFAULT_ATTEMPTS):
        driver.fail(reason, f"pom fleet show {endings.naming(driver.record)}")
    driver.work.dialogue.prompt, driver.work.git.candidate = talk, {}
    driver.go_to("turn")
    raise Again
