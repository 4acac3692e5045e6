"""A batch as it is submitted: its scenarios, their agent, and where the artifacts go.

A batch holds no secret.
"""

import os
import re
import secrets
import shlex
import shutil
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, model_validator

from pomelo import twins
from pomelo.agents import registry
from pomelo.core.errors import Invalid
from pomelo.scenarios import artifacts, judge
from pomelo.scenarios.environment import Variables
from pomelo.scenarios.results import Report, RunResult, ScenarioResult, Selection, State, Versioned
from pomelo.scenarios.scenario import MAX_RUNS, Scenario
from pomelo.scenarios.typos import is_text

ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"  # pydantic is slow to compile a counted \w
MAX_TASK_BYTES = 128 * 1024 - len("POME_TASK=") - 1  # Linux's limit on one variable
MAX_CONCURRENCY = 64  # the threads of a slow worker


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


class Entry(BaseModel):
    """A scenario and its agent's command. With no `argv`, the agent is a hosted session."""

    scenario: Scenario
    argv: list[str] | None = Field(min_length=1)


class Batch(Versioned):
    """The runs of some scenarios, each known by its index in the batch.

    `node` keeps the artifacts, under `out`. On other nodes, runs are in `subfolder` of `project`.
    """

    id: str = Field(default_factory=new_id, pattern=ID_PATTERN)
    created: float = Field(default_factory=time.time)
    entries: list[Entry] = Field(min_length=1)
    concurrency: int | None = Field(default=None, ge=1, le=MAX_CONCURRENCY)
    model: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][!-~]*$", max_length=300)
    selection: Selection | None = None
    env_names: list[str] = Field(default_factory=list)
    cwd: str = ""
    out: str = ""
    node: str = ""
    spread: bool = False
    project: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_.-]{1,100}$")
    subfolder: str = "."

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.planned > MAX_RUNS:
            raise ValueError(f"{self.planned:,} runs are more than the limit of {MAX_RUNS:,} in a batch")
        texts = [self.cwd, self.out]
        for entry in self.entries:
            texts += entry.argv or []
        for text in texts:
            if not is_text(text):
                raise ValueError(f"{text!a} is not valid UTF-8; rename it, or remove the broken character")
        for entry in self.entries:
            if entry.argv and len(entry.scenario.prompt.encode()) > MAX_TASK_BYTES:
                raise ValueError(f"{entry.scenario.file}: the prompt is over the 128 KiB that POME_TASK can hold")
        return self

    @property
    def planned(self) -> int:
        return sum(entry.scenario.runs for entry in self.entries)

    @property
    def folder(self) -> Path:
        return Path(self.out, self.id)

    @property
    def hosted(self) -> bool:
        return any(entry.argv is None for entry in self.entries)

    @property
    def agent(self) -> str:
        """The agent's command, to show. Scenarios of several projects may each have their own."""
        commands = dict.fromkeys(shlex.join(entry.argv or [registry.default_name()]) for entry in self.entries)
        return twins.redact(", ".join(commands))

    def finished(self) -> list[RunResult]:
        """Return the results of the runs whose artifacts are in the batch's folder."""
        results = []
        for index in range(self.planned):
            file = Path(self.folder_of(index), artifacts.RESULT)
            if file.exists():
                results.append(self.place(artifacts.read(file, RunResult), index))
        return results

    def save(self) -> None:
        artifacts.write(self.folder / artifacts.BATCH, self.model_dump_json().encode())

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the batch in a folder, which may have been moved or renamed."""
        folder = folder.resolve()
        batch = artifacts.read(folder / artifacts.BATCH, cls)
        return batch.model_copy(update={"out": str(folder.parent), "id": folder.name})

    def locate(self, index: int) -> tuple[int, int]:
        """Return the position of a run's entry, and the run's number within that entry."""
        position = bisect_right(self._starts, index) - 1
        return position, index - self._starts[position] + 1

    def entry(self, index: int) -> Entry:
        position, _ = self.locate(index)
        return self.entries[position]

    def folder_of(self, index: int) -> str:
        position, number = self.locate(index)
        return os.path.join(self.out, self.id, self._slugs[position], str(number))

    def place(self, result: RunResult, index: int) -> RunResult:
        """Return a copy of `result` with the index, number and folder of this batch's run."""
        _, number = self.locate(index)
        where = {"index": index, "number": number, "artifacts": self.folder_of(index)}
        return result.model_copy(update=where)

    def report(self, results: Collection[RunResult], state: State | None = None) -> Report:
        """Return the report of these results. A batch known only from its folder has no `state`."""
        if state is None:
            state = "done" if len(results) == self.planned else "paused"
        scenarios = [_without_runs(entry.scenario) for entry in self.entries]
        for result in sorted(results, key=lambda result: result.index):
            position, _ = self.locate(result.index)
            scenarios[position].runs.append(result)
        return Report(
            batch=self.id,
            state=state,
            created=self.created,
            agent=self.agent,
            model=self.model,
            selection=self.selection,
            scenarios=scenarios,
        )

    def require_judge(self, env: Mapping[str, str]) -> None:
        """Raise `Invalid` if a criterion needs the judge and `env` does not set one up."""
        for entry in self.entries:
            scenario = entry.scenario
            judged = [criterion for criterion in scenario.criteria if criterion.mode == "judged"]
            if not judged:
                continue
            try:
                judge.choose(env, scenario.judge)
            except Invalid as error:
                first = judged[0]
                why = "needs"
                if first.fell_back:
                    why = "is not a known [D] wording, so it needs"
                raise Invalid(f"{scenario.file}:{first.line}: this line {why} the judge: {error}") from None

    def require_runnable(self, variables: Variables) -> None:
        """Raise if this machine lacks the judge's key, the folder or the agent's program."""
        self.require_judge(variables.judge)
        if not os.path.isdir(self.cwd):
            raise Invalid(f"the batch's folder, {self.cwd}, does not exist")
        if self.hosted:
            registry.default().find_program(variables.agent)
        for program in {entry.argv[0] for entry in self.entries if entry.argv}:
            name = os.path.join(self.cwd, program) if "/" in program else program
            if not shutil.which(name, path=variables.agent.get("PATH")):
                raise Invalid(f"the agent `{program}` is not a program on PATH or an executable file")

    @cached_property
    def _starts(self) -> list[int]:
        """The index of each entry's first run."""
        return [0, *accumulate(entry.scenario.runs for entry in self.entries[:-1])]

    @cached_property
    def _slugs(self) -> list[str]:
        """The name of each entry's folder. No two are the same."""
        seen: Counter[str] = Counter()
        slugs = []
        for entry in self.entries:
            stem = Path(entry.scenario.file).stem.lower()
            slug = re.sub(r"[^a-z0-9]+", "-", stem)[:80].strip("-") or "scenario"
            seen[slug] += 1
            if seen[slug] > 1:
                slug = f"{slug}_{seen[slug]}"
            slugs.append(slug)
        return slugs


def _without_runs(scenario: Scenario) -> ScenarioResult:
    return ScenarioResult(
        title=scenario.title,
        file=scenario.file,
        planned=scenario.runs,
        tags=scenario.tags,
        notices=scenario.notices,
    )
