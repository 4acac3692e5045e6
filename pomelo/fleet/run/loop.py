"""The loop of a ticket's state machine: it runs the present step, applies the result, and saves."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pomelo.core.errors import PomeloError, Unavailable
from pomelo.core.settings import Home
from pomelo.fleet import endings
from pomelo.fleet.progress.machine import Outcome, Step
from pomelo.fleet.records import TicketRow
from pomelo.fleet.run import conditions, decisions, network, receipts
from pomelo.fleet.run.commits import publishing
from pomelo.fleet.run.results import (
    Conclude,
    End,
    Finish,
    HandBack,
    InfraFailure,
    Next,
    Park,
    Repeat,
    Result,
    Rework,
    StepAside,
)
from pomelo.fleet.run.steps import check, commit, finish, merge, review, setup, turn
from pomelo.fleet.run.ticket_run import StaleTicket, TicketRun
from pomelo.fleet.task_types import TicketParams
from pomelo.sessions.host_client import HostClient
from pomelo.store import batches, scheduling
from pomelo.store.change import Change
from pomelo.store.connection import RedisError, Store
from pomelo.vcs import git, snapshots

STEPS: dict[Step, Callable[[TicketRun], Result]] = {
    "setup": setup.prepare,
    "merge": merge.merge_inputs,
    "turn": turn.take_turn,
    "check": check.check_work,
    "review": review.review_candidate,
    "commit": commit.accept_candidate,
    "save": finish.save_unfinished,
    "close": finish.close,
}
RETRY_MS = 2000  # while Redis or the host does not answer
STUCK_RETRY_MS = 30_000  # while not even the failure of a step can be recorded
log = logging.getLogger(__name__)


@dataclass
class Parking:
    """How the ticket's task is to wait: until a topic is woken or the deadline passes. `change` commits with that."""

    change: Change
    topics: list[str]
    deadline_ms: int | None


def advance(
    store: Store, home: Home, host: HostClient, task: str, params: TicketParams, leaving: threading.Event
) -> Parking | str:
    """Run the ticket's steps until it has to wait, or until it is no longer this task's; then return its state.

    `leaving` is set when the worker is about to exit.
    """
    errors: list[Exception] = []  # one that a step raised, and then those that were raised in dealing with it
    while True:
        row = TicketRow.find(store, params.project, params.ticket)
        if row is None:
            return "gone"
        if row.progress.placement.task != task:
            return row.ticket.state
        try:
            parking = _run_steps(TicketRun(store, home, host, row), errors, leaving)
            if parking:
                return parking
            errors = []
        except StaleTicket:
            errors = []
        except (Unavailable, RedisError) as error:
            log.warning("%s waits: %s", row.ticket.workspace, error)
            return Parking(Change(), [row.topic], store.now_ms() + RETRY_MS)
        except Exception as error:  # whatever it is, the ticket must not be left without a task
            if not isinstance(error, PomeloError):
                log.exception("%s: a step failed", row.ticket.workspace)
            errors.append(error)  # dealt with on a new reading, without the step's half-made changes
        if leaving.is_set():  # what failed was killed with the worker
            threading.Event().wait()
        if len(errors) > 2:  # neither `_recover` nor `_count_error` has worked
            log.error("%s waits, since its failure cannot be recorded: %s", row.ticket.workspace, errors[-1])
            return Parking(Change(), [row.topic], store.now_ms() + STUCK_RETRY_MS)


def _run_steps(run: TicketRun, errors: list[Exception], leaving: threading.Event) -> Parking | None:
    """Run steps for as long as each leads straight on to the next. After any other result the ticket is read anew."""
    with run.worktree.exclusive(), git.environment(lambda: run.env):
        if len(errors) == 1:
            return _apply(run, _recover(run, errors[0]))
        if errors:  # the recovery has failed too
            return _apply(run, _count_error(run, _describe(errors[0])))
        while not leaving.is_set():
            result = _run_step(run)
            parking = _apply(run, result)
            if not isinstance(result, Next | Conclude):
                return parking
    return None


def _run_step(run: TicketRun) -> Result:
    interruption = conditions.require(run) or _await_delay(run)
    if interruption:
        return interruption
    step = run.machine.step
    if step != "close":
        outcome = receipts.restore(run)
        if outcome:
            return finish.resume_from_receipt(run, outcome)
    if step not in ("setup", "turn", "close"):
        setup.adopt_worktrees(run)
    return STEPS[step](run)


def _await_delay(run: TicketRun) -> Park | None:
    """Wait out the delay after an infrastructure failure, unless the ticket is to end as cancelled."""
    machine = run.machine
    if not machine.not_before_ms:
        return None
    is_cancelled = machine.outcome is not None and machine.outcome.state == "cancelled"
    if machine.not_before_ms > run.store.now_ms() and not is_cancelled:
        return Park(machine.not_before_ms)
    machine.end_delay()
    return None


def _apply(run: TicketRun, result: Result) -> Parking | None:
    """Make the change that a result stands for, and save it. Some results first turn into a simpler one."""
    match result:
        case Rework():
            return _apply(run, _decide_on_rework(run, result))
        case InfraFailure():
            return _apply(run, _count_infra_failure(run, result))
        case HandBack():
            return _apply(run, conditions.hand_back(run, result))
        case Park():
            return Parking(run.change_for_parking(), [run.row.topic, *result.topics], result.deadline_ms)
        case End():
            _end(run, result.outcome)
            return None
        case Next():
            _go_on(run, result)
        case Finish():
            run.machine.stop(result.outcome)
        case Conclude():
            _conclude(run, result)
        case StepAside():
            _step_aside(run, result)
        case Repeat():
            pass
    run.save()
    return None


def _go_on(run: TicketRun, result: Next) -> None:
    run.machine.go_to(result.step)
    if result.prompt:
        run.dialogue.tell_agent(result.prompt)
        run.git_state.drop_candidate()
    if not result.stays_blocked:
        run.show_running()


def _conclude(run: TicketRun, result: Conclude) -> None:
    if result.from_receipt:
        run.machine.conclude_from_receipt(result.outcome)
    else:
        run.machine.conclude(result.outcome)
    run.show_running()


def _step_aside(run: TicketRun, result: StepAside) -> None:
    run.row.release(run.store.now_ms())
    if result.requeue:
        run.row.enqueue(run.change)
    scheduling.wake_dispatcher(run.change)


def _end(run: TicketRun, outcome: Outcome) -> None:
    scheduling.wake_dispatcher(run.change)
    endings.leave_node(run.store, run.change, run.batch, run.row, outcome, run.store.now_ms())
    batches.announce(run.change, run.batch.id)
    run.commit()


def _decide_on_rework(run: TicketRun, wanted: Rework) -> Result:
    """Send the work back to the agent, unless it has failed for the lack of something on this node."""
    quoted_output = wanted.prompt.text or ""
    if run.machine.step in ("check", "commit") and conditions.is_disk_to_blame(run, quoted_output):
        conditions.ask_for_room(run)
        return Repeat()
    missing = conditions.require(run)
    if missing:
        return missing
    attempts_used = run.ticket.attempts - run.budget.attempts_before
    return decisions.after_rework(run.spec, attempts_used, wanted, run.command("show"))


def _count_infra_failure(run: TicketRun, failure: InfraFailure) -> Result:
    run.machine.count_infra_failure()
    result = decisions.after_infra_failure(run.machine, failure)
    if isinstance(result, Repeat):
        log.warning("%s %s tries again: %s", run.ticket.batch, run.ticket.workspace, failure.reason)
        run.machine.delay(run.store.now_ms())
    return result


def _recover(run: TicketRun, error: Exception) -> Result:
    """Return what follows from an error that a step raised. None spends an attempt."""
    output = error.details.get("output", "") if isinstance(error, PomeloError) else ""
    said = f"{error}\n{output}"
    if conditions.is_disk_to_blame(run, said):
        conditions.ask_for_room(run)
    missing = conditions.require(run)
    if missing:
        return missing
    if isinstance(error, snapshots.SigningFailed):  # as when a passphrase expires in the night; the work is sound
        return HandBack("agent", error.message)
    if output:
        run.note("output", output)
    if run.machine.step == "setup":
        outage = network.after_failed_setup(run, said)
        if outage:
            return outage

    _repair(run)
    reason = _describe(error)
    if decisions.should_try_another_node(run.machine) and conditions.other_nodes(run):
        run.placement.avoid(run.home.node)
        run.machine.forget_infra_failures()
        return HandBack("agent", reason, run.command("show"))
    return _count_error(run, reason)


def _count_error(run: TicketRun, reason: str) -> Result:
    """Return the result by which an error counts against the few that a ticket may have in a row."""
    if decisions.should_give_up(run.machine):
        return finish.give_up(run, reason)
    return InfraFailure(reason, decisions.MOST_ERRORS)


def _repair(run: TicketRun) -> None:
    with suppress(PomeloError):
        publishing.repair(Path(run.workspace.root), run.ticket.workspace)


def _describe(error: Exception) -> str:
    if isinstance(error, PomeloError | OSError):
        return str(error)
    return f"Pomelo failed with {error!r}; see `pom logs`"
