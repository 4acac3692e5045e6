"""A loopback stand-in for the Anthropic Messages API, so the real Claude Code runs offline."""

import json
import re
import threading
import uuid
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pomelo.testing import script
from pomelo.testing.script import Block

USAGE = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 7}
ERRORS = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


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
        self.failing: int | None = None  # while set, every request gets this HTTP status
        self.rules: list[tuple[re.Pattern[str], str]] = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def on(self, pattern: str, *steps: str) -> None:
        """Answers prompts that match the regular expression with these steps. The newest rule wins."""
        self.rules.insert(0, (re.compile(pattern), "\n".join(steps)))

    def reset(self) -> None:
        self.requests, self.rules, self.failing = [], [], None
        self.bodies.clear()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, body: str, request: Block) -> int | list[Block]:
        tools = [tool["name"] for tool in request.get("tools", []) if tool["name"] != "DeferredToolPlaceholder"]
        if not tools:  # a side job, such as naming the conversation
            return script.next_step("", 0)
        prompt, calls = script.current_turn(request["messages"])
        self.requests.append(ModelRequest(prompt, calls, tools))
        self.bodies.append(body)
        steps = next((steps for pattern, steps in self.rules if pattern.search(prompt)), prompt)
        return self.failing or script.next_step(steps, calls)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ScriptedModel

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # an interrupted turn hangs up
            self.close_connection = True

    def reply(self, status: int, text: str, content_type: str = "application/json") -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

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
        if isinstance(step, int):
            error = {"type": ERRORS.get(step, "api_error"), "message": f"scripted {step}"}
            return self.reply(step, json.dumps({"type": "error", "error": error}))
        message = {
            "id": f"msg_{uuid.uuid4().hex[:20]}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": step,
            "stop_reason": "tool_use" if step[-1]["type"] == "tool_use" else "end_turn",
            "stop_sequence": None,
            "usage": USAGE,
        }
        if request.get("stream"):
            return self.reply(200, _stream(message), "text/event-stream")
        return self.reply(200, json.dumps(message))

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _stream(message: Block) -> str:
    opening: Block = {**message, "content": [], "stop_reason": None, "usage": {**USAGE, "output_tokens": 1}}
    events = [
        {"type": "message_start", "message": opening},
        *(event for index, block in enumerate(message["content"]) for event in _block_events(index, block)),
        {
            "type": "message_delta",
            "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None},
            "usage": {"output_tokens": USAGE["output_tokens"]},
        },
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _block_events(index: int, block: Block) -> list[Block]:
    empty: Block
    if block["type"] == "text":
        empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    return [
        {"type": "content_block_start", "index": index, "content_block": {**block, **empty}},
        {"type": "content_block_delta", "index": index, "delta": delta},
        {"type": "content_block_stop", "index": index},
    ]
