"""What is not a ticket's fault, and passes, costs it no attempt and no time."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from pomelo import Client
from pomelo.core.errors import TimedOut
from pomelo.fleet.records import Batch
from pomelo.fleet.run import prompts as fleet_prompts
from pomelo.store.change import Change
from pomelo.testing import failures
from pomelo.testing.model import ScriptedModel
from pomelo.testing.proxy import free_port
from pomelo.testing.sandbox import Sandbox, eventually
from tests.fleet.helpers import files, finish, in_tool, run, states, store_of, ticket, turns, when, write
from tests.support import bash, gate, prompts

UNHEARD_OF = replace(failures.BAD_REQUEST, message="Your plan has lapsed.")
# With this header Claude Code gives up at once, as it does after three minutes without it.
BROKEN = replace(failures.SERVER_ERROR, headers=failures.NO_RETRY)


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox({"POM_FLOWER_PORT": "off"}, retries=True) as sandbox:
        yield sandbox


@pytest.fixture
def project(sandbox):
    sandbox.model.reset()
    return sandbox.project()


def says(project, batch, words):
    eventually(lambda: words in "".join(project.client.fleet.status(batch).notices), 60)


def client_with(project, **variables):
    """A caller whose shell has these variables, which the stack's own lacks."""
    assert project.pom("up").returncode == 0
    return Client(project.path, home=project.sandbox.home.path, env={**project.sandbox.env, **variables})


def lasts(seconds):
    """Lets an outage go on for that long."""
    time.sleep(seconds)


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
    batch = project.client.fleet.submit([ticket("a"), ticket("b")], attempts=1, concurrency=1).batch
    says(project, batch, words)
    eventually(lambda: words in (when(project, "a").reason or ""), 60)
    eventually(lambda: len(turns(project, when(project, "a"))) >= 2, 60)
    project.model.failing = None
    status = finish(project, batch)
    assert status.ok and [found.attempts for found in status.tickets] == [1, 1]
    assert files(project, "pom/a") == {"a.txt"}


def test_the_clock_stands_while_claude_retries_and_other_accounts_go_on(project):
    port = free_port()
    elsewhere = project.sandbox.project()
    client = client_with(elsewhere, ANTHROPIC_BASE_URL=f"http://127.0.0.1:{port}")
    batch = client.fleet.submit([ticket("refused")], attempts=1, timeout=6).batch
    says(elsewhere, batch, "the model's API fails")
    began = time.monotonic()
    other = project.client.fleet.submit([ticket("a")])
    assert not any("paused" in notice for notice in other.notices)
    assert finish(project, other.batch).ok
    lasts(max(0, began + 7 - time.monotonic()))
    model = ScriptedModel(port)
    try:
        assert finish(elsewhere, batch).ok
    finally:
        model.close()


def test_an_error_that_one_ticket_provokes_fails_it_and_holds_up_no_other(project):
    project.model.on("Ticket long", f'::error 400 {{"message": "{failures.PROMPT_TOO_LONG.message}"}}')
    project.model.on("Ticket poison", '::error 500 {"headers": {"x-should-retry": "false"}}')
    listed = [ticket("long"), ticket("rejected", "::error 400"), ticket("poison"), ticket("fine")]
    status = run(project, *listed, attempts=1, concurrency=1)
    assert states(status) == {"long": "failed", "rejected": "failed", "poison": "failed", "fine": "done"}
    assert "too long" in status["long"].reason and "500" in status["poison"].reason
    assert prompts(project).count(fleet_prompts.API_TEST) == 3


def test_an_outage_during_a_review_fails_nothing(project):
    project.model.on("^Review this", "::error 402")
    batch = project.client.fleet.submit([ticket("a")], review=True, attempts=1).batch
    eventually(lambda: sum(prompt.startswith("Review this") for prompt in prompts(project)) >= 3, 60)
    project.model.on("^Review this", "::say VERDICT: APPROVE")
    status = finish(project, batch)
    assert status.ok and status["a"].attempts == 1


def test_a_machines_sleep_does_not_count_in_a_turn_or_a_check(project, tmp_path):
    go = tmp_path / "go"
    listed = [
        ticket("turn", gate(go), write("a.txt")),
        ticket("check", check=f"touch {tmp_path}/checking; until [ -e {go} ]; do sleep 0.05; done"),
    ]
    batch = project.client.fleet.submit(listed, timeout=15, attempts=1, allowed_tools="Bash").batch
    in_tool(project, "turn")
    eventually((tmp_path / "checking").exists, 40)
    supervisor = psutil.Process(project.sandbox.pid("worker")).parent()
    stack = [supervisor, *supervisor.children(recursive=True)]
    try:
        for process in stack:
            if process.is_running():
                process.send_signal(signal.SIGSTOP)
        lasts(17)
    finally:
        for process in stack:
            if process.is_running():
                process.send_signal(signal.SIGCONT)
    lasts(1)
    go.touch()
    status = finish(project, batch)
    assert states(status) == {"turn": "done", "check": "done"}, status
    assert len(prompts(project)) == 2


def test_tickets_wait_for_a_repository_that_was_moved_away(project, tmp_path):
    away, go = project.path.with_name("away"), tmp_path / "go"
    listed = [
        ticket("turn", gate(go), write("a.txt"), check="git status && test -f a.txt"),
        ticket("check", check=f"touch {tmp_path}/checking; until [ -e {go} ]; do sleep 0.05; done; git log -1"),
        ticket("queued"),
        ticket("unwanted"),
    ]
    options = {"attempts": 1, "concurrency": 2, "allowed_tools": "Bash", "on_ask": "deny"}
    batch = project.client.fleet.submit(listed, **options).batch
    in_tool(project, "turn")
    eventually((tmp_path / "checking").exists, 40)
    project.path.rename(away)
    try:
        go.touch()
        says(project, batch, f"{project.path} is gone")
        eventually(lambda: project.client.fleet.status(batch).counts["blocked"] == 2, 40)
        assert project.client.fleet.cancel(batch, "unwanted").outcome == "cancelled"
        lasts(4)
        assert project.client.fleet.status(batch).counts["failed"] == 0
    finally:
        away.rename(project.path)
    status = finish(project, batch)
    assert list(states(status).values()) == ["done", "done", "done", "cancelled"], status
    assert files(project, "pom/turn") == {"a.txt"}


def test_a_ticket_never_runs_without_the_submitters_environment(project, tmp_path):
    go = tmp_path / "go"
    listed = [
        ticket("a", gate(go), bash("printenv MINE > a.txt")),
        ticket("b", bash("printenv MINE > b.txt"), after="a"),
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


def test_a_ticket_says_so_when_a_batch_with_no_record_of_its_variables_has_lost_them(project, tmp_path):
    listed = [ticket("a", gate(tmp_path / "go"), write("a.txt"))]
    batch = project.client.fleet.submit(listed, allowed_tools="Bash").batch
    in_tool(project, "a")
    store = store_of(project.sandbox)
    as_in_format_1 = Batch.load(store, batch).model_copy(update={"environment": None, "vault": "lost"})
    assert store.commit(as_in_format_1.put(Change()))
    (tmp_path / "go").touch()
    done = finish(project, batch)["a"]
    assert done.state == "done"
    assert "a restart lost the submitter's" in done.notice


def test_a_batch_keeps_its_environment_when_the_supervisor_is_killed(project, tmp_path):
    go = tmp_path / "go"
    listed = [ticket("a", gate(go), write("a.txt")), ticket("b", bash("printenv MINE > b.txt"), after="a")]
    batch = client_with(project, MINE="kept").fleet.submit(listed, allowed_tools="Bash", attempts=1).batch
    in_tool(project, "a")
    psutil.Process(project.sandbox.pid("worker")).parent().kill()
    go.touch()
    assert finish(project, batch).ok
    assert project.git("show", "pom/b:b.txt") == "kept"


@pytest.mark.parametrize("process", ["api", "redis"])
def test_a_wait_keeps_its_timeout_while_the_stack_hangs(project, tmp_path, process):
    batch = project.client.fleet.submit([ticket("a", gate(tmp_path / "go"))], allowed_tools="Bash").batch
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


def test_an_outage_never_sends_the_tickets_prompt_again_after_someone_elses_turn(project, tmp_path):
    go = tmp_path / "go"
    project.model.on("^use SQLite", "::error 402")
    added = {"theirs": "use SQLite instead", "ours": "use Redis instead"}
    listed = [ticket("theirs", write("a.txt"), gate(go)), ticket("ours", write("a.txt"), gate(go), "::error 402")]
    batch = project.client.fleet.submit(listed, allowed_tools="Bash", attempts=1).batch
    for name, text in added.items():
        in_tool(project, name)
        assert project.pom("agent", "send", f"pom/{name}/claude", "--queue", "--detach", text).returncode == 0
    go.touch()
    status = finish(project, batch)
    assert status.ok
    for name, text in added.items():
        assert [turn.prompt for turn in turns(project, status[name])][1:] == [text, fleet_prompts.GO_ON]


def test_tickets_wait_while_pom_yml_cannot_be_read(project, tmp_path):
    listed = [ticket("a", check=f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"), ticket("b")]
    batch = project.client.fleet.submit(listed, concurrency=1, on_ask="deny").batch
    when(project, "a", step="check")
    project.write({"pom.yml": "<<<<<<< HEAD\nagents: [\n"})
    (tmp_path / "go").touch()
    eventually(lambda: "pom.yml" in (project.client.fleet.status(batch)["a"].reason or ""), 40)
    assert project.client.fleet.status(batch)["a"].blocked_on == "project"
    (project.path / "pom.yml").unlink()
    assert finish(project, batch).ok
