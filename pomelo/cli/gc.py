"""`pom gc`: its arguments, its call, and how it shows what was deleted."""

import argparse

from pomelo.cli import output
from pomelo.cli.output import Json
from pomelo.cli.parsing import Parser, connect, duration, runs

EPILOG = """\
It deletes, in every project of the stack: batches that have ended, with their tickets; the sessions and turns of
workspaces that have no worktree; and scenario batches. Branches and scenario artifacts stay.

example:
  pom gc --older-than 30d --dry-run
"""


def register(parser: Parser) -> None:
    parser.epilog = EPILOG
    parser.add_argument("--older-than", type=duration, required=True, metavar="D", help="such as 12h or 30d")
    parser.add_argument("--dry-run", action="store_true", help="only count")
    runs(parser, _run)


def _run(args: argparse.Namespace) -> None:
    def view(reply: Json) -> None:
        counts = [f"{name.replace('_', ' ')}: {count:,}" for name, count in reply.items() if name != "schema"]
        verb = "Would delete " if args.dry_run else "Deleted "
        output.say(verb, ", ".join(counts))

    with output.spinner(args, "Collecting"):
        reply = connect(args).post("/v1/gc", {"older_than": args.older_than, "dry_run": args.dry_run})
    output.show(args, reply, view)
