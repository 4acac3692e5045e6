"""`pom agent`: its arguments, and the call that each verb makes."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any

from pomelo.cli import agent_views as views
from pomelo.cli import output
from pomelo.cli.output import Json
from pomelo.cli.parsing import Parser, RequestOptions, Run, command, connect, duration, json_object, text_file
from pomelo.core.errors import Invalid

EPILOG = """\
A handle is WORKSPACE/ROLE; inside a workspace's folder the role is enough.

exit codes:
  0 done        1 error         2 timed out   3 asks for a permission   4 died
  5 the prompt started no turn  6 refused by a guard rail               7 the folder needs trust
"""
WAIT_EXITS = {"timeout": 2, "awaiting_input": 3, "died": 4}


def register(parser: Parser) -> None:
    parser.epilog = EPILOG
    verbs = parser.add_subparsers(metavar="VERB")

    def verb(name: str, run: Run, summary: str, example: str, aliases: Sequence[str] = ()) -> Parser:
        return command(verbs, name, run, summary, f"pom agent {name} {example}", aliases)

    ls = verb("ls", _ls, "list a workspace's sessions", "feat-login")
    _add_workspace(ls)
    ls.add_argument("--all-workspaces", action="store_true", help="those of the whole project")

    example = "feat-login --fresh --role reviewer --tools Read,Grep,Glob --trust"
    start = verb("start", _start, "start or resume a session", example)
    _add_start_options(start)

    send = verb("send", _send, "submit exactly one turn", 'feat-login/claude "Add tests" --queue')
    _add_send_options(send)
    send.add_argument("--detach", action="store_true", help="with --queue: return once it is queued")

    wait = verb("wait", _wait, "block until a turn ends", "feat-login/claude --turn 3 --timeout 10m")
    wait.add_argument("handle")
    wait.add_argument("--until", default="turn-end", metavar="WHAT", help="turn-end (default), idle or awaiting_input")
    wait.add_argument("--turn", type=int, metavar="N", help="default: the last one sent")
    _add_timeout(wait)

    ask = verb("ask", _ask, "send, wait and read in one", 'feat-login/reviewer "Review the diff" --json')
    _add_send_options(ask)
    _add_full(ask)

    read = verb("read", _read, "show what the agent did in a turn", "feat-login/claude --since 1")
    read.add_argument("handle")
    _add_full(read)
    read.add_argument("--turn", type=int, metavar="N", help="default: the last")
    read.add_argument("--since", type=int, metavar="N", help="turn N and all after it")
    read.add_argument("--live", action="store_true", help="add the state, and the text shown so far")
    read.add_argument("--session-id", metavar="ID", help="an earlier conversation of this role")

    watch = verb("watch", _watch, "stream the workspace's events as NDJSON", "feat-login --from-start")
    _add_watch_options(watch)

    interrupt = verb("interrupt", _interrupt, "cancel the running turn", "feat-login/claude")
    interrupt.add_argument("handle")
    _add_lease_options(interrupt)

    approve = verb("approve", _answer, "allow a pending call", "feat-login/claude 3f2a9c1b7d10", ["allow"])
    _add_answer_options(approve, deny=False)

    deny = verb("deny", _answer, "refuse a pending call", 'feat-login/claude --reason "use staging"')
    _add_answer_options(deny, deny=True)

    takeover = verb("takeover", _takeover, "hand a session to a person", "feat-login/claude")
    takeover.add_argument("target", nargs="?", metavar="HANDLE", help="or, with --session-id, a workspace")
    takeover.add_argument("--session-id", metavar="ID")
    takeover.add_argument("--settings", type=json_object, metavar="FILE", help="more Claude settings, when it reopens")
    takeover.add_argument("--mcp-config", type=json_object, metavar="FILE", help="more MCP servers, when it reopens")

    release = verb("release", _release, "hand a session back to its last driver", "feat-login/claude")
    release.add_argument("handle")

    attach = verb("attach", _attach, "open the live terminal; Ctrl-] detaches", "feat-login/claude --take")
    attach.add_argument("handle")
    attach.add_argument("--take", action="store_true", help="take it over, so that your keys count")

    stop = verb("stop", _stop, "end the session and all that it started", "feat-login/reviewer")
    stop.add_argument("handle")


def limit_options(options: RequestOptions) -> None:
    """Add an option for each field of `requests.Limits`."""
    add = options.add_argument
    add("--tools", metavar="LIST", help="the only built-in tools that it has")
    add("--allowed-tools", action="append", metavar="LIST", help="tools that need no approval")
    add("--disallowed-tools", action="append", metavar="LIST", help="tools that it may not use")
    add("--permission-mode", metavar="MODE", help="manual, acceptEdits, plan, dontAsk, auto or bypassPermissions")
    add("--model", metavar="NAME")
    add("--on-ask", choices=["wait", "deny"], help="what happens to a call that needs an approval")


def _add_workspace(parser: Parser) -> None:
    parser.add_argument("workspace", nargs="?", help="default: the one that this folder is in")


def _add_start_options(parser: Parser) -> None:
    _add_workspace(parser)
    options = RequestOptions(parser)
    add = options.add_argument
    add("--role", help="default: claude, the main agent")
    add("--fresh", action="store_true", help="open the role on a new conversation")
    add("--side", choices=["ask", "review", "fix"], help="fork the main conversation as ask-1, review-1, ...")
    add("--agent", choices=["claude", "codex", "gemini"], help="host another CLI, for a person to attach to")
    add("--trust", action="store_true", help="answer yes if Claude asks whether you trust the folder")
    add("--prompt", metavar="TEXT", help="its first turn")
    parser.add_argument("--prompt-file", type=text_file, metavar="FILE")
    add("--system-prompt-file", dest="system_prompt", type=text_file, metavar="FILE", help="added to Pomelo's own")
    limit_options(options)
    add("--extra-mcp-config", "--mcp-config", type=json_object, metavar="FILE", help="more MCP servers")
    add("--drop-policy", action="store_true", help="resume without a policy or rules that the project has dropped")


def _add_lease_options(parser: Parser) -> None:
    parser.add_argument("--take", action="store_true", help="take the session over first")
    parser.add_argument("--as-person", action="store_true", help="act as the person who drives it")


def _add_timeout(parser: Parser) -> None:
    parser.add_argument("--timeout", type=duration, metavar="D", help="such as 90, 500ms, 1.5m or 1h30m")


def _add_full(parser: Parser) -> None:
    parser.add_argument("--full", action="store_true", help="do not shorten tool results")


def _add_send_options(parser: Parser) -> None:
    parser.add_argument("handle")
    parser.add_argument("text", nargs="?", help="put -- before text that starts with a dash")
    parser.add_argument("--file", type=text_file, help="read the text from a file; - is stdin")
    parser.add_argument("--queue", action="store_true", help="if it is busy, deliver the turn when it is idle")
    parser.add_argument("--key", metavar="K", help="the same key again returns the same turn and types nothing")
    parser.add_argument("--command", dest="slash", nargs="?", const="", metavar="/NAME", help="run a slash command")
    _add_lease_options(parser)
    _add_timeout(parser)


def _add_watch_options(parser: Parser) -> None:
    _add_workspace(parser)
    parser.add_argument("--from-start", action="store_true", help="replay the earlier events first")
    parser.add_argument("--role", help="only this session's")
    parser.add_argument("--until", metavar="turn-end", help="with --role: end when its turn does")
    parser.add_argument("--live", action="store_true", help="add the agents' text as it is shown")
    _add_timeout(parser)


def _add_answer_options(parser: Parser, deny: bool) -> None:
    parser.add_argument("handle")
    parser.add_argument("request", nargs="?", help="default: the one that waits now")
    parser.add_argument("--id", help=argparse.SUPPRESS)
    always_help = argparse.SUPPRESS if deny else "this exact call, for good"
    parser.add_argument("--always", action="store_true", help=always_help)
    parser.add_argument("--reason", metavar="TEXT", help="what the agent is told")
    parser.add_argument("--as-person", action="store_true", help="act as the person who drives it")
    if not deny:
        parser.add_argument("--answer", dest="answers", action="append", metavar="TEXT", help="once for each question")
    parser.set_defaults(deny=deny)


def _call(
    args: argparse.Namespace, verb: str, names: str, view: Callable[[Json], None], doing: str = "", **fields: Any
) -> Json:
    """Call a verb, show its reply with `view`, and return the reply.

    The request has `fields` and the arguments in `names`. `doing` is the spinner's text.
    """
    fields |= {name: getattr(args, name, None) for name in names.split()}
    transport = connect(args)
    with output.spinner(args, doing):
        reply = transport.call(f"/v1/agent/{verb}", fields, private=verb in ("start", "takeover"))
    output.show(args, reply, view)
    return reply


def _ls(args: argparse.Namespace) -> None:
    if args.workspace and args.all_workspaces:
        raise Invalid(f"--all-workspaces lists the whole project; leave out {args.workspace}")
    _call(args, "ls", "workspace all_workspaces", views.sessions)


def _start(args: argparse.Namespace) -> None:
    fields = RequestOptions.values(args)
    if args.prompt_file is not None:
        if args.prompt is not None:
            raise Invalid("give the first prompt once: with --prompt or with --prompt-file")
        fields["prompt"] = args.prompt_file
    _call(args, "start", "workspace", views.started, "Starting", **fields)


def _prompt(args: argparse.Namespace) -> Json:
    given = [text for text in (args.text, args.file, args.slash or None) if text is not None]
    if len(given) != 1:
        raise Invalid("give the text once: as an argument, with --file, or with --command")
    return {"text": given[0], "command": args.slash is not None}


def _send(args: argparse.Namespace) -> None:
    _call(args, "send", "handle queue detach key take as_person timeout", views.sent, "Sending", **_prompt(args))


def _wait(args: argparse.Namespace) -> int:
    waited = _call(args, "wait", "handle until turn timeout", views.waited, f"Waiting for {args.handle}")
    return _exit_status(waited, args.until)


def _ask(args: argparse.Namespace) -> int:
    names = "handle queue key take as_person timeout full"
    reply = _call(args, "ask", names, views.asked, f"Asking {args.handle}", **_prompt(args))
    return _exit_status(reply["wait"])


def _exit_status(waited: Json, until: str = "turn-end") -> int:
    reached = waited["reached"]
    if reached == "awaiting_input" and until == "awaiting_input":
        return 0
    if reached in WAIT_EXITS:
        return WAIT_EXITS[reached]
    if waited.get("stop_reason") == "error":
        return 1
    return 0


def _read(args: argparse.Namespace) -> None:
    _call(args, "read", "handle turn since full live session_id", views.turns)


def _watch(args: argparse.Namespace) -> None:
    fields = {name: getattr(args, name) for name in ("workspace", "from_start", "role", "until", "live", "timeout")}
    for line in connect(args).events(fields):
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()


def _interrupt(args: argparse.Namespace) -> None:
    _call(args, "interrupt", "handle take as_person", views.interrupted)


def _answer(args: argparse.Namespace) -> None:
    if args.request and args.id and args.request != args.id:
        raise Invalid(f"the command names two requests, {args.request} and {args.id}")
    names = "handle deny always reason answers as_person"
    _call(args, "answer", names, views.answered, request=args.request or args.id)


def _takeover(args: argparse.Namespace) -> None:
    field = "workspace" if args.session_id else "handle"
    target = {field: args.target}
    _call(args, "takeover", "session_id settings mcp_config", views.leased, "Taking over", **target)


def _release(args: argparse.Namespace) -> None:
    _call(args, "release", "handle", views.leased)


def _stop(args: argparse.Namespace) -> None:
    _call(args, "stop", "handle", lambda reply: output.say(f"Stopped {reply['stopped']}."))


def _attach(args: argparse.Namespace) -> None:
    from pomelo.cli import attach

    attach.run(connect(args), args.handle, args.take)
