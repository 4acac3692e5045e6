"""`pom node`: this machine as a node that takes other people's work, and the nodes of its cluster."""

import argparse
import os
import sys
import time

from pomelo.cli import output
from pomelo.cli.output import Json
from pomelo.cli.parsing import Parser, command, connect
from pomelo.cli.stack import operator_home, show_nodes
from pomelo.core.settings import SUPERVISOR

EPILOG = """\
Without a verb it runs the node in the foreground, until Ctrl-C or SIGTERM.

example:
  POM_REDIS_URL=rediss://:PASSWORD@redis.example.com pom node --name build-1 --project git@example.com:acme/app.git
"""


def register(parser: Parser) -> None:
    parser.epilog = EPILOG
    parser.add_argument("--name", help="default: the machine's name")
    parser.add_argument("--project", action="append", metavar="PATH|URL", help="a project whose work it takes")
    parser.add_argument("--flower", action="store_true", help="also run Flower; one for a cluster is enough")
    parser.set_defaults(run=_run)
    verbs = parser.add_subparsers(metavar="VERB")
    command(verbs, "ls", _ls, "list the nodes", "pom node ls --json")
    drain = command(verbs, "drain", _drain, "give a node no new work", "pom node drain build-1 --wait")
    drain.add_argument("node", nargs="?", help="default: this one")
    drain.add_argument("--wait", action="store_true", help="until it has no session left")
    drain.add_argument("--undo", action="store_true", help="give it work again")
    forget = command(verbs, "forget", _forget, "remove a node that is gone for good", "pom node forget build-1")
    forget.add_argument("node")


def _run(args: argparse.Namespace) -> None:
    from pomelo.workspaces import node_projects

    home = operator_home()
    home.create()
    sources = args.project or os.environ.get("POM_PROJECTS", "").split()
    roots = [str(node_projects.prepare(home, source)) for source in sources]
    env = dict(os.environ)
    if args.name:
        env["POM_NODE"] = args.name
    if not args.flower and env.get("POM_REDIS_URL"):
        env["POM_FLOWER_PORT"] = "off"
    os.execve(sys.executable, home.command(SUPERVISOR, "--offered", *roots), env)


def _ls(args: argparse.Namespace) -> None:
    output.show(args, connect(args).post("/v1/node/ls", {}), show_nodes)


def _drain(args: argparse.Namespace) -> None:
    transport = connect(args)
    name = args.node or transport.post("/v1/status", {})["node"]
    reply: Json = transport.post("/v1/node/drain", {"name": name, "undo": args.undo})
    with output.spinner(args, f"Draining {name}"):
        while args.wait and _has_sessions(reply["nodes"], name):
            time.sleep(1)
            reply = transport.post("/v1/node/ls", {})
    output.show(args, reply, show_nodes)


def _has_sessions(nodes: list[Json], name: str) -> bool:
    return any(node["name"] == name and node["alive"] and node["sessions"] for node in nodes)


def _forget(args: argparse.Namespace) -> None:
    output.show(args, connect(args).post("/v1/node/forget", {"name": args.node}), show_nodes)
