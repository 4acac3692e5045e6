"""Claude Code's built-in tools, by what they mean for a hosted session. A test fails for a tool that is not here."""

import os
from typing import Any

from pomelo.agents.claude import tool_names
from pomelo.agents.cli import ToolKind, ToolUse
from pomelo.core import wire

MCP_PREFIX = "mcp__"
READING = ("Read", "Grep", "Glob")
EDITING = ("Edit", "Write", "NotebookEdit")
# The field of each file tool's input that holds its path.
_PATH_FIELDS = {
    "Read": "file_path",
    "Grep": "path",
    "Glob": "path",
    "Edit": "file_path",
    "Write": "file_path",
    "NotebookEdit": "notebook_path",
}

# These tools reach other sessions with no guard rail, move the agent out of its workspace, or end its conversation.
LEAVING = (
    "EndConversation",
    "EnterWorktree",
    "ExitWorktree",
    "ListAgents",
    "SendFile",
    "SendMessage",
    "ThreadsSendMessage",
)
# These leave work for after the turn, or wait for an event that starts another.
DEFERRING = (
    "CronCreate",
    "CronDelete",
    "CronList",
    "McpEvents",
    "McpTaskResumePolling",
    "Monitor",
    "Poll",
    "RemoteTrigger",
    "ScheduleWakeup",
    "Workflow",
    "Yield",
    "wait",
)
# These put the session in a state that only a person can end, or offer a person something and wait.
NEEDING_A_PERSON = (
    "EnterPlanMode",
    "OfferChromeSetup",
    "PauseGoal",
    "SetGoal",
    "ShowOnboardingRolePicker",
    "SuggestConnectors",
    "SuggestPluginInstall",
    "SuggestSkills",
    "SwitchModel",
    "propose_skills",
    "request_computer",
)
# These end within the turn. One that needs an approval or an answer raises an ordinary request.
_WITHIN_THE_TURN = """
    Agent Artifact ArtifactCheck ArtifactComments ArtifactData AskUserQuestion Bash CodeHost DesignSync Edit
    ExitPlanMode FetchInboxMessage GetGoal GetTask GitStatusCheck Glob Grep LSP ListConnectors ListMcpResourcesTool
    ListPlugins ListSkills MarkChapter McpTaskCheck McpTaskShowQuestion NoReplyNeeded NotebookEdit OtherAgentsCheck
    Projects PublishPlugin PushNotification Read ReadMcpResourceDirTool ReadMcpResourceTool ReadNotifications
    ReadWidgetContext ReportFindings SavePlugin SearchMcpRegistry SearchPlugins SearchSkills SendToProject
    SendToProjectContext SendUserFile SendUserMessage ShareOnboardingGuide Skill TaskCreate TaskGet TaskList TaskStop
    TaskUpdate ThreadsReadMessages TodoWrite ToolSearch WaitForMcpServers WebFetch WebSearch WrapUp Write memory_list
    memory_read memory_write read_app_message
"""
KNOWN = frozenset([*LEAVING, *DEFERRING, *NEEDING_A_PERSON, *_WITHIN_THE_TURN.split()])


def classify(tool_name: str, tool_input: Any) -> ToolUse:
    """Return what a call of one of Claude's tools does."""
    kind = _kind(tool_name)
    if not isinstance(tool_input, dict):
        return ToolUse(kind, tool_name, tool_input, subject=tool_name)

    subject = tool_input.get("command") or tool_input.get("file_path") or tool_input.get("url") or tool_name
    if kind == "shell":
        # A model rewords its description of a command when it makes the call again.
        arguments = _without(tool_input, "description")
        return ToolUse(kind, tool_name, arguments, str(subject), command=tool_input.get("command"))

    paths: tuple[str, ...] = ()
    path_field = _PATH_FIELDS.get(tool_name)
    if path_field in tool_input:
        paths = (str(tool_input[path_field]),)
    return ToolUse(kind, tool_name, tool_input, str(subject), paths=paths)


def _kind(tool_name: str) -> ToolKind:
    if tool_name == tool_names.SHELL:
        return "shell"
    if tool_name in READING:
        return "read"
    if tool_name in EDITING:
        return "edit"
    if tool_name == wire.QUESTION:
        return "question"
    if tool_name.startswith(MCP_PREFIX):
        return "mcp"
    return "other"


def withheld(unattended: bool, background_tasks: bool) -> list[str]:
    """Return the tools that a session is not offered."""
    names = list(LEAVING)
    if not background_tasks:
        names += DEFERRING
    if unattended:
        names += NEEDING_A_PERSON
    return names


def kept_in_workspace(tool_name: str, tool_input: Any) -> dict[str, Any] | None:
    """Return the input that keeps a subagent in its parent's folder, if the call asks for a worktree or a machine.

    Return None for any other call, whose input stays as it is.
    """
    if tool_name != "Agent" or not isinstance(tool_input, dict) or "isolation" not in tool_input:
        return None
    return _without(tool_input, "isolation")


def with_absolute_path(tool_input: Any, tool_name: str, cwd: str, home: str) -> Any:
    """Return the input of a call as PreToolUse shows it, where the path of a file to read or edit is absolute."""
    field = _PATH_FIELDS.get(tool_name)
    if tool_name not in ("Read", *EDITING) or not isinstance(tool_input, dict):
        return tool_input
    path = tool_input.get(field)
    if not isinstance(path, str):
        return tool_input
    if path.startswith("~/"):
        path = home + path[1:]
    return {**tool_input, field: os.path.normpath(os.path.join(cwd, path))}


def is_same_call(tool_name: str, first: Any, second: Any) -> bool:
    """Return whether two inputs are equal, but for the reply that an answered question carries in its input."""
    if tool_name == wire.QUESTION and isinstance(first, dict) and isinstance(second, dict):
        return first.get("questions") == second.get("questions")
    return bool(first == second)


def _without(tool_input: dict[str, Any], field: str) -> dict[str, Any]:
    return {name: value for name, value in tool_input.items() if name != field}
