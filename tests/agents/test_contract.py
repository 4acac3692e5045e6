"""What every agent CLI must do, shown through a real stack. A new agent CLI adds one row to `AGENTS`."""

import json
import os
import signal
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import pytest
from websockets.sync.client import unix_connect

from pomelo.agents import registry
from pomelo.agents.cli import AgentCli
from pomelo.core.errors import Invalid, Refused
from pomelo.core.requests import Limits
from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.agents.kept_sessions import KeptSessions
from tests.support import calls, is_gone, kill, mcp, prompts, reach, session

Call = tuple[str, dict]  # a tool's name and its input


@dataclass(frozen=True)
class Row:
    """An agent CLI, and how its model calls its tools."""

    name: str
    sandbox: str  # the fixture for a stack whose default agent CLI it is
    shell: Callable[[str], Call] = lambda command: ("Bash", {"command": command})
    read: Callable[[str], Call] = lambda path: ("Read", {"file_path": path})
    write: Callable[[str, str], Call] = lambda path, text: ("Write", {"file_path": path, "content": text})


AGENTS = [
    pytest.param(Row("fake", "fake_sandbox"), id="fake", marks=pytest.mark.quick),
    pytest.param(Row("claude", "pomelo_sandbox"), id="claude"),
]
POLICY_CONFIG = "agents:\n  policy: ./policy.sh\n  policy_timeout_sec: 60\n"


class Agent:
    """The idle main session of a project, on the row's agent CLI. Earlier tests may have given it turns."""

    def __init__(self, row, sandbox, kept_sessions, files=None, allow_shell=True):
        shell_tool, _ = row.shell("")
        self._options = {"agent": row.name, "allowed_tools": [shell_tool] if allow_shell else []}
        kept = kept_sessions.take(sandbox, files, **self._options)
        self.row = row
        self.cli = registry.get(row.name)
        self.env = sandbox.env
        self.project = kept.project
        self.client = self.project.client
        self.first_session = kept.started
        self.handle = self.first_session.handle

    def start(self):
        return self.client.start("work", **self._options).session

    @property
    def session(self):
        return session(self.project, self.handle)

    def shell(self, command):
        """Return the step of a script that runs the command."""
        name, arguments = self.row.shell(command)
        return tool(name, **arguments)

    def ask(self, *steps, **options):
        return self.client.ask(self.handle, "\n".join(steps), **options)

    def finished_turn(self, number):
        assert self.client.wait(self.handle, turn=number).stop_reason == "end_turn"
        return self.client.read(self.handle, turn=number).turns[0]

    def start_long_command(self, folder):
        """Begin a turn that runs a command until it is ended, and return the turn's number and the command's pid."""
        pid_file = folder / "pid"
        turn = self.client.send(self.handle, self.shell(f"sh -c 'echo $$ > {pid_file}; exec sleep 600'")).turn
        pid = eventually(lambda: pid_file.exists() and pid_file.read_text())
        return turn, int(pid)

    def sent_to_model(self):
        """Take a turn, and return the whole request that the model got for it."""
        assert [item.text for item in self.ask("::say still here").result.items] == ["still here"]
        return self.project.model.bodies[-1]


@pytest.fixture(scope="module", params=AGENTS)
def row(request):
    return request.param


@pytest.fixture(scope="module")
def sandbox(request, row):
    return request.getfixturevalue(row.sandbox)


@pytest.fixture(scope="module")
def cli(row, sandbox):
    return registry.get(row.name)


@pytest.fixture(scope="module")
def kept_sessions(sandbox):
    with closing(KeptSessions()) as kept:
        yield kept


@pytest.fixture
def agent(row, sandbox, kept_sessions):
    """An idle session that may run commands."""
    return Agent(row, sandbox, kept_sessions)


@pytest.fixture
def guarded(row, sandbox, kept_sessions):
    """Like `agent`, under a policy. A call that got past the policy would run."""
    return Agent(row, sandbox, kept_sessions, {"pom.yml": POLICY_CONFIG, "policy.sh": policy("allow")})


@pytest.fixture
def asking(row, sandbox, kept_sessions):
    """An idle session that must ask before it runs a command."""
    return Agent(row, sandbox, kept_sessions, allow_shell=False)


def policy(decision):
    return f"""#!/bin/sh\necho '{{"decision": "{decision}", "reason": "because"}}'\n"""


# Turns


def test_a_started_session_is_idle_and_names_its_agent_cli(agent):
    started = agent.first_session
    assert (started.state, started.turn, started.drivable, started.driver) == ("idle", 0, True, agent.row.name)
    assert not is_gone(agent.session.pid)


def test_a_turn_has_its_text_its_calls_and_its_usage(agent):
    turn = agent.ask("::note looking", agent.shell("echo found"), "::say all done").result
    [call] = calls(turn)
    assert [item.kind for item in turn.items] == ["text", "tool_call", "text"]
    assert (call.result, call.is_error) == ("found", False)
    assert (turn.stop_reason, turn.text) == ("end_turn", "all done")
    assert turn.usage.model_dump() == {"input_tokens": 200, "output_tokens": 20, "cache_read": 80, "cache_write": 14}


def test_a_send_that_is_repeated_runs_once(agent, tmp_path):
    prompt = agent.shell(f"echo ran >> {tmp_path}/log")
    first = agent.client.send(agent.handle, prompt, key="once")
    during = agent.client.send(agent.handle, prompt, key="once")
    agent.finished_turn(first.turn)
    after = agent.client.send(agent.handle, prompt, key="once")

    assert [(again.turn, again.repeated) for again in (during, after)] == [(first.turn, True)] * 2
    assert agent.ask("::say next").turn == first.turn + 1
    assert (tmp_path / "log").read_text() == "ran\n"


def test_queued_sends_run_in_order(agent, tmp_path):
    busy = agent.client.send(agent.handle, agent.shell(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done")).turn
    for word in ("one", "two", "three"):
        agent.client.send(agent.handle, f"::say {word}", queue=True, detach=True)
    with pytest.raises(Refused) as refusal:
        agent.client.send(agent.handle, "::say ahead of them")
    assert refusal.value.code == "busy"

    (tmp_path / "go").touch()
    eventually(lambda: agent.session.turn == busy + 3)
    assert [agent.finished_turn(busy + later).text for later in (1, 2, 3)] == ["one", "two", "three"]


def test_an_interrupt_ends_the_turn_and_its_command(agent, tmp_path):
    turn, command = agent.start_long_command(tmp_path)
    assert agent.client.interrupt(agent.handle).interrupted
    assert agent.client.wait(agent.handle, turn=turn).stop_reason == "cancelled"
    eventually(lambda: is_gone(command))
    assert agent.ask("::say next").result.text == "next"


@pytest.mark.parametrize(("status", "kind"), [(429, "rate_limit"), (529, "overloaded"), (500, "outage")])
def test_an_error_of_the_model_fails_the_turn_and_has_a_kind(agent, status, kind):
    turn = agent.ask(f"::error {status}").result
    assert turn.stop_reason == "error"
    assert agent.cli.classify_error(turn.error) == kind
    assert agent.ask("::say next").result.text == "next"


def test_a_call_of_pomelos_own_tools_comes_from_that_agent(agent):
    listed, refused = calls(agent.ask(mcp("agent_list"), mcp("agent_send", role="claude", text="x"), full=True).result)
    assert [found["handle"] for found in json.loads(listed.result)["sessions"]] == [agent.handle]
    assert refused.is_error and json.loads(refused.result)["error"] == "self"


# The policy and approvals


@pytest.mark.parametrize(
    ("script", "may_run"),
    [
        pytest.param(policy("allow"), True, id="allows"),
        pytest.param(policy("deny"), False, id="denies"),
        pytest.param(policy("allow") + "exit 1\n", False, id="fails"),
        pytest.param("#!/bin/sh\necho yes\n", False, id="prints no verdict"),
    ],
)
def test_a_call_runs_only_if_the_policy_allows_it(guarded, tmp_path, script, may_run):
    guarded.project.write({"policy.sh": script})
    [call] = calls(guarded.ask(guarded.shell(f"touch {tmp_path}/made")).result)
    assert (tmp_path / "made").exists() == may_run
    assert bool(call.denied) != may_run


def test_a_call_that_the_policy_asks_about_runs_once_after_its_approval(guarded, tmp_path):
    guarded.project.write({"policy.sh": policy("ask")})
    step = guarded.shell(f"echo ran >> {tmp_path}/log")

    def attempt():
        turn = guarded.client.send(guarded.handle, step).turn
        eventually(lambda: guarded.client.read(guarded.handle, turn=turn).turns[0].stop_reason == "end_turn")
        return guarded.session.pending_permission

    request = attempt()
    assert request.kind == "policy"
    assert not (tmp_path / "log").exists()
    guarded.client.approve(guarded.handle, request.id)
    assert attempt() is None
    guarded.client.deny(guarded.handle, attempt().id)
    assert (tmp_path / "log").read_text() == "ran\n"


@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_the_agents_own_request_waits_for_its_answer(asking, tmp_path, answer):
    command = f"touch {tmp_path}/made"
    asked = asking.ask(asking.shell(command), "::say went on")
    request = asked.wait.pending_permission
    assert (asked.wait.reached, request.kind, request.summary) == ("awaiting_input", "agent", command[:80])
    assert not (tmp_path / "made").exists()

    getattr(asking.client, answer)(asking.handle, request.id)
    assert asking.finished_turn(asked.turn).text == "went on"
    assert (tmp_path / "made").exists() == (answer == "approve")


def test_an_approved_edit_ends_as_its_preview_says(asking):
    name, arguments = asking.row.write("new.txt", "one\ntwo\n")
    asked = asking.ask(tool(name, **arguments))
    request = asked.wait.pending_permission
    _, predicted = asking.cli.preview_edit(request.tool_name, request.tool_input, "")
    asking.client.approve(asking.handle)
    asking.finished_turn(asked.turn)
    assert (asking.project.folder("work") / "new.txt").read_text() == predicted == "one\ntwo\n"


# Ends and new beginnings


def test_a_death_ends_the_turn_and_the_session_resumes_its_conversation(agent, tmp_path):
    agent.ask("::say remember the oyster")
    turn, command = agent.start_long_command(tmp_path)
    os.kill(agent.session.pid, signal.SIGKILL)

    waited = agent.client.wait(agent.handle, turn=turn)
    assert (waited.stop_reason, waited.cause, waited.death.signal) == ("died", "crashed", "SIGKILL")
    assert (waited.reached, waited.state) == ("died", "died")
    assert agent.client.read(agent.handle).turns[0].stop_reason == "died"
    assert is_gone(command)

    resumed = agent.start()
    assert (resumed.state, resumed.session_id, resumed.turn) == ("idle", agent.first_session.session_id, turn)
    assert resumed.death is None
    assert "remember the oyster" in agent.sent_to_model()


def test_a_crash_of_the_host_ends_the_turn_and_its_prompt_is_not_given_again(agent, tmp_path):
    agent.ask("::say remember the cabbages")
    log = tmp_path / "log"
    prompt = agent.shell(f"sh -c 'echo $$ >> {log}; exec sleep 600'")
    turn = agent.client.send(agent.handle, prompt, key="before the crash").turn
    command = int(eventually(lambda: log.exists() and log.read_text()))
    pid = agent.session.pid
    kill(agent.project.sandbox, "host")

    waited = agent.client.wait(agent.handle, turn=turn)
    assert (waited.reached, waited.stop_reason, waited.cause) == ("died", "died", "crashed")
    dead = agent.session
    assert (dead.state, dead.cause) == ("died", "crashed")
    assert "host" in dead.death.description
    eventually(lambda: is_gone(pid) and is_gone(command))

    resumed = agent.start()
    assert (resumed.state, resumed.session_id, resumed.turn) == ("idle", agent.first_session.session_id, turn)
    again = agent.client.send(agent.handle, prompt, key="before the crash")
    assert (again.turn, again.repeated) == (turn, True)
    assert "remember the cabbages" in agent.sent_to_model()
    assert agent.session.turn == turn + 1
    assert prompts(agent.project) == ["::say remember the cabbages", prompt, "::say still here"]
    assert log.read_text() == f"{command}\n"


def test_a_conversation_that_was_exported_in_pieces_is_restored_whole(agent):
    cli, env, session_id = agent.cli, agent.env, agent.first_session.session_id
    agent.ask("::say remember the walrus")
    first = cli.export_conversation(env, session_id, 0)
    agent.ask("::say remember the carpenter")
    agent.client.stop(agent.handle)
    rest = cli.export_conversation(env, session_id, len(first))
    assert first + rest == cli.export_conversation(env, session_id, 0)

    cli.delete_conversation(env, session_id)
    assert cli.export_conversation(env, session_id, 0) == b""
    offset = cli.restore_conversation(env, session_id, str(agent.project.folder("work")), first + rest)
    assert cli.export_conversation(env, session_id, offset) == b""

    agent.start()
    request = agent.sent_to_model()
    assert "remember the walrus" in request and "remember the carpenter" in request


def test_a_refused_login_ends_the_session(agent):
    agent.client.send(agent.handle, "::error 401")
    reach(agent.project, agent.handle, "died")
    assert agent.session.cause == "auth_failed"


def test_a_stop_leaves_no_process(agent, tmp_path):
    detached = tmp_path / "detached"
    agent.ask(agent.shell(f"(nohup sleep 600 > /dev/null 2>&1 & echo $! > {detached})"))
    _, command = agent.start_long_command(tmp_path)
    processes = [agent.session.pid, command, int(detached.read_text())]
    assert not any(is_gone(pid) for pid in processes)

    agent.client.stop(agent.handle)
    assert all(is_gone(pid) for pid in processes)
    assert (agent.session.state, agent.session.cause) == ("died", "killed")


def test_a_person_can_take_over_only_a_session_with_a_screen(agent):
    if agent.cli.capabilities.has_screen:
        assert agent.client.takeover(agent.handle).lease == "person"
        agent.client.release(agent.handle)
    else:
        with pytest.raises(Invalid, match="no screen"):
            agent.client.takeover(agent.handle)
    assert agent.session.lease == "orchestrator"


def test_a_person_can_attach_only_to_a_session_with_a_screen(agent):
    with unix_connect(agent.project.sandbox.home.socket("api"), "ws://pomelo/v1/attach", max_queue=None) as socket:
        socket.send(json.dumps(agent.client.body({"handle": agent.handle})))
        first = json.loads(socket.recv(60))
    if agent.cli.capabilities.has_screen:
        assert (first["handle"], first["state"]) == (agent.handle, "idle")
    else:
        assert first["error"] == "invalid" and "no screen" in first["message"]


# Tickets


def test_a_ticket_is_done_with_the_agents_change_on_its_branch(row, sandbox):
    name, arguments = row.write("made.txt", "by the agent")
    sandbox.model.reset()
    project = sandbox.project()
    ticket = {"id": "one", "prompt": tool(name, **arguments), "check": "test -f made.txt"}
    batch = project.client.fleet.submit([ticket]).batch
    [done] = project.client.fleet.wait(batch, timeout=90).tickets

    assert (done.state, done.usage.output_tokens) == ("done", 20)
    assert project.git("show", "pom/one:made.txt") == "by the agent"
    assert session(project, done.handle).driver == row.name


# What it says with no session


def test_it_implements_every_method_of_the_protocol(cli):
    """One that it only inherited would return None, which reads as no objection."""
    methods = [name for name, member in vars(AgentCli).items() if callable(member) and not name.startswith("_")]
    assert "classify" in methods
    assert [name for name in methods if getattr(type(cli), name) is getattr(AgentCli, name)] == []


def test_tool_calls_are_classified(row, cli):
    shell = cli.classify(*row.shell("make test"))
    read = cli.classify(*row.read("a.txt"))
    write = cli.classify(*row.write("b.txt", "text"))
    assert (shell.kind, shell.command, shell.subject) == ("shell", "make test", "make test")
    assert (read.kind, read.paths) == ("read", ("a.txt",))
    assert (write.kind, write.paths) == ("edit", ("b.txt",))
    assert cli.classify("AskUserQuestion", {"questions": []}).kind == "question"
    assert cli.classify("no such tool", {}).kind == "other"


def test_a_command_runs_unasked_only_if_its_tool_is_allowed(row, cli, tmp_path):
    name, arguments = row.shell("touch made")
    use = cli.classify(name, arguments)
    assert not cli.runs_unasked(Limits(), use, str(tmp_path))
    assert cli.runs_unasked(Limits(allowed_tools=[name]), use, str(tmp_path))


def test_only_the_same_call_has_the_same_key(row, cli):
    first, again, other = (cli.classify(*row.shell(command)).key for command in ("ls", "ls", "rm"))
    assert first == again != other


@pytest.mark.parametrize("tool_input", [None, "text", [], {}])
def test_a_call_with_an_input_of_any_shape_is_classified(row, cli, tool_input):
    for name, _ in (row.shell(""), row.read(""), row.write("", "")):
        use = cli.classify(name, tool_input)
        assert (use.command, use.paths, use.subject) == (None, (), name)


def test_read_only_limits_leave_only_reading_and_keep_the_bans(row, cli):
    shell, read, write = (name for name, _ in (row.shell(""), row.read(""), row.write("", "")))
    limits = cli.read_only_limits(Limits())
    assert [cli.has_tool(limits, name) for name in (shell, read, write)] == [False, True, False]
    assert not cli.has_tool(cli.read_only_limits(Limits(disallowed_tools=[read])), read)
