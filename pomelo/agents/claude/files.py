"""The files that Claude Code keeps under its configuration folder. Pomelo only reads them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

MANAGED_SETTINGS = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")


def loads(data: bytes) -> Any:
    """Claude Code cuts strings in the middle of a surrogate pair, which is not valid text."""
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        return json.loads(json.dumps(json.loads(data), ensure_ascii=False).encode(errors="replace"))


class ConfigFolder:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.path = Path(env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude"))

    def status(self, pid: int) -> dict[str, Any]:
        """`status` is idle, busy, waiting or shell. Empty during start-up dialogs. The file is internal to Claude."""
        return _read(self.path / "sessions" / f"{pid}.json")

    def transcript(self, session_id: str) -> Path | None:
        """None until the conversation's first turn."""
        return next(self.path.glob(f"projects/*/{session_id}.jsonl"), None) if session_id else None

    def may_continue_after_stop(self) -> bool:
        """Whether someone else's Stop hook, or a plugin that may have one, can keep a turn going."""
        return any(map(has_stop_hook, self._settings()))

    def restricts_hook_urls(self) -> bool:
        return any("allowedHttpHookUrls" in settings for settings in self._settings())

    def _settings(self) -> list[dict[str, Any]]:
        managed = [Path(folder, "managed-settings.json") for folder in MANAGED_SETTINGS]
        return [_read(path) for path in (self.path / "settings.json", *managed)]


def has_stop_hook(settings: dict[str, Any]) -> bool:
    return bool(settings.get("enabledPlugins")) or "Stop" in (settings.get("hooks") or {})


def _read(path: Path) -> dict[str, Any]:
    try:
        content = msgspec.json.decode(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
