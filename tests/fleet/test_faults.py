"""A batch on a stack whose parts are killed."""

import json
import time

import pytest

from pomelo.testing import standin
from pomelo.testing.cluster import settled_leftovers
from pomelo.testing.sandbox import Sandbox, eventually
from tests.fleet.helpers import (
    files,
    finish,
    follow_fix,
    in_tool,
    light,
    run,
    states,
    store_of,
    ticket,
    turn_counts,
    turns,
    until,
    when,
    write,
)
from tests.support import bash, gate, is_gone, kill, prompts, reply


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox({"POM_CAPACITY": "2", "POM_FLOWER_PORT": "off"}, retries=True) as sandbox:
        sandbox.env["POM_CLAUDE"] = standin.install(sandbox.root / "claude", sandbox.env["POM_CLAUDE"])
        yield sandbox


@pytest.fixture
def project(sandbox):
    sandbox.model.reset()
    return sandbox.project()


def test_a_batch_ends_the_same_when_workers_the_api_and_redis_are_killed(project, tmp_path):
    """The first turn also outlasts the broker's visibility timeout, and the sweep that follows it."""
    sandbox, go, pids = project.sandbox, tmp_path / "go", tmp_path / "pids"
    long = ticket("long", bash(f"echo once >> log; {until(go)}", timeout=600_000), allowed_tools="Bash")
    checked = light("checked", check=f"echo $$ >> {pids}; [ $(wc -l < {pids}) -gt 1 ] || sleep 999")
    others = [light("bad", check="false", attempts=2), light("skipped", after="bad"), light("last", after="long")]
    batch = project.client.fleet.submit([long, checked, *others]).batch
    in_tool(project, "long")
    began = time.monotonic()
    eventually(lambda: pids.exists() and pids.read_text(), 60)
    assert when(project, "bad").state == "queued"  # the node takes two
    for process in ("scenario-worker", "worker", "api", "redis"):
        kill(sandbox, process)
    when(project, "checked", state="done")
    kill(sandbox, "redis")
    new = run(project, light("new"))
    assert new.ok and turn_counts(project, new) == {"new": 1} and is_gone(int(pids.read_text().split()[0]))
    time.sleep(max(0, began + 32 - time.monotonic()))
    go.touch()
    status = finish(project, batch)
    assert list(states(status).values()) == ["done", "done", "failed", "skipped", "done"]
    assert [found.attempts for found in status.tickets] == [1, 1, 2, 0, 1] and len(prompts(project)) == 1
    assert turn_counts(project, status) == {"long": 1, "checked": 1, "bad": 2, "last": 1}
    assert project.git("show", "pom/last:log") == "once"


@pytest.mark.parametrize("fault", ["down", "host"])
def test_a_turn_that_was_cut_short_goes_on_in_its_conversation(project, tmp_path, fault):
    project.model.on("^The check failed", gate(tmp_path / "go"), write("b.txt"))
    listed = [ticket("a", check="test -f b.txt", attempts=2), light("c", after="a")]
    batch = project.client.fleet.submit(listed, allowed_tools="Bash").batch
    when(project, "a", attempts=1, step="turn")
    in_tool(project, "a")
    if fault == "down":
        assert project.pom("down").returncode == project.pom("up").returncode == 0
    else:
        kill(project.sandbox, "host")
    (tmp_path / "go").touch()
    status = finish(project, batch)
    assert status.ok and status["a"].attempts == 2 and files(project, "pom/c") == {"a.txt", "b.txt", "c.txt"}
    assert [turn.stop_reason for turn in turns(project, status["a"])] == ["end_turn", "died", "end_turn"]


def test_blocked_tickets_cannot_fill_a_nodes_memory(sandbox):
    project = sandbox.project({"pom.yml": json.dumps({"agents": {"policy": """echo '{"decision": "ask"}'"""}})})
    batch = project.client.fleet.submit([light(f"t{n}") for n in range(19)]).batch
    eventually(lambda: project.client.fleet.status(batch).counts["blocked"] == 19, 120)
    stopped = [found for found in project.client.fleet.blocked() if "was stopped" in found.reason]
    alive = [session for session in project.client.ls(all_workspaces=True).sessions if session.alive]
    assert len(stopped) >= 2 and len(alive) == 19 - len(stopped) and follow_fix(project, stopped[0]).returncode == 0
    eventually(lambda: "approve" in (when(project, stopped[0].id).fix or ""))
    follow_fix(project, when(project, stopped[0].id))
    when(project, stopped[0].id, state="done")
    project.client.fleet.cancel(batch)
    assert finish(project, batch).counts["cancelled"] == 18 and project.client.workspaces() == []


def test_gc_deletes_what_is_old_and_nothing_that_is_in_use(project, tmp_path):
    store, state = store_of(project.sandbox), project.sandbox.home.path
    old = run(project, light("a"), light("bad", check="false", attempts=1))
    servers = {"mcpServers": {"extra": {"command": "true"}}}
    listed = [
        light("a"),
        ticket("b", gate(tmp_path / "go"), after="a", allowed_tools="Bash", extra_mcp_config=servers, allow_empty=True),
    ]
    active = project.client.fleet.submit(listed).batch
    assert project.client.fleet.gc("1h").batches == 0 and project.client.fleet.gc(0, dry_run=True).tickets >= 1
    assert project.client.fleet.status(old.batch).total == 2
    assert reply(project.pom("gc", "--older-than", "0", "--json"))["turns"] >= 1
    assert [found.batch for found in project.client.fleet.ls()] == [active] and turns(project, old["a"])
    (tmp_path / "go").touch()
    assert finish(project, active).ok and list(state.glob("tickets/*.mcp"))
    assert project.client.fleet.gc(0).tickets == 2
    eventually(lambda: not list((state / "sessions").iterdir()) and not list(state.glob("tickets/*.mcp")))
    assert settled_leftovers(store) == []
    assert files(project, "pom/b") == {"a.txt"} and project.git("for-each-ref", "refs/pomelo") == ""
