"""`pom fleet`: its arguments, and the call that each verb makes."""

import argparse
import json
import os
import sys
from typing import Any

from pomelo.cli import fleet_views as views
from pomelo.cli import output
from pomelo.cli.agent import limit_options
from pomelo.cli.output import Json
from pomelo.cli.parsing import Parser, RequestOptions, command, connect, duration, filled, text_file
from pomelo.client.fleet_calls import FleetCalls, source
from pomelo.core import money

EPILOG = """\
BATCH is a batch's id or a ticket's. Without it, a verb means the project's newest batch.

exit codes of `wait` and `--wait`:
  0 every ticket is done    1 one is not, or a push or a command of pom.yml failed    2 timed out
  3 with `--until settled`: tickets have not ended, and none can move without a person
"""
REVISE_EXAMPLE = 'pom fleet revise PROJ-12 "Keep the old name as an alias" --wait'
RETRY_ONLY = (
    "budget",
    "price",
    "trust",
    "login",
    "agent",
    "project",
    "environment",
    "disk",
    "network",
    "failed",
    "errands",
)
PUSH_HELP = "push each done ticket's branch to origin; in a batch that lands, push the branch that it lands on"
UNTIL = ("finished", "settled")
UNTIL_HELP = "settled: also return once nothing can move without a person (default: finished)"


def register(parser: Parser) -> None:
    parser.epilog = EPILOG
    verbs = parser.add_subparsers(metavar="VERB")

    def verb(name: str, run: Any, summary: str, example: str, required: bool = False) -> Parser:
        added = command(verbs, name, run, summary, f"pom fleet {name} {example}")
        added.add_argument("names", nargs="+" if required else "*", metavar="BATCH [TICKET]")
        return added

    example = 'pom fleet submit tickets.yml --check "make test" --allowed-tools Bash --trust --wait'
    _submit_options(command(verbs, "submit", _submit, "check a ticket file and run its tickets", example))
    status = verb("status", _status, "show a batch; on a terminal, until it ends", "3f2a9c1b7d10")
    status.add_argument("--once", action="store_true", help="print it once, also on a terminal")
    status.add_argument("--all", action="store_true", help=f"list more than {views.MOST_ROWS} tickets")
    status.set_defaults(until=None)
    report = verb(
        "report", _report, "say what landed, what failed and why, and what waits for you", "--html night.html"
    )
    report.add_argument("--html", type=filled, metavar="FILE", help="write it as one page that needs no server")
    report.add_argument("--all", action="store_true", help="list every ticket and every cause")
    wait = verb("wait", _wait, "block until every ticket has ended", "3f2a9c1b7d10 --timeout 8h")
    wait.add_argument("--timeout", type=duration, metavar="D", help="such as 90, 1.5m or 8h")
    wait.add_argument("--until", choices=UNTIL, help=UNTIL_HELP)
    verb("cancel", _cancel, "end tickets; their work so far is kept", "3f2a9c1b7d10 PROJ-12", required=True)
    retry = verb("retry", _retry, "run again what is blocked, failed, skipped or cancelled", "3f2a9c1b7d10 --wait")
    _batch_options(retry)
    retry.add_argument("--base", metavar="REV", help="start over from there (default: the present tip of each base)")
    retry.add_argument(
        "--only",
        choices=RETRY_ONLY,
        help="only the tickets that this has stopped; failed: only those; errands: the pushes and commands that failed",
    )
    _revise_options(command(verbs, "revise", _revise, "have a ticket's agent change its finished work", REVISE_EXAMPLE))
    land = verb("land", _land, "merge finished tickets into a branch that stays green", "--onto main --wait")
    land.add_argument("--onto", metavar="BRANCH", help="default: the one that the batch lands on already")
    land.add_argument("--check", metavar="COMMAND", help="default: fleet.land_check of pom.yml, else the tickets' own")
    _batch_options(land, pushes="the branch that they land on is origin's")
    verb("diff", _diff, "print what a ticket has changed", "PROJ-12")
    verb("show", _show, "print a ticket with its last check and review", "PROJ-12")
    ls = command(verbs, "ls", _ls, "list batches, newest first", "pom fleet ls --all-projects", ["list"])
    ls.add_argument("--all-projects", action="store_true")
    ls.add_argument("--limit", type=int, metavar="N", help="default: 20")
    ls.add_argument("--skip", type=int, metavar="N", help="leave out the N newest")


def _revise_options(parser: Parser) -> None:
    parser.add_argument("ticket", metavar="TICKET")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("text", nargs="?", metavar="TEXT", help="what to change")
    what.add_argument("--file", type=text_file, metavar="FILE", help="read that from a file; - is stdin")
    _batch_options(parser)


def _batch_options(parser: Parser, pushes: str = PUSH_HELP) -> None:
    add = parser.add_argument
    add("--wait", action="store_true", help="until every ticket has ended")
    add("--until", choices=UNTIL, help=f"implies --wait; {UNTIL_HELP}")
    add("--trust", action="store_true", help="answer yes if Claude asks whether you trust the project")
    add("--concurrency", metavar="N", help="tickets at once (default: what the nodes can hold)")
    add(
        "--budget",
        type=_budget,
        metavar="AMOUNT",
        help="for the whole batch: dollars, as '$50' or 50USD, or tokens, as 20M",
    )
    add("--push", action="store_true", help=pushes)


def _budget(text: str) -> str:
    """Refuse a word with no amount. A shell drops an unquoted $5, and the ticket file's name then takes its place."""
    if not text.strip()[:1].isdigit() and not money.names_a_currency(text):
        raise argparse.ArgumentTypeError(money.not_a_budget(text))
    return text


def _submit_options(parser: Parser) -> None:
    add = parser.add_argument
    add("file", nargs="?", help="YAML, JSON, JSON Lines or CSV; - or none is stdin")
    _batch_options(parser)
    add("--land", metavar="BRANCH", help="land each ticket on that branch as it finishes")
    add("--dry-run", action="store_true", help="check the file and list its tickets")
    add("--id-column", metavar="NAME", help="for a tracker's export: the column of the ids")
    add("--prompt-template", metavar="TEXT", help='builds each prompt from columns: "Fix {Summary}. {Description}"')
    _default_options(RequestOptions(parser.add_argument_group("defaults for the tickets' own fields")))


def _default_options(defaults: RequestOptions) -> None:
    """Add the options of `submit` that give a default for the ticket's field of the same name."""
    add = defaults.add_argument
    add("--workspace", metavar="BRANCH", help="default: pom/ID, one for each ticket")
    add("--base", metavar="REV", help="default: the project's HEAD")
    add("--priority", metavar="N", help="higher runs first")
    add("--check", metavar="COMMAND", help="must exit 0 in a fresh clone of the ticket's commit")
    add("--review", action="store_const", const=True, help="have a read-only session approve the diff")
    add("--allow-empty", action="store_const", const=True, help="a ticket that changes nothing can be done")
    add("--attempts", metavar="N", help="default: 3")
    add("--timeout", metavar="D", help="a ticket's running time (default: 4h)")
    add("--max-tokens", metavar="TOKENS", help="for one ticket, such as 500k")
    add("--max-cost", metavar="DOLLARS", help="for one ticket, such as 2.50")
    add("--role", help="default: claude")
    add("--system-prompt-file", dest="system_prompt", type=text_file, metavar="FILE")
    add("--extra-mcp-config", "--mcp-config", type=os.path.abspath, metavar="FILE", help="more MCP servers")
    limit_options(defaults)


def _row_limit(args: argparse.Namespace) -> int | None:
    """Return how many tickets to ask for: all for JSON, and otherwise as many as a table shows."""
    return None if args.json else views.MOST_ROWS


def _waits(args: argparse.Namespace) -> bool:
    return bool(args.wait or args.until)


def _settings(args: argparse.Namespace) -> Json:
    """Return the fields that `submit`, `retry`, `revise` and `land` share."""
    return {
        "limit": 0 if _waits(args) else _row_limit(args),
        "concurrency": args.concurrency,
        "budget": args.budget,
        "trust": args.trust,
        "push": args.push,
    }


def _selection(args: argparse.Namespace) -> Json:
    """Return the fields that name a batch and some of its tickets."""
    batch = args.names[0] if args.names else None
    return {"batch": batch, "tickets": args.names[1:]}


def _ticket_defaults(args: argparse.Namespace) -> Json:
    defaults = RequestOptions.values(args)
    defaults["workspace"] = args.workspace or args.in_workspace or None
    return {name: value for name, value in defaults.items() if value is not None}


def _submit(args: argparse.Namespace) -> int:
    if args.file is None and sys.stdin.isatty():
        Parser(prog="pom fleet submit").error("name a ticket file, or pipe one in")
    if args.dry_run:
        args.wait = False
        args.until = None
    calls = FleetCalls(connect(args))
    with output.spinner(args, "Submitting"):
        reply = calls.submit(
            **source(args.file or "-", os.getcwd()),
            **_settings(args),
            land=args.land,
            dry_run=args.dry_run,
            id_column=args.id_column,
            prompt_template=args.prompt_template,
            defaults=_ticket_defaults(args),
        )
    if _waits(args):
        return _wait_after(args, calls, reply, {"batch": reply["batch"]})
    _show_accepted(args, reply, dry_run=args.dry_run)
    return 0


def _retry(args: argparse.Namespace) -> int:
    calls = FleetCalls(connect(args))
    selection = _selection(args)
    reply = calls.retry(**selection, **_settings(args), only=args.only, base=args.base)
    return _show_or_wait(args, calls, reply, selection)


def _revise(args: argparse.Namespace) -> int:
    calls = FleetCalls(connect(args))
    text = args.file if args.text is None else args.text
    reply = calls.revise(args.ticket, text, **_settings(args))
    return _show_or_wait(args, calls, reply, {"batch": reply["batch"], "tickets": [args.ticket]})


def _land(args: argparse.Namespace) -> int:
    calls = FleetCalls(connect(args))
    selection = _selection(args)
    reply = calls.land(**selection, onto=args.onto, check=args.check, **_settings(args))
    return _show_or_wait(args, calls, reply, selection)


def _show_or_wait(args: argparse.Namespace, calls: FleetCalls, reply: Json, selection: Json) -> int:
    """Show the reply of a verb that has the selected tickets go on, or wait for them. Return the exit status."""
    if _waits(args):
        if not selection["batch"]:
            selection = {"batch": reply["batch"]}
        return _wait_after(args, calls, reply, selection)
    _show_accepted(args, reply, dry_run=False)
    return 0


def _wait_after(args: argparse.Namespace, calls: FleetCalls, reply: Json, selection: Json) -> int:
    """Report a verb's reply, wait for the selected tickets, and return the exit status."""
    reporter = views.ProgressReporter()
    reporter.report(reply)
    return _exit_status(views.follow(args, calls, selection, reporter=reporter))


def _show_accepted(args: argparse.Namespace, reply: Json, dry_run: bool) -> None:
    output.show(args, reply, views.status)
    if args.json:
        return
    if dry_run:
        output.say("Nothing was submitted.")
    else:
        output.say(f"`pom fleet wait {reply['batch']}` waits for it.")


def _status(args: argparse.Namespace) -> None:
    transport = connect(args)
    calls = FleetCalls(transport)
    if args.json and not transport.url:  # a large batch takes longer to parse than to fetch
        document = transport.post_unparsed("/v1/fleet/status", transport.body(_selection(args)))
        sys.stdout.buffer.write(document + b"\n")
    elif sys.stdout.isatty() and not (args.json or args.once or args.all):
        views.follow(args, calls, _selection(args))
    else:
        limit = None if args.all else _row_limit(args)
        reply = calls.call("status", **_selection(args), limit=limit)
        output.show(args, calls.receive(reply), views.status)


def _report(args: argparse.Namespace) -> None:
    from pomelo.cli.fleet_report import command as reporting

    reporting.run(args, FleetCalls(connect(args)), _selection(args))


def _wait(args: argparse.Namespace) -> int:
    transport = connect(args)
    with transport.within(args.timeout):
        reply = views.follow(args, FleetCalls(transport), _selection(args), timeout=args.timeout)
    return _exit_status(reply)


def _exit_status(reply: Json) -> int:
    """Return the exit status of a wait, as `EPILOG` describes it."""
    if not reply["finished"]:
        return 3 if reply.get("settled") else 2
    if reply["counts"]["done"] < reply["total"] or reply["errands"]:
        return 1
    return 0


def _cancel(args: argparse.Namespace) -> None:
    calls = FleetCalls(connect(args))
    with output.spinner(args, "Cancelling"):
        reply = calls.receive(calls.call("cancel", **_selection(args), limit=_row_limit(args)))
    output.show(args, reply, views.status)


def _diff(args: argparse.Namespace) -> None:
    reply = FleetCalls(connect(args)).call("diff", **_selection(args))
    if args.json:
        print(json.dumps(reply))
    elif sys.stdout.isatty():
        views.diff(reply["diff"])
    else:  # as it is, for `git apply`
        sys.stdout.buffer.write(reply["diff"].encode())


def _show(args: argparse.Namespace) -> None:
    reply = FleetCalls(connect(args)).call("show", **_selection(args))
    output.show(args, reply, views.detail)


def _ls(args: argparse.Namespace) -> None:
    reply = FleetCalls(connect(args)).call("ls", all_projects=args.all_projects, limit=args.limit, skip=args.skip)
    output.show(args, reply, views.batches)
