"""The session verbs as tasks, with the parameters that `sessions.verbs` gave them.

The API calls the verb before it publishes the task. A user's signature calls it in the task's `_resolve_*` function.
"""

from pathlib import Path

from pomelo.agents import registry
from pomelo.core import requests, stack, wire
from pomelo.core.errors import Invalid
from pomelo.core.records import Address
from pomelo.sessions import approvals, task_types, waiting
from pomelo.sessions.verbs import Verbs
from pomelo.store import sessions, transfers, workspaces
from pomelo.store.queue import queues
from pomelo.tasks import sending, signatures
from pomelo.tasks.base import Run, implements
from pomelo.workspaces import lifecycle

MAX_RESULT_BYTES = 64 * 1024 * 1024


def _verbs(run: Run) -> Verbs:
    return Verbs(run.store, run.home)


def _resolve_start(run: Run) -> task_types.StartParams:
    asked = signatures.request_of(run, requests.Start, "workspace")
    return _verbs(run).start(signatures.from_its_folder(run, asked)).params


@signatures.implements(task_types.START, _resolve_start)
def start(run: Run, params: task_types.StartParams) -> wire.Started:
    """start(workspace, **options)"""
    command = params.command
    node = command.workspace.node
    if run.job.queue != queues.slow(node):
        run.move_to(queues.of_node(node))
    if not lifecycle.usable(command.workspace):
        run.move_to(queues.slow(node))
        env = stack.environment(run.home, command.vault)
        command.workspace = lifecycle.create(run.store, run.home, command.workspace, env)
    return run.host.start(command)


def _resolve_send(run: Run) -> task_types.SendParams:
    return _verbs(run).send(signatures.request_of(run, requests.Send, "handle", "text")).params


@signatures.implements(task_types.SEND, _resolve_send, withdraw=sending.withdraw, revoked=sending.discard)
def send(run: Run, params: task_types.SendParams) -> wire.Sent:
    """send(handle, text, **options)"""
    return sending.deliver(run, params)


def _resolve_wait(run: Run) -> task_types.WaitParams:
    return _verbs(run).wait(signatures.request_of(run, requests.Wait, "handle")).params


@signatures.implements(task_types.WAIT, _resolve_wait)
def wait(run: Run, params: task_types.WaitParams) -> wire.Waited:
    """wait(handle, **options)"""
    return _wait(run, params.wait)


def _resolve_ask(run: Run) -> task_types.AskParams:
    asked = signatures.request_of(run, requests.Ask, "handle", "text")
    began_ms = run.store.now_ms()
    send = _verbs(run).ask(asked).params
    return task_types.AskParams(send=send.send, timeout=send.timeout, began_ms=began_ms)


def _withdraw_ask(run: Run, params: task_types.AskParams) -> bool:
    """Return whether a revoke comes in time. It always does for an ask that only waits for its turn to end."""
    return params.wait is not None or sending.withdraw(run, params)


@signatures.implements(task_types.ASK, _resolve_ask, withdraw=_withdraw_ask, revoked=sending.discard)
def ask(run: Run, params: task_types.AskParams) -> wire.Waited:
    """ask(handle, text, **options): a send and the wait for its turn."""
    if params.wait is None:
        timeout = signatures.request_of(run, requests.Ask, "handle", "text").timeout
        params.began_ms = params.began_ms or run.store.now_ms()
        sent = sending.deliver(run, params)
        spent_s = (run.store.now_ms() - params.began_ms) / 1000
        params.wait = _verbs(run).wait_for_turn(params.send.to, sent.turn, timeout, spent_s).params.wait
    return _wait(run, params.wait)


def _resolve_interrupt(run: Run) -> task_types.InterruptParams:
    return _verbs(run).interrupt(signatures.request_of(run, requests.Driving, "handle")).params


@signatures.implements(task_types.INTERRUPT, _resolve_interrupt)
def interrupt(run: Run, params: task_types.InterruptParams) -> wire.Interrupted:
    """interrupt(handle, **options)"""
    return run.host_of(params.command.to).interrupt(params.command)


def _resolve_stop(run: Run) -> task_types.StopParams:
    return _verbs(run).stop(signatures.request_of(run, requests.Target, "handle")).params


@signatures.implements(task_types.STOP, _resolve_stop)
def stop(run: Run, params: task_types.StopParams) -> wire.Stopped:
    """stop(handle)"""
    return run.host_of(params.command.to).stop(params.command)


@implements(task_types.ANSWER)
def answer(run: Run, params: task_types.AnswerParams) -> wire.Answered:
    return run.host_of(params.command.to).answer(params.command)


@implements(task_types.RELEASE)
def release(run: Run, params: task_types.ReleaseParams) -> wire.Leased:
    return run.host_of(params.command.to).release(params.command)


@implements(task_types.FETCH_RESULT)
def fetch_result(run: Run, params: task_types.FetchResultParams) -> None:
    """Hand over a tool result that was too large for Redis to keep."""
    path = Path(params.path).resolve()
    if not path.is_relative_to(run.home.path / "sessions") or not path.is_file():
        raise Invalid(f"the full result is no longer on the node {run.home.node}")
    if path.stat().st_size > MAX_RESULT_BYTES:
        raise Invalid(f"a result is larger than the limit of 64 MiB; it is {path} on the node {run.home.node}")
    transfers.leave(run.store, params.transfer_id, path.read_bytes().decode(errors="replace"))


@implements(task_types.PREVIEW)
def preview(run: Run, params: task_types.PreviewParams) -> None:
    """Hand over a `previews.Preview` of what a call that waits for approval would change on this node."""
    from pomelo.sessions import previews

    session = sessions.get(run.store, Address.from_key(params.session))
    request = approvals.find(session, params.request)
    folder = workspaces.get(run.store, session.project, session.workspace).path
    shown = previews.of_request(registry.get(session.cli), request, folder)
    transfers.leave(run.store, params.transfer_id, shown.model_dump_json())


def _wait(run: Run, condition: waiting.Condition) -> wire.Waited:
    """Park until the wait is over or has timed out.

    Nobody can act on a signature's reply. So a signature waits on through approvals, and fails unless it has reached
    what it was for.
    """
    is_signature = signatures.is_signature(run)
    seen = waiting.look(run.store, condition.to, condition.until, condition.turn, through_approvals=is_signature)
    if isinstance(seen, waiting.NotYet):
        _park_unless_timed_out(run, condition, seen)
        seen = seen.timed_out
    if is_signature:
        waiting.require_success(seen)
        if seen.reached != "awaiting_input":
            waiting.require_approved_calls(sessions.get(run.store, condition.to), seen.for_turn or seen.turn)
    return seen


def _park_unless_timed_out(run: Run, condition: waiting.Condition, not_yet: waiting.NotYet) -> None:
    now = run.store.now_ms()
    if condition.timeout is not None and condition.deadline_ms is None:
        condition.deadline_ms = now + int(condition.timeout * 1000)
    if condition.deadline_ms is not None and now >= condition.deadline_ms:
        return
    if condition.until == "turn-end":
        condition.turn = not_yet.turn  # a later send must not change which turn the wait means
    run.park_for_any_node(not_yet.unchanged, not_yet.topics, condition.deadline_ms)
