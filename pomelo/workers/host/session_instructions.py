"""Giving a model each nested CLAUDE.md, and each rule with `paths`, once it touches a file that they cover."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from pomelo.agents.claude import instructions
from pomelo.agents.claude.hooks import Hook
from pomelo.agents.claude.instructions import Instruction
from pomelo.core.records import Workspace

MAX_CONTEXT_BYTES = 9_900  # of a hook's answer that is longer than 10,000 characters, the model gets only the start


@dataclass
class _Context:
    """What the main agent, or one subagent, has been given."""

    given: set[Path] = field(default_factory=set)
    unsent: str = ""


class SessionInstructions:
    def __init__(self, workspace: Workspace) -> None:
        self.bans: list[str] = []  # the session's deny rules
        self._workspace = workspace
        self._contexts: defaultdict[str | None, _Context] = defaultdict(_Context)

    def forget(self, agent_id: str | None = None) -> None:
        """For when the main agent's context was cleared or compacted, or a subagent has ended."""
        self._contexts.pop(agent_id, None)

    async def next_text(self, hook: Hook, may_read: Callable[[Instruction], Awaitable[bool]]) -> str:
        """What to add to this hook's answer. What does not fit goes with the next."""
        context = self._contexts[hook.agent_id]
        if self._workspace.checkouts and (hook.tool_name or "@" in hook.prompt):
            for found in await asyncio.to_thread(self._find, hook):
                if found.path not in context.given:
                    context.given.add(found.path)
                    if await may_read(found):
                        context.unsent += f"Contents of {found.path}:\n\n{found.text}\n\n"
        text = context.unsent[:MAX_CONTEXT_BYTES].encode()[:MAX_CONTEXT_BYTES].decode(errors="ignore")
        if text != context.unsent:
            text = text[: text.rfind("\n") + 1] or text
        context.unsent = context.unsent[len(text) :]
        return text.strip()

    def _find(self, hook: Hook) -> list[Instruction]:
        cwd = hook.cwd or self._workspace.path
        files = instructions.touched_files(hook.tool_name, hook.tool_input, cwd)
        files += instructions.mentioned_files(hook.prompt[:MAX_CONTEXT_BYTES], Path(cwd))
        if not files:
            return []
        folders = [self._workspace.path, *(checkout.path for checkout in self._workspace.checkouts)]
        loaded = sorted(Path(folder).resolve() for folder in folders)
        found = []
        for file in files:
            real = file.parent.resolve() / file.name
            if top := next((folder for folder in loaded if real.is_relative_to(folder)), None):
                found += instructions.for_file(real, top, loaded)
        return found
