"""Tickets on several nodes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pomelo.fleet.schedule import pauses
from pomelo.store import keys, scheduling
from pomelo.store.change import Change
from pomelo.testing.cluster import Cluster
from pomelo.testing.model import ScriptedModel
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import files, finish, light, run, save, ticket, turns, until, when, write
from tests.realistic import commit
from tests.support import bash, reply

ROOT = Path(__file__).parents[2]
NAMESPACE = ["unshare", "--net", *["--map-root-user"] * bool(os.geteuid())]
LONG_RUNS = {
    "partition": [*NAMESPACE, sys.executable, "-m", "tests.fleet.partition"],
    "chaos": [sys.executable, "benchmarks/chaos.py", "--stand-ins", "24", "--real", "2"],
}


def has_namespaces():
    probe = [*NAMESPACE, "nsenter", "--net=/proc/self/ns/net", "ip", "link", "add", "type", "veth"]
    return sys.platform == "linux" and subprocess.run(probe, capture_output=True).returncode == 0


@pytest.fixture(scope="module", autouse=True)
def long_runs(request):
    """Both spend most of their time waiting for a node's lease to lapse, so they run beside the other tests."""
    names = " ".join(item.name for item in request.session.items if item.module is request.module)
    wanted = [name for name in LONG_RUNS if name in names and (name != "partition" or has_namespaces())]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    running = {name: subprocess.Popen(LONG_RUNS[name], cwd=ROOT, **pipes) for name in wanted}
    yield running
    for process in running.values():
        process.send_signal(signal.SIGINT)
        process.wait()


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.own_model = ScriptedModel()
        cluster.add("big", {"POM_CAPACITY": "2", "ANTHROPIC_BASE_URL": cluster.own_model.url}, retries=True)
        cluster.add("small", {"POM_CAPACITY": "1"}, retries=True)
        cluster.wait_until_ready()
        yield cluster
        cluster.own_model.close()


@pytest.fixture
def mine(cluster, request):
    """A new clone on the laptop, which calls the node `small`."""
    cluster.laptop.model.reset()
    cluster.own_model.reset()
    cluster.mine = cluster.clone(cluster.laptop, request.node.name)
    return cluster.remote("small")


def lose(cluster, node):
    node.kill()
    cluster.store._redis.hset(keys.NODES_SEEN, node.name, 1)  # as if its lease had long lapsed
    cluster.store._redis.set(keys.NODES_SINCE, 1)


def test_a_laptop_gets_its_branches_from_all_nodes_without_a_push(cluster, mine, tmp_path):
    mine.write({"unpushed.txt": "only here"})
    mine.git("add", ".")
    mine.git("commit", "-m", "Unpushed")
    meet = f"touch {tmp_path}/$$; until [ $(ls {tmp_path} | wc -l) = 3 ]; do sleep 0.1; done"
    first = [light(name, f"touch {name}; {meet}") for name in "abc"]
    last = light("d", "touch d", after="a b c", check="ls a b c unpushed.txt")
    status = reply(mine.pom("fleet", "submit", save(mine, *first, last), "--wait", "--json"))
    assert sorted(found["node"] for found in status["tickets"][:3]) == ["big", "big", "small"]
    assert files(mine, "pom/d") == {"a", "b", "c", "d", "unpushed.txt"} and files(mine, "pom/c") == {
        "c",
        "unpushed.txt",
    }
    assert cluster.origin.git("branch", "--format=%(refname:short)") == "main"
    mine.git("branch", "-D", "pom/a")
    assert mine.client.fleet.status().ok and mine.git("branch", "--list", "pom/a") == ""


def test_a_laptops_retry_starts_from_commits_that_it_has_not_pushed(mine):
    batch = run(mine, light("mend", "touch work", check="ls mended", attempts=1)).batch
    mine.write({"mended": ""})
    mine.git("add", ".")
    mine.git("commit", "-m", "Mend")
    mine.git("switch", "--detach", "HEAD~1")
    assert finish(mine, mine.client.fleet.retry(batch).batch).ok and files(mine, "pom/mend") == {"mended", "work"}


def test_a_shared_branch_follows_its_tickets_from_node_to_node_and_reaches_the_submitters_node(cluster, tmp_path):
    home = cluster.nodes["small"].clone
    waiting = f"touch e; {until(tmp_path / 'go')}"
    batch = home.client.fleet.submit(
        [light("e", waiting), light("f", "touch f"), light("g", "touch g")], workspace="one"
    )
    when(home, "e", node="big")
    reply(home.pom("node", "drain", "big", "--json"))
    (tmp_path / "go").touch()
    when(home, "f", node="small")
    reply(home.pom("node", "drain", "big", "--undo", "--json"))
    status = finish(home, batch.batch)
    assert status.ok and files(home, "one") == {"e", "f", "g"}
    assert run(home, light("h", "touch h")).tickets[0].node == "big" and files(home, "pom/h") == {"h"}


def test_tickets_land_from_all_nodes_and_one_is_revised_on_another_node(cluster):
    home = cluster.nodes["small"].clone
    first = run(home, light("i", "echo i > i"), light("j", "cp i j", after="i"), land="landed")
    assert first.ok and [found.node for found in first.tickets] == ["big", "big"]
    home.client.post("/v1/node/drain", {"name": "big"})
    try:
        revised = finish(home, home.client.fleet.revise("i", bash("cat j >> i")).batch)["i"]
    finally:
        home.client.post("/v1/node/drain", {"name": "big", "undo": True})
    assert (revised.state, revised.node) == ("done", "small") and home.git("show", "landed:i") == "i\ni"
    assert [turn.turn for turn in turns(home, revised)] == [1, 2] and "Ticket i" not in turns(home, revised)[1].prompt


def test_the_deny_rules_of_the_submitters_clone_hold_on_another_node(mine):
    mine.write({".claude/settings.local.json": '{"permissions": {"deny": ["Edit(./migrations/**)"]}}'})
    assert run(mine, ticket("ruled", write("migrations/1.sql"), write("ruled.txt"))).ok
    assert files(mine, "pom/ruled") & {"migrations/1.sql", "ruled.txt"} == {"ruled.txt"}


def test_a_turn_that_ends_as_its_node_dies_runs_again_and_the_status_says_so(cluster, mine, tmp_path):
    big = cluster.nodes["big"]
    batch = mine.client.fleet.submit([light("lost", f"touch lost {tmp_path}/in; {until(tmp_path / 'go')}")]).batch
    eventually((tmp_path / "in").exists, 60)
    found = when(mine, "lost", node="big")
    os.kill(big.sandbox.pid("scenario-worker"), signal.SIGSTOP)  # it would take the checkpoint
    (tmp_path / "go").touch()
    eventually(lambda: turns(mine, found)[0].stop_reason == "end_turn")
    lose(cluster, big)
    found = finish(mine, batch)["lost"]
    big.start()
    assert (found.state, found.node, found.attempts, found.lost_turns) == ("done", "small", 1, 1)
    assert "lost" in files(mine, "pom/lost") and [turn.stop_reason for turn in turns(mine, found)] == ["end_turn"] * 2
    first, again = (turn.prompt for turn in turns(mine, found))
    assert again.startswith(first) and f'- Bash {{"command": "touch lost {tmp_path}/in' in again
    assert "1 turn lost with a node and sent again" in mine.pom("fleet", "status", batch).stdout
    cluster.wait_until_ready()


def test_a_node_on_which_the_set_up_fails_does_not_fail_the_queue(cluster, mine):
    broken = cluster.nodes["big"].clone.path / "pom.yml"
    broken.write_text("workspace:\n  setup: exit 1\n")
    status = run(mine, *(light(f"s{number}", "touch s") for number in range(3)))
    broken.unlink()
    assert status.ok and {found.node for found in status.tickets} == {"small"}
    assert status["s0"].spans[0].node == "big" and status["s0"].attempts == 1


def test_a_node_whose_login_fails_hands_its_ticket_back_with_its_work(cluster, mine):
    model = cluster.own_model
    model.on("^The check failed", "::error 401")
    cluster.laptop.model.on("^The check failed", write("second.txt"))
    status = run(mine, ticket("login", check="test -f second.txt", attempts=2))
    found = status["login"]
    assert status.ok and found.attempts == 2 and [span.node for span in found.spans] == ["big", "small"]
    assert files(mine, "pom/login") >= {"login.txt", "second.txt"} and turns(mine, found)[1].cause == "auth_failed"
    assert "login.txt" in cluster.laptop.model.bodies[-1]
    assert "not logged in on big" in "".join(pause.reason for pause in scheduling.pauses(cluster.store).values())
    eventually(lambda: "\n" not in cluster.nodes["big"].clone.git("worktree", "list"))


def test_a_ticket_that_changes_nodes_before_or_after_merging_its_inputs_keeps_both(cluster, mine):
    resolve = bash("printf 'a\\nb\\n' > same.txt")
    both = [light(f"rival-{name}", f"echo {name} > same.txt") for name in "ab"]
    assert run(mine, *both).ok
    cluster.laptop.model.on("^Your ticket builds on", resolve)
    for name, steps, merges_elsewhere in (("during", "::error 401", 1), ("afterwards", resolve, 0)):
        cluster.laptop.model.requests.clear()
        cluster.own_model.on("^Your ticket builds on", steps)
        cluster.own_model.on("^Ticket", "::error 401")
        cluster.store.commit(pauses.lift(Change(), list(pauses.every(cluster.store))))
        follower = ticket(name, after="rival-a rival-b", allowed_tools="Bash", attempts=1)
        found = run(mine, *both, follower)[name]
        assert (found.state, found.files_changed) == ("done", 1)
        assert [span.node for span in found.spans] == ["big", "small"]
        assert mine.git("show", f"pom/{name}:same.txt") == "a\nb"
        asked = [request.prompt for request in cluster.laptop.model.requests if not request.calls]
        assert len(asked) == 1 + merges_elsewhere and asked[-1].startswith(follower["prompt"])
    cluster.store.commit(pauses.lift(Change(), list(pauses.every(cluster.store))))


def test_a_lost_nodes_ticket_waits_for_it_if_it_cannot_move_and_can_be_cancelled(cluster, mine, tmp_path):
    big = cluster.nodes["big"]
    reply(mine.pom("node", "drain", "small", "--json"))
    assert [mine.client.create_workspace(name).node for name in "kl"] == ["big", "big"]
    reply(mine.pom("node", "drain", "small", "--undo", "--json"))
    waiting = f"touch k {tmp_path}/$POM_WORKSPACE; {until(tmp_path / 'go')}"
    batch = mine.client.fleet.submit([light(name, waiting, workspace=name) for name in "kl"]).batch
    eventually(lambda: (tmp_path / "k").exists() and (tmp_path / "l").exists(), 60)
    lose(cluster, big)
    assert all("only on the node big" in when(mine, name, blocked_on="node").reason for name in "kl")
    assert mine.client.fleet.cancel("l")["l"].state == "cancelled"
    (tmp_path / "go").touch()
    big.start()
    assert finish(mine, batch)["k"].state == "done" and "k" in files(mine, "k") and (mine.folder("l") / "k").exists()


def test_large_files_reach_a_node_and_come_back_without_a_push(cluster, mine):
    for clone in (mine, *(node.clone for node in cluster.nodes.values())):
        clone.git("lfs", "install", "--local")
    attributes = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
    commit(mine, {".gitattributes": attributes, "mine.bin": "only on the laptop\n"}, "Unpushed")
    assert run(mine, light("large", "cat mine.bin mine.bin > theirs.bin")).ok
    assert mine.git("show", "pom/large:theirs.bin").startswith("version https://git-lfs")
    mine.git("switch", "--quiet", "pom/large")
    assert (mine.path / "theirs.bin").read_text() == "only on the laptop\n" * 2


@pytest.mark.timeout(400)
def test_partition_a_cut_off_agent_runs_no_tool_once_another_node_has_its_ticket(long_runs):
    if "partition" not in long_runs:
        assert not os.environ.get("CI"), "CI must be able to run this"
        pytest.skip("it needs iproute2 and the right to make network namespaces")
    said = long_runs["partition"].communicate()[0]
    assert long_runs["partition"].returncode == 0, said


@pytest.mark.timeout(400)
def test_chaos_every_ticket_ends_once_with_no_turn_lost_or_repeated_and_nothing_leaks(long_runs):
    said = long_runs["chaos"].communicate()[0]
    assert long_runs["chaos"].returncode == 0, said
