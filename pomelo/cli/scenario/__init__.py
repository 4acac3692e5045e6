"""`pom scenario`, which is also `pome`: its arguments. A verb's module loads when the verb runs."""

import argparse
import gc
import importlib
from typing import Any

from pomelo.cli.parsing import Parser, Run, command, duration, filled
from pomelo.core.errors import Invalid, NotFound

INVALID_EXIT = 2
_BATCH = "a batch's id, its folder or its report"


def register(parser: Parser) -> None:
    verbs = parser.add_subparsers(metavar="VERB")

    def verb(module: str, name: str, summary: str, example: str) -> Parser:
        return command(verbs, name, _lazy(module, name), summary, f"pom scenario {name} {example}".strip())

    run = verb("run", "run", "run scenarios and score them", "scenarios --agent './agent.py' --runs 5")
    _add_run_options(run)

    check = verb("files", "check", "validate scenarios and show how each line is decided", "scenarios")
    _add_paths(check)
    criteria = verb("files", "criteria", "list the sentences that [D] lines can use", "github")
    criteria.add_argument("twins", nargs="*", metavar="TWIN", help="default: all")
    init = verb("files", "init", "write a first scenario and its agent", "")
    init.add_argument("folder", nargs="?", help="default: scenarios")

    ls = verb("batches", "ls", "list batches, newest first", "")
    ls.add_argument("-n", "--count", type=int, default=20, metavar="N")
    show = verb("batches", "show", "show a batch's results", "latest --junit junit.xml")
    show.add_argument("batch", nargs="?", help=f"{_BATCH} (default: latest)")
    _add_gates(show)
    compare = verb("batches", "compare", "name what changed between two batches", "baseline.json latest")
    compare.add_argument("before", help=_BATCH)
    compare.add_argument("after", help=_BATCH)
    rescore = verb("batches", "rescore", "score a batch's artifacts with today's criteria", "latest")
    rescore.add_argument("batch", nargs="?", help=f"{_BATCH} (default: latest)")
    _add_gates(rescore)
    cancel = verb("batches", "cancel", "stop a batch; `run --resume` goes on with it", "latest")
    cancel.add_argument("batch", help="a batch's id, or latest")


def _add_paths(parser: Parser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="files or folders (default: the project's `tasks`)")
    parser.add_argument(
        "--tag",
        dest="tags",
        metavar="TAG",
        action="append",
        default=[],
        help="only scenarios with this tag; repeat for any of",
    )


def _add_run_options(run: Parser) -> None:
    _add_paths(run)
    add = run.add_argument
    add("--agent", metavar="COMMAND", help="the agent under test, or `claude` (default: the project's `command`)")
    add("--model", help="for --agent claude")
    add("--runs", "-n", type=int, metavar="N", help="of each scenario (default: its own `runs`)")
    add("--timeout", type=duration, metavar="TIME", help="of each run (default: its scenario's)")
    add("--concurrency", "-j", type=int, metavar="N", help="runs at once on each node (default: 4 to 8)")
    add("--env", action="append", default=[], metavar="NAME[=VALUE]", help="give the agent this variable")
    add("--out", type=filled, metavar="DIR", help="where artifacts go (default: runs)")
    add("--nodes", action="store_true", help="spread the runs over the nodes that have the project")
    add("--detach", action="store_true", help="print the batch's id and leave it running")
    add(
        "--resume",
        nargs="?",
        const="latest",
        type=filled,
        metavar="BATCH",
        help="follow or finish a batch (default: latest)",
    )
    add("--ephemeral", action="store_true", help="use a private stack that is gone on exit")
    _add_gates(run)


def _add_gates(parser: Parser) -> None:
    add = parser.add_argument
    add("--junit", type=filled, metavar="FILE", help="write the results as JUnit XML")
    add("--html", type=filled, metavar="FILE", help="write the results as one page that needs no server")
    add("--min-pass-rate", type=_rate, metavar="RATE", help="pass at this share of runs: 0.9 or 90%%")
    add(
        "--baseline",
        type=filled,
        metavar="FILE",
        help="pass unless results dropped from this report by more than noise",
    )


def _rate(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise Invalid(f"--min-pass-rate takes a share such as 0.9 or 90%, not {text!r}")
    if number > 1 or text.endswith("%"):
        return round(number / 100, 12)
    return number


def _lazy(module: str, name: str) -> Run:
    """Return a command that imports one of this package's modules and calls its function `name`."""

    def run(args: argparse.Namespace) -> Any:
        # Collecting garbage among the modules' objects, as they load and again at exit,
        # would be a large part of a short command.
        gc.disable()
        loaded = importlib.import_module(f"{__name__}.{module}")
        gc.freeze()
        gc.enable()
        try:
            return getattr(loaded, name)(args)
        except NotFound as error:
            raise Invalid(error.message, error.code) from None

    return run
