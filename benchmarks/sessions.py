"""Sessions, through each interface and beside their peers, with an instant model.

Usage: python benchmarks/sessions.py [turns|starts|hooks|idle|transcripts ...]
"""

import http.client
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from measuring import ms, p99, race, report
from peers import AgentSdk, BarePty, PrintMode

from pomelo import Client
from pomelo.core import stack
from pomelo.testing.sandbox import Sandbox

POM = str(Path(sys.executable).with_name("pom"))
WORK = "work/claude"
SAID_HI = '"items":[{"kind":"text","text":"hi"}]'
IDLE = '"state":"idle"'


def run(project, *command):
    return lambda: subprocess.check_output(command, cwd=project.path, env=project.sandbox.env, stderr=subprocess.PIPE)


def launch_file(project, handle, name):
    """What Pomelo gave that session's Claude Code: the address and secret of its hooks, or of its MCP tools."""
    workspace, _, role = handle.rpartition("/")
    pid = next(found.pid for found in project.client.ls(workspace).sessions if found.role == role)
    return json.loads(Path(next(word for word in psutil.Process(pid).cmdline() if word.endswith(name))).read_text())


def poster(url, headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)

    def post(body, path=None):
        connection.request("POST", path or urlsplit(url).path, json.dumps(body).encode(), headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        return response.read()

    return post


def hook_poster(project, handle):
    (hook,) = launch_file(project, handle, "settings.json")["hooks"]["PreToolUse"][0]["hooks"]
    post = poster(hook["url"], hook["headers"])
    return lambda: post({"hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {"file_path": "a"}})


def turns(sandbox):
    from celery import chain

    from pomelo import tasks

    project = sandbox.project()
    project.client.start("work")
    remote = Client(project.path, url=stack.status(sandbox.home)["api_url"], token=sandbox.home.token)
    printing, bare, sdk = PrintMode(project), BarePty(project), AgentSdk(project)
    signature = tasks.send.s(WORK, "::say hi", cwd=str(project.path))
    askers = {
        "print": (printing.ask, "hi".__eq__),
        "bare": (bare.ask, bare.has_reply),
        "sdk": (sdk.ask, "hi".__eq__),
        "client": (lambda: project.client.ask(WORK, "::say hi"), SAID_HI),
        "tcp": (lambda: remote.ask(WORK, "::say hi"), SAID_HI),
        "cli": (run(project, POM, "agent", "ask", WORK, "::say hi", "--json"), SAID_HI),
        "celery": (
            lambda: chain(signature.clone(), tasks.wait.s(cwd=str(project.path))).delay().get(),
            '"stop_reason":"end_turn"',
        ),
    }
    took = race(30, **askers)
    bare.close()
    sdk.close()
    report("a turn: claude -p --resume", took["print"])
    report("a turn: bare PTY", took["bare"])
    report("a turn: Claude Agent SDK", took["sdk"])
    report("a turn: Client.ask", took["client"], at_most=took["print"] / 2)
    report("a turn: Client.ask over TCP", took["tcp"])
    report("a turn: pom agent ask", took["cli"], at_most=took["print"] * 0.75)
    report("a turn: Celery chain of send and wait", took["celery"])

    server = launch_file(project, WORK, "mcp.json")["mcpServers"]["pom"]
    headers = {**server["headers"], "Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "agent_list", "arguments": {}}}
    post = poster(server["url"], headers)
    took = race(
        30,
        python=(run(project, sys.executable, "-c", "import argparse, http.client, json"), b"".__eq__),
        cli=(run(project, POM, "agent", "ls", "work", "--json"), f'"handle":"{WORK}"'),
        client=(lambda: project.client.ls("work"), f'"handle":"{WORK}"'),
        mcp=(lambda: post(call), WORK),
    )
    report('ls: python -c "import argparse, http.client, json"', took["python"])
    report("ls: pom agent ls --json", took["cli"], at_most=took["python"] * 1.5)
    report("ls: Client.ls", took["client"])
    report("ls: MCP agent_list", took["mcp"])
    project.stop_all()


def starts(sandbox):
    project, numbers, ours, theirs = sandbox.project(), itertools.count(), [], []
    project.client.start("work")
    for _ in range(12):
        bare, role = [], f"r{next(numbers)}"
        theirs.append(ms(lambda: bare.append(BarePty(project)), lambda _: bare[0].is_idle()))  # noqa: B023
        bare[0].close()
        ours.append(ms(lambda: project.client.start("work", role=role, fresh=True), IDLE))  # noqa: B023
        project.client.stop(f"work/{role}")
    report("start until idle: bare PTY", statistics.median(theirs))
    report("start until idle: Client.start", statistics.median(ours), at_most=statistics.median(theirs) * 1.3)
    project.stop_all()
    cold = []
    for _ in range(3):
        with Sandbox() as fresh:
            project = fresh.project()
            start = run(project, POM, "agent", "start", "work")
            ask = run(project, POM, "agent", "ask", WORK, "::say hi")
            cold.append(ms(start, f"{WORK} is idle") + ms(ask, "hi\n[turn 1: end_turn"))
    report("cold stack, new worktree, start and first answer", statistics.median(cold), at_most=3000)


def no_objection(answer):
    return json.loads(answer) == {}


def all_saw_the_hook(result):
    return all(json.loads(line)["event"] == "PreToolUse" for line in result[1])


def hooks(sandbox):
    policy = """#!/bin/sh\nread call; echo '{"decision": "allow"}'\n"""
    plain, quick, slow = (
        sandbox.project(files)
        for files in (
            {},
            {"pom.yml": "agents: {policy: ./p.sh}", "p.sh": policy},
            {"pom.yml": "agents: {policy: sleep 2; ./p.sh}", "p.sh": policy},
        )
    )
    for project in (plain, quick, slow):
        project.client.start("work")
    ours, with_policy = hook_poster(plain, WORK), hook_poster(quick, WORK)
    with subprocess.Popen([sys.executable, Path(__file__).with_name("peers.py")], stdout=subprocess.PIPE) as server:
        post = poster(server.stdout.readline().decode().strip(), {})
        took = race(
            300,
            nothing=(lambda: post({}), no_objection),
            ours=(ours, no_objection),
            alone=(lambda: subprocess.check_output("./p.sh", shell=True, cwd=quick.path, input=b"{}\n"), '"allow"'),
            with_policy=(with_policy, '"permissionDecision":"allow"'),
        )
        server.kill()
    report("hook: a do-nothing server", took["nothing"])
    report("hook: Pomelo", took["ours"], at_most=took["nothing"] + 2)
    report("hook: the policy alone", took["alone"])
    report("hook: Pomelo with that policy", took["with_policy"], at_most=took["nothing"] + took["alone"] + 2)
    with ThreadPoolExecutor() as pool:
        held = [pool.submit(hook_poster(slow, WORK)) for _ in range(4)]
        beside = race(300, ours=(ours, no_objection))["ours"]
        assert not any(call.done() for call in held)
    report("hook: Pomelo, beside four 2 s policies of another session", beside, at_most=took["nothing"] + 2)

    for count in (1, 10, 100):
        streams = [plain.client.events({"workspace": "work"}) for _ in range(count)]
        delays = []
        for _ in range(300 if count == 1 else 100):
            delays.append(ms(lambda: (ours(), [next(stream) for stream in streams]), all_saw_the_hook))  # noqa: B023
        report(
            f"hook sent to watch line, p99, last of {count} watchers", p99(delays), at_most=10 if count == 1 else None
        )
        for stream in streams:
            stream.close()
    for project in (plain, quick, slow):
        project.stop_all()


def idle(_):
    with Sandbox() as sandbox:
        project = sandbox.project()
        project.client.start("work")
        project.client.ask(WORK, "hi")
        project.stop_all()
        time.sleep(8)  # until the host has let go of its journal
        status = stack.status(sandbox.home)
        pids = [status["supervisor_pid"], *(process["pid"] for process in status["processes"])]
        processes = [psutil.Process(pid) for pid in pids]
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(30)
        used = sum(sum(process.cpu_times()[:2]) for process in processes) - before
        report("idle stack: CPU", used / 30 * 100, "%", at_most=1)
        report("idle stack: resident memory", sum(p.memory_info().rss for p in processes) / 2**20, "MiB", at_most=400)


def transcripts(sandbox):
    project = sandbox.project()
    client = project.client
    client.start("padded")
    client.ask("padded/claude", "hi")
    session_id = client.ls("padded").sessions[0].session_id
    (transcript,) = sandbox.user_home.glob(f".claude/projects/*/{session_id}.jsonl")
    for megabytes in (5, 50):
        client.stop("padded/claude")
        with transcript.open("a") as file:
            while file.tell() < megabytes * 1e6:
                file.write(json.dumps({"type": "api-request-blob", "message": "x" * 10_000}) + "\n")
        report(f"a {megabytes} MB transcript: resume", ms(lambda: client.start("padded"), IDLE))
        took = race(9, ask=(lambda: client.ask("padded/claude", "::say hi"), SAID_HI))
        report(f"a {megabytes} MB transcript: Client.ask", took["ask"])
    project.stop_all()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (turns, starts, hooks, idle, transcripts)}
    with Sandbox() as shared:
        # The Agent SDK and Celery signatures take this process's own environment.
        os.environ.clear()
        os.environ.update(shared.env)
        for name in sys.argv[1:] or parts:
            parts[name](shared)
