"""A judge on loopback that speaks OpenAI's and Anthropic's APIs and answers from a list."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "judge-key-0123456789"


def verdict(passed, reasoning="because", confidence=0.9):
    return json.dumps({"passed": passed, "confidence": confidence, "reasoning": reasoning})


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
        answers = self.server.answers
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if callable(answer):
            answer = answer(json.loads(body["messages"][-1]["content"]))
        if isinstance(answer, int):
            self.send(answer, {"error": {"message": f"refused {headers.get('authorization')}"}})
        elif isinstance(answer, dict):
            self.send(200, answer)
        elif self.path.endswith("/messages"):
            self.send(200, {"type": "message", "content": [{"type": "text", "text": answer}]})
        else:
            self.send(200, {"choices": [{"index": 0, "message": {"role": "assistant", "content": answer}}]})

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
