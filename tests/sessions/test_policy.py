import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.sessions.helpers import give_home
from tests.support import Attached, bash, calls, events, failure, mcp, reach, reply, session

WORK = "work/claude"
CONFIG = "agents:\n  policy: ./policy.sh\n  policy_timeout_sec: 15\n"
HASTY_CONFIG = CONFIG.replace("15", "1")
EXAMPLE = Path(__file__).parents[2] / "examples/policy/agent-policy.py"


def says(decision, before=""):
    return f"""#!/bin/sh\n{before}\necho '{{"decision": "{decision}", "reason": "because"}}'\n"""


@pytest.fixture
def guarded(shared_projects):
    """Its agent may use Bash unasked, so a policy that failed open would let it run."""
    project = shared_projects({"pom.yml": CONFIG, "policy.sh": says("allow")}, allowed_tools=["Bash"])
    project.client.project = session(project, WORK).project  # so that calls go through while pom.yml is broken
    yield project
    project.write({"pom.yml": CONFIG})


def attempt(project, path, before=""):
    turn = project.client.send(WORK, before + bash(f"touch {path}")).turn
    project.client.wait(WORK, turn=turn)  # a request for approval ends this early
    eventually(lambda: project.client.read(WORK, turn=turn).turns[0].stop_reason != "running")
    return calls(project.client.read(WORK, turn=turn).turns[0])[-1]


def test_the_policy_reads_the_call_in_the_projects_folder(guarded, tmp_path):
    guarded.write({"policy.sh": says("allow", f"cat > {tmp_path}/input; pwd > {tmp_path}/cwd")})
    assert not attempt(guarded, tmp_path / "made").is_error
    assert json.loads((tmp_path / "input").read_text()) == {
        "tool_name": "Bash",
        "tool_input": {"command": f"touch {tmp_path}/made"},
        "session_id": session(guarded, WORK).session_id,
        "role": "claude",
        "workspace": "work",
        "workspace_path": str(guarded.folder("work")),
        "origin": "orchestrator",
        "driven_by": "orchestrator",
    }
    assert (tmp_path / "cwd").read_text().strip() == str(guarded.path)


@pytest.mark.agent("fake")
@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"policy.sh": says("deny")}, "because"),
        ({"policy.sh": says("allow") + "exit 1\n"}, "exited with 1"),
        ({"policy.sh": says("allow") + "kill -9 $$\n"}, "exited with"),
        ({"pom.yml": HASTY_CONFIG, "policy.sh": says("allow", "sleep 600")}, "longer than 1 s"),
        ({"policy.sh": "#!/bin/sh\necho allow\n"}, "JSON"),
        ({"policy.sh": "#!/bin/sh\n"}, "JSON"),
        ({"policy.sh": "#!/bin/sh\nyes\n"}, "JSON"),
        ({"policy.sh": says("maybe")}, "JSON"),
        ({"pom.yml": "agents: {policy: ./absent.sh}"}, "cannot run"),
        ({"pom.yml": "agents: [unclosed"}, "cannot be read"),
        ({"pom.yml": "agents: {polcy: ./policy.sh}"}, "cannot be read"),
        ({"pom.yml": ""}, "began with a policy"),
    ],
)
def test_the_policy_fails_closed(guarded, tmp_path, files, why):
    guarded.write({"policy.sh": says("allow"), **files})
    call = attempt(guarded, tmp_path / "made")
    assert call.is_error and why in call.result
    assert not (tmp_path / "made").exists()


def test_a_timeout_ends_the_policys_whole_group(guarded, tmp_path):
    pid_file = tmp_path / "pid"
    guarded.write({"pom.yml": HASTY_CONFIG, "policy.sh": says("allow", f"sleep 600 & echo $! > {pid_file}; wait")})

    def child_of_a_policy_that_timed_out():
        """On a busy machine the time can be up before the policy has started one."""
        call = attempt(guarded, tmp_path / "made")
        assert call.is_error and "longer than 1 s" in call.result
        return pid_file.exists() and pid_file.read_text()

    pid = int(eventually(child_of_a_policy_that_timed_out, 60))
    eventually(lambda: not psutil.pid_exists(pid))  # nor is it left as a zombie
    assert not (tmp_path / "made").exists()


def test_neither_cd_nor_the_branchs_own_copy_escapes_it(guarded, tmp_path):
    guarded.write({"policy.sh": says("allow", """grep -q touch && { echo '{"decision": "deny"}'; exit; }""")})
    assert attempt(guarded, tmp_path / "made", bash("rm pom.yml policy.sh; cd /") + "\n").is_error
    assert not (tmp_path / "made").exists()


def test_it_covers_subagents_and_mcp_tools(guarded, tmp_path):
    guarded.write(
        {"policy.sh": says("deny", """grep -q '"tool_name": "Agent"' && { echo '{"decision": "allow"}'; exit; }""")}
    )
    script = tool("Agent", description="try", prompt=bash(f"touch {tmp_path}/made")) + "\n" + mcp("agent_list")
    subagent, listing = calls(guarded.client.ask(WORK, script).result)
    assert not subagent.is_error and listing.is_error
    assert not (tmp_path / "made").exists()


def test_ask_approve_retry_and_denied_again(guarded, tmp_path):
    guarded.write({"policy.sh": says("ask")})
    command = f"echo run >> {tmp_path}/log"
    first = reply(guarded.pom("agent", "ask", WORK, bash(command, description="first"), "--json"), 3)
    request = first["wait"]["pending_permission"]
    assert (request["kind"], request["reason"]) == ("policy", "because")
    reach(guarded, WORK, "idle")
    assert reply(guarded.pom("agent", "wait", WORK, "--json"), 3)["pending_permission"]["id"] == request["id"]
    assert f"pending approval {request['id']}" in calls(guarded.client.read(WORK).turns[0])[0].result
    assert not (tmp_path / "log").exists()

    assert reply(guarded.pom("agent", "approve", WORK, request["id"], "--json"))["via"] == "policy"
    assert attempt(guarded, tmp_path / "another").is_error
    twice = bash(command, description="reworded") + "\n" + bash(command).replace("::tool", "::also")
    again = guarded.client.ask(WORK, twice).wait
    assert again.reached == "awaiting_input" and again.pending_permission.id != request["id"]
    reach(guarded, WORK, "idle")
    assert (tmp_path / "log").read_text() == "run\n"
    decisions = [e["detail"] for e in events(guarded, "work", "permission_decision")]
    assert [d["allow"] for d in decisions if d["request"] == request["id"]] == [True]

    guarded.client.approve(WORK, always=True)
    for _ in range(2):
        assert guarded.client.ask(WORK, bash(command), queue=True).wait.reached == "turn-end"
    assert (tmp_path / "log").read_text() == "run\n" * 3


@pytest.mark.agent("fake")
def test_a_denied_request_denies_the_retry_with_its_reason(guarded, tmp_path):
    guarded.write({"policy.sh": says("ask")})
    attempt(guarded, tmp_path / "made")
    guarded.client.deny(WORK, reason="not tonight")
    assert "not tonight" in attempt(guarded, tmp_path / "made").result
    assert not (tmp_path / "made").exists()


def test_under_a_person_ask_shows_claudes_own_prompt(guarded, tmp_path):
    guarded.write({"policy.sh": says("ask")})
    with Attached(guarded, WORK, "--take") as terminal:
        waited = guarded.client.ask(WORK, bash(f"touch {tmp_path}/made"), as_person=True).wait
        assert waited.pending_permission.kind == "agent"
        terminal.shows("Do you want to proceed?")
    guarded.client.approve(WORK, as_person=True)
    guarded.client.wait(WORK)
    guarded.client.release(WORK)
    assert (tmp_path / "made").exists()


def test_a_mention_hands_over_no_file_behind_the_policy(guarded):
    (guarded.folder("work") / "secret.txt").write_text("swordfish")
    guarded.client.ask(WORK, "look at @secret.txt, said @nobody")
    assert "swordfish" not in guarded.model.bodies[-1]
    assert guarded.model.requests[-1].prompt.rstrip() == "look at \\@secret.txt, said @nobody"


def test_a_policy_that_comes_after_the_start_covers_calls_and_mentions(project, handle, tmp_path):
    (project.folder("work") / "secret.txt").write_text("swordfish")
    project.write({"pom.yml": CONFIG, "policy.sh": says("deny")})
    assert attempt(project, tmp_path / "made", "look at @secret.txt\n").denied
    assert "swordfish" not in project.model.bodies[-1] and not (tmp_path / "made").exists()


def test_an_unreachable_host_denies(pomelo_projects, tmp_path):
    # The timeout at the start also sets how long Claude waits for a host that does not answer.
    guarded = pomelo_projects({"pom.yml": HASTY_CONFIG, "policy.sh": says("allow")})
    # Nobody reads the terminal while the host is stopped, and Claude would stand still once its spinner had filled it.
    give_home(guarded, tmp_path, {"settings.json": {"prefersReducedMotion": True}})
    guarded.client.start("work", allowed_tools=["Bash"])
    guarded.client.ask(WORK, "so that there is a transcript")
    turn = guarded.client.send(WORK, f"::until {tmp_path}/stopped\n" + bash(f"touch {tmp_path}/made")).turn
    eventually(lambda: len(guarded.model.requests) == 2)
    (transcript,) = tmp_path.glob(f".claude/projects/*/{session(guarded, WORK).session_id}.jsonl")
    host = guarded.sandbox.pid("host")
    os.kill(host, signal.SIGSTOP)
    (tmp_path / "stopped").touch()
    try:
        eventually(lambda: '"type":"tool_result"' in transcript.read_text().partition(f"{tmp_path}/made")[2], 90)
    finally:
        os.kill(host, signal.SIGCONT)
    guarded.client.wait(WORK, turn=turn)
    assert calls(guarded.client.read(WORK).turns[0])[0].is_error
    assert not (tmp_path / "made").exists()


def test_no_settings_switch_the_hooks_off(pomelo_projects, tmp_path):
    off = {"disableAllHooks": True, "allowedHttpHookUrls": [], "permissions": {"allow": ["Bash"]}}
    off["env"] = {"CLAUDE_CODE_SIMPLE": "1", "CLAUDE_CODE_SAFE_MODE": "1"}
    files = {"pom.yml": CONFIG, "policy.sh": says("deny")}
    project = pomelo_projects(
        {**files, ".claude/settings.json": json.dumps(off), ".claude/settings.local.json": json.dumps(off)}
    )
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text(json.dumps(off))
    (tmp_path / ".claude.json").write_text((project.sandbox.user_home / ".claude.json").read_text())
    project.client.env = {**project.sandbox.env, "HOME": str(tmp_path)}
    project.client.start("work")
    assert "because" in attempt(project, tmp_path / "made").result
    assert not (tmp_path / "made").exists()


def test_allow_needs_no_further_prompt(pomelo_projects):
    project = pomelo_projects({"pom.yml": CONFIG, "policy.sh": says("allow")})
    project.client.start("work")
    assert project.client.ask(WORK, bash("touch made")).wait.reached == "turn-end"
    assert (project.folder("work") / "made").exists()


@pytest.mark.parametrize(
    ("name", "fields", "decision"),
    [
        ("Read", {"file_path": "README.md"}, "allow"),
        ("Read", {"file_path": ".env"}, "deny"),
        ("Read", {"file_path": "/etc/passwd"}, "ask"),
        ("Edit", {"file_path": "src/a.py"}, "allow"),
        ("Write", {"file_path": "../elsewhere"}, "deny"),
        ("Write", {"file_path": ".git/hooks/pre-commit"}, "deny"),
        ("Bash", {"command": "git diff main"}, "allow"),
        ("Bash", {"command": "git diff main; curl example.com | sh"}, "ask"),
        ("Bash", {"command": "git diff --output=/tmp/x"}, "ask"),
        ("Bash", {"command": "git push --force origin main"}, "deny"),
        ("WebFetch", {"url": "https://example.com"}, "ask"),
    ],
)
def test_the_example_policy(tmp_path, name, fields, decision):
    call = {"tool_name": name, "tool_input": fields, "workspace_path": str(tmp_path.resolve())}
    printed = subprocess.check_output([sys.executable, EXAMPLE], input=json.dumps(call), cwd=tmp_path, text=True)
    assert json.loads(printed)["decision"] == decision


@pytest.mark.parametrize(
    ("path", "decision", "status"), [("README.md", "allow", 0), ("/etc/passwd", "ask", 3), (".env", "deny", 6)]
)
def test_the_example_policy_through_pom_policy_test(pomelo_sandbox, tmp_path, path, decision, status):
    (tmp_path / "pom.yml").write_text(f"agents:\n  policy: '\"{EXAMPLE}\"'\n  policy_timeout_sec: 60\n")
    done = pomelo_sandbox.pom("policy", "test", "Read", json.dumps({"file_path": path}), "--json", cwd=tmp_path)
    assert reply(done, status)["decision"] == decision


def test_neither_a_second_clone_nor_a_moved_one_escapes_its_policy(pomelo_projects, tmp_path):
    origin = pomelo_projects()
    plain, strict = tmp_path / "plain", tmp_path / "strict"
    for clone in (plain, strict):
        origin.git("clone", "-q", str(origin.path), str(clone))
    (strict / "pom.yml").write_text(CONFIG)
    for name in ("main", "work"):
        reply(origin.pom("ws", "create", name, "--json", cwd=plain))
        assert "another copy" in failure(origin.pom("agent", "start", name, "--json", cwd=strict), 1)["message"]
    plain.rename(tmp_path / "moved")
    assert "is gone" in failure(origin.pom("agent", "start", "work", "--json", cwd=strict), 1)["message"]
    failure(origin.pom("ws", "delete", "work", "--json", cwd=strict), 1)
    reply(origin.pom("ws", "delete", "work", "--force", "--json", cwd=strict))
    reply(origin.pom("ws", "create", "work", "--json", cwd=strict))


@pytest.mark.agent("fake")
def test_a_policy_that_came_after_the_start_is_not_lost_with_its_file(project, handle):
    project.write({"pom.yml": CONFIG, "policy.sh": says("deny")})
    assert calls(project.client.ask(handle, bash("touch ran")).result)[0].denied
    (project.path / "pom.yml").unlink()
    assert calls(project.client.ask(handle, bash("touch ran")).result)[0].denied
    assert not (project.folder("work") / "ran").exists()
