"""Fleets: taking tickets in, showing them, scheduling them, and running them beside a bare script.

Usage: python benchmarks/fleet.py [intake|scheduling|tickets ...]
"""

import csv
import io
import json
import os
import statistics
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import ThreadingHTTPServer

import pexpect
import yaml
from measuring import ms, race, report
from peers import DoNothing
from sessions import POM, run

from pomelo.agents.claude.files import ConfigFolder
from pomelo.core.records import Node
from pomelo.fleet import endings, requests
from pomelo.fleet.intake import submission, ticket_files
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import Submitter, TicketRow
from pomelo.fleet.schedule import dispatch
from pomelo.store import nodes, scheduling, tickets, workspaces
from pomelo.store.change import Change
from pomelo.testing.cluster import Cluster
from pomelo.testing.sandbox import Sandbox, eventually
from pomelo.testing.script import tool

PROMPT = tool("Write", file_path="new.txt", content="text")
CONCURRENCY = 4


def listed(count):
    return [{"id": f"PROJ-{n}", "prompt": f"Fix the bug in module {n}.", "check": "make test"} for n in range(count)]


def as_csv(rows):
    writer = csv.DictWriter(sheet := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return sheet.getvalue()


FORMATS = {
    "csv": as_csv,
    "jsonl": lambda rows: "\n".join(map(json.dumps, rows)),
    "yml": lambda rows: yaml.dump(rows, Dumper=yaml.CSafeDumper),
}


def pom(project, *words):
    return run(project, POM, *words)


def lists(count):
    return lambda printed: len(json.loads(printed)["tickets"]) == count


def has_branches(project, pattern, count):
    """The proof that each ticket's branch holds the file that its agent wrote."""

    def check(_):
        branches = project.git("for-each-ref", "--format=%(refname)", f"refs/heads/{pattern}").split()
        return [project.git("show", f"{branch}:new.txt") for branch in branches] == ["text"] * count

    return check


def intake_and_status():
    """Whole commands. The node is drained, so that no agent takes the cores."""
    with Sandbox() as sandbox:
        eventually(lambda: sandbox.project().pom("node", "drain").returncode == 0)
        for count, endings_ in ((100, ["csv"]), (10_000, FORMATS), (100_000, ["csv"])):
            for ending in endings_:
                (path := sandbox.root / f"tickets.{ending}").write_text(FORMATS[ending](listed(count)))
                projects = [sandbox.project() for _ in range(1 if count > 10_000 else 3)]
                took = statistics.median(
                    ms(pom(project, "fleet", "submit", path, "--json"), lists(count)) for project in projects
                )
                report(f"submit, {count:,} tickets, {ending}", took, at_most=2000 if count == 10_000 else None)
            forms = {
                "--json": (pom(projects[0], "fleet", "status", "--json"), lists(count)),
                "table": (pom(projects[0], "fleet", "status"), f"{count:,} queued"),
            }
            for form, took in race(5, **forms).items():
                report(f"status, {count:,} tickets, {form}", took, at_most=300 if count == 10_000 else None)


def dispatching():
    """The dispatcher alone, on a real Redis: it ends one ticket and places the next, at once."""

    def queue(cluster, count):
        store, clone = cluster.store, requests.SubmitterClone(commits={"": {"": "0" * 40}})
        workspaces.register_project(store, "p", "n", "/", "none")
        file = ticket_files.read(requests.Source(tickets=listed(count)))
        submission.submit(store, file, requests.Settings(), Submitter("p", clone, "n"), False)

        def turn_over():
            now = store.now_ms()
            store.commit(nodes.beat(Node(name="n", version="", offered=True, capacity=1, sessions=0), now, []))
            for name in tickets.placed_on(store, "n"):
                assert store.commit(endings.end(Change(), TicketRow.find(store, *name), Outcome(state="done"), now))
            with scheduling.queue_lock(store) as lock:
                dispatch.DispatchRound(lock, "n").run()

        return turn_over, lambda _: len(tickets.placed_on(store, "n")) == 1

    with Cluster() as short, Cluster() as long:
        took = race(90, short=queue(short, 100), long=queue(long, 100_000))
    report("scheduling a ticket, 100 queued", took["short"])
    report("scheduling a ticket, 100,000 queued", took["long"])
    report("  as a share of the first", 100 * took["long"] / took["short"], "%", at_most=110)


def bare_script(project, count):
    """What a user would write: a worktree, Claude Code in a PTY, a paste, its Stop hook and a commit."""
    stopped, one_at_a_time, env = {}, threading.Lock(), {**project.sandbox.env, "TERM": "xterm-256color"}

    class Stop(DoNothing):
        def do_POST(self):
            super().do_POST()
            stopped[self.path].set()

    def drain(child):
        with suppress(OSError):
            while os.read(child.child_fd, 65536):
                pass

    def ticket(number):
        folder, stopped[f"/{number}"] = f"{project.path}-{number}", threading.Event()
        with one_at_a_time:
            project.git("worktree", "add", "--quiet", "-b", f"t{number}", folder)
        hook = {"type": "http", "url": f"http://127.0.0.1:{server.server_port}/{number}"}
        words = ["--permission-mode", "acceptEdits", "--settings", json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}})]
        child = pexpect.spawn(env["POM_CLAUDE"], words, cwd=folder, env=env, dimensions=(48, 160))
        threading.Thread(target=drain, args=(child,), daemon=True).start()
        eventually(lambda: ConfigFolder(env).status(child.pid).get("status") == "idle", 60)
        os.write(child.child_fd, f"\x1b[200~{PROMPT}\x1b[201~\r".encode())
        while not stopped[f"/{number}"].wait(0.25):
            os.write(child.child_fd, b"\r")
        child.kill(15)
        (impatience := threading.Timer(1, os.kill, (child.pid, 9))).start()
        child.wait()
        impatience.cancel()
        project.git("-C", folder, "add", "--all")
        project.git("-C", folder, "commit", "--message", "Add a file")
        with one_at_a_time:
            project.git("worktree", "remove", folder)

    with ThreadingHTTPServer(("127.0.0.1", 0), Stop) as server, ThreadPoolExecutor(CONCURRENCY) as pool:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        list(pool.map(ticket, range(count)))
        server.shutdown()


def real_tickets(rounds=3):
    with Sandbox() as sandbox:

        def pomelo(count):
            (path := sandbox.root / "t.json").write_text(
                json.dumps([{"id": n, "prompt": PROMPT} for n in range(count)])
            )
            project = sandbox.project()
            submit = pom(project, "fleet", "submit", path, "--wait", "--concurrency", str(CONCURRENCY))
            return ms(submit, has_branches(project, "pom/*", count))

        def bare(count):
            project = sandbox.project()
            return ms(lambda: bare_script(project, count), has_branches(project, "t*", count))

        pomelo(2), bare(2)
        for count in (4, 40):
            # The best round of each, since Claude Code now and then takes seconds to exit.
            ours, theirs = map(min, zip(*((pomelo(count), bare(count)) for _ in range(rounds)), strict=True))
            report(f"{count} Claude Code tickets, {CONCURRENCY} at once: bare script", theirs)
            report(f"{count} Claude Code tickets, {CONCURRENCY} at once: Pomelo", ours)
            report("  as a share of the script", 100 * ours / theirs, "%", at_most=125 if count == 40 else None)


if __name__ == "__main__":
    parts = {"intake": intake_and_status, "scheduling": dispatching, "tickets": real_tickets}
    for part in sys.argv[1:] or parts:
        parts[part]()
