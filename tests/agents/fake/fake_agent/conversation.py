"""The fake agent as a `Conversation`. It passes messages between `program.py` and the host."""

import asyncio
import json
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from pomelo.agents.cli import AgentCli
from pomelo.agents.conversation import Call, Conversation, Reply
from pomelo.core import metering, platform, wire
from pomelo.core.background import spawn
from pomelo.runner.command import Command


@dataclass(frozen=True)
class FakeLaunch:
    cli: AgentCli
    command: Command

    def open(self, command, hosted, events):
        return FakeConversation(self.cli, command, hosted, events)


class PipedProcess:
    """A `Process` that reads and writes JSON lines."""

    def __init__(self, command, on_message, on_exit):
        self._child = subprocess.Popen(
            command.command_line(),
            cwd=command.folder,
            env=command.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=platform.adopt_orphans,
        )
        self.pid = self._child.pid
        self._on_message = on_message
        self._on_exit = on_exit
        self._unread = b""
        self._output = self._child.stdout.fileno()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._output, self._on_readable)

    def send(self, kind, **fields):
        if self._child.stdin.closed:
            return
        with suppress(BrokenPipeError):  # its exit is reported once its output ends
            self._child.stdin.write(json.dumps({"kind": kind, **fields}).encode() + b"\n")
            self._child.stdin.flush()

    def exit_status(self):
        return self._child.poll()

    def terminate(self):
        self._child.terminate()

    def close(self):
        self._loop.remove_reader(self._output)
        while self._read():
            pass
        self._child.stdout.close()
        with suppress(BrokenPipeError):
            self._child.stdin.close()

    def _on_readable(self):
        if not self._read():
            self._loop.remove_reader(self._output)
            self._on_exit()

    def _read(self):
        """Pass on the messages that have arrived. Return False at the end of the output."""
        data = os.read(self._output, 65536)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            self._on_message(json.loads(line))
        return bool(data)


class FakeConversation(Conversation):
    """One run of the fake's program. It makes one tool call at a time, which is always the turn's last item."""

    def __init__(self, cli, command, hosted, events):
        self._cli = cli
        self._folder = command.folder
        self._hosted = hosted
        self._events = events
        self._turn = None  # the running one
        self._deciding = None  # the task that decides the turn's latest call
        self._process = PipedProcess(command, self._on_message, events.exited)

    # What the host asks

    @property
    def process(self):
        return self._process

    async def submit(self, prompt):
        if prompt.withdrawal:
            return
        prompt.mark_entered()
        self._turn = self._events.sent_turn_began(prompt_id=None, offset=0)
        self._process.send("prompt", text=prompt.text)

    def abandon(self, prompt):
        return "it was withdrawn"

    async def interrupt(self):
        self._stop_deciding()
        self._process.send("interrupt")

    def answer(self, request, reply):
        self._send_verdict(reply)

    def close(self):
        self._stop_deciding()

    # What the program reports

    def _on_message(self, message):
        handler = getattr(self, f"_on_{message.pop('kind')}")
        handler(**message)

    def _on_ready(self):
        self._events.ready()

    def _on_usage(self, usage, model, model_stop):
        self._turn.model_stop = model_stop
        tokens = {
            "input_tokens": usage["input_tokens"],
            "output_tokens": usage["output_tokens"],
            "cache_read": usage["cache_read_input_tokens"],
            "cache_write": usage["cache_creation_input_tokens"],
        }
        metering.add_to(self._turn, metering.of_request(model, tokens))
        self._events.turn_progressed([])

    def _on_text(self, text):
        self._turn.items.append(wire.Text(text=text))
        self._save_last_item()

    def _on_call(self, id, name, input):
        self._turn.items.append(wire.ToolCall(id=id, name=name, input=input))
        self._save_last_item()
        call = Call(name, input)
        self._events.tool_began(call, in_turn=True)
        self._deciding = spawn(self._decide(call))

    def _on_result(self, output, is_error, denied):
        item = self._turn.items[-1]
        item.result = output
        item.is_error = is_error
        item.denied = denied or None
        self._save_last_item()
        if not denied:
            self._events.tool_ended(Call(item.name, item.input), in_turn=True, failed=is_error)
        self._events.batch_ended(is_thinking=True)

    def _on_failed(self, status, body):
        if status == 401:
            self._events.login_refused()
            return
        self._turn.error = wire.TurnError(code="unknown", message=body, status=status)
        self._on_ended("error")

    def _on_ended(self, stop_reason):
        self._stop_deciding()
        self._turn = None
        self._events.turn_ended(stop_reason)

    def _save_last_item(self):
        self._events.turn_progressed([len(self._turn.items) - 1])
        self._events.save()

    # Deciding a call

    async def _decide(self, call):
        """Send the verdict on a call, or open a request whose answer will be the verdict."""
        reply = await self._reply_without_asking(call)
        if reply:
            self._send_verdict(reply)
        else:
            self._events.input_needed(call)

    async def _reply_without_asking(self, call):
        limits = self._hosted.session.limits
        if not self._cli.has_tool(limits, call.tool_name):
            return Reply(allow=False, reason=f"this session lacks {call.tool_name}")
        decision = await self._events.tool_requested(call)
        if decision and decision.action == "deny":
            return Reply(allow=False, reason=decision.reason)

        use = self._cli.classify(call.tool_name, call.tool_input)
        is_allowed = self._cli.runs_unasked(limits, use, self._folder)
        if decision:  # the policy overrides the session's limits either way
            is_allowed = decision.action == "allow"
        if is_allowed and use.kind != "question":
            return Reply(allow=True)
        if limits.permission_mode == "dontAsk":
            return Reply(allow=False, reason="this session never asks")
        return self._events.standing_reply(call)

    def _send_verdict(self, reply):
        self._process.send("verdict", allow=reply.allow, reason=reply.reason or "denied", answers=reply.answers)

    def _stop_deciding(self):
        if self._deciding:
            self._deciding.cancel()
