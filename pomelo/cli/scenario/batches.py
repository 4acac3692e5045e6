"""The verbs of `pom scenario` about batches that exist: `ls`, `show`, `compare`, `rescore` and `cancel`."""

import argparse
import os
import sys
import time
from pathlib import Path

from pomelo.cli import output
from pomelo.cli.parsing import connect
from pomelo.cli.scenario import views
from pomelo.cli.scenario.lookup import LATEST, Lookup
from pomelo.client.scenarios import Scenarios
from pomelo.scenarios import artifacts, junit
from pomelo.scenarios import compare as comparing
from pomelo.scenarios.results import Batches, Progress, Report


def ls(args: argparse.Namespace) -> None:
    def row(batch: Progress) -> tuple[str, ...]:
        when = time.strftime("%b %d %H:%M", time.localtime(batch.created))
        runs = f"{batch.ended}/{batch.planned}"
        return (
            batch.batch,
            when,
            batch.state,
            runs,
            views.tally(batch),
            views.agent(batch)[:40],
            ", ".join(batch.titles)[:60],
        )

    batches = Scenarios(connect(args)).ls(args.count)
    headers = ("BATCH", "SUBMITTED", "STATE", "RUNS", "RESULTS", "AGENT", "SCENARIOS")
    output.show(args, Batches(batches=batches).model_dump(), lambda _: output.print_table(headers, map(row, batches)))


def show(args: argparse.Namespace) -> int:
    lookup = Lookup(connect(args))
    baseline = read_baseline(args, lookup)
    return conclude(args, lookup.report(args.batch or LATEST), baseline)


def compare(args: argparse.Namespace) -> int:
    lookup = Lookup(connect(args))
    before = lookup.report(args.before)
    after = lookup.report(args.after)
    found = comparing.compare_related(before, after)
    if before.created > after.created and not args.json:
        views.note([f"{before.batch} is taken as the baseline, although it ran after {after.batch}"])
    with views.even_if_unread():
        output.show(args, found.model_dump(), lambda _: views.comparison(found))
    if found.regressed or found.vanished or found.unfinished:
        return 1
    return 0


def rescore(args: argparse.Namespace) -> int:
    from pomelo.scenarios import rescore as rescoring

    lookup = Lookup(connect(args))
    baseline = read_baseline(args, lookup)
    batch, results = rescoring.rescore(lookup.batch(args.batch or LATEST), os.environ)
    views.note(notice for entry in batch.entries for notice in entry.scenario.notices)
    report = batch.report(results)
    artifacts.publish(batch.folder, report)
    if report.state == "done" and not lookup.transport.url and lookup.stack_is_up:
        lookup.client.submit_batch(batch.model_copy(update={"env_names": [], "spread": False}))  # to list it
    return conclude(args, report, baseline)


def cancel(args: argparse.Namespace) -> None:
    lookup = Lookup(connect(args))
    found = lookup.find(args.batch)
    batch_id = found if isinstance(found, str) else lookup.batch(args.batch).id
    now = lookup.client.cancel(batch_id)
    output.show(args, now.model_dump(), lambda _: output.say(f"{now.batch} is {now.state}: {views.tally(now)}."))


def read_baseline(args: argparse.Namespace, lookup: Lookup) -> Report | None:
    return lookup.report(args.baseline) if args.baseline else None


def conclude(args: argparse.Namespace, report: Report, baseline: Report | None) -> int:
    """Print the report, write the files that were asked for, and return the gates' exit status."""
    objections = list(comparing.objections(report, args.min_pass_rate, baseline))
    with views.even_if_unread():
        if args.json:
            sys.stdout.write(report.model_dump_json(ensure_ascii=True) + "\n")
        else:
            views.report(report)
        if baseline or args.min_pass_rate is not None:
            views.note(objections, "failed")
    if args.junit:
        artifacts.write(Path(args.junit), junit.render(report))
    if args.html:
        from pomelo.cli.scenario import html

        html.write(Path(args.html), report, baseline)
    return 1 if objections else 0
