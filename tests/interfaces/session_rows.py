"""The verbs of sessions and workspaces."""

from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.interfaces.ways import Row
from tests.support import session

HANDLE = {"handle": "{handle}"}
ROLE = {"role": "{role}"}


def idle(world, way):
    """A session that this interface's caller drives, and the number of its next turn."""
    if way == "MCP":
        role = "helper"
        world.once(role, lambda: world.mcp("agent_start", {"role": role}))
    else:
        role = "peer"
        world.once(role, lambda: world.client.start("work", role=role, fresh=True, allowed_tools="Read"))
    if session(world.project, f"work/{role}").state != "idle":  # an earlier call has left it working
        world.client.interrupt(f"work/{role}")
    return next_turn(world, role)


def idle_claude(world, way):
    """A session of the real Claude Code, which also has the screen that a takeover needs."""
    world.once("real", lambda: world.client.start("work", role="real", fresh=True, agent="claude"))
    world.client.release("work/real")
    return next_turn(world, "real")


def next_turn(world, role):
    handle = f"work/{role}"
    turn = world.client.wait(handle, until="idle", timeout=60).turn + 1
    return {"handle": handle, "role": role, "turn": turn}


def send(world, way, text):
    values = idle(world, way)
    if way == "MCP":
        world.mcp("agent_send", {"role": values["role"], "text": text})
    else:
        world.client.send(values["handle"], text)
    return values


def answered(world, way):
    values = send(world, way, "::say the answer")
    world.client.wait(values["handle"])
    return values


def asking(world, way):
    file = world.new("file")
    values = send(world, way, tool("Write", file_path=file, content="text"))
    return {**values, "file": file, "request": world.client.wait(values["handle"]).pending_permission.id}


def working(world, way):
    return send(world, way, "::sleep 120")


def new_role(world, way):
    if "started" in world.known:
        world.client.stop(f"work/{world.known.pop('started')}")
    return {"role": world.once("started", lambda: world.new("role"))}


def running_session(world, way):
    return {"handle": world.client.start("work", role=world.new("role"), fresh=True).session.handle}


def stopped_session(world, way):
    def stop():
        handle = running_session(world, way)["handle"]
        world.client.stop(handle)
        return {"handle": handle}

    return world.once("stopped", stop)


def taken_over(world, way):
    values = idle_claude(world, way)
    world.client.takeover(values["handle"])
    return values


def new_workspace(world, way):
    return {"name": world.client.create_workspace(world.new("ws")).name}


def last_turn(world, values):
    world.client.wait(values["handle"], turn=values["turn"], timeout=60)
    return world.client.read(values["handle"]).turns[0]


def is_written(world, values):
    turn = last_turn(world, values)
    assert turn.stop_reason == "end_turn", (turn, session(world.project, values["handle"]))
    return (world.project.folder("work") / values["file"]).exists()


def names(world):
    return [workspace.name for workspace in world.client.workspaces()]


def agent(verb, words, fields, tool_fields=None, **row):
    """A verb of `pom agent` whose route and method have its name."""
    row = {"route": f"/v1/agent/{verb}", "method": verb, **row}
    row["own_fields"] = {"MCP": tool_fields, **row.get("own_fields", {})}
    return Row(f"agent {verb}", words, fields=fields, **row)


def refusal(verb, words, fields, code, shows, status=1, **row):
    expect = {"error": code}
    return agent(verb, words, fields, expect=expect, shows=shows, status=status, case=f"is {code}", **row)


SENT = {**HANDLE, "text": "::say hello"}
SENT_BY_ROLE = {**ROLE, "text": "::say hello"}
ROWS = [
    agent(
        "start",
        "work --fresh --role {role} --tools Read",
        {"workspace": "work", "fresh": True, "tools": "Read", **ROLE},
        {"tools": "Read", **ROLE},
        tool="agent_start",
        signature="start",
        arrange=new_role,
        expect={"session": {"handle": "work/{role}", "state": "idle", "turn": 0}},
        shows="work/{role} is idle",
        effect=lambda world, values: session(world.project, f"work/{values['role']}").alive,
    ),
    agent(
        "ls",
        "work",
        {"workspace": "work"},
        {},
        tool="agent_list",
        expect={"workspace": "work", "sessions": [{"handle": "work/claude", "state": "idle"}]},
        shows="work/claude",
    ),
    agent(
        "send",
        "{handle} '::say hello'",
        SENT,
        SENT_BY_ROLE,
        tool="agent_send",
        signature="send",
        arrange=idle,
        expect={**HANDLE, "turn": "{turn}"},
        shows="{turn}\n",
        effect=lambda world, values: last_turn(world, values).text == "hello",
    ),
    agent(
        "ask",
        "{handle} '::say hello'",
        SENT,
        SENT_BY_ROLE,
        tool="agent_ask",
        signature="ask",
        parts={"Celery": lambda whole: {"schema": whole["schema"], **whole["wait"]}},
        arrange=idle,
        expect={"turn": "{turn}", "wait": {"reached": "turn-end"}, "result": {"items": [{"text": "hello"}]}},
        shows="hello\n[turn {turn}: end_turn",
    ),
    agent(
        "ask",
        "{handle} '::say hello'",
        SENT,
        case="of Claude Code",
        signature="ask",
        parts={"Celery": lambda whole: {"schema": whole["schema"], **whole["wait"]}},
        arrange=idle_claude,
        expect={"turn": "{turn}", "wait": {"reached": "turn-end"}, "result": {"items": [{"text": "hello"}]}},
        shows="hello\n[turn {turn}: end_turn",
    ),
    agent(
        "wait",
        "{handle}",
        HANDLE,
        ROLE,
        tool="agent_wait",
        signature="wait",
        arrange=lambda world, way: send(world, way, "::sleep 0.2"),
        expect={"reached": "turn-end", "for_turn": "{turn}", "stop_reason": "end_turn"},
        shows="Turn {turn} of {handle} ended",
    ),
    agent(
        "read",
        "{handle}",
        HANDLE,
        ROLE,
        tool="agent_read",
        arrange=answered,
        expect={"turns": [{"turn": "{turn}", "prompt": "::say the answer", "items": [{"text": "the answer"}]}]},
        shows="\nthe answer\n",
    ),
    agent(
        "watch",
        "work --role claude --from-start --timeout 0",
        {"workspace": "work", "role": "claude", "from_start": True, "timeout": 0},
        expect=[{"event": "Launched", "seq": 1}, {"event": "Ready", "state": "idle"}],
        shows='"event":"Ready"',
    ),
    agent(
        "approve",
        "{handle} {request}",
        {**HANDLE, "request": "{request}"},
        {**ROLE, "request": "{request}"},
        route="/v1/agent/answer",
        arrange=asking,
        expect={"request": "{request}", "allow": True, "scope": "once"},
        shows="Approved once: {request}",
        effect=is_written,
    ),
    agent(
        "deny",
        "{handle} {request}",
        {**HANDLE, "request": "{request}", "deny": True},
        {**ROLE, "request": "{request}", "deny": True},
        route="/v1/agent/answer",
        tool="agent_approve",
        own_fields={"Client": {**HANDLE, "request": "{request}"}},
        arrange=asking,
        expect={"request": "{request}", "allow": False, "scope": "deny"},
        shows="Denied: {request}",
        effect=lambda world, values: not is_written(world, values),
    ),
    agent(
        "wait",
        "{handle} --until awaiting_input",
        {**HANDLE, "until": "awaiting_input"},
        {**ROLE, "until": "awaiting_input"},
        case="for a request",
        tool="agent_wait",
        signature="wait",
        arrange=asking,
        expect={"reached": "awaiting_input", "pending_permission": {"id": "{request}", "tool_name": "Write"}},
        shows="asks to use Write",
    ),
    refusal(
        "send",
        "{handle} hello",
        SENT,
        "busy",
        "{handle} is thinking",
        status=6,
        signature="send",
        arrange=working,
    ),
    agent(
        "interrupt",
        "{handle}",
        HANDLE,
        signature="interrupt",
        arrange=working,
        expect={**HANDLE, "interrupted": True},
        shows="Interrupted {handle}",
        effect=lambda world, values: last_turn(world, values).stop_reason == "cancelled",
    ),
    agent(
        "takeover",
        "{handle}",
        HANDLE,
        arrange=idle_claude,
        expect={**HANDLE, "lease": "person"},
        shows="A person drives {handle}",
        effect=lambda world, values: session(world.project, values["handle"]).lease == "person",
    ),
    agent(
        "release",
        "{handle}",
        HANDLE,
        arrange=taken_over,
        expect={**HANDLE, "lease": "orchestrator"},
        shows="An orchestrator drives {handle}",
        effect=lambda world, values: session(world.project, values["handle"]).lease == "orchestrator",
    ),
    agent(
        "stop",
        "{handle}",
        HANDLE,
        signature="stop",
        arrange=running_session,
        expect={"stopped": "{handle}"},
        shows="Stopped {handle}",
        effect=lambda world, values: session(world.project, values["handle"]).cause == "killed",
    ),
    refusal("ask", "{handle} hello", SENT, "died", "has died", status=4, signature="ask", arrange=stopped_session),
    refusal(
        "wait",
        "work/absent",
        {"handle": "work/absent"},
        "not_found",
        "work/absent",
        tool_fields={"role": "absent"},
        tool="agent_wait",
        signature="wait",
    ),
    refusal(
        "start",
        "work --role absent",
        {"workspace": "work", "role": "absent"},
        "not_found",
        "work/absent",
        signature="start",
    ),
    refusal(
        "send",
        "work/claude ' '",
        {"handle": "work/claude", "text": " "},
        "invalid",
        "the prompt is blank",
        tool_fields={"role": "peer", "text": " "},
        arrange=lambda world, way: idle(world, "HTTP"),
        tool="agent_send",
        signature="send",
    ),
    Row(
        "ws create",
        "{name}",
        "/v1/ws/create",
        "create_workspace",
        fields={"name": "{name}"},
        parts={"Client": lambda whole: whole["workspace"]},
        arrange=lambda world, way: {"name": world.new("ws")},
        expect={"workspace": {"name": "{name}", "borrowed": False}},
        shows="{name}",
        effect=lambda world, values: (world.project.folder(values["name"]) / "README.md").exists(),
        varies=("path",),
    ),
    Row(
        "ws ls",
        "",
        "/v1/ws/ls",
        "workspaces",
        parts={"Client": lambda whole: whole["workspaces"]},
        expect={"workspaces": [{"name": "work"}]},
        shows="\nwork ",
    ),
    Row(
        "ws delete",
        "{name}",
        "/v1/ws/delete",
        "delete_workspace",
        fields={"name": "{name}"},
        parts={"Client": lambda whole: None},
        arrange=new_workspace,
        expect={"deleted": "{name}"},
        shows="Deleted {name}",
        effect=lambda world, values: eventually(lambda: values["name"] not in names(world)),
    ),
]
