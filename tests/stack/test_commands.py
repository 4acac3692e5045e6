import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pexpect
import pytest

from pomelo import Client
from pomelo.core.errors import NotFound, Unauthorized
from pomelo.testing.sandbox import Sandbox, eventually
from tests.stack.in_process import pom_in_process
from tests.stack.stacks import NO_FLOWER, PATIENCE_S
from tests.support import bash, calls, failure, is_gone, reply

WORK = "work/claude"


def test_racing_commands_start_one_stack_in_an_awkward_home(tmp_path):
    home = tmp_path / ("état " + "long " * 25) / "state"
    with Sandbox({"POM_HOME": str(home)}) as sandbox:
        project = sandbox.project()
        with ThreadPoolExecutor() as pool:
            assert [done.returncode for done in pool.map(lambda _: project.pom("agent", "ls"), range(5))] == [0] * 5
        status = reply(project.pom("up", "--json"))
        names = {"api", "worker", "scenario-worker", "host", "redis", "flower"}
        assert {process["name"] for process in status["processes"]} == names
        assert [node["alive"] for node in status["nodes"]] == [True]
        assert (home / "logs/supervisor.log").read_text().count("started api") == 1
        assert home.stat().st_mode & 0o777 == 0o700
        project.client.start("work", trust=True)
        assert project.client.ask(WORK, "a\ttab\n::say through the editor").result.text == "through the editor"
        assert "ready" in project.pom("logs", "host").stdout


def test_the_portable_paths_know_an_agent_and_end_its_orphans(tmp_path):
    with Sandbox({**NO_FLOWER, "POM_PORTABLE": "1"}) as sandbox:
        project = sandbox.project()
        project.client.start("work", allowed_tools=["Bash"])
        (call,) = calls(project.client.ask(WORK, bash("pom agent send claude x --json 2>&1")).result)
        assert '"self"' in call.result
        pid, go, out = (tmp_path / name for name in ("pid", "go", "out"))
        line = f"echo $$ > {pid}; until [ -e {go} ]; do sleep 0.05; done; pom agent stop claude --json 2> {out}"
        orphan = f"(setsid sh -c '{line}; exec sleep 999' >/dev/null 2>&1 &)"
        project.client.ask(WORK, bash(f"{orphan}; until [ -s {pid} ]; do sleep 0.05; done"))
        go.touch()
        assert '"self"' in eventually(lambda: out.exists() and out.read_text(), PATIENCE_S)
        project.client.stop(WORK)
        eventually(lambda: is_gone(int(pid.read_text())))


def test_a_taken_default_port_moves_and_a_chosen_one_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as taken, Sandbox(NO_FLOWER) as sandbox:
        port = taken.getsockname()[1]
        assert "cannot listen" in failure(sandbox.pom("up", "--json", env={"POM_API_PORT": str(port)}), 1)["message"]
        (sandbox.home.path / "supervisor.json").write_text(json.dumps({"ports": {"api": port}, "processes": {}}))
        assert not reply(sandbox.pom("up", "--json", env={"POM_API_PORT": ""}))["api_url"].endswith(f":{port}")


def test_doctor_and_up_name_what_is_missing(tmp_path):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    with Sandbox() as sandbox:
        assert reply(sandbox.project().pom("doctor", "--json"))["ok"]
        project = sandbox.project({"pom.yml": "agents:\n  policy: ./absent.sh\n"})
        bare = {"PATH": str(tmp_path), "ANTHROPIC_AUTH_TOKEN": ""}
        found = {
            c["name"]: c["detail"] for c in reply(project.pom("doctor", "--json", env=bare), 1)["checks"] if not c["ok"]
        }
        assert found.keys() == {"redis", "login", "project"}
        assert "apt-get install" in found["redis"] and "claude auth login" in found["login"]
        assert "POM_CLAUDE" in project.pom("doctor", env={"POM_CLAUDE": "/absent"}).stdout
        assert "apt-get install" in failure(project.pom("agent", "ls", "--json", env=bare), 1)["message"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("agent send", "required"),
        ("agent frobnicate", "invalid choice"),
        ("agent ls --nope", "--nope"),
        ("agent ls absent", "no workspace absent"),
        ("agent send work/Upper x", "bad role"),
        ("agent send a..b/claude x", "bad workspace"),
        ("agent send work/ x", "bad role"),
        ("agent send work/absent x", "no session"),
        ("agent wait work/absent", "no session"),
        ("agent send work/claude", "give the text"),
        ("agent send work/claude --file /absent", "cannot read /absent"),
        ("agent send work/claude --command compact", "slash command"),
        ("agent wait work/claude --timeout soon", "bad duration"),
        ("agent wait work/claude --until never", "until"),
        ("agent wait work/claude --turn 0", "turn"),
        ("agent start work --fresh", "--role"),
        ("agent start new --role absent", "no session"),
        ("agent start work --permission-mode yolo", "permission_mode"),
        ("agent start work --tools=--evil", "bad tool name"),
        ("agent start work --extra-mcp-config {}", "mcpServers"),
        ('agent start work --extra-mcp-config {"mcpServers":{"docs":{}}}', "docs"),
        ('agent takeover work/claude --settings {"hooks":1}', "settings: hooks"),
        ("agent watch work --until turn-end", "--role"),
        ("agent attach work/claude", "needs a terminal"),
        ("ws create a:b", "bad workspace"),
        ("ws create b --base absent", "no commit"),
        ("ws delete absent", "no workspace"),
    ],
)
def test_bad_input_is_one_clear_line(shared, words, message):
    assert message in failure(pom_in_process(shared, *words.split(), "--json"), 1)["message"]
    plain = pom_in_process(shared, *words.split())
    assert plain.returncode == 1 and plain.stderr.startswith("error: ") and plain.stderr.count("\n") == 1
    assert [workspace.name for workspace in shared.client.workspaces()] == ["work"]


@pytest.mark.parametrize("words", ["agent frobnicate", "agent ls absent"])
def test_a_process_says_of_bad_input_what_its_main_function_does(shared, words):
    process, function = shared.pom(*words.split()), pom_in_process(shared, *words.split())
    assert (process.returncode, process.stdout, process.stderr) == (1, "", function.stderr)


def test_text_that_is_blank_or_no_text_is_refused(shared):
    assert "blank" in failure(shared.pom("agent", "send", WORK, " \n\u200b", "--json"), 1)["message"]
    assert "UTF-8" in failure(shared.pom("agent", "send", WORK, "caf\udce9", "--json"), 1)["message"]
    assert "no project" in failure(shared.sandbox.pom("agent", "ls", "--json"), 1)["message"]


def test_options_may_come_anywhere(shared):
    pom = partial(pom_in_process, shared)
    assert reply(pom("-w", "work", "-o", "json", "agent", "ask", "claude", "--timeout=1m", "hi"))["handle"] == WORK
    assert failure(pom("-w", "other", "agent", "read", WORK, "--json"), 6)["error"] == "other_workspace"
    holder = shared.client.ls("work").sessions[0].holder
    assert reply(pom("agent", "read", holder, "--json"))["handle"] == WORK
    assert "example:" in pom("agent", "start", "--help").stdout


def test_a_closed_pipe_is_silent(shared):
    read, write = os.pipe()
    os.close(read)
    for words in (["watch", "work", "--from-start"], ["ls", "work"], ["ls", "work", "--json"]):
        command = [sys.executable, "-m", "pomelo", "agent", *words]
        done = subprocess.run(command, cwd=shared.path, env=shared.sandbox.env, stdout=write, stderr=subprocess.PIPE)
        assert (done.returncode, done.stderr) == (0, b"")
    os.close(write)


def test_a_terminal_gets_colour_and_a_spinner_unless_no_color(shared):
    def on_terminal(*words, **variables):
        env = {**shared.sandbox.env, "TERM": "xterm-256color", **variables}
        return pexpect.spawn(sys.executable, ["-m", "pomelo", "agent", *words], cwd=shared.path, env=env).read()

    assert b"\x1b[32midle" in on_terminal("ls", "work")
    assert b"\x1b[32m" not in on_terminal("ls", "work", NO_COLOR="1")
    assert b"Asking work/claude" in on_terminal("ask", WORK, "::sleep 0.4")


def test_the_tcp_api_needs_its_token_and_describes_itself(shared):
    url, token = reply(shared.pom("status", "--json"))["api_url"], shared.pom("token").stdout.strip()
    with pytest.raises(Unauthorized):
        Client(shared.path, url=url, token="wrong").ls("work")
    with Client(shared.path, url=url, token=token) as remote:
        assert remote.ask(WORK, "::say over tcp").result.text == "over tcp"
        with pytest.raises(NotFound):
            remote.read("work/absent")

    def get(path, body=None, **headers):
        try:
            return json.load(urllib.request.urlopen(urllib.request.Request(url + path, body, headers)))
        except urllib.error.HTTPError as error:
            return json.load(error)

    assert get("/openapi.json")["error"] == get("/mcp", b"{}")["error"] == "unauthorized"
    assert get("/mcp", b"{}", Origin="http://example.com")["error"] == "origin"
    assert "/v1/agent/ask" in get("/openapi.json", Authorization=f"Bearer {token}")["paths"]
    assert (
        "pom restart" in get("/openapi.json", **{"Authorization": f"Bearer {token}", "Pom-Version": "0.0.1"})["message"]
    )


@pytest.mark.agent("fake")
def test_a_users_chain_and_chord_run_over_sends_and_waits(project):
    program = """
import json
from celery import chain, chord
from pomelo import tasks

def worker(role):
    start = tasks.start.si("work", role=role, fresh=True)
    return chain(start, tasks.send.s(f"::sleep 0.5\\n::say {role}"), tasks.wait.s())

one = worker("first").delay().get(timeout=60)
last = chord([worker("left"), worker("right")], tasks.ask.si("work/first", "::say both done")).delay()
result = last.get(timeout=60)
try:
    tasks.send.delay("work/absent", "x").get(timeout=60)
except Exception as error:
    print(json.dumps([one, result, type(error).__name__]))
"""
    env = {**project.sandbox.env}
    done = subprocess.run([sys.executable, "-c", program], cwd=project.path, env=env, capture_output=True, text=True)
    one, last, error = reply(done)
    assert (one["handle"], one["reached"], one["for_turn"]) == ("work/first", "turn-end", 1)
    assert (last["for_turn"], error) == (2, "NotFound")
    final = project.client.read("work/first").turns[0]
    assert final.text == "both done"
    assert all(project.client.read(f"work/{role}").turns[0].ended_at <= final.started_at for role in ("left", "right"))


def test_a_process_that_keeps_dying_is_named_instead_of_waited_for(tmp_path):
    (tmp_path / "celery.py").write_text("raise ImportError('a broken installation')")
    with Sandbox({**NO_FLOWER, "PYTHONPATH": str(tmp_path)}) as sandbox:
        message = failure(sandbox.project().pom("agent", "start", "work", "--json", timeout=120), 1)["message"]
        assert "worker keeps dying; see `pom logs" in message
        assert "a broken installation" in sandbox.pom("logs", "worker").stdout
