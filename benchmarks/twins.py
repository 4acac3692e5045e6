"""How soon a twin is ready, how fast it answers, and what 2,000 runs leave in memory."""

import gc
import itertools
import multiprocessing
import socket
import time
from concurrent.futures import ProcessPoolExecutor

import msgspec
import psutil
from measuring import race, report

from pomelo import twins
from pomelo.twins.engine.server import listening
from pomelo.twins.kit import Reply

REQUESTS = 2_000
MOST_MICROSECONDS = 400  # 2,500 requests a second
ISSUE = {"owner": "acme", "repo": "api", "issue_number": 1}
TOOL_CALL = {"id": 1, "method": "tools/call", "params": {"name": "get_issue", "arguments": ISSUE}}
CALLS = [
    ("github", "GET /repos/acme/api/issues/1", None),
    ("github", "POST /repos/acme/api/issues/1/comments", {"body": "hello"}),
    ("github", "POST /mcp", TOOL_CALL),
    ("slack", "GET /conversations.history?channel=C_GENERAL", None),
    ("slack", "POST /chat.postMessage", {"channel": "C_GENERAL", "text": "hello"}),
    ("stripe", "GET /v1/balance", None),
    ("stripe", "POST /v1/customers", {"name": "A"}),
]


class DoNothing(twins.Twin):
    def handle(self, request):
        return Reply(b"{}")


def issues(count, description=""):
    rows = [{"title": f"Issue {n}", "body": "It broke. " * 20, "labels": ["bug"]} for n in range(count)]
    return {"repositories": [{"owner": "acme", "name": "api", "description": description, "issues": rows}]}


def ask(origin, token, route, body, times):
    """Microseconds for each request on one connection."""
    content = msgspec.json.encode(body) if body else b""
    head = f"{route} HTTP/1.1\r\nauthorization: Bearer {token}\r\ncontent-length: {len(content)}\r\n"
    head += "content-type: application/json\r\n\r\n"
    request = head.encode() + content
    with socket.create_connection(("127.0.0.1", int(origin.rpartition(":")[2]))) as connection:
        reader, began = connection.makefile("rb"), time.perf_counter()
        for _ in range(times):
            connection.sendall(request)
            headers = b"".join(iter(reader.readline, b"\r\n"))
            assert headers.startswith(b"HTTP/1.1 20"), headers
            reader.read(int(headers.partition(b"content-length:")[2].split()[0]))
        return (time.perf_counter() - began) / times * 1e6


def serve(name, data):
    with twins.serve([twins.load_seed(name, data)]) as run:
        return run.twins[name].origin


def ready(name, make_seed):
    """The work, and the proof that the twin listened."""
    return lambda: serve(name, make_seed()), "http://127.0.0.1:"


def whole_run(data, check):
    with twins.serve([twins.load_seed("github", data)]) as run:
        ask(run.twins["github"].origin, run.token, *CALLS[1][1:], 3)
    evidence = run.evidence()
    assert twins.evaluate(check, evidence).passed
    return msgspec.json.encode(evidence["github"].dump())


def has_the_comments(dumped):
    return b'"body":"hello"' in dumped


def readiness():
    fresh, large = itertools.count(), issues(10_000)
    for name in ("github", "slack", "stripe"):
        taken = race(200, ready=ready(name, lambda: None))
        report(f"{name}: seeded, listening and closed", taken["ready"], at_most=5)
    taken = race(50, ready=ready("github", lambda: issues(3, str(next(fresh)))))
    report("github: the same for a seed never seen before", taken["ready"], at_most=5)
    taken = race(2, first=ready("github", lambda: issues(10_000, str(next(fresh)))))
    report("github, 10,000 issues: the first run", taken["first"])
    report("github, 10,000 issues: each later run", race(10, ready=ready("github", lambda: large))["ready"])


def throughput():
    def measure(twin, route, body):
        with listening(twin):
            return client.submit(ask, twin.origin, twin.token, route, body, REQUESTS).result()

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client:
        cases = [("do-nothing server", DoNothing, twins.load_seed("stripe"), "GET /", None)]
        cases += [(name, twins.Twin, twins.load_seed(name), route, body) for name, route, body in CALLS]
        large = twins.load_seed("github", issues(10_000))
        cases += [("10,000 issues", twins.Twin, large, route, body) for _, route, body in CALLS[:2]]
        for name, kind, seed, route, body in cases:
            taken = sorted(measure(kind(seed), route, body) for _ in range(3))[1]
            report(f"{name}: {route}"[:48] + f" {1e6 / taken:,.0f}/s", taken, "µs", MOST_MICROSECONDS)


def memory():
    check, sizes, large = twins.match("Issue #1 has at least one comment", ["github"]), [], issues(10_000)
    report(
        "a run of three calls, scored and dumped",
        race(100, run=(lambda: whole_run(None, check), has_the_comments))["run"],
    )
    for runs in (200, 2_000):
        for _ in range(runs):
            whole_run(None, check)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    report("memory gained over 2,000 runs", sizes[1] - sizes[0], "MiB", at_most=5)
    report("that run with 10,000 issues", race(3, run=(lambda: whole_run(large, check), has_the_comments))["run"])


if __name__ == "__main__":
    memory()
    readiness()
    throughput()
