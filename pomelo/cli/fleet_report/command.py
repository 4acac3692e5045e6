"""Fetching a batch's report, and writing it where the command line says."""

import argparse
import json
import time
from pathlib import Path

from pomelo.cli import output
from pomelo.cli.fleet_report import outline, page, text
from pomelo.cli.output import Json
from pomelo.client.fleet_calls import FleetCalls
from pomelo.core.errors import Invalid


def run(args: argparse.Namespace, calls: FleetCalls, selection: Json) -> None:
    """Print the report as JSON or for a person. With `--html`, a person is only told where the page is."""
    if args.all or args.json:
        limit = None
    elif args.html:
        limit = page.MOST_LISTED
    else:
        limit = text.MOST_LISTED
    report = calls.receive(calls.call("report", **selection, limit=limit))
    if args.html:
        _write_page(Path(args.html), report)
    if args.json:
        print(json.dumps(report))
    elif args.html:
        output.say(f"The report of the batch {report['batch']} is in {args.html}.")
    else:
        text.show(outline.of(report))


def _write_page(path: Path, report: Json) -> None:
    as_of = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(report["reported_ms"] / 1000))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page.render(outline.of(report), as_of), encoding="utf-8")
    except OSError as error:
        raise Invalid(f"cannot write {path}: {error.strerror}") from None
