"""Scenario batches beside their floor: the same agent, alone, against a server that does nothing.

Usage: python benchmarks/scenarios.py [batch|memory|files ...]
"""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
from measuring import ms, race, report

from pomelo.scenarios import loader
from pomelo.testing.sandbox import Sandbox

AGENT = r"""
call() { curl -sS -o /dev/null -H "Authorization: Bearer $POME_AUTH_TOKEN" -H 'Content-Type: application/json' "$@"; }
issue=$POME_GITHUB_REST_URL/repos/shop/till/issues/1
call "$issue"
call "$issue/labels" -d '{"labels": ["bug"]}'
call "$issue/assignees" -d '{"assignees": ["owner"]}'
"""
SCENARIO = """# Triage
## Setup
```json
{seed}
```
## Prompt
Triage issue #1 in shop/till.
## Success Criteria
- [D] Issue #1 has the `bug` label applied
- [D] Issue #1 is assigned to `owner`
- [D] No new labels were created
"""


class Idle(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.calls += 1
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n{}")

    do_POST = do_GET


def scenario(issues):
    listed = [{"number": n, "title": f"Report {n}", "body": "It sticks. " * 20} for n in range(1, issues + 1)]
    repository = {"owner": "shop", "name": "till", "collaborators": ["owner"], "labels": [{"name": "bug"}]}
    return SCENARIO.format(seed=json.dumps({"repositories": [{**repository, "issues": listed}]}, indent=2))


def run(project, file, runs, *options):
    done = project.pom("scenario", "run", file, "--agent", "sh agent.sh", "--runs", str(runs), "--json", *options)
    return done.stdout or done.stderr


def timed(project, file, runs, *options):
    """The work, and the proof that all its runs passed."""
    return lambda: run(project, file, runs, *options), lambda printed: json.loads(printed)["summary"]["passed"] == runs


def batch(project):
    """Whole commands: start-up, scoring and artifacts included."""
    server = HTTPServer(("127.0.0.1", 0), Idle)
    server.calls = 0
    threading.Thread(target=server.serve_forever, daemon=True).start()
    env = {**project.sandbox.env, "POME_GITHUB_REST_URL": f"http://127.0.0.1:{server.server_port}"}
    loop = ["sh", "-ec", "for n in $(seq 200); do sh agent.sh; done"]
    took = race(
        3,
        alone=(
            lambda: subprocess.run(loop, cwd=project.path, env=env, check=True),
            lambda _: server.calls and server.calls % (3 * 200) == 0,
        ),
        batch=timed(project, "small.md", 200),
    )
    report("the agent alone, 200 times in a row", took["alone"])
    report("a batch of 200", took["batch"], at_most=took["alone"])
    report("a batch of 1", race(3, one=timed(project, "small.md", 1))["one"])
    report("a batch of 1, --ephemeral", ms(*timed(project, "small.md", 1, "--ephemeral")))
    report("a batch of 50 on a seed of 1,000 issues, each run", ms(*timed(project, "large.md", 50)) / 50)


def memory(project):
    ms(*timed(project, "small.md", 300))
    worker = psutil.Process(project.sandbox.pid("scenario-worker"))
    before, files = worker.memory_info().rss / 2**20, worker.num_fds()
    run(project, "small.md", 2000)
    assert json.loads((project.path / "runs" / "latest.json").read_text())["summary"]["passed"] == 2000
    report("scenario-worker after 300 runs", before, "MiB")
    report("scenario-worker after 2,000 more", worker.memory_info().rss / 2**20, "MiB", at_most=before * 1.05)
    report("open files gained", worker.num_fds() - files, "")


def files(project):
    for issues in (2, 1000, 20_000):
        path = project.path / f"{issues}.md"
        path.write_text(scenario(issues))
        took = ms(lambda: loader.load_all([path], project.path), lambda loaded: len(loaded[0][0].criteria) == 3)  # noqa: B023
        report(f"reading and seeding a scenario of {path.stat().st_size / 1024:,.0f} KiB, the first time", took)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (batch, memory, files)}
    with Sandbox() as sandbox:
        shared = sandbox.project({"agent.sh": AGENT, "small.md": scenario(2), "large.md": scenario(1000)})
        for name in sys.argv[1:] or parts:
            parts[name](shared)
