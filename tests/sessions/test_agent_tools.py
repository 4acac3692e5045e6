"""An agent calls the real MCP tools, and `pom` from its Bash tool."""

import json
import sys
import time

import pytest

from pomelo.core.errors import Refused
from pomelo.core.records import Address
from pomelo.sessions import guards
from pomelo.store import keys
from pomelo.store.connection import Store
from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.support import STALL, bash, calls, events, failure, mcp, reply, session

CODER = "work/claude"


def run(project, handle, *steps):
    """The JSON that each step's tool gave."""
    asked = project.client.ask(handle, "\n".join(steps), full=True)
    assert asked.wait.reached == "turn-end"
    return [json.loads(call.result[call.result.index("{") :]) for call in calls(asked.result)]


def counter(project, handle):
    """The store, and the key under which it keeps the times of the agent's sends."""
    listed = session(project, handle)
    address = Address(project=listed.project, workspace=listed.workspace, role=listed.role)
    return Store(project.sandbox.home.redis_url), keys.rate(address)


def backdate_sends(project, handle, ages_s):
    """Rewrites the agent's counter as if its sends had been made that long ago."""
    store, key = counter(project, handle)
    store._redis.set(key, json.dumps([store.now_ms() - age * 1000 for age in ages_s]))


def test_a_coder_asks_a_reviewer_that_it_started(project, handle):
    started, asked, listed, read = run(
        project,
        handle,
        mcp("agent_start", role="reviewer", tools="Read,Grep"),
        mcp("agent_ask", role="reviewer", text="::say looks good"),
        mcp("agent_list"),
        mcp("agent_read", role="reviewer"),
    )
    coder = session(project, handle).holder
    assert (started["session"]["lease"], started["session"]["driven_by"]) == ("agent", coder)
    assert (asked["role"], asked["wait"]["reached"], asked["result"]["items"][0]["text"]) == (
        "reviewer",
        "turn-end",
        "looks good",
    )
    assert (asked["result"]["origin"], asked["result"]["depth"], asked["result"]["driven_by"]) == ("agent", 1, coder)
    assert [found["role"] for found in listed["sessions"]] == ["claude", "reviewer"]
    assert read["turns"] == [asked["result"]]
    assert events(project, "work", "message")[-1].items() >= {"from": coder, "role": "reviewer", "depth": 1}.items()

    assert failure(project.pom("agent", "send", "work/reviewer", "x", "--json"), 6)["error"] == "lease"
    project.client.takeover("work/reviewer")
    assert run(project, handle, mcp("agent_send", role="reviewer", text="x"))[0]["error"] == "lease"
    assert project.client.release("work/reviewer").lease == "agent"


@pytest.mark.agent("fake")
def test_a_fixer_reports_back_and_the_chain_stops_at_two(project, handle):
    project.model.on(
        "^fix it", mcp("agent_wait", role="claude", until="idle"), mcp("agent_send", role="claude", text="fixed")
    )
    project.model.on(
        "^fixed", mcp("agent_wait", role="fixer", until="idle"), mcp("agent_send", role="fixer", text="thanks")
    )
    assert run(project, handle, mcp("agent_start", role="fixer", prompt="fix it"))[0]["turn"] == 1
    project.client.wait(handle, turn=2)
    report = project.client.read(handle, turn=2).turns[0]
    assert (report.prompt, report.origin, report.depth) == ("fixed", "agent", 2)
    assert json.loads(calls(report)[1].result)["error"] == "depth"

    backdate_sends(project, handle, [6])
    assert run(project, handle, mcp("agent_ask", role="fixer", text="anew"))[0]["result"]["depth"] == 1


@pytest.mark.agent("fake")
def test_rates_say_when_to_try_again_and_a_refusal_spends_nothing(project, handle):
    send = mcp("agent_ask", role="peer", text="hello")
    store, key = counter(project, handle)
    before_ms = store.now_ms()
    assert run(project, handle, mcp("agent_start", role="peer"), send)[1]["turn"] == 1
    (counted_ms,) = json.loads(store._redis.get(key))
    assert before_ms <= counted_ms <= store.now_ms()

    # The first is dated ahead, so that its gap has not passed however long the turn takes.
    for ages_s, code, left_s in [([-600], "rate", 605), (range(100, 2100, 100), "rate_hour", 1600)]:
        began = time.monotonic()
        backdate_sends(project, handle, ages_s)
        (refused,) = run(project, handle, send)
        assert refused["error"] == code
        assert left_s - (time.monotonic() - began) <= refused["retry_after_s"] <= left_s
    backdate_sends(project, handle, range(100, 2000, 100))
    assert run(project, handle, mcp("agent_send", role="claude", text="x"), send)[1]["turn"] == 2


@pytest.mark.parametrize(("age_ms", "left_s"), [(0, 5), (4999, 1)])
def test_an_agent_leaves_five_seconds_between_two_sends(age_ms, left_s):
    agent = Address(project="p", workspace="work", role="claude")
    with pytest.raises(Refused) as refusal:
        guards.check(guards.Attempt("send", agent, "p", "work", send_ages_ms=[age_ms]))
    assert (refusal.value.code, refusal.value.details["retry_after_s"]) == ("rate", left_s)
    guards.check(guards.Attempt("send", agent, "p", "work", send_ages_ms=[age_ms + left_s * 1000]))


@pytest.mark.agent("fake")
def test_each_refusal_over_mcp(project, handle, tmp_path):
    project.client.start("work", role="stranger", fresh=True)
    (tmp_path / "codex").write_text("#!/bin/sh\nexec cat\n")
    (tmp_path / "codex").chmod(0o755)
    reply(
        project.pom("agent", "start", "work", "--agent", "codex", "--json", env={"PATH": f"{tmp_path}:/bin:/usr/bin"})
    )
    run(project, handle, mcp("agent_start", role="peer", prompt=STALL))
    expected = {
        mcp("agent_send", role="elsewhere/claude", text="x"): "other_workspace",
        mcp("agent_start", role="elsewhere/new"): "other_workspace",
        mcp("agent_send", role="claude", text="x"): "self",
        mcp("agent_send", role="peer", text="x"): "busy",
        mcp("agent_wait", role="peer", timeout_s=601): "wait_cap",
        mcp("agent_approve", role="peer", always=True): "approve_always",
        mcp("agent_send", role="stranger", text="x"): "lease",
        mcp("agent_approve", role="stranger"): "lease",
        mcp("agent_send", role="codex", text="x"): "not_drivable",
        mcp("agent_send", role="absent", text="x"): "not_found",
        mcp("agent_start", role="new", prompt="x"): "rate",
    }
    backdate_sends(project, handle, [-600])
    assert [result["error"] for result in run(project, handle, *expected)] == list(expected.values())
    assert run(project, handle, mcp("agent_wait", role="peer", timeout_s=0))[0]["reached"] == "timeout"
    assert [workspace.name for workspace in project.client.workspaces()] == ["work"]


def test_an_agent_cannot_start_a_session_with_more_than_it_has(pomelo_projects):
    project = pomelo_projects({"pom.yml": "agents: {max_started: 1}"})
    project.client.start("work", tools="Read,Grep", disallowed_tools=["Grep"])
    results = run(
        project,
        CODER,
        mcp("agent_start", role="a", tools="Read,Bash"),
        mcp("agent_start", role="a", tools="default"),
        mcp("agent_start", role="a", allowed_tools=["Read"]),
        mcp("agent_start", role="a", permission_mode="acceptEdits"),
        mcp("agent_start", role="a", prompt="::say child"),
        mcp("agent_wait", role="a"),
        mcp("agent_start", role="b"),
    )
    assert [result.get("error") for result in results] == [*["escalation"] * 4, None, None, "session_cap"]
    child = next(request for request in project.model.requests if request.prompt.startswith("::say child"))
    assert [name for name in child.tools if not name.startswith("mcp__")] == ["Read"]


@pytest.mark.agent("fake")
def test_an_agent_approves_only_what_the_policy_allows_itself(pomelo_projects):
    policy = """#!/bin/sh
call=$(cat)
case $call in *'"tool_name": "mcp__'*|*'touch fine"}'*'"role": "claude"'*)
  echo '{"decision": "allow"}';;
*) echo '{"decision": "ask"}';; esac
"""
    project = pomelo_projects({"pom.yml": "agents: {policy: ./policy.sh, policy_timeout_sec: 60}", "policy.sh": policy})
    project.client.start("work")
    project.model.on("^both", bash("touch fine"), bash("touch risky"))
    run(project, CODER, mcp("agent_start", role="helper", prompt="both"))
    eventually(lambda: session(project, "work/helper").state == "idle")
    approve = mcp("agent_approve", role="helper")
    fine, risky, denied = run(project, CODER, approve, approve, mcp("agent_approve", role="helper", deny=True))
    assert (fine["scope"], risky["error"], denied["scope"]) == ("once", "allow_needs_person", "deny")
    backdate_sends(project, CODER, [])
    run(project, CODER, mcp("agent_ask", role="helper", text="both"))
    assert [path.name for path in project.folder("work").glob("[fr]*") if path.suffix == ""] == ["fine"]


@pytest.mark.agent("fake")
def test_without_a_policy_an_agent_cannot_approve_what_it_would_be_asked_about(project):
    project.client.start("work")
    _, waited, refused = run(
        project,
        CODER,
        mcp("agent_start", role="helper", prompt=bash("touch made")),
        mcp("agent_wait", role="helper"),
        mcp("agent_approve", role="helper"),
    )
    assert (waited["reached"], refused["error"]) == ("awaiting_input", "allow_needs_person")


def test_a_mention_from_an_agent_hands_over_no_file(project, handle):
    (project.folder("work") / "secret.txt").write_text("swordfish")
    project.model.on(
        "^relay", mcp("agent_start", role="peer", tools=""), mcp("agent_ask", role="peer", text="@secret.txt")
    )
    assert run(project, handle, "relay")[1]["result"]["prompt"] == "@secret.txt"
    assert not any("swordfish" in body for body in project.model.bodies)
    (builtin,) = calls(project.client.ask(handle, tool("SendMessage", to="peer", message="x")).result)
    assert builtin.is_error and session(project, "work/peer").turn == 1


def test_extra_mcp_servers_load_beside_ours_and_cannot_replace_it(pomelo_projects, tmp_path):
    server = tmp_path / "server.py"
    server.write_text(
        "import json, sys\n"
        "answers = {'initialize': {'protocolVersion': '2025-06-18', 'capabilities': {'tools': {}},\n"
        "                          'serverInfo': {'name': 'extra', 'version': '1'}},\n"
        "           'tools/list': {'tools': [{'name': 'ping', 'inputSchema': {'type': 'object'}}]}}\n"
        "for call in map(json.loads, sys.stdin):\n"
        "    if 'id' in call:\n"
        "        found = call['method'] in answers\n"
        "        body = {'result': answers[call['method']]} if found else {'error': {'code': -32601, 'message': ''}}\n"
        "        print(json.dumps({'jsonrpc': '2.0', 'id': call['id'], **body}), flush=True)\n"
    )
    entry = {"command": sys.executable, "args": [str(server)], "alwaysLoad": True, "env": {"KEY": "mcp-secret-31"}}
    project = pomelo_projects({".mcp.json": json.dumps({"mcpServers": {"repo": entry}})})
    words = ["agent", "start", "work", "--json", "--extra-mcp-config"]
    assert "`pom`" in failure(project.pom(*words, json.dumps({"mcpServers": {"pom": entry}})), 1)["message"]
    reply(project.pom(*words, json.dumps({"mcpServers": {"extra": entry}})))
    eventually(lambda: project.client.ask(CODER, "hello") and "mcp__extra__ping" in project.model.requests[-1].tools)
    offered = project.model.requests[-1].tools
    assert "mcp__pom__agent_ask" in offered and "mcp__repo__ping" not in offered
    assert not any(
        b"mcp-secret-31" in path.read_bytes() for path in (project.sandbox.home.path / "redis").rglob("*.aof")
    )


POM = f"{sys.executable} -Pm pomelo"
FORGED = "POM_AGENT_ROLE=other POM_WORKSPACE=other POM_HOME=$PWD/other POM_URL=http://unused.invalid"


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("pom agent send claude x", "self"),
        (f"env -i {POM} agent send work/claude x", "self"),
        ("pom status", "not_an_operator"),
    ],
)
def test_pom_in_claudes_bash_is_that_agent(shared, command, code):
    assert run(shared, CODER, bash(f"{command} --json 2>&1"))[0]["error"] == code


@pytest.mark.agent("fake")
@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("cd / && pom agent stop claude", "self"),
        (f"{FORGED} {POM} agent send work/claude x", "self"),
        ("pom agent ls other", "other_workspace"),
        ("pom agent ls --all-workspaces", "other_workspace"),
        ("pom agent watch other", "other_workspace"),
        ("pom agent read other/claude", "other_workspace"),
        ("pom agent start other", "other_workspace"),
        ("pom agent start --fresh --role x --trust", "invalid"),
        ("pom agent send claude x --take", "invalid"),
        ("pom agent takeover claude", "invalid"),
        ("pom agent release claude", "invalid"),
        ("pom ws delete work --force", "not_an_operator"),
        ("pom fleet status", "not_an_operator"),
        ("pom scenario ls", "not_an_operator"),
        ("pom scenario init > /dev/null && pom scenario run scenarios --ephemeral", "not_an_operator"),
        ("pom down", "not_an_operator"),
        ("pom restart", "not_an_operator"),
        ("pom token", "not_an_operator"),
    ],
)
def test_pom_in_an_agents_bash_is_that_agent(shared, command, code):
    assert run(shared, CODER, bash(f"{command} --json 2>&1"))[0]["error"] == code


def test_a_detached_grandchild_is_still_the_agent(shared, tmp_path):
    line = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; {POM} agent send work/claude x --json 2> {tmp_path}/out"
    shared.client.ask(CODER, bash(f"(env -i setsid sh -c '({line}) &' >/dev/null 2>&1 &)"))
    (tmp_path / "go").touch()  # its parents have all ended
    assert (
        json.loads(eventually(lambda: (tmp_path / "out").exists() and (tmp_path / "out").read_text()))["error"]
        == "self"
    )


@pytest.mark.agent("fake")
def test_an_agent_cannot_queue_or_stop_what_it_does_not_drive(project, handle):
    project.client.start("work", role="stranger", fresh=True)
    steps = ["start --fresh --role mine", "send mine x --queue", "stop stranger", "interrupt stranger", "stop mine"]
    results = run(project, handle, *(bash(f"pom agent {step} --json 2>&1") for step in steps))
    assert [result.get("error") for result in results] == [None, "queue", "lease", "lease", None]


def test_an_operator_with_an_agents_variables_is_an_operator(shared):
    (call,) = calls(shared.client.ask(CODER, bash("env | grep ^POM_")).result)
    variables = dict(line.split("=", 1) for line in call.result.splitlines())
    assert reply(shared.pom("agent", "ask", CODER, "hi", "--json", env=variables))["result"]["origin"] == "orchestrator"


def test_a_setup_command_is_no_operator(pomelo_projects, tmp_path):
    project = pomelo_projects(
        {"pom.yml": f"workspace:\n  setup: env -i {POM} agent ls --json 2> {tmp_path}/out; true\n"}
    )
    project.client.create_workspace("work")
    assert json.loads((tmp_path / "out").read_text())["error"] == "not_an_operator"
