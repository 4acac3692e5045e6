"""`pom node`: this machine as a node that takes other people's work."""

import argparse
import os
import sys

from pomelo.cli.parsing import Parser
from pomelo.cli.stack import operator_home
from pomelo.core.settings import SUPERVISOR


def register(parser: Parser) -> None:
    parser.epilog = "example:\n  POM_REDIS_URL=rediss://:secret@redis.internal pom node --name build-1 --project ~/app"
    parser.add_argument("--name", help="default: the machine's name")
    parser.add_argument("--project", action="append", default=[], metavar="PATH", help="a project whose work it takes")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from pomelo.workspaces import projects

    roots = [str(projects.find(path).root) for path in args.project]
    env = {**os.environ, "POM_NODE": args.name} if args.name else os.environ
    os.execve(sys.executable, operator_home().command(SUPERVISOR, "--offered", *roots), env)
