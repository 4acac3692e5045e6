"""Which MCP servers' tools the model was given. Claude Code begins a turn without those that are still connecting."""

import msgspec


def first_servers(transcript: str) -> set[str] | None:
    """Return the servers of the conversation's first request, or None if the transcript does not say."""
    try:
        with open(transcript, "rb") as lines:
            for line in lines:
                if b'"api-request-shape"' not in line:
                    continue
                entry = msgspec.json.decode(line)
                if entry["type"] == "api-request-shape":
                    names = [tool["name"] for tool in entry["shape"]["tools"]]
                    return {name.split("__")[1] for name in names if name.startswith("mcp__")}
    except (OSError, ValueError, LookupError):
        return None
    return None
