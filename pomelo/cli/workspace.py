"""`pom ws`: creating, listing and deleting workspaces."""

import argparse

from pomelo.cli import output
from pomelo.cli.output import Json
from pomelo.cli.parsing import Parser, command, connect


def register(parser: Parser) -> None:
    verbs = parser.add_subparsers(metavar="VERB")
    create = command(
        verbs, "create", _create, "check a branch out in a worktree, and set it up", "pom ws create feat/login"
    )
    create.add_argument("name", help="the branch; it is created if it does not exist")
    create.add_argument("--base", metavar="REV", help="where a new branch starts (default: the project's HEAD)")
    command(verbs, "ls", _ls, "list the project's workspaces", "pom ws ls --json", ["list"])
    delete = command(verbs, "delete", _delete, "stop its sessions and remove its worktree", "pom ws delete feat/login")
    delete.add_argument("name", help="its branch and its turns are kept")
    delete.add_argument("--force", action="store_true", help="even if that loses uncommitted work or cancels a ticket")


def _create(args: argparse.Namespace) -> None:
    with output.spinner(args, f"Creating {args.name}"):
        reply = connect(args).call("/v1/ws/create", {"name": args.name, "base": args.base}, private=True)
    output.show(args, reply, lambda created: output.say(created["workspace"]["path"]))


def _ls(args: argparse.Namespace) -> None:
    def view(reply: Json) -> None:
        if reply["workspaces"]:
            rows = [(found["name"], found["node"], found["path"]) for found in reply["workspaces"]]
            output.print_table(("NAME", "NODE", "PATH"), rows)
        else:
            output.say("No workspaces. `pom ws create BRANCH` makes one.")

    output.show(args, connect(args).call("/v1/ws/ls", {}), view)


def _delete(args: argparse.Namespace) -> None:
    with output.spinner(args, f"Deleting {args.name}"):
        reply = connect(args).call("/v1/ws/delete", {"name": args.name, "force": args.force}, private=True)
    output.show(args, reply, lambda _: output.say(f"Deleted {args.name}; its branch and its turns are kept."))
