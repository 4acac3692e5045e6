"""Redis or a whole node stands still for a while, and then goes on."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from pomelo.core.errors import Died, NotSubmitted
from pomelo.core.records import Address
from pomelo.store import nodes, sessions
from pomelo.store.change import Change
from pomelo.testing.cluster import Cluster
from pomelo.testing.sandbox import Sandbox, eventually
from pomelo.testing.script import tool
from tests.fleet.helpers import files, finish, ticket, turns
from tests.support import calls, prompts, session

ROLES = ("stopped", "resumed", "idle", "claimed", "taken")


@contextmanager
def frozen(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def claim_first_send(cluster, role):
    """As its host does just before it types."""
    address = Address(project=cluster.project, workspace="work", role=role)
    (send,) = eventually(lambda: sessions.queued(cluster.store, address))
    sessions.claim(change := Change(), send)
    cluster.store.commit(change)


def test_a_tickets_calls_are_held_while_redis_stands_still():
    """The host stands still until its lease has lapsed, so that a call is sure to arrive before it freezes the agent.

    The policy's timeout is short, so that the outage also outlasts the time that other sessions give a hook.
    """
    with Sandbox({"POM_FLOWER_PORT": "off"}, retries=True) as sandbox:
        project = sandbox.project({"pom.yml": "agents: {policy_timeout_sec: 0.5}"})
        names = [f"{number}.txt" for number in range(30)]
        steps = [f"::sleep 0.1\n{tool('Write', file_path=name, content='x')}" for name in names]
        batch = project.client.fleet.submit([ticket("quick", *steps)]).batch
        eventually(lambda: len(project.model.requests) > 1, 60)
        agent = psutil.Process(session(project, project.client.fleet.status(batch)["quick"].handle).pid)
        with frozen(sandbox.pid("redis")):
            with frozen(sandbox.pid("host")):
                time.sleep(nodes.DEAD_AFTER_MS / 1000)
            eventually(lambda: agent.status() == psutil.STATUS_STOPPED)
            time.sleep(2)
        (found,) = finish(project, batch).tickets
        (turn,) = turns(project, found)
        assert [call.result for call in calls(turn) if call.is_error] == []
        assert (found.state, files(project, "pom/quick")) == ("done", set(names))


def test_queues_go_on_after_their_node_was_frozen():
    with Cluster() as cluster:
        node = cluster.add("first")
        cluster.wait_until_ready()
        project = cluster.remote("first")
        client = project.client
        for role in ROLES:
            client.start("work", role=role, fresh=True, trust=True)
        cluster.add("second")
        cluster.wait_until_ready()
        project = cluster.remote("second")
        client = project.client
        for role in ("stopped", "resumed"):
            client.send(f"work/{role}", "::sleep 120")
            client.send(f"work/{role}", f"detached for {role}", queue=True, detach=True)
        client.takeover("work/taken")
        with ThreadPoolExecutor() as pool:
            awaited = pool.submit(client.send, "work/resumed", "awaited", queue=True, timeout=90)
            eventually(lambda: session(project, "work/resumed").queued == 2)
            pids = [session(project, f"work/{role}").pid for role in ROLES]
            with frozen(*(process.pid for process in node.processes())):
                unclaimed = pool.submit(client.send, "work/idle", "never typed", queue=True, timeout=90)
                claimed = pool.submit(client.send, "work/claimed", "maybe typed", queue=True, timeout=90)
                claim_first_send(cluster, "claimed")
                eventually(lambda: not session(project, "work/resumed").alive, 60)
            with pytest.raises(NotSubmitted, match="may have typed"):
                claimed.result(20)
            for sending in (awaited, unclaimed):
                with pytest.raises(Died, match="before this turn"):
                    sending.result(20)
        eventually(lambda: not any(map(psutil.pid_exists, pids)))
        assert "first" in session(project, "work/idle").death.description

        client.stop("work/stopped")
        for role in ("stopped", "resumed"):
            client.start("work", role=role)
            assert client.ask(f"work/{role}", f"::say {role} again", queue=True, timeout=30).result.text
        assert prompts(project)[2:] == ["::say stopped again", "detached for resumed", "::say resumed again"]
        client.release("work/taken")
        assert session(project, "work/taken").lease == "orchestrator"
