"""The fake agent as an `AgentCli`. A rule is just a tool's name, and a project keeps no rules for it."""

import json
import sys
from pathlib import Path

from fake_agent import program
from fake_agent.conversation import FakeLaunch
from pomelo.agents.cli import AgentCli, Capabilities, SetupFiles, ToolUse
from pomelo.agents.conversation import RecoveredTurn
from pomelo.core import wire
from pomelo.core.errors import Invalid
from pomelo.core.requests import Limits
from pomelo.core.settings import write_private
from pomelo.runner.command import Command

VARIABLES = ("HOME", "ANTHROPIC_BASE_URL")
TOOL_KINDS = {"Bash": "shell", "Read": "read", "Write": "edit", "Edit": "edit", wire.QUESTION: "question"}
ERROR_KINDS = {400: "conversation", 402: "account", 403: "rejected", 429: "rate_limit", 529: "overloaded"}


class FakeCli(AgentCli):
    name = "fake"
    title = "The fake agent"
    login_command = "true"
    capabilities = Capabilities(
        has_screen=False,
        permission_modes=("plan", "dontAsk", "manual", "acceptEdits", "auto", "bypassPermissions"),
    )
    rule_files = ()

    def find_program(self, env):
        return program.__file__

    def bundled_program(self):
        return None

    def doctor_checks(self):
        return {"fake": lambda: f"at {program.__file__}"}

    def is_setting_variable(self, name):
        return name in VARIABLES

    def is_login_variable(self, name):
        return name in VARIABLES

    def classify(self, tool_name, tool_input):
        kind = TOOL_KINDS.get(tool_name, "other")
        fields = tool_input if isinstance(tool_input, dict) else {}
        if kind == "shell" and "command" in fields:
            return ToolUse(kind, tool_name, tool_input, fields["command"], command=fields["command"])
        if kind in ("read", "edit") and "file_path" in fields:
            return ToolUse(kind, tool_name, tool_input, fields["file_path"], paths=(fields["file_path"],))
        return ToolUse(kind, tool_name, tool_input, tool_name)

    def preview_edit(self, tool_name, tool_input, text):
        if tool_name == "Write":
            return text, tool_input["content"]
        try:
            return text, program.edited(text, tool_input)
        except program.ToolFailed as error:
            raise Invalid(str(error)) from None

    def classify_error(self, error):
        return ERROR_KINDS.get(error.status, "outage")

    def read_rules(self, folder, place):
        return []

    def may_ask_about(self, project_rules, tool_name):
        return False

    def unreadable(self, files, limits, project_rules, workspace, env):
        return set()

    def describe_setup(self, folder):
        return []

    def setup_files(self, folder):
        return SetupFiles()

    def has_tool(self, limits, tool_name):
        is_barred = tool_name in (limits.disallowed_tools or [])
        return not is_barred and not self.tools_beyond(limits, [tool_name])

    def tools_beyond(self, limits, tool_names):
        if limits.tools is None:
            return set()
        return {name for name in tool_names if name not in limits.tools and not name.startswith(program.POM_TOOLS)}

    def is_pre_approved(self, limits, rule):
        return limits.permission_mode == "bypassPermissions" or rule in (limits.allowed_tools or [])

    def runs_unasked(self, limits, use, folder):
        if (
            use.kind == "read"
            or use.tool_name.startswith(program.POM_TOOLS)
            or self.is_pre_approved(limits, use.tool_name)
        ):
            return True
        return use.kind == "edit" and limits.permission_mode == "acceptEdits"

    def describe_approvals(self, mode, allowed_tools):
        return "calls that no rule allows"

    def read_only_limits(self, limits):
        tools = ["Read"] if self.has_tool(limits, "Read") else []
        return Limits(tools=tools, disallowed_tools=limits.disallowed_tools, permission_mode="dontAsk", on_ask="deny")

    def mcp_only_limits(self, servers):
        return Limits(tools=[], permission_mode="dontAsk")

    def first_turn_servers(self, session):
        return set()  # it connects to no added server

    def export_conversation(self, env, session_id, offset):
        file = _conversation_file(env, session_id)
        if not file.exists():
            return b""
        return file.read_bytes()[offset:]

    def restore_conversation(self, env, session_id, cwd, exported):
        return _conversation_file(env, session_id).write_bytes(exported)

    def delete_conversation(self, env, session_id):
        _conversation_file(env, session_id).unlink(missing_ok=True)

    def prepare(self, spec):
        conversation = _conversation_file(spec.env, spec.session.session_id)
        server = spec.run_folder / "mcp.json"
        write_private(server, json.dumps({"url": spec.mcp_url, "secret": spec.secret}))
        argv = [sys.executable, "-I", "-S", "-X", "utf8", program.__file__, str(conversation), str(server)]
        return FakeLaunch(self, Command(argv, spec.workspace.path, spec.env))

    def recover_turn(self, session, turn, folder):
        return RecoveredTurn(changed=[], is_whole=False)  # each item was stored as it came

    def check_resume(self, earlier, node, env):
        return []


def _conversation_file(env, session_id):
    return Path(env["HOME"], f".fake-agent-{session_id}.jsonl")


CLI = FakeCli()
