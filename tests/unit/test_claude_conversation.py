"""What a conversation with Claude Code makes of its hooks. The test plays Claude's part."""

import asyncio
import json
import os
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from pomelo.agents.claude import keys, startup
from pomelo.agents.claude.conversation import ClaudeConversation
from pomelo.agents.claude.files import ConfigFolder
from pomelo.agents.claude.program import Program
from pomelo.agents.conversation import Extras, Reply
from pomelo.core.errors import TimedOut
from pomelo.workers.host import delivery
from tests.clocks import run_steadily
from tests.unit.hosting import Hosted

BASH = {"tool_name": "Bash", "tool_input": {"command": "ls", "description": "List"}}


class Claude(Hosted):
    """A session whose terminal only notes the keys, and whose hooks the test fires."""

    def __init__(self, folder, fifo):
        super().__init__(folder)
        running = self.running
        self.pressed = []
        self.transcript = folder / "transcript.jsonl"
        terminal = SimpleNamespace(pid=1, text=lambda: "", write=self.press)
        spec = SimpleNamespace(
            workspace=running.workspace, extras=Extras(), env=running.env, folder=folder, run_folder=folder
        )
        program = Program(spec, running, self.events, terminal, ConfigFolder(running.env), 0, 2000)
        self.conversation = self.open(ClaudeConversation(program, fifo, [], None))
        running.note_tools_listed()

    def press(self, pressed):
        self.pressed.append(pressed)
        self.running.waiter.notify()

    async def until(self, condition):
        assert await self.running.waiter.until(condition, 10, poll=0.01)

    async def type(self, text):
        """Begin a delivery, and return it with its task once Enter has been pressed."""
        reserved = self.reserve(text)
        task = asyncio.create_task(delivery.deliver(self.running, reserved))
        await self.until(lambda: reserved.prompt.is_entered)
        return reserved, task

    async def hook(self, event, prompt_id="first", **fields):
        body = {"hook_event_name": event, "prompt_id": prompt_id, "transcript_path": str(self.transcript), **fields}
        reply = await self.conversation.hooks.answer(json.dumps(body).encode(), asyncio.Future)
        return json.loads(reply.body)

    async def begin_turn(self):
        _, task = await self.type("hello")
        assert await self.hook("UserPromptSubmit", prompt="hello") == {}
        await task
        return self.running.machine.turn

    def write(self, *entries):
        self.transcript.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


@asynccontextmanager
async def started(folder):
    fifo, writer = os.pipe()
    claude = Claude(folder, fifo)
    try:
        yield claude
    finally:
        claude.conversation.close()
        os.close(writer)


@pytest.fixture
def play(tmp_path):
    """Run a coroutine function with a `Claude`."""

    async def run(script):
        async with started(tmp_path) as claude:
            await script(claude)

    return lambda script: run_steadily(run(script))


def test_a_prompt_is_pasted_once_and_blocked_if_claude_takes_it_twice(play):
    async def script(claude):
        await claude.begin_turn()
        again = await claude.hook("UserPromptSubmit", prompt="hello")
        assert again["decision"] == "block" and "already running" in again["reason"]
        assert b"".join(claude.pressed).count(b"hello") == 1
        assert claude.session.turn == 1

    play(script)


def test_a_prompt_that_is_not_the_one_sent_is_blocked(play):
    async def script(claude):
        reserved, task = await claude.type("hello")
        answer = await claude.hook("UserPromptSubmit", prompt="left over hello")
        assert answer["decision"] == "block"
        assert (claude.session.turn, reserved.send.status) == (0, "typing")
        assert claude.conversation.abandon(reserved.prompt) == "Claude Code changed its text"
        task.cancel()

    play(script)


def test_a_turn_that_nobody_sent_is_not_taken_for_the_send(play):
    async def script(claude):
        reserved, task = await claude.type("hello")
        assert await claude.hook("UserPromptSubmit", prompt="<task-notification>done") == {}
        await task
        assert claude.running.machine.turn.origin == "agent"
        assert (reserved.send.status, reserved.send.untyped) == ("failed", True)

    play(script)


def test_a_withdrawn_prompt_is_blocked_each_time_that_claude_takes_it_late(play):
    async def script(claude):
        reserved, task = await claude.type("hello")
        claude.running.withdraw(reserved, TimedOut("late"))
        await task
        assert (reserved.send.error.error, reserved.send.untyped) == ("timeout", True)
        for reason in ("withdrawn", "reported as not submitted"):
            assert reason in (await claude.hook("UserPromptSubmit", prompt="hello"))["reason"]
        assert claude.session.turn == 0

    play(script)


def test_a_turn_ends_only_once_the_reply_that_stop_names_is_on_disk(play):
    async def script(claude):
        turn = await claude.begin_turn()
        await claude.hook("Stop", last_assistant_message="done")
        await asyncio.sleep(0)
        assert turn.stop_reason == "running"
        claude.write(
            {"type": "user", "promptId": "first", "promptSource": "typed", "message": {"content": "hello"}},
            {"type": "assistant", "message": {"id": "reply", "content": "done", "stop_reason": "end_turn"}},
        )
        await claude.until(lambda: claude.session.state == "idle")
        assert (turn.stop_reason, turn.text, claude.session.last_event) == ("end_turn", "done", "Stop")

    play(script)


def test_a_subagents_failure_does_not_end_the_turn(play):
    async def script(claude):
        turn = await claude.begin_turn()
        claude.write(
            {"type": "user", "promptId": "first", "promptSource": "typed", "message": {"content": "hello"}},
            {"type": "system", "subtype": "turn_duration"},
        )
        await claude.hook("StopFailure", agent_id="subagent")
        await asyncio.sleep(0)
        assert turn.stop_reason == "running"
        await claude.hook("StopFailure", error="rate_limit")
        await asyncio.sleep(0)
        assert (turn.stop_reason, turn.error.code) == ("error", "rate_limit")

    play(script)


def test_a_held_hook_carries_the_answer(play):
    async def script(claude):
        await claude.begin_turn()
        asking = asyncio.create_task(claude.hook("PermissionRequest", **BASH))
        await claude.until(lambda: claude.session.requests)
        claude.conversation.answer(claude.session.requests[0], Reply(allow=False, reason="not now"))
        assert (await asking)["hookSpecificOutput"]["decision"] == {"behavior": "deny", "message": "not now"}

    play(script)


def test_a_request_closes_when_its_own_call_has_run(play):
    async def script(claude):
        await claude.begin_turn()
        asking = asyncio.create_task(claude.hook("PermissionRequest", **BASH))
        await claude.until(lambda: claude.session.requests)
        await claude.hook("PostToolUse", tool_name="Bash", tool_input={"command": "pwd"})
        await claude.hook("PostToolUse", agent_id="subagent", **BASH)
        assert claude.session.state == "awaiting_input"
        await claude.hook("PostToolUse", tool_name="Bash", tool_input={"command": "ls", "description": "Reworded"})
        assert await asking == {}
        assert (claude.session.state, claude.session.requests) == ("tool_use", [])

    play(script)


def test_a_tool_call_of_a_session_that_is_being_ended_is_refused(play):
    async def script(claude):
        claude.running.lifetime.decide("killed", None)
        body = json.dumps({"hook_event_name": "PreToolUse", **BASH}).encode()
        assert await claude.conversation.hooks.answer(body, asyncio.Future) is None

    play(script)


@pytest.mark.parametrize(
    ("screen", "advice"),
    [
        ("Select  login\nmethod", "not logged in"),
        ("Settings Error\n❯ Fix with Claude", "cannot read its settings"),
        ('Settings Warning ├ Invalid permission rule "Bash(" was skipped: Unclosed. └', '"Bash(" (Unclosed)'),
    ],
)
def test_a_start_up_dialog_gets_its_advice(screen, advice):
    assert advice in startup.advice_for(screen)
    assert not startup.asks_for_trust(screen)


@pytest.mark.parametrize(
    ("pressed", "may_cancel"), [(b"\x1b", True), (b"\x03", True), (b"\x1b[27u", True), (keys.UP, False), (b"c", False)]
)
def test_only_escape_and_ctrl_c_may_cancel_a_turn(pressed, may_cancel):
    assert keys.may_cancel(pressed) is may_cancel
