"""Other ways to drive the same Claude Code against the same scripted model."""

import asyncio
import json
import os
import subprocess
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pexpect

from pomelo.agents.claude.files import ConfigFolder


def spin(condition):
    while not condition():
        time.sleep(0.001)


class PrintMode:
    """`claude -p --resume`: a new process for each turn."""

    def __init__(self, project):
        self.project, self.id = project, str(uuid.uuid4())
        self.ask("--session-id")

    def ask(self, flag="--resume"):
        env = self.project.sandbox.env
        command = [env["POM_CLAUDE"], "-p", flag, self.id, "--output-format", "json", "::say hi"]
        done = subprocess.run(command, cwd=self.project.path, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        return json.loads(done.stdout)["result"]


class BarePty:
    """The interactive Claude Code: paste, and wait until the reply is in the transcript.

    Its one hook, Stop, goes to a do-nothing server, because Claude then writes the transcript sooner.
    """

    def __init__(self, project):
        env, self.id = {**project.sandbox.env, "TERM": "xterm-256color"}, str(uuid.uuid4())
        arguments = ["--session-id", self.id, "--permission-mode", "manual"]
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), DoNothing)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        hook = {"type": "http", "url": f"http://127.0.0.1:{self.server.server_port}/"}
        arguments += ["--settings", json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}})]
        self.config, self.offset = ConfigFolder(env), 0
        self.child = pexpect.spawn(env["POM_CLAUDE"], arguments, cwd=project.path, env=env, dimensions=(48, 160))
        self.child.ptyproc.delayafterclose = 0
        threading.Thread(target=self._drain, daemon=True).start()
        spin(self.is_idle)

    def is_idle(self):
        return self.config.status(self.child.pid).get("status") == "idle"

    def _drain(self):
        with suppress(OSError):
            while os.read(self.child.child_fd, 65536):
                pass

    def ask(self):
        mark = uuid.uuid4().hex
        os.write(self.child.child_fd, f"\x1b[200~::say {mark}\x1b[201~\r".encode())
        spin(lambda: self.config.transcript(self.id))
        with self.config.transcript(self.id).open("rb") as file:
            file.seek(self.offset)
            seen = bytearray()
            spin(lambda: seen.extend(file.read()) or f'"text":"{mark}"'.encode() in seen)
            self.offset = file.tell()
        return seen.decode(errors="replace")

    @staticmethod
    def has_reply(transcript):
        return '"role":"assistant"' in transcript

    def close(self):
        self.child.terminate(force=True)
        self.server.shutdown()


class AgentSdk:
    """One process for many turns, over pipes. It has no terminal for a person to take over."""

    def __init__(self, project):
        from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

        self.runner = asyncio.Runner()
        options = ClaudeAgentOptions(
            cwd=project.path,
            cli_path=project.sandbox.env["POM_CLAUDE"],
            system_prompt={"type": "preset", "preset": "claude_code"},
        )
        self.client = ClaudeSDKClient(options)
        self.runner.run(self.client.connect())

    def ask(self):
        async def turn():
            await self.client.query("::say hi")
            return [message async for message in self.client.receive_response()][-1].result

        return self.runner.run(turn())

    def close(self):
        self.runner.run(self.client.disconnect())
        self.runner.close()


class DoNothing(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), DoNothing)
    print(f"http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
