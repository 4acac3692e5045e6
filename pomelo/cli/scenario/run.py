"""`pom scenario run`."""

import argparse
import shlex
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from pomelo.cli import output
from pomelo.cli.parsing import connect
from pomelo.cli.scenario import batches, views
from pomelo.cli.scenario.lookup import Lookup
from pomelo.client.scenarios import Scenarios
from pomelo.core.errors import Invalid, NotFound
from pomelo.scenarios import artifacts, compare, plan
from pomelo.scenarios.batch import Batch
from pomelo.scenarios.results import Progress, Report


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM. Its argument is the signal's number."""


def run(args: argparse.Namespace) -> int:
    _refuse_conflicts(args)
    lookup = Lookup(connect(args), args.out)
    baseline = batches.read_baseline(args, lookup)
    batch = _resumed(args, lookup) if args.resume else _planned(args, lookup)
    if baseline and not compare.match(baseline.scenarios, [entry.scenario for entry in batch.entries]):
        raise Invalid(f"the baseline {args.baseline} has none of these scenarios")
    if args.out is None:
        plan.keep_out_of_git(lookup.out)
    _on_signals(_interrupt)
    with ExitStack() as scope:
        client = lookup.client
        if args.ephemeral:
            from pomelo.cli.scenario import ephemeral

            client = Scenarios(scope.enter_context(ephemeral.stack()))
        status: int | None = None
        try:
            started = _start(args, client, batch)
            if args.detach:
                output.show(args, started.model_dump(), lambda _: output.say(batch.id))
                return 0
            _follow(args, client, started)
        except Interrupted as interruption:
            status = 128 + interruption.args[0]
            try:
                client.cancel(batch.id)
            except NotFound:
                raise interruption from None
        _on_signals(signal.SIG_DFL)
        report = client.collect(batch.id, lookup.out)
    return _finish(args, batch, report, baseline, status)


def _refuse_conflicts(args: argparse.Namespace) -> None:
    needs_results = args.junit or args.html or args.baseline or args.min_pass_rate is not None
    if args.detach and (args.ephemeral or needs_results):
        raise Invalid(
            "--detach does not wait, so it takes no --ephemeral, --junit, --html, --baseline or --min-pass-rate"
        )
    if args.ephemeral and args.nodes:
        raise Invalid("--ephemeral has no other nodes; leave out --nodes")


def _planned(args: argparse.Namespace, lookup: Lookup) -> Batch:
    given = {field.name: getattr(args, field.name) for field in fields(plan.Options)}
    batch, notices = plan.plan(args.paths, plan.Options(**given), Path(lookup.transport.cwd))
    views.note(notices)
    return batch


def _resumed(args: argparse.Namespace, lookup: Lookup) -> Batch:
    """Return the batch to resume. The command that began it may be repeated, but not changed."""
    batch = lookup.batch(args.resume)
    if args.paths and _planned(args, lookup).entries != batch.entries:
        raise Invalid(f"{batch.id} has other scenarios, runs or another agent; name no files to resume it as it was")
    repeated = [(args.model, batch.model), (args.concurrency, batch.concurrency), (args.nodes or None, batch.spread)]
    changed = any(given not in (None, original) for given, original in repeated)
    needs_paths = args.tags or any(given is not None for given in (args.agent, args.runs, args.timeout))
    if changed or (needs_paths and not args.paths):
        raise Invalid("--resume goes on with the batch as it was; of its options, give only --env again")
    return batch


def _start(args: argparse.Namespace, client: Scenarios, batch: Batch) -> Progress:
    if args.resume:
        with suppress(NotFound):
            return client.resume(batch.id, args.env)
    return client.submit_batch(batch, args.env)


def _follow(args: argparse.Namespace, client: Scenarios, started: Progress) -> None:
    if not args.json:
        views.note([f"{started.batch}, runs: {started.planned}"], "batch")
    with views.progress_bar(args) as advance:
        while True:
            for now in client.follow(started.batch):
                advance(now)
            if now.state != "paused":
                return
            client.resume(started.batch, args.env)  # the stack came back without this shell's variables


def _finish(args: argparse.Namespace, batch: Batch, report: Report, baseline: Report | None, status: int | None) -> int:
    verdict = batches.conclude(args, report, baseline)
    if report.state != "done":
        if batch.folder.exists():  # an ephemeral stack may go before it has written the report
            artifacts.publish(batch.folder, report)
        target = batch.id
        if args.ephemeral:
            target = f"{shlex.quote(str(batch.folder))} --ephemeral"
        views.note([f"pom scenario run --resume {target}"], "to go on")
    return status or verdict


def _on_signals(handler: Callable[[int, Any], None] | signal.Handlers) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _interrupt(number: int, _: Any) -> None:
    _on_signals(signal.SIG_DFL)  # a second one does not wait for the cancel
    raise Interrupted(number)
