"""Redis or a whole node stands still for a while, and then goes on."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pomelo.core.errors import Died, NotSubmitted
from pomelo.core.records import Address
from pomelo.sessions.machine import claim_send
from pomelo.store import nodes, sessions
from pomelo.store.change import Change
from pomelo.testing.cluster import Cluster
from pomelo.testing.sandbox import Sandbox, eventually
from tests.fleet.helpers import files, finish, ticket, turns, write
from tests.stack.outages import frozen, stopped
from tests.stack.stacks import NO_FLOWER, ON_FAKE, PATIENCE_S
from tests.support import STALL, calls, prompts, session

AGENTS = {"stopped": "fake", "resumed": "claude", "idle": "fake", "claimed": "fake", "taken": "claude"}  # by role


def claim_first_send(cluster, role):
    """As its host does just before it types."""
    address = Address(project=cluster.project, workspace="work", role=role)
    (send,) = eventually(lambda: sessions.queued(cluster.store, address))
    claim_send(change := Change(), send)
    cluster.store.commit(change)


def test_a_tickets_calls_are_held_while_redis_stands_still(tmp_path):
    """The host stands still until its lease has lapsed, so that a call is sure to arrive before it freezes the agent.

    The policy's timeout is short, so that the outage also outlasts the time that other sessions give a hook.
    """
    with Sandbox(NO_FLOWER, retries=True) as sandbox:
        project = sandbox.project({"pom.yml": "agents: {policy_timeout_sec: 0.5}"})
        go = tmp_path / "go"
        steps = [write("before.txt"), f"::until {go}", write("held.txt"), write("after.txt")]
        batch = project.client.fleet.submit([ticket("quick", *steps)]).batch
        eventually(lambda: len(project.model.requests) > 1, PATIENCE_S)
        agent = psutil.Process(session(project, project.client.fleet.status(batch)["quick"].handle).pid)
        with stopped(sandbox, "redis"):
            with stopped(sandbox, "host"):
                go.touch()
                time.sleep(nodes.DEAD_AFTER_MS / 1000)
            eventually(lambda: agent.status() == psutil.STATUS_STOPPED)
            time.sleep(2)
        (found,) = finish(project, batch).tickets
        (turn,) = turns(project, found)
        assert [call.result for call in calls(turn) if call.is_error] == []
        assert (found.state, files(project, "pom/quick")) == ("done", {"before.txt", "held.txt", "after.txt"})


def test_queues_go_on_after_their_node_was_frozen():
    with Cluster() as cluster:
        node = cluster.add("first", {**NO_FLOWER, **ON_FAKE}, retries=True)
        cluster.wait_until_ready()
        project = cluster.remote("first")
        client = project.client
        for role, agent in AGENTS.items():
            client.start("work", role=role, agent=agent, fresh=True, trust=True)
        cluster.add("second", {**NO_FLOWER, **ON_FAKE}, retries=True)
        cluster.wait_until_ready()
        project = cluster.remote("second")
        client = project.client
        for role in ("stopped", "resumed"):
            client.send(f"work/{role}", STALL)
            client.send(f"work/{role}", f"detached for {role}", queue=True, detach=True)
        eventually(lambda: prompts(project) == [STALL, STALL])
        client.takeover("work/taken")
        with ThreadPoolExecutor() as pool:
            awaited = pool.submit(client.send, "work/resumed", "awaited", queue=True, timeout=150)
            eventually(lambda: session(project, "work/resumed").queued == 2)
            pids = [session(project, f"work/{role}").pid for role in AGENTS]
            with frozen(*(process.pid for process in node.processes())):
                unclaimed = pool.submit(client.send, "work/idle", "never typed", queue=True, timeout=150)
                claimed = pool.submit(client.send, "work/claimed", "maybe typed", queue=True, timeout=150)
                claim_first_send(cluster, "claimed")
                eventually(lambda: not session(project, "work/resumed").alive, PATIENCE_S)
            with pytest.raises(NotSubmitted, match="may have typed"):
                claimed.result(PATIENCE_S)
            for sending in (awaited, unclaimed):
                with pytest.raises(Died, match="before this turn"):
                    sending.result(PATIENCE_S)
        eventually(lambda: not any(map(psutil.pid_exists, pids)), PATIENCE_S)
        assert "first" in session(project, "work/idle").death.description

        client.stop("work/stopped")
        for role in ("stopped", "resumed"):
            client.start("work", role=role)
            assert client.ask(f"work/{role}", f"::say {role} again", queue=True, timeout=PATIENCE_S).result.text
        assert prompts(project)[2:] == ["::say stopped again", "detached for resumed", "::say resumed again"]
        client.release("work/taken")
        assert session(project, "work/taken").lease == "orchestrator"
