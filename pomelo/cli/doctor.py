"""`pom doctor`: what is missing, and the command that mends it. Without --nodes it starts nothing."""

import argparse
import os
from pathlib import Path

from pomelo import __version__
from pomelo.cli import output
from pomelo.cli.output import Json
from pomelo.cli.parsing import Parser, connect, project_folder, runs
from pomelo.cli.stack import operator_home
from pomelo.core import stack
from pomelo.core.errors import SCHEMA, PomeloError
from pomelo.core.settings import without_password
from pomelo.sessions import health
from pomelo.store.connection import Store
from pomelo.workers import children
from pomelo.workspaces import config, git


def register(parser: Parser) -> None:
    runs(parser, _doctor).add_argument("--nodes", action="store_true", help="ask every node to check itself")


def _doctor(args: argparse.Namespace) -> int:
    operator_home()
    if args.nodes:
        results = connect(args).post("/v1/node/doctor", {})["checks"]
    else:
        folder = Path(project_folder(args))
        results = health.run({**health.TOOLS, "redis": _redis, "project": lambda: _project(folder), "stack": _stack})
    ok = all(result["ok"] for result in results)
    output.show(args, {"schema": SCHEMA, "ok": ok, "checks": results}, _view)
    return int(not ok)


def _view(reply: Json) -> None:
    for check in reply["checks"]:
        name = f"{check['node']}: {check['name']}" if "node" in check else check["name"]
        output.say(("ok    ", "green") if check["ok"] else ("FAIL  ", "red"), f"{name:<8} {check['detail']}")


def _redis() -> str:
    home = operator_home()
    if os.environ.get("POM_REDIS_URL"):
        children.check_redis(home)
        risk = "; a crash of it loses turns until you set `appendonly yes` in its configuration"
        return without_password(home.redis_url) + risk * Store(home.redis_url).forgets_in_a_crash()
    return " ".join(health.output_of(children.redis_server(), "--version").split()[:3])


def _project(folder: Path) -> str:
    if not git.toplevel(folder) and not any(map(config.find, (folder, *folder.parents))):
        return "none in this folder"
    return health.project(folder)


def _stack() -> str:
    status = stack.status(home := operator_home())
    if status is None:
        return "down; any command starts it"
    if status["version"] != __version__:
        raise PomeloError(f"it runs Pomelo {status['version']} and this is {__version__}; run `pom restart`")
    stack.check(home)
    return f"up at {status['api_url']}"
