"""The merge queue, beside a plain one that merges and checks one branch at a time.

Usage: python benchmarks/landing.py [green|bad|growth[=TICKETS]|changelog[=TICKETS] ...]
"""

import random
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import pairwise

import psutil
from measuring import ms, report

from pomelo.core import stack
from pomelo.fleet import endings
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import Batch, TicketRow
from pomelo.store import landing, scheduling
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.testing.sandbox import Sandbox, eventually
from pomelo.testing.script import tool

BRANCHES = 40
CHECK_S = 2
SEEDS = range(10)
SINGLES = 15  # tickets that land one by one, after the others
NOTHING_BROKEN = "! grep -rqs broken work"
NO_MARKERS = "! grep -q '^[<=>]' CHANGELOG.md"


class Check:
    """A check that notes each of its runs, and each tree that has passed."""

    def __init__(self, project, test, seconds=0):
        self.project = project
        self.test = test
        self._runs = project.path.with_suffix(".runs")
        self._passed = project.path.with_suffix(".passed")
        note_tree = f"git rev-parse 'HEAD^{{tree}}' >> {self._passed}"
        self.command = f"echo run >> {self._runs}; sleep {seconds}; {test} && {note_tree}"

    @property
    def runs(self):
        return len(self._runs.read_text().split())

    def has_guarded_main(self):
        """Whether main has only moved forward, and only to trees that had passed."""
        git = self.project.git
        moves = [line.split() for line in git("log", "--walk-reflogs", "--format=%H %T", "main").splitlines()]
        passed = set(self._passed.read_text().split())
        for (new, tree), (old, _) in pairwise(moves):
            if tree not in passed or git("merge-base", old, new) != old:
                return False
        return True


def path_of(number):
    return f"work/{number // 100}/{number}.txt"


def make_branches(project, numbers, bad=()):
    """Give each number a branch on main's tip, with a file of its own. Return their commits."""
    tip = project.git("rev-parse", "main")
    stream = []
    for number in numbers:
        message = f"t{number}: Add a file\n"
        content = f"{'broken' if number in bad else 'sound'} {number}\n"
        stream += [
            f"commit refs/heads/pom/t{number}\ncommitter Bench <bench@example.com> now\n",
            f"data {len(message)}\n{message}from {tip}\n",
            f"M 644 inline {path_of(number)}\ndata {len(content)}\n{content}\n",
        ]
    options = {"cwd": project.path, "env": project.sandbox.env, "text": True}
    subprocess.run(["git", "fast-import", "--quiet", "--date-format=now"], input="".join(stream), check=True, **options)
    names = "".join(f"refs/heads/pom/t{number}\n" for number in numbers)
    listed = subprocess.check_output(["git", "cat-file", "--batch-check=%(objectname)"], input=names, **options)
    return listed.split()


def sound_on_main(project):
    """The numbers whose files main has, with the content that passes."""
    return sorted(
        int(line.split()[1]) for line in project.git("grep", "-h", "^sound", "main", "--", "work").split("\n")
    )


def plain_queue(project, check):
    """What a user would write: merge a branch in a spare checkout, check it, and move main or drop the merge."""
    spare = f"{project.path}-spare"
    project.git("worktree", "add", "--quiet", "--detach", spare, "main")
    for number in range(BRANCHES):
        project.git("-C", spare, "merge", "--quiet", "--no-edit", f"pom/t{number}")
        if subprocess.run(check.command, shell=True, cwd=spare, env=project.sandbox.env).returncode:
            project.git("-C", spare, "reset", "--quiet", "--hard", "main")
        else:
            project.git("merge", "--quiet", "--ff-only", project.git("-C", spare, "rev-parse", "HEAD"))


def run_plain(sandbox, bad, seconds):
    """Return the plain queue's ms and checks."""
    project = sandbox.project()
    make_branches(project, range(BRANCHES), bad)
    check = Check(project, NOTHING_BROKEN, seconds)
    sound = [number for number in range(BRANCHES) if number not in bad]
    took = ms(lambda: plain_queue(project, check), lambda _: sound_on_main(project) == sound)
    return took, check.runs


class ReadyBatch:
    """Tickets that are finished by writing their commits and records, with no agent. The node must be drained."""

    def __init__(self, sandbox, count):
        self.project = sandbox.project()
        self.fleet = self.project.client.fleet
        self.store = Store(f"unix://{sandbox.home.socket('redis')}", patient=True)
        tickets = [{"id": f"t{number}", "prompt": "Add a file"} for number in range(count)]
        self.id = self.fleet.submit(tickets, allowed_tools="Bash").batch

    def commit(self, numbers, bad=()):
        """Make the tickets' branches, and return the change that finishes them."""
        batch = Batch.load(self.store, self.id)
        start = {"": self.project.git("rev-parse", "main")}
        rows = TicketRow.many(self.store, batch.project, [f"t{number}" for number in numbers])
        change = Change()
        for row, commit in zip(rows, make_branches(self.project, numbers, bad), strict=True):
            row.assign(batch.submitter_node, "benchmark", self.store.now_ms())  # else its branch would be fetched
            state = row.progress.git
            state.follow([])
            state.start_from(start)
            state.propose({"": commit})
            state.accept_candidate()
            row.record_result(commit, files_changed=1)
            for step in ("turn", "commit", "close"):
                row.progress.machine.go_to(step)
            scheduling.dequeue(change, self.id, row.id)
            endings.leave_node(self.store, change, batch, row, Outcome(state="done"), self.store.now_ms())
        return scheduling.wake_dispatcher(change)

    def finish(self, numbers, bad=()):
        for first in range(0, len(numbers), 1000):
            assert self.store.commit(self.commit(numbers[first : first + 1000], bad))
        eventually(lambda: not scheduling.has_unhandled_ends(self.store), 600)
        assert not self.fleet.status(self.id).errands

    def land(self, check):
        self.fleet.land(self.id, onto="main", check=check.command)
        return self.fleet.wait(self.id, timeout=1800)

    def await_empty_queue(self):
        deadline = time.monotonic() + 3600
        while landing.count_waiting(self.store, self.id):
            assert time.monotonic() < deadline, self.fleet.status(self.id).notices
            time.sleep(0.005)

    def has_landed(self, numbers):
        """Whether just these tickets have landed, each once, as the commit on main that names it."""
        log = self.project.git("log", "--format=%H %s", "main").splitlines()
        commits = sorted((line[41:].partition(":")[0], line[:40]) for line in log if line[41] == "t")
        shown = sorted((ticket.id, ticket.landed) for ticket in self.fleet.status(self.id).tickets if ticket.landed)
        return shown == commits and {name for name, _ in shown} == {f"t{number}" for number in numbers}


@contextmanager
def drained(sandbox):
    """The node starts no ticket meanwhile."""
    eventually(lambda: sandbox.pom("node", "drain").returncode == 0)
    yield
    assert sandbox.pom("node", "drain", "--undo").returncode == 0


def run_pomelo(sandbox, bad, seconds, mends=False):
    """Return Pomelo's ms and checks. Those include all that a ticket runs while it is back with its agent."""
    with drained(sandbox):
        ready = ReadyBatch(sandbox, BRANCHES)
        ready.finish(range(BRANCHES), bad)
    sandbox.model.reset()
    if mends:
        mend = "perl -pi -e s/broken/sound/ $(grep -rl broken work)"
        sandbox.model.on("^Your work cannot land", tool("Bash", command=mend))
    check = Check(ready.project, NOTHING_BROKEN, seconds)
    landing_ones = [number for number in range(BRANCHES) if mends or number not in bad]

    def is_right(status):
        ended_right = status.finished and status.counts["failed"] == BRANCHES - len(landing_ones)
        has_files = sound_on_main(ready.project) == landing_ones
        return ended_right and has_files and ready.has_landed(landing_ones) and check.has_guarded_main()

    return ms(lambda: ready.land(check), is_right), check.runs


def green():
    with Sandbox() as sandbox:
        run_pomelo(sandbox, (), 0)  # it starts the stack
        theirs, _ = run_plain(sandbox, (), CHECK_S)
        ours, _ = run_pomelo(sandbox, (), CHECK_S)
    report(f"{BRANCHES} branches, a {CHECK_S} s check, none bad: one at a time", theirs)
    report(f"{BRANCHES} branches, a {CHECK_S} s check, none bad: Pomelo", ours)
    report("  as a share of its time", 100 * ours / theirs, "%", at_most=15)


def bad():
    """The first seed has the whole check. The others only count, so theirs does not sleep."""
    shares = {True: [], False: []}
    with Sandbox() as sandbox:
        for seed in SEEDS:
            places = sorted(random.Random(seed).sample(range(BRANCHES), 2))
            seconds = CHECK_S if seed == SEEDS[0] else 0
            plain_ms, plain_checks = run_plain(sandbox, places, seconds)
            counts = []
            for mends, found in shares.items():
                took, checks = run_pomelo(sandbox, places, seconds, mends)
                found.append(100 * checks / plain_checks)
                counts.append(checks)
                if seconds and mends:
                    report(f"{BRANCHES} branches, a {CHECK_S} s check, two bad: one at a time", plain_ms)
                    report(f"{BRANCHES} branches, a {CHECK_S} s check, two bad: Pomelo, mending both", took)
            print(f"  bad at {places}: {plain_checks} checks, against {counts[0]} if mended and {counts[1]} if not")
    for mends, what in ((True, "agents mend both"), (False, "agents fail 3 attempts")):
        report(f"share of its checks, {what}: mean", statistics.mean(shares[mends]), "%", at_most=50)
        report(f"share of its checks, {what}: worst seed", max(shares[mends]), "%", at_most=50)


def ms_and_cpu(sandbox, work, proof):
    """As `ms`, and the CPU ms of the worker that lands, with all that it ran. Other load changes that much less."""
    processes = stack.status(sandbox.home)["processes"]
    worker = psutil.Process(next(entry["pid"] for entry in processes if entry["name"] == "scenario-worker"))
    before = sum(worker.cpu_times()[:4])
    took = ms(work, proof)
    return took, 1000 * (sum(worker.cpu_times()[:4]) - before)


def time_per_ticket(sandbox, count):
    """Return ms and CPU ms for each of `count` tickets that are ready at once, and for one that follows alone."""
    ready = ReadyBatch(sandbox, count + SINGLES)
    project = ready.project
    ready.finish(range(count))
    check = Check(project, "true")

    def land_all():
        ready.fleet.land(ready.id, onto="main", check=check.command)
        ready.await_empty_queue()

    def is_right(_):
        has_files = sound_on_main(project) == list(range(count))
        return has_files and ready.has_landed(range(count)) and check.has_guarded_main()

    together = [figure / count for figure in ms_and_cpu(sandbox, land_all, is_right)]

    # Any check needs the project's files. Without the landed ones, only the tickets and their history differ in size.
    project.git("rm", "-rq", "work")
    project.git("commit", "-qm", "Remove the files")
    singles = []
    for number in range(count, count + SINGLES):
        change = ready.commit([number])

        def land_one(change=change):
            assert ready.store.commit(change)
            ready.await_empty_queue()

        singles.append(ms_and_cpu(sandbox, land_one, lambda _, number=number: sound_on_main(project)[-1] == number))
    assert ready.fleet.wait(ready.id, timeout=600).ok and ready.has_landed(range(count + SINGLES))
    return *together, *map(statistics.median, zip(*singles, strict=True))


def growth(most=10_000):
    """The check does nothing, so all of the time is Pomelo's."""
    with Sandbox() as sandbox, drained(sandbox):
        rounds = [time_per_ticket(sandbox, 100) for _ in range(4)][1:]
        few = map(statistics.median, zip(*rounds, strict=True))
        many = time_per_ticket(sandbox, most)
    ways = ("landing a ticket, {:,} ready at once", "landing one ticket alone, after {:,}")
    kinds = [f"{way}{clock}" for way in ways for clock in ("", ": the worker's CPU")]
    for what, of_few, of_many in zip(kinds, few, many, strict=True):
        report(what.format(100), of_few)
        report(what.format(most), of_many)
        report("  as a share of the first", 100 * of_many / of_few, "%", at_most=125)


def changelog(count=100):
    """With the real Claude Code. All start from one commit, so each but the first has a conflict to resolve."""
    lines = [f"- Change {number}" for number in range(count)]
    tickets = [
        {"id": f"t{number}", "prompt": f"Note a change\n{tool('Bash', command=f'echo {line} >> CHANGELOG.md')}"}
        for number, line in enumerate(lines)
    ]
    with Sandbox() as sandbox:
        project = sandbox.project({"CHANGELOG.md": "# Changelog\n"})
        keep_both = "perl -ni -e 'print unless /^[<=>]/' CHANGELOG.md"
        sandbox.model.on("^Your work cannot land", tool("Bash", command=keep_both))
        check = Check(project, NO_MARKERS)
        fleet = project.client.fleet
        options = {"land": "main", "base": "HEAD", "check": check.command, "allowed_tools": "Bash"}

        def is_right(status):
            """Each commit of main adds just its own ticket's line, so none has a marker, and none loses a line."""
            assert status.ok, [(ticket.id, ticket.reason) for ticket in status.tickets if ticket.state != "done"]
            assert set(project.git("rev-list", "main").split()[:-1]) == {ticket.landed for ticket in status.tickets}
            for ticket, line in zip(status.tickets, lines, strict=True):
                patch = project.git("show", "--format=", "--unified=0", ticket.landed).partition("\n@@")[2]
                assert patch.split("\n")[1:] == [f"+{line}"], patch
            on_main = project.git("show", "main:CHANGELOG.md").split("\n")[1:]
            return sorted(on_main) == sorted(lines) and check.has_guarded_main()

        took = ms(lambda: fleet.wait(fleet.submit(tickets, **options).batch, timeout=3600), is_right)
        turns = sum(ticket.attempts for ticket in fleet.status().tickets)
        report(f"{count} tickets on one changelog: all landed, main never red", took / 1000, "s")
        report("  turns for each ticket", turns / count, "")
        report("  checks for each ticket", check.runs / count, "")


if __name__ == "__main__":
    parts = {"green": green, "bad": bad, "growth": growth, "changelog": changelog}
    for word in sys.argv[1:] or parts:
        name, *size = word.split("=")
        parts[name](*map(int, size))
