"""What the agents' MCP tools take. Agents read these models' schemas, so they are smaller than the API's requests.

The classes have no docstrings, since those would become part of the schemas.
"""

from typing import Any

from pydantic import ConfigDict, Field

from pomelo.core import wire


class NoArguments(wire.Model):
    model_config = ConfigDict(extra="forbid")

    def request_fields(self) -> dict[str, Any]:
        """Return the fields of the API request that these arguments mean."""
        fields = self.model_dump(exclude_none=True)
        if "role" in fields:
            fields["handle"] = fields.pop("role")
        if "timeout_s" in fields:
            fields["timeout"] = fields.pop("timeout_s")
        return fields


class Peer(NoArguments):
    role: str = Field(description="A session of your workspace, such as `reviewer`")


class Start(Peer):
    prompt: str | None = Field(
        default=None, description="Its first turn; read the answer with agent_wait and agent_read"
    )
    system_prompt: str | None = None
    tools: str | None = Field(default=None, description="All the tools it has, such as `Read,Grep`. Default: yours")
    allowed_tools: list[str] | None = None
    disallowed_tools: list[str] | None = None
    permission_mode: str | None = None
    model: str | None = None

    def request_fields(self) -> dict[str, Any]:
        workspace, _, role = self.role.rpartition("/")
        return {**self.model_dump(exclude_none=True), "workspace": workspace or None, "role": role, "fresh": True}


class Send(Peer):
    text: str


class Ask(Send):
    timeout_s: int | None = Field(default=None, description="At most 600, the default")


class Wait(Peer):
    until: wire.Until = "turn-end"
    turn: int | None = None
    timeout_s: int | None = Field(default=None, description="At most 600, the default")


class Read(Peer):
    turn: int | None = Field(default=None, description="Default: the last")
    since: int | None = None
    full: bool = Field(default=False, description="Do not shorten tool results")


class Approve(Peer):
    request: str | None = Field(default=None, description="Default: the one that waits now")
    deny: bool = False
    reason: str | None = None
    answers: list[str] = Field(default=[], description="One for each question, if it asked questions")
    always: bool = Field(default=False, description="Always refused: an agent approves once")
