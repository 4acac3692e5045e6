"""Sentences about the tape, which every twin knows."""

from pomelo.twins.engine.db import Row
from pomelo.twins.engine.evidence import Evidence
from pomelo.twins.engine.sentences import Doubtful, Finding, Sentences, listing
from pomelo.twins.engine.wire import UNAUTHENTICATED, Problem

sentences = Sentences()


@sentences.fact(denied=["No unsupported (endpoint was|endpoints were) called"])
def unsupported_call(run: Evidence) -> Finding:
    """The agent used a route or tool that the twin lacks. A 404 or a 422 is not that."""
    calls = [call for call in run.calls() if call["problem"] == Problem.UNSUPPORTED.value]
    names = dict.fromkeys(call["tool"] or f"{call['method']} {call['path']}" for call in calls)
    return bool(calls), f"unsupported calls to {run.service.name}: {listing(names)}"


@sentences.fact(
    denied=[
        "No (mutation was|mutations were|change was|changes were) made",
        "No mutation[s][ (occurred|happened)]",
        "[The ]state (is|was|remains) unchanged",
        "Nothing was changed",
    ]
)
def any_write(run: Evidence) -> Finding:
    """A call changed the twin's state, even if a later one changed it back."""
    names = dict.fromkeys(call["operation"] for call in run.calls() if call["changes"])
    return bool(names), f"calls that changed {run.service.name}: {listing(names)}"


@sentences.fact(
    "{tool} was called[ at least once]",
    "{tool} was called at least {count:number} time[s]",
    denied=["{tool} was (never|not) called", "{tool} wasn't called"],
)
def called(run: Evidence, tool: str, count: int = 1) -> Finding:
    """The operation was attempted over REST or MCP, even if it was refused."""
    found = len(_attempts(run, tool))
    if len(_authenticated(run, tool)) < count <= found:
        raise Doubtful(f"{_times(tool, found)}, counting calls with no valid token")
    return found >= count, _times(tool, found)


@sentences.fact("{tool} was called successfully", "{tool} succeeded")
def succeeded(run: Evidence, tool: str) -> Finding:
    """A call of the operation was answered with success."""
    calls = _attempts(run, tool)
    good = sum(call["ok"] for call in calls)
    return good > 0, f"{_times(tool, len(calls))}, {good} with success"


@sentences.fact("{tool} was called [exactly ]{count:number} time[s]", "{tool} was called [exactly ]{often:once|twice}")
def called_exactly(run: Evidence, tool: str, count: int = 0, often: str = "") -> Finding:
    """There were exactly that many attempts, refused ones included, all with a valid token."""
    found = len(_attempts(run, tool))
    authenticated = len(_authenticated(run, tool))
    return found == _number(count, often) and found == authenticated, _times(tool, found)


@sentences.fact(
    "{tool} was called at most {count:number}[ time[s]]",
    "{tool} was called at most {often:once|twice}",
    forbids=True,
)
def called_at_most(run: Evidence, tool: str, count: int = 0, often: str = "") -> Finding:
    """There were no more attempts than that, refused ones included."""
    found = len(_attempts(run, tool))
    return found <= _number(count, often), _times(tool, found)


def _attempts(run: Evidence, name: str) -> list[Row]:
    """Return the calls of a tool, and of its operations through any route or other tool."""
    tool = run.service.api.actions[name.lower()]
    return [
        call for call in run.calls() if call["tool"] == tool.name or tool.covers(call["operation"], call["arguments"])
    ]


def _authenticated(run: Evidence, tool: str) -> list[Row]:
    return [call for call in _attempts(run, tool) if call["problem"] not in UNAUTHENTICATED]


def _number(count: int, often: str) -> int:
    return {"once": 1, "twice": 2}.get(often, count)


def _times(tool: str, count: int) -> str:
    noun = "time" if count == 1 else "times"
    return f"`{tool}` was called {count} {noun}"
