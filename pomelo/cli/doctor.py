"""`pom doctor`: what is missing or hangs, and the command that fixes it.

Without --nodes it starts nothing.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pomelo import __version__
from pomelo.agents import doctor
from pomelo.cli import output
from pomelo.cli.output import Json
from pomelo.cli.parsing import Parser, connect, project_folder, runs
from pomelo.cli.stack import operator_home, refuse_if_stuck
from pomelo.client.transport import Transport
from pomelo.core import deadlines, platform, processes, stack
from pomelo.core.errors import SCHEMA, PomeloError, TimedOut
from pomelo.core.settings import Home, without_password
from pomelo.sessions import health
from pomelo.store.connection import Store
from pomelo.vcs import git
from pomelo.workers import redis_checks
from pomelo.workspaces import config

NODES_S = 75  # the API gives each node a minute


def register(parser: Parser) -> None:
    runs(parser, _doctor)
    parser.add_argument("--nodes", action="store_true", help="ask every node to check itself")


def _doctor(args: argparse.Namespace) -> int:
    home = operator_home()
    transport = connect(args)
    if args.nodes and not transport.url and stack.stopped(home):  # it could not ask the others
        results = health.run({"stack": lambda: _stack(transport)})
    elif args.nodes:
        with transport.within(NODES_S):
            results = transport.post("/v1/node/doctor", {})["checks"]
    else:
        folder = Path(project_folder(args))
        checks = {**health.program_checks(), "redis": _redis, "project": lambda: _project(folder)}
        with ThreadPoolExecutor() as pool:  # both may wait for a hung Redis
            of_stack = pool.submit(health.run, {"stack": lambda: _stack(transport)})
            results = health.run(checks) + of_stack.result()
    ok = all(result["ok"] for result in results)
    output.show(args, {"schema": SCHEMA, "ok": ok, "checks": results}, _view)
    return 0 if ok else 1


def _view(reply: Json) -> None:
    for check in reply["checks"]:
        name = check["name"]
        if "node" in check:
            name = f"{check['node']}: {name}"
        label = ("ok    ", "green") if check["ok"] else ("FAIL  ", "red")
        output.say(label, f"{name:<8} {check['detail']}")


def _redis() -> str:
    home = operator_home()
    if not os.environ.get("POM_REDIS_URL"):
        return " ".join(doctor.output_of(redis_checks.redis_server(), "--version").split()[:3])
    redis_checks.check_redis(home)
    if Store(home.redis_url).forgets_in_a_crash():
        return f"{without_password(home.redis_url)}; a crash of it loses turns until you set `appendonly yes`"
    return without_password(home.redis_url)


def _project(folder: Path) -> str:
    if not git.toplevel(folder) and not any(map(config.find, (folder, *folder.parents))):
        return "none in this folder"
    return health.project(folder)


def _stack(transport: Transport) -> str:
    if transport.url:
        _probe(transport)
        return f"up at {transport.url}"
    home = operator_home()
    refuse_if_stuck(home)
    status = stack.status(home, deadlines.PROBE_S)
    if status is None:
        left = stack.recorded_processes(home)
        if left:
            raise PomeloError(f"no supervisor answers for its processes ({', '.join(left)}); run `pom up`")
        return "down; any command starts it"
    if status["version"] != __version__:
        raise PomeloError(f"it runs Pomelo {status['version']} and this is {__version__}; run `pom restart`")
    stack.check(home)
    _probe(transport)
    _check_agents(home)
    return f"up at {status['api_url']}"


def _check_agents(home: Home) -> None:
    """Raise if a signal has stopped one of this node's agents."""
    host = stack.recorded_processes(home).get("host")
    if host is None:
        return
    for pid in filter(platform.is_stopped, platform.children(host.pid)):
        workspace = processes.variable(pid, "POM_WORKSPACE")
        role = processes.variable(pid, "POM_AGENT_ROLE")
        if role:
            raise PomeloError(f"the agent of {workspace}/{role} is stopped by a signal; run `kill -CONT {pid}`")


def _probe(transport: Transport) -> None:
    try:
        with transport.within(deadlines.PROBE_S):
            problems = transport.post("/v1/node/probe", {})["problems"]
    except TimedOut:
        raise PomeloError(deadlines.name_silent("api")) from None
    finally:
        transport.close()
    if problems:
        raise PomeloError(". ".join(problem["detail"] for problem in problems))
