"""Claude Code as an `AgentCli`."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pomelo.agents.claude import binary, edits, offered_tools, project_setup, rules, tool_limits, tools
from pomelo.agents.claude.files import ConfigFolder
from pomelo.agents.cli import AgentCli, Capabilities, DoctorCheck, Environment, ErrorKind, SetupFiles, ToolUse
from pomelo.core.records import Session, Workspace
from pomelo.core.requests import Limits, PermissionMode
from pomelo.core.restrictions import Rules
from pomelo.core.settings import write_private
from pomelo.core.wire import Turn, TurnError

if TYPE_CHECKING:
    from pomelo.agents.conversation import Launch, LaunchSpec, RecoveredTurn

_SETTING_VARIABLE = re.compile(r"POM_CLAUDE|(CLAUDE|ANTHROPIC)_\w+")
_LOGIN_VARIABLES = ("HOME", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN", "AWS_PROFILE")
_LOGIN_PREFIXES = ("ANTHROPIC_", "CLAUDE_CODE_USE_")

_CONVERSATION_ERRORS = ("invalid_request", "model_not_found", "max_output_tokens", "dialog_declined")
_ACCOUNT_ERROR = re.compile(r"API usage limits|credit balance is too low|organization has been disabled", re.IGNORECASE)


class ClaudeCode(AgentCli):
    """Claude Code in a terminal. `AgentCli` documents each method."""

    name = "claude"
    title = "Claude Code"
    login_command = binary.LOGIN_COMMAND
    capabilities = Capabilities(
        has_screen=True,
        permission_modes=("plan", "dontAsk", "manual", "acceptEdits", "auto", "bypassPermissions"),
    )
    rule_files = rules.FILE_NAMES

    def find_program(self, env: Environment) -> str:
        return binary.find(env)

    def bundled_program(self) -> str | None:
        return binary.bundled()

    def doctor_checks(self) -> dict[str, DoctorCheck]:
        return {"claude": binary.check_version, "login": binary.check_login}

    def is_setting_variable(self, name: str) -> bool:
        return _SETTING_VARIABLE.fullmatch(name) is not None

    def is_login_variable(self, name: str) -> bool:
        return name in _LOGIN_VARIABLES or name.startswith(_LOGIN_PREFIXES)

    def prepare(self, spec: "LaunchSpec") -> "Launch":
        from pomelo.agents.claude import launch  # it loads a terminal emulator, which only the host needs

        return launch.prepare(spec)

    def check_resume(self, earlier: Session, node: str, env: dict[str, str]) -> list[str]:
        from pomelo.agents.claude import resuming

        return resuming.check_resume(earlier, node, env)

    def recover_turn(self, session: Session, turn: Turn, folder: Path) -> "RecoveredTurn":
        from pomelo.agents.claude import resuming

        return resuming.recover_turn(session, turn, folder)

    def classify(self, tool_name: str, tool_input: Any) -> ToolUse:
        return tools.classify(tool_name, tool_input)

    def preview_edit(self, tool_name: str, tool_input: Any, text: str) -> tuple[str, str]:
        return edits.before_and_after(tool_name, tool_input, text)

    def classify_error(self, error: TurnError) -> ErrorKind:
        if error.code == "rate_limit" or error.status == 429:
            return "rate_limit"
        if error.code == "overloaded" or error.status == 529 or error.type == "overloaded_error":
            return "overloaded"
        if error.code == "billing_error" or error.status == 402 or _ACCOUNT_ERROR.search(error.message):
            return "account"
        if error.code in _CONVERSATION_ERRORS:
            return "conversation"
        # Claude Code does not know every error of an account, so any other refusal may be one.
        if error.status is not None and 400 <= error.status < 500 and error.status not in (408, 409):
            return "rejected"
        return "outage"

    def read_rules(self, folder: Path, place: str) -> list[Rules]:
        return rules.read(folder, place)

    def may_ask_about(self, project_rules: Iterable[Rules], tool_name: str) -> bool:
        return rules.may_ask_about(project_rules, tool_name)

    def unreadable(
        self,
        files: Iterable[Path],
        limits: Limits,
        project_rules: Iterable[Rules],
        workspace: Workspace,
        env: Environment,
    ) -> set[Path]:
        permissions = rules.for_session(project_rules, workspace.path, workspace.root)
        bans = [*permissions["deny"], *permissions["ask"], *(limits.disallowed_tools or [])]
        bans += ConfigFolder(env).restricting_rules()
        return {file for file in files if rules.bans_reading(bans, file, workspace.path, env.get("HOME", ""))}

    def describe_setup(self, folder: Path) -> list[str]:
        return project_setup.describe(folder)

    def setup_files(self, folder: Path) -> SetupFiles:
        return project_setup.files(folder)

    def has_tool(self, limits: Limits, tool_name: str) -> bool:
        return tool_limits.has_tool(limits, tool_name)

    def tools_beyond(self, limits: Limits, tool_names: Iterable[str]) -> set[str]:
        return tool_limits.tools_beyond(limits, tool_names)

    def is_pre_approved(self, limits: Limits, rule: str) -> bool:
        return tool_limits.is_pre_approved(limits, rule)

    def runs_unasked(self, limits: Limits, use: ToolUse, folder: str) -> bool:
        return tool_limits.runs_unasked(limits, use, folder)

    def describe_approvals(self, mode: PermissionMode, allowed_tools: Collection[str]) -> str:
        return tool_limits.describe_approvals(mode, allowed_tools)

    def read_only_limits(self, limits: Limits) -> Limits:
        return tool_limits.read_only(limits)

    def mcp_only_limits(self, servers: Iterable[str]) -> Limits:
        return tool_limits.mcp_only(servers)

    def export_conversation(self, env: Environment, session_id: str, offset: int) -> bytes:
        transcript = ConfigFolder(env).transcript(session_id)
        if transcript is None:
            return b""
        with transcript.open("rb") as file:
            file.seek(offset)
            data = file.read()
        end_of_whole_lines = data.rfind(b"\n") + 1
        return data[:end_of_whole_lines]

    def restore_conversation(self, env: Environment, session_id: str, cwd: str, exported: bytes) -> int:
        transcript = ConfigFolder(env).new_transcript(cwd, session_id)
        write_private(transcript, exported.decode(errors="replace"))
        return transcript.stat().st_size

    def delete_conversation(self, env: Environment, session_id: str) -> None:
        for transcript in ConfigFolder(env).transcripts(session_id):
            transcript.unlink()

    def first_turn_servers(self, session: Session) -> set[str] | None:
        if not session.transcript:
            return None
        return offered_tools.first_servers(session.transcript)


CLI = ClaudeCode()
