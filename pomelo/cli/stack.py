"""`pom up`, `down`, `restart`, `status`, `logs`, `token` and `demo`."""

import argparse
import os
import sys
import time
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, TextIO

from pomelo import __version__
from pomelo.cli import output
from pomelo.cli.output import Json
from pomelo.cli.parsing import Parser, connect, runs
from pomelo.core import stack
from pomelo.core.errors import SCHEMA, Invalid, PomeloError, not_an_operator
from pomelo.core.settings import Home
from pomelo.core.supervisor_client import SupervisorClient

if TYPE_CHECKING:
    from pomelo.client.transport import Transport


def up(parser: Parser) -> None:
    runs(parser, _up)


def down(parser: Parser) -> None:
    runs(parser, _down)


def restart(parser: Parser) -> None:
    runs(parser, _restart)


def status(parser: Parser) -> None:
    runs(parser, _status)


def token(parser: Parser) -> None:
    runs(parser, _token)


def logs(parser: Parser) -> None:
    parser.add_argument("process", nargs="?", help="api, worker, scenario-worker, host, redis, flower or supervisor")
    parser.add_argument("-n", "--lines", type=int, default=40, metavar="N", help="of each log (default: 40)")
    parser.add_argument("-f", "--follow", action="store_true")
    parser.set_defaults(run=_logs)


def demo(parser: Parser) -> None:
    parser.set_defaults(run=lambda _: os.execv(sys.executable, [sys.executable, "-Pm", "pomelo.testing.demo"]))


def operator_home() -> Home:
    """Return the local home, or raise if the caller is one of its agents or of its commands."""
    home = Home.find()
    enclosing = Home.enclosing()
    if enclosing and enclosing.path == home.path:
        raise not_an_operator()
    return home


def refuse_if_stuck(home: Home) -> None:
    """Raise an error that names the stack's stuck processes, if it has any."""
    problem = stack.name_stuck(home)
    if problem:
        raise PomeloError(problem)


def _up(args: argparse.Namespace) -> None:
    home = operator_home()
    refuse_if_stuck(home)
    with output.spinner(args, "Starting the stack"):
        stack.ensure_up(home)
        stack.wait_until_ready(home)
    _status(args)


def _down(args: argparse.Namespace) -> None:
    with output.spinner(args, "Stopping the stack"):
        stack.shut_down(operator_home())
    reply = {"schema": SCHEMA, "running": False}
    output.show(args, reply, lambda _: output.say("The stack is down; all data is kept."))


def _restart(args: argparse.Namespace) -> None:
    home = operator_home()
    stack.revive_supervisor(home)
    if stack.status(home):
        with output.spinner(args, "Restarting"):
            SupervisorClient(home).restart(sys.executable, __version__)
    _up(args)


def _status(args: argparse.Namespace) -> None:
    transport = connect(args)
    transport.patience = 0  # it is most needed when something is down
    reply: Json = {"schema": SCHEMA, "running": True, "nodes": [], "processes": []}
    if transport.url:
        reply |= _ask_api(transport)
    else:
        reply |= _local_status(operator_home(), transport)
    output.show(args, reply, _show_status)


def _ask_api(transport: "Transport") -> Json:
    with transport.within(stack.ANSWER_S):
        return transport.post("/v1/status", {})


def _local_status(home: Home, transport: "Transport") -> Json:
    """Return as much status as the processes that answer can give, with a notice of the others."""
    found = stack.recorded_status(home)
    try:
        if "supervisor" not in stack.stopped(home):
            answer = stack.status(home)
            if answer is None:
                return {"running": False}
            found = answer
        refuse_if_stuck(home)
        found |= _ask_api(transport)
        stack.check(home)
    except PomeloError as error:
        found["notice"] = error.message
    return found


def _show_status(reply: Json) -> None:
    if not reply["running"]:
        output.say("The stack is down. Any command starts it, or `pom up`.")
        return
    if reply.get("api_url"):
        output.say(("API     ", "dim"), reply["api_url"], ("  (token: `pom token`)", "dim"))
    if reply.get("flower_url"):
        output.say(("Flower  ", "dim"), reply["flower_url"], ("  (user pom, password: `pom token`)", "dim"))
    if reply.get("redis_url"):
        output.say(("Redis   ", "dim"), reply["redis_url"], "\n")
    output.print_table(("PROCESS", "PID"), [(process["name"], process["pid"]) for process in reply["processes"]])
    output.say()
    show_nodes(reply)


def show_nodes(reply: Json) -> None:
    rows = []
    for node in reply["nodes"]:
        if not node["alive"]:
            state = ("down", "red")
        elif node["draining"]:
            state = ("draining", "yellow")
        else:
            state = ("up", "green")
        rows.append((node["name"], state, f"{node['sessions']}/{node['capacity']}", node["version"]))
    output.print_table(("NODE", "STATE", "SESSIONS", "VERSION"), rows)


def _token(args: argparse.Namespace) -> None:
    home = operator_home()
    stack.ensure_up(home)
    # The supervisor refuses this call to an agent, even to one whose process has detached.
    SupervisorClient(home, stack.ANSWER_S).fetch("")
    output.show(args, {"schema": SCHEMA, "token": home.token}, lambda reply: print(reply["token"]))


def _logs(args: argparse.Namespace) -> None:
    folder = operator_home().logs
    paths = [path for path in sorted(folder.glob("*.log")) if args.process in (None, path.stem)]
    if not paths:
        which = f" of {args.process}" if args.process else ""
        raise Invalid(f"no log{which} in {folder}")
    with ExitStack() as opened:
        files = {path.stem: opened.enter_context(path.open(errors="replace")) for path in paths}
        _print_logs(files, max(args.lines, 0))
        while args.follow:
            time.sleep(0.2)
            _print_logs(files, None)


def _print_logs(files: Mapping[str, TextIO], last: int | None) -> None:
    """Print the lines that each log has gained since it was last read, or only the `last` of them."""
    for name, file in files.items():
        prefix = f"{name}: " if len(files) > 1 else ""
        for line in deque(file, last):
            print(prefix + output.plain(line.rstrip()), flush=True)
