"""The session verbs as tasks. The API passes a resolved `order`; a user's signature is resolved here."""

from pathlib import Path
from typing import Any

from pomelo.core import requests, stack, wire
from pomelo.core.errors import Invalid, NotSubmitted, from_wire
from pomelo.core.records import Address, Send
from pomelo.sessions import burial, orders, scopes, waiting
from pomelo.store import keys, parcels, sessions, workspaces
from pomelo.tasks.base import Run, task
from pomelo.tasks.signatures import SignatureTask, request_of
from pomelo.workspaces import lifecycle, placing

MAX_RESULT_BYTES = 64 * 1024 * 1024


@task("pomelo.start", SignatureTask)
def start(run: Run) -> Any:
    """start(workspace, **options)"""
    if "order" not in run.params:
        asked = request_of(run, requests.Start, "workspace")
        place = scopes.locate(run.store, run.home.node, asked)
        workspace = placing.place(run.store, place.project, place.workspace, run.home.node)
        run.params["order"] = orders.start(asked, workspace, inline={"mcp_config": asked.extra_mcp_config}).model_dump()
    order = orders.Start(**run.params["order"])
    node = order.workspace.node
    if run.job.queue != keys.slow_queue(node):
        run.move_to(keys.node_queue(node))
    if not lifecycle.usable(order.workspace):
        run.move_to(keys.slow_queue(node))
        order.workspace = lifecycle.create(
            run.store, run.home, order.workspace, stack.environment(run.home, order.vault)
        )
    return run.host("start", order)


def _withdraw(run: Run) -> None:
    if "order" in run.params and "sent" not in run.params:
        run.host("withdraw", send_id=run.params["order"]["id"])


@task("pomelo.send", SignatureTask, revoked=_withdraw)
def send(run: Run) -> wire.Sent:
    """send(handle, text, **options)"""
    return _send(run)


@task("pomelo.wait", SignatureTask)
def wait(run: Run) -> wire.Waited:
    """wait(handle, **options)"""
    if "wait" not in run.params:
        asked = request_of(run, requests.Wait, "handle")
        order = orders.Wait(to=_address(run, asked), until=asked.until, turn=asked.turn, timeout=asked.timeout)
        run.params["wait"] = order.model_dump()
    return _wait(run)


@task("pomelo.ask", SignatureTask, revoked=_withdraw)
def ask(run: Run) -> wire.Waited:
    """ask(handle, text, **options): a send and the wait for its turn."""
    if "sent" not in run.params:
        run.params["sent"] = _send(run).turn
        order = orders.Wait(to=run.params["order"]["to"], turn=run.params["sent"], timeout=run.params.get("timeout"))
        run.params["wait"] = order.model_dump()
    return _wait(run)


@task("pomelo.interrupt", SignatureTask)
def interrupt(run: Run) -> Any:
    """interrupt(handle, **options)"""
    return _on_host(run, "interrupt", requests.Driving)


@task("pomelo.stop", SignatureTask)
def stop(run: Run) -> Any:
    """stop(handle)"""
    return _on_host(run, "stop", requests.Target)


@task("pomelo.answer")
def answer(run: Run) -> Any:
    return run.host("answer", **run.params["order"])


@task("pomelo.release")
def release(run: Run) -> Any:
    return run.host("release", **run.params["order"])


@task("pomelo.fetch_result")
def fetch_result(run: Run) -> None:
    """Hands over a tool result that was too large for Redis to keep."""
    path = Path(run.params["path"]).resolve()
    if not path.is_relative_to(run.home.path / "sessions") or not path.is_file():
        raise Invalid(f"the full result is no longer on the node {run.home.node}")
    if path.stat().st_size > MAX_RESULT_BYTES:
        raise Invalid(f"a result is larger than the limit of 64 MiB; it is {path} on the node {run.home.node}")
    parcels.leave(run.store, run.params["parcel"], path.read_bytes().decode(errors="replace"))


def _address(run: Run, asked: requests.Target) -> Address:
    return scopes.address(run.store, run.home.node, asked, asked.handle)


def _go_to_node(run: Run, to: Address) -> None:
    if run.job.queue == keys.SHARED_QUEUE:
        run.move_to(keys.node_queue(workspaces.get(run.store, to.project, to.workspace).node))


def _on_host(run: Run, operation: str, kind: type[requests.Target]) -> Any:
    if "order" not in run.params:
        asked = request_of(run, kind, "handle")
        flags = asked.model_dump(include={"take", "as_person", "request_id"})
        run.params["order"] = {"to": _address(run, asked).model_dump(), **flags}
    _go_to_node(run, Address(**run.params["order"]["to"]))
    return run.host(operation, **run.params["order"])


def _send(run: Run) -> wire.Sent:
    if "order" not in run.params:
        asked = request_of(run, requests.Send, "handle", "text")
        order, _ = orders.admit_send(run.store, asked, _address(run, asked))
        run.params |= {"order": order.model_dump(), "detach": asked.detach, "timeout": asked.timeout}
    order = Send(**run.params["order"])
    record = burial.settle_send(run.store, order) if run.lost_node else None
    if record and record.status == "queued":  # its session has been resumed, and will take it
        run.lost_node = None
    if record is None or not record.settled:
        _go_to_node(run, order.to)
        record = None if run.params.get("parked") else Send(**run.host("send", order))
    if record is None or not record.settled:
        record = _queued(run, order)
    if record.error:
        raise from_wire(record.error)
    return wire.Sent(handle=order.to.handle, turn=record.turn, repeated=record.request_id != order.request_id or None)


def _queued(run: Run, order: Send) -> Send:
    """Parks until it is typed or has failed. It is withdrawn at its timeout, or if its session has died."""
    session, unchanged = sessions.snapshot(run.store, order.to)
    now, timeout = run.store.now_ms(), run.params.get("timeout")
    deadline = None if timeout is None else run.params.setdefault("deadline_ms", now + int(timeout * 1000))
    if not run.params.get("detach") and (not session.alive or (deadline is not None and now >= deadline)):
        _withdraw(run)
        deadline = now + 1000  # that fails only while it is being typed
    record, still_queued = sessions.send_snapshot(run.store, order.id)
    if record is None:
        raise NotSubmitted("Redis lost the queued turn before it was typed; send it again")
    if not record.settled and not run.params.get("detach"):
        topics = [sessions.send_topic(order.id), sessions.topic(session, "gone")]
        run.park(unchanged.include(still_queued), topics, deadline)
    return record


def _wait(run: Run) -> wire.Waited:
    order = orders.Wait(**run.params["wait"])
    seen = waiting.look(run.store, order.to, order.until, order.turn)
    if isinstance(seen, wire.Waited):
        return seen
    if order.timeout is not None:
        now = run.store.now_ms()
        order.deadline_ms = order.deadline_ms or now + int(order.timeout * 1000)
        if now >= order.deadline_ms:
            return seen.timed_out
    order.turn = seen.turn if order.until == "turn-end" else order.turn
    run.params["wait"], run.job.queue = order.model_dump(), keys.SHARED_QUEUE  # any node can wake it
    run.park(seen.unchanged, seen.topics, order.deadline_ms)
