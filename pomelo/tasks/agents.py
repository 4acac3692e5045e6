"""The session verbs as tasks, with the parameters that `sessions.verbs` gave them.

The API resolves a verb before it publishes the task. A user's signature resolves itself, through the same function.
"""

from pathlib import Path
from typing import Any

from pomelo.core import requests, stack, wire
from pomelo.core.errors import Invalid
from pomelo.core.records import Address
from pomelo.sessions import waiting
from pomelo.sessions.verbs import SendParams, StartParams, Verbs, WaitParams
from pomelo.store import keys, sessions, transfers
from pomelo.tasks import sending, signatures
from pomelo.tasks.base import Run, task
from pomelo.tasks.signatures import SignatureTask
from pomelo.workspaces import lifecycle

MAX_RESULT_BYTES = 64 * 1024 * 1024


@task("pomelo.start", SignatureTask)
def start(run: Run) -> Any:
    """start(workspace, **options)"""
    if "order" not in run.params:
        asked = signatures.request_of(run, requests.Start, "workspace")
        signatures.become(run, _verbs(run).start(signatures.from_its_folder(run, asked)))
    order = StartParams(**run.params).order
    node = order.workspace.node
    if run.job.queue != keys.slow_queue(node):
        run.move_to(keys.node_queue(node))
    if not lifecycle.usable(order.workspace):
        run.move_to(keys.slow_queue(node))
        order.workspace = lifecycle.create(
            run.store, run.home, order.workspace, stack.environment(run.home, order.vault)
        )
    return run.host("start", order)


@task("pomelo.send", SignatureTask, withdraw=sending.withdraw, revoked=sending.discard)
def send(run: Run) -> wire.Sent:
    """send(handle, text, **options)"""
    if "order" not in run.params:
        signatures.become(run, _verbs(run).send(signatures.request_of(run, requests.Send, "handle", "text")))
    return sending.deliver(run)


@task("pomelo.wait", SignatureTask)
def wait(run: Run) -> wire.Waited:
    """wait(handle, **options)"""
    if "wait" not in run.params:
        signatures.become(run, _verbs(run).wait(signatures.request_of(run, requests.Wait, "handle")))
    return _wait(run)


@task("pomelo.ask", SignatureTask, withdraw=sending.withdraw, revoked=sending.discard)
def ask(run: Run) -> wire.Waited:
    """ask(handle, text, **options): a send and the wait for its turn."""
    if "wait" not in run.params:
        asked = signatures.request_of(run, requests.Ask, "handle", "text")
        began_ms = run.params.setdefault("began_ms", run.store.now_ms())
        if "order" not in run.params:
            signatures.become(run, _verbs(run).ask(asked))
        run.params["sent"] = sending.deliver(run).turn
        to = SendParams(**run.params).order.to
        spent_s = (run.store.now_ms() - began_ms) / 1000
        signatures.become(run, _verbs(run).wait_for_turn(to, run.params["sent"], asked.timeout, spent_s))
    return _wait(run)


@task("pomelo.interrupt", SignatureTask)
def interrupt(run: Run) -> Any:
    """interrupt(handle, **options)"""
    if "order" not in run.params:
        signatures.become(run, _verbs(run).interrupt(signatures.request_of(run, requests.Driving, "handle")))
    return _tell_host(run, "interrupt")


@task("pomelo.stop", SignatureTask)
def stop(run: Run) -> Any:
    """stop(handle)"""
    if "order" not in run.params:
        signatures.become(run, _verbs(run).stop(signatures.request_of(run, requests.Target, "handle")))
    return _tell_host(run, "stop")


@task("pomelo.answer")
def answer(run: Run) -> Any:
    return _tell_host(run, "answer")


@task("pomelo.release")
def release(run: Run) -> Any:
    return _tell_host(run, "release")


@task("pomelo.fetch_result")
def fetch_result(run: Run) -> None:
    """Hands over a tool result that was too large for Redis to keep."""
    path = Path(run.params["path"]).resolve()
    if not path.is_relative_to(run.home.path / "sessions") or not path.is_file():
        raise Invalid(f"the full result is no longer on the node {run.home.node}")
    if path.stat().st_size > MAX_RESULT_BYTES:
        raise Invalid(f"a result is larger than the limit of 64 MiB; it is {path} on the node {run.home.node}")
    transfers.leave(run.store, run.params["parcel"], path.read_bytes().decode(errors="replace"))


def _verbs(run: Run) -> Verbs:
    return Verbs(run.store, run.home)


def _tell_host(run: Run, operation: str) -> Any:
    order = run.params["order"]
    sending.go_to_node(run, Address(**order["to"]))
    return run.host(operation, **order)


def _wait(run: Run) -> wire.Waited:
    """Parks until the wait is over. Nobody can act on a signature's answer, so that succeeds only as asked."""
    order = WaitParams(**run.params).wait
    is_signature = signatures.is_signature(run)
    seen = waiting.look(run.store, order.to, order.until, order.turn, through_approvals=is_signature)
    if isinstance(seen, waiting.NotYet):
        now = run.store.now_ms()
        if order.timeout is not None and order.deadline_ms is None:
            order.deadline_ms = now + int(order.timeout * 1000)
        if order.deadline_ms is None or now < order.deadline_ms:
            if order.until == "turn-end":
                order.turn = seen.turn
            run.params["wait"] = order.model_dump()
            run.job.queue = keys.SHARED_QUEUE  # any node can wake it
            run.park(seen.unchanged, seen.topics, order.deadline_ms)
        seen = seen.timed_out
    if is_signature:
        waiting.require_success(seen)
        if seen.reached != "awaiting_input":
            waiting.require_approved_calls(sessions.get(run.store, order.to), seen.for_turn or seen.turn)
    return seen
