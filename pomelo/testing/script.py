"""The scripted model's language. Each line of a prompt that starts with `::` is one step of the reply:

    ::tool Bash {"command": "echo hi"}    call a tool; the next step follows its result
    ::also Read {"file_path": "a.txt"}    a further call in the same message as that ::tool
    ::note looking at it                  text ahead of the next step, in the same message
    ::think is it safe?                   a thinking block there
    ::usage {"input_tokens": 50000}       the usage of each message from here on
    ::pace 0.1                            seconds between the deltas of each message from here on
    ::stop max_tokens                     the stop reason of the next message
    ::sleep 2.5                           stall that many seconds
    ::until /tmp/go                       stall until that file exists, for ten minutes at most
    ::error 401                           answer with that HTTP status, and its real body and headers
    ::error 529 {"times": 2}              the same twice, then go on; other keys are fields of `failures.Failure`
    ::say all done                        end the turn with this text; \\n is a line break

A turn with no `::say` ends with `ok`. When Claude asks for the rest of a `::say` that `::stop max_tokens` cut, the
following steps are played.
"""

import json
import time
import uuid
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from pomelo.testing import failures
from pomelo.testing.failures import Failure

Block = dict[str, Any]
NOT_TYPED = ("<system-reminder>", "Tool loaded.")
ASKS_FOR_THE_REST = "Output token limit hit"
LONGEST_STALL_S = 600


@dataclass
class Reply:
    """One message of the model. `usage` holds only the counts that the script changed."""

    blocks: list[Block] = field(default_factory=list)
    usage: dict[str, int] = field(default_factory=dict)
    stop_reason: str | None = None
    pace_s: float = 0


def current_turn(messages: list[Block]) -> tuple[str, int]:
    """The latest prompt, and how many tool calls and cut replies have answered it so far."""
    played = 0
    for message in reversed(messages):
        blocks = message["content"]
        if isinstance(blocks, str):
            blocks = [_text(blocks)]
        if message["role"] == "assistant":
            played += sum(block["type"] == "tool_use" for block in blocks)
        elif message["role"] == "user":
            texts = [block["text"] for block in blocks if block["type"] == "text"]
            for text in reversed(texts):
                if text.removeprefix("<system-reminder>").lstrip().startswith(ASKS_FOR_THE_REST):
                    played += 1
                elif not text.lstrip().startswith(NOT_TYPED):
                    return text, played
    return "", played


def next_step(script: str, played: int, failed: int = 0) -> Failure | Reply:
    """The answer that follows the first `played` steps, when `failed` requests for it have already failed."""
    steps = (line.strip().partition(" ")[::2] for line in script.split("\n"))
    reply = Reply()
    for verb, rest in steps:
        if verb == "::usage":
            reply.usage.update(json.loads(rest))
        elif verb == "::pace":
            reply.pace_s = float(rest)
        elif verb == "::stop":
            reply.stop_reason = rest
        elif played:
            was_cut = verb == "::say" and reply.stop_reason == "max_tokens"
            if was_cut or verb in ("::tool", "::also"):
                played -= 1
                reply.stop_reason = None
        elif verb == "::sleep":
            time.sleep(float(rest))
        elif verb == "::until":
            _stall_until(Path(rest))
        elif verb == "::error":
            status, _, options = rest.partition(" ")
            changes = json.loads(options or "{}")
            times = changes.pop("times", None)
            if times is None or failed < times:
                return failures.with_status(int(status), **changes)
            failed -= times
        elif verb == "::think":
            reply.blocks.append({"type": "thinking", "thinking": rest, "signature": uuid.uuid4().hex})
        elif verb == "::note":
            reply.blocks.append(_text(rest))
        elif verb == "::say":
            reply.blocks.append(_text(rest.replace("\\n", "\n")))
            return reply
        elif verb == "::tool":
            reply.blocks.append(_tool_use(rest))
            for _, call in takewhile(lambda step: step[0] == "::also", steps):
                reply.blocks.append(_tool_use(call))
            return reply
    reply.blocks.append(_text("ok"))
    return reply


def tool(name: str, /, **arguments: Any) -> str:
    """The script line that calls a tool."""
    return f"::tool {name} {json.dumps(arguments)}"


def _stall_until(path: Path) -> None:
    deadline = time.monotonic() + LONGEST_STALL_S
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(0.05)


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _tool_use(call: str) -> Block:
    name, _, arguments = call.partition(" ")
    call_id = f"toolu_{uuid.uuid4().hex[:20]}"
    return {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments or "{}")}
