"""A judge on loopback that speaks OpenAI's and Anthropic's APIs and answers from a list."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "judge-key-0123456789"
RETIRED = ("gpt-4o-mini", "gpt-5-mini", "claude-3-haiku-20240307")
WITHOUT_SCHEMAS = ("gpt-4-turbo", "claude-sonnet-4-0")
THINKING_TOKENS = 8000  # what the model spends before it answers


@dataclass
class Raw:
    """An answer as it goes over the wire. With `cut`, the connection ends before the body does."""

    status: int
    body: str
    headers: dict = field(default_factory=dict)
    cut: bool = False


def verdict(passed, reasoning="because", confidence=0.9, **more):
    return json.dumps({"passed": passed, "confidence": confidence, "explanation": reasoning, **more})


def completion(text, finish_reason="stop", refusal=None):
    reply = {"role": "assistant", "content": text, "refusal": refusal}
    choice = {"index": 0, "message": reply, "finish_reason": finish_reason}
    return {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}


def chunks(text, finish_reason="stop", part="content"):
    """`completion` as the events of a stream. With no `finish_reason` it breaks off."""
    deltas = [{"role": "assistant"}, {"reasoning_content": verdict(False)}, *({part: piece} for piece in pieces(text))]
    choices = [[{"index": 0, "delta": delta, "finish_reason": None}] for delta in deltas]
    if finish_reason:
        choices += [[{"index": 0, "delta": {}, "finish_reason": finish_reason}], []]
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return [{**head, "choices": each} for each in choices]


def events(text, stop_reason="end_turn"):
    """`message` as the events of a stream. With no `stop_reason` it breaks off."""
    found = [
        {"type": "message_start", "message": message("", None)},
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "thinking", "thinking": "", "signature": ""},
        },
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": verdict(False)}},
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
    ]
    for piece in pieces(text):
        found.append({"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": piece}})
    if stop_reason:
        found.append({"type": "content_block_stop", "index": 1})
        found.append({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 9}})
        found.append({"type": "message_stop"})
    return found


def pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def stream(items):
    """Anthropic names each event, and OpenAI ends with `[DONE]`."""
    lines = [": keep-alive\n\n"]
    for item in items:
        name = f"event: {item['type']}\n" if "type" in item else ""
        lines.append(f"{name}data: {json.dumps(item)}\n\n")
    if items[-1].get("choices") == []:
        lines.append("data: [DONE]\n\n")
    return Raw(200, "".join(lines), {"content-type": "text/event-stream; charset=utf-8"})


def message(text, stop_reason="end_turn", **more):
    content = [{"type": "thinking", "thinking": "", "signature": "s"}, {"type": "text", "text": text}] if text else []
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}
    return {
        **head,
        "content": content,
        "stop_reason": stop_reason,
        "usage": {"input_tokens": 9, "output_tokens": 9},
        **more,
    }


def schema_of(body):
    """The schema that a request asks the reply to follow, in either vendor's place for it."""
    shape = body.get("output_config", {}).get("format") or body.get("response_format", {}).get("json_schema")
    return shape and shape["schema"]


def is_strict(schema):
    """Whether both vendors take the schema: all fields required, no others, and no bounds on a value."""
    closed = schema["additionalProperties"] is False and set(schema["required"]) == set(schema["properties"])
    return closed and not any({"minimum", "maximum", "maxLength"} & set(each) for each in schema["properties"].values())


def objection(anthropic, body, headers):
    """The status and body with which the vendors' current models turn this request down, if they do."""
    if body["model"] in RETIRED:
        return 404, {"error": {"message": f"the model {body['model']} is retired"}}
    roles = [turn["role"] for turn in body["messages"]]
    wrong = [name for name in ("temperature", "top_p", "top_k") if name in body]
    wrong += ["max_tokens"] * (("max_tokens" in body) != anthropic)
    if anthropic:
        wrong += ["response_format"] * ("response_format" in body)
        wrong += ["messages"] * (roles[0] == "system" or roles[-1] != "user")
        wrong += ["anthropic-version"] * ("anthropic-version" not in headers)
    else:
        wrong += ["output_config"] * ("output_config" in body)
    if schema_of(body) and (body["model"] in WITHOUT_SCHEMAS or not is_strict(schema_of(body))):
        wrong.append("schema")
    if wrong:
        return 400, {"error": {"type": "invalid_request_error", "message": f"invalid: {wrong}"}}
    if anthropic and "reasoning" in body.get("system", ""):
        return 200, message("", "refusal", stop_details={"type": "refusal", "category": "reasoning_extraction"})
    if anthropic and body["max_tokens"] < THINKING_TOKENS:
        return 200, message("", "max_tokens")
    return None


class LoopbackJudge(ThreadingHTTPServer):
    """`answers` are texts, HTTP statuses, bodies, `Raw` answers or functions of the question. The last repeats."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.reset()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {
            "POME_LLM_BASE_URL": f"{self.url}/v1",
            "POME_LLM_API_KEY": KEY,
            "POME_LLM_MODEL": "default",
        }
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    def reset(self):
        self.answers = [verdict(True)]
        self.requests = []

    @property
    def questions(self):
        return [json.loads(request["body"]["messages"][-1]["content"]) for request in self.requests]

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append({"path": self.path, "headers": headers, "body": body, "time": time.monotonic()})
        anthropic = self.path.endswith("/messages")
        if refused := objection(anthropic, body, headers):
            return self.send(*refused)
        answers = self.server.answers
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if callable(answer):
            answer = answer(json.loads(body["messages"][-1]["content"]))
        if isinstance(answer, Raw):
            self.send_raw(answer)
        elif isinstance(answer, int):
            self.send(answer, {"error": {"message": f"refused {headers.get('authorization')}"}})
        elif isinstance(answer, dict):
            self.send(200, answer)
        else:
            self.send(200, message(answer) if anthropic else completion(answer))

    def send(self, status, body):
        self.send_raw(Raw(status, json.dumps(body), {"retry-after-ms": "1"}))

    def send_raw(self, answer):
        data = answer.body.encode()
        self.send_response(answer.status)
        for name, value in {"content-type": "application/json", **answer.headers}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(data) + answer.cut))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
