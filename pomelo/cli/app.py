"""`pom app`: opens the web app, signed in."""

import argparse
import os
import sys
import webbrowser
from urllib.parse import urlencode

from pomelo.cli import output
from pomelo.cli.parsing import Parser, connect, runs
from pomelo.core.errors import SCHEMA


def register(parser: Parser) -> None:
    parser.add_argument("handle", nargs="?", help="open this session, not the overview")
    parser.add_argument("--no-open", action="store_true", help="only print the link")
    runs(parser, _open)


def _open(args: argparse.Namespace) -> None:
    transport = connect(args)
    page = ""
    if args.handle:
        session = transport.call("/v1/app/session", {"handle": args.handle})
        page = "#/session?" + urlencode({name: session[name] for name in ("project", "handle")})
    link = transport.post("/v1/app/link", {})
    url = f"{(transport.url or link['app']).rstrip('/')}/?code={link['code']}{page}"
    output.show(args, {"schema": SCHEMA, "url": url}, lambda _: print(url, flush=True))
    if args.json:
        return
    opened = not args.no_open and _has_browser() and webbrowser.open(url)
    if not opened:
        print("Open this link in a browser. It signs in once, within five minutes.", file=sys.stderr)


def _has_browser() -> bool:
    """Return whether a graphical browser can open.

    Without a display, `webbrowser` would start a text browser, which cannot run the app.
    """
    if sys.platform == "darwin":
        return True
    return any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))
