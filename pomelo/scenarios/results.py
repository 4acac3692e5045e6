"""What a batch found: the shapes of `--json`, of the API and of the saved reports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from pomelo.scenarios import stats

SCHEMA: Final = "pom.scenario/v1"

Status = Literal["pass", "fail", "error"]
Mode = Literal["deterministic", "judged"]
State = Literal["running", "done", "cancelled", "paused"]
UNSEEN = "the judge was not shown"  # begins the notice of each cut
FILES_LOST = "not all of POME_ARTIFACTS_DIR is kept, only 200 regular files and 10 MiB"
_KS = (1, 2, 3, 5, 10, 20, 50, 100)


class Versioned(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, defer_build=True)  # a command uses few of them

    format: Literal["pom.scenario/v1"] = Field(default=SCHEMA, alias="schema")


@dataclass
class Outcome:
    """What an agent left besides its changes to the twins.

    `failure` is why the run cannot pass, if so. `files` are those it put in POME_ARTIFACTS_DIR.
    """

    stdout: str = ""
    stderr: str = ""
    exit_code: int | None = None
    failure: str | None = None
    notices: list[str] = field(default_factory=list)
    session: dict[str, Any] | None = None
    files: dict[str, bytes] = field(default_factory=dict)


class CriterionResult(BaseModel):
    text: str
    mode: Mode
    status: Status
    reason: str
    twin: str | None = None
    confidence: float | None = None


class RunResult(Versioned):
    """`index` counts from 0 through the batch, `number` from 1 within the scenario.

    `error` is why the status is "error". `failure` is the same, if no rescoring could change that.
    """

    index: int = 0
    number: int = 1
    status: Status
    score: int
    criteria: list[CriterionResult]
    artifacts: str = ""
    error: str | None = None
    failure: str | None = None
    notices: list[str] = []
    exit_code: int | None = None
    seconds: float = 0
    node: str = ""
    session: dict[str, Any] | None = None


class Summary(BaseModel):
    """Errors count as runs that did not pass. `pass_at_k` and `pass_hat_k` are means over scenarios."""

    planned: int
    runs: int
    passed: int
    failed: int
    errors: int
    pass_rate: float
    interval: tuple[float, float]
    pass_at_k: dict[int, float]
    pass_hat_k: dict[int, float]


class ScenarioResult(BaseModel):
    title: str
    file: str
    planned: int
    tags: list[str] = []
    notices: list[str] = []
    runs: list[RunResult] = []

    @property
    def counts(self) -> stats.Counts:
        return sum(run.status == "pass" for run in self.runs), len(self.runs)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> Summary:
        return summarize([self])


class Selection(BaseModel):
    """What the caller asked for besides single files, of the scenarios that have any of `tags`.

    That is all in and below each of `trees`, and all directly in each of `folders`.
    """

    trees: list[str]
    folders: list[str]
    tags: list[str]


class Report(Versioned):
    """`agent` is the agent's command, or `claude`. `selection` is None if the caller did not choose scenarios."""

    batch: str
    state: State
    created: float
    agent: str = ""
    model: str | None = None
    selection: Selection | None = None
    scenarios: list[ScenarioResult]
    notices: list[str] = Field(default_factory=list)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unfinished(self) -> bool:
        """Whether some runs have no result, so that the pass rate is not yet the batch's."""
        return any(len(scenario.runs) < scenario.planned for scenario in self.scenarios)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> Summary:
        return summarize(self.scenarios)


class Progress(Versioned):
    """A batch at a glance. `folder` is on `node`. A paused batch lost its caller's variables to `pom down`."""

    batch: str
    state: State
    created: float
    node: str
    cwd: str
    folder: str
    titles: list[str]
    agent: str = ""
    model: str | None = None
    planned: int
    passed: int
    failed: int
    errors: int

    @property
    def ended(self) -> int:
        return self.passed + self.failed + self.errors

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unfinished(self) -> bool:
        """Whether some runs have no result."""
        return self.ended < self.planned


class Batches(Versioned):
    batches: list[Progress]


class Update(Progress):
    """`results` are those that ended since the last update."""

    results: list[RunResult]


class RunDetail(Versioned):
    """`twins` has each twin's `seed`, `final`, `diff`, `tape` and `meta`."""

    result: RunResult
    stdout: str
    stderr: str
    twins: dict[str, dict[str, Any]]


def summarize(scenarios: Sequence[ScenarioResult]) -> Summary:
    """Count the runs of these scenarios by status, and work out their pass rates."""
    seen = Counter(run.status for scenario in scenarios for run in scenario.runs)
    counts = [scenario.counts for scenario in scenarios if scenario.runs]
    fewest_runs = min((runs for _, runs in counts), default=0)
    largest_k = min(fewest_runs, _KS[-1])
    ks = [k for k in sorted({*_KS, largest_k}) if 0 < k <= largest_k]
    return Summary(
        planned=sum(scenario.planned for scenario in scenarios),
        runs=seen.total(),
        passed=seen["pass"],
        failed=seen["fail"],
        errors=seen["error"],
        pass_rate=seen["pass"] / (seen.total() or 1),
        interval=stats.wilson(seen["pass"], seen.total()),
        pass_at_k={k: fmean(stats.pass_any(*count, k) for count in counts) for k in ks},
        pass_hat_k={k: fmean(stats.pass_all(*count, k) for count in counts) for k in ks},
    )
