"""The keys that Pomelo presses in the input box, which a user can rebind in `keybindings.json`."""

from typing import Any, Literal

from pomelo.core.errors import PomeloError

Action = Literal["chat:submit", "chat:externalEditor", "chat:cancel"]
ENTER = b"\r"
ESCAPE = b"\x1b"
UP = b"\x1b[A"
DOWN = b"\x1b[B"
CLEAR_ROW = b"\x15"  # also ends a leftover `!` shell mode, which survives the editor
_CTRL_C = b"\x03"
_KITTY_CANCEL_KEYS = (b"\x1b[27", b"\x1b[99;5")  # how Esc and Ctrl-C begin in the kitty protocol
_DEFAULTS = {
    "enter": "chat:submit",
    "ctrl+g": "chat:externalEditor",
    "ctrl+x ctrl+e": "chat:externalEditor",
    "escape": "chat:cancel",
}
_NAMED = {"enter": 13, "return": 13, "escape": 27, "esc": 27, "tab": 9, "space": 32}
_MODIFIERS = {"shift": 1, "alt": 2, "opt": 2, "option": 2, "meta": 2, "ctrl": 4, "control": 4, "cmd": 8, "super": 8}


def may_cancel(pressed: bytes) -> bool:
    """Whether a person's key is Esc or Ctrl-C, either of which stops a turn."""
    return pressed in (ESCAPE, _CTRL_C) or pressed.startswith(_KITTY_CANCEL_KEYS)


def bound_to(action: Action, keybindings: dict[str, Any]) -> bytes:
    """Return what a terminal sends for the first key that has this action."""
    actions = {_encode(keys): bound for keys, bound in _DEFAULTS.items()}
    for block in keybindings.get("bindings", []):
        if block.get("context") == "Chat":
            for keys, bound in block["bindings"].items():
                actions[_encode(keys)] = bound
    for pressed, bound in actions.items():
        if pressed and bound == action:
            return pressed
    raise PomeloError(f"Claude Code's keybindings.json leaves no key for {action}; bind one, such as ctrl+j")


def _encode(keys: str) -> bytes:
    """Return the bytes of a binding such as `ctrl+x ctrl+e`.

    They are empty if a key is not known here.
    """
    strokes = [_encode_stroke(stroke) for stroke in keys.lower().split()]
    if not all(strokes):
        return b""
    return b"".join(strokes)


def _encode_stroke(stroke: str) -> bytes:
    *modifiers, key = stroke.split("+")
    code = _NAMED.get(key, 0)
    if len(key) == 1 and key.isascii():
        code = ord(key)
    if not code or not set(modifiers) <= _MODIFIERS.keys():
        return b""
    held = sum({_MODIFIERS[name] for name in modifiers})
    if not held:
        return bytes([code])
    has_control_code = len(key) == 1 and key.isalpha() and key not in "hijm"
    if held == _MODIFIERS["ctrl"] and has_control_code:
        return bytes([code & 0x1F])
    return f"\x1b[{code};{held + 1}u".encode()  # the kitty protocol, which also tells Ctrl-J from a line feed
