"""`pom policy test`: the project's policy on a made-up call, run as a session would run it."""

import argparse
import os
from pathlib import Path

from pomelo.cli import output
from pomelo.cli.output import Json
from pomelo.cli.parsing import Parser, command, json_object, project_folder
from pomelo.core.errors import SCHEMA, Invalid
from pomelo.core.names import MAIN_ROLE

EXITS = {"allow": 0, "ask": 3, "deny": 6}
EXAMPLE = """pom policy test Bash '{"command": "git push --force"}'\nexits with 0 for allow, 3 for ask, 6 for deny"""


def register(parser: Parser) -> None:
    verbs = parser.add_subparsers(metavar="VERB")
    test = command(verbs, "test", _test, "ask the policy about a call", EXAMPLE)
    test.add_argument("tool", help="such as Bash, Edit or mcp__pom__agent_send")
    test.add_argument("input", nargs="?", help="the call's input as JSON, inline or in a file")
    test.add_argument("--role", default=MAIN_ROLE)
    test.add_argument("--origin", choices=["human", "orchestrator", "agent"], default="orchestrator")


def _test(args: argparse.Namespace) -> int:
    import asyncio

    from pomelo.core.records import Lease, RunningTurn, Session
    from pomelo.sessions import policy
    from pomelo.workspaces import projects

    folder = project_folder(args)
    project = projects.find(folder)
    session = Session.model_construct(
        project=project.id,
        workspace=args.in_workspace or projects.current_branch(project, folder),
        role=args.role,
        session_id="00000000-0000-0000-0000-000000000000",
        lease=Lease(driver="person" if args.origin == "human" else "orchestrator"),
        current=RunningTurn(depth=0, origin=args.origin, prompt_id=None, offset=0),
    )
    asked = policy.question(session, str(Path(folder).resolve()), args.tool, json_object(args.input or "{}"))
    verdict = asyncio.run(policy.decide(project.root, asked, dict(os.environ), required=False))
    if verdict is None:
        raise Invalid(f"the project in {project.root} has no policy; set agents.policy in pom.yml")
    output.show(args, {"schema": SCHEMA, **verdict.model_dump(), "input": asked}, _view)
    return EXITS[verdict.decision]


def _view(reply: Json) -> None:
    colour = {"allow": "green", "ask": "yellow", "deny": "red"}[reply["decision"]]
    reason = f": {reply['reason']}" if reply["reason"] else ""
    output.say((reply["decision"], colour), reason)
