"""Holding a hook until its request is answered, and noticing when that has happened in the terminal.

No hook tells of a person's Yes until the call has ended. Before that, Claude's status leaves `waiting`, or the screen
goes on to the next of the dialogs that wait.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from pomelo.agents.claude import screens
from pomelo.agents.claude.hooks import Hook
from pomelo.core import wire
from pomelo.sessions import approvals
from pomelo.workers.host import turns
from pomelo.workers.host.agent import Agent, HeldHook, spawn

KEYS_EFFECT_S = 0.5  # after which a person's key has shown in Claude's status
NO_DIALOG_S = 8  # after which a dialog that has not shown never will, even on a busy machine


async def hold(
    agent: Agent, hook: Hook, tool_name: str, tool_input: Any, hung_up: Callable[[], Awaitable[Any]]
) -> dict[str, Any]:
    """Opens a request, and returns the hook's reply once that has closed. An empty reply decides nothing."""
    if not await turns.show_calls(agent):
        return {}
    request = approvals.open_request(agent.machine, "agent", tool_name, tool_input)
    held = agent.held[request.id] = HeldHook(request, hook.agent_id)
    agent.save()
    gone = asyncio.ensure_future(hung_up())
    await asyncio.wait([held.reply, gone], return_when=asyncio.FIRST_COMPLETED)
    gone.cancel()
    _release(agent, held)
    del agent.held[request.id]
    return held.reply.result()


def release_call(agent: Agent, finished: Hook) -> None:
    """Lets go of the request for a call that has ended."""
    for held in _waiting(agent):
        if held.agent_id == finished.agent_id and _is_for(held, finished.tool_name, finished.tool_input):
            _release(agent, held)
            return


def release_batch(agent: Agent, finished: Hook) -> None:
    """Lets go of the requests of the agent or subagent whose calls have all ended."""
    for held in _waiting(agent):
        if held.agent_id == finished.agent_id:
            _release(agent, held)


def release_answered(agent: Agent) -> None:
    """Lets go of the requests that a person or another hook has answered, and of a form that a person is to fill."""
    for held in _waiting(agent):
        if _is_decided_elsewhere(agent, held):
            _release(agent, held)


def before_keys(agent: Agent) -> None:
    """A person is about to press keys, which may answer the dialog that shows."""
    release_answered(agent)
    if not _waiting(agent):
        return
    screen = agent.terminal.text()
    shown = max(_waiting(agent), key=lambda held: screens.dialog_names(screen, held.request))  # of equals, the oldest
    shown.place = screens.dialog_place(screen)
    spawn(settle_keys(agent))


async def settle_keys(agent: Agent) -> None:
    """Waits until what a person has just pressed has had its effect on the requests."""

    def none_waits() -> bool:
        release_answered(agent)
        return not _waiting(agent)

    await agent.until(none_waits, agent.keys_at + KEYS_EFFECT_S - time.monotonic(), 0.02)


def _is_decided_elsewhere(agent: Agent, held: HeldHook) -> bool:
    if held.request.tool_name == wire.ELICITATION:
        return agent.session.lease.driver == "person"
    if held.place is not None and screens.dialog_place(agent.terminal.text()) > held.place:
        return True
    status = agent.status()
    if status.get("status") in (None, "waiting"):
        return False
    left_waiting = bool(status.get("statusUpdatedAt", 0) > held.request.since_ms)
    age_s = time.monotonic() - held.opened_at
    if age_s < turns.LAG_S:  # its dialog may be about to show
        return left_waiting and agent.keys_at > held.opened_at
    if left_waiting:
        return True
    return held.agent_id is None and age_s > NO_DIALOG_S  # a hook of the user's can answer before any dialog shows


def _is_for(held: HeldHook, tool_name: str, tool_input: Any) -> bool:
    request = held.request
    return approvals.call_key(request.tool_name, request.tool_input) == approvals.call_key(tool_name, tool_input)


def _waiting(agent: Agent) -> list[HeldHook]:
    return [held for held in agent.held.values() if not held.reply.done()]


def _release(agent: Agent, held: HeldHook) -> None:
    if not held.reply.done():
        held.reply.set_result({})
    if held.request in agent.session.requests:
        approvals.withdraw(agent.machine, held.request)
        agent.save()
