"""A stand-in for Claude Code that takes a few MiB, for tests of scale. Behaviour is tested on the real one.

It speaks what the host listens to: hooks, the status file, the transcript and one listing of the MCP tools. It plays
each prompt's `::` steps itself, and its one tool is Bash.
"""

import http.client
import json
import os
import re
import shlex
import subprocess
import sys
import time
import tty
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pomelo.testing import script

MODEL = "stand-in"
USAGE = {"input_tokens": 100, "output_tokens": 10}
ENTER = b"\r"
CTRL_G = b"\x07"  # opens the input box in the editor
_KEY = re.compile(rb"\x1b\[200~(.*?)\x1b\[201~|[\r\x07]", re.DOTALL)


def install(path: Path, claude: str) -> str:
    """Writes a program for POM_CLAUDE: the stand-in for a session whose model is `MODEL`, and else `claude`."""
    code = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); import {__name__} as s; s.main()"
    own = shlex.join([sys.executable, "-IS", "-c", code])
    path.write_text(
        f'#!/bin/sh\ncase "$*" in *"--model {MODEL}"*) exec {own} "$@";; esac\nexec {shlex.quote(claude)} "$@"\n'
    )
    path.chmod(0o755)
    return str(path)


class StandIn:
    def __init__(self, options: dict[str, str]) -> None:
        self.session_id = options.get("--session-id") or options["--resume"]
        self.hooks = json.loads(Path(options["--settings"]).read_text())["hooks"]
        self.server = json.loads(Path(options["--mcp-config"]).read_text())["mcpServers"]["pom"]
        self.folder = Path.home() / ".claude"
        self.started_ms = time.time() * 1000
        self.prompt_id = ""
        name = f"{self.session_id}.jsonl"
        self.transcript = next(self.folder.glob(f"projects/*/{name}"), self.folder / "projects" / MODEL / name)
        for folder in (self.transcript.parent, self.folder / "sessions"):
            folder.mkdir(parents=True, exist_ok=True)

    def run(self) -> None:
        tty.setraw(0)
        announced = json.dumps(self._about("SessionStart", source="startup")) + "\n"
        subprocess.run(self.hooks["SessionStart"][0]["hooks"][0]["command"], shell=True, input=announced.encode())
        while _post(self.server, {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}) is None:
            time.sleep(0.2)
        self._status("idle")
        box = ""
        for key in _keys():
            if key[0] == CTRL_G:
                box = self._edit()
            elif key[0] != ENTER:
                box += key[1].decode()
            elif box.strip():
                self._turn(box.rstrip())
                box = ""

    def _edit(self) -> str:
        draft = self.folder / f"draft-{os.getpid()}"
        subprocess.run([os.environ["VISUAL"], draft], check=True)
        os.write(1, b"\x1b[?2004h")
        text = draft.read_text()
        draft.unlink()
        return text

    def _turn(self, prompt: str) -> None:
        self.prompt_id = str(uuid.uuid4())
        if self._hook("UserPromptSubmit", prompt=prompt) != {}:
            return
        self._status("busy")
        self._log("user", {"content": prompt}, promptSource="typed")
        for calls in range(sys.maxsize):
            step = script.next_step(prompt, calls)
            assert isinstance(step, script.Reply), "the stand-in has no API to fail"
            blocks = step.blocks
            call = blocks[-1] if blocks[-1]["type"] == "tool_use" else None
            stop = "tool_use" if call else "end_turn"
            usage = {**USAGE, **step.usage}
            self._log("assistant", {"id": uuid.uuid4().hex, "content": blocks, "stop_reason": stop, "usage": usage})
            if not call:
                reply = blocks[-1]["text"]
                break
            self._log("user", {"content": [{"type": "tool_result", "tool_use_id": call["id"], **self._bash(call)}]})
            self._hook("PostToolBatch")
        self._log("system", {}, subtype="turn_duration")
        self._hook("Stop", last_assistant_message=reply)
        self._status("idle")

    def _bash(self, call: script.Block) -> dict[str, Any]:
        named = {"tool_name": call["name"], "tool_input": call["input"], "tool_use_id": call["id"]}
        answer = self._hook("PreToolUse", **named)
        if answer is None or answer.get("hookSpecificOutput", {}).get("permissionDecision", "allow") != "allow":
            return {"content": "denied", "is_error": True}
        done = subprocess.run(call["input"]["command"], shell=True, stdin=subprocess.DEVNULL, capture_output=True)
        self._hook("PostToolUse", **named)
        return {"content": (done.stdout + done.stderr).decode(errors="replace"), "is_error": bool(done.returncode)}

    def _about(self, event: str, **fields: Any) -> dict[str, Any]:
        own = {"session_id": self.session_id, "transcript_path": str(self.transcript), "prompt_id": self.prompt_id}
        return {"hook_event_name": event, **own, **fields}

    def _hook(self, event: str, **fields: Any) -> Any:
        return _post(self.hooks[event][0]["hooks"][0], self._about(event, **fields))

    def _log(self, kind: str, message: dict[str, Any], **fields: Any) -> None:
        with self.transcript.open("a") as file:
            file.write(json.dumps({"type": kind, "promptId": self.prompt_id, "message": message, **fields}) + "\n")

    def _status(self, status: str) -> None:
        draft = self.folder / "sessions" / f"{os.getpid()}.new"
        draft.write_text(json.dumps({"status": status, "startedAt": self.started_ms, "version": "99.0.0"}))
        draft.replace(draft.with_suffix(".json"))


def _keys() -> Iterator[re.Match[bytes]]:
    """Yield each whole paste, Enter and Ctrl-G that arrives on the terminal."""
    unread = b""
    while True:
        is_in_paste = unread.count(b"\x1b[200~") != unread.count(b"\x1b[201~")
        key = _KEY.search(unread)
        if key and not is_in_paste:
            unread = unread[key.end() :]
            yield key
            continue
        more = os.read(0, 65536)
        if not more:
            return
        unread += more


def _post(to: dict[str, Any], body: dict[str, Any]) -> Any:
    """Post to a hook or an MCP server, and return its JSON answer, or None unless the status is 200."""
    url = urlsplit(to["url"])
    connection = http.client.HTTPConnection(url.netloc)
    kinds = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    try:
        connection.request("POST", url.path, json.dumps(body), {**kinds, **to["headers"]})
        response = connection.getresponse()
        return json.loads(response.read()) if response.status == 200 else None
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def main() -> None:
    StandIn(dict(zip(sys.argv[1:], sys.argv[2:], strict=False))).run()
