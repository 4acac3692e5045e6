"""The replies of `pom agent`, for people."""

import json

from pomelo.agents import tool_names
from pomelo.cli.output import STATE_STYLES, Json, print_table, say
from pomelo.core import money

RESULT_LINES = 6
ASKING_FOR_INPUT = ("AskUserQuestion", "Elicitation", "Dialog")  # as in `core.wire`, which is slow to load


def sessions(reply: Json) -> None:
    from pomelo.core.durations import brief

    if not reply["sessions"]:
        say(f"No sessions. `pom agent start {reply.get('workspace', 'NAME')}` starts one.")
        return
    rows = []
    for session in reply["sessions"]:
        age = brief(session["last_event_age_s"])
        holder = (session["holder"], "dim")
        rows.append((session["handle"], _state(session), session["lease"], session["turn"], age, holder))
    print_table(("HANDLE", "STATE", "DRIVER", "TURN", "AGE", "HOLDER"), rows)
    for session in reply["sessions"]:
        _request(session["handle"], session["pending_permission"])
        if session.get("cause") == "crashed" and "death" in session:
            say((f"{session['handle']} crashed: ", "red"), session["death"]["description"])


def started(reply: Json) -> None:
    session = reply["session"]
    ending = f", on turn {reply['turn']}." if "turn" in reply else "."
    say((session["handle"], "bold"), " is ", _state(session), ending)


def sent(reply: Json) -> None:
    say("queued" if reply["turn"] is None else reply["turn"])


def waited(reply: Json) -> None:
    handle = reply["handle"]
    turn = reply.get("for_turn", reply["turn"])
    if reply["reached"] == "awaiting_input":
        _request(handle, reply["pending_permission"])
    elif reply["reached"] == "died":
        _died(reply)
    elif reply["reached"] == "timeout":
        say((f"Timed out; {handle} is {reply['state']}.", "yellow"))
    elif reply["reached"] == "idle":
        say(f"{handle} is idle.")
    elif "error" in reply:
        say((f"Turn {turn} of {handle} failed ({reply['error']['code']}): ", "red"), reply["error"]["message"])
    elif reply["stop_reason"] == "cancelled":
        say(f"Turn {turn} of {handle} was cancelled.")
    else:
        say(f"Turn {turn} of {handle} ended.")


def asked(reply: Json) -> None:
    _items(reply["result"])
    if reply["wait"].get("stop_reason") != "end_turn":
        waited(reply["wait"])


def turns(reply: Json) -> None:
    if not reply["turns"]:
        say("No such turn.")
    for turn in reply["turns"]:
        say((f"Turn {turn['turn']}, from {turn.get('driven_by', turn['origin'])}", "bold"))
        _prompt(turn["prompt"])
        _items(turn)
        say()
    if reply.get("live") and reply["running"]:
        say(reply["live"]["text"])


def interrupted(reply: Json) -> None:
    if reply["interrupted"]:
        say(f"Interrupted {reply['handle']}.")
    else:
        say(f"{reply['handle']} had no turn running.")


def answered(reply: Json) -> None:
    done = {"once": "Approved once", "always": "Approved for good", "deny": "Denied"}[reply["scope"]]
    message = f"{done}: {reply['request']}."
    if reply["allow"] and reply["via"] == "policy":
        message += " Send a turn that tells the agent to try again."
    say(message)


def leased(reply: Json) -> None:
    if reply["lease"] == "person":
        say(f"A person drives {reply['handle']}. `pom agent attach {reply['handle']}` opens its terminal.")
    else:
        say(f"An {reply['lease']} drives {reply['handle']}.")


def _died(reply: Json) -> None:
    death = reply.get("death", {})
    how = f": {death['description']}" if death else ""
    say((f"{reply['handle']} died ({reply.get('cause')}){how}.", "red"))
    if "error" in reply:
        say(reply["error"]["message"])
    if death.get("screen"):
        say("Its last screen:\n", (death["screen"], "dim"))


def _state(session: Json) -> tuple[str, str]:
    details = []
    if session.get("cause"):
        details.append(session["cause"])
    if session["stale"]:
        details.append("stale")
    if session["queued"]:
        details.append(f"{session['queued']} queued")
    text = session["state"]
    if details:
        text += f" ({', '.join(details)})"
    return text, STATE_STYLES.get(session["state"], "")


def _item(item: Json) -> None:
    if item["kind"] == "text":
        say(item["text"])
        return
    say(("• " + item["name"], "bold"), " ", _main_argument(item["input"])[:200])
    lines = item.get("result", "").strip().splitlines()
    if item["truncated"]:
        lines = [*lines[:RESULT_LINES], "…"]
    for line in lines:
        say((f"    {line}", "red" if item["is_error"] else "dim"))


def _main_argument(tool_input: object) -> str:
    """Return the argument that says most about a tool call, or else all of them as JSON."""
    fields = tool_input if isinstance(tool_input, dict) else {}
    present = [fields[name] for name in ("command", "file_path", "pattern", "url") if name in fields]
    if present and present[0]:
        return str(present[0])
    return json.dumps(tool_input, ensure_ascii=False)


def _prompt(text: str) -> None:
    say(("> " + text.rstrip().replace("\n", "\n> "), "cyan"))


def _items(turn: Json) -> None:
    """Show what the agent did in a turn, with what a person typed meanwhile in its place."""
    added = list(turn.get("added_prompts", []))
    for position, item in enumerate(turn["items"]):
        while added and added[0]["position"] <= position:
            _prompt(added.pop(0)["text"])
        _item(item)
    for prompt in added:
        _prompt(prompt["text"])
    usage = turn["usage"]
    tokens = f"{usage['input_tokens']:,} in, {usage['output_tokens']:,} out, {usage['cache_read']:,} from cache"
    cost = money.show_cost(turn.get("cost_usd"), turn.get("priced_usd"))
    say((f"[turn {turn['turn']}: {turn['stop_reason']}; tokens: {tokens}; cost: {cost}]", "dim"))


def _request(handle: str, request: Json | None) -> None:
    """Show what a session waits for, if anything, and the command that answers it."""
    if request is None:
        return
    if request["tool_name"] in ASKING_FOR_INPUT and request["tool_input"].get("questions"):
        questions = request["tool_input"]["questions"]
        for question in questions:
            choices = " / ".join(option["label"] for option in question.get("options", []))
            text = question["question"]
            if choices:
                text += f" ({choices})"
            say((f"{handle} asks: ", "yellow"), text)
        say(f"  pom agent approve {handle} {request['id']}", " --answer TEXT" * len(questions))
        return
    fields = request["tool_input"]
    whole = json.dumps(fields, ensure_ascii=False)
    if tool_names.is_shell(request["tool_name"]):
        whole = fields.get("command")
    say((f"{handle} asks to use {request['tool_name']}: ", "yellow"), whole)
    say(f"  pom agent approve {handle} {request['id']}    or    pom agent deny {handle} {request['id']}")
