"""Holding a hook until its request is answered, and noticing when that has happened in the terminal.

No hook tells of a person's Yes until the call has ended. Before that, Claude's status leaves `waiting`, or the screen
goes on to the next of the dialogs that wait.
"""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from pomelo.agents.claude import elicitation, hooks, screens, tools
from pomelo.agents.claude.hooks import Hook
from pomelo.agents.claude.input_box import InputBox
from pomelo.agents.claude.program import Program
from pomelo.agents.claude.turns import LAG_S, Turns
from pomelo.agents.conversation import Call, HungUp, Reply
from pomelo.core import wire
from pomelo.core.background import spawn

KEYS_EFFECT_S = 0.5  # after which a person's key has shown in Claude's status
NO_DIALOG_S = 8  # after which a dialog that has not shown never will, even on a busy machine


@dataclass
class _HeldHook:
    request: wire.Permission
    agent_id: str | None  # of the subagent that asks
    place: int | None = None  # of its dialog among those that wait, if that showed when a person pressed a key
    reply: asyncio.Future[dict[str, Any]] = field(default_factory=asyncio.Future)
    opened_at: float = field(default_factory=time.monotonic)


class HeldHooks:
    """Owns the PermissionRequest and Elicitation hooks that wait for an answer."""

    def __init__(self, program: Program, box: InputBox, turns: Turns) -> None:
        self._program = program
        self._box = box
        self._turns = turns
        self._held: dict[str, _HeldHook] = {}  # by the id of the request
        self._opening = 0  # hooks that have arrived, and wait for their call to be in the turn

    @property
    def is_opening(self) -> bool:
        """Whether a hook has arrived whose request is not open yet. Its dialog may show already."""
        return self._opening > 0

    async def hold(self, call: Call, agent_id: str | None, hung_up: HungUp) -> dict[str, Any]:
        """Open a request, and return the hook's reply once that has closed.

        An empty reply decides nothing.
        """
        self._opening += 1
        try:
            if not await self._turns.show_calls():
                return {}
        finally:
            self._opening -= 1
        request = self._program.events.input_needed(call)
        held = _HeldHook(request, agent_id)
        self._held[request.id] = held
        hanging_up = asyncio.ensure_future(hung_up())
        await asyncio.wait([held.reply, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        hanging_up.cancel()
        self._release(held)
        del self._held[request.id]
        return held.reply.result()

    def answer(self, request: wire.Permission, reply: Reply) -> None:
        self._held[request.id].reply.set_result(_hook_reply(request, reply))

    def release_call(self, finished: Hook) -> None:
        """Let go of the request for a call that has ended."""
        for held in self._waiting():
            if held.agent_id == finished.agent_id and _is_about(held.request, finished):
                self._release(held)
                return

    def release_batch(self, finished: Hook) -> None:
        """Let go of the requests of the agent or subagent whose calls have all ended."""
        for held in self._waiting():
            if held.agent_id == finished.agent_id:
                self._release(held)

    def release_answered(self) -> None:
        """Let go of the requests that a person or another hook has answered, and of a form that a person is to fill."""
        for held in self._waiting():
            if self._is_decided_elsewhere(held):
                self._release(held)

    def before_keys(self) -> None:
        """Note which request's dialog shows, since the keys that a person is about to press may answer it."""
        self.release_answered()
        waiting = self._waiting()
        if not waiting:
            return
        screen = self._program.terminal.text()
        # Of those that match equally well, the oldest.
        shown = max(waiting, key=lambda held: screens.match_score(screen, held.request))
        shown.place = screens.dialog_place(screen)
        spawn(self.settle_keys())

    async def settle_keys(self) -> None:
        """Wait until what a person has just pressed has had its effect on the requests."""

        def none_waits() -> bool:
            self.release_answered()
            return not self._waiting()

        patience = self._box.keys_at + KEYS_EFFECT_S - time.monotonic()
        await self._program.waiter.until(none_waits, patience, 0.02)

    def _is_decided_elsewhere(self, held: _HeldHook) -> bool:
        program = self._program
        if held.request.tool_name == wire.ELICITATION:
            return program.person_drives
        if held.place is not None and screens.dialog_place(program.terminal.text()) > held.place:
            return True
        status = program.status()
        if status.state in (None, "waiting"):
            return False
        left_waiting = status.updated_ms > held.request.since_ms
        age_s = time.monotonic() - held.opened_at
        if age_s < LAG_S:  # its dialog may be about to show
            return left_waiting and self._box.keys_at > held.opened_at
        if left_waiting:
            return True
        # A hook of the user's can answer before any dialog shows.
        return held.agent_id is None and age_s > NO_DIALOG_S

    def _waiting(self) -> list[_HeldHook]:
        return [held for held in self._held.values() if not held.reply.done()]

    def _release(self, held: _HeldHook) -> None:
        if not held.reply.done():
            held.reply.set_result({})
        self._program.events.input_withdrawn(held.request)


def _is_about(request: wire.Permission, hook: Hook) -> bool:
    asked = tools.classify(request.tool_name, request.tool_input)
    return asked.key == tools.classify(hook.tool_name, hook.tool_input).key


def _hook_reply(request: wire.Permission, reply: Reply) -> dict[str, Any]:
    if request.tool_name == wire.ELICITATION:
        if reply.allow:
            return elicitation.accepted(request.tool_input["schema"], reply.answers)
        return elicitation.declined()
    if reply.allow:
        return hooks.permission_allowed(hooks.answered_input(request, reply.answers))
    return hooks.permission_denied(reply.reason)
