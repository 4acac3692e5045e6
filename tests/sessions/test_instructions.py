"""A repository's instructions reach the model as they do in plain Claude Code."""

import json
import re

from pomelo.testing.script import tool
from tests.sessions.helpers import plain_claude
from tests.support import bash

WORK = "work/claude"
READ = tool("Read", file_path="sub/deep/a.py")
PATHS = {
    "NAME": '"*.py"',
    "BRACES": '"sub/**/*.{ts,py}"',
    "COMMAS": "other/**, sub/**",
    "BARE": "**/*.py",
    "LIST": "\n  - docs/** # prose\n  - 'sub/deep/*'\ndescription: more",
    "FOLDER": '["deep/**"]',
    "EVERY": '["**"]',
    "EXCEPTED": '["**/*.py", "!sub/deep/a.py"]',
    "ELSEWHERE": '["docs/**", "*.ts"]',
}
FILES = {
    "CLAUDE.md": "SAYS_ROOT",
    "sub/CLAUDE.md": "SAYS_NESTED @near.md `@code.md` @../top.md @../secrets/key\n\n<!-- SAYS_COMMENT -->\n",
    "sub/near.md": "SAYS_NEAR @CLAUDE.md",
    "sub/code.md": "SAYS_CODE",
    "top.md": "SAYS_TOP",
    "secrets/key": "SAYS_SECRET",
    "sub/.claude/CLAUDE.md": "SAYS_DOT",
    "sub/CLAUDE.local.md": "SAYS_LOCAL",
    "sub/.claude/rules/always.md": "SAYS_SUB_RULE",
    "sub/.claude/rules/some.md": '---\npaths: ["deep/*.py"]\n---\nSAYS_SUB_PATH',
    "sub/deep/CLAUDE.md": "A line of a long file.\n" * 600 + "SAYS_END",
    "sub/deep/a.py": "x = 1\n",
    "other/CLAUDE.md": "SAYS_OTHER",
    "other/b.txt": "",
    ".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(./secrets/**)"]}}),
    **{f".claude/rules/of/{name}.md": f"---\npaths: {paths}\n---\nSAYS_{name}" for name, paths in PATHS.items()},
}


def said(body):
    return sorted(re.findall(r"SAYS_([A-Z_]+)", body))


def test_nested_files_and_rules_with_paths_arrive_once_when_a_file_is_touched(pomelo_projects):
    project = pomelo_projects(FILES)
    expected = said(plain_claude(project, READ))
    assert {"NESTED", "BRACES", "LIST", "END"} <= set(expected) and not {"OTHER", "SECRET"} & set(expected)

    def hears(prompt, **options):
        project.client.ask(WORK, prompt, **options)
        return said(project.model.bodies[-1])

    project.client.start("work", permission_mode="acceptEdits")
    assert hears("hello") == ["EVERY", "ROOT"]
    assert hears(READ) == expected
    assert hears(READ) == expected
    hears(tool("Agent", description="read", prompt=READ))
    assert said(project.model.bodies[-2]) == expected  # the subagent's last request
    edit = tool("Edit", file_path="sub/deep/a.py", old_string="1", new_string="2")
    for touch in (bash("cat sub/deep/a.py"), edit):
        project.client.ask(WORK, "/clear", command=True)
        assert hears(touch) == expected
    assert "OTHER" in hears("Look at @other/b.txt")


def test_an_import_hands_over_no_file_that_the_policy_denies(pomelo_projects):
    policy = """#!/bin/sh\ngrep -q /key && d=deny || d=allow; echo "{\\"decision\\": \\"$d\\"}"\n"""
    project = pomelo_projects(
        {
            **FILES,
            ".claude/settings.json": "{}",
            "pom.yml": "agents: {policy: ./p, policy_timeout_sec: 60}",
            "p": policy,
        }
    )
    project.client.start("work")
    project.client.ask(WORK, READ)
    heard = said(project.model.bodies[-1])
    assert "NEAR" in heard and "SECRET" not in heard
