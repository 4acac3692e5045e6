"""A conversation keeps the project's rules that it had, when it is resumed."""

import json

from pomelo.testing.script import tool
from tests.support import calls, mcp

WORK = "work/claude"
SETTINGS = ".claude/settings.json"


def denying(*names):
    return {SETTINGS: json.dumps({"permissions": {"deny": [f"Read(./{name})" for name in names]}})}


def readable(project):
    folder = project.folder("work")
    steps = [tool("Read", file_path=str(folder / name)) for name in ("first", "second")]
    made = calls(project.client.ask(WORK, "\n".join(steps)).result)
    return [call.result.split()[-1] for call in made if not call.is_error]


def test_a_resumed_session_keeps_its_rules_until_they_are_dropped(pomelo_projects):
    project = pomelo_projects({"first": "one", "second": "two", **denying("first")})
    project.client.start("work")
    assert readable(project) == ["two"]

    project.client.stop(WORK)
    project.git("switch", "--quiet", "--create", "other")
    project.write(denying("second"))
    notice = project.client.start("work").notice
    assert readable(project) == []
    assert "Read(./first)" in notice and "--drop-policy" in notice and "second" not in notice

    project.client.stop(WORK)
    assert project.client.start("work", drop_policy=True).notice is None
    assert readable(project) == ["one"]


def test_a_session_keeps_the_rules_of_the_agent_that_started_it(pomelo_projects):
    project = pomelo_projects(denying("first"))
    project.client.start("work")
    (project.path / SETTINGS).unlink()
    project.client.ask(WORK, mcp("agent_start", role="helper"))
    project.client.stop("work/helper")
    assert "Read(./first)" in project.client.start("work", role="helper").notice

    project.client.stop("work/helper")
    assert project.client.start("work", role="helper", fresh=True).notice is None
