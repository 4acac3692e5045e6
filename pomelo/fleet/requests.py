"""What a ticket says, and what the fleet verbs take."""

import re
import unicodedata
from typing import Annotated, Any, Final, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from pomelo.agents import tool_names
from pomelo.core import money, names, requests
from pomelo.core.errors import Invalid
from pomelo.core.prices import Dollars, Prices
from pomelo.core.restrictions import Restrictions
from pomelo.core.wire import Model
from pomelo.fleet.wire import Cause, Commits, Event, NodeObstacle
from pomelo.vcs.wire import Pack

MAX_TICKETS = 100_000
DEFAULT_ATTEMPTS = 3
DEFAULT_TIMEOUT_S = 4 * 3600
UNATTENDED_MODE: Final = "acceptEdits"
REVIEWER = "ticket-reviewer"
API_TESTER = "ticket-api-test"
_YES = ("true", "yes", "y", "1", "x", "on")
_NO = ("false", "no", "n", "0", "off", "-")
_UNITS = {"k": 1_000, "m": 1_000_000}
PRIORITIES = {
    **dict.fromkeys(("highest", "urgent", "critical", "blocker", "p0"), 2),
    **dict.fromkeys(("high", "major", "p1"), 1),
    **dict.fromkeys(("medium", "normal", "none", "no priority", "p2"), 0),
    **dict.fromkeys(("low", "minor", "p3"), -1),
    **dict.fromkeys(("lowest", "trivial", "p4"), -2),
}


def _count(value: Any) -> Any:
    """Turn a count as people write it, such as 200,000, 200k or 1.5M, into something that pydantic reads as one."""
    if not isinstance(value, str):
        return value
    text = unicodedata.normalize("NFKC", value).strip().lower().replace("−", "-")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise Invalid(f"{text!r} can be read in two ways; write it without the dot")
    if re.fullmatch(r"[1-9]\d{0,2}([,.'’_\s])\d{3}(\1\d{3})*", text):  # groups of three digits
        return re.sub(r"\D", "", text)
    scaled = re.fullmatch(r"(\d{1,9}(?:\.\d{1,6})?) ?([km])", text)
    if scaled:
        number, unit = scaled.groups()
        return round(float(number) * _UNITS[unit])
    if re.fullmatch(r"-?\d(\.\d{1,15})?e[+-]?\d{1,2}", text):  # as a spreadsheet shows a large number
        return float(text)
    return re.sub(r"[.,]0{1,2}$", "", text)


def _above_zero(usd: float) -> float:
    if usd <= 0:
        raise Invalid(f"a limit in dollars must be above zero; {money.QUOTING_HINT}")
    return usd


def _priority(value: Any) -> Any:
    """Turn a word such as `high` into its number."""
    value = _count(value)
    if not isinstance(value, str) or re.fullmatch(r"[-+]?\d+", value):
        return value
    if value not in PRIORITIES:
        raise Invalid(f"priority: write a whole number, or a word such as high or low, not {value[:40]!r}")
    return PRIORITIES[value]


def _review(value: Any) -> Any:
    """Turn a word for yes or no into a boolean. Any other text says what the reviewer should look for."""
    word = str(value).strip().lower()
    if word in _YES:
        return True
    if word in _NO:
        return False
    return value


def _own_role(role: str) -> str:
    if role in (REVIEWER, API_TESTER, *names.UNDRIVEN_CLIS):
        raise Invalid(f"the role {role} is kept for other sessions")
    return role


def _branch(name: str) -> str:
    try:
        return names.workspace(name)
    except Invalid:
        raise Invalid(f"cannot land on {name[:60]!r}: that is not the name of a branch") from None


Until = Literal["finished", "settled"]
Revision = Annotated[str, Field(pattern=r"^[^-\s\x00][^\s\x00]{0,300}$")]
Branch = Annotated[str, AfterValidator(_branch)]
Count = Annotated[int, Field(ge=1, le=10**15), BeforeValidator(_count)]
MoneyLimit = Annotated[Dollars, AfterValidator(_above_zero)]
Limit = Annotated[int | None, Field(ge=0, description="List only this many tickets, those that need a person first")]
Command = Annotated[requests.Prompt, Field(pattern=r"^[^\x00]*$", max_length=100_000)]


class Options(requests.Limits):
    """What a ticket may state, and what `submit` may give as a default. None means not stated."""

    model_config = ConfigDict(extra="forbid")

    workspace: requests.WorkspaceName | None = None
    base: Revision | None = None
    priority: Annotated[int, Field(ge=-1_000_000, le=1_000_000), BeforeValidator(_priority)] | None = None
    check: Command | None = None
    review: Annotated[bool | requests.Prompt, BeforeValidator(_review)] | None = None  # text: what to look for
    allow_empty: bool | None = None  # it can be done without a change
    attempts: Count | None = None
    timeout: Annotated[requests.Seconds, Field(gt=0)] | None = None
    max_tokens: Count | None = None
    max_cost: MoneyLimit | None = None
    role: Annotated[requests.Role, AfterValidator(_own_role)] | None = None
    trust: bool | None = None
    system_prompt: requests.Prompt | None = None
    extra_mcp_config: str | None = None  # a file, since its content may hold credentials

    _respell_tools = field_validator(*requests.TOOL_LISTS)(tool_names.respell)


class Spec(Options):
    """A ticket's content."""

    id: str
    prompt: requests.Prompt
    title: str | None = None
    after: list[str] | None = None


class SubmitterClone(Model):
    """What a batch needs to know from the clone that it is submitted from."""

    root: str | None = None  # the project's folder in it
    commits: dict[str, Commits] = {}  # of each base that the tickets name; "" is HEAD
    refs: dict[str, dict[str, str]] = {}  # for each of those, by repository: the branch or the tag that it names
    behind: dict[str, dict[str, str]] = {}  # likewise: a notice, if that branch is behind its upstream
    tips: dict[str, Commits] = {}  # of the branches that the tickets could meet
    checked_out: list[str] = []  # those of the tickets' branches that the clone is on
    branches: list[str] = []
    remote_branches: list[str] = []  # those of `origin`
    packs: dict[str, Pack] = {}  # for those commits that no remote has
    events: list[Event] = []  # for which pom.yml has commands
    land_check: str | None = None  # that of pom.yml
    permission_mode: requests.PermissionMode | None = None
    prices: Prices = {}  # those of pom.yml
    has_policy: bool = False
    restrictions: Restrictions | None = None  # None: the caller has no clone
    setup_notice: str | None = None  # what agents do not get of the project's own set-up
    branch: str | None = None  # the one that the project's folder is on


class Source(Model):
    """A ticket file, and how to read it."""

    text: str | None = None
    tickets: list[Any] | None = None  # in place of `text`
    name: str = Field(default="tickets", max_length=4096, description="For messages; its ending tells the format")
    folder: str | None = Field(default=None, description="Where the files that tickets name are looked for")
    id_column: str | None = None
    prompt_template: str | None = None
    defaults: dict[str, Any] = {}


class Settings(requests.Private):
    """What belongs to a batch, and can change while it runs."""

    concurrency: Count | None = None
    budget: Count | None = Field(default=None, description="Tokens for the whole batch, or a text such as $50")
    budget_usd: MoneyLimit | None = Field(default=None, description="US dollars for the whole batch")
    trust: bool = False
    push: bool = False
    clone: SubmitterClone | None = Field(
        default=None,
        validation_alias="origin",
        serialization_alias="origin",
        description="From a client whose clone is not on the API's node",
    )

    @model_validator(mode="before")
    @classmethod
    def _tell_dollars_from_tokens(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("budget") is None:
            return data
        budget = data["budget"]
        if data.get("budget_usd") is not None:
            raise Invalid("a batch has one budget, so give either `budget` or `budget_usd`")
        if isinstance(budget, str) and money.names_a_currency(budget):
            return data | {"budget": None, "budget_usd": budget}
        return data

    @field_validator("budget", mode="wrap")
    @classmethod
    def _explain_budget(cls, budget: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(budget)
        except ValidationError:
            raise Invalid(money.not_a_budget(str(budget))) from None


class Submit(Settings, Source):
    model_config = requests.Scope.model_config
    land: Branch | None = Field(default=None, description="Land each ticket on this branch as it finishes")
    dry_run: bool = False
    limit: Limit = None


class Select(requests.Scope):
    batch: str | None = Field(default=None, description="Or a ticket's id. Default: the project's newest batch")
    tickets: list[str] = Field(default=[], description="Default: all of the batch")


class Look(Select):
    limit: Limit = None


class Wait(Look):
    until: Until = Field(default="finished", description="`settled` also returns once nothing moves without a person")
    timeout: requests.Seconds | None = None


class Retry(Settings, Look):
    base: Revision | None = Field(default=None, description="Default: the present tip of what each base named")
    only: Cause | NodeObstacle | Literal["failed", "errands"] | None = Field(
        default=None,
        description="Only the tickets that this has stopped, those that failed, or the pushes and commands that failed",
    )


class Land(Settings, Look):
    onto: Branch | None = Field(default=None, description="Default: the branch that the batch lands on already")
    check: Command | None = Field(default=None, description="Default: fleet.land_check, else the tickets' own")


class Revise(Settings, Look):
    text: requests.Prompt = Field(description="What the ticket's agent is to change")


class Listing(requests.Scope):
    all_projects: bool = False
    limit: int = Field(default=20, ge=1, le=1000)
    skip: int = Field(default=0, ge=0, le=10**9, description="Leave out this many of the first")


class Fetch(Select):
    commits: list[str] = Field(max_length=1000)


class Collect(requests.Scope):
    older_than: requests.Seconds
    dry_run: bool = False
