"""`pom`: picks the command's module, and renders errors."""

import argparse
import importlib
import io
import json
import os
import sys
from itertools import pairwise
from typing import NoReturn

from pomelo import __version__
from pomelo.cli.parsing import Parser, filled
from pomelo.core.errors import Invalid, PomeloError

# command -> (module, function that fills in its parser, summary)
COMMANDS = {
    "agent": ("agent", "register", "start, drive and watch agent sessions"),
    "ws": ("workspace", "register", "create, list and delete workspaces"),
    "fleet": ("fleet", "register", "run a batch of tickets unattended"),
    "scenario": ("scenario", "register", "run and score scenarios"),
    "twin": ("twin", "register", "serve a twin of a service"),
    "policy": ("policy", "register", "try the project's tool policy"),
    "app": ("app", "register", "open the web app"),
    "up": ("stack", "up", "start the local stack"),
    "down": ("stack", "down", "stop it, with its agents; all data stays"),
    "restart": ("stack", "restart", "renew all but the host, so agents live on"),
    "status": ("stack", "status", "show its addresses, processes and nodes"),
    "logs": ("stack", "logs", "show its logs"),
    "token": ("stack", "token", "print the secret of its API and Flower"),
    "doctor": ("doctor", "register", "name what is missing, and the mend"),
    "node": ("node", "register", "run this machine as a node of a cluster"),
    "gc": ("gc", "register", "delete old turns and batches"),
    "demo": ("stack", "demo", "watch a coder and a reviewer, with no tokens spent"),
}
EXAMPLES = """\
examples:
  pom agent start feat-login --fresh --role reviewer --tools Read,Grep,Glob --trust
  pom agent ask feat-login/reviewer "Review the diff on this branch" --json
"""


def main(argv: list[str] | None = None) -> NoReturn:
    """Run the command that `argv` names, and exit with its status."""
    words = sys.argv[1:] if argv is None else argv
    module = None
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # a user's text may have letters that the locale lacks
    try:
        top = _top_parser()
        after_command = _command_position(words) + 1
        args = top.parse_args(words[:after_command])
        name = "ws" if args.command == "workspace" else args.command
        module_name, register, summary = COMMANDS[name]
        module = importlib.import_module(f"pomelo.cli.{module_name}")
        parser = Parser(prog=f"pom {name}", description=summary.capitalize() + ".")
        getattr(module, register)(parser)
        _parse_command(parser, words[after_command:], args)
        status = args.run(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except (PomeloError, OSError) as caught:
        error = caught if isinstance(caught, PomeloError) else PomeloError(str(caught))
        _report(error, words)
        status = error.exit_status
        if isinstance(error, Invalid):
            status = getattr(module, "INVALID_EXIT", 1)
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)


def pome() -> NoReturn:
    main(["scenario", *sys.argv[1:]])


def _parse_command(parser: Parser, words: list[str], args: argparse.Namespace) -> None:
    """Add the command's own arguments to `args`, which has the options that came before it."""
    formats = {args.output}
    parser.parse_args(words, args)
    formats.add(args.output)
    if args.json_first or getattr(args, "json", False):
        formats.add("json")
    if {"json", "table"} <= formats:
        parser.error("both JSON and a table were asked for")
    args.json = "json" in formats
    _refuse_unused_workspace(args)
    if not hasattr(args, "run"):
        parser.error("name a command")


def _refuse_unused_workspace(args: argparse.Namespace) -> None:
    if not args.in_workspace:
        return
    if args.command == "scenario":
        raise Invalid("scenarios run in the current folder, not in a workspace; leave out -w")
    own = getattr(args, "workspace", None)
    if own and own != args.in_workspace:
        raise Invalid(f"two workspaces were named, {args.in_workspace} and {own}; give one")


def _command_position(words: list[str]) -> int:
    """Return the position of the first word that is neither an option nor an option's value."""
    takes_value = ("-w", "--workspace", "-c", "--config", "-o", "--output")
    for position, word in enumerate(words):
        is_value = position > 0 and words[position - 1] in takes_value
        if not word.startswith("-") and not is_value:
            return position
    return len(words)


def _top_parser() -> Parser:
    listing = "\n".join(f"  {name:<10}{summary}" for name, (_, _, summary) in COMMANDS.items())
    top = Parser(prog="pom", description="A job queue for coding agents.", epilog=f"commands:\n{listing}\n\n{EXAMPLES}")
    top.add_argument("command", choices=[*COMMANDS, "workspace"], metavar="COMMAND", help="see below")
    top.add_argument(
        "-w", "--workspace", dest="in_workspace", type=filled, metavar="WS", help="the workspace to work in"
    )
    top.add_argument("-c", "--config", dest="project_file", type=filled, metavar="FILE", help="the project's pom.yml")
    top.add_argument("-o", "--output", choices=["table", "json"], help="json is the same as --json")
    top.add_argument("--json", dest="json_first", action="store_true", help="print JSON")
    top.add_argument("--version", action="version", version=f"pom {__version__}")
    return top


def _wants_json(words: list[str]) -> bool:
    """Tell from the bare words whether JSON was asked for, since they may have failed to parse."""
    if "--" in words:
        words = words[: words.index("--")]
    if any(word in ("--json", "--output=json", "-ojson") for word in words):
        return True
    return any(pair in (("-o", "json"), ("--output", "json")) for pair in pairwise(words))


def _report(error: PomeloError, words: list[str]) -> None:
    if _wants_json(words):
        print(json.dumps(error.to_wire()), file=sys.stderr)
        return
    from pomelo.cli.output import plain

    print(f"error: {' '.join(plain(error.message).splitlines())}", file=sys.stderr)
    output = error.details.get("output")
    if output:
        print(plain(output).rstrip(), file=sys.stderr)
