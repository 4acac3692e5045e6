"""A judge on loopback that speaks OpenAI's and Anthropic's APIs and answers from a list."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "judge-key-0123456789"
RETIRED = ("gpt-4o-mini", "gpt-5-mini", "claude-3-haiku-20240307")
THINKING_TOKENS = 8000  # what the model spends before it answers


def verdict(passed, reasoning="because", confidence=0.9):
    return json.dumps({"passed": passed, "confidence": confidence, "explanation": reasoning})


def completion(text, finish_reason="stop", refusal=None):
    reply = {"role": "assistant", "content": text, "refusal": refusal}
    return {"choices": [{"index": 0, "message": reply, "finish_reason": finish_reason}]}


def message(text, stop_reason="end_turn", **more):
    content = [{"type": "thinking", "thinking": "", "signature": "s"}, {"type": "text", "text": text}] if text else []
    return {"type": "message", "content": content, "stop_reason": stop_reason, **more}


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
    if wrong:
        return 400, {"error": {"type": "invalid_request_error", "message": f"invalid: {wrong}"}}
    if anthropic and "reasoning" in body.get("system", ""):
        return 200, message("", "refusal", stop_details={"type": "refusal", "category": "reasoning_extraction"})
    if anthropic and body["max_tokens"] < THINKING_TOKENS:
        return 200, message("", "max_tokens")
    return None


class LoopbackJudge(ThreadingHTTPServer):
    """`answers` are texts, HTTP statuses, raw bodies or functions of the question. The last repeats."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answers = [verdict(True)]
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {
            "POME_LLM_BASE_URL": f"{self.url}/v1",
            "POME_LLM_API_KEY": KEY,
            "POME_LLM_MODEL": "default",
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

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
        self.server.requests.append({"path": self.path, "headers": headers, "body": body})
        anthropic = self.path.endswith("/messages")
        if refused := objection(anthropic, body, headers):
            return self.send(*refused)
        answers = self.server.answers
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if callable(answer):
            answer = answer(json.loads(body["messages"][-1]["content"]))
        if isinstance(answer, int):
            self.send(answer, {"error": {"message": f"refused {headers.get('authorization')}"}})
        elif isinstance(answer, dict):
            self.send(200, answer)
        else:
            self.send(200, message(answer) if anthropic else completion(answer))

    def send(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
