"""Getting a prompt through Claude Code's input box as text, and nothing else."""

import os
import re
import unicodedata

from pomelo.agents.conversation import Prompt

TERMINAL_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
_EXIT_WORDS = ("exit", "quit", ":q", ":q!", ":wq", ":wq!")
_COMMAND = re.compile(r"/[^\s/]*(\s|$)")  # not /tmp/file, which Claude takes for text
_MENTION = re.compile(r"""(?<![A-Za-z0-9_\\])@("[^"\n]+"|[^\s@]+)""")
# The paste key wraps longer text in a tag that tells the model to distrust it, and handles an image name late.
_PASTE_SAFE = re.compile(r"(?!!)[^\t\n]{0,240}(\n[^\t\n]{0,240}){0,2}")
_IMAGE = re.compile(r"\.(png|jpe?g|gif|webp|bmp|heic)\b", re.IGNORECASE)


def to_type(prompt: Prompt, cwd: str) -> str:
    """Return the text to type for a prompt to a session that works in `cwd`."""
    text = prompt.text if prompt.is_command else as_text(prompt.text)
    if prompt.from_agent:
        return without_mentions(text)
    if prompt.under_policy:
        return without_mentions(text, cwd)
    return text


def as_text(prompt: str) -> str:
    """Escape what Claude would run instead of read, and drop terminal codes, which it cannot take."""
    text = prompt.replace("\r\n", "\n").replace("\r", "\n")
    text = TERMINAL_CODES.sub("", text).rstrip()
    opening = _visible(text).strip()
    if _COMMAND.match(opening) or opening.lower() in _EXIT_WORDS:
        return "\\" + text.lstrip()
    return text


def without_mentions(text: str, cwd: str | None = None) -> str:
    """Escape each `@file`, which hands the model a file with no tool call, so that no policy sees it.

    With `cwd`, an @word that attaches nothing there stays as it is.
    """

    def escape(mention: re.Match[str]) -> str:
        if cwd is None or _attaches(mention[1], cwd):
            return "\\" + mention[0]
        return mention[0]

    return _MENTION.sub(escape, text)


def _attaches(word: str, cwd: str) -> bool:
    """Whether the word after an `@` names a file, or an MCP server's resource as in `server:uri`."""
    name = _visible(word).strip('"').partition("#")[0]
    unpunctuated = re.sub(r"\W+$", "", name)
    return ":" in unpunctuated or _exists(cwd, name) or _exists(cwd, unpunctuated)


def can_paste(text: str) -> bool:
    """Whether the text arrives unchanged when it is pasted. Any other goes through the editor."""
    return bool(_PASTE_SAFE.fullmatch(text)) and not _IMAGE.search(text)


def paste(text: str) -> bytes:
    # The space keeps Enter from editing a final backslash or emoji code.
    return b"\x1b[200~" + text.encode() + b" \x1b[201~"


def paste_command(text: str) -> bytes:
    """Enter completes a name that only plain spaces follow, so `/cle` would clear.

    Claude trims the no-break space.
    """
    return b"\x1b[200~" + f"{text} \u00a0".encode() + b"\x1b[201~"


def is_same(typed: str, taken: str) -> bool:
    """Whether Claude took this prompt and no other.

    It changes blanks, accents and invisible characters.
    """
    return typed == taken or _letters(typed) == _letters(taken)


def _visible(text: str) -> str:
    """Claude removes invisible characters first, so they must not hide a command or a file's name."""
    if text.isascii():
        return text
    return "".join(char for char in text if unicodedata.category(char) not in ("Cf", "Mn"))


def _letters(text: str) -> str:
    """Return only the letters and digits, of any script, and without the two invisible Hangul fillers."""
    return re.sub(r"[\W_\u115f\u1160]+", "", unicodedata.normalize("NFKD", text))


def _exists(cwd: str, name: str) -> bool:
    return bool(name) and os.path.exists(os.path.join(cwd, os.path.expanduser(name)))
