"""What leaves the machine, and what `pom gc` deletes."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from pomelo import Client
from pomelo.fleet.intake import ticket_files
from pomelo.fleet.requests import Source
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import ASKS, finish, follow_fix, run, save, ticket, when, with_remote

pytestmark = pytest.mark.agent("fake")

EXAMPLES = Path(__file__).parents[2] / "examples" / "fleet"


def test_only_done_work_is_pushed_and_only_when_asked(project, tmp_path):
    pushed = with_remote(project, tmp_path / "origin.git")
    listed = [ticket("a"), ticket("bad", check="false", attempts=1)]
    assert run(project, *listed)["a"].state == "done" and pushed() == []
    assert run(project, *listed, push=True)["a"].pushed and pushed() == ["pom/a"]
    batch = run(project, ticket("b")).batch
    assert finish(project, project.client.fleet.retry(batch, push=True).batch)["b"].pushed and "pom/b" in pushed()


def test_a_command_that_fails_is_the_only_thing_that_runs_again(pomelo_projects, tmp_path):
    commands = {"on_done": [f"test -f {tmp_path}/up && cat >> {tmp_path}/first", f"cat >> {tmp_path}/second"]}
    project = pomelo_projects({"pom.yml": json.dumps({"fleet": {**commands, "on_end": f"cat >> {tmp_path}/end"}})})
    done = project.pom("fleet", "submit", save(project, ticket("a")), "--wait")
    assert done.returncode == 1 and "command 1 of fleet.on_done in pom.yml exited with 1" in done.stdout
    (tmp_path / "up").touch()
    assert project.pom("fleet", "retry", "--wait").returncode == 0
    first, second, end = (json.loads((tmp_path / name).read_text()) for name in ("first", "second", "end"))
    assert first == second and (first["event"], first["ticket"]["workspace"]) == ("done", "pom/a")
    assert (end["event"], end["counts"]["done"]) == ("end", 1) and len(project.model.requests) == 2


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts = []
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


def test_the_examples_open_a_pull_request_and_post_notices(pomelo_projects, tmp_path, webhook):
    project = pomelo_projects({path.name: path.read_text() for path in EXAMPLES.glob("*.*")})
    assert len(ticket_files.read(Source(text=(EXAMPLES / "tickets.yml").read_text())).specs) == 3
    with_remote(project, tmp_path / "origin.git")
    (tmp_path / "gh").write_text(f'#!/bin/sh\n[ "$2" = list ] || printf "%s\\n" "$@" > {tmp_path}/called\n')
    (tmp_path / "gh").chmod(0o755)
    env = project.sandbox.env | {"NOTICE_URL": f"http://127.0.0.1:{webhook.server_port}"}
    env["PATH"] = f"{tmp_path}:{env['PATH']}"
    with Client(project.path, home=project.sandbox.home.path, env=env) as client:
        batch = client.fleet.submit([ticket("a", ASKS, title="$(touch x) <!channel>")], push=True).batch
    blocked = when(project, "a", state="blocked")
    assert blocked.fix in eventually(lambda: webhook.texts)[0] and follow_fix(project, blocked).returncode == 0
    assert finish(project, batch).ok and len(webhook.texts) == 2 and "1 done" in webhook.texts[1]
    called = (tmp_path / "called").read_text().split("\n")
    assert called[:4] == ["pr", "create", "--head=pom/a", "--title=a: $(touch x) <!channel>"]
