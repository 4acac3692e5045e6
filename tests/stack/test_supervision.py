"""The supervisor is killed, or loses its files or its owner: no call fails, and no process is left behind."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pomelo import Client
from pomelo.core import platform, processes, stack
from pomelo.core.settings import Home
from pomelo.testing.cluster import Cluster
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import finish, ticket, write
from tests.stack.outages import kill_supervisor, kill_supervisor_and_standby, pid_of, stopped
from tests.stack.stacks import NO_FLOWER, PATIENCE_S, light_sandbox, start_claude
from tests.support import bash, calls, gate, is_gone, kill, mcp, prompts, reach, reply, session


@pytest.fixture(scope="module")
def pomelo_sandbox():
    with light_sandbox() as sandbox:
        yield sandbox


def everything_of(home):
    """The pids of the stack's processes, and of all that they have started."""
    roots = stack.recorded_processes(home).values()
    return {process.pid for root in roots for process in (root, *root.children(recursive=True))}


def delete(folder):
    """Deletes a folder in which a process may be making files."""

    def is_deleted():
        shutil.rmtree(folder, ignore_errors=True)
        return not folder.exists()

    eventually(is_deleted)


def test_tickets_keep_their_submitters_environment_when_the_supervisor_is_killed(project, tmp_path):
    sandbox, began = project.sandbox, tmp_path / "began"
    project.client.ls()  # the stack itself does not have the variable
    before = stack.status(sandbox.home)
    note = bash("echo $SUBMITTED > note.txt")
    tickets = [ticket("a", bash(f"touch {began}"), gate(tmp_path / "go"), note), ticket("b", note)]
    with Client(project.path, home=sandbox.home.path, env={**sandbox.env, "SUBMITTED": "only-in-memory"}) as client:
        options = {"concurrency": 1, "allowed_tools": "Bash", "check": 'test -n "$SUBMITTED"'}
        batch = client.fleet.submit(tickets, **options).batch
    eventually(began.exists, 60)
    for _ in range(2):
        kill_supervisor(sandbox)
        after = stack.status(sandbox.home)  # it answers only once it has a standby of its own
    (tmp_path / "go").touch()
    assert finish(project, batch).ok
    assert [project.git("show", f"pom/{name}:note.txt") for name in "ab"] == ["only-in-memory"] * 2
    assert (after["processes"], after["api_url"]) == (before["processes"], before["api_url"])
    stored = [*(sandbox.home.path / "redis").rglob("*.aof"), *sandbox.home.path.glob("*.json")]
    assert not any(b'"SUBMITTED' in path.read_bytes() for path in stored)
    kill(sandbox, "worker")  # the new supervisor restarts what it has adopted


def test_what_a_setup_command_left_is_no_operator_when_its_supervisor_and_worker_are_gone(pomelo_projects, tmp_path):
    call = f"env -i POM_HOME=$POM_HOME {sys.executable} -m pomelo agent ls --json > {tmp_path}/out 2>&1"
    later = f"(until [ -e {tmp_path}/go ]; do sleep 0.1; done; {call}; touch {tmp_path}/done) &"
    project = pomelo_projects({"pom.yml": json.dumps({"workspace": {"setup": later}})})
    project.client.create_workspace("work")
    kill_supervisor(project.sandbox)
    kill(project.sandbox, "scenario-worker")  # it runs set-up commands
    (tmp_path / "go").touch()
    eventually((tmp_path / "done").exists, 60)
    assert json.loads((tmp_path / "out").read_text()).get("error") == "not_an_operator"


@pytest.mark.parametrize("with_standby", [False, True])
def test_an_agents_calls_wait_while_the_supervisor_is_replaced(project, with_standby):
    sandbox, handle, steps = project.sandbox, start_claude(project), 12
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(project.client.ask, handle, "\n".join([mcp("agent_list"), "::sleep 0.1"] * steps))
        eventually(lambda: any(request.calls for request in project.model.requests))
        if with_standby:
            kill_supervisor_and_standby(sandbox)
        else:
            kill_supervisor(sandbox)
        reply(project.pom("up", "--json"))
        assert [call.is_error for call in calls(asking.result(90).result)] == [False] * steps


@pytest.mark.parametrize("victim", ["api", "redis"])
def test_an_agents_ask_goes_on_across_a_restart_and_sends_once(project, tmp_path, victim):
    handle = start_claude(project)
    project.model.on("^question", gate(tmp_path / "go"), "::say the answer")
    steps = [bash("pom agent start --fresh --role peer --agent claude"), mcp("agent_ask", role="peer", text="question")]
    project.client.send(handle, "\n".join(steps))
    eventually(lambda: "question" in prompts(project), 60)
    reach(project, "work/peer", "tool_use")
    kill(project.sandbox, victim)
    (tmp_path / "go").touch()
    assert project.client.wait(handle, timeout=90).reached == "turn-end"
    asked = calls(project.client.read(handle, full=True).turns[0])[-1]
    assert not asked.is_error and "the answer" in asked.result
    assert prompts(project).count("question") == session(project, "work/peer").turn == 1


def test_deleted_files_of_the_home_are_written_again(project):
    home = project.sandbox.home
    project.client.ls()
    paths = [home.path / name for name in ("token", "node", "bin/pom", stack.LOCK_FILE, stack.STATE_FILE)]
    before = [path.read_text() for path in paths]
    with stopped(project.sandbox, "supervisor"):  # so that it finds them all gone
        for path in paths:
            path.unlink()
        shutil.rmtree(home.logs)
    eventually(lambda: stack.is_supervised(home))
    assert [path.read_text() for path in paths] == before
    eventually(lambda: stack.status(home))  # it answers only once it has a standby for the new lock
    kill_supervisor(project.sandbox)
    kill(project.sandbox, "worker")


@pytest.mark.skipif(not platform.LINUX, reason="only Linux has an anchor")
def test_the_hosts_anchor_has_none_of_the_hosts_secrets(project):
    project.client.workspaces()
    anchor = eventually(lambda: stack.recorded_anchor(project.sandbox.home))
    assert set(anchor.environ()) == {"PATH", "HOME", "POM_HOME", "POM_STACK"}


def test_a_deleted_run_folder_is_made_again_and_its_tickets_go_on(project, tmp_path):
    sandbox, began = project.sandbox, tmp_path / "began"
    interrupted = ticket("a", write("a.txt"), bash(f"test -e {began} || {{ touch {began}; sleep 999; }}"))
    batch = project.client.fleet.submit([interrupted], allowed_tools="Bash").batch
    eventually(began.exists, 60)
    supervisor = pid_of(sandbox, "supervisor")
    with stopped(sandbox, "supervisor"):  # so that it finds the whole folder gone
        delete(sandbox.home.run)
    assert reply(project.pom("up", "--json", timeout=120))["supervisor_pid"] == supervisor
    assert finish(project, batch).ok

    pids = everything_of(sandbox.home)
    with stopped(sandbox, "supervisor"):  # so that it finds the whole folder gone
        delete(sandbox.home.run)
    reply(project.pom("down", "--json", timeout=120))
    eventually(lambda: all(map(is_gone, pids)))


def test_down_ends_a_server_that_was_started_under_a_killed_supervisor(pomelo_projects, tmp_path):
    project = pomelo_projects({"pom.yml": f"workspace:\n  setup: sleep 999 & echo $! > {tmp_path}/pid"})
    project.client.create_workspace("work")
    server = int((tmp_path / "pid").read_text())
    kill_supervisor(project.sandbox)
    assert not is_gone(server)
    reply(project.pom("down", "--json"))
    eventually(lambda: is_gone(server))


def test_down_ends_what_a_killed_supervisor_and_standby_left(project, handle):
    pids = everything_of(project.sandbox.home)
    kill_supervisor_and_standby(project.sandbox)
    state = stack.recorded_state(project.sandbox.home)
    for record in state["processes"].values():
        record[1] -= 3600  # as if the clock had been set since they began
    (project.sandbox.home.path / stack.STATE_FILE).write_text(json.dumps(state))
    assert "no supervisor answers" in project.pom("doctor").stdout
    reply(project.pom("down", "--json"))
    eventually(lambda: all(map(is_gone, pids)))


def test_a_stack_whose_home_is_deleted_ends_and_leaves_a_new_one_alone():
    with light_sandbox() as sandbox:
        project = sandbox.project()
        project.client.start("work")
        pids = everything_of(sandbox.home)
        with stopped(sandbox, "supervisor"):  # so that the new stack is there before it notices
            delete(sandbox.home.path)
            sandbox.home.create()
            stack.mark_as_scratch(sandbox.home)
            new = reply(project.pom("up", "--json"))
        eventually(lambda: all(map(is_gone, pids)))
        assert reply(project.pom("status", "--json"))["processes"] == new["processes"]

        pids = everything_of(sandbox.home)
        with stopped(sandbox, "supervisor") as supervisor:  # so that it is its standby that notices
            delete(sandbox.home.path)
            os.kill(supervisor, signal.SIGKILL)
        eventually(lambda: all(map(is_gone, pids)))
        assert not sandbox.home.path.exists()


def test_a_scratch_stack_ends_with_the_process_that_made_it():
    program = """
from pomelo.core import stack
from pomelo.testing.sandbox import Sandbox

sandbox = Sandbox()
stack.ensure_up(sandbox.home, sandbox.env)
print(sandbox.root, flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        root = os.fsdecode(owner.stdout.readline().strip())
        pids = everything_of(Home(f"{root}/state"))
        owner.kill()
    try:
        assert len(pids) >= 8
        eventually(lambda: all(map(is_gone, pids)), PATIENCE_S)
    finally:
        stack.shut_down(Home(f"{root}/state"))
        shutil.rmtree(root)


def test_a_killed_node_can_be_started_again_and_keeps_its_host():
    with Cluster() as cluster:
        node = cluster.add("one", NO_FLOWER, retries=True)
        cluster.wait_until_ready()
        home, host = node.sandbox.home, node.sandbox.pid("host")
        reference = stack.stash(home, {"env": {"KEPT": "yes"}})
        kill_supervisor(node.sandbox)
        successor = stack.status(home)["supervisor_pid"]
        node.start()
        eventually(lambda: processes.has_ended(successor) and stack.status(home), PATIENCE_S)
        assert node.up and node.sandbox.pid("host") == host
        assert stack.environment(home, reference) == {"KEPT": "yes"}


def test_300_waits_work_under_a_low_limit_of_open_files():
    program = """
from concurrent.futures import ThreadPoolExecutor
import psutil
from pomelo import Client
from pomelo.testing.sandbox import eventually

with Client() as client, ThreadPoolExecutor(300) as pool:
    handle = client.start("work").session.handle
    waits = [pool.submit(client.wait, handle, turn=1, timeout=120) for _ in range(300)]
    eventually(lambda: any(wait.done() for wait in waits) or psutil.Process().num_fds() > 300, 60)
    client.send(handle, "go")
    print(sum(wait.result().reached == "turn-end" for wait in waits))
"""
    with light_sandbox() as sandbox:
        command = ["sh", "-c", 'ulimit -Sn 256 && exec "$@"', "-", sys.executable, "-c", program]
        done = subprocess.run(command, cwd=sandbox.project().path, env=sandbox.env, capture_output=True, text=True)
        assert done.stdout == "300\n", done.stderr
