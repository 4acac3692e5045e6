"""`pom doctor`: what is missing, and the command that mends it. It starts nothing."""

import argparse
import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from pomelo import __version__
from pomelo.agents.claude import binary
from pomelo.cli import output
from pomelo.cli.output import Json
from pomelo.cli.parsing import Parser, project_folder, runs
from pomelo.cli.stack import operator_home
from pomelo.core import stack
from pomelo.core.errors import SCHEMA, PomeloError
from pomelo.core.settings import without_password
from pomelo.workers import children
from pomelo.workspaces import config, git, projects


def register(parser: Parser) -> None:
    runs(parser, _doctor)


def _doctor(args: argparse.Namespace) -> int:
    operator_home()
    checks: dict[str, Callable[[], str]] = {
        "git": _git,
        "redis": _redis,
        "claude": _claude,
        "login": _login,
        "project": lambda: _project(Path(project_folder(args))),
        "stack": _stack,
    }
    results = [_check(name, look) for name, look in checks.items()]
    ok = all(result["ok"] for result in results)
    output.show(args, {"schema": SCHEMA, "ok": ok, "checks": results}, _view)
    return int(not ok)


def _check(name: str, look: Callable[[], str]) -> Json:
    try:
        return {"name": name, "ok": True, "detail": look()}
    except (PomeloError, OSError, subprocess.SubprocessError) as error:
        return {"name": name, "ok": False, "detail": str(error)}


def _view(reply: Json) -> None:
    for check in reply["checks"]:
        output.say(("ok    ", "green") if check["ok"] else ("FAIL  ", "red"), f"{check['name']:<9}{check['detail']}")


def _ask(*command: str) -> str:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30).stdout.strip()


def _git() -> str:
    if not shutil.which("git"):
        raise PomeloError("git was not found; install it with `sudo apt-get install git` or `brew install git`")
    return _ask("git", "--version")


def _redis() -> str:
    home = operator_home()
    if os.environ.get("POM_REDIS_URL"):
        children.check_redis(home)
        return without_password(home.redis_url)
    return " ".join(_ask(children.redis_server(), "--version").split()[:3])


def _claude() -> str:
    program = binary.find(os.environ)
    version = _ask(program, "--version")
    if not binary.fails_closed(version):
        raise PomeloError(
            f"{version or program} cannot enforce a policy, as {binary.FAILS_CLOSED_SINCE} can; run `claude update`"
        )
    return f"{version} at {program}"


def _login() -> str:
    try:
        status = json.loads(_ask(binary.find(os.environ), "auth", "status"))
    except (ValueError, PomeloError):
        raise PomeloError("unknown until Claude Code works") from None
    if not status.get("loggedIn"):
        raise PomeloError("Claude Code is not logged in; run `claude auth login`")
    return f"by {status.get('authMethod')}"


def _project(folder: Path) -> str:
    if not git.toplevel(folder) and not any(map(config.find, (folder, *folder.parents))):
        return "none in this folder"
    project = projects.find(folder)
    policy = project.config.agents.policy
    if policy and (program := policy.split()[0]).startswith(("./", "/")) and not shutil.which(project.root / program):
        raise PomeloError(f"the policy {program} cannot run, so every call is denied; create it and `chmod +x` it")
    return f"{project.id} in {project.root}, with {'a' if policy else 'no'} policy"


def _stack() -> str:
    status = stack.status(operator_home())
    if status is None:
        return "down; any command starts it"
    if status["version"] != __version__:
        raise PomeloError(f"it runs Pomelo {status['version']} and this is {__version__}; run `pom restart`")
    if missing := status["missing"]:
        raise PomeloError(f"the {missing[0]} keeps dying; see `pom logs {missing[0]}`")
    return f"up at {status['api_url']}"
