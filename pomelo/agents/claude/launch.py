"""Claude Code's command line, environment and settings for one session."""

import json
import shlex
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pomelo.agents.claude import binary, guard, hooks, mcp_log, tools
from pomelo.agents.claude.files import ConfigFolder, section
from pomelo.agents.claude.transcript import has_conversation
from pomelo.core.requests import Limits
from pomelo.core.restrictions import Restrictions
from pomelo.core.settings import write_private
from pomelo.core.wire import Model

DRAFT_FILE = "draft"
PERSON_FILE = "person-typed"  # exists while the last keys that the session got were a person's
MCP_TIMEOUT_MS = 11 * 60 * 1000  # an agent's longest wait, and a margin
# In the settings too, because the `env` of a user's settings beats the real environment.
PINNED_ENV = {
    "CLAUDE_CODE_SIMPLE": "0",  # turns every hook off
    "CLAUDE_CODE_SAFE_MODE": "0",
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",  # with --add-dir, brings the repo's CLAUDE.md back
    "CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS": "0",
    "CLAUDE_CODE_SKIP_PROMPT_HISTORY": "0",  # leaves no transcript
    "CLAUDE_CODE_RESUME_INTERRUPTED_TURN": "0",  # goes on with a turn that was reported as ended
}
NO_BACKGROUND_TASKS = "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"
# With these, nothing goes on after a turn's end, and nothing starts the next turn.
FOREGROUND_ENV = {
    NO_BACKGROUND_TASKS: "1",
    "CLAUDE_CODE_DISABLE_CRON": "1",  # also the schedules that a checkout's files hold
    "CLAUDE_CODE_DISABLE_WORKFLOWS": "1",
    "CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "0",
}
# A subagent's definition can ask for a worktree too. Claude would make it in the user's own checkout.
NO_WORKTREES = {"type": "command", "command": "echo 'this session works only in its own folder' >&2; exit 1"}
# What an enclosing Claude Code leaves in the environment.
INHERITED = ("CLAUDECODE", "CLAUDE_CODE_CHILD_SESSION", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_ENTRYPOINT")
INHERITED_PREFIX = "CLAUDE_CODE_MESSAGING_"


class Extras(Model):
    """The options that are large or may hold credentials. They stay on the node, with the conversation."""

    system_prompt: str | None = None
    mcp_config: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    fork_of: str | None = None
    ticket: Restrictions | None = None  # set for a ticket's conversation: what its batch was submitted under

    @property
    def servers(self) -> dict[str, Any]:
        """The MCP servers that the caller has added."""
        servers: dict[str, Any] = (self.mcp_config or {}).get("mcpServers", {})
        return servers


@dataclass
class Launch:
    folder: Path  # private to this session
    cwd: str
    repos: list[str]
    session_id: str
    limits: Limits
    extras: Extras
    briefing: str
    env: dict[str, str]
    secret: str
    hook_url: str
    mcp_url: str
    tool_timeout: float
    has_policy: bool
    permissions: dict[str, list[str]]  # the project's `deny` and `ask` rules
    bans: list[str]  # rules that no exception in those may lift

    @property
    def fifo(self) -> Path:
        return self.folder / "session-start"

    @property
    def draft(self) -> Path:
        """While this file exists, Ctrl-G puts its text in the input box."""
        return self.folder / DRAFT_FILE

    def prepare(self) -> tuple[list[str], dict[str, str]]:
        """Writes the session's files, and returns its command line and environment."""
        env = {k: v for k, v in self.env.items() if k not in INHERITED and not k.startswith(INHERITED_PREFIX)}
        pinned = {**PINNED_ENV, **self._past_proxy(), "VISUAL": self._editor()}
        background_tasks = self._has_background_tasks()
        if not background_tasks:
            pinned |= FOREGROUND_ENV
        env |= pinned
        prompt = "\n\n".join(filter(None, [self.briefing, self.extras.system_prompt]))
        command = [binary.find(self.env), *self._conversation(), *self._limits(background_tasks)]
        command += ["--settings", self._write("settings.json", json.dumps(self._settings(pinned)))]
        command += ["--mcp-config", self._write("mcp.json", json.dumps(self._servers())), "--strict-mcp-config"]
        if self.extras.servers:
            command += mcp_log.options(self.folder)
        command += ["--plugin-dir", self._guard()] if self.has_policy else []
        command += ["--append-system-prompt-file", self._write("system-prompt.md", prompt)]
        command += ["--system-prompt-snapshot", "off", "--setting-sources", "user"]
        return [*command, "--add-dir", *dict.fromkeys([self.cwd, *self.repos])], env

    def _conversation(self) -> list[str]:
        config = ConfigFolder(self.env)
        if has_conversation(own := config.transcript(self.session_id)):
            return ["--resume", self.session_id]
        new = ["--session-id", str(uuid.uuid4()) if own else self.session_id]
        if self.extras.fork_of and has_conversation(config.transcript(self.extras.fork_of)):
            return ["--resume", self.extras.fork_of, "--fork-session", *new]
        return new

    def _has_background_tasks(self) -> bool:
        """A user can turn them on, except in a ticket, whose work is checked when its turn ends."""
        theirs = {**ConfigFolder(self.env).variables(), **section(self.extras.settings or {}, "env")}
        is_off = str(theirs.get(NO_BACKGROUND_TASKS, "1")).strip().lower() in ("1", "true", "yes", "on")
        return not is_off and self.extras.ticket is None

    def _limits(self, background_tasks: bool) -> list[str]:
        limits = self.limits
        unattended = self.extras.ticket is not None or limits.on_ask == "deny" or limits.permission_mode == "dontAsk"
        withheld = tools.withheld(unattended, background_tasks)
        words = ["--permission-mode", limits.permission_mode or "manual"]
        words += ["--allowed-tools", "mcp__pom", *(limits.allowed_tools or [])]
        words += ["--disallowed-tools", *withheld, *self.bans, *(limits.disallowed_tools or [])]
        if limits.tools is not None:
            words += ["--tools", ",".join(limits.tools)]
        return words + (["--model", limits.model] if limits.model else [])

    def _settings(self, pinned: dict[str, str]) -> dict[str, Any]:
        theirs = self.extras.settings or {}
        ours = hooks.configuration(self.hook_url, self.secret, self.fifo, self.tool_timeout)
        ours["WorktreeCreate"] = [{"hooks": [NO_WORKTREES]}]
        for event, entries in theirs.get("hooks", {}).items():
            ours[event] = [*ours.get(event, []), *entries]
        return {
            **theirs,
            **(self._guarded(theirs) if self.has_policy else {}),
            "hooks": ours,
            "permissions": self._permissions(theirs),
            "disableAllHooks": False,
            "allowedHttpHookUrls": [self.hook_url, *self._their_hook_urls()],
            "env": {**theirs.get("env", {}), **pinned},
            "editorMode": "normal",  # in vim mode one Esc does not interrupt
            "crossSessionInbound": "refuse",
            "autoContinueAtUsageLimit": False,  # it would start a turn by itself when the limit resets
            "skipDangerousModePermissionPrompt": self.limits.permission_mode == "bypassPermissions",
        }

    def _permissions(self, theirs: dict[str, Any]) -> dict[str, Any]:
        permissions = dict(section(theirs, "permissions"))
        for kind, rules in self.permissions.items():
            permissions[kind] = [*permissions.get(kind, []), *rules]
        return permissions

    def _guarded(self, theirs: dict[str, Any]) -> dict[str, Any]:
        """The guard is not asked about mods that the user puts first or last, so those are switched off by name."""
        sources = (ConfigFolder(self.env).user_settings(), theirs)
        lists = [found.get(end) for found in sources for end in ("prependPlugins", "appendPlugins")]
        placed = [str(name) for names in lists if isinstance(names, list) for name in names]
        plugins = {**section(theirs, "enabledPlugins"), **dict.fromkeys(placed, False), f"{guard.NAME}@inline": True}
        return {"enabledPlugins": plugins, "disableSkillShellExecution": True}  # those run with no tool call

    def _guard(self) -> str:
        for name, text in guard.files(self.hook_url, self.secret, self.tool_timeout).items():
            (self.folder / guard.NAME / name).parent.mkdir(parents=True, exist_ok=True)
            self._write(f"{guard.NAME}/{name}", text)
        return str(self.folder / guard.NAME)

    def _past_proxy(self) -> dict[str, str]:
        """Claude would call our MCP server through a proxy too, and go on without its tools."""
        theirs, host = ConfigFolder(self.env).variables(), urlsplit(self.mcp_url).hostname
        if not any(value for name, value in theirs.items() if name.lower() in ("http_proxy", "https_proxy")):
            return {}
        spared = {name: theirs.get(name) or theirs.get(name.swapcase()) for name in ("NO_PROXY", "no_proxy")}
        return {name: ",".join(filter(None, [hosts, host])) for name, hosts in spared.items() if hosts != "*"}

    def _their_hook_urls(self) -> list[str]:
        """Naming our URL turns the allow-list on, which must not silence the user's own hooks."""
        return [] if ConfigFolder(self.env).restricts_hook_urls() else ["*"]

    def _servers(self) -> dict[str, Any]:
        ours = {
            "type": "http",
            "url": self.mcp_url,
            "headers": {"Authorization": f"Bearer {self.secret}"},
            "alwaysLoad": True,
            "timeout": MCP_TIMEOUT_MS,
        }
        return {"mcpServers": {**self.extras.servers, "pom": ours}}

    def _editor(self) -> str:
        """Hands Claude the draft, or, when a person presses Ctrl-G, opens their own editor.

        A stalled Claude can read the host's Ctrl-G after the draft was taken back. Nobody would close an editor then.
        """
        own = self.env.get("VISUAL") or self.env.get("EDITOR") or "vi"
        draft = shlex.quote(str(self.draft))
        person = shlex.quote(str(self.folder / PERSON_FILE))
        script = (
            "#!/bin/sh\n"
            f'if [ -e {draft} ]; then cat {draft} > "$1" && rm {draft}\n'
            f'elif [ -e {person} ]; then exec {own} "$@"\n'
            "fi\n"
        )
        return self._write("editor", script, 0o700)

    def _write(self, name: str, text: str, mode: int = 0o600) -> str:
        write_private(self.folder / name, text, mode)
        return str(self.folder / name)
