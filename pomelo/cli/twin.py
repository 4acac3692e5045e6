"""`pom twin`: serve a twin alone, for developing an agent against it."""

import argparse
import json
import shlex
import signal
from pathlib import Path


def register(parser: argparse.ArgumentParser) -> None:
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    start = verbs.add_parser("start", help="serve a twin on loopback until Ctrl-C")
    start.add_argument("name", metavar="NAME", help="github, slack, stripe or an installed twin")
    start.add_argument("--seed", type=Path, metavar="FILE", help="a JSON seed (default: the twin's own)")
    start.add_argument("--port", type=int, default=0, help="the port to listen on (default: a free one)")
    start.add_argument("--json", action="store_true", help="print the URLs and the token as JSON")
    start.set_defaults(run=_start)

    listing = verbs.add_parser("ls", help="list the installed twins")
    listing.add_argument("--json", action="store_true", help="print JSON")
    listing.set_defaults(run=_list)


def _start(args: argparse.Namespace) -> None:
    from pomelo import twins
    from pomelo.core import texts
    from pomelo.scenarios import typos

    source = str(args.seed or "")
    data = None
    if args.seed:
        data = typos.parse_json(texts.read(args.seed), source)
    seed = twins.load_seed(args.name, data, source)
    stops = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)  # before the server's thread starts, which inherits it
    with twins.serve([seed], port=args.port) as run:
        if args.json:
            twin = run.twins[seed.twin]
            about = {
                "twin": seed.twin,
                "rest_url": twin.rest_url,
                "mcp_url": twin.mcp_url,
                "token": run.token,
                "env": run.env,
                "mcpServers": run.mcp_servers,
            }
            print(json.dumps(about), flush=True)
        else:
            lines = [f"export {name}={shlex.quote(value)}" for name, value in run.env.items()]
            print(f"# The {seed.twin} twin is up. Ctrl-C stops it.", *lines, sep="\n", flush=True)
        signal.sigwait(stops)


def _list(args: argparse.Namespace) -> None:
    from pomelo import twins

    if args.json:
        print(json.dumps({"twins": twins.names()}))
    else:
        print("\n".join(twins.names()))
