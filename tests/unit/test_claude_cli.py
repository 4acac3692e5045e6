"""What Claude Code's `AgentCli` says about calls and limits, beyond the contract that every agent CLI keeps."""

import hashlib

import pytest

from pomelo.agents.claude.cli import CLI
from pomelo.core.requests import Limits


def test_a_reworded_command_keeps_the_key_under_which_its_approval_was_stored():
    stored = hashlib.sha256(b'["Bash",{"command":"ls","timeout":5}]').hexdigest()[:32]
    assert CLI.classify("Bash", {"timeout": 5, "command": "ls", "description": "List"}).key == stored


def test_the_description_of_any_other_call_is_part_of_its_key():
    first, second = (CLI.classify("mcp__tracker__create", {"description": text}) for text in ("a", "b"))
    assert first.kind == "mcp" and first.key != second.key


@pytest.mark.parametrize(
    ("tool_name", "tool_input", "is_unasked"),
    [
        ("Write", {"file_path": "src/a.py"}, True),
        ("NotebookEdit", {"notebook_path": "a.ipynb"}, True),
        ("Write", {"file_path": "../a.py"}, False),
        ("Edit", {"file_path": ".git/config"}, False),
        ("NotebookEdit", {"notebook_path": "/etc/a.ipynb", "file_path": "a.py"}, False),
        ("Write", {}, False),
        ("Bash", {"command": "ls", "file_path": "a.py"}, False),
    ],
)
def test_accepting_edits_covers_only_ordinary_files_of_the_folder(tmp_path, tool_name, tool_input, is_unasked):
    use = CLI.classify(tool_name, tool_input)
    assert CLI.runs_unasked(Limits(permission_mode="acceptEdits"), use, str(tmp_path)) == is_unasked
    assert not CLI.runs_unasked(Limits(permission_mode="manual"), use, str(tmp_path))


@pytest.mark.parametrize(
    ("limits", "tool_name", "has_it"),
    [
        ({"disallowed_tools": "Bash(rm:*)"}, "Bash", False),
        ({"disallowed_tools": "mcp__docs"}, "mcp__docs__search", False),
        ({"disallowed_tools": "mcp__docs__*"}, "mcp__docs__search", False),
        ({"disallowed_tools": "mcp__docs"}, "mcp__docstore__search", True),
        ({"tools": "Read"}, "mcp__docs__search", True),
        ({"tools": "Read"}, "Bash", False),
        ({"tools": "default"}, "Bash", True),
    ],
)
def test_a_session_has_a_tool_unless_it_is_left_out_or_any_use_is_barred(limits, tool_name, has_it):
    assert CLI.has_tool(Limits(**limits), tool_name) == has_it


def test_a_reviewer_sees_no_content_that_the_tickets_agent_cannot():
    assert CLI.read_only_limits(Limits(tools="Write,Glob")).tools == ["Glob"]
    assert CLI.read_only_limits(Limits(tools="Bash")).tools == ["Read", "Grep", "Glob"]
