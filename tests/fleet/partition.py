"""Run by test_cluster.py in a network namespace of its own. The node `far` gets a second one, behind a cable.

`far` has its own model, so that only Redis is out of its reach and nothing else keeps its agent from working on.
"""

import subprocess
import sys
import time
from contextlib import ExitStack

from pomelo.testing.cluster import Cluster
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import files, finish, ticket, turns, when, write
from tests.support import bash, is_gone, prompts, session

NEAR, FAR, MODEL_PORT = "10.77.0.1", "10.77.0.2", 8080
MODEL = f"from pomelo.testing.model import ScriptedModel as M; M({MODEL_PORT}); print(flush=True); input()"


def ip(words, prefix=()):
    subprocess.run([*prefix, "ip", *words.split()], check=True)


def lay_cable(stack):
    """Returns the command that enters the far namespace."""
    command = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-", sys.executable, "-c", MODEL]
    model = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    stack.callback(model.kill)
    model.stdout.readline()
    inside = ["nsenter", f"--net=/proc/{model.pid}/ns/net"]
    ip("link set lo up")
    ip(f"link add name near type veth peer name far netns {model.pid}")
    for end, address, prefix in (("near", NEAR, ()), ("far", FAR, inside)):
        ip(f"address add {address}/30 dev {end}", prefix)
        ip(f"link set {end} up", prefix)
    return inside


def main(stack):
    inside = lay_cable(stack)
    cluster = stack.enter_context(Cluster(redis_options=["--port", "6379", "--bind", NEAR, "--protected-mode", "no"]))
    own = {"POM_REDIS_URL": f"redis://{NEAR}", "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{MODEL_PORT}"}
    far = cluster.add("far", {**own, "POM_CAPACITY": "9", "SIDE": "far"}, inside, retries=True)
    cluster.add("near", {"POM_CAPACITY": "1", "SIDE": "near"}, retries=True)
    cluster.wait_until_ready()
    project, log = cluster.remote("near"), cluster.laptop.root / "log"

    # On `far` each call runs for two seconds, and they go on for minutes.
    call = bash(f'for n in 1 2 3 4; do echo "$SIDE $(date +%s.%N)" >> {log}; [ $SIDE = near ] || sleep 0.5; done')
    second = "\n".join([bash("echo $SIDE >> second.txt"), *[call] * 60])
    cluster.laptop.model.on("^The check failed", bash("echo $SIDE >> second.txt"), call)
    check = f"test -f second.txt || {{ cat <<'END'\n{second}\nEND\nexit 1; }}"
    first = ticket("a", write("first.txt"), bash("git rm -q README.md && git commit -qm Own"), check=check, attempts=2)
    batch = project.client.fleet.submit([first], allowed_tools="Bash").batch
    eventually(log.exists, 90)
    agent = session(project, when(project, "a", node="far").handle).pid

    ip("link set near down")
    cut_at = time.time()
    eventually(lambda: project.client.fleet.status()["a"].node == "near", 90)
    status = finish(project, batch)
    moved_at = status["a"].spans[-1].started_ms / 1000
    ip("link set near up")
    eventually(lambda: is_gone(agent) and "\n" not in far.clone.git("worktree", "list"), 90)

    ran_far = [float(line.split()[1]) for line in log.read_text().splitlines() if line.startswith("far")]
    assert cut_at + 2 < max(ran_far) < moved_at, "it works on through a short outage, and not once it has been replaced"
    assert status.ok and status["a"].lost_turns == 1 and project.client.fleet.status() == status
    assert [turn.stop_reason for turn in turns(project, status["a"])] == ["end_turn", "died", "end_turn"]
    assert files(project, "pom/a") == {"first.txt", "second.txt"} and project.git("show", "pom/a:second.txt") == "near"
    assert project.git("log", "--format=%s", "main..pom/a") == "a: Ticket a\nOwn"
    assert len(prompts(project)) == 1 and "first.txt" in cluster.laptop.model.bodies[0], "the conversation moved too"
    print(f"last tool on far {max(ran_far) - cut_at:.1f} s after the cut; moved after {moved_at - cut_at:.1f} s")


if __name__ == "__main__":
    with ExitStack() as started:
        main(started)
