"""Scoring a batch again from its artifacts, with the criteria as they are now. No agent runs."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pomelo import twins
from pomelo.core.errors import Invalid
from pomelo.scenarios import artifacts, judge, loader, scoring
from pomelo.scenarios.batch import Batch, Entry
from pomelo.scenarios.results import RunResult
from pomelo.scenarios.scenario import Scenario


def rescore(old: Batch, env: Mapping[str, str]) -> tuple[Batch, list[RunResult]]:
    """Score the old batch's runs into a new batch beside it, so that the two can be compared."""
    finished = old.finished()
    if not finished:
        raise Invalid(f"{old.id} has no artifacts to score in {old.folder}")
    entries = [Entry(scenario=_revised(entry.scenario, Path(old.cwd)), argv=entry.argv) for entry in old.entries]
    new = Batch(**old.model_dump(exclude={"id", "created", "entries"}), entries=entries)
    new.require_judge(env)

    def again(before: RunResult) -> RunResult:
        files = artifacts.load(before.artifacts)
        scenario = new.entry(before.index).scenario
        result = _score(scenario, before, files, env)
        result = result.model_copy(update={"seconds": before.seconds, "node": before.node})
        result = new.place(result, before.index)
        artifacts.save(result, files)
        return result

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(again, finished))
    new.save()
    return new, results


def _revised(was: Scenario, cwd: Path) -> Scenario:
    """Return the scenario as its file has it now.

    Raise `Invalid` if the agent's task has changed.
    """
    file = cwd / was.file
    if not file.exists():
        file = Path(was.file)
    if not file.exists():
        notice = f"{was.file}: the file is gone, so its criteria are the ones that were run"
        return was.model_copy(update={"notices": [*was.notices, notice]})
    now = loader.load(file, loader.project_of(file, cwd))
    for what, same in (("prompt", now.prompt == was.prompt), ("seed or twins", now.seeds == was.seeds)):
        if not same:
            raise Invalid(f"{was.file}: its {what} changed since the batch ran; run it again instead")
    return now.model_copy(update={"file": was.file, "runs": was.runs, "timeout": was.timeout})


def _score(scenario: Scenario, before: RunResult, files: artifacts.Files, env: Mapping[str, str]) -> RunResult:
    if before.failure and not artifacts.has_record(files):
        return scoring.unscored(scenario, before.failure)
    try:
        records = artifacts.records(files, scenario.seeds)
        evidence = {twin: twins.Evidence.load(record) for twin, record in records.items()}
        outcome = artifacts.outcome(files, before)
    except Invalid as error:
        return scoring.unscored(scenario, error.message)
    chosen_judge = judge.choose(env, scenario.judge) if scenario.judged else None
    decided = scoring.decide_deterministic(scenario, evidence)
    return scoring.conclude(scenario, decided, records, outcome, chosen_judge)
