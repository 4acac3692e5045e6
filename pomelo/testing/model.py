"""A loopback stand-in for the Anthropic Messages API, so the real Claude Code runs offline."""

import json
import re
import threading
import time
import uuid
from collections import Counter, deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pomelo.testing import failures, script, streaming
from pomelo.testing.failures import Failure
from pomelo.testing.script import Block, Reply

USAGE = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 7}


@dataclass
class ModelRequest:
    """One request for a step of a turn."""

    prompt: str
    calls: int
    tools: list[str]


class ScriptedModel(ThreadingHTTPServer):
    """Plays the `::` steps of each prompt, or of the script that `on` gave for it. Serves until `close`."""

    request_queue_size = 256

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[ModelRequest] = []
        self.bodies: deque[str] = deque(maxlen=20)  # the latest requests, whole
        self.failing: int | Failure | None = None  # while set, every request gets this HTTP status or failure
        self.usage = dict(USAGE)  # of each message, unless its script says otherwise
        self._failed: Counter[tuple[str, int]] = Counter()  # requests that have failed, by prompt and step
        self.rules: list[tuple[re.Pattern[str], str]] = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def on(self, pattern: str, *steps: str) -> None:
        """Answers prompts that match the regular expression with these steps. The newest rule wins."""
        self.rules.insert(0, (re.compile(pattern), "\n".join(steps)))

    def reset(self) -> None:
        self.requests, self.rules, self.failing = [], [], None
        self.usage = dict(USAGE)
        self.bodies.clear()
        self._failed.clear()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, body: str, request: Block) -> Failure | Reply:
        tools = [tool["name"] for tool in request.get("tools", []) if tool["name"] != "DeferredToolPlaceholder"]
        if not tools:  # a side job, such as naming the conversation
            return script.next_step("", 0)
        prompt, calls = script.current_turn(request["messages"])
        self.requests.append(ModelRequest(prompt, calls, tools))
        self.bodies.append(body)
        steps = next((steps for pattern, steps in self.rules if pattern.search(prompt)), prompt)
        failing = self.failing
        if isinstance(failing, int):
            return failures.with_status(failing)
        if failing:
            return failing
        step = script.next_step(steps, calls, self._failed[prompt, calls])
        if isinstance(step, Failure):
            self._failed[prompt, calls] += 1
        return step


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ScriptedModel

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # an interrupted turn hangs up
            self.close_connection = True

    def do_GET(self) -> None:
        self.reply(200, "{}")

    def do_HEAD(self) -> None:
        self.reply(200, "")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        if not self.path.split("?")[0].endswith("/v1/messages"):
            return self.reply(200, '{"input_tokens": 100}')
        request = json.loads(body)
        step = self.server.answer(body, request)
        if isinstance(step, Failure):
            return self.fail(request, step)
        message = self.message(request, step)
        if not request.get("stream"):
            return self.reply(200, json.dumps(message))
        self.begin_stream()
        for event in streaming.events(message):
            self.send_event(event)
            if step.pace_s and event["type"] == "content_block_delta":
                time.sleep(step.pace_s)
        self.send_chunk(b"")

    def message(self, request: Block, step: Reply) -> Block:
        usual_stop = "tool_use" if step.blocks[-1]["type"] == "tool_use" else "end_turn"
        return {
            "id": f"msg_{uuid.uuid4().hex[:20]}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": step.blocks,
            "stop_reason": step.stop_reason or usual_stop,
            "stop_sequence": None,
            "usage": {**self.server.usage, **step.usage},
        }

    def fail(self, request: Block, failure: Failure) -> None:
        request_id = f"req_{uuid.uuid4().hex[:24]}"
        text = failure.text(request_id)
        if failure.at == "start" or not request.get("stream"):
            headers = {"request-id": request_id, **failure.headers}
            if failure.body is not None:
                headers["content-type"] = "text/html"
            return self.reply(failure.status, text, headers)
        self.begin_stream()
        self.send_event(next(streaming.events(self.message(request, Reply([{"type": "text", "text": ""}])))))
        if failure.at == "drop":
            self.close_connection = True
            return
        self.send_event(json.loads(text))
        self.send_chunk(b"")

    def reply(self, status: int, text: str, headers: dict[str, str] | None = None) -> None:
        body = text.encode()
        self.send_head(
            status, {"content-type": "application/json", "content-length": str(len(body)), **(headers or {})}
        )
        self.wfile.write(body)

    def begin_stream(self) -> None:
        self.send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})

    def send_head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def send_event(self, event: Block) -> None:
        self.send_chunk(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def send_chunk(self, data: bytes) -> None:
        """An empty chunk ends the response."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, format: str, *args: Any) -> None:
        pass
