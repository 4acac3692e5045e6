"""Two batches side by side, and the gates that decide a batch's exit status."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import PurePath
from typing import Literal, Protocol

from pydantic import BaseModel

from pomelo.core.errors import Invalid
from pomelo.scenarios import stats
from pomelo.scenarios.results import Report, ScenarioResult, Versioned
from pomelo.scenarios.typos import straighten

ALPHA = 0.05  # the chance, over a whole batch, that the test calls noise a drop


class Named(Protocol):
    title: str
    file: str


class Flip(BaseModel):
    """A criterion whose pass rate moved. Each side is passes and runs."""

    text: str
    before: stats.Counts
    after: stats.Counts
    change: Literal["worse", "better"]


class Pair(BaseModel):
    title: str
    file: str
    before: stats.Counts
    after: stats.Counts
    p_value: float
    regressed: bool
    flipped: list[Flip]
    added_criteria: list[str]
    removed_criteria: list[str]


class Comparison(Versioned):
    """`regressed` is true for a drop that noise does not explain, in one scenario or over them all.

    A comparison cannot rule out a drop if it has `unfinished` batches, or if something has `vanished`: a scenario
    that the later batch lacks although its caller did not leave it out, or a criterion with none in its place.
    """

    before: str
    after: str
    scenarios: list[Pair]
    added: list[str]
    removed: list[str]
    vanished: list[str]
    unfinished: list[str]
    p_value: float
    regressed: bool


def match(before: Sequence[Named], after: Sequence[Named]) -> dict[int, int]:
    """Map each position in `after` to the position of the same scenario in `before`.

    Two scenarios are the same if they have the same file, or else a title that no other has.
    """
    files = {scenario.file: index for index, scenario in enumerate(before)}
    found = {index: files[new.file] for index, new in enumerate(after) if new.file in files}
    taken = set(found.values())
    titles: dict[str, list[int]] = defaultdict(list)
    for index, old in enumerate(before):
        if index not in taken:
            titles[old.title].append(index)
    unmatched = Counter(new.title for index, new in enumerate(after) if index not in found)
    for index, new in enumerate(after):
        if index not in found and unmatched[new.title] == 1 and len(titles[new.title]) == 1:
            found[index] = titles[new.title][0]
    return found


def compare(before: Report, after: Report) -> Comparison:
    """Compare the scenarios that have results in both reports."""
    olds = [scenario for scenario in before.scenarios if scenario.runs]
    news = [scenario for scenario in after.scenarios if scenario.runs]
    matched = match(olds, news)
    sides = [(olds[old], news[new]) for new, old in sorted(matched.items())]
    # With several scenarios, half of ALPHA goes to the whole and half is shared between them.
    overall = ALPHA if len(sides) < 2 else ALPHA / 2
    pairs = [_pair(old, new, overall / len(sides)) for old, new in sides]
    p_value = stats.chance_of_drop((pair.before, pair.after) for pair in pairs)
    kept = set(matched.values())
    vanished = _vanished(before, after)
    for pair in pairs:
        vanished += _dropped_criteria(pair)
    return Comparison(
        before=before.batch,
        after=after.batch,
        scenarios=pairs,
        added=[new.file for index, new in enumerate(news) if index not in matched],
        removed=[old.file for index, old in enumerate(olds) if index not in kept],
        vanished=vanished,
        unfinished=[report.batch for report in (before, after) if report.unfinished],
        p_value=p_value,
        regressed=p_value < overall or any(pair.regressed for pair in pairs),
    )


def compare_related(before: Report, after: Report) -> Comparison:
    """Compare two batches that a user named. Raise `Invalid` if they have no scenario in common."""
    if not match(before.scenarios, after.scenarios):
        raise Invalid(f"{before.batch} and {after.batch} have no results of the same scenario")
    return compare(before, after)


def objections(report: Report, min_pass_rate: float | None, baseline: Report | None) -> Iterator[str]:
    """Yield each reason why the batch does not pass. With neither gate, every run must pass."""
    summary = report.summary
    if summary.runs < summary.planned:
        yield f"{summary.planned - summary.runs} of {summary.planned} runs have no result"
    if min_pass_rate is not None and summary.pass_rate < min_pass_rate:
        yield f"the pass rate, {summary.pass_rate:.1%}, is below {min_pass_rate:.1%}"
    ungated = report.scenarios if min_pass_rate is None else []
    if baseline:
        comparison = compare(baseline, report)
        drops = [pair for pair in comparison.scenarios if pair.regressed]
        for pair in drops:
            yield "{} dropped from {}/{} in the baseline to {}/{}".format(pair.file, *pair.before, *pair.after)
        if comparison.regressed and not drops:
            yield f"the pass rate dropped from the baseline's (p = {comparison.p_value:.2g})"
        for name in comparison.vanished:
            yield f"{name} is in the baseline but not in this batch; restore it, or save a new baseline"
        added = set(comparison.added)
        ungated = [scenario for scenario in ungated if scenario.file in added]
    missed = sum(run.status != "pass" for scenario in ungated for run in scenario.runs)
    if missed:
        where = " in scenarios that the baseline lacks" if baseline else ""
        yield f"{missed} of {summary.runs} runs did not pass{where}"


def _vanished(before: Report, after: Report) -> list[str]:
    """Return the files of `before` that `after` lacks although its paths and tags cover them."""
    matched = match(before.scenarios, after.scenarios)
    kept = set(matched.values())
    lacking = [old for index, old in enumerate(before.scenarios) if index not in kept]
    if after.selection is None:
        return [old.file for old in lacking]
    moves = [(before.scenarios[old].file, after.scenarios[new].file) for new, old in matched.items()]
    trees = _spellings(after.selection.trees, moves)
    folders = _spellings(after.selection.folders, moves)
    tags = set(after.selection.tags)
    vanished = []
    for scenario in lacking:
        file = PurePath(scenario.file)
        in_paths = file.parent in folders or not trees.isdisjoint(file.parents)
        in_tags = not tags or not tags.isdisjoint(tag.lower() for tag in scenario.tags)
        if in_paths and in_tags:
            vanished.append(scenario.file)
    return vanished


def _dropped_criteria(pair: Pair) -> list[str]:
    """Name the criteria that are gone with none in their place.

    A criterion that was reworded is both removed and added, and is not named.
    """
    if len(pair.removed_criteria) <= len(pair.added_criteria):
        return []
    return [f'the criterion "{text}" of {pair.file}' for text in pair.removed_criteria]


def _spellings(folders: list[str], moves: list[tuple[str, str]]) -> set[PurePath]:
    """Return the folders, and also their names in an earlier batch, which may have run elsewhere.

    `moves` has the earlier and the later name of each file that is in both batches.
    """
    chosen = {PurePath(folder) for folder in folders}
    found = set(chosen)
    for earlier, later in moves:
        ancestors = zip(PurePath(earlier).parents, PurePath(later).parents, strict=False)
        found.update(then for then, now in ancestors if now in chosen)
    return found


def _pair(old: ScenarioResult, new: ScenarioResult, alpha: float) -> Pair:
    before = old.counts
    after = new.counts
    p_value = stats.chance_of_drop([(before, after)])
    # With a run or two no test can tell anything, so always-to-never counts as a drop by itself.
    always_passed = before[0] == before[1]
    never_passes = after[0] == 0
    was = _by_criterion(old)
    now = _by_criterion(new)
    return Pair(
        title=new.title,
        file=new.file,
        before=before,
        after=after,
        p_value=p_value,
        regressed=p_value < alpha or (always_passed and never_passes),
        flipped=_flips(was, now),
        added_criteria=[text for text in now if text not in was],
        removed_criteria=[text for text in was if text not in now],
    )


def _flips(was: dict[str, stats.Counts], now: dict[str, stats.Counts]) -> list[Flip]:
    """Return the criteria of both sides whose pass rate moved."""
    flips = []
    for text, after in now.items():
        if text not in was:
            continue
        before = was[text]
        gain = Fraction(*after) - Fraction(*before)
        if gain > 0:
            flips.append(Flip(text=text, before=before, after=after, change="better"))
        elif gain < 0:
            flips.append(Flip(text=text, before=before, after=after, change="worse"))
    return flips


def _by_criterion(scenario: ScenarioResult) -> dict[str, stats.Counts]:
    counts: dict[str, stats.Counts] = {}
    for run in scenario.runs:
        for criterion in run.criteria:
            text = straighten(criterion.text)
            passed, runs = counts.get(text, (0, 0))
            if criterion.status == "pass":
                passed += 1
            counts[text] = passed, runs + 1
    return counts
