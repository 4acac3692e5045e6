"""Failures that a seed asks for: the nth call fails before or after it takes effect, or is rate limited."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from pomelo.core.hints import did_you_mean
from pomelo.twins.engine.operations import Api, Tool
from pomelo.twins.engine.seed_model import Lower, Many, Name, SeedError, SeedModel, Upper
from pomelo.twins.engine.wire import Dialect, Json, Problem, Refusal, Reply


class FaultSeed(SeedModel):
    operation: Name | None = None
    method: Annotated[str, Upper] | None = None
    path: Name | None = None
    attempt: int = Field(1, ge=1)
    times: int = Field(1, ge=1)
    mode: Annotated[Literal["after_handler", "before_handler", "rate_limit"], Lower] = "after_handler"
    status: int | None = Field(None, ge=200, le=599)
    body: Any = None
    retry_after: int = Field(1, ge=0)


class FaultsSeed(SeedModel):
    faults: Many[FaultSeed] = ()
    failure_injection: Many[FaultSeed] = ()


@dataclass(frozen=True)
class Fault:
    """A seed's rule, resolved to operations and not URLs, so that REST and MCP calls count together."""

    rule: FaultSeed
    tool: Tool
    slots: dict[str, str]

    def applies(self, operation: str, arguments: Json) -> bool:
        """Return whether a call counts towards this fault."""
        if not self.tool.covers(operation, arguments):
            return False
        return all(str(arguments.get(name)).lower() == value.lower() for name, value in self.slots.items())

    def fires(self, attempt: int) -> bool:
        return self.rule.attempt <= attempt < self.rule.attempt + self.rule.times

    def reply(self, dialect: Dialect) -> Reply:
        rule = self.rule
        if rule.mode == "rate_limit" or rule.status == 429:
            reply = dialect.refuse(Refusal(Problem.RATE_LIMITED, "Rate limit exceeded. Try again later."))
            reply.headers["retry-after"] = str(rule.retry_after)
        else:
            reply = dialect.refuse(Refusal(Problem.SERVER, "Something went wrong on our end."))
        body = reply.body if rule.body is None else rule.body
        return Reply(body, rule.status or reply.status, reply.headers)


def resolve(seed: FaultsSeed, api: Api) -> list[Fault]:
    """Return the seed's faults.

    Refuse one that could never fire, as a scenario would pass without it.
    """
    faults = []
    for key, rules in seed:
        for index, rule in enumerate(rules):
            faults.append(_resolve(rule, api, f"{key}[{index}]"))
    return faults


def _resolve(rule: FaultSeed, api: Api, where: str) -> Fault:
    if rule.operation and not (rule.method or rule.path):
        tool = api.actions.get(rule.operation.lower())
        if tool is None:
            hint = did_you_mean(rule.operation, api.actions)
            raise SeedError(f"{where}.operation", f"the twin has no operation `{rule.operation}`{hint}")
        return Fault(rule, tool, {})
    if rule.operation or not (rule.method and rule.path):
        raise SeedError(where, "give either `operation`, or `method` and `path`")
    found = api.router.find(rule.method, re.sub(r"(?<=/)(:\w+|\{\w+\})", "*", rule.path))
    if found is None:
        raise SeedError(f"{where}.path", f"the twin has no route {rule.method} {rule.path}")
    operation, slots = found
    fixed = {name: value for name, value in slots.items() if value != "*"}
    return Fault(rule, Tool.of(operation), fixed)
