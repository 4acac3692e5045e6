"""What the reports of a conversation do to its session.

The event names here are those that the docs show.
"""

from pomelo.agents import registry as agent_clis
from pomelo.agents.conversation import Call, Decision, Reply, TurnEnd
from pomelo.core import wire
from pomelo.sessions import approvals
from pomelo.workers.host import deaths, permissions
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.running import RunningSession

_TURN_END_EVENTS: dict[TurnEnd, str] = {"end_turn": "Stop", "cancelled": "Interrupted", "error": "StopFailure"}
CALL_ID_CHARS = 12


class SessionEvents:
    """Implements `Events` for one running session. That protocol documents each method."""

    def __init__(self, registry: Registry, running: RunningSession) -> None:
        self._registry = registry
        self._running = running
        self._machine = running.machine
        self._session = running.session

    # Starting

    def ready(self) -> None:
        unfit = self._running.conversation.unfit_for_policy
        if unfit and self._session.had_policy:
            self.start_failed(unfit)
        elif self._session.state in ("starting", "needs_trust"):
            self._machine.note("Ready", "idle")
            self.save()

    def start_failed(self, why: str) -> None:
        self._running.lifetime.fail_start(why)
        deaths.end(self._registry, self._running, "crashed")

    def trust_needed(self) -> None:
        if self._session.state != "needs_trust":
            self._machine.note("NeedsTrust", "needs_trust")
            self.save()

    def trust_given(self) -> None:
        folder = self._running.workspace.path
        self._machine.announce("folder_trusted", holder=self._session.holder, folder=folder, via="dialog")

    def trust_settled(self) -> None:
        if self._session.state == "needs_trust":
            self._machine.note("Trusted", "starting")
            self.save()

    def context_began(self, session_id: str, source: str) -> None:
        if session_id != self._session.session_id:
            self._machine.cleared(session_id)
        self._machine.note("SessionStart", source=source)
        self.save()

    def transcript_found(self, path: str) -> None:
        self._machine.found_transcript(path)

    # Turns

    def sent_turn_began(self, prompt_id: str | None, offset: int) -> wire.Turn:
        delivery = self._running.delivery
        assert delivery, "no prompt is being submitted"
        self._running.end_reservation(delivery)
        turn = self._machine.begin_sent_turn(delivery.send, prompt_id, offset)
        self.save()
        return turn

    def own_turn_began(self, text: str, by_person: bool, prompt_id: str | None, offset: int) -> wire.Turn:
        turn = self._machine.begin_own_turn(text, by_person, prompt_id, offset)
        self.save()
        return turn

    def turn_named(self, prompt_id: str | None) -> None:
        self._machine.name_turn(prompt_id)

    def turn_progressed(self, changed: list[int]) -> None:
        self._machine.progress(changed)

    def tokens_spent(self, usage: wire.Usage, metered: wire.Metered | None = None) -> None:
        self._machine.spend(usage, metered)

    def text_shown(self, message_id: str, index: int, delta: str, final: bool) -> None:
        self._machine.show_text(message_id, index, delta, final)
        self.save()

    def turn_ended(self, stop_reason: TurnEnd) -> None:
        self._machine.end_turn(_TURN_END_EVENTS[stop_reason], stop_reason)
        self._running.policy.turn_ended()
        self.save()

    def save(self) -> None:
        self._running.save()

    # Tool calls

    async def may_act(self) -> bool:
        running = self._running
        await running.waiter.until(lambda: not self._registry.is_cut_off(running), None)
        return self._session.alive and not running.lifetime.cause

    def tool_began(self, call: Call, in_turn: bool) -> None:
        self._note_call("PreToolUse", call, in_turn)

    async def tool_requested(self, call: Call) -> Decision | None:
        if not await self.may_act():
            return Decision("deny", "the session is ending")
        return await permissions.decide(self._running, call)

    async def ask_policy(self, call: Call) -> Decision | None:
        return await permissions.ask_policy(self._running, call)

    def tool_ended(self, call: Call, in_turn: bool, failed: bool) -> None:
        self._note_call("PostToolUseFailure" if failed else "PostToolUse", call, in_turn)

    def batch_ended(self, is_thinking: bool) -> None:
        self._machine.note("PostToolBatch", "thinking" if is_thinking else None)
        self.save()

    def _note_call(self, event: str, call: Call, in_turn: bool) -> None:
        use = agent_clis.get(self._session.cli).classify(call.tool_name, call.tool_input)
        state: wire.State | None = "tool_use" if in_turn else None
        self._machine.note(event, state, call.tool_name, call=use.key[:CALL_ID_CHARS])
        self.save()

    # Requests

    def standing_reply(self, call: Call) -> Reply | None:
        return permissions.standing_reply(self._running, call)

    def input_needed(self, call: Call) -> wire.Permission:
        request = approvals.open_request(self._machine, "agent", call.tool_name, call.tool_input)
        self.save()
        return request

    def input_withdrawn(self, request: wire.Permission) -> None:
        if request in self._session.requests:
            approvals.withdraw(self._machine, request)
            self.save()

    # Work beside the turn

    def compaction_began(self, trigger: str) -> None:
        self._machine.note("PreCompact", "compacting", trigger=trigger)
        self.save()

    def compaction_ended(self) -> None:
        self._machine.note("PostCompact", "thinking" if self._session.current else "idle")
        self.save()

    def compaction_abandoned(self) -> None:
        self._machine.note("Ready", "idle")
        self.save()

    def subagent_ended(self) -> None:
        self._machine.note("SubagentStop")
        self.save()

    def notified(self, kind: str, is_idle_reminder: bool) -> None:
        if is_idle_reminder:
            self._machine.reported_idle()
        self._machine.note("Notification", type=kind)
        self.save()

    # Ending

    def context_ended(self, reason: str, cause: wire.Cause | None) -> None:
        self._running.lifetime.expect(cause)
        self._machine.note("SessionEnd", reason=reason)
        self.save()

    def login_refused(self) -> None:
        self._running.lifetime.decide("auth_failed", "the model's API refused its login")
        self._running.conversation.process.terminate()

    def control_lost(self, why: str) -> None:
        self._running.kill("crashed", why)

    def exited(self) -> None:
        deaths.end(self._registry, self._running)
