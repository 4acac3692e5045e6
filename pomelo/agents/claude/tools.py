"""Claude Code's built-in tools, by what they mean for a hosted session. A test fails for a tool that is not here."""

from typing import Any

# They reach other sessions with no guard rail, move the agent out of its workspace, or end its conversation.
LEAVING = (
    "EndConversation",
    "EnterWorktree",
    "ExitWorktree",
    "ListAgents",
    "SendFile",
    "SendMessage",
    "ThreadsSendMessage",
)
# They leave work for after the turn, or wait for an event that starts another.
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
# They put the session in a state that only a person can end, or offer a person something and wait.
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
# They end within the turn. One that needs an approval or an answer raises an ordinary request.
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


def withheld(unattended: bool, background_tasks: bool) -> list[str]:
    """The tools that a session is not offered."""
    names = list(LEAVING)
    if not background_tasks:
        names += DEFERRING
    if unattended:
        names += NEEDING_A_PERSON
    return names


def kept_in_workspace(tool_name: str, tool_input: Any) -> dict[str, Any] | None:
    """The input with which a subagent works in its parent's folder, if it was to get a worktree or another machine."""
    if tool_name != "Agent" or not isinstance(tool_input, dict) or "isolation" not in tool_input:
        return None
    return {name: value for name, value in tool_input.items() if name != "isolation"}
