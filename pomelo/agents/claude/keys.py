"""The keys that Pomelo presses in the input box, which a user can rebind in `keybindings.json`."""

from typing import Any, Literal

from pomelo.core.errors import PomeloError

Action = Literal["chat:submit", "chat:externalEditor", "chat:cancel"]
ENTER, ESCAPE, UP, DOWN = b"\r", b"\x1b", b"\x1b[A", b"\x1b[B"
CLEAR_ROW = b"\x15"  # also ends a leftover `!` shell mode, which survives the editor
_DEFAULTS = {
    "enter": "chat:submit",
    "ctrl+g": "chat:externalEditor",
    "ctrl+x ctrl+e": "chat:externalEditor",
    "escape": "chat:cancel",
}
_NAMED = {"enter": 13, "return": 13, "escape": 27, "esc": 27, "tab": 9, "space": 32}
_MODIFIERS = {"shift": 1, "alt": 2, "opt": 2, "option": 2, "meta": 2, "ctrl": 4, "control": 4, "cmd": 8, "super": 8}


def bound_to(action: Action, keybindings: dict[str, Any]) -> bytes:
    """What a terminal sends for the first key that has this action."""
    blocks = [block["bindings"] for block in keybindings.get("bindings", []) if block.get("context") == "Chat"]
    actions = {_encode(keys): bound for block in (_DEFAULTS, *blocks) for keys, bound in block.items()}
    if pressed := next((keys for keys, bound in actions.items() if keys and bound == action), None):
        return pressed
    raise PomeloError(f"Claude Code's keybindings.json leaves no key for {action}; bind one, such as ctrl+j")


def _encode(keys: str) -> bytes:
    """Empty for a key that is not known here."""
    strokes = [_stroke(*reversed(stroke.split("+"))) for stroke in keys.lower().split()]
    return b"".join(strokes) if all(strokes) else b""


def _stroke(key: str, *modifiers: str) -> bytes:
    code = _NAMED.get(key) or (ord(key) if len(key) == 1 and key.isascii() else 0)
    if not code or not set(modifiers) <= _MODIFIERS.keys():
        return b""
    held = sum({_MODIFIERS[name] for name in modifiers})
    if not held or (held == _MODIFIERS["ctrl"] and len(key) == 1 and key.isalpha() and key not in "hijm"):
        return bytes([code & 0x1F if held else code])
    return f"\x1b[{code};{held + 1}u".encode()  # the kitty protocol, which also tells Ctrl-J from a line feed
