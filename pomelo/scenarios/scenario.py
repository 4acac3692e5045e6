"""A scenario, complete in itself: whoever runs it needs none of its files."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from pomelo import twins
from pomelo.scenarios.results import Mode

MAX_RUNS = 100_000
MAX_TIMEOUT = 7 * 24 * 3600


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _refuse_fraction(value: float) -> float:
    """Refuse a threshold such as 0.9, which is meant as 90 and would pass nearly every run."""
    if 0 < value <= 1:
        raise ValueError(f"is a percentage; write {value * 100:g} for {value:.0%} of the criteria")
    return value


_NOT_BOOLEAN = BeforeValidator(_refuse_boolean)
Threshold = Annotated[float, _NOT_BOOLEAN, Field(ge=0, le=100), AfterValidator(_refuse_fraction)]
Seconds = Annotated[float, _NOT_BOOLEAN, Field(gt=0, le=MAX_TIMEOUT)]
Runs = Annotated[int, _NOT_BOOLEAN, Field(ge=1, le=MAX_RUNS)]


class Criterion(BaseModel):
    """`fell_back` marks a `[D]` line that the library lacks, and `nearest` is the wording most like it."""

    text: str
    mode: Mode
    line: int = 0
    twin: str | None = None
    meaning: str | None = None
    fell_back: bool = False
    nearest: str | None = None

    def scope(self, twin_names: Iterable[str]) -> list[str]:
        """Return the twins that the criterion may be about: the one that it names, or else all."""
        return [self.twin] if self.twin else list(twin_names)


class Scenario(BaseModel):
    """`seeds` has an entry for each twin; None is that twin's default."""

    title: str
    file: str
    prompt: str
    expected: str = ""
    criteria: list[Criterion] = Field(min_length=1)
    seeds: dict[str, Any] = Field(min_length=1)
    seed_source: str = ""
    timeout: Seconds = 180
    runs: Runs = 1
    judge: str | None = None
    tags: list[str] = []
    pass_threshold: Threshold = 100
    notices: list[str] = []

    @property
    def judged(self) -> bool:
        return any(criterion.mode == "judged" for criterion in self.criteria)

    def load_seeds(self) -> list[twins.Seed]:
        return [twins.load_seed(twin, data, self.file) for twin, data in self.seeds.items()]
