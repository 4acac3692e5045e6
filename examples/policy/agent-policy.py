#!/usr/bin/env python3
"""A policy to start from: work inside the workspace is allowed, secrets and force pushes are not, the rest asks.

Copy it into your project, and name it in pom.yml:

    agents:
      policy: ./scripts/agent-policy.py

Running the tests runs code that the agent wrote, so this limits accidents, not a hostile agent.
"""

import json
import re
import sys
from pathlib import Path

HARMLESS_TOOLS = {"Agent", "AskUserQuestion", "Skill", "ToolSearch"}  # what they go on to call is asked in turn
READ_TOOLS = {"Read", "Grep", "Glob"}
WRITE_TOOLS = {"Edit", "Write", "NotebookEdit"}
SECRET = re.compile(r"(^|[\s/])(\.env(\.\w+)?|\.ssh|\.aws|\.netrc|id_\w+|\S+\.pem)($|[\s/])")
FORBIDDEN = re.compile(r"\bsudo\b|\bgit\s+push\b.*\s(-f|--force|--delete|\+)")
ROUTINE = re.compile(r"(git (status|diff|log|show|add|commit)|ls|pwd|pytest|ruff|mypy|(npm|make|cargo|go) test)( |$)")
# A second command, a redirection, an expansion, or a path that leaves the workspace.
UNPLAIN = re.compile(r"[;&|<>`$\n]|[\s='\"][/~]|\.\./|--output|--no-index")


def decide(call: dict) -> tuple[str, str]:
    tool, fields = call["tool_name"], call["tool_input"]
    if tool in HARMLESS_TOOLS or tool.startswith("mcp__pom__"):
        return "allow", "it changes nothing by itself"
    if tool == "Bash":
        return decide_command(fields["command"].strip())
    if tool in READ_TOOLS | WRITE_TOOLS:
        named = fields.get("file_path") or fields.get("notebook_path") or fields.get("path") or "."
        return decide_file(Path(call["workspace_path"]), Path(named).expanduser(), tool in WRITE_TOOLS)
    return "ask", f"the policy has no rule for {tool}"


def decide_command(command: str) -> tuple[str, str]:
    if FORBIDDEN.search(command) or SECRET.search(command):
        return "deny", "no sudo, force pushes or secrets"
    if ROUTINE.match(command) and not UNPLAIN.search(command):
        return "allow", "a routine command"
    return "ask", "not a routine command"


def decide_file(workspace: Path, named: Path, writes: bool) -> tuple[str, str]:
    path = (workspace / named).resolve()
    if SECRET.search(str(path)):
        return "deny", "that file holds secrets"
    if not path.is_relative_to(workspace):
        return "deny" if writes else "ask", "that is outside the workspace"
    if writes and {".git", ".claude", "pom.yml", Path(__file__).name} & set(path.relative_to(workspace).parts):
        return "deny", "agents do not change their own rules"
    return "allow", "inside the workspace"


if __name__ == "__main__":
    decision, reason = decide(json.load(sys.stdin))
    print(json.dumps({"decision": decision, "reason": reason}))
