"""How `pom scenario` shows progress, reports and comparisons."""

import argparse
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from pomelo.cli import output
from pomelo.scenarios.compare import Comparison
from pomelo.scenarios.results import Progress, Report, ScenarioResult, Summary

MOST_REASONS = 3
_STYLES = {"pass": "green", "fail": "red", "error": "yellow"}


def note(lines: Iterable[str], kind: str = "notice") -> None:
    with suppress(BrokenPipeError):
        for line in lines:
            print(f"{kind}: {output.plain(line)}", file=sys.stderr)


def tally(counted: Progress | Summary) -> str:
    return f"{counted.passed} passed, {counted.failed} failed, {counted.errors} erred"


def agent(batch: Progress | Report) -> str:
    return f"{batch.agent} ({batch.model})" if batch.model else batch.agent


@contextmanager
def even_if_unread() -> Iterator[None]:
    """Go on if the reader of stdout leaves, so that `| head` cannot hide a failed batch's status."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def progress_bar(args: argparse.Namespace) -> Iterator[Callable[[Progress], None]]:
    if args.json or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = [progress.SpinnerColumn(), progress.BarColumn(), progress.MofNCompleteColumn()]
    columns += [progress.TextColumn("{task.description}"), progress.TimeRemainingColumn()]
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda now: bar.update(task, total=now.planned, completed=now.ended, description=tally(now))


def report(found: Report) -> None:
    for scenario in found.scenarios:
        _scenario(scenario)
    for notice in found.notices:
        output.say(("notice: ", "yellow"), notice)
    summary = found.summary
    output.say()
    if found.unfinished:
        output.say(("Unfinished", "bold"), f": {tally(summary)}, {summary.planned - summary.runs} not run")
    else:
        _rates(summary)
    output.say((f"Batch {found.batch} is {found.state}.", "dim"))
    if found.agent:
        output.say((f"Agent: {agent(found)}", "dim"))


def comparison(found: Comparison) -> None:
    for pair in found.scenarios:
        verdict: output.Cell = ""
        if pair.regressed:
            verdict = (f"  a drop (p = {pair.p_value:.2g})", "red")
        output.say((pair.title, "bold"), f"  {_moved(pair.before, pair.after)}", verdict)
        for flip in pair.flipped:
            style = "red" if flip.change == "worse" else "green"
            output.say((f"  {flip.change:<8}", style), f"{_moved(flip.before, flip.after)}  {flip.text}")
        for kind, texts in (("added", pair.added_criteria), ("removed", pair.removed_criteria)):
            for text in texts:
                output.say((f"  {kind:<8}", "dim"), text)
    for batch, files in ((found.after, found.added), (found.before, found.removed)):
        for file in files:
            output.say((f"only in {batch}: ", "dim"), file)
    doubts = [f"{file} has vanished" for file in found.vanished]
    doubts += [f"{batch} is unfinished" for batch in found.unfinished]
    if found.regressed:
        output.say(("A drop that noise does not explain.", "red"))
    elif doubts:
        output.say((f"A drop cannot be ruled out: {'; '.join(doubts)}.", "yellow"))
    else:
        output.say(("No drop beyond noise.", "green"))


def _rates(summary: Summary) -> None:
    low, high = summary.interval
    rate = (f"Pass rate {_percent(summary.pass_rate)}", "bold")
    output.say(rate, f" (95% interval {_percent(low)} to {_percent(high)}): {tally(summary)}")
    for name, chances in (("pass@", summary.pass_at_k), ("pass^", summary.pass_hat_k)):
        if len(chances) > 1:
            output.say("  ".join(f"{name}{k} {_percent(chance)}" for k, chance in chances.items()))


def _scenario(scenario: ScenarioResult) -> None:
    summary = scenario.summary
    if summary.failed:
        status = "fail"
    elif summary.errors:
        status = "error"
    else:
        status = "pass"
    label = (f"{status.upper():<6}", _STYLES[status])
    if status == "pass" and summary.runs < summary.planned:
        label = ("...   ", "dim")
    output.say(label, f"{summary.passed}/{summary.planned}  ", scenario.title, (f"  {scenario.file}", "dim"))
    for (kind, text), reasons in _misses(scenario).items():
        output.say((f"      {kind} x{reasons.total()}  ", _STYLES[kind]), text)
        for reason, _ in reasons.most_common(MOST_REASONS):
            if reason:
                output.say((f"          {reason}", "dim"))
    notices = dict.fromkeys(notice for run in scenario.runs for notice in run.notices)
    for notice in list(notices)[:MOST_REASONS]:
        output.say(("      notice: ", "yellow"), notice)
    for run in scenario.runs:
        if run.status != "pass" and run.artifacts:
            output.say((f"      see {run.artifacts}", "dim"))
            break


def _misses(scenario: ScenarioResult) -> dict[tuple[str, str], Counter[str]]:
    """Count the reasons for each status and text: of a criterion, or of a whole run's error."""
    missed: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for run in scenario.runs:
        criterion_erred = any(criterion.status == "error" for criterion in run.criteria)
        if run.error and (run.failure or not criterion_erred):
            missed["error", run.error][""] += 1
            continue
        for criterion in run.criteria:
            if criterion.status != "pass":
                missed[criterion.status, criterion.text][criterion.reason] += 1
    return missed


def _percent(share: float) -> str:
    """Format a share as a percentage that is never rounded to all or none."""
    if 0 < share < 0.01:
        return "<1%"
    if 0.99 < share < 1:
        return ">99%"
    return f"{share:.0%}"


def _moved(before: tuple[int, int], after: tuple[int, int]) -> str:
    return "{}/{} -> {}/{}".format(*before, *after)
