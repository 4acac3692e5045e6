"""How far Claude Code has got with connecting to its MCP servers. Only its debug log tells."""

import re
from pathlib import Path
from typing import Literal

FILE_NAME = "mcp.log"
State = Literal["connecting", "ready", "failed"]
_LINE = re.compile(r'MCP server \\?"(.+?)\\?":? (.*)')
_STATES: dict[str, State] = {
    "Starting connection": "connecting",
    "Initializing HTTP transport": "connecting",
    "Channel notifications": "ready",  # it follows the list of tools
    "Connection failed": "failed",
    "Authentication required": "failed",
}


def options(folder: Path) -> list[str]:
    """Return the options with which Claude writes the log into `folder`."""
    return ["--debug=mcp", "--debug-file", str(folder / FILE_NAME)]


def states(folder: Path) -> dict[str, State]:
    """Return the outcome of each server's first attempt, for those that Claude has begun with."""
    found: dict[str, State] = {}
    try:
        log = (folder / FILE_NAME).read_text(errors="replace")
    except OSError:
        return found
    for name, message in _LINE.findall(log):
        for words, state in _STATES.items():
            if message.startswith(words) and found.get(name, "connecting") == "connecting":
                found[name] = state
    return found
