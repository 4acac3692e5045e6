"""What is not a ticket's fault, and passes, costs it no attempt and no time.

Claude Code has its default retries here. A ticket that only stands by runs on the stand-in.
"""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from pomelo import Client
from pomelo.core import processes
from pomelo.core.errors import TimedOut
from pomelo.fleet.run import prompts as fleet_prompts
from pomelo.testing import failures, standin
from pomelo.testing.model import ScriptedModel
from pomelo.testing.sandbox import Sandbox, eventually
from tests.fleet.helpers import (
    files,
    finish,
    in_tool,
    light,
    needs_a_registry,
    run,
    says,
    states,
    ticket,
    turn_counts,
    turns,
    until,
    when,
    write,
)
from tests.support import bash, gate, prompts

UNHEARD_OF = replace(failures.BAD_REQUEST, message="Your plan has lapsed.")
# With this header, Claude Code gives up at once, as it does after three minutes without it.
BROKEN = replace(failures.SERVER_ERROR, headers=failures.NO_RETRY)
LIMITED = replace(failures.RATE_LIMIT, headers=failures.NO_RETRY)


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox({"POM_FLOWER_PORT": "off"}, retries=True) as sandbox:
        sandbox.env["POM_CLAUDE"] = standin.install(sandbox.root / "claude", sandbox.env["POM_CLAUDE"])
        yield sandbox


@pytest.fixture
def pomelo_projects(sandbox):
    with sandbox.projects() as make:
        yield make


@pytest.fixture
def project(pomelo_projects):
    return pomelo_projects()


def client_with(project, **variables):
    """A caller whose shell has these variables, which the stack's own lacks."""
    project.client.fleet.ls()  # starts the stack
    return Client(project.path, home=project.sandbox.home.path, env={**project.sandbox.env, **variables})


@pytest.mark.parametrize(
    "failure, words",
    [
        (replace(failures.OVERLOADED, at="stream"), "529"),
        (failures.USAGE_LIMIT, "usage limits"),
        (failures.subscription_limit(int(time.time()) + 3600), "rate_limit"),
        (UNHEARD_OF, "plan has lapsed"),
        (BROKEN, "500"),
    ],
    ids=["overload", "usage limit", "subscription", "unknown error of the account", "server error"],
)
def test_an_error_of_the_api_or_the_account_pauses_the_batch_and_spends_no_attempt(project, failure, words):
    project.model.failing = failure
    batch = project.client.fleet.submit([ticket("a"), light("b")], attempts=1, concurrency=1).batch
    says(project, batch, words)
    eventually(lambda: words in (when(project, "a").reason or ""), 60)
    eventually(lambda: len(turns(project, when(project, "a"))) >= 2, 60)
    project.model.failing = None
    status = finish(project, batch)
    assert status.ok and [found.attempts for found in status.tickets] == [1, 1]
    assert files(project, "pom/a") == {"a.txt"}


def test_a_rate_limit_pauses_the_fleet_and_the_same_conversations_go_on(project):
    project.model.failing = LIMITED
    batch = project.client.fleet.submit([ticket("a"), ticket("b"), light("c")], attempts=1, concurrency=2).batch
    eventually(lambda: len(project.model.requests) >= 3, 60)
    says(project, batch, "rate_limit")
    assert when(project, "c").state == "queued"
    project.model.failing = None
    status = finish(project, batch)
    assert status.ok and [found.attempts for found in status.tickets] == [1, 1, 1]
    for name in "ab":
        *limited, last = turns(project, status[name])
        assert {turn.error.code for turn in limited} <= {"rate_limit"} and last.stop_reason == "end_turn"
        assert files(project, f"pom/{name}") == {f"{name}.txt"}
    assert 3 <= sum(len(turns(project, found)) for found in status.tickets) - 3 <= 5


def test_a_failed_login_blocks_spends_no_attempt_and_goes_on_by_itself(project):
    project.model.failing = 401
    batch = project.client.fleet.submit([ticket("a")], attempts=1).batch
    blocked = when(project, "a", blocked_on="login")
    assert blocked.attempts == 0 and "claude auth login" in blocked.fix
    project.model.failing = None
    assert finish(project, batch).ok and files(project, "pom/a") == {"a.txt"}


def test_the_clock_stands_while_claude_retries_and_other_accounts_go_on(project, pomelo_projects):
    elsewhere = pomelo_projects()
    with socket.socket() as refusing:  # it keeps the port from others, and does not listen
        refusing.bind(("127.0.0.1", 0))
        port = refusing.getsockname()[1]
        client = client_with(elsewhere, ANTHROPIC_BASE_URL=f"http://127.0.0.1:{port}")
        batch = client.fleet.submit([ticket("refused")], attempts=1, timeout=12).batch
        says(elsewhere, batch, "the model's API fails")
        began = time.monotonic()
        other = project.client.fleet.submit([light("a")])
        assert not any("paused" in notice for notice in other.notices)
        assert finish(project, other.batch).ok
        time.sleep(max(0, began + 13 - time.monotonic()))  # the outage outlasts the timeout
    model = ScriptedModel(port)
    try:
        assert finish(elsewhere, batch).ok
    finally:
        model.close()


def test_an_error_that_one_ticket_provokes_fails_it_and_holds_up_no_other(project):
    project.model.on("Ticket long", f'::error 400 {{"message": "{failures.PROMPT_TOO_LONG.message}"}}')
    project.model.on("Ticket poison", '::error 500 {"headers": {"x-should-retry": "false"}}')
    listed = [ticket("long"), ticket("rejected", "::error 400"), ticket("poison"), light("fine")]
    status = run(project, *listed, attempts=1, concurrency=1)
    assert states(status) == {"long": "failed", "rejected": "failed", "poison": "failed", "fine": "done"}
    assert "too long" in status["long"].reason and "500" in status["poison"].reason
    assert prompts(project).count(fleet_prompts.API_TEST) == 3


def test_a_batch_waits_for_the_registry_before_a_turn_and_before_a_check(pomelo_projects, tmp_path):
    down = tmp_path / "down"
    down.touch()
    project = pomelo_projects(needs_a_registry(f"[ -e {down} ]"))
    second_outage = ticket("a", write("a.txt"), bash(f"touch {down}"), check="true", allowed_tools="Bash")
    batch = project.client.fleet.submit([second_outage, light("b")], attempts=1, concurrency=1, on_ask="deny").batch

    blocked = when(project, "a", blocked_on="network", attempts=0)
    assert blocked.reason == (
        "the set-up cannot reach a server that it needs, and is tried again for half an hour or more: "
        "curl: (6) Could not resolve host: registry.example"
    )
    assert any(blocked.reason in notice for notice in project.client.fleet.status(batch).notices)
    assert "registry.example" in project.client.fleet.show("a").output and not prompts(project)
    down.unlink()
    when(project, "a", blocked_on="network", attempts=1)
    down.unlink()

    status = finish(project, batch)
    assert status.ok and not status.notices
    assert [found.attempts for found in status.tickets] == [1, 1] and turn_counts(project, status) == {"a": 1, "b": 1}


def test_a_machines_sleep_does_not_count_in_a_turn_or_a_check(project, tmp_path):
    go = tmp_path / "go"
    listed = [
        ticket("turn", gate(go), write("a.txt")),
        light("check", check=f"touch {tmp_path}/checking; {until(go)}"),
    ]
    batch = project.client.fleet.submit(listed, timeout=15, attempts=1, allowed_tools="Bash").batch
    in_tool(project, "turn")
    eventually((tmp_path / "checking").exists, 40)
    supervisor = psutil.Process(project.sandbox.pid("worker")).parent()
    frozen = processes.freeze([supervisor.pid])
    try:
        time.sleep(17)  # longer than the timeout
    finally:
        processes.thaw(frozen)
    time.sleep(1)  # the clocks are read while both still run
    go.touch()
    status = finish(project, batch)
    assert states(status) == {"turn": "done", "check": "done"}, status
    assert turn_counts(project, status) == {"turn": 1, "check": 1}


def test_a_ticket_never_runs_without_the_submitters_environment(project, tmp_path):
    go = tmp_path / "go"
    listed = [
        ticket("a", gate(go), bash("printenv MINE > a.txt")),
        light("b", "printenv MINE > b.txt", after="a"),
    ]
    batch = client_with(project, MINE="kept").fleet.submit(listed, allowed_tools="Bash", attempts=1).batch
    in_tool(project, "a")
    assert project.pom("down").returncode == 0
    assert project.pom("up").returncode == 0
    go.touch()
    blocked = when(project, "a", blocked_on="environment")
    assert "was lost" in blocked.reason
    assert project.pom(*blocked.fix.split()[1:], env={"MINE": "again"}).returncode == 0
    assert finish(project, batch).ok
    assert [project.git("show", f"pom/b:{name}.txt") for name in "ab"] == ["again", "again"]


def test_a_batch_keeps_its_environment_when_the_supervisor_is_killed(project, tmp_path):
    go = tmp_path / "go"
    listed = [light("a", f"{until(go)}; touch a.txt"), ticket("b", bash("printenv MINE > b.txt"), after="a")]
    batch = client_with(project, MINE="kept").fleet.submit(listed, allowed_tools="Bash", attempts=1).batch
    in_tool(project, "a")
    psutil.Process(project.sandbox.pid("worker")).parent().kill()
    go.touch()
    assert finish(project, batch).ok
    assert project.git("show", "pom/b:b.txt") == "kept"


def test_a_supervisor_that_is_away_costs_a_follow_up_no_try(pomelo_projects, tmp_path):
    began, go, told = tmp_path / "began", tmp_path / "go", tmp_path / "told"
    fails_once = f"test -e {began} || {{ touch {began}; {until(go)}; exit 1; }}; echo once >> {told}"
    project = pomelo_projects({"pom.yml": f"fleet:\n  on_done: '{fails_once}'\n"})
    batch = project.client.fleet.submit([light("a")], allowed_tools="Bash").batch
    eventually(began.exists)

    def held_follow_ups():
        return [found for found in project.client.fleet.status(batch).errands if "supervisor" in (found.reason or "")]

    # A standby would replace a killed one at once, and one that runs would mend its socket.
    supervisor = psutil.Process(project.sandbox.pid("worker")).parent()
    address = project.sandbox.home.socket("supervisor")
    supervisor.suspend()
    os.rename(address, f"{address}.away")
    try:
        go.touch()
        (held,) = eventually(held_follow_ups)
    finally:
        os.rename(f"{address}.away", address)
        supervisor.resume()
    assert (held.state, held.tries) == ("pending", 1)
    assert finish(project, batch).ok and told.read_text() == "once\n"


@pytest.mark.parametrize("process", ["api", "redis"])
def test_a_wait_keeps_its_timeout_while_the_stack_hangs(project, tmp_path, process):
    batch = project.client.fleet.submit([light("a", until(tmp_path / "go"))]).batch
    hung = psutil.Process(project.sandbox.pid(process))
    hung.suspend()
    try:
        with ThreadPoolExecutor() as pool:
            command = pool.submit(project.pom, "fleet", "wait", batch, "--timeout", "1", timeout=14)
            began = time.monotonic()
            with pytest.raises(TimedOut):
                project.client.fleet.wait(batch, timeout=1)
            assert time.monotonic() - began < 12
            assert command.result().returncode == 2
    finally:
        hung.resume()
    assert project.client.fleet.cancel(batch).outcome == "cancelled"
