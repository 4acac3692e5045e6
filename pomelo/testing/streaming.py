"""A message of the Messages API as the server-sent events that stream it."""

import json
from collections.abc import Iterator

from pomelo.testing.script import Block

DELTA_CHARS = 8
MOST_DELTAS = 200  # for each block; a longer text gets longer deltas


def events(message: Block) -> Iterator[Block]:
    usage = message["usage"]
    opening: Block = {**message, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        empty, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _split(block: Block) -> tuple[Block, list[Block]]:
    """The block as it starts, and the deltas that fill it."""
    if block["type"] == "text":
        deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
        return {**block, "text": ""}, deltas
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {**block, "thinking": "", "signature": ""}, deltas
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _pieces(json.dumps(block["input"]))]
    return {**block, "input": {}}, deltas


def _pieces(text: str) -> list[str]:
    size = max(DELTA_CHARS, len(text) // MOST_DELTAS + 1)
    return [text[start : start + size] for start in range(0, len(text), size)]
