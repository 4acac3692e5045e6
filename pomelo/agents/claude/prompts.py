"""Getting a prompt through Claude Code's input box as text, and nothing else."""

import os
import re
import unicodedata

EDITOR_CLOSED = b"\x1b[?2004h"

_TERMINAL_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
_EXIT_WORDS = ("exit", "quit", ":q", ":q!", ":wq", ":wq!")
_COMMAND = re.compile(r"/[^\s/]*(\s|$)")  # not /tmp/file, which Claude takes for text
_MENTION = re.compile(r"""(?<![A-Za-z0-9_\\])@("[^"\n]+"|[^\s@]+)""")
# The paste key wraps longer text in a tag that tells the model to distrust it, and handles an image name late.
_PASTE_SAFE = re.compile(r"(?!!)[^\t\n]{0,240}(\n[^\t\n]{0,240}){0,2}")
_IMAGE = re.compile(r"\.(png|jpe?g|gif|webp|bmp|heic)\b", re.IGNORECASE)


def as_text(prompt: str) -> str:
    """Escapes what Claude would run instead of read, and drops terminal codes, which it cannot take."""
    text = _TERMINAL_CODES.sub("", prompt.replace("\r\n", "\n").replace("\r", "\n")).rstrip()
    opening = (text if text.isascii() else _visible(text)).strip()
    if _COMMAND.match(opening) or opening.lower() in _EXIT_WORDS:
        return "\\" + text.lstrip()
    return text


def without_mentions(text: str, cwd: str | None = None) -> str:
    """`@file` hands the model a file with no tool call, so no policy sees it. With `cwd`, other @words stay."""

    def escape(mention: re.Match[str]) -> str:
        name = _visible(mention[1]).strip('"').partition("#")[0]
        forms = (name, re.sub(r"\W+$", "", name))
        attaches = cwd is None or ":" in forms[1] or any(_exists(cwd, form) for form in forms)
        return "\\" * attaches + mention[0]

    return _MENTION.sub(escape, text)


def can_paste(text: str) -> bool:
    return bool(_PASTE_SAFE.fullmatch(text)) and not _IMAGE.search(text)


def paste(text: str) -> bytes:
    # The space keeps Enter from editing a final backslash or emoji code.
    return b"\x1b[200~" + text.encode() + b" \x1b[201~"


def paste_command(text: str) -> bytes:
    """Enter completes a name that only plain spaces follow, so `/cle` would clear. Claude trims the no-break space."""
    return b"\x1b[200~" + f"{text} \u00a0".encode() + b"\x1b[201~"


def is_same(typed: str, taken: str) -> bool:
    """Whether Claude took this prompt and no other. It changes blanks, accents and invisible characters."""
    return typed == taken or _letters(typed) == _letters(taken)


def _visible(text: str) -> str:
    """Claude removes invisible characters first, so they must not hide a command or a file's name."""
    return "".join(char for char in text if unicodedata.category(char) not in ("Cf", "Mn"))


def _letters(text: str) -> str:
    """And digits, of any script. The two Hangul fillers count as letters, but are invisible."""
    return re.sub(r"[\W_\u115f\u1160]+", "", unicodedata.normalize("NFKD", text))


def _exists(cwd: str, name: str) -> bool:
    return bool(name) and os.path.exists(os.path.join(cwd, os.path.expanduser(name)))
