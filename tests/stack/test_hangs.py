"""A part of the stack hangs: every timeout is kept, `doctor` names the part, and nothing is lost."""

import json
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from subprocess import PIPE

import psutil
import pytest

from pomelo import Client
from pomelo.core import deadlines, platform, stack
from pomelo.core.errors import TimedOut, Unavailable
from pomelo.testing.proxy import Proxy
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import ticket
from tests.stack.outages import external_redis, stopped, timed
from tests.stack.stacks import PATIENCE_S, light_sandbox, start_claude
from tests.support import STALL, is_gone, prompts, reply

WORK = "work/claude"
SIGNATURE = """
import os
os.environ["POM_REDIS_URL"] = os.environ["DIRECT_URL"]
from pomelo import tasks
signature = tasks.wait.s("work/claude", turn=1)
tasks.wait.delay("work/claude", turn=1).get(timeout=60)
print(flush=True)
input()
print(signature.delay().get(timeout=90)["reached"])
"""
LIMIT_S = deadlines.limit(1, deadlines.CLIENT_GRACE_S) + 3  # and a margin for a loaded machine


@pytest.fixture(scope="module")
def project():
    with light_sandbox() as sandbox:
        project = sandbox.project()
        start_claude(project)
        project.client.fleet.submit([ticket("endless", STALL)])
        eventually(lambda: prompts(project), PATIENCE_S)
        yield project


def failed_checks(project):
    report = reply(project.pom("doctor", "--json", timeout=60), 1)
    return {check["name"]: check["detail"] for check in report["checks"] if not check["ok"]}


def wait_over_http(project, url):
    body = json.dumps(project.client.body({"handle": WORK, "turn": 99, "timeout": 1})).encode()
    headers = {"Authorization": f"Bearer {project.sandbox.home.token}", "Content-Type": "application/json"}
    try:
        return json.load(urllib.request.urlopen(urllib.request.Request(f"{url}/v1/agent/wait", body, headers)))
    except urllib.error.HTTPError as error:
        return json.load(error)


@pytest.mark.parametrize("part", ["worker", "api", "host", "supervisor", "redis"])
def test_timeouts_are_kept_and_doctor_names_a_stopped_process(project, part):
    client, url = project.client, stack.status(project.sandbox.home)["api_url"]
    client.wait(WORK, until="idle", timeout=PATIENCE_S)
    with stopped(project.sandbox, part) as pid, ThreadPoolExecutor(8) as pool:
        calls = {
            "ask": pool.submit(timed, client.ask, WORK, f"during {part}\n::sleep 2", timeout="1s"),
            "wait": pool.submit(timed, client.wait, WORK, turn=99, timeout=1),
            "watch": pool.submit(timed, lambda: list(client.watch("work", timeout=1))),
        }
        calls["fleet"] = pool.submit(timed, client.fleet.wait, timeout=1)
        if part != "api":
            calls["http"] = pool.submit(timed, wait_over_http, project, url)
        if part not in ("api", "redis"):  # the stack itself must answer these in time, so nothing else starts yet
            wait(calls.values(), PATIENCE_S)
        commands = [
            pool.submit(project.pom, *words, "--timeout", "1s", timeout=PATIENCE_S)
            for words in (["agent", "wait", WORK, "--turn", "99"], ["fleet", "wait"])
        ]
        status = pool.submit(project.pom, "status", "--json", timeout=PATIENCE_S)
        named = f"the {part} is stopped by a signal; run `kill -CONT {pid}`"
        assert named in " ".join(failed_checks(project).values())
        assert reply(status.result())["notice"] == named
        assert [command.result().returncode for command in commands] == [2, 2]
        outcomes = {}
        for name, call in calls.items():
            seconds, outcomes[name] = call.result(30)
            assert seconds < LIMIT_S, name
    if part in ("api", "redis"):
        for name in ("ask", "wait", "watch", "fleet"):
            assert isinstance(outcomes[name], TimedOut) and named in outcomes[name].message
    else:
        assert outcomes["wait"].reached == outcomes["http"]["reached"] == "timeout"
        assert isinstance(outcomes["watch"], list) and not outcomes["fleet"].finished
    if part == "redis":
        assert outcomes["http"]["error"] == "timeout"
    if part == "worker":
        assert isinstance(outcomes["ask"], TimedOut) and named in outcomes["ask"].message
    assert client.ask(WORK, "::say after", queue=True, timeout=60).result.text == "after"
    assert prompts(project).count(f"during {part}\n::sleep 2") <= (part != "worker")


def test_a_call_with_a_timeout_outlasts_an_outage_that_ends_one_without(tmp_path):
    class Outage(BaseHTTPRequestHandler):
        def do_POST(self):
            timeouts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("timeout"))
            self.send_response(503 if len(timeouts) < 12 else 200)
            self.end_headers()
            self.wfile.write(b"{}")

    timeouts = []
    with HTTPServer(("127.0.0.1", 0), Outage) as api, ThreadPoolExecutor() as pool:
        pool.submit(api.serve_forever, 0.01)
        try:
            with Client(tmp_path, url=f"http://127.0.0.1:{api.server_port}") as client:
                client.patience = 0.01
                with pytest.raises(Unavailable):
                    client.post("/v1/agent/wait", {})
                timeouts.clear()
                assert client.post("/v1/agent/wait", {"timeout": 60}) == {}
        finally:
            api.shutdown()
    assert timeouts == sorted(set(timeouts), reverse=True), "a repeat does not begin the timeout anew"


def test_doctor_names_a_worker_that_runs_but_takes_no_task(project):
    def control(command):
        program = f"from pomelo.store.queue.celery_app import app; app.control.{command}"
        subprocess.run([sys.executable, "-c", program], env=project.sandbox.env, check=True)

    node = project.sandbox.home.node
    arguments = f"'pomelo.{node}.slow', destination=['scenario-worker@{node}'], reply=True, timeout=30"
    control(f"cancel_consumer({arguments})")
    try:
        assert failed_checks(project)["stack"].startswith("the scenario-worker does not answer within")
    finally:
        control(f"add_consumer({arguments})")
    reply(project.pom("doctor", "--json"))


@pytest.mark.skipif(not platform.LINUX, reason="sets another process's limit")
def test_an_api_at_its_hard_limit_of_open_files_is_named(project):
    api = psutil.Process(project.sandbox.pid("api"))
    limits = api.rlimit(psutil.RLIMIT_NOFILE)
    api.rlimit(psutil.RLIMIT_NOFILE, (8, limits[1]))
    try:
        assert "limit of open files" in failed_checks(project)["stack"]
    finally:
        api.rlimit(psutil.RLIMIT_NOFILE, limits)


def test_a_call_on_the_vault_revives_a_supervisor_that_stays_stopped(project, monkeypatch):
    home = project.sandbox.home
    reference = stack.stash(home, {"env": {"NAME": "value"}})
    monkeypatch.setattr(stack, "STOPPED_S", 0.5)
    with stopped(project.sandbox, "supervisor"):
        assert stack.environment(home, reference) == {"NAME": "value"}


def test_down_ends_a_stack_whose_processes_are_stopped(project):
    pids = [process.pid for process in stack.recorded_processes(project.sandbox.home).values()]
    with stopped(project.sandbox, "supervisor"), stopped(project.sandbox, "host"), stopped(project.sandbox, "redis"):
        reply(project.pom("down", "--json", timeout=60))
    assert all(map(is_gone, pids))


@pytest.fixture
def proxied(tmp_path):
    """A proxy, and a stack that reaches its Redis through it."""
    with (
        external_redis(tmp_path, "--appendonly", "yes") as port,
        closing(Proxy(port)) as proxy,
        light_sandbox(POM_REDIS_URL=f"redis://127.0.0.1:{proxy.port}") as sandbox,
    ):
        sandbox.env["DIRECT_URL"] = f"redis://127.0.0.1:{port}"
        yield proxy, sandbox


def test_connections_that_a_proxy_swallows_are_replaced(proxied, tmp_path):
    proxy, sandbox = proxied
    began, go = tmp_path / "began", tmp_path / "go"
    setup = f"test $POM_WORKSPACE = work || {{ echo once >> {began}; until [ -e {go} ]; do sleep 0.05; done; }}"
    project = sandbox.project({"pom.yml": f"workspace:\n  setup: '{setup}'"})
    project.client.start("work")
    project.client.ask(WORK, "before")
    processes = stack.status(sandbox.home)["processes"]
    watched = project.client.watch("work", timeout=240)
    with ThreadPoolExecutor() as pool:
        creating = pool.submit(project.client.create_workspace, "slow")
        try:
            eventually(began.exists, PATIENCE_S)
            with subprocess.Popen(
                [sys.executable, "-c", SIGNATURE], cwd=project.path, env=sandbox.env, stdin=PIPE, stdout=PIPE
            ) as signing:
                signing.stdout.readline()
                proxy.swallow_open_connections()
                signed = pool.submit(signing.communicate, b"\n")  # its message goes to a worker that cannot hear
                assert project.client.ask(WORK, "::say through", timeout=90).result.text == "through"
                assert signed.result()[0] == b"turn-end\n"
            assert next(event for event in watched if event["event"] == "Stop")["turn"] == 2

            proxy.swallows_new = True
            proxy.swallow_open_connections()
            asking = pool.submit(timed, project.client.wait, WORK, turn=9, timeout=1)
            assert "Redis does not answer" in failed_checks(project)["redis"]
            seconds, error = asking.result()
            assert isinstance(error, TimedOut) and seconds < LIMIT_S
        finally:
            proxy.swallows_new = False
            go.touch()
        creating.result(90)
    assert began.read_text() == "once\n", "a running task is not disturbed"
    assert stack.status(sandbox.home)["processes"] == processes
