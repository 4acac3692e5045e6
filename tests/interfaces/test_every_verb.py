"""Every verb gives the same answer through every interface that has it."""

import argparse
import importlib
import json
import re
from pathlib import Path

import pytest

from pomelo import tasks
from pomelo.api import app, mcp_tools
from pomelo.cli.main import COMMANDS
from pomelo.cli.parsing import Parser
from pomelo.client.client import Client
from pomelo.client.fleet import Fleet
from pomelo.client.scenarios import Scenarios
from pomelo.core import stack
from pomelo.core.settings import Home
from pomelo.testing.sandbox import Sandbox
from tests.agents import fake_stack
from tests.interfaces import batch_rows, session_rows
from tests.interfaces.ways import World, filled
from tests.signatures import Signatures

ROWS = [*session_rows.ROWS, *batch_rows.ROWS]
# These have one interface, and run on or answer with no JSON. Each names its own test.
WALKED_ELSEWHERE = {
    "agent attach": "sessions/test_leases.py::test_a_watcher_sees_the_screen_at_once_and_its_keys_are_dropped",
    "demo": "release/test_wheel.py::test_the_demo_runs_from_a_wheel_outside_the_checkout",
    "logs": "stack/test_commands.py::test_a_process_that_keeps_dying_is_named_instead_of_waited_for",
    "node": "stack/test_cluster.py::test_a_laptop_drives_the_emptiest_node_through_another",
    "twin start": "twins/test_clients.py::test_pom_twin_start_serves_the_manuals_own_twin_from_an_entry_point",
    "/healthz": "app/test_access.py::test_without_the_secret_every_route_but_healthz_refuses",
    "/metrics": "app/test_manual.py::test_the_table_of_metrics_names_each_one_with_its_label",
}
# Clocks, and what names one process or one conversation.
VARYING = re.compile(r".*_(at|ms|s)|seconds|pid|session_id|holder|usage|last_event")
# An agent's call differs from an operator's in who is said to drive.
OF_THE_CALLER = ("origin", "depth", "driven_by", "lease")
TURN_NUMBERS = ("turn", "for_turn")


@pytest.fixture(scope="module")
def shared_world(pytestconfig):
    """An interface answers the same whichever agent works, so only the rows that ask for Claude Code get it."""
    sandbox = Sandbox() if pytestconfig.getoption("--real-agent") else fake_stack.sandbox()
    sandbox.env["POM_FLOWER_PORT"] = "off"
    with sandbox, Signatures(sandbox) as signatures:
        yield World(sandbox.project(batch_rows.FILES), signatures)


@pytest.fixture
def world(shared_world):
    """Its stack is up, and its driver runs, also after the row of `down`."""
    if not stack.status(shared_world.home):
        shared_world.known.clear()
        shared_world.start_driver()
    return shared_world


def holds(answer, expected):
    if isinstance(expected, dict):
        return isinstance(answer, dict) and all(
            name in answer and holds(answer[name], expected[name]) for name in expected
        )
    if isinstance(expected, list) and expected:
        return all(any(holds(item, wanted) for item in answer) for wanted in expected)
    return answer == expected


def comparable(answer, values, left_out):
    """The answer without what differs from one call to the next."""
    if isinstance(answer, list):
        return [comparable(item, values, left_out) for item in answer]
    if isinstance(answer, dict):
        kept = {}
        for name, value in answer.items():
            if name in TURN_NUMBERS and "turn" in values:
                kept[name] = value - values["turn"]
            elif name not in left_out and not VARYING.fullmatch(name):
                kept[name] = comparable(value, values, left_out)
        return kept
    if isinstance(answer, str):
        for name, value in values.items():
            if isinstance(value, str):
                answer = answer.replace(value, f"<{name}>")
    return answer


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_every_interface_gives_the_same_answer(world, row, monkeypatch):
    monkeypatch.chdir(world.project.path)
    first = None
    for way in row.ways():
        values = row.arrange(world, way) if row.arrange else {}
        answer = world.call(row, way, values)
        if way == "CLI":
            assert row.shows
            assert filled(row.shows, values) in answer
        elif first is None:
            assert row.expect
            assert holds(answer, filled(row.expect, values)), json.dumps(answer, indent=1)
            first, first_values = answer, values
        else:
            left_out = (*row.varies, *OF_THE_CALLER) if way == "MCP" else row.varies
            wanted = first
            if row.status:
                wanted, answer = ({name: whole.get(name) for name in ("error", "message")} for whole in (first, answer))
            elif way in row.parts:
                wanted = row.parts[way](first)
            assert comparable(answer, values, left_out) == comparable(wanted, first_values, left_out), way
        if row.effect:
            assert row.effect(world, values), f"{way} answered without doing it"


def commands():
    for name, (module, register, _) in COMMANDS.items():
        parser = Parser(prog=name)
        getattr(importlib.import_module(f"pomelo.cli.{module}"), register)(parser)
        if parser.get_default("run"):
            yield name
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                yield from {verb.prog for verb in action.choices.values()}


def methods():
    for prefix, kind in (("", Client), ("fleet.", Fleet), ("scenarios.", Scenarios)):
        yield from (prefix + name for name, value in vars(kind).items() if callable(value) and name[0] != "_")


def test_no_verb_is_missing_from_the_table(tmp_path):
    (tmp_path / "node").write_text("name")
    served = {
        "command": set(commands()),
        "route": set(app.create(Home(tmp_path)).openapi()["paths"]),
        "method": set(methods()),
        "tool": set(mcp_tools.TOOLS),
        "signature": set(tasks.__all__) - {"app"},
    }
    missing = set()
    for kind, names in served.items():
        missing |= names - {getattr(row, kind) for row in ROWS}
    assert missing == WALKED_ELSEWHERE.keys()
    for name, test in WALKED_ELSEWHERE.items():
        file, _, function = test.partition("::")
        assert f"def {function}(" in (Path(__file__).parents[1] / file).read_text(), name
