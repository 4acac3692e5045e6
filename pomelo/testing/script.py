"""The scripted model's language. Each line of a prompt that starts with `::` is one step of the reply:

    ::tool Bash {"command": "echo hi"}    call a tool; the next step follows its result
    ::also Read {"file_path": "a.txt"}    a further call in the same message as that ::tool
    ::note looking at it                  text ahead of the next step, in the same message
    ::sleep 2.5                           stall that many seconds
    ::error 401                           answer with that HTTP status
    ::say all done                        end the turn with this text; \\n is a line break

A turn with no `::say` ends with `ok`.
"""

import json
import time
import uuid
from itertools import takewhile
from typing import Any

Block = dict[str, Any]
NOT_TYPED = ("<system-reminder>", "Tool loaded.")


def current_turn(messages: list[Block]) -> tuple[str, int]:
    """The latest prompt, and how many tool calls have answered it so far."""
    calls = 0
    for message in reversed(messages):
        content = message["content"]
        blocks = [_text(content)] if isinstance(content, str) else content
        if message["role"] == "assistant":
            calls += sum(block["type"] == "tool_use" for block in blocks)
        elif message["role"] == "user":
            texts = [block["text"] for block in blocks if block["type"] == "text"]
            if typed := [text for text in texts if not text.lstrip().startswith(NOT_TYPED)]:
                return typed[-1], calls
    return "", calls


def next_step(script: str, calls: int) -> int | list[Block]:
    """The first step not yet played: an HTTP status, or a list of content blocks."""
    steps = (line.strip().partition(" ")[::2] for line in script.split("\n"))
    notes: list[Block] = []
    for verb, rest in steps:
        if calls:
            calls -= verb in ("::tool", "::also")
        elif verb == "::sleep":
            time.sleep(float(rest))
        elif verb == "::error":
            return int(rest)
        elif verb == "::note":
            notes.append(_text(rest))
        elif verb == "::say":
            return [*notes, _text(rest.replace("\\n", "\n"))]
        elif verb == "::tool":
            others = takewhile(lambda step: step[0] == "::also", steps)
            return [*notes, _tool_use(rest), *(_tool_use(call) for _, call in others)]
    return [*notes, _text("ok")]


def tool(name: str, /, **arguments: Any) -> str:
    """The script line that calls a tool."""
    return f"::tool {name} {json.dumps(arguments)}"


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _tool_use(call: str) -> Block:
    name, _, arguments = call.partition(" ")
    call_id = f"toolu_{uuid.uuid4().hex[:20]}"
    return {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments or "{}")}
