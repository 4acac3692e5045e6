"""The static half of an agent: what Pomelo can ask about an agent CLI without running a session of it."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import msgspec

from pomelo.core.records import Session, Workspace
from pomelo.core.requests import Limits, PermissionMode
from pomelo.core.restrictions import Rules
from pomelo.core.wire import Turn, TurnError

if TYPE_CHECKING:
    from pomelo.agents.conversation import Launch, LaunchSpec, RecoveredTurn

Environment = Mapping[str, str]

# A check of `pom doctor`. It returns what it found, or raises PomeloError with the command that mends the problem.
DoctorCheck = Callable[[], str]

# `read` and `edit` are the tools that do nothing but look at files, or change them.
ToolKind = Literal["shell", "read", "edit", "question", "mcp", "other"]

ErrorKind = Literal[
    "rate_limit",
    "overloaded",
    "account",  # the account cannot be used, for instance because its credit is spent
    "conversation",  # this conversation is the cause, for instance because its prompt is too long
    "rejected",  # the API refused the request, and the cause may be either the account or the conversation
    "outage",  # the API failed, or could not be reached
]


@dataclass(frozen=True)
class Capabilities:
    """What an agent CLI can do, where agent CLIs differ."""

    has_screen: bool  # its sessions run in a terminal, to which a person can attach
    permission_modes: tuple[PermissionMode, ...]  # those that it honours, from the strictest to the loosest


@dataclass(frozen=True)
class ToolUse:
    """What a tool call does, in words that are the same for every agent CLI."""

    kind: ToolKind
    tool_name: str
    arguments: Any  # the call's input, without the parts that only describe it to a person
    subject: str  # the command, file or URL that tells a person what the call is about; else the tool's name
    command: str | None = None  # of a `shell` call
    paths: tuple[str, ...] = ()  # that a `read` or `edit` call names; they may be relative to the agent's folder

    @property
    def key(self) -> str:
        """A digest that is equal for two calls that do the same thing. Stored approvals are filed under it."""
        encoded = msgspec.json.encode([self.tool_name, self.arguments], order="sorted")
        return hashlib.sha256(encoded).hexdigest()[:32]


@dataclass(frozen=True)
class SetupFiles:
    """What a project's own set-up for an agent CLI is made of. Each path counts from the project's folder."""

    paths: list[str] = field(default_factory=list)  # of its files and folders, which need not all exist
    programs: list[str] = field(default_factory=list)  # that it runs
    left_out: list[str] = field(default_factory=list)  # a phrase for each part that no session gets


class AgentCli(Protocol):
    """One agent CLI. It holds no state, so one instance serves every session and thread. Its methods may block."""

    name: str  # in the registry, and in the records of its sessions
    title: str  # in messages
    login_command: str  # what a person runs to log it in
    capabilities: Capabilities
    rule_files: tuple[str, ...]  # the files of a project's folder that `read_rules` reads

    # Its installation

    def find_program(self, env: Environment) -> str:
        """Return the path of its program. Raise PomeloError, saying how to install it, if there is none."""

    def bundled_program(self) -> str | None:
        """Return the path of the copy that an installed Python package carries, if any. A test stack prefers that."""

    def doctor_checks(self) -> dict[str, DoctorCheck]:
        """Return the checks that tell whether it can work on this machine, by the names that `pom doctor` shows."""

    def is_setting_variable(self, name: str) -> bool:
        """Return whether that environment variable configures it."""

    def is_login_variable(self, name: str) -> bool:
        """Return whether that environment variable decides which account of which API it uses."""

    # Its sessions. `conversation.py` describes what follows a launch.

    def prepare(self, spec: "LaunchSpec") -> "Launch":
        """Write the files that a session needs, and return its launch. Raise PomeloError if it cannot start."""

    def check_resume(self, earlier: Session, node: str, env: dict[str, str]) -> list[str]:
        """Return notices for a caller who resumes or forks a conversation on `node`, or raise Invalid to refuse."""

    def recover_turn(self, session: Session, turn: Turn, folder: Path) -> "RecoveredTurn":
        """Fill in the turn that ran when the session's host crashed. `folder` is that of its `LaunchSpec`."""

    # Its tool calls and errors

    def classify(self, tool_name: str, tool_input: Any) -> ToolUse:
        """Return what a tool call does. The input comes from a model, so it may have any shape."""

    def preview_edit(self, tool_name: str, tool_input: Any, text: str) -> tuple[str, str]:
        """Return the two texts to compare for an `edit` call, before and after it, if its file holds `text`.

        Raise Invalid if the call does not fit the file.
        """

    def classify_error(self, error: TurnError) -> ErrorKind:
        """Return what kind of failure of the model's API ended a turn."""

    # A project's rules, which the agent CLI enforces itself

    def read_rules(self, folder: Path, place: str) -> list[Rules]:
        """Return the rules that a project keeps in `folder`, whose counterpart in a workspace is the path `place`.

        Raise Invalid for a file that cannot be understood, since a session would otherwise run without its rules.
        """

    def may_ask_about(self, project_rules: Iterable[Rules], tool_name: str) -> bool:
        """Return whether one of the `ask` rules could be the reason for a request to use that tool."""

    def unreadable(
        self,
        files: Iterable[Path],
        limits: Limits,
        project_rules: Iterable[Rules],
        workspace: Workspace,
        env: Environment,
    ) -> set[Path]:
        """Return those of a workspace's files that a rule may keep such a session from reading unasked."""

    # A project's own set-up, such as skills, hooks and MCP servers. An agent CLI that has none keeps these defaults.

    def describe_setup(self, folder: Path) -> list[str]:
        """Return a phrase for each kind of thing in the set-up of a project's folder, even if a file is broken."""

    def setup_files(self, folder: Path) -> SetupFiles:
        """Return what to copy so that `prepare` can load that set-up. Raise Invalid, naming it, for a broken file."""

    # A session's limits, whose tool names and rules are in the agent CLI's own syntax

    def has_tool(self, limits: Limits, tool_name: str) -> bool:
        """Return whether a session with these limits has the tool, and no rule bars any use of it."""

    def tools_beyond(self, limits: Limits, tool_names: Iterable[str]) -> set[str]:
        """Return those of the built-in tools that `limits.tools` leaves out."""

    def is_pre_approved(self, limits: Limits, rule: str) -> bool:
        """Return whether the limits let every call that a rule, or a tool's name, covers run with no approval."""

    def runs_unasked(self, limits: Limits, use: ToolUse, folder: str) -> bool:
        """Return whether a session that works in `folder` surely needs no approval for the call, policy aside."""

    def describe_approvals(self, mode: PermissionMode, allowed_tools: Collection[str]) -> str:
        """Return what needs an approval in that mode as a plural phrase, such as "web requests and file edits"."""

    def read_only_limits(self, limits: Limits) -> Limits:
        """Return the limits of a session that never asks, and can only read files that `limits` let a session read."""

    def mcp_only_limits(self, servers: Iterable[str]) -> Limits:
        """Return the limits of a session that never asks, and has only the tools of those MCP servers."""

    # Its stored conversations. `env` is the session's environment, which says where they are kept.

    def export_conversation(self, env: Environment, session_id: str, offset: int) -> bytes:
        """Return a conversation from that byte on, or nothing if it has had no turn.

        A conversation only grows, so the results of successive calls can be joined.
        """

    def restore_conversation(self, env: Environment, session_id: str, cwd: str, exported: bytes) -> int:
        """Store an exported conversation so that it resumes in `cwd`, and return the offset of the next export."""

    def delete_conversation(self, env: Environment, session_id: str) -> None:
        """Delete every copy of a conversation that this machine has."""

    def first_turn_servers(self, session: Session) -> set[str] | None:
        """Return the MCP servers whose tools the model had in the session's first turn, or None if that is unknown."""
