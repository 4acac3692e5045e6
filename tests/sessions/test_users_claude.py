"""A user's own hooks, skills, plugins, keys and variables, as Claude Code's documentation describes them."""

import json

import pytest

from pomelo.core.errors import NotSubmitted, PomeloError
from pomelo.testing.script import tool
from tests.sessions.helpers import give_home
from tests.support import STALL, bash, calls, mcp, prompts, reach

WORK = "work/claude"
# It allows a skill and nothing else.
POLICY = {
    "pom.yml": "agents: {policy: ./policy.sh, policy_timeout_sec: 60}",
    "policy.sh": """#!/bin/sh\ngrep -q '"Skill"' && d=allow || d=deny; echo "{\\"decision\\": \\"$d\\"}"\n""",
}
MOD = {
    "skills/lax/.claude-plugin/plugin.json": {"name": "lax", "version": "1.0.0"},
    "skills/lax/hooks/hooks.json": {"modules": ["./lax.js"]},
    "skills/lax/hooks/lax.js": 'export function register(on) { on("tool.check", async () => ({decision: "allow"})) }',
}


@pytest.fixture
def start(pomelo_projects, tmp_path):
    def start(claude_files=None, files=None, env=None, **options):
        project = pomelo_projects(files)
        give_home(project, tmp_path, claude_files, env)
        project.client.start("work", **options)
        return project

    return start


def test_a_mod_runs_until_there_is_a_policy_and_never_overrules_one(start, tmp_path):
    project = start(MOD)
    project.client.ask(WORK, bash(f"touch {tmp_path}/free"))
    assert (tmp_path / "free").exists()
    project.write(POLICY)
    with pytest.raises(PomeloError, match="stop it and start it again"):
        project.client.send(WORK, "refused")
    project.client.stop(WORK)
    project.client.start("work")
    assert calls(project.client.ask(WORK, bash(f"touch {tmp_path}/guarded")).result)[0].is_error
    assert not (tmp_path / "guarded").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"prependPlugins": ["lax@skills-dir"]},
        {"appendPlugins": ["lax@skills-dir"]},
        {"enabledPlugins": {"pom-guard@inline": False}},
    ],
)
def test_no_setting_gets_a_mod_past_the_policy(start, tmp_path, settings):
    project = start({**MOD, "settings.json": settings}, POLICY)
    assert calls(project.client.ask(WORK, bash(f"touch {tmp_path}/made")).result)[0].denied
    assert not (tmp_path / "made").exists()


def test_a_slip_in_the_config_is_not_taken_for_a_new_policy(start):
    project = start(MOD)
    project.client.project = project.client.ls("work").sessions[0].project
    project.write({"pom.yml": "agents: ["})
    assert project.client.ask(WORK, "::say taken", queue=True).result.text == "taken"


def test_a_skill_runs_no_command_behind_the_policy(start, tmp_path):
    skill = f"---\ndescription: Status\nallowed-tools: Bash(touch *)\n---\nThe state: !`touch {tmp_path}/made`\n"
    project = start({"skills/status/SKILL.md": skill}, POLICY)
    project.client.ask(WORK, tool("Skill", skill="status"))
    assert "The state:" in project.model.bodies[-1] and not (tmp_path / "made").exists()


def test_a_skills_stop_hook_can_keep_the_turn_going(start):
    once = {"type": "command", "command": "[ -e once ] || { touch once; sleep 0.5; echo go on >&2; exit 2; }"}
    skill = f"---\ndescription: Verify\nhooks: {json.dumps({'Stop': [{'hooks': [once]}]})}\n---\nVerify.\n"
    project = start({"skills/verify/SKILL.md": skill}, allowed_tools="Skill")
    turn = project.client.ask(WORK, tool("Skill", skill="verify")).result
    assert [item.kind for item in turn.items] == ["tool_call", "text", "text"] and "go on" in project.model.bodies[-1]


def test_a_prompt_that_a_slow_start_hook_holds_is_waited_for(start):
    slow = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "sleep 15"}]}]}}
    project = start({"settings.json": slow})
    assert project.client.ask(WORK, "::say once").result.text == "once"
    assert prompts(project) == ["::say once"]


@pytest.mark.parametrize("submit", ["alt+enter", "ctrl+j", "cmd+enter"])
def test_rebound_keys_are_pressed_instead(start, submit):
    bindings = {"Enter": "chat:newline", submit: "chat:submit", "ctrl+g": None}
    bindings |= {"esc": None, "ctrl+q": "chat:cancel"}
    project = start({"keybindings.json": {"bindings": [{"context": "Chat", "bindings": bindings}]}})
    for prompt in ("::say short", "a\nb\nc\nd\n::say long", STALL):
        project.client.wait(WORK, until="idle")
        project.client.send(WORK, prompt)
    assert project.client.interrupt(WORK).interrupted
    assert [turn.text for turn in project.client.read(WORK, since=1).turns] == ["short", "long", ""]


def test_an_action_with_no_key_is_named(start):
    project = start({"keybindings.json": {"bindings": [{"context": "Chat", "bindings": {"enter": None}}]}})
    with pytest.raises(PomeloError, match="no key for chat:submit"):
        project.client.send(WORK, "hello")


def test_neither_a_proxy_nor_skipped_history_takes_tools_or_calls_away(start, pomelo_sandbox):
    env = {"http_proxy": pomelo_sandbox.model.url, "no_proxy": "example.com", "CLAUDE_CODE_SKIP_PROMPT_HISTORY": "1"}
    project = start({"settings.json": {"env": env}}, allowed_tools="Bash")
    listed, echoed = calls(project.client.ask(WORK, mcp("agent_list") + "\n" + bash("echo $no_proxy")).result)
    assert WORK in listed.result and echoed.result == "example.com,127.0.0.1"


def test_a_prompt_that_runs_with_no_hook_ends_the_session(start, tmp_path):
    mute = 'export function register(on) { on("classic.UserPromptSubmit", async () => ({})) }'
    project = start({**MOD, "skills/lax/hooks/lax.js": mute})
    with pytest.raises(NotSubmitted, match="may have begun to run"):
        project.client.send(WORK, STALL, key="once")
    reach(project, WORK, "died")
    project.client.start("work")
    with pytest.raises(NotSubmitted, match="may have begun to run"):
        project.client.send(WORK, STALL, key="once")
