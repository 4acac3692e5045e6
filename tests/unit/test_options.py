"""No option of any command is dropped in silence."""

import argparse
import importlib

import pytest

from pomelo.cli import main
from pomelo.cli.parsing import Parser
from pomelo.core.errors import Invalid
from pomelo.scenarios import environment


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in dict.fromkeys(action.choices.values()):
                yield from parsers(child)


def every_parser():
    yield main._top_parser()
    for name, (module, register, _) in main.COMMANDS.items():
        parser = Parser(prog=f"pom {name}")
        getattr(importlib.import_module(f"pomelo.cli.{module}"), register)(parser)
        yield from parsers(parser)


def test_every_option_that_takes_a_value_keeps_a_second_one_or_refuses_it():
    kept, refused = set(), set()
    for parser in every_parser():
        for action in parser._actions:
            action.required, action.type = False, None
        for action in parser._actions:
            if not action.option_strings or action.nargs == 0:
                continue
            action.choices = None
            first, last = action.option_strings[0], action.option_strings[-1]
            try:
                values = getattr(parser.parse_args([first, "a", f"{last}=b"]), action.dest)
            except Invalid as error:
                assert f"{last} takes one value" in error.message
                refused.add(last)
            else:
                assert values == ["a", "b"], f"{parser.prog} {last}"
                kept.add(last)
    assert {"--model", "--check", "--timeout", "--seed", "--workspace"} <= refused and {"--tag", "--env"} <= kept


def test_the_same_value_twice_is_no_conflict():
    assert main._top_parser().parse_args(["-w", "a", "--workspace", "a", "agent"]).in_workspace == "a"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("scenario run s.md --model a --model b", "--model takes one value"),
        ("-o table scenario criteria --json", "both JSON and a table"),
        ("--json scenario criteria -o table", "both JSON and a table"),
        ("-w a agent ls b", "two workspaces"),
        ("-w a fleet submit --workspace b", "two workspaces"),
        ("-w a scenario criteria", "leave out -w"),
        ("scenario run s.md --baseline=", "--baseline: its value is empty"),
        ("scenario run s.md --resume=", "--resume: its value is empty"),
        ("--workspace= agent ls", "its value is empty"),
    ],
)
def test_a_command_that_would_drop_an_option_is_refused(words, message, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("POM_HOME", str(tmp_path))
    with pytest.raises(SystemExit) as exit_:
        main.main(words.split())
    assert exit_.value.code and message in capsys.readouterr().err


def test_a_variable_cannot_be_given_two_values():
    assert environment.asked_for(["A=1", "A"], {"A": "1"}) == {"A": "1"}
    with pytest.raises(Invalid, match="--env A was given two values"):
        environment.asked_for(["A=1", "A=2"], {})
