"""The replies of `pom agent`, for people."""

import json

from pomelo.cli.output import STATE_STYLES, Json, print_table, say

RESULT_LINES = 6
ASKING_FOR_INPUT = ("AskUserQuestion", "Elicitation", "Dialog")  # as in `core.wire`, which is slow to load


def sessions(reply: Json) -> None:
    from pomelo.core.durations import brief

    if not reply["sessions"]:
        return say(f"No sessions. `pom agent start {reply.get('workspace', 'NAME')}` starts one.")
    rows = [
        (s["handle"], _state(s), s["lease"], s["turn"], brief(s["last_event_age_s"]), (s["holder"], "dim"))
        for s in reply["sessions"]
    ]
    print_table(("HANDLE", "STATE", "DRIVER", "TURN", "AGE", "HOLDER"), rows)
    for session in reply["sessions"]:
        _request(session["handle"], session["pending_permission"])
        if session.get("cause") == "crashed" and "death" in session:
            say((f"{session['handle']} crashed: ", "red"), session["death"]["description"])
    return None


def started(reply: Json) -> None:
    session = reply["session"]
    say((session["handle"], "bold"), " is ", _state(session), f", on turn {reply['turn']}." if "turn" in reply else ".")


def sent(reply: Json) -> None:
    say("queued" if reply["turn"] is None else reply["turn"])


def waited(reply: Json) -> None:
    handle, turn = reply["handle"], reply.get("for_turn", reply["turn"])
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
    else:
        say(f"Turn {turn} of {handle} ", "was cancelled." if reply["stop_reason"] == "cancelled" else "ended.")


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
    say(f"Interrupted {reply['handle']}." if reply["interrupted"] else f"{reply['handle']} had no turn running.")


def answered(reply: Json) -> None:
    done = {"once": "Approved once", "always": "Approved for good", "deny": "Denied"}[reply["scope"]]
    retry = reply["allow"] and reply["via"] == "policy"
    say(f"{done}: {reply['request']}.", " Send a turn that tells the agent to try again." if retry else "")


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
    fields = item["input"] if isinstance(item["input"], dict) else {}
    main = next((fields[name] for name in ("command", "file_path", "pattern", "url") if name in fields), None)
    say(("• " + item["name"], "bold"), " ", str(main or json.dumps(item["input"], ensure_ascii=False))[:200])
    lines = item.get("result", "").strip().splitlines()
    if item["truncated"]:
        lines = [*lines[:RESULT_LINES], "…"]
    for line in lines:
        say((f"    {line}", "red" if item["is_error"] else "dim"))


def _prompt(text: str) -> None:
    say(("> " + text.rstrip().replace("\n", "\n> "), "cyan"))


def _items(turn: Json) -> None:
    """What the agent did, with what a person typed meanwhile in its place."""
    added = list(turn.get("added_prompts", []))
    for position, item in enumerate(turn["items"]):
        while added and added[0]["position"] <= position:
            _prompt(added.pop(0)["text"])
        _item(item)
    for prompt in added:
        _prompt(prompt["text"])
    usage = turn["usage"]
    tokens = f"{usage['input_tokens']:,} in, {usage['output_tokens']:,} out, {usage['cache_read']:,} from cache"
    say((f"[turn {turn['turn']}: {turn['stop_reason']}; tokens: {tokens}]", "dim"))


def _request(handle: str, request: Json | None) -> None:
    if request is None:
        return
    if request["tool_name"] in ASKING_FOR_INPUT and request["tool_input"].get("questions"):
        questions = request["tool_input"]["questions"]
        for question in questions:
            choices = " / ".join(option["label"] for option in question.get("options", []))
            say((f"{handle} asks: ", "yellow"), question["question"], f" ({choices})" if choices else "")
        say(f"  pom agent approve {handle} {request['id']}", " --answer TEXT" * len(questions))
        return
    fields = request["tool_input"]
    whole = fields.get("command") if request["tool_name"] == "Bash" else json.dumps(fields, ensure_ascii=False)
    say((f"{handle} asks to use {request['tool_name']}: ", "yellow"), whole)
    say(f"  pom agent approve {handle} {request['id']}    or    pom agent deny {handle} {request['id']}")
