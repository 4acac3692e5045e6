"""What a node and a Redis carry: many sessions, many parked waits, and the cost of a turn and of a ticket.

Usage: python benchmarks/scale.py [sessions|waits|redis ...]
"""

import codecs
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import product, takewhile

import psutil
from measuring import race, report
from redis.exceptions import NoScriptError
from sessions import SAID_HI

from pomelo.core import stack
from pomelo.core.records import Address
from pomelo.sessions import task_types, waiting
from pomelo.store import keys
from pomelo.store.change import SCRIPT, Change
from pomelo.store.connection import Store
from pomelo.store.queue import queues
from pomelo.testing import standin
from pomelo.testing.cluster import Cluster
from pomelo.testing.sandbox import Sandbox, eventually
from pomelo.testing.script import tool

SESSIONS, WAITS, CLIENTS = 1000, 10_000, 64
TURN = f"{tool('Bash', command='seq 100 | tee -a numbers.txt')}\n::say {'The work is done. ' * 20}"


@contextmanager
def own_stack():
    with Sandbox() as sandbox:
        sandbox.env["POM_CLAUDE"] = standin.install(sandbox.root / "claude", sandbox.env["POM_CLAUDE"])
        project = sandbox.project()
        project.client.ls()
        yield project, Store(f"unix://{sandbox.home.socket('redis')}", patient=True)


def memory(sandbox):
    """Resident KiB of each of the stack's processes, Redis and Flower included."""
    status = stack.status(sandbox.home)
    pids = {"supervisor": status["supervisor_pid"], **{entry["name"]: entry["pid"] for entry in status["processes"]}}
    return {name: psutil.Process(pid).memory_info().rss / 1024 for name, pid in pids.items()}


def sessions():
    with own_stack() as (project, _), ThreadPoolExecutor(4) as pool:

        def open_one(number):
            started = project.client.start(f"w{number // 5}", role=f"r{number}", fresh=True, model=standin.MODEL)
            assert project.client.ask(started.session.handle, "::say hi").result.text == "hi"

        list(pool.map(open_one, range(20)))
        before = memory(project.sandbox)
        list(pool.map(open_one, range(20, 20 + SESSIONS)))
        each = {name: (size - before[name]) / SESSIONS for name, size in memory(project.sandbox).items()}
        assert sum(session.alive for session in project.client.ls(all_workspaces=True).sessions) == SESSIONS + 20
        for name, size in each.items():
            report(f"  {name}", size, "KiB")
        report(f"ours for each of {SESSIONS:,} stand-in sessions, after a turn each", sum(each.values()), "KiB", 100)
        report("ask, among them", race(50, ask=(lambda: project.client.ask("w0/r0", "::say hi"), SAID_HI))["ask"])


def waits():
    """Two stacks take turns, one with the waits and one without."""
    with own_stack() as (idle, _), own_stack() as (busy, store):
        for project in (idle, busy):
            project.client.start("claude")
            project.client.start("light", model=standin.MODEL)
        scope = busy.client.ls("light").sessions[0].project
        for first in range(0, WAITS, 500):
            change = Change()
            for number in range(first, first + 500):  # on the very sessions that are asked, for turns that never come
                to = Address(project=scope, workspace=("claude", "light")[number % 2], role="claude")
                condition = waiting.Condition(to=to, turn=10**6 + number, timeout=3600)
                task_types.WAIT.job(task_types.WaitParams(wait=condition), queues.SHARED, to.handle).submit(change)
            store.commit(change)
        hour = store.now_ms() + 3_000_000
        eventually(lambda: time.sleep(0.5) or store._redis.zcount(keys.JOBS, hour, "+inf") == WAITS, 900)
        for name, agent in (("claude", "Claude Code"), ("light", "the stand-in")):
            asks = {
                key: (lambda p=p, to=f"{name}/claude": p.client.ask(to, "::say hi"), SAID_HI)
                for key, p in (("idle", idle), ("busy", busy))
            }
            took = race(60, **asks)
            report(f"ask {agent}, idle", took["idle"])
            report(f"ask {agent}, {WAITS:,} waits parked", took["busy"])
            report("  as a share of idle", 100 * took["busy"] / took["idle"], "%", at_most=120)
        assert store._redis.zcount(keys.JOBS, hour, "+inf") == WAITS


def cost(store, what, count, work):
    """All that Redis did meanwhile, Celery's traffic, heartbeats and this measuring included. Returns its CPU ms."""
    before = store._redis.info("all")
    work()
    after = store._redis.info("all")

    def each(*fields):
        return sum(after[field] - before[field] for field in fields) / count

    cpu_ms = 1000 * each("used_cpu_sys", "used_cpu_user")
    report(f"{what}: Redis commands, those in scripts included", each("total_commands_processed"), "")
    report(f"{what}: Redis CPU", cpu_ms)
    report(f"{what}: bytes in and out", each("total_net_input_bytes", "total_net_output_bytes") / 1024, "KiB")
    report(f"{what}: Redis memory kept", each("used_memory") / 1024, "KiB")
    return cpu_ms


def record(store, work):
    """What Redis holds now, and the commands that its clients send it during `work`."""
    held = {key: store._redis.execute_command("DUMP", key, NEVER_DECODE=True) for key in store._redis.scan_iter()}
    with store._redis.monitor() as monitor:
        work()
        store._redis.echo("the end")
        lines = iter(monitor.connection.read_response, None)
        sent = [line for line in takewhile(lambda line: '"the end"' not in line, lines) if " lua] " not in line[:40]]
    commands = [[codecs.escape_decode(word)[0] for word in re.findall(r'"((?:[^"\\]|\\.)*)"', line)] for line in sent]
    return held, [
        [b"RPOP", words[1]] if words[0] == b"BRPOP" else words for words in commands if b"SUBSCRIBE" not in words[0]
    ]


def replay(held, commands, count):
    """Plays them on a new Redis from many clients at once, each in a database of its own, with no pipelining."""
    with Cluster(redis_options=["--databases", str(CLIENTS)]) as busy:
        busy.store._redis.script_load(SCRIPT)
        clients = [Store(f"{busy.redis_url}?db={number}")._redis for number in range(CLIENTS)]
        for client, (key, value) in product(clients, held.items()):
            if value:
                client.restore(key, 0, value)
        connections = [client.connection_pool.get_connection() for client in clients]

        def play():
            for packed in [connections[0].pack_command(*words) for words in commands]:
                for connection in connections:
                    connection.send_packed_command(packed, check_health=False)
                for connection in connections:
                    with suppress(NoScriptError):  # Celery's lock
                        connection.read_response()

        return cost(busy.store, "a turn, replayed on a busy Redis", count * CLIENTS, play)


def redis():
    """With the real Claude Code. A turn has one tool call."""
    with Cluster() as cluster:
        nodes = [cluster.add(name, {"POM_CAPACITY": "2"}) for name in "ab"]
        cluster.wait_until_ready()
        client, store = nodes[0].clone.client, cluster.store
        handles = [client.start(f"w{number}", allowed_tools="Bash").session.handle for number in range(4)]

        def turns(each):
            with ThreadPoolExecutor(len(handles)) as pool:
                asked = pool.map(lambda handle: [client.ask(handle, TURN) for _ in range(each)], handles)
                assert {one.wait.stop_reason for many in asked for one in many} == {"end_turn"}

        def tickets(prefix, count):
            listed = [{"id": f"{prefix}{number}", "prompt": TURN, "check": "true"} for number in range(count)]
            assert client.fleet.wait(client.fleet.submit(listed, allowed_tools="Bash").batch).ok

        turns(2), tickets("warm", 4)
        cpu_ms = cost(store, "a turn", 200, lambda: turns(50))
        recorded = record(store, lambda: turns(10))
        cost(store, "a ticket on two nodes", 40, lambda: tickets("t", 40))
    # A Redis that is mostly asleep pays for waking and for cold caches at each command. The replay has no subscribers.
    for basis, ms in (("as run", cpu_ms), ("as replayed", replay(*recorded, 40))):
        print(
            f"estimate, {basis}: one core of Redis carries {60_000 / ms:,.0f} sessions at a turn a minute; aim 50,000"
        )


if __name__ == "__main__":
    parts = {"sessions": sessions, "waits": waits, "redis": redis}
    for part in sys.argv[1:] or parts:
        parts[part]()
