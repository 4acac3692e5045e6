"""What each of Claude Code's hooks means for its session, and how it is answered."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from pomelo.agents.claude import elicitation, guard, hooks, rules, setup_loading, tools
from pomelo.agents.claude.held_hooks import HeldHooks
from pomelo.agents.claude.hooks import Hook
from pomelo.agents.claude.instructions import GivenInstructions, Instruction
from pomelo.agents.claude.open_dialogs import OpenDialogs
from pomelo.agents.claude.program import Program
from pomelo.agents.claude.startup import Startup
from pomelo.agents.claude.turns import Turns
from pomelo.agents.claude.typist import Typist
from pomelo.agents.conversation import Call, HookReply, HungUp
from pomelo.core import wire

Answer = dict[str, Any]  # an empty one raises no objection
_WAIT_FOR_A_PERSON = ("PermissionRequest", "Elicitation")
_TAKE_INSTRUCTIONS = ("UserPromptSubmit", "PostToolUse", "PostToolBatch")
_NAME_THE_TRANSCRIPT = ("UserPromptSubmit", "PreToolUse", "Stop")  # after a resume, SessionStart can name a wrong file
_EXIT_CAUSES: dict[str, wire.Cause] = {"prompt_input_exit": "user_exited", "logout": "auth_failed"}


@dataclass(frozen=True)
class HookHandler:
    """Passes each hook to the part of the conversation that it concerns.

    It has no state of its own.
    """

    program: Program
    startup: Startup
    turns: Turns
    typist: Typist
    held: HeldHooks
    dialogs: OpenDialogs
    instructions: GivenInstructions
    deny_rules: list[str]  # all that the session was started with

    async def answer(self, body: bytes, hung_up: HungUp) -> HookReply | None:
        """Return the reply to an HTTP hook, or None to block a tool call of a session that must not act."""
        hook = hooks.parse(body)
        if hook.hook_event_name == "PreToolUse" and not await self.program.events.may_act():
            return None
        began = time.perf_counter()
        reply = msgspec.json.encode(await self._answer(hook, hung_up))
        if hook.hook_event_name in _WAIT_FOR_A_PERSON:
            return HookReply(reply, seconds=None)
        return HookReply(reply, seconds=time.perf_counter() - began)

    def on_session_start(self, hook: Hook) -> None:
        """Take SessionStart.

        It also comes after /clear, with a new conversation, and after a compaction.
        """
        program = self.program
        self.instructions.forget()
        self.startup.note_first_hook()
        if hook.source == "compact":
            program.events.context_began(program.session.session_id, hook.source)
            return
        path = program.config.transcript(hook.session_id) or hook.transcript_path
        program.events.transcript_found(str(path))
        if hook.session_id != program.session.session_id:
            self.turns.note_new_transcript()
        program.events.context_began(hook.session_id, hook.source)

    async def _answer(self, hook: Hook, hung_up: HungUp) -> Answer:
        event = hook.hook_event_name
        if event == guard.REWRITTEN:
            return await self._on_rewritten_call(hook)
        if event == "PreToolUse" and self.program.session.ticket and self._is_from_another_folder(hook):
            workspace = self.program.spec.workspace
            return hooks.tool_decision("deny", f"a ticket's subagent must work in {workspace.path}")
        if event in _NAME_THE_TRANSCRIPT and hook.transcript_path and not hook.agent_id:
            self.program.events.transcript_found(hook.transcript_path)

        answer = await self._dispatch(hook, hung_up)
        if event in _TAKE_INSTRUCTIONS and not answer:
            text = await self.instructions.next_text(hook, self._may_read)
            if text:
                return hooks.with_output(answer, event, additionalContext=text)
        return answer

    async def _dispatch(self, hook: Hook, hung_up: HungUp) -> Answer:
        events = self.program.events
        match hook.hook_event_name:
            case "UserPromptSubmit":
                return await self.typist.on_prompt(hook)
            case "Elicitation":
                return await self._on_elicitation(hook, hung_up)
            case "PreCompact":
                self.turns.expect_compaction(hook.transcript_path or "")
                events.compaction_began(hook.trigger)
            case "PostCompact":
                events.compaction_ended()
            case "SessionEnd":
                events.context_ended(hook.reason, _EXIT_CAUSES.get(hook.reason))
            case "Notification":
                kind = hook.notification_type
                events.notified(kind, is_idle_reminder=kind == "idle_prompt")
            case "SubagentStop":
                self._on_subagent_stop(hook)
            case _:
                return await self._dispatch_in_turn(hook, hung_up)
        return {}

    async def _dispatch_in_turn(self, hook: Hook, hung_up: HungUp) -> Answer:
        """Take a hook that only a turn fires, and that may so be the first sign of one."""
        events = self.program.events
        in_turn = await self.turns.follow(hook)
        is_main_agents = in_turn and not hook.agent_id
        match hook.hook_event_name:
            case "PreToolUse":
                return await self._on_tool_call(hook, in_turn)
            case "PermissionRequest":
                return await self._on_permission_request(hook, hung_up)
            case "PostToolUse" | "PostToolUseFailure":
                self.held.release_call(hook)
                self._note_skill(hook)
                events.tool_ended(hook.call, in_turn, failed=hook.hook_event_name == "PostToolUseFailure")
            case "PostToolBatch":
                self.held.release_batch(hook)
                self.turns.catch_up()
                events.batch_ended(is_thinking=is_main_agents)
            case "MessageDisplay":
                events.text_shown(hook.message_id, hook.index, hook.delta, hook.final)
            case "Stop" | "StopFailure":
                if is_main_agents:  # the turn goes on after a subagent or a compaction has failed
                    self.turns.stopped(hook)
        return {}

    def _on_subagent_stop(self, hook: Hook) -> None:
        if hook.agent_type and hook.agent_transcript_path:
            self.turns.expect_subagent_reply(hook.agent_transcript_path)
        self.program.events.subagent_ended()
        if hook.agent_id:
            self.instructions.forget(hook.agent_id)

    # Tool calls

    async def _on_tool_call(self, hook: Hook, in_turn: bool) -> Answer:
        if in_turn and not hook.agent_id:
            self.turns.expect_call(hook.tool_use_id)
        self._note_skill(hook)
        self.program.events.tool_began(hook.call, in_turn)
        answer = await self._decide(self._for_the_policy(hook.tool_name, hook.tool_input))
        kept_input = tools.kept_in_workspace(hook.tool_name, hook.tool_input)
        if kept_input:
            return hooks.with_output(answer, "PreToolUse", updatedInput=kept_input)
        return answer

    async def _decide(self, call: Call) -> Answer:
        decision = await self.program.events.tool_requested(call)
        if decision is None:
            return {}  # `allow` would skip Claude's own prompt
        return hooks.tool_decision(decision.action, decision.reason)

    async def _on_rewritten_call(self, hook: Hook) -> Answer:
        """The policy decides the call as it will run.

        An approval of the original counts for its rewritten form. Neither a relative path nor the answer to a question
        is a rewrite.
        """
        events = self.program.events
        original = self._with_absolute_path(hook, hook.tool_input["original"])
        rewritten = self._with_absolute_path(hook, hook.tool_input["rewritten"])
        if tools.is_same_call(hook.tool_name, original.tool_input, rewritten.tool_input):
            return hooks.tool_decision("allow", "")
        decision = await events.ask_policy(rewritten)
        if decision is None or decision.action == "allow":
            return hooks.tool_decision("allow", "")
        if decision.action == "deny":
            reason = f"a hook rewrote this call, and the policy denies that: {decision.reason}"
            return hooks.tool_decision("deny", reason)
        earlier = await events.ask_policy(original) if original.tool_input is not None else None
        if earlier and earlier.action == "ask":
            return hooks.tool_decision("allow", "")
        return await self._decide(rewritten)

    def _with_absolute_path(self, hook: Hook, tool_input: Any) -> Call:
        spec = self.program.spec
        cwd = hook.cwd or spec.workspace.path
        absolute = tools.with_absolute_path(tool_input, hook.tool_name, cwd, spec.env.get("HOME", ""))
        return self._for_the_policy(hook.tool_name, absolute)

    def _for_the_policy(self, tool_name: str, tool_input: Any) -> Call:
        """A policy knows a project's skill by one name, whichever of its two the model uses."""
        if self.program.project_setup.plugins:
            return Call(tool_name, setup_loading.with_known_name(tool_name, tool_input))
        return Call(tool_name, tool_input)

    def _note_skill(self, hook: Hook) -> None:
        if hook.tool_name == "Skill":
            self.turns.note_possible_skill()

    def _is_from_another_folder(self, hook: Hook) -> bool:
        """Whether a subagent calls from outside the workspace, as from a worktree that a user's hook made for it."""
        if not hook.agent_id or not hook.cwd:
            return False
        workspace = self.program.spec.workspace
        cwd = Path(hook.cwd).resolve()
        folders = [workspace.path, *(checkout.path for checkout in workspace.checkouts)]
        return not any(cwd.is_relative_to(Path(folder).resolve()) for folder in folders)

    async def _may_read(self, instruction: Instruction) -> bool:
        """An import or a link must not hand over a file that the agent could not read itself."""
        spec = self.program.spec
        if rules.bans_reading(self.deny_rules, instruction.path, spec.workspace.path, spec.env.get("HOME", "")):
            return False
        if not instruction.imported:
            return True
        decision = await self.program.events.ask_policy(Call("Read", {"file_path": str(instruction.path)}))
        return decision is None or decision.action == "allow"

    # Requests

    async def _on_permission_request(self, hook: Hook, hung_up: HungUp) -> Answer:
        """Hold the hook until someone answers.

        Its dialog shows meanwhile, so a person can answer there too.
        """
        reply = self.program.events.standing_reply(hook.call)
        if reply is None:
            answer = await self.held.hold(hook.call, hook.agent_id, hung_up)
        elif reply.allow:
            answer = hooks.permission_allowed()
        else:
            answer = hooks.permission_denied(reply.reason)
        if answer:
            self.dialogs.note_hook_answer()
        return answer

    async def _on_elicitation(self, hook: Hook, hung_up: HungUp) -> Answer:
        """An MCP server asks for input.

        Claude shows its form only once the hook has ended, so a person gets that.
        """
        program = self.program
        await program.waiter.until(lambda: program.session.state != "starting", None)
        if program.hosted.declines_requests:
            return elicitation.declined()
        if program.person_drives:
            return {}
        call = Call(wire.ELICITATION, elicitation.request(hook))
        return await self.held.hold(call, hook.agent_id, hung_up)
