"""Every verb through every interface that has it, on a small stack and on one that holds ten times as much.

Usage: python benchmarks/interfaces.py [TABLE ...]

Each cell is the median ms at both sizes. A row with * does ten times the work at the larger size; the others do the
same work.
"""

import os
import shlex
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from app import new_page
from measuring import as_text, ms, report
from playwright.sync_api import sync_playwright
from scale import memory
from verbs import TABLES
from world import World

from pomelo.testing.sandbox import Sandbox

WAYS = ("CLI", "CLI --json", "Client", "HTTP", "MCP", "Celery", "App", "Peer")


def calls(w, row):
    def pom(*flags):
        return w.pom(*flags, *(w.new if word == "NEW" else word for word in shlex.split(row.command)))

    def http():
        return w.http(row.route, **{name: w.new if value == "NEW" else value for name, value in row.fields.items()})

    if row.shows:
        return {"CLI": partial(w.until_shown, shlex.split(row.command), row.shows)}
    app = row.app and partial(w.app, *row.app)
    found = (pom, partial(pom, "--json"), row.client, row.route and http, row.mcp, row.celery, app, row.peer)
    return {way: call for way, call in zip(WAYS, found, strict=True) if call}


def proof(w, row, way):
    """What the interface's answer must hold, and what the call must have done."""
    if way == "App":
        return bool  # it returns only once the page shows its text
    if way == "Peer":
        return row.peer_proof
    text = row.shows or (row.printed if way == "CLI" else None) or row.holds
    assert text or row.done, f"nothing checks {row.name}"

    def check(answer):
        if text and text.replace("NEW", str(w.new)) not in as_text(answer):
            return False
        return row.done is None or row.done()

    return check


def time_row(w, row):
    """The interfaces take turns. The first round only warms them up."""
    ways = calls(w, row)
    times = {way: [] for way in ways}
    for _ in range(row.rounds + 1):
        for way, call in ways.items():
            w.new = row.before(way)
            times[way].append(ms(call, proof(w, row, way)))
            if way == "App":
                w.page.goto("about:blank")
    return {way: statistics.median(taken[1:]) for way, taken in times.items()}


def measure(scale, names):
    """In a process of its own, since Celery signatures take their stack from the environment."""
    with Sandbox() as sandbox, sync_playwright() as playwright:
        page = new_page(playwright)
        os.environ.update({name: value for name, value in sandbox.env.items() if name.startswith("POM_")})
        w = World(sandbox, page, scale)
        w.fill()
        rows = (row for table in TABLES if table.__name__ in (names or [table.__name__]) for row in table(w))
        times = {row.name: time_row(w, row) for row in rows}
        w.bare.close()
        return times, memory(sandbox)


def cell(small, large, way):
    return " / ".join(f"{times[way]:,.{int(times[way] < 10)}f}" for times in (small, large)) if way in small else ""


def main(names):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        (small, small_kib), (large, large_kib) = (pool.submit(measure, scale, names).result() for scale in (1, 10))
    print(f"| ms, small / large | {' | '.join(WAYS)} |\n|{'---|' * (len(WAYS) + 1)}")
    for name in small:
        print(f"| {name} | {' | '.join(cell(small[name], large[name], way) for way in WAYS)} |")
    growth = [
        (large[name][way] / small[name][way], name, way) for name in small for way in small[name] if way != "Peer"
    ]
    for starred, work in ((True, "ten times the work"), (False, "the same work")):
        for factor, name, way in sorted((row for row in growth if row[1].endswith("*") == starred), reverse=True)[:3]:
            report(f"growth for {work}: {name}, {way}", factor, "x", at_most=10 if starred else None)
    for name in small_kib:
        report(f"{name}: memory, small", small_kib[name] / 1024, "MiB")
        report(f"{name}: memory, large", large_kib[name] / 1024, "MiB", at_most=10 * small_kib[name] / 1024)


if __name__ == "__main__":
    main(sys.argv[1:])
