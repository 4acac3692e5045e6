"""`pom up`, `down`, `restart`, `status`, `logs`, `token` and `demo`."""

import argparse
import os
import sys
import time
from collections import deque
from contextlib import ExitStack
from typing import TYPE_CHECKING

from pomelo import __version__
from pomelo.cli import output
from pomelo.cli.output import Json
from pomelo.cli.parsing import Parser, connect, runs
from pomelo.core import rpc, stack
from pomelo.core.errors import SCHEMA, Invalid, PomeloError, not_an_operator
from pomelo.core.settings import Home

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
    """The local home, for a command that no agent and no command of the stack may run."""
    home, enclosing = Home.find(), Home.enclosing()
    if enclosing and enclosing.path == home.path:
        raise not_an_operator()
    return home


def _up(args: argparse.Namespace) -> None:
    home = operator_home()
    if words := stack.name_stuck(home):
        raise PomeloError(words)
    with output.spinner(args, "Starting the stack"):
        stack.ensure_up(home)
        stack.wait_until_ready(home)
    _status(args)


def _down(args: argparse.Namespace) -> None:
    with output.spinner(args, "Stopping the stack"):
        stack.shut_down(operator_home())
    output.show(
        args, {"schema": SCHEMA, "running": False}, lambda _: output.say("The stack is down; all data is kept.")
    )


def _restart(args: argparse.Namespace) -> None:
    home = operator_home()
    stack.revive_supervisor(home)
    if stack.status(home):
        with output.spinner(args, "Restarting"):
            rpc.call(home, "supervisor", "restart", python=sys.executable, version=__version__)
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
    """As much as the parts that answer can tell, with a notice of what does not."""
    found = stack.recorded_status(home)
    try:
        if "supervisor" not in stack.stopped(home):
            answer = stack.status(home)
            if answer is None:
                return {"running": False}
            found = answer
        if words := stack.name_stuck(home):
            raise PomeloError(words)
        found |= _ask_api(transport)
        stack.check(home)
    except PomeloError as error:
        found["notice"] = error.message
    return found


def _show_status(reply: Json) -> None:
    if not reply["running"]:
        return output.say("The stack is down. Any command starts it, or `pom up`.")
    if reply.get("api_url"):
        output.say(("API     ", "dim"), reply["api_url"], ("  (token: `pom token`)", "dim"))
    if reply.get("flower_url"):
        output.say(("Flower  ", "dim"), reply["flower_url"], ("  (user pom, password: `pom token`)", "dim"))
    if reply.get("redis_url"):
        output.say(("Redis   ", "dim"), reply["redis_url"], "\n")
    output.print_table(("PROCESS", "PID"), [(process["name"], process["pid"]) for process in reply["processes"]])
    output.say()
    return show_nodes(reply)


def show_nodes(reply: Json) -> None:
    def state(node: Json) -> tuple[str, str]:
        return ("down", "red") if not node["alive"] else ("draining", "yellow") if node["draining"] else ("up", "green")

    rows = [(n["name"], state(n), f"{n['sessions']}/{n['capacity']}", n["version"]) for n in reply["nodes"]]
    output.print_table(("NODE", "STATE", "SESSIONS", "VERSION"), rows)


def _token(args: argparse.Namespace) -> None:
    home = operator_home()
    stack.ensure_up(home)
    rpc.call(home, "supervisor", "fetch", stack.ANSWER_S, reference="")  # it also knows the callers that have detached
    output.show(args, {"schema": SCHEMA, "token": home.token}, lambda reply: print(reply["token"]))


def _logs(args: argparse.Namespace) -> None:
    folder = operator_home().logs
    paths = [path for path in sorted(folder.glob("*.log")) if args.process in (None, path.stem)]
    if not paths:
        raise Invalid(f"no log{f' of {args.process}' if args.process else ''} in {folder}")
    with ExitStack() as opened:
        files = {path.stem: opened.enter_context(path.open(errors="replace")) for path in paths}
        most: int | None = max(args.lines, 0)
        while most is not None or args.follow:
            for name, file in files.items():
                for line in deque(file, most):
                    print(f"{name}: " * (len(files) > 1) + output.plain(line.rstrip()), flush=True)
            most = None
            time.sleep(0.2 * args.follow)
