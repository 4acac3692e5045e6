"""The files that Claude Code keeps under its configuration folder. Pomelo changes no setting there."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from pomelo.agents.claude import keys

MANAGED_SETTINGS = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")
_REWRITING_HOOKS = ("PreToolUse", "PermissionRequest")


def loads(data: bytes) -> Any:
    """Parse JSON that Claude Code wrote. It may have cut a string inside a surrogate pair; that half becomes `?`."""
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        with_surrogates = json.dumps(json.loads(data), ensure_ascii=False)
        return json.loads(with_surrogates.encode(errors="replace"))


class ConfigFolder:
    """The configuration folder that Claude Code uses in one environment, usually `~/.claude`."""

    def __init__(self, env: Mapping[str, str]) -> None:
        if env.get("CLAUDE_CONFIG_DIR"):
            self.path = Path(env["CLAUDE_CONFIG_DIR"])
        else:
            self.path = Path(env.get("HOME") or Path.home(), ".claude")
        self._env = env

    def status(self, pid: int) -> dict[str, Any]:
        """Return Claude's internal record of a running process, which is empty during start-up dialogs.

        Its `status` is idle, busy, waiting or shell.
        """
        return _read(self.path / "sessions" / f"{pid}.json")

    def transcript(self, session_id: str) -> Path | None:
        """Return the file that holds a conversation, or None until its first turn."""
        return next(self.transcripts(session_id), None)

    def transcripts(self, session_id: str) -> Iterator[Path]:
        """Yield every copy of a conversation. There is one for each folder in which it was restored."""
        if session_id:
            yield from self.path.glob(f"projects/*/{session_id}.jsonl")

    def new_transcript(self, cwd: str, session_id: str) -> Path:
        """Return where to put a conversation from another machine, so that it resumes in `cwd`."""
        folder = self.path / "projects" / re.sub(r"[^A-Za-z0-9]", "-", cwd)[:200]
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{session_id}.jsonl"

    def key(self, action: keys.Action) -> bytes:
        """Return the key that the user's bindings give to an action."""
        try:
            return keys.bound_to(action, _read(self.path / "keybindings.json"))
        except (AttributeError, LookupError, TypeError):  # Claude ignores a file of another shape
            return keys.bound_to(action, {})

    def variables(self) -> dict[str, str]:
        """Return the environment as Claude sees it: the `env` of its settings beats the real one."""
        variables = dict(self._env)
        for settings in self._settings():
            for name, value in section(settings, "env").items():
                variables[name] = str(value)
        return variables

    def has_plugins(self) -> bool:
        """Return whether a plugin is enabled in the settings, lies among the skills, or is named by a variable."""
        if any(_enables_plugins(settings) for settings in self._settings()):
            return True
        if any(self.path.glob("skills/*/.claude-plugin")):
            return True
        return bool(self.variables().get("CLAUDE_CODE_PLUGIN_DIRS"))

    def could_pass_a_policy(self) -> bool:
        """Return whether the user has a plugin, a hook that can rewrite a call, or a skill with an inline command."""
        if self.has_plugins():
            return True
        for settings in self._settings():
            if any(event in section(settings, "hooks") for event in _REWRITING_HOOKS):
                return True
        for path in (*self.path.glob("skills/*/SKILL.md"), *self.path.glob("commands/**/*.md")):
            with suppress(OSError):
                if re.search(rb"!`|```!", path.read_bytes()):
                    return True
        return False

    def may_answer_prompts(self, given_settings: dict[str, Any]) -> bool:
        """Return whether the user's settings or the given ones have a PermissionRequest hook, or a plugin that may."""
        if self.has_plugins() or _enables_plugins(given_settings):
            return True
        return any("PermissionRequest" in section(each, "hooks") for each in (*self._settings(), given_settings))

    def may_continue_after_stop(self) -> bool:
        """Return whether someone else's Stop hook, or a plugin that may have one, can keep a turn going."""
        return any(has_stop_hook(settings) for settings in self._settings()) or self.has_plugins()

    def restricts_hook_urls(self) -> bool:
        """Return whether the settings have a list of the URLs that hooks may call."""
        return any("allowedHttpHookUrls" in settings for settings in self._settings())

    def restricting_rules(self) -> list[str]:
        """Return the `deny` and `ask` rules of the user's settings and of the managed ones."""
        found = []
        for settings in self._settings():
            for kind in ("deny", "ask"):
                listed = section(settings, "permissions").get(kind)
                if isinstance(listed, list):
                    found += [str(rule) for rule in listed]
        return found

    def user_settings(self) -> dict[str, Any]:
        return _read(self.path / "settings.json")

    def _settings(self) -> list[dict[str, Any]]:
        return [self.user_settings(), *_managed()]


def has_stop_hook(settings: dict[str, Any]) -> bool:
    """Return whether the settings have a Stop hook, or enable a plugin that may have one."""
    return _enables_plugins(settings) or "Stop" in section(settings, "hooks")


def section(settings: dict[str, Any], name: str) -> dict[str, Any]:
    """Return an object of the settings. It is empty if it has another shape, which Claude reports itself."""
    found = settings.get(name)
    return found if isinstance(found, dict) else {}


def _enables_plugins(settings: dict[str, Any]) -> bool:
    return any(section(settings, "enabledPlugins").values())


def hooks_are_forbidden() -> bool:
    """Return whether the machine's managed settings, which Claude reloads while it runs, turn our hooks off."""
    merged: dict[str, Any] = {}
    for settings in _managed():
        merged.update(settings)
    return bool(merged.get("allowManagedHooksOnly") or merged.get("disableAllHooks"))


def _managed() -> list[dict[str, Any]]:
    """Return the content of each managed settings file. A later one overrides an earlier one."""
    parts = sorted(MANAGED_SETTINGS.glob("managed-settings.d/[!.]*.json"))
    return [_read(path) for path in (MANAGED_SETTINGS / "managed-settings.json", *parts)]


def _read(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or an empty one if the file is missing or holds anything else."""
    try:
        content = msgspec.json.decode(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
