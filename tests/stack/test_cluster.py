"""Two nodes with their own homes and clones, on one Redis with TLS and a password."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

from pomelo import Client, tasks
from pomelo.core import stack
from pomelo.core.errors import Died, Invalid, NotFound, PomeloError
from pomelo.core.records import Address
from pomelo.core.requests import Send
from pomelo.sessions import host_commands
from pomelo.sessions.host_client import HostClient
from pomelo.store import keys, sessions, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import queues
from pomelo.store.queue.jobs import Job, outcome
from pomelo.testing.proxy import free_port
from pomelo.testing.sandbox import Sandbox, eventually
from pomelo.workers.redis_checks import redis_server
from tests.support import Attached, failure, is_gone, prompts, reply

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
        origin, nodes = laptop.project(), {}
        for name, capacity in (("big", "9"), ("small", "3")):
            node = nodes[name] = Sandbox({"POM_REDIS_URL": redis_url, "POM_CAPACITY": capacity}, laptop.model)
            command = [sys.executable, "-m", "pomelo", "node", "--name", name, "--project", f"file://{origin.path}"]
            started.enter_context(subprocess.Popen(command, env=node.env, cwd=node.root, stderr=subprocess.DEVNULL))
            started.enter_context(node)
        remote = {"POM_URL": eventually(lambda: stack.status(nodes["small"].home))["api_url"]}
        laptop.env |= {**remote, "POM_TOKEN": nodes["small"].home.token}
        client, store = Client(origin.path, env=laptop.env), Store(redis_url)
        project = client.scope()["project"]
        eventually(lambda: store._redis.hlen(keys.project(project, "folders")) == store._redis.hlen(keys.NODES) == 2)
        yield SimpleNamespace(origin=origin, client=client, store=store, project=project, **nodes)


def signature(cluster, verb, **options):
    """Publishes what a user's signature would, on this cluster's Redis."""
    job = Job(f"pomelo.{verb}", queues.SHARED, "", {"args": [], "kwargs": options})
    cluster.store.commit(job.submit(Change()))
    return job


def result(cluster, job):
    return outcome(eventually(lambda: cluster.store._redis.get(keys.result(job.id)), 40))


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
    cluster.client.start("work", trust=True)
    agent = Address(project=cluster.project, workspace="work", role="claude")
    workspace = workspaces.get(cluster.store, cluster.project, "work")
    peers = [agent.peer(f"peer-{number}") for number in range(3)]
    for peer in peers:
        order = host_commands.Start(
            to=peer, caller=agent, request_id=peer.role, workspace=workspace, limits={}, fresh=True
        )
        HostClient(cluster.big.home).start(order)

    def send(number):
        peer = peers[number % 3]
        asked = Send(handle=peer.role, text="hello")
        order = host_commands.send(asked, peer, sessions.get(cluster.store, peer).conversation_id, agent)
        return Job("pomelo.send", queues.SHARED, "", {"order": order.model_dump()})  # either node's worker takes it

    def outcome(job):
        try:
            return result(cluster, job)["turn"]
        except Exception as refusal:
            return refusal.code

    jobs = [send(number) for number in range(50)]
    all_at_once = Change()
    for job in jobs:
        job.submit(all_at_once)
    cluster.store.commit(all_at_once)
    outcomes = [outcome(job) for job in jobs]
    assert outcomes.count(1) == 1 and set(outcomes) <= {1, "rate", "busy"}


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
    assert "evicts" in refusal()
    cluster.store._redis.config_set("maxmemory-policy", "noeviction")


def test_a_lost_nodes_sessions_die_and_it_stops_them_when_it_returns(cluster):
    pid = cluster.client.start("work", trust=True).session.pid
    turn = cluster.client.send("work/claude", "::sleep 90").turn
    idle = cluster.client.start("work", role="idle", fresh=True).session
    work = {"project": cluster.project, "handle": "work/claude"}
    awaited = signature(cluster, "send", **work, text="awaited", queue=True)
    eventually(lambda: cluster.store._redis.hget(keys.job(awaited.id), "state") == "parked")
    cluster.client.send("work/claude", "::say detached", queue=True, detach=True)
    frozen = [process["pid"] for process in stack.status(cluster.big.home)["processes"]]
    for number in frozen:
        os.kill(number, signal.SIGSTOP)
    try:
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
    finally:
        for number in frozen:
            os.kill(number, signal.SIGCONT)
    eventually(lambda: is_gone(pid))
    assert cluster.client.start("work").session.node == "big"
    assert cluster.client.ask("work/claude", "back", queue=True).turn == turn + 2
    assert cluster.client.read("work/claude", turn=turn + 1).turns[0].text == "detached"
    assert not {"awaited", "next in line"} & set(prompts(cluster.origin))
