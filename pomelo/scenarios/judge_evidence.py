"""What the judge is shown of a run, within the room that a model has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from pomelo.scenarios.judge import JudgeFailed
from pomelo.scenarios.results import FILES_LOST, Outcome

Json = dict[str, Any]

# In bytes of JSON, and characters of stdout. The total is meant for a context of 128,000 tokens.
TOTAL_BUDGET = 280_000
STATE_BUDGET = 160_000
CALLS_BUDGET = 60_000
STDOUT_BUDGET = 60_000
_KEPT_ROOM = 10_000  # for later calls, so that one large upload does not hide them
_NO_CONTENT = 204


@dataclass
class Shown:
    """What the judge is shown of one run.

    `parts` is what it reads, and `left_out` names what had no room. `lacks_agents_part` says that
    some of what was left out is what the agent itself did, read or wrote.
    """

    parts: Json = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    lacks_agents_part: bool = False

    @property
    def document(self) -> Json:
        return {**self.parts, "left_out": self.left_out}

    def leave_out(self, what: str) -> None:
        self.left_out.append(what)
        self.lacks_agents_part = True


def gather(records: Mapping[str, Json], outcome: Outcome) -> Shown:
    """Collect the states, the calls and stdout, then as many files and responses as have room."""
    for twin, record in records.items():
        if record["meta"]["crash"]:
            raise JudgeFailed(f"not judged: the {twin} twin failed in {record['meta']['crash']}")
    shown = Shown()
    _add_states(shown, records)
    calls = _add_calls(shown, records)
    _add_stdout(shown, outcome.stdout)
    _add_files(shown, outcome)
    _add_responses(shown, calls)
    return shown


def _add_states(shown: Shown, records: Mapping[str, Json]) -> None:
    changes = {twin: record["diff"] for twin, record in records.items()}
    room = STATE_BUDGET - _size(changes)
    if room < 0:
        raise JudgeFailed(f"not judged: the run's changes alone are over {STATE_BUDGET:,} bytes")
    state = {}
    for twin, record in records.items():
        state[twin] = {table: rows for table, rows in record["final"].items() if rows}
    if _size(state) <= room:
        shown.parts["final_state"] = state
    else:
        shown.left_out.append("the whole final state, which is too big; it was shown every change to the seed")
    shown.parts["changes"] = changes


def _add_calls(shown: Shown, records: Mapping[str, Json]) -> list[Json]:
    """Add a summary of each call that has room, and return those calls' entries on the tape."""
    taped = [{"twin": twin, **call} for twin, record in records.items() for call in record["tape"]]
    taped.sort(key=lambda call: call["time"])
    made = len(taped) + sum(record["meta"]["calls_lost"] for record in records.values())
    calls: list[Json] = []
    room = CALLS_BUDGET
    for call in map(_summary, taped):
        if _size(call["arguments"]) > max(room - _KEPT_ROOM, _KEPT_ROOM):
            call.update(arguments=None, arguments_left_out=True)
            shown.leave_out(f"the arguments of the agent's call {len(calls) + 1:,}, which are too big")
        room -= _size(call)
        if room < 0:
            break
        calls.append(call)
    if len(calls) < made:
        shown.leave_out(f"the last {made - len(calls):,} of the agent's {made:,} calls")
    shown.parts["calls"] = calls
    return taped[: len(calls)]


def _summary(call: Json) -> Json:
    """Return what the judge is told of a call.

    Its status does not tell a failure: Slack refuses with 200, and a call whose answer is lost
    may have worked.
    """
    summary = {key: call[key] for key in ("twin", "method", "path", "operation", "arguments", "status", "ok")}
    if not call["ok"]:
        summary.update(response=call["response"], changed_state=bool(call["changes"]))
    return summary


def _add_stdout(shown: Shown, stdout: str) -> None:
    if len(stdout) > STDOUT_BUDGET:
        shown.leave_out(f"the middle {len(stdout) - STDOUT_BUDGET:,} characters of the agent's stdout")
        stdout = f"{stdout[: STDOUT_BUDGET // 2]}\n[...]\n{stdout[-STDOUT_BUDGET // 2 :]}"
    shown.parts["agent_stdout"] = stdout


def _add_files(shown: Shown, outcome: Outcome) -> None:
    """Add the agent's files, smallest first, so that one large log does not crowd out a report."""
    files = {}
    room = TOTAL_BUDGET - _size(shown.parts)
    for name, data in sorted(outcome.files.items(), key=lambda file: (len(file[1]), file[0])):
        if b"\0" in data:
            shown.leave_out(f"the agent's file {name}, which is not text")
            continue
        text = data.decode(errors="replace")
        size = _size([name, text])
        if size > room:
            shown.leave_out(f"the agent's file {name}, which is too big")
            continue
        files[name] = text
        room -= size
    if FILES_LOST in outcome.notices:
        shown.leave_out("the agent's files that were not kept")
    shown.parts["agent_files"] = files


def _add_responses(shown: Shown, taped: list[Json]) -> None:
    """Add the responses to reads, and then those to writes, whose effect is in `changes` as well."""
    room = TOTAL_BUDGET - _size(shown.parts)
    lacking = 0
    pairs = zip(taped, shown.parts["calls"], strict=True)
    for call, summary in sorted(pairs, key=lambda pair: bool(pair[0]["changes"])):
        if not call["ok"] or call["status"] == _NO_CONTENT:
            continue
        size = _size(call["response"])
        if call["response"] is not None and size <= room:
            summary["response"] = call["response"]
            room -= size
        elif not call["changes"]:
            summary["response_left_out"] = True
            lacking += 1
    if lacking:
        shown.leave_out(f"{lacking:,} of the responses that the agent read, which are too big or too many")


def _size(value: Any) -> int:
    return len(msgspec.json.encode(value))
