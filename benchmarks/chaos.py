"""A batch on three nodes, through a storm of faults. Exits 1 if a promise is broken.

Workers, hosts, supervisors, whole nodes and Redis are killed or frozen, a node's Redis traffic is swallowed, and the
model is overloaded.

Usage: python benchmarks/chaos.py [--seed N] [--stand-ins 500] [--real 20] [--land]

Each ticket has exactly the two attempts that it needs: its check asks for a second turn. Each turn writes a random
mark to the ticket's file, to its own result, and to a log outside every node. Some leave a process behind that
writes to that file later. Each check that passes logs a digest of the files that it saw. With `--land`, the
tickets also land on the first node's `main`.
"""

import argparse
import random
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path

from measuring import report

from pomelo.core import processes, stack
from pomelo.fleet import views, wire
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store import metrics
from pomelo.store.tickets import placed_on
from pomelo.testing import failures, standin
from pomelo.testing.cluster import Cluster, settled_leftovers
from pomelo.testing.proxy import Proxy, free_port
from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool

KILLED_PROCESSES = ("worker", "scenario-worker", "host", "supervisor")
FROZEN_PROCESSES = (*KILLED_PROCESSES, "api")
FAULTS = (
    *(f"kill {name}" for name in KILLED_PROCESSES),
    *("kill redis", "freeze process", "freeze redis", "swallow", "overload"),
    *("freeze node", "kill node"),
)
OF_WHOLE_NODES = 2  # the last of those
DIGEST = "cat *.txt | cksum"
STALL_S = 180


def make_tickets(chance, log, stand_ins, real):
    """The tickets, and the state in which each must end."""
    tickets, expected = [], {}
    on_claude = set(chance.sample(range(stand_ins + real), real))
    for number in range(stand_ins + real):
        name = f"t{number}"
        mark = f"echo {name} STEP $(od -An -N8 -tx8 /dev/urandom) | tee -a {name}.txt {log}"
        first, second = (tool("Bash", command=mark.replace("STEP", step)) + "\n::sleep 0.3" for step in ("one", "two"))
        if chance.random() < 0.1:
            late = f"nohup sh -c 'sleep 1; echo {name} late >> {name}.txt' >/dev/null 2>&1 &"
            second = tool("Bash", command=f"{mark.replace('STEP', 'two')}; {late}") + "\n::sleep 0.3"
        hopeless = chance.random() < 0.04
        ask = shlex.join(["printf", r"%s\n", *second.split("\n")])
        check = f"grep -q {'never' if hopeless else 'two'} {name}.txt || {{ {ask}; exit 1; }}"
        check += f"; echo {name} $({DIGEST}) >> {log}.checked"
        ticket = {"id": name, "prompt": first, "check": check, "model": None if number in on_claude else standin.MODEL}
        expected[name] = "failed" if hopeless else "done"
        if number > 1 and chance.random() < 0.15:
            ticket["after"] = chance.sample(list(expected)[:-1], 2)
            expected[name] = expected[name] if {expected[n] for n in ticket["after"]} == {"done"} else "skipped"
        tickets.append(ticket)
    return tickets, expected


class Storm:
    """One node is lost first. Then every kind of fault comes in turn, in a seeded order."""

    def __init__(self, cluster, proxies, chance, batch):
        self.cluster, self.proxies, self.chance, self.batch = cluster, proxies, chance, batch
        self.faults, self.back_at, self.failovers = Counter(), {}, []
        self.passing = {}  # the faults that end by themselves: the timer of each, by what it holds

    def status(self):
        return wire.Status.model_validate_json(views.status(self.cluster.store, self.batch, [], None))

    def run(self):
        self.lose(self.cluster.nodes["b"])
        kinds = (kind for _ in count() for kind in self.chance.sample(FAULTS, len(FAULTS)))
        counts, changed_at = None, time.monotonic()
        while not (status := self.status()).finished or self.back_at or not self.all_up():
            if status.counts != counts:
                counts, changed_at = status.counts, time.monotonic()
            assert time.monotonic() - changed_at < STALL_S, [t for t in status.tickets if t.state not in wire.FINAL][:9]
            self.back_at = {n: due for n, due in self.back_at.items() if due > time.monotonic() and not status.finished}
            self.restart()
            if sum(status.counts[state] for state in wire.FINAL) < status.total:
                self.strike(next(kinds))
            time.sleep(self.chance.uniform(1, 5))
        self.calm()

    def calm(self):
        for timer in self.passing.values():
            timer.cancel()
            timer.function()

    def all_up(self):
        return all(node.up for node in self.cluster.nodes.values())

    def restart(self):
        """As a service manager does. `pom node` exits if it starts while Redis is down, and for no other reason."""
        for node in self.cluster.nodes.values():
            if not node.up and node.name not in self.back_at:
                last_words = (node.sandbox.home.logs / "supervisor.log").read_text().splitlines()[-1]
                assert node.exit_status == -signal.SIGKILL or "Redis does not answer" in last_words, last_words
                node.start()

    def lose(self, node):
        """Keeps it down until its tickets run elsewhere, while every smaller fault strikes around it."""
        store = self.cluster.store

        def has_checkpoint():
            return any(TicketRow.find(store, *name).progress.git.checkpoint for name in placed_on(store, node.name))

        eventually(has_checkpoint, 120)
        node.kill()
        died, self.faults["kill node"] = time.monotonic(), 1
        orphans = {name.id for name in placed_on(store, node.name)}
        for kind in self.chance.sample(FAULTS[:-OF_WHOLE_NODES], len(FAULTS) - OF_WHOLE_NODES):
            self.strike(kind, longest_s=3)
            time.sleep(1.5)
        while orphans:
            assert time.monotonic() - died < STALL_S, f"{orphans} never moved"
            for record in TicketRow.many(store, self.batch.project, list(orphans)):
                if record.ended or (record.ticket.node != node.name and record.progress.dialogue.prompt.turn):
                    orphans.remove(record.id)
                    self.failovers.append(time.monotonic() - died)
            time.sleep(0.1)
        node.start()

    def strike(self, kind, longest_s=35):
        """A fault that passes lasts up to `longest_s`, which by default outlasts a node's lease."""
        self.passing = {what: timer for what, timer in self.passing.items() if timer.is_alive()}
        free = [node for node in self.cluster.nodes.values() if node.up and node.name not in self.passing]
        if not free:
            return
        node = self.chance.choice(free)
        running = stack.recorded_processes(node.sandbox.home)
        seconds = min(self.chance.choice([2, 8, 20, 35]), longest_s)
        verb, _, target = kind.partition(" ")
        if kind == "kill redis":
            self.cluster.kill_redis()
            time.sleep(self.chance.uniform(0, 2))
            self.cluster.start_redis()
        elif kind == "freeze redis":
            self.cluster.redis.send_signal(signal.SIGSTOP)
            time.sleep(seconds)
            self.cluster.redis.send_signal(signal.SIGCONT)
        elif kind == "kill node" and not self.back_at:
            node.kill()
            self.back_at[node.name] = time.monotonic() + self.chance.choice([3, 10, 40])
        elif kind == "freeze node":
            frozen = processes.freeze(process.pid for process in node.processes())
            self.for_a_while(node.name, seconds, lambda: processes.thaw(frozen))
        elif kind == "freeze process" and (process := running.get(self.chance.choice(FROZEN_PROCESSES))):
            processes.send_signal(process, signal.SIGSTOP)
            self.for_a_while(node.name, seconds, lambda: processes.send_signal(process, signal.SIGCONT))
        elif kind == "swallow":
            self.proxies[node.name].swallow_open_connections()
        elif kind == "overload" and "model" not in self.passing:
            model = self.cluster.laptop.model
            model.failing = failures.OVERLOADED
            self.for_a_while("model", seconds, lambda: setattr(model, "failing", None))
        elif verb == "kill" and target in running:
            processes.send_signal(running[target], signal.SIGKILL)
        else:
            return
        self.faults[kind] += 1

    def for_a_while(self, what, seconds, end):
        self.passing[what] = threading.Timer(seconds, end)
        self.passing[what].daemon = True
        self.passing[what].start()


def audit_turns(home, status, log):
    """Yields what is wrong. Returns how many turns ended on a node that died before it had checkpointed them."""
    ran, unsaved = defaultdict(list), 0
    for line in log.read_text().splitlines():
        ran[line.split()[0]].append(line.split()[1])
    for ticket in status.tickets:
        if ran[ticket.id] != sorted(ran[ticket.id]):
            yield f"{ticket.id}: its first prompt ran again after its second"
        if ticket.state == "skipped":
            yield from [f"{ticket.id} was skipped, and ran"] * bool(ran[ticket.id])
            continue
        detail, turns = home.client.fleet.show(ticket.id), home.client.read(ticket.handle, since=1).turns
        moves, ended = len(ticket.spans) - 1, [turn for turn in turns if turn.stop_reason == "end_turn"]
        marks = [turn.items[0].result.strip() for turn in ended if turn.turn in detail.turns]
        kept = home.git("show", f"{ticket.workspace}:{ticket.id}.txt") if ticket.state == "done" else None
        kept = kept or home.client.fleet.diff(ticket.id)
        if len(marks) != 2 or ticket.attempts != 2 or not all(mark in kept for mark in marks):
            yield f"{ticket.id}: a finished turn is lost: {marks} in {kept!r}, {ticket.attempts} attempts"
        if len(ended) > 2 + moves or len(ran[ticket.id]) > len(turns) + moves:
            yield f"{ticket.id}: a prompt was typed again: {[turn.stop_reason for turn in turns]}, ran {ran[ticket.id]}"
        unsaved += len(ended) - 2
    report("turns that ended as their node died, and were run again", unsaved, "")


def audit_commits(cluster, home, tickets, status, log):
    """Yields what is wrong with the commit of each ticket that is done, as a fresh clone has it."""
    checked = set(Path(f"{log}.checked").read_text().splitlines())
    folder = cluster.laptop.root / "fresh"
    home.git("clone", "--quiet", str(home.path), str(folder))
    work_of = {}
    for ticket in tickets:
        name = ticket["id"]
        work_of[name] = {name}.union(*(work_of[earlier] for earlier in ticket.get("after", [])))
        if status[name].state != "done":
            continue
        home.git("-C", str(folder), "checkout", "--quiet", "--detach", f"origin/{status[name].workspace}")
        if home.git("-C", str(folder), "rev-parse", "HEAD") != status[name].commit:
            yield f"{name}: its branch is not at its commit"
        writers = {path.stem: set(re.findall(r"^\S+", path.read_text(), re.M)) for path in folder.glob("*.txt")}
        if writers != {writer: {writer} for writer in work_of[name]}:
            yield f"{name}: its commit holds the work of {writers}, not that of {work_of[name]}"
        digest = subprocess.check_output(DIGEST, shell=True, cwd=folder, text=True).strip()
        if f"{name} {digest}" not in checked:
            yield f"{name}: its commit is not what a check passed"
        if subprocess.run(ticket["check"], shell=True, cwd=folder, capture_output=True).returncode:
            yield f"{name}: its check fails in a fresh clone"


def audit_landing(home, status, log, start):
    """Yields what is wrong with the branch that the tickets have landed on."""
    done = [ticket for ticket in status.tickets if ticket.state == "done"]
    landed = dict(line.split(":")[0].split() for line in home.git("log", "--format=%H %s", f"{start}..").splitlines())
    if landed != {ticket.landed: ticket.id for ticket in done}:
        yield f"{len(done)} tickets are done, and the branch has {len(landed)} commits that are not one for each"
    for ticket in done:
        name = f"{ticket.id}.txt"
        if home.git("show", "--format=", "--name-only", ticket.landed) != name:
            yield f"{ticket.id}: the commit that landed changes other files than its own"
        if home.git("rev-parse", f"main:{name}") != home.git("rev-parse", f"{ticket.commit}:{name}"):
            yield f"{ticket.id}: the branch lacks its work"
    passed = set(Path(f"{log}.landing").read_text().split())
    tips = home.git("reflog", "--format=%H %T", "main").splitlines()
    for tip, tree in map(str.split, tips):
        if tip in landed and tree not in passed:
            yield f"the branch has pointed at {tip}, which no check passed"
    if home.git("status", "--porcelain"):
        yield "the checkout is not clean"


def audit_leaks(cluster, home):
    def strays():
        found = []
        for node in cluster.nodes.values():
            own = f"{sys.executable} -P -m pomelo."
            anchor = stack.recorded_anchor(node.sandbox.home)  # the running host's parent
            found += [p for p in node.processes() if p != anchor and own not in " ".join(p.cmdline())]
            found += node.sandbox.home.path.rglob(".git")
            found += node.clone.git("worktree", "list").split("\n")[1:]
        return found

    with suppress(AssertionError):
        eventually(lambda: not strays(), 30)
    yield from (f"left behind: {stray}" for stray in strays())
    yield from (f"a checkpoint is left: {key}" for key in cluster.store._redis.scan_iter("*:checkpoint:*"))
    home.client.fleet.gc(0)
    for key in settled_leftovers(cluster.store, 30):
        yield f"a key is left after gc: {key}"
        if key == "unacked":
            yield f"at {time.time():.0f} it holds {cluster.store._redis.hvals(key)}"
            yield f"they were delivered at {cluster.store._redis.zrange('unacked_index', 0, -1, withscores=True)}"


def main(seed, stand_ins, real, land):
    chance, began = random.Random(seed), time.monotonic()
    port = free_port()
    with Cluster(redis_options=["--bind", "127.0.0.1", "--port", str(port)]) as cluster:
        proxies = {name: Proxy(port) for name in "abc"}
        for name, proxy in proxies.items():
            cluster.add(name, {"POM_CAPACITY": "4", "POM_REDIS_URL": f"redis://127.0.0.1:{proxy.port}"}, retries=True)
        cluster.wait_until_ready()
        home, log = cluster.nodes["a"].clone, cluster.laptop.root / "log"
        home.git("commit", "--allow-empty", "--message", "A base that no other clone has")
        tickets, expected = make_tickets(chance, log, stand_ins, real)
        batch = home.client.fleet.submit(tickets, allowed_tools="Bash", attempts=2).batch
        start = home.git("rev-parse", "HEAD")
        if land:
            home.client.fleet.land(batch, onto="main", check=f"sleep 1; git rev-parse HEAD^{{tree}} >> {log}.landing")
        storm = Storm(cluster, proxies, chance, Batch.load(cluster.store, batch))
        storm.run()
        cluster.wait_until_ready()
        status = home.client.fleet.wait(batch, timeout=120)
        print(f"seed {seed}: {dict(Counter(t.state for t in status.tickets))}; faults {dict(storm.faults)}")
        report("the whole run", time.monotonic() - began, "s")
        report(
            "tickets that went on on another node",
            sum(len({s.node for s in t.spans or []}) > 1 for t in status.tickets),
            "",
        )
        report("until the last ticket of a dead node ran again", max(storm.failovers), "s", at_most=60)
        wrong = [
            f"{t.id} is {t.state}, not {expected[t.id]}: {t.reason}"
            for t in status.tickets
            if t.state != expected[t.id]
        ]
        if (ends := sum(times for _, times in metrics.read(cluster.store)["tickets"])) != len(tickets):
            wrong.append(f"{len(tickets)} tickets ended {ends:g} times")
        wrong += [f"an errand is left: {errand}" for errand in status.errands]
        if land:
            of_commits = audit_landing(home, status, log, start)
        else:
            of_commits = audit_commits(cluster, home, tickets, status, log)
        wrong = wrong or [*audit_turns(home, status, log), *of_commits, *audit_leaks(cluster, home)]
    report("broken promises", len(wrong), "", at_most=0)
    return "\n".join(wrong[:30]) or None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for flag, default in (("--seed", 1), ("--stand-ins", 500), ("--real", 20)):
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--land", action="store_true")
    sys.exit(main(**vars(parser.parse_args())))
