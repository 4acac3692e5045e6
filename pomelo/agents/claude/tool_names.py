"""The names of those of Claude Code's tools that people write and read. The command line loads this module."""

SHELL = "Bash"
DOCUMENTED = (
    "Agent",
    "AskUserQuestion",
    SHELL,
    "Edit",
    "Glob",
    "Grep",
    "NotebookEdit",
    "Read",
    "Skill",
    "Task",
    "TodoWrite",
    "WebFetch",
    "WebSearch",
    "Write",
)
