"""Handing a copy of the project's set-up to Claude Code, which still reads no settings of the agent's checkout.

Skills and commands become plugins, subagents go on the command line, and hooks and MCP servers join Pomelo's own.
"""

import json
import os
import re
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pomelo.agents.claude import project_setup, prompts, rules, setup_programs, tool_limits
from pomelo.agents.claude.front_matter import Definition
from pomelo.agents.claude.project_setup import Hooks, ProjectSetup
from pomelo.agents.claude.setup_programs import Programs
from pomelo.agents.conversation import LaunchSpec
from pomelo.core import file_trees
from pomelo.core.errors import Invalid

PLUGIN = "project"  # Claude lists a skill as `project:deploy`, and takes `deploy` too
MAX_ARGUMENT_BYTES = 120_000  # Linux refuses an argument of more than 128 KiB
_PLUGIN_NAME = re.compile(r"(?!pom-)[a-z\d][a-z\d_-]*")
_INLINE_COMMAND = re.compile(r"!`|```!")
_MENTION_OF_ARGUMENT = re.compile(r"(?<!\S)@(?=\S*\$)")


@dataclass
class LoadedSetup:
    """What a project's set-up adds to one launch. It is empty for a session that has none."""

    options: list[str] = field(default_factory=list)  # for the command line
    plugins: list[str] = field(default_factory=list)  # their folders
    hooks: Hooks = field(default_factory=dict)
    servers: dict[str, Any] = field(default_factory=dict)
    permissions: dict[str, list[str]] = field(default_factory=dict)
    could_pass_a_policy: bool = False  # it can rewrite a call, or run a command with no call


def load(spec: LaunchSpec, bans: list[str]) -> LoadedSetup:
    """Write what Claude needs of the session's copy of the set-up. `bans` are its deny and ask rules."""
    if spec.setup is None:
        return LoadedSetup()
    programs = _programs(spec.setup, Path(spec.workspace.root))
    setup = project_setup.read(programs)
    if tool_limits.only_reads(spec.session.limits):  # a hook or a server could change what it is there to review
        guards = {event: hooks for event, hooks in setup.hooks.items() if event == "PreToolUse"}
        setup = ProjectSetup(hooks=guards)

    plugins = _Plugins(spec, bans)
    for name, skill in setup.skills.items():
        plugins.add_skill(name, skill)
    for name, command in setup.commands.items():
        plugins.add_command(name, command)
    options = _subagent_options(setup.subagents, plugins)
    folders = sorted(str(folder) for folder in plugins.folder.glob("*"))
    for folder in folders:
        options += ["--plugin-dir", folder]
    _convert_shell_scripts(programs)

    return LoadedSetup(
        options=options,
        plugins=folders,
        hooks=setup.hooks,
        servers=setup.servers,
        permissions={
            "allow": [rules.for_folder("Read", plugins.folder)],
            "deny": [rules.for_folder("Edit", plugins.folder), rules.for_folder("Edit", spec.setup), *plugins.bans],
        },
        could_pass_a_policy=_could_pass_a_policy(setup),
    )


def with_known_name(tool_name: str, tool_input: Any) -> Any:
    """Return a call's input in which a skill of the project has the name that the project gave it."""
    if tool_name != "Skill" or not isinstance(tool_input, dict) or not isinstance(tool_input.get("skill"), str):
        return tool_input
    return {**tool_input, "skill": re.sub(rf"^\s*/?{PLUGIN}:", "", tool_input["skill"])}


def _programs(copy: Path, root: Path) -> Programs:
    def locate(name: str) -> str:
        if name.startswith(".."):
            return os.path.normpath(root / name)
        if (copy / name).is_symlink():  # an installed program, which finds its libraries by its own path
            return os.readlink(copy / name)
        return str(copy / name)

    return Programs(root, copy, locate)


def _convert_shell_scripts(programs: Programs) -> None:
    """Have the copy's scripts run each other, where one names another by its path in the project."""
    for path in file_trees.walk(programs.files):
        is_copied = path.resolve().is_relative_to(programs.files.resolve())
        if is_copied and setup_programs.is_shell_script(path):
            script = os.fsdecode(path.read_bytes())
            path.write_bytes(os.fsencode(programs.in_script(script)))


def _could_pass_a_policy(setup: ProjectSetup) -> bool:
    for definition in setup.definitions:
        if "PreToolUse" in definition.fields.get("hooks", {}) or _INLINE_COMMAND.search(definition.body):
            return True
    return "PreToolUse" in setup.hooks


def _subagent_options(subagents: dict[str, Definition], plugins: "_Plugins") -> list[str]:
    """Return the option that defines the subagents under their own names, which a plugin cannot do.

    If they do not fit in one argument, the longest get their instructions as a skill that they begin with.
    """
    if not subagents:
        return []
    defined: dict[str, dict[str, Any]] = {}
    for name, subagent in subagents.items():
        defined[name] = {**subagent.fields, "prompt": subagent.body.strip() or subagent.fields["description"]}
    longest_last = sorted(subagents, key=lambda name: len(subagents[name].body))
    while len(_argument(defined).encode()) > MAX_ARGUMENT_BYTES:
        if not longest_last:
            raise Invalid(f"the descriptions in {project_setup.SUBAGENTS} exceed {MAX_ARGUMENT_BYTES:,} bytes in all")
        name = longest_last.pop()
        skill = plugins.add_instructions(len(longest_last), subagents[name])
        defined[name]["prompt"] = f"Follow the instructions of the skill {skill}, which you have been given."
        defined[name]["skills"] = [skill, *defined[name].get("skills", [])]
    return ["--agents", _argument(defined)]


def _argument(subagents: dict[str, dict[str, Any]]) -> str:
    return json.dumps(subagents, ensure_ascii=False)


class _Plugins:
    """Writes the plugins that hold a project's skills and commands."""

    def __init__(self, spec: LaunchSpec, bans: list[str]) -> None:
        self.folder = spec.run_folder.resolve() / "plugins"
        self.bans: list[str] = []  # the session's bans, as they apply to what is written here
        self._spec = spec
        self._sessions_bans = bans

    def add_skill(self, name: str, skill: Definition) -> None:
        """Add a skill under its folder's name. A person can also call it by the `name` that it gives itself."""
        self._copy_skill(name, name, skill)
        alias = str(skill.fields.get("name", name))
        if alias == name or not re.fullmatch(r"[\w-]+", alias) or (skill.path.parents[1] / alias).exists():
            return
        self._copy_skill(name, alias, replace(skill, fields=skill.fields | {"disable-model-invocation": True}))
        if any(re.match(rf"Skill\({alias}[ :)]", ban) for ban in self._sessions_bans):
            self.bans.append(f"Skill({name})")

    def add_command(self, name: str, command: Definition) -> None:
        """Add a command. One in a folder, such as `db:migrate`, gets its prefix from a plugin of that name."""
        *folders, last = name.split(":")
        plugin = PLUGIN
        if folders and _PLUGIN_NAME.fullmatch(folders[0]):
            plugin = folders.pop(0)
        fields = {field: value for field, value in command.fields.items() if field != "name"}
        if plugin == PLUGIN and not folders:
            fields["name"] = last
        path = self._plugin(plugin).joinpath("commands", *folders, f"{last}.md")
        self._write(path, replace(command, fields=fields))

    def add_instructions(self, number: int, subagent: Definition) -> str:
        """Add a subagent's instructions as a skill, and return its name."""
        name = f"subagent-instructions-{number}"
        fields = {"name": name, "description": "Only for the subagent that begins with it.", "user-invocable": False}
        self._write(self._plugin(PLUGIN) / "skills" / name / "SKILL.md", replace(subagent, fields=fields))
        return name

    def _copy_skill(self, original: str, name: str, skill: Definition) -> None:
        folder = self._plugin(PLUGIN) / "skills" / name
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(skill.path.parent, folder, symlinks=True)
        self._write(folder / "SKILL.md", replace(skill, fields=skill.fields | {"name": name}))

        workspace = self._spec.workspace
        in_workspace = Path(workspace.path).resolve() / project_setup.SKILLS / original
        home = self._spec.env.get("HOME", "")
        for path in file_trees.walk(folder):
            if rules.bans_reading(self._sessions_bans, in_workspace / path.relative_to(folder), workspace.path, home):
                self.bans.append(rules.for_file("Read", path))

    def _plugin(self, name: str) -> Path:
        manifest = self.folder / name / ".claude-plugin" / "plugin.json"
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"name": name}))
        return self.folder / name

    def _write(self, path: Path, definition: Definition) -> None:
        if self._spec.session.had_policy:  # a mention would attach a file with no call for the policy to decide
            body = prompts.without_mentions(definition.body, self._spec.workspace.path)
            definition = replace(definition, body=_MENTION_OF_ARGUMENT.sub(r"\\@", body))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(definition.text(), encoding="utf-8")
