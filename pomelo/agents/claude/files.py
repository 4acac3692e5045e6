"""The files that Claude Code keeps under its configuration folder. Pomelo only reads them."""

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


def loads(data: bytes) -> Any:
    """Claude Code cuts strings in the middle of a surrogate pair, which is not valid text."""
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        return json.loads(json.dumps(json.loads(data), ensure_ascii=False).encode(errors="replace"))


class ConfigFolder:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.path = Path(env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude"))
        self._env = env

    def status(self, pid: int) -> dict[str, Any]:
        """`status` is idle, busy, waiting or shell. Empty during start-up dialogs. The file is internal to Claude."""
        return _read(self.path / "sessions" / f"{pid}.json")

    def transcript(self, session_id: str) -> Path | None:
        """Return the file that holds a conversation, or None until its first turn."""
        return next(self.transcripts(session_id), None)

    def transcripts(self, session_id: str) -> Iterator[Path]:
        """Yield every copy of a conversation. There is one for each folder in which it was restored."""
        if session_id:
            yield from self.path.glob(f"projects/*/{session_id}.jsonl")

    def new_transcript(self, cwd: str, session_id: str) -> Path:
        """Where to put a conversation from another machine, so that it resumes in `cwd`."""
        folder = self.path / "projects" / re.sub(r"[^A-Za-z0-9]", "-", cwd)[:200]
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{session_id}.jsonl"

    def key(self, action: keys.Action) -> bytes:
        try:
            return keys.bound_to(action, _read(self.path / "keybindings.json"))
        except (AttributeError, LookupError, TypeError):  # Claude ignores a file of another shape
            return keys.bound_to(action, {})

    def variables(self) -> dict[str, str]:
        """The environment as Claude sees it: the `env` of its settings beats the real one."""
        return {**self._env, **{k: str(v) for found in self._settings() for k, v in section(found, "env").items()}}

    def has_plugins(self) -> bool:
        among_skills = next(self.path.glob("skills/*/.claude-plugin"), None)
        named = any(map(_enables_plugins, self._settings()))
        return bool(named or among_skills or self.variables().get("CLAUDE_CODE_PLUGIN_DIRS"))

    def could_pass_a_policy(self) -> bool:
        """Whether it has a plugin, a hook that can rewrite a call, or a skill or command with an inline command."""
        if self.has_plugins() or any("PreToolUse" in section(settings, "hooks") for settings in self._settings()):
            return True
        for path in (*self.path.glob("skills/*/SKILL.md"), *self.path.glob("commands/**/*.md")):
            with suppress(OSError):
                if re.search(rb"!`|```!", path.read_bytes()):
                    return True
        return False

    def may_continue_after_stop(self) -> bool:
        """Whether someone else's Stop hook, or a plugin that may have one, can keep a turn going."""
        return any(map(has_stop_hook, self._settings())) or self.has_plugins()

    def restricts_hook_urls(self) -> bool:
        return any("allowedHttpHookUrls" in settings for settings in self._settings())

    def user_settings(self) -> dict[str, Any]:
        return _read(self.path / "settings.json")

    def _settings(self) -> list[dict[str, Any]]:
        return [self.user_settings(), *_managed()]


def has_stop_hook(settings: dict[str, Any]) -> bool:
    return _enables_plugins(settings) or "Stop" in section(settings, "hooks")


def section(settings: dict[str, Any], name: str) -> dict[str, Any]:
    """Empty if it has another shape, which Claude reports itself."""
    return found if isinstance(found := settings.get(name), dict) else {}


def _enables_plugins(settings: dict[str, Any]) -> bool:
    return any(section(settings, "enabledPlugins").values())


def hooks_are_forbidden() -> bool:
    """By the machine's managed settings, which Claude reloads while it runs. A later file overrides an earlier one."""
    merged = {name: value for settings in _managed() for name, value in settings.items()}
    return bool(merged.get("allowManagedHooksOnly") or merged.get("disableAllHooks"))


def _managed() -> list[dict[str, Any]]:
    parts = sorted(MANAGED_SETTINGS.glob("managed-settings.d/[!.]*.json"))
    return [_read(path) for path in (MANAGED_SETTINGS / "managed-settings.json", *parts)]


def _read(path: Path) -> dict[str, Any]:
    try:
        content = msgspec.json.decode(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
