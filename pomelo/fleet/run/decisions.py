"""The decisions of a ticket's state machine. None of them does any I/O, or changes its arguments."""

from pomelo.core.records import Grant
from pomelo.core.wire import TurnError
from pomelo.fleet.progress.dialogue import Dialogue, PendingPrompt
from pomelo.fleet.progress.machine import Machine
from pomelo.fleet.requests import DEFAULT_ATTEMPTS, Spec
from pomelo.fleet.run import prompts
from pomelo.fleet.run.results import Finish, InfraFailure, Next, Repeat, Rework, fail, rework

MOST_RECHECKS = 3  # of files that go on changing after the agent has ended
MOST_FAILED_REVIEWS = 3  # in a row, that gave no verdict
MOST_ERRORS = 3  # in a row, that a step raised
ERROR_CHARS = 300


def is_judged(spec: Spec) -> bool:
    """Return whether the ticket's work has to pass a check or a review."""
    return bool(spec.check or spec.review)


def untold_grants(dialogue: Dialogue, grants: list[Grant]) -> list[Grant]:
    """Return the answers to requests that the agent has yet to hear of."""
    untold = [grant for grant in grants if grant.request not in dialogue.told_requests]
    return [grant for grant in untold if grant.scope != "always" or grant.request in dialogue.awaited_requests]


def after_turn(
    spec: Spec, prompt: PendingPrompt, error: TurnError | None, untold: list[Grant], task: str | None = None
) -> Next | Rework:
    """Decide what follows the turn that answered `prompt`. An `error` here is the ticket's own.

    `task` is what the agent was asked in this round, if that is not the ticket's prompt.
    """
    if error:
        again = PendingPrompt(text=prompt.text, repeats=prompt.repeats + 1)
        return Rework(again, f"its turn ended in an error: {error.message[:ERROR_CHARS]}")
    if untold:
        text = prompts.answered(untold, prompt.text or task or spec.prompt)
        return Next("turn", PendingPrompt(text=text, free=True))
    if is_judged(spec):
        return Next("check")
    return Next("commit")


def after_passed_check(spec: Spec) -> Next:
    if spec.review:
        return Next("review")
    return Next("commit")


def after_review(reply: str, error: TurnError | None) -> Next | Rework | InfraFailure:
    """Decide what follows a reviewer's turn. A reply with no verdict is never an approval."""
    if error:
        return InfraFailure(f"its reviewer ended in an error: {error.message[:ERROR_CHARS]}", MOST_FAILED_REVIEWS)
    verdict = prompts.verdict(reply)
    if verdict is None:
        return InfraFailure("its reviewer gave no verdict", MOST_FAILED_REVIEWS)
    if verdict == "changes":
        return rework(prompts.objections(reply), "its reviewer asks for changes")
    return Next("commit")


def after_late_change(machine: Machine) -> Next | Finish:
    """Decide what follows a change to files that were checked already. The change has been counted."""
    if machine.rechecks > MOST_RECHECKS:
        return fail("something goes on changing its files after they were checked")
    return Next("check")


def has_attempt_left(spec: Spec, attempts_used: int) -> bool:
    return attempts_used < (spec.attempts or DEFAULT_ATTEMPTS)


def after_rework(spec: Spec, attempts_used: int, wanted: Rework, fix: str) -> Next | Finish:
    """Give the agent another attempt, if it has one left."""
    if not has_attempt_left(spec, attempts_used):
        return fail(wanted.reason, fix)
    return Next("turn", wanted.prompt)


def after_infra_failure(machine: Machine, failure: InfraFailure) -> Repeat | Finish:
    """Decide whether a step is tried again. The failure has been counted."""
    if machine.infra_failures >= failure.limit:
        return fail(failure.reason)
    return Repeat()


def should_try_another_node(machine: Machine) -> bool:
    """Return whether the error that a step has just raised is the set-up's second on this node.

    One broken node would otherwise fail the whole queue.
    """
    return machine.step == "setup" and machine.infra_failures > 0


def should_give_up(machine: Machine) -> bool:
    """Return whether the error that a step has just raised is the last for a ticket that is ending already."""
    return machine.outcome is not None and machine.infra_failures + 1 >= MOST_ERRORS
