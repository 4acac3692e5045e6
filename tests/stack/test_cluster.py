"""Two nodes with their own homes and clones, on one Redis with TLS and a password."""

import asyncio
import json
import subprocess
import sys
from contextlib import ExitStack
from itertools import pairwise
from types import SimpleNamespace

import psutil
import pytest

from pomelo import Client, tasks
from pomelo.core import stack
from pomelo.core.errors import Died, Invalid, NotFound, PomeloError, Refused
from pomelo.core.records import Address
from pomelo.core.requests import Send
from pomelo.sessions import guards, host_commands
from pomelo.sessions.host_client import HostClient
from pomelo.store import keys, nodes, sessions, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.host_store import HostStore
from pomelo.store.queue import queues
from pomelo.store.queue.jobs import Job, count_running, outcome
from pomelo.testing.proxy import free_port
from pomelo.testing.sandbox import Sandbox, eventually
from pomelo.workers.redis_checks import redis_server
from tests.stack.outages import frozen, stopped
from tests.stack.stacks import NO_FLOWER, PATIENCE_S, WITH_FAKE
from tests.support import STALL, Attached, failure, is_gone, prompts, reply

PASSWORD = "redis-password-77"


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("redis"), free_port()
    key, cert = folder / "key.pem", folder / "cert.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    options = f"--port 0 --bind 127.0.0.1 --tls-port {port} --tls-auth-clients no --requirepass {PASSWORD}".split()
    files = ["--tls-cert-file", cert, "--tls-key-file", key, "--dir", folder, "--appendonly", "yes"]
    with subprocess.Popen([redis_server(), *options, *files], stdout=subprocess.DEVNULL) as server:
        url = f"rediss://:{PASSWORD}@localhost:{port}/0?ssl_ca_certs={cert}"
        Store(url, patient=True)._redis.ping()
        yield url
        server.kill()


@pytest.fixture(scope="module")
def cluster(redis_url):
    with ExitStack() as started:
        laptop = started.enter_context(Sandbox())
        origin, sandboxes = laptop.project(), {}
        for name, capacity in (("big", "9"), ("small", "3")):
            env = {**NO_FLOWER, **WITH_FAKE, "POM_REDIS_URL": redis_url, "POM_CAPACITY": capacity}
            node = sandboxes[name] = Sandbox(env, laptop.model, retries=True)
            command = [sys.executable, "-m", "pomelo", "node", "--name", name, "--project", f"file://{origin.path}"]
            started.enter_context(subprocess.Popen(command, env=node.env, cwd=node.root, stderr=subprocess.DEVNULL))
            started.enter_context(node)
        home = sandboxes["small"].home
        url = eventually(lambda: stack.status(home), PATIENCE_S)["api_url"]
        laptop.env |= {"POM_URL": url, "POM_TOKEN": home.token}
        client, store = Client(origin.path, env=laptop.env), Store(redis_url)
        project = client.scope()["project"]
        eventually(lambda: len(nodes.can_take(store, project)) == 2, PATIENCE_S)
        yield SimpleNamespace(origin=origin, client=client, store=store, project=project, **sandboxes)


def signature(cluster, verb, **options):
    """Publishes what a user's signature would, on this cluster's Redis."""
    job = Job(f"pomelo.{verb}", queues.SHARED, "", {"args": [], "kwargs": options})
    cluster.store.commit(job.submit(Change()))
    return job


def result(cluster, job):
    return outcome(eventually(lambda: cluster.store._redis.get(keys.result(job.id)), PATIENCE_S))


def test_a_laptop_drives_the_emptiest_node_through_another(cluster):
    assert cluster.client.start("work", trust=True).session.node == "big"
    assert cluster.client.ask("work/claude", "::say from afar").result.text == "from afar"
    with Attached(cluster.origin, "work/claude") as terminal:
        terminal.shows("from afar")
    status = cluster.origin.pom("status", "--json")
    assert [node["name"] for node in reply(status)["nodes"]] == ["big", "small"] and PASSWORD not in status.stdout
    assert not any(PASSWORD in log.read_text() for log in cluster.big.home.logs.glob("*.log"))
    checks = reply(cluster.origin.pom("doctor", "--nodes", "--json"))["checks"]
    assert {(check["node"], check["name"]) for check in checks} >= {("big", "login"), ("small", cluster.project)}


def test_a_credential_in_an_mcp_config_never_travels_to_another_node(cluster):
    cluster.client.create_workspace("work")
    server = {"type": "http", "url": cluster.origin.model.url, "headers": {"Authorization": "Bearer real-secret"}}
    with pytest.raises(Invalid, match="Authorization would pass through Redis"):
        cluster.client.start("work", role="other", fresh=True, extra_mcp_config={"mcpServers": {"docs": server}})
    with pytest.raises(Invalid, match="Authorization would pass through Redis"):
        tasks.start.s("work", project=cluster.project, extra_mcp_config={"mcpServers": {"docs": server}})


def test_fifty_racing_sends_of_one_agent_on_two_nodes_stay_within_the_rate(cluster):
    """A slow machine takes longer than the gap over these sends, and then more than one may pass."""
    cluster.client.start("work", role="sender", fresh=True, agent="fake")
    agent = Address(project=cluster.project, workspace="work", role="sender")
    workspace = workspaces.get(cluster.store, cluster.project, "work")
    peers = [agent.peer(f"peer-{number}") for number in range(3)]
    for peer in peers:
        order = host_commands.Start(
            to=peer, caller=agent, request_id=peer.role, workspace=workspace, limits={}, fresh=True, cli="fake"
        )
        HostClient(cluster.big.home).start(order)

    def send(number):
        peer = peers[number % 3]
        asked = Send(handle=peer.role, text="hello")
        order = host_commands.send(asked, peer, sessions.get(cluster.store, peer).conversation_id, agent)
        return Job("pomelo.send", queues.SHARED, "", {"order": order.model_dump()})  # either node's worker takes it

    def outcome(job):
        try:
            result(cluster, job)
        except Refused as refusal:
            return refusal.code
        return "sent"

    jobs = [send(number) for number in range(50)]
    all_at_once = Change()
    for job in jobs:
        job.submit(all_at_once)
    began_ms = cluster.store.now_ms()
    with stopped(cluster.big, "host"):  # so that it finds them all waiting, and decides them side by side
        cluster.store.commit(all_at_once)
        eventually(lambda: count_running(cluster.store, "worker@big") >= len(jobs))
    outcomes = [outcome(job) for job in jobs]
    ended_ms = cluster.store.now_ms()
    assert set(outcomes) - {"busy"} == {"sent", "rate"}

    counted_at = json.loads(cluster.store._redis.get(keys.rate(agent)))
    turns = sum(sessions.get(cluster.store, peer).turn for peer in peers)
    assert turns == outcomes.count("sent") == len(counted_at)
    assert began_ms <= counted_at[0] and counted_at[-1] <= ended_ms
    assert all(later - earlier >= guards.SEND_GAP_MS for earlier, later in pairwise(counted_at))


def test_of_two_sends_that_saw_the_same_rate_only_one_is_counted(redis_url):
    async def race():
        store, agent = HostStore(redis_url, "any"), Address(project="other", workspace="work", role="sender")
        (_, first), (_, second) = await store.send_ages(agent), await store.send_ages(agent)
        committed = [await store.commit(first), await store.commit(second)]
        ages, _ = await store.send_ages(agent)
        await store._redis.aclose()
        return committed, len(ages)

    assert asyncio.run(race()) == ([True, False], 1)


def test_a_draining_node_and_one_without_the_policy_get_no_work(cluster):
    assert reply(cluster.origin.pom("node", "drain", "big", "--json"))["nodes"][0]["draining"]
    assert cluster.client.create_workspace("second").node == "small"
    reply(cluster.origin.pom("node", "drain", "big", "--undo", "--json"))
    cluster.origin.write({"pom.yml": "agents: {policy: 'true'}"})
    with pytest.raises(NotFound, match="no node takes work"):
        cluster.client.create_workspace("third")
    (cluster.origin.path / "pom.yml").unlink()
    assert cluster.client.create_workspace("third").node == "big"


def test_a_taken_name_a_wrong_password_and_an_evicting_redis_are_refused(cluster, redis_url):
    def refusal(**env):
        with Sandbox({"POM_REDIS_URL": redis_url, "POM_NODE": "new", **env}) as sandbox:
            return failure(sandbox.pom("up", "--json"), 1)["message"]

    assert "already up" in refusal(POM_NODE="big")
    assert "password" in refusal(POM_REDIS_URL=redis_url.replace(PASSWORD, "wrong"))
    assert "certificate" in refusal(POM_REDIS_URL=redis_url.partition("?")[0])
    cluster.store._redis.config_set("maxmemory", "10gb", "maxmemory-policy", "allkeys-lru")
    try:
        assert "evicts" in refusal()
    finally:
        cluster.store._redis.config_set("maxmemory-policy", "noeviction")


def test_a_lost_nodes_sessions_die_and_it_stops_them_when_it_returns(cluster):
    pid = cluster.client.start("work", trust=True).session.pid
    turn = cluster.client.send("work/claude", STALL).turn
    idle = cluster.client.start("work", role="idle", fresh=True, agent="fake").session
    work = {"project": cluster.project, "handle": "work/claude"}
    awaited = signature(cluster, "send", **work, text="awaited", queue=True)
    eventually(lambda: cluster.store._redis.hget(keys.job(awaited.id), "state") == "parked")
    cluster.client.send("work/claude", "::say detached", queue=True, detach=True)
    with frozen(*(process["pid"] for process in stack.status(cluster.big.home)["processes"])):
        stopping = signature(cluster, "stop", **work)
        with pytest.raises(Died, match="before this turn"):
            cluster.client.send(idle.handle, "next in line", queue=True)
        waited = cluster.client.wait("work/claude", turn=turn, timeout=60)
        assert (waited.reached, waited.cause) == ("died", "crashed")
        with pytest.raises(Died, match="before this turn"):
            result(cluster, awaited)
        with pytest.raises(PomeloError, match="the node big is down"):
            result(cluster, stopping)
        assert psutil.pid_exists(pid)
    eventually(lambda: is_gone(pid), PATIENCE_S)
    assert cluster.client.start("work").session.node == "big"
    assert cluster.client.ask("work/claude", "back", queue=True).turn == turn + 2
    assert cluster.client.read("work/claude", turn=turn + 1).turns[0].text == "detached"
    assert not {"awaited", "next in line"} & set(prompts(cluster.origin))
