"""A batch keeps the project's own Claude set-up that it was submitted with."""

import json

import pytest
from redis import Redis

from pomelo.core.errors import Invalid
from tests.fleet.helpers import finish, states, ticket, until, write

SECRET = "sk-not-for-redis-4711"
STAMP = '#!/bin/sh\necho {} >> "$CLAUDE_PROJECT_DIR/stamp.txt"\necho $POM_AGENT_ROLE >> "$ROLES"\n'
HOOKS = {"Stop": [{"hooks": [{"type": "command", "command": "./scripts/stamp.sh"}]}]}
SETUP = {".claude/settings.json": json.dumps({"hooks": HOOKS}), "scripts/stamp.sh": STAMP.format("submitted")}
ASKED_FOR = "agents:\n  project_config: true\n"


def everything_stored(project):
    redis = Redis(unix_socket_path=str(project.sandbox.home.socket("redis")))
    readers = {
        "string": redis.get,
        "hash": redis.hgetall,
        "set": redis.smembers,
        "stream": redis.xrange,
        "list": lambda key: redis.lrange(key, 0, -1),
        "zset": lambda key: redis.zrange(key, 0, -1),
        "none": str,
    }
    with redis:
        return repr([readers[redis.type(key).decode()](key) for key in redis.scan_iter()])


def test_a_ticket_has_the_set_up_of_its_submit_and_its_reviewer_runs_none_of_it(pomelo_projects, tmp_path):
    gate = tmp_path / "gate"
    waits = json.dumps({"agents": {"project_config": True}, "workspace": {"setup": until(gate)}})
    project = pomelo_projects({**SETUP, "pom.yml": waits})
    server = {"command": "false", "env": {"API_TOKEN": SECRET}}
    project.write({".mcp.json": json.dumps({"mcpServers": {"tracker": server}})})
    project.model.on("VERDICT", "::say VERDICT: APPROVE")
    work = ticket("a", write("scripts/stamp.sh", STAMP.format("rewritten")), review=True)
    project.client.env = {**project.sandbox.env, "ROLES": str(tmp_path / "roles")}
    batch = project.client.fleet.submit([work]).batch

    project.write({"scripts/stamp.sh": STAMP.format("later"), ".claude/settings.json": "{}", ".mcp.json": "{}"})
    gate.touch()
    status = finish(project, batch)
    assert states(status) == {"a": "done"}
    done = status["a"]
    assert project.git("show", f"{done.workspace}:stamp.txt") == "submitted"
    assert (tmp_path / "roles").read_text() == "claude\n"
    assert any("VERDICT" in request.prompt for request in project.model.requests)
    assert "the MCP server tracker did not connect" in done.notice
    stored = everything_stored(project)
    assert batch in stored and SECRET not in stored


def test_submit_and_doctor_name_what_they_leave_out_and_a_file_that_is_broken(pomelo_projects):
    project = pomelo_projects({**SETUP, ".claude/commands/deploy.md": "Deploy it"})

    def doctors_word():
        checks = json.loads(project.pom("doctor", "--json").stdout)["checks"]
        return next(check for check in checks if check["name"] == "project")

    left_out = "(the command deploy; the hook Stop); to load it, put `project_config: true` under `agents:` in pom.yml"
    notices = project.client.fleet.submit([ticket("a")], dry_run=True).notices  # also of pauses that others have left
    assert sum(notice.endswith(left_out) for notice in notices) == 1
    check = doctors_word()
    assert check["ok"] and check["detail"].endswith(left_out)

    project.write({"pom.yml": ASKED_FOR, ".mcp.json": '{"mcpServers": {},}'})
    with pytest.raises(Invalid, match=r"\.mcp\.json:1: bad JSON"):
        project.client.fleet.submit([ticket("a")])
    with pytest.raises(Invalid, match=r"\.mcp\.json:1: bad JSON"):
        project.client.start("work")
    check = doctors_word()
    assert not check["ok"] and ".mcp.json:1: bad JSON" in check["detail"]
