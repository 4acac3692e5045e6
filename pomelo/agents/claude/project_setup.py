"""Reading the Claude Code set-up of a project: its skills, commands, subagents, hooks and MCP servers.

Whatever could answer in the place of a person or of the policy is left out here.
"""

import difflib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from pomelo.agents.claude import front_matter, rules, setup_programs
from pomelo.agents.claude.front_matter import Definition
from pomelo.agents.claude.setup_programs import Programs
from pomelo.agents.cli import SetupFiles
from pomelo.core import documents, file_trees, mcp_configs, requests, texts
from pomelo.core.errors import Invalid
from pomelo.core.wire import Model

SKILLS = ".claude/skills"
COMMANDS = ".claude/commands"
SUBAGENTS = ".claude/agents"
MCP_FILE = ".mcp.json"
PATHS = (SKILLS, COMMANDS, SUBAGENTS, *rules.FILE_NAMES, MCP_FILE)
_LOADED_EVENTS = """
    ConfigChange CwdChanged FileChanged InstructionsLoaded MessageDisplay Notification PermissionDenied PostCompact
    PostToolBatch PostToolUse PostToolUseFailure PreCompact PreToolUse SessionEnd SessionStart Setup Stop StopFailure
    SubagentStart SubagentStop TaskCompleted TaskCreated TeammateIdle UserPromptExpansion UserPromptSubmit
"""
# These answer a request that is a person's to answer, or move a subagent out of the workspace.
_LEFT_OUT_EVENTS = ("PermissionRequest", "Elicitation", "ElicitationResult", "WorktreeCreate", "WorktreeRemove")
_EVENTS = (*_LOADED_EVENTS.split(), *_LEFT_OUT_EVENTS)
_LEFT_OUT_TYPES = ("agent", "mcp_tool")  # they call tools by themselves
_NEEDED_FIELDS = {"command": "command", "http": "url", "prompt": "prompt"}  # by a hook's type

Hooks = dict[str, list[dict[str, Any]]]  # as in Claude's settings


class _Open(Model):
    """A part of a file whose other fields go to Claude as they are."""

    model_config = ConfigDict(extra="allow")


class _Hook(_Open):
    type: Literal["command", "http", "prompt", "agent", "mcp_tool"]
    command: str | None = None
    args: list[str] | None = None
    timeout: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        needed = _NEEDED_FIELDS.get(self.type)
        if needed and not getattr(self, needed, None):
            raise ValueError(f"a hook of the type {self.type} needs a `{needed}`")
        return self


class _Matcher(_Open):
    matcher: str | None = None
    hooks: list[_Hook]


class _WithHooks(Model):
    hooks: dict[str, list[_Matcher]] = {}


class _Switches(Model):
    disableAllHooks: bool | None = None
    disabledMcpjsonServers: list[str] = []


class _Server(_Open):
    type: str | None = None
    command: str | None = None
    args: list[str] | None = None
    env: dict[str, str] | None = None
    url: str | None = None
    headers: dict[str, str] | None = None
    headersHelper: str | None = None

    @model_validator(mode="after")
    def _has_a_type(self) -> Self:
        if not self.command and not self.type:
            raise ValueError('a server with a "url" needs a "type", such as "http"')
        return self


class _Servers(Model):
    mcpServers: dict[str, _Server]


def _names(value: Any) -> Any:
    """Accept `Read, Bash(git diff:*)` for a list."""
    if isinstance(value, str):
        return requests.LIST_ENTRY.findall(value)
    return value


_Names = Annotated[list[str], BeforeValidator(_names)]


class _Subagent(Model):
    """The fields that a subagent keeps. `background` and `isolation` are not among them."""

    description: str = Field(min_length=1)
    tools: _Names | None = None
    disallowedTools: _Names | None = None
    skills: _Names | None = None
    model: str | None = None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | int | None = None
    maxTurns: Annotated[int, Field(gt=0)] | None = None
    memory: Literal["user", "project", "local"] | None = None
    omitClaudeMd: bool | None = None
    permissionMode: str | None = None
    mcpServers: list[str | dict[str, Any]] | None = None


@dataclass
class ProjectSetup:
    """A project's set-up, with the programs in its commands replaced."""

    skills: dict[str, Definition] = field(default_factory=dict)  # by the name of the skill's folder
    commands: dict[str, Definition] = field(default_factory=dict)  # by name, such as `deploy` or `db:migrate`
    subagents: dict[str, Definition] = field(default_factory=dict)  # with the fields that `--agents` takes
    hooks: Hooks = field(default_factory=dict)
    servers: dict[str, Any] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)  # a phrase for each part that never loads

    @property
    def definitions(self) -> list[Definition]:
        return [*self.skills.values(), *self.commands.values(), *self.subagents.values()]


def read(programs: Programs) -> ProjectSetup:
    """Return the set-up in the folder `programs.files`. Raise Invalid, naming the file, for one that is broken."""
    return _Reader(programs).read()


def files(root: Path) -> SetupFiles:
    """Check a project's set-up, and return what a copy of it needs."""
    found: list[str] = []

    def note(name: str) -> str:
        if name not in found:
            found.append(name)
        return str(root / name)

    programs = Programs(root, root, note)
    setup = read(programs)
    for name in found:  # the list grows as it is read
        if os.path.isfile(root / name) and setup_programs.is_shell_script(root / name):
            programs.in_script((root / name).read_text(errors="replace"))
    own_paths = [*PATHS]
    for name in found:
        if name.startswith(".claude/"):  # git often ignores these, and what lies beside them
            folder = os.path.dirname(name)
            is_in_a_folder = folder != ".claude" and not os.path.isdir(root / name)
            own_paths.append(folder if is_in_a_folder else name)
    return SetupFiles(paths=own_paths, programs=found, left_out=setup.left_out)


def describe(root: Path) -> list[str]:
    """Return a phrase for each kind of thing that a project's set-up has. A broken file raises nothing."""
    kinds = {
        "skill": [path.parent.name for path in _skill_files(root)],
        "command": list(_command_files(root)),
        "subagent": [path.stem for path in _markdown_files(root / SUBAGENTS) if path.stem.upper() != "README"],
        "hook": [event for name in rules.FILE_NAMES for event in _keys(root / name, "hooks")],
        "MCP server": _keys(root / MCP_FILE, "mcpServers"),
    }
    return [_phrase(kind, list(dict.fromkeys(names))) for kind, names in kinds.items() if names]


def _phrase(kind: str, names: list[str]) -> str:
    if len(names) == 1:
        return f"the {kind} {names[0]}"
    if len(names) > 6:
        return f"the {kind}s {', '.join(names[:5])} and {len(names) - 5} more"
    return f"the {kind}s {', '.join(names)}"


def _keys(path: Path, section: str) -> list[str]:
    try:
        content = _read_json(path).get(section)
    except Invalid:
        return [f"in {path.name}, which cannot be read"]
    if isinstance(content, dict):
        return [name for name, value in content.items() if value]
    return []


class _Reader:
    def __init__(self, programs: Programs) -> None:
        self._programs = programs
        self._folder = programs.files
        self._setup = ProjectSetup()

    def read(self) -> ProjectSetup:
        setup = self._setup
        self._add_servers(_read_json(self._folder / MCP_FILE), self._folder / MCP_FILE)
        self._read_settings()
        for path in _skill_files(self._folder):
            setup.skills[path.parent.name] = self._with_hooks(front_matter.read(path))
        for name, path in _command_files(self._folder).items():
            setup.commands[name] = self._with_hooks(front_matter.read(path))
        for path in _markdown_files(self._folder / SUBAGENTS):
            self._add_subagent(front_matter.read(path))
        return setup

    def _read_settings(self) -> None:
        setup = self._setup
        hooks_are_off = False
        for name in rules.FILE_NAMES:
            path = self._folder / name
            settings = _read_json(path)
            for event, matchers in self._hooks(settings, path).items():
                setup.hooks.setdefault(event, []).extend(matchers)
            switches = requests.parse(_Switches, settings, str(path))
            if switches.disableAllHooks is not None:
                hooks_are_off = switches.disableAllHooks
            for server in switches.disabledMcpjsonServers:
                setup.servers.pop(server, None)
        if hooks_are_off:
            setup.hooks = {}

    def _hooks(self, fields: dict[str, Any], path: Path) -> Hooks:
        """Return the `hooks` of a settings file or of a definition."""
        loaded: Hooks = {}
        for event, matchers in requests.parse(_WithHooks, fields, str(path)).hooks.items():
            _check_event(event, path)
            for matcher in matchers:
                kept = [self._hook(hook) for hook in matcher.hooks if self._may_load(event, hook, path)]
                if kept:
                    loaded.setdefault(event, []).append(matcher.model_dump(exclude_none=True) | {"hooks": kept})
        return loaded

    def _may_load(self, event: str, hook: _Hook, path: Path) -> bool:
        if event not in _EVENTS or event in _LEFT_OUT_EVENTS:
            self._leave_out(f"the {event} hook", path)
            return False
        if hook.type in _LEFT_OUT_TYPES:
            self._leave_out(f"the {event} hook of the type {hook.type}", path)
            return False
        return True

    def _hook(self, hook: _Hook) -> dict[str, Any]:
        fields = hook.model_dump(exclude_none=True)
        if fields.pop("asyncRewake", False):  # it would start a turn that nobody sent
            fields["async"] = True
        if hook.command and hook.args is None:
            fields["command"] = self._programs.in_shell(hook.command)
        elif hook.command:
            fields |= self._command_and_args(hook.command, hook.args)
        return fields

    def _command_and_args(self, command: str, args: list[str] | None) -> dict[str, Any]:
        program, *arguments = self._programs.in_words([command, *(args or [])])
        return {"command": program, "args": arguments}

    def _with_hooks(self, definition: Definition) -> Definition:
        if "hooks" not in definition.fields:
            return definition
        hooks = self._hooks(definition.fields, definition.path)
        return replace(definition, fields=definition.fields | {"hooks": hooks})

    def _add_servers(self, config: dict[str, Any], path: Path) -> None:
        if not config:
            return
        try:
            mcp_configs.check(config)
        except Invalid as error:
            raise Invalid(f"{path}: {error.message}") from None
        for name, server in requests.parse(_Servers, config, str(path)).mcpServers.items():
            fields = server.model_dump(exclude_none=True)
            if server.command:
                fields |= self._command_and_args(server.command, server.args)
            if server.headersHelper:
                fields["headersHelper"] = self._programs.in_shell(server.headersHelper)
            if self._setup.servers.setdefault(name, fields) != fields:
                raise Invalid(f"{path}: the project has another MCP server that is named {name[:60]!r}; rename one")

    def _add_subagent(self, definition: Definition) -> None:
        path = definition.path
        if "name" not in definition.fields:  # Claude takes such a file for notes
            if definition.fields:
                self._leave_out("the subagent with no `name`", path)
            return
        subagent = requests.parse(_Subagent, definition.fields, str(path))
        if subagent.permissionMode not in (None, "plan"):  # any other could be looser than the session's
            self._leave_out("the permissionMode", path)
            subagent.permissionMode = None
        fields = subagent.model_dump(exclude_none=True)
        if subagent.mcpServers:
            fields["mcpServers"] = list(self._server_names(subagent.mcpServers, path))
        if "hooks" in definition.fields:
            fields["hooks"] = self._hooks(definition.fields, path)
        name = str(definition.fields["name"])
        if name in self._setup.subagents:
            raise Invalid(f"{path} and {self._setup.subagents[name].path} define the same subagent; rename one")
        self._setup.subagents[name] = replace(definition, fields=fields)

    def _server_names(self, servers: list[str | dict[str, Any]], path: Path) -> Iterator[str]:
        """A subagent's own server becomes the session's, since a subagent goes on a command line that all can read."""
        for server in servers:
            if isinstance(server, str):
                yield server
            else:
                self._add_servers({"mcpServers": server}, path)
                yield from server

    def _leave_out(self, what: str, path: Path) -> None:
        phrase = f"{what} in {path.relative_to(self._folder)}"
        if phrase not in self._setup.left_out:
            self._setup.left_out.append(phrase)


def _check_event(event: str, path: Path) -> None:
    """Raise Invalid for the name of an event that is misspelt, since its hook may be one that guards something."""
    by_lower_case = {known.lower(): known for known in _EVENTS}
    near = difflib.get_close_matches(event.lower(), by_lower_case, n=1, cutoff=0.9)
    if near and event not in _EVENTS:
        raise Invalid(f"{path}: hooks: there is no event {event!r}; write {by_lower_case[near[0]]}")


def _read_json(path: Path) -> dict[str, Any]:
    """Return the object in a file. One that is missing or blank has none."""
    if not os.path.lexists(path):
        return {}
    content = documents.parse_json(texts.read(path).rstrip() or "{}", str(path))
    if not isinstance(content, dict):
        raise Invalid(f"{path} must hold a JSON object")
    return content


def _skill_files(root: Path) -> list[Path]:
    folders = sorted((root / SKILLS).glob("*"))
    return [folder / "SKILL.md" for folder in folders if (folder / "SKILL.md").is_file()]


def _command_files(root: Path) -> dict[str, Path]:
    folder = root / COMMANDS
    return {":".join(path.relative_to(folder).with_suffix("").parts): path for path in _markdown_files(folder)}


def _markdown_files(folder: Path) -> list[Path]:
    return [path for path in file_trees.walk(folder) if path.suffix == ".md" and path.is_file()]
