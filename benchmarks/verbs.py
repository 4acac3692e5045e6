"""Each verb, as each interface that has it calls it. Every function yields the rows of one table."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from world import PEER

from pomelo.testing.script import tool


@dataclass
class Row:
    """`command` is the words after `pom`. In it and in `fields`, NEW stands for what `before` last returned."""

    name: str
    command: str
    client: Callable[[], object] | None = None
    route: str | None = None
    fields: dict = field(default_factory=dict)
    mcp: Callable[[], object] | None = None
    celery: Callable[[], object] | None = None
    app: tuple[str, str, str] | None = None  # an address, and an element with the text that it will show
    peer: Callable[[], object] | None = None
    before: Callable[[str], object] = lambda way: None  # gets the interface, and is not timed
    rounds: int = 5
    holds: str | None = None  # text of the answer, which is compact JSON unless it is printed for a person
    printed: str | None = None  # in place of that, for a person
    done: Callable[[], object] | None = None  # whether the call has had its effect
    peer_proof: Callable[[object], object] | None = None
    shows: str | None = None  # for a command that runs on: it is timed in a terminal, until this text


def reading(w):
    c, handle = w.client, {"handle": PEER}
    yield Row(
        "agent ls",
        "agent ls work",
        lambda: c.ls("work"),
        "agent/ls",
        {"workspace": "work"},
        mcp=lambda: w.mcp("agent_list"),
        app=("", "tbody", PEER),
        holds=PEER,
    )
    every = {"all_workspaces": True}
    yield Row(
        "agent ls, all workspaces*", "agent ls --all-workspaces", lambda: c.ls(**every), "agent/ls", every, holds=PEER
    )
    yield Row(
        "read the last turn",
        f"agent read {PEER}",
        lambda: c.read(PEER),
        "agent/read",
        handle,
        mcp=lambda: w.mcp("agent_read", role="peer"),
        app=(f"session?project={w.id}&handle={PEER}", "main", f"Turn {w.turns}"),
        holds=w.last_words,
    )
    yield Row(
        "read every turn*",
        f"agent read {PEER} --since 1",
        lambda: c.read(PEER, since=1),
        "agent/read",
        {**handle, "since": 1},
        mcp=lambda: w.mcp("agent_read", role="peer", since=1),
        holds=f'"turn":{w.turns // 2},"origin"',
        printed=f"Turn {w.turns // 2}, from",
    )
    yield Row("attach", f"agent attach {PEER}", shows="You drive")
    replay = {"workspace": "work", "from_start": True, "timeout": 0}
    command = "agent watch work --from-start --timeout 0"
    yield Row(
        "watch, from the start*",
        command,
        lambda: list(c.watch(**replay)),
        "agent/watch",
        replay,
        holds=f'"turn":{w.turns},',
    )
    yield Row(
        "wait for a turn that has ended",
        f"agent wait {PEER}",
        lambda: c.wait(PEER),
        "agent/wait",
        handle,
        mcp=lambda: w.mcp("agent_wait", role="peer"),
        celery=lambda: w.task("wait", PEER),
        holds='"stop_reason":"end_turn"',
        printed=f"Turn {w.turns} of {PEER} ended",
    )


def driving(w):
    c, person = w.client, {"handle": PEER, "as_person": True}
    hello = {**person, "text": "hello"}

    def next_turn(way):
        w.hand_to(way)
        return c.wait(PEER, until="idle").turn + 1

    def ends_as(stop_reason):
        return lambda: c.wait(PEER).stop_reason == stop_reason

    for verb, peer in (("ask", w.bare.ask), ("send", None)):
        yield Row(
            verb,
            f"agent {verb} {PEER} hello --as-person",
            lambda verb=verb: getattr(c, verb)(**hello),
            f"agent/{verb}",
            hello,
            mcp=lambda verb=verb: w.mcp(f"agent_{verb}", role="peer", text="hello"),
            celery=lambda verb=verb: w.task(verb, **hello),
            peer=peer,
            peer_proof=w.bare.has_reply,
            holds='"stop_reason":"end_turn"' if verb == "ask" else None,
            printed="ok\n" if verb == "ask" else None,
            done=lambda: c.wait(PEER).for_turn == w.new,
            before=next_turn,
            rounds=9 if peer else 3,
        )

    def working(_):
        w.hand_to("CLI")
        c.send(**person, text="::sleep 30")

    def asking(way):
        w.hand_to("CLI")
        assert c.ask(**person, text=tool("Bash", command="touch made")).wait.reached == "awaiting_input"
        if way == "MCP":
            c.release(PEER)

    yield Row(
        "interrupt",
        f"agent interrupt {PEER} --as-person",
        lambda: c.interrupt(**person),
        "agent/interrupt",
        person,
        celery=lambda: w.task("interrupt", **person),
        before=working,
        done=ends_as("cancelled"),
        rounds=3,
    )
    yield Row(
        "approve",
        f"agent approve {PEER} --as-person",
        lambda: c.approve(**person),
        "agent/answer",
        person,
        mcp=lambda: w.mcp("agent_approve", role="peer"),
        before=asking,
        holds='"allow":true',
        printed="Approved once",
        done=ends_as("end_turn"),
        rounds=3,
    )
    for verb, way, driver in (("takeover", "MCP", "person"), ("release", "CLI", "agent")):
        call, before = partial(getattr(c, verb), PEER), lambda _, way=way: w.hand_to(way)
        yield Row(
            verb,
            f"agent {verb} {PEER}",
            call,
            f"agent/{verb}",
            {"handle": PEER},
            before=before,
            holds=f'"lease":"{driver}"',
            printed=f"{driver} drives {PEER}",
        )


def starting(w):
    c, peer = w.client, {"workspace": "work", "role": "peer"}

    def new_role(_):
        if str(w.new).startswith("role-"):
            c.stop(f"work/{w.new}")
        return f"role-{uuid.uuid4().hex}"

    yield Row(
        "start a new conversation",
        "agent start work --fresh --role NEW",
        lambda: c.start("work", role=w.new, fresh=True),
        "agent/start",
        {"workspace": "work", "role": "NEW", "fresh": True},
        mcp=lambda: w.mcp("agent_start", role=w.new),
        celery=lambda: w.task("start", "work", role=w.new, fresh=True),
        before=new_role,
        holds='"state":"idle"',
        printed="work/NEW is idle",
        rounds=3,
    )
    yield Row(
        "resume the long one*",
        "agent start work --role peer",
        lambda: c.start(**peer),
        "agent/start",
        peer,
        celery=lambda: w.task("start", **peer),
        before=lambda _: c.stop(PEER),
        holds='"state":"idle"',
        printed=f"{PEER} is idle",
        rounds=3,
    )
    yield Row(
        "stop",
        f"agent stop {PEER}",
        lambda: c.stop(PEER),
        "agent/stop",
        {"handle": PEER},
        celery=lambda: w.task("stop", PEER),
        before=lambda _: (c.start(**peer), c.ask(PEER, "hello", take=True)),
        done=lambda: c.wait(PEER, until="idle").cause == "killed",
        rounds=3,
    )


def workspaces(w):
    c, named, elsewhere = w.client, {"name": "NEW"}, w.project.sandbox.root / "worktrees"
    yield Row("ws ls*", "ws ls", c.workspaces, "ws/ls", holds=f"w{w.workspaces - 1}")
    yield Row(
        "ws create",
        "ws create NEW",
        lambda: c.create_workspace(w.new),
        "ws/create",
        named,
        peer=lambda: w.project.git("worktree", "add", "--quiet", "-b", w.new, elsewhere / w.new),
        peer_proof=lambda _: (elsewhere / w.new / "README.md").exists(),
        before=lambda _: uuid.uuid4().hex,
        done=lambda: (w.project.folder(w.new) / "README.md").exists(),
    )

    def made(way):
        workspace = c.create_workspace(uuid.uuid4().hex)
        return workspace.path if way == "Peer" else workspace.name

    remove = partial(w.project.git, "worktree", "remove")
    delete = c.delete_workspace
    yield Row(
        "ws delete",
        "ws delete NEW",
        lambda: delete(w.new),
        "ws/delete",
        named,
        peer=lambda: remove(w.new),
        before=made,
        peer_proof=lambda _: not Path(w.new).exists(),
        done=lambda: w.new not in [workspace.name for workspace in c.workspaces()],
    )


def passed(runs):
    return {"holds": f'"passed":{runs},', "printed": f"{runs}/{runs}"}


def scenarios(w):
    s, (first, second) = w.client.scenarios, w.batches
    yield Row("scenario check, large seed*", "scenario check large.md", holds="Issue #1 is assigned to")
    for name, file, runs in (("scenario run, many*", "small.md", w.runs), ("scenario run, large seed*", "large.md", 1)):
        run = partial(s.run, file, agent="sh agent.sh", runs=runs)
        yield Row(name, f"scenario run {file} --agent 'sh agent.sh' --runs {runs}", run, rounds=1, **passed(runs))
    yield Row(
        "scenario show*",
        f"scenario show {first}",
        lambda: s.report(first),
        "scenario/report",
        {"batch": first},
        app=(f"scenario?batch={first}", "main", "Triage"),
        **passed(w.runs),
    )
    both = {"before": first, "after": second}
    page = (f"compare?{urlencode(both)}", "main", "Triage")
    command = f"scenario compare {first} {second}"
    yield Row(
        "scenario compare*", command, lambda: s.compare(**both), "scenario/compare", both, app=page, holds="Triage"
    )
    yield Row("scenario rescore*", f"scenario rescore {first}", rounds=1, **passed(w.runs))
    yield Row("scenario ls", "scenario ls", s.ls, "scenario/ls", app=("scenarios", "main", "Triage"), holds="Triage")


def fleets(w):
    """The node is drained, so that no agent takes the cores. benchmarks/fleet.py runs tickets."""
    f, file = w.client.fleet, w.project.sandbox.root / "tickets.csv"
    w.client.post("/v1/node/drain", {})

    def written(_=None):
        prefix = uuid.uuid4().hex[:8]
        file.write_text("id,prompt\n" + "".join(f"{prefix}-{n},Fix module {n}.\n" for n in range(w.tickets)))
        return file.read_text()

    def counted(state):
        return {"holds": f'"{state}":{w.tickets}', "printed": f"{w.tickets:,} {state}"}

    submit, sent = partial(f.submit, file), {"text": "NEW", "name": file.name}
    yield Row(
        "fleet submit*",
        f"fleet submit {file}",
        submit,
        "fleet/submit",
        sent,
        before=written,
        rounds=1,
        **counted("queued"),
    )
    written()
    batch, real = {"batch": submit().batch}, {"batch": "real"}

    def row(verb, mark, of, **more):
        call = partial(getattr(f, verb), **of)
        return Row(f"fleet {verb}{mark}", f"fleet {verb} {of['batch']}", call, f"fleet/{verb}", of, **more)

    yield row("status", "*", batch, app=(f"fleet?{urlencode(batch)}", "tbody", "-9"), **counted("queued"))
    queued = {**counted("queued"), "printed": f"Queued ({w.tickets:,})"}
    yield row("report", "*", batch, app=(f"morning?{urlencode(batch)}", "main", "-9"), **queued)
    yield row("cancel", "*", batch, before=lambda _: f.retry(**batch), rounds=1, **counted("cancelled"))
    yield row("retry", "*", batch, before=lambda _: f.cancel(**batch), rounds=1, **counted("queued"))
    yield row("wait", "", real, holds='"done":1', printed="1 done")
    yield row("show", "", real, holds=f"seq {w.lines}")
    yield row(
        "diff",
        "*",
        real,
        app=(f"fleet?batch={f.status('real').batch}&ticket=real", ".detail", "+9"),
        holds=f"+{w.lines}",
    )
    yield Row(
        "fleet ls*",
        "fleet ls",
        f.ls,
        "fleet/ls",
        app=("fleets", "main", batch["batch"]),
        rounds=3,
        holds=batch["batch"],
    )


def operating(w):
    yield Row("status", "status", route="status", holds="scenario-worker")
    yield Row("node ls", "node ls", route="node/ls", holds=w.project.sandbox.home.node)
    guarded = w.project.sandbox.project({"pom.yml": "agents: {policy: cat yes}", "yes": '{"decision": "allow"}'})
    yield Row("policy test", f"-c {guarded.path}/pom.yml policy test Read", holds="allow")
    yield Row("twin start", "twin start github", shows="http://")
    yield Row("doctor", "doctor", rounds=1, holds="up at http://")
    old = {"older_than": 0, "dry_run": True}
    yield Row(
        "gc --dry-run*",
        "gc --older-than 0 --dry-run",
        lambda: w.client.fleet.gc(**old),
        "gc",
        old,
        rounds=1,
        holds='"tickets":1,',
        printed="tickets: 1,",
    )


TABLES = (reading, driving, starting, workspaces, scenarios, fleets, operating)
