"""What is known of the bundled agent CLIs' tools by name alone, where no `AgentCli` is at hand.

The command line and the reader of ticket files load this module, so it imports nothing heavy.
"""

import re

from pomelo.agents.claude import tool_names as claude

_SPELLINGS = {name.lower(): name for name in claude.DOCUMENTED}
_NAME = re.compile(r"\w+")


def is_shell(tool_name: str) -> bool:
    """Return whether the tool runs the `command` of its input in a shell."""
    return tool_name == claude.SHELL


def respell(rules: list[str] | None) -> list[str] | None:
    """Return rules such as `bash(rm:*)` with each tool's name in its own letter case.

    An agent CLI may ignore a name in another case, so that `--disallowed-tools bash` would bar nothing.
    """
    if rules is None:
        return None
    return [_NAME.sub(_spelling, rule, count=1) for rule in rules]


def _spelling(name: re.Match[str]) -> str:
    return _SPELLINGS.get(name[0].lower(), name[0])
