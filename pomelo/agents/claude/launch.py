"""Claude Code's command line, environment and settings for one session."""

import json
import os
import time
import uuid
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from pomelo.agents.claude import (
    binary,
    guard,
    hooks,
    input_box,
    mcp_log,
    rules,
    setup_loading,
    tool_limits,
    tools,
    trust,
)
from pomelo.agents.claude.conversation import ClaudeConversation
from pomelo.agents.claude.files import ConfigFolder, section
from pomelo.agents.claude.program import Program
from pomelo.agents.claude.transcript import has_conversation
from pomelo.agents.conversation import Conversation, Events, HostedSession, Launch, LaunchSpec
from pomelo.agents.terminal import Terminal
from pomelo.core.settings import write_private
from pomelo.runner.command import Command

MCP_TIMEOUT_MS = 11 * 60 * 1000  # an agent's longest wait, and a margin
HOOK_MARGIN_S = 15  # by which a tool's hook outlasts the policy's timeout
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
UNGUARDED = "your plugins, hooks or skills could get past the project's new policy; stop it and start it again"
UNGUARDED_SETUP = "the project's hooks or skills could get past its new policy; stop it and start it again"


def prepare(spec: LaunchSpec) -> Launch:
    """Write the files of a session in a terminal, and return its launch. Blocks."""
    launched_at = time.monotonic()
    launched_ms = time.time() * 1000
    setup = _Setup(spec)
    unfit_for_policy = None
    if not spec.session.had_policy:  # it is started without the guard
        if setup.config.could_pass_a_policy():
            unfit_for_policy = UNGUARDED
        elif setup.project.could_pass_a_policy:
            unfit_for_policy = UNGUARDED_SETUP
    os.mkfifo(setup.fifo, 0o600)
    return _TerminalLaunch(setup.write_files(), setup, unfit_for_policy, launched_at, launched_ms)


@dataclass(frozen=True)
class _TerminalLaunch:
    command: Command
    setup: "_Setup"
    unfit_for_policy: str | None
    launched_at: float
    launched_ms: float

    def open(self, command: Command, hosted: HostedSession, events: Events) -> Conversation:
        setup = self.setup
        fifo = os.open(setup.fifo, os.O_RDWR | os.O_NONBLOCK)
        try:
            terminal = Terminal(command, events.exited)
        except Exception:
            os.close(fifo)
            raise
        program = Program(
            setup.spec, hosted, events, terminal, setup.config, self.launched_at, self.launched_ms, setup.project
        )
        deny_rules = [*setup.permissions["deny"], *(setup.limits.disallowed_tools or [])]
        return ClaudeConversation(program, fifo, deny_rules, self.unfit_for_policy)


class _Setup:
    """Works out one session's options and settings, and writes them to its run folder."""

    def __init__(self, spec: LaunchSpec) -> None:
        self.spec = spec
        self.limits = spec.session.limits
        self.config = ConfigFolder(spec.env)
        self.fifo = spec.run_folder / "session-start"
        self.permissions = rules.for_session(spec.rules, spec.workspace.path, spec.workspace.root)
        bans = self.limits.disallowed_tools or []
        self.permissions["deny"] += rules.in_project_folder(bans, spec.workspace.path, spec.workspace.root)
        self._given_settings = spec.extras.settings or {}  # by a takeover
        all_bans = [*self.permissions["deny"], *self.permissions["ask"], *bans, *self.config.restricting_rules()]
        self.project = setup_loading.load(spec, all_bans)

    def write_files(self) -> Command:
        """Write the files, and return the command that reads them."""
        spec = self.spec
        has_background_tasks = self._has_background_tasks()
        editor = self._write("editor", input_box.editor_script(spec.run_folder, spec.env), 0o700)
        pinned_env = {**PINNED_ENV, **self._proxy_exceptions(), "VISUAL": editor}
        if not has_background_tasks:
            pinned_env |= FOREGROUND_ENV

        argv = [binary.find(spec.env)]
        argv += self._conversation_options()
        argv += self._limit_options(has_background_tasks)
        argv += ["--settings", self._write("settings.json", json.dumps(self._settings(pinned_env)))]
        argv += ["--mcp-config", self._write("mcp.json", json.dumps(self._servers())), "--strict-mcp-config"]
        if spec.extras.servers or self.project.servers:
            argv += mcp_log.options(spec.run_folder)
        argv += self.project.options
        if spec.session.had_policy:
            for name in guard.NAMES:
                argv += ["--plugin-dir", self._write_guard(name)]
        system_prompt = "\n\n".join(part for part in (spec.briefing, spec.extras.system_prompt) if part)
        argv += ["--append-system-prompt-file", self._write("system-prompt.md", system_prompt)]
        argv += ["--system-prompt-snapshot", "off", "--setting-sources", "user"]
        folders = [spec.workspace.path, *(checkout.path for checkout in spec.workspace.checkouts)]
        argv += ["--add-dir", *dict.fromkeys(folders)]
        return Command(argv, spec.workspace.path, self._environment() | pinned_env)

    def _environment(self) -> dict[str, str]:
        env = self.spec.env | trust.variables(self.spec.env, self.spec.workspace)
        return {name: value for name, value in env.items() if not _is_inherited(name)}

    def _conversation_options(self) -> list[str]:
        session_id = self.spec.session.session_id
        transcript = self.config.transcript(session_id)
        if has_conversation(transcript):
            return ["--resume", session_id]
        if transcript:  # the file can be neither resumed nor reused
            session_id = str(uuid.uuid4())
        fork_of = self.spec.extras.fork_of
        if fork_of and has_conversation(self.config.transcript(fork_of)):
            return ["--resume", fork_of, "--fork-session", "--session-id", session_id]
        return ["--session-id", session_id]

    def _has_background_tasks(self) -> bool:
        """A user can turn them on, except in a ticket, whose work is checked when its turn ends."""
        variables = {**self.config.variables(), **section(self._given_settings, "env")}
        value = str(variables.get(NO_BACKGROUND_TASKS, "1"))
        is_off = value.strip().lower() in ("1", "true", "yes", "on")
        return not is_off and self.spec.extras.ticket is None

    def _limit_options(self, has_background_tasks: bool) -> list[str]:
        limits = self.limits
        never_asks = limits.on_ask == "deny" or limits.permission_mode == "dontAsk"
        is_unattended = never_asks or self.spec.extras.ticket is not None
        withheld = tools.withheld(is_unattended, has_background_tasks)
        # On the command line, no exception among the project's rules can lift these.
        bans = [rules.ban_on_editing(path) for path in self.spec.guarded_files]
        options = ["--permission-mode", limits.permission_mode or "manual"]
        options += ["--allowed-tools", "mcp__pom", *(limits.allowed_tools or [])]
        options += ["--disallowed-tools", *withheld, *bans, *(limits.disallowed_tools or [])]
        if limits.tools is not None:
            options += ["--tools", ",".join(limits.tools)]
        if limits.model:
            options += ["--model", limits.model]
        return options

    def _settings(self, pinned_env: dict[str, str]) -> dict[str, Any]:
        settings = dict(self._given_settings)
        if self.spec.session.had_policy:
            settings["enabledPlugins"] = self._plugins_under_policy()
            settings["disableSkillShellExecution"] = True  # those commands run with no tool call
        if self.spec.setup and tool_limits.tools_beyond(self.limits, ["Bash"]):
            settings["disableSkillShellExecution"] = True
        return settings | {
            "hooks": self._hooks(),
            "permissions": self._permission_settings(),
            "disableAllHooks": False,
            "allowedHttpHookUrls": self._hook_urls(),
            "env": {**self._given_settings.get("env", {}), **pinned_env},
            "editorMode": "normal",  # in vim mode one Esc does not interrupt
            "crossSessionInbound": "refuse",
            "autoContinueAtUsageLimit": False,  # it would start a turn by itself when the limit resets
            "skipDangerousModePermissionPrompt": self.limits.permission_mode == "bypassPermissions",
        }

    def _hooks(self) -> dict[str, list[Any]]:
        configured = hooks.configuration(self.spec.hook_url, self.spec.secret, self.fifo, self._tool_timeout())
        configured["WorktreeCreate"] = [{"hooks": [NO_WORKTREES]}]
        for event, entries in (*self.project.hooks.items(), *self._given_settings.get("hooks", {}).items()):
            configured[event] = [*configured.get(event, []), *entries]
        return configured

    def _tool_timeout(self) -> float:
        if self.spec.session.ticket:  # its call is held for as long as the node's lease has lapsed
            return hooks.PERMISSION_TIMEOUT_S
        return self.spec.policy_timeout + HOOK_MARGIN_S

    def _hook_urls(self) -> list[str]:
        """Naming our URL turns the allow-list on, which must not silence the user's own hooks."""
        if self.config.restricts_hook_urls():
            return [self.spec.hook_url]
        return [self.spec.hook_url, "*"]

    def _permission_settings(self) -> dict[str, Any]:
        permissions = dict(section(self._given_settings, "permissions"))
        for kind, project_rules in (*self.permissions.items(), *self.project.permissions.items()):
            permissions[kind] = [*permissions.get(kind, []), *project_rules]
        return permissions

    def _plugins_under_policy(self) -> dict[str, Any]:
        """The guard is not asked about mods that the user puts first or last, so those are switched off by name."""
        plugins = dict(section(self._given_settings, "enabledPlugins"))
        for settings in (self.config.user_settings(), self._given_settings):
            for end in ("prependPlugins", "appendPlugins"):
                names = settings.get(end)
                if isinstance(names, list):
                    plugins.update((str(name), False) for name in names)
        for name in guard.NAMES:
            plugins[f"{name}@inline"] = True
        return plugins

    def _write_guard(self, plugin: str) -> str:
        """Write one of the guard's plugins, and return its folder."""
        folder = self.spec.run_folder / plugin
        files = guard.files(plugin, self.spec.hook_url, self.spec.secret, self._tool_timeout(), self.project.plugins)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_private(folder / name, text)
        return str(folder)

    def _proxy_exceptions(self) -> dict[str, str]:
        """Claude would call our MCP server through a proxy too, and go on without its tools."""
        variables = self.config.variables()
        proxies = [value for name, value in variables.items() if name.lower() in ("http_proxy", "https_proxy")]
        if not any(proxies):
            return {}
        host = urlsplit(self.spec.mcp_url).hostname
        exceptions = {}
        for name in ("NO_PROXY", "no_proxy"):
            hosts = variables.get(name) or variables.get(name.swapcase())
            if hosts != "*":
                exceptions[name] = ",".join(part for part in (hosts, host) if part)
        return exceptions

    def _servers(self) -> dict[str, Any]:
        ours = {
            "type": "http",
            "url": self.spec.mcp_url,
            "headers": {"Authorization": f"Bearer {self.spec.secret}"},
            "alwaysLoad": True,
            "timeout": MCP_TIMEOUT_MS,
        }
        return {"mcpServers": {**self.project.servers, **self.spec.extras.servers, "pom": ours}}

    def _write(self, name: str, text: str, mode: int = 0o600) -> str:
        path = self.spec.run_folder / name
        write_private(path, text, mode)
        return str(path)


def _is_inherited(name: str) -> bool:
    return name in INHERITED or name.startswith(INHERITED_PREFIX)
