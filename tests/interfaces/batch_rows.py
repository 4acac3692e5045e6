"""The verbs of fleets and scenarios, and those of the stack."""

import json
import os

from pomelo.core import stack
from pomelo.scenarios import plan
from pomelo.testing.script import tool
from tests.fleet.helpers import when
from tests.interfaces.ways import Row

BATCH = {"batch": "{batch}"}
WRITES = tool("Write", file_path="new.txt", content="a new line\n")
ASKS = tool("Bash", command="touch /proc/needs-an-approval")
REVISION = tool("Write", file_path="more.txt", content="more\n")
SCENARIO = """# Look
## Prompt
Change nothing.
## Success Criteria
- [D] No new labels were created
"""
VARIABLES = {"agent": {"PATH": os.defpath}}
FILES = {
    "look.md": SCENARIO,
    "revision.txt": REVISION,
    "policy/pom.yml": "agents: {policy: cat verdict.json}",
    "policy/verdict.json": '{"decision": "allow", "reason": "it only reads"}',
}


def done_ticket(world, way):
    def run():
        fleet = world.client.fleet
        status = fleet.wait(fleet.submit([{"id": "first", "prompt": WRITES}]).batch, timeout=120)
        return {"batch": status.batch, "commit": status["first"].commit}

    return world.once("done ticket", run)


def submit(world, prompt, **fields):
    name = world.new("t")
    ticket = {"id": name, "prompt": f"{name}\n{prompt}", **fields}
    return {"id": name, "batch": world.client.fleet.submit([ticket]).batch}


def hold_tickets(world):
    """No ticket starts until `outcome` is asked for, so it cannot get ahead of the answer that accepts it."""
    world.client.post("/v1/node/drain", {})


def outcome(world, values):
    world.client.post("/v1/node/drain", {"undo": True})
    return world.client.fleet.wait(values["id"], timeout=120)[values["id"]].state


def running_ticket(world, way):
    values = submit(world, "::sleep 120")
    when(world.project, values["id"], step="turn")
    return values


def failed_ticket(world, way):
    values = submit(world, WRITES, check="false", attempts=1)
    when(world.project, values["id"], state="failed")
    world.client.fleet.wait(values["batch"])
    hold_tickets(world)
    return values


def finished_ticket(world, way):
    values = submit(world, WRITES)
    assert world.client.fleet.wait(values["batch"], timeout=120).ok
    return values


def held_finished_ticket(world, way):
    values = finished_ticket(world, way)
    hold_tickets(world)
    return values


def is_revised(world, values):
    return outcome(world, values) == "done" and world.project.git("show", f"pom/{values['id']}:more.txt") == "more"


def has_landed(world, values):
    ticket = world.client.fleet.wait(values["id"], timeout=120)[values["id"]]
    return ticket.landed == world.project.git("rev-parse", f"onto-{values['id']}")


def blocked_ticket(world, way):
    def block():
        values = submit(world, ASKS)
        when(world.project, values["id"], blocked_on="approval")
        return values

    return world.once("blocked ticket", block)


def ticket_file(world, way):
    name = world.new("t")
    text = json.dumps([{"id": name, "prompt": WRITES}])
    path = world.project.sandbox.root / f"{name}.json"
    path.write_text(text)
    hold_tickets(world)
    return {"id": name, "path": str(path), "text": text}


def run_again(world, values):
    outcome(world, values)
    return (
        sum(request.prompt.startswith(values["id"]) and not request.calls for request in world.project.model.requests)
        == 2
    )


def scored(world, way):
    def run():
        reports = [world.client.scenarios.run("look.md", agent="true") for _ in range(2)]
        return {"batch": reports[0].batch, "later": reports[1].batch}

    return world.once("scored", run)


def planned(world, way):
    batch = plan.plan(["look.md"], plan.Options(agent="true"), world.project.path)[0]
    return {"planned": batch.model_dump(mode="json"), "model": batch}


def newest_passes(world, values):
    """A batch that went on running would change the answers of later rows between two calls."""
    scenarios = world.client.scenarios
    batch = scenarios.ls()[0].batch
    scenarios.wait(batch)
    return scenarios.status(batch).passed == 1


def running_runs(world, way):
    return {"batch": world.client.scenarios.submit("look.md", agent="sleep 120").batch}


def cancelled_runs(world, way):
    values = running_runs(world, way)
    world.client.scenarios.cancel(values["batch"])
    return values


def cancel_again(world, values):
    return world.client.scenarios.cancel(values["batch"]).state == "cancelled"


def node_name(world, way):
    return {"node": world.home.node}


def undrain(world, values):
    draining = world.client.post("/v1/node/ls", {})["nodes"][0]["draining"]
    world.client.post("/v1/node/drain", {"undo": True})
    return draining


def fleet(verb, words, **row):
    return Row(f"fleet {verb}", words, f"/v1/fleet/{verb}", f"fleet.{verb}", **{"fields": BATCH, **row})


def scenario(command, words, route, method, **row):
    command = command and f"scenario {command}"
    route = route and f"/v1/scenario/{route}"
    method = method and f"scenarios.{method}"
    return Row(command, words, route, method, **{"fields": BATCH, "arrange": scored, **row})


DONE = {"finished": True, "counts": {"done": 1}, "tickets": [{"id": "first", "state": "done", "commit": "{commit}"}]}
# A ticket that was just accepted may or may not have been placed.
IN_MOTION = ("batch", "counts", "state", "node", "spans", "step", "handle")
PASSED = {"state": "done", "summary": {"passed": 1}}
OF_ONE_RUN = ("batch", "created", "ended", "started", "artifacts", "folder", "id")
ROWS = [
    fleet("status", "{batch}", arrange=done_ticket, expect=DONE, shows="first"),
    fleet("wait", "{batch}", arrange=done_ticket, expect=DONE, shows="1 done"),
    fleet(
        "wait",
        "{batch} --until settled",
        case="until settled",
        fields={**BATCH, "until": "settled"},
        arrange=done_ticket,
        expect={**DONE, "settled": True},
        shows="1 done",
    ),
    fleet(
        "report",
        "{batch}",
        shows="Done, not landed (1)",
        arrange=done_ticket,
        expect={"failed": [], "unlanded": {"count": 1, "tickets": [{"id": "first", "commit": "{commit}"}]}},
    ),
    fleet("show", "{batch}", arrange=done_ticket, expect={"prompt": WRITES, "turns": [1]}, shows="::tool Write"),
    fleet(
        "diff",
        "{batch}",
        parts={"Client": lambda whole: whole["diff"]},
        arrange=done_ticket,
        expect={"id": "first"},
        shows="+a new line\n",
    ),
    fleet(
        "ls",
        "",
        fields={},
        parts={"Client": lambda whole: whole["batches"]},
        arrange=done_ticket,
        expect={"batches": [{"batch": "{batch}", "total": 1}]},
        shows="{batch}",
    ),
    fleet(
        "status",
        "absent",
        fields={"batch": "absent"},
        case="is not_found",
        status=1,
        expect={"error": "not_found"},
        shows="absent",
    ),
    fleet(
        "submit",
        "{path}",
        fields={"text": "{text}", "name": "{path}"},
        own_fields={"Client": {"tickets": "{path}"}},
        arrange=ticket_file,
        expect={"total": 1, "tickets": [{"id": "{id}", "workspace": "pom/{id}"}]},
        shows="{id}",
        effect=lambda world, values: outcome(world, values) == "done",
        varies=IN_MOTION,
    ),
    fleet(
        "cancel",
        "{batch}",
        arrange=running_ticket,
        expect={"finished": True, "tickets": [{"id": "{id}", "state": "cancelled"}]},
        shows="cancelled",
        varies=("commit", "tokens", "attempts", "handle"),
    ),
    fleet(
        "retry",
        "{batch}",
        arrange=failed_ticket,
        expect={"finished": False, "tickets": [{"id": "{id}", "attempts": 0}]},
        shows="{id}",
        effect=run_again,
        varies=IN_MOTION,
    ),
    fleet(
        "revise",
        "{id} --file revision.txt",
        fields={"batch": "{id}", "text": REVISION},
        own_fields={"Client": {"ticket": "{id}", "text": REVISION}},
        arrange=held_finished_ticket,
        expect={"finished": False, "tickets": [{"id": "{id}", "state": "queued", "revisions": 1}]},
        shows="{id}",
        effect=is_revised,
        varies=(*IN_MOTION, "commit"),
    ),
    fleet(
        "land",
        "{batch} --onto onto-{id}",
        fields={**BATCH, "onto": "onto-{id}"},
        arrange=finished_ticket,
        expect={"landing": {"onto": "onto-{id}"}, "tickets": [{"id": "{id}"}]},
        shows="onto-{id}",
        effect=has_landed,
        varies=(*IN_MOTION, "commit", "finished", "outcome", "landed", "landed_on", "waiting", "checking"),
    ),
    Row(
        route="/v1/fleet/blocked",
        method="fleet.blocked",
        parts={"Client": lambda whole: whole["tickets"]},
        arrange=blocked_ticket,
        expect={"tickets": [{"id": "{id}", "blocked_on": "approval"}]},
    ),
    scenario("show", "{batch}", "report", "report", expect={**BATCH, **PASSED}, shows="Look"),
    scenario(None, "", "report", "wait", case="after a wait", expect=PASSED),
    scenario(None, "", "report", "collect", case="when collected", expect=PASSED),
    scenario(None, "", "status", "status", expect={**BATCH, "state": "done", "passed": 1}),
    scenario(None, "", "spec", "spec", expect={"id": "{batch}"}),
    scenario(None, "", "run", "detail", fields={**BATCH, "index": 0}, expect={"result": {"status": "pass"}}),
    scenario(None, "", "follow", "follow", parts={"Client": lambda whole: [whole]}, expect={"state": "done"}),
    scenario(
        "ls",
        "",
        "ls",
        "ls",
        fields={},
        parts={"Client": lambda whole: whole["batches"]},
        expect={"batches": [{"batch": "{later}"}, BATCH]},
        shows="{batch}",
    ),
    scenario(
        "compare",
        "{batch} {later}",
        "compare",
        "compare",
        fields={"before": "{batch}", "after": "{later}"},
        expect={"regressed": False, "scenarios": [{"title": "Look"}]},
        shows="Look",
    ),
    scenario("rescore", "{batch}", None, None, expect=PASSED, shows="Look"),
    scenario(
        "run",
        "look.md --agent true",
        None,
        "run",
        fields={"*": ["look.md"], "agent": "true"},
        expect=PASSED,
        shows="Look",
        varies=OF_ONE_RUN,
    ),
    scenario(
        "run",
        "look.md --agent true --detach",
        "submit",
        "submit",
        case="detached",
        fields={"batch": "{planned}", "variables": VARIABLES},
        own_fields={"Client": {"*": ["look.md"], "agent": "true"}},
        arrange=planned,
        expect={"planned": 1, "titles": ["Look"]},
        shows="-",
        effect=newest_passes,
        varies=(*OF_ONE_RUN, "state", "passed", "running"),
    ),
    scenario(
        None,
        "",
        "submit",
        "submit_batch",
        fields={"batch": "{planned}", "variables": VARIABLES},
        own_fields={"Client": {"batch": "{model}"}},
        arrange=planned,
        expect={"planned": 1, "titles": ["Look"]},
        effect=newest_passes,
        varies=(*OF_ONE_RUN, "state", "passed", "running"),
    ),
    scenario(
        "cancel",
        "{batch}",
        "cancel",
        "cancel",
        arrange=running_runs,
        expect={**BATCH, "state": "cancelled"},
        shows="{batch} is cancelled",
        varies=(*OF_ONE_RUN, "running"),
    ),
    scenario(
        None,
        "",
        "resume",
        "resume",
        own_fields={"HTTP": {**BATCH, "variables": VARIABLES}},
        arrange=cancelled_runs,
        expect={**BATCH, "state": "running"},
        effect=cancel_again,
        varies=(*OF_ONE_RUN, "running"),
    ),
    Row("scenario check", "look.md", expect={"scenarios": [{"title": "Look"}]}, shows="Valid scenarios: 1"),
    Row("scenario criteria", "slack", expect={"twins": {"slack": [{}]}}, shows="slack"),
    Row(
        "scenario init",
        "{folder}",
        arrange=lambda world, way: {"folder": world.new("../scenarios")},
        expect={"files": ["{folder}/pome.json"]},
        shows="Wrote {folder}/",
        effect=lambda world, values: (world.project.path / values["folder"] / "pome.json").exists(),
    ),
    Row("twin ls", expect={"twins": ["github", "slack", "stripe"]}, shows="github\nslack\nstripe"),
    Row("policy test", "Read", options="-c policy/pom.yml", expect={"decision": "allow"}, shows="allow: it only reads"),
    Row(
        "gc",
        "--older-than 0 --dry-run",
        "/v1/gc",
        "fleet.gc",
        fields={"older_than": 0, "dry_run": True},
        arrange=done_ticket,
        expect={"schema": "pom.gc/v1"},
        shows="Would delete batches: ",
    ),
    Row(
        "status",
        route="/v1/status",
        parts={"CLI --json": lambda whole: {"schema": "pom.agent/v1", "running": True, **whole}},
        arrange=node_name,
        expect={"node": "{node}", "processes": [{"name": "api"}]},
        shows="{node}",
        varies=("capacity", "sessions"),
    ),
    Row("up", expect={"running": True}, shows="API     http://"),
    Row("token", arrange=lambda world, way: {"token": world.home.token}, expect={"token": "{token}"}, shows="{token}"),
    Row("app", "--no-open", expect={"schema": "pom.agent/v1"}, shows="/?code="),
    Row(
        "doctor",
        "--nodes",
        "/v1/node/doctor",
        parts={"CLI --json": lambda whole: {"schema": "pom.agent/v1", "ok": True, **whole}},
        arrange=node_name,
        expect={"checks": [{"node": "{node}", "ok": True}]},
        shows="ok    {node}: ",
    ),
    Row(
        "node ls",
        route="/v1/node/ls",
        arrange=node_name,
        expect={"nodes": [{"name": "{node}", "alive": True}]},
        shows="{node}",
        varies=("capacity", "sessions"),
    ),
    Row(
        "node drain",
        route="/v1/node/drain",
        expect={"nodes": [{"draining": True}]},
        shows="draining",
        effect=undrain,
        varies=("capacity", "sessions"),
    ),
    Row(
        "node forget",
        "{node}",
        "/v1/node/forget",
        case="is refused while it lives",
        fields={"name": "{node}"},
        arrange=node_name,
        status=1,
        expect={"error": "invalid"},
        shows="{node}",
    ),
    Row(route="/v1/fleet/bases", fields=BATCH, arrange=done_ticket, expect={"names": []}),
    Row(
        route="/v1/fleet/results",
        fields=BATCH,
        arrange=done_ticket,
        expect={"branches": {"pom/first": {"": "{commit}"}}},
    ),
    Row(
        route="/v1/fleet/packs",
        fields={**BATCH, "commits": ["{commit}"]},
        arrange=done_ticket,
        expect={"schema": "pom.fleet/v1"},
    ),
    Row(
        route="/v1/scenario/artifacts", fields={"batch": "absent", "index": 0}, status=1, expect={"error": "not_found"}
    ),
    Row(route="/v1/node/probe", expect={"problems": []}),
    Row(method="scenarios.is_here", fields=BATCH, arrange=scored, expect=True),
    Row("restart", expect={"running": True}, shows="API     http://"),
    Row(
        "down",
        arrange=lambda world, way: world.client.post("/v1/status", {}),
        expect={"running": False},
        shows="The stack is down",
        effect=lambda world, values: stack.status(world.home) is None,
    ),
]
