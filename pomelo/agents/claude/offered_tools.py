"""Which MCP servers' tools the model was given. Claude Code begins a turn without those that are still connecting."""

import msgspec


def first_servers(transcript: str) -> set[str] | None:
    """Those of the conversation's first request. None if the transcript does not say."""
    try:
        with open(transcript, "rb") as lines:
            entries = (msgspec.json.decode(line) for line in lines if b'"api-request-shape"' in line)
            tools = next(entry for entry in entries if entry["type"] == "api-request-shape")["shape"]["tools"]
        return {tool["name"].split("__")[1] for tool in tools if tool["name"].startswith("mcp__")}
    except (OSError, ValueError, LookupError, StopIteration):
        return None
