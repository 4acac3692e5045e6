"""The diff that a call which waits for approval would make to its file, as that file is now on this node."""

import difflib
import hashlib
import io
import stat
from pathlib import Path

from pomelo.agents.claude import edits
from pomelo.core import wire
from pomelo.core.errors import Invalid

MAX_FILE_BYTES = 2 * 1024 * 1024


class Preview(wire.Model):
    """Each of `lines` starts with `+`, `-`, a space, `@` for lines that are left out, or `\\` for a remark."""

    path: str  # with links resolved
    exists: bool
    digest: str  # of the file's content, so that a later preview can be told from this one
    lines: list[str]


def preview(request: wire.Permission, folder: str) -> Preview:
    """`folder` is the session's own. Raises Invalid, with the reason, if no diff can be made."""
    path = Path(folder, edits.path_of(request.tool_name, request.tool_input)).resolve()
    text = _read(path)
    before, after = edits.before_and_after(request.tool_name, request.tool_input, text or "")
    digest = hashlib.sha256((text or "").encode()).hexdigest()
    return Preview(path=str(path), exists=text is not None, digest=digest, lines=_diff(before, after))


def _read(path: Path) -> str | None:
    """None if there is no such file."""
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            raise Invalid("it exists, and is not a regular file")
        if found.st_size > MAX_FILE_BYTES:
            raise Invalid(f"the file has {found.st_size:,} bytes, which is too many to compare")
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise Invalid(f"the file has {found.st_size:,} bytes that are not UTF-8 text") from None
    except OSError as error:
        raise Invalid(f"the file cannot be read: {error.strerror}") from None


def _diff(before: str, after: str) -> list[str]:
    if all(text.count("\n") == text.count("\r\n") for text in (before, after)):
        before, after = before.replace("\r\n", "\n"), after.replace("\r\n", "\n")
    old = io.StringIO(before, newline="\n").readlines()
    new = io.StringIO(after, newline="\n").readlines()
    lines: list[str] = []
    shown = 0
    for hunk in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes():
        lines += _left_out(hunk[0][1] - shown)
        for kind, old_start, old_end, new_start, new_end in hunk:
            if kind == "equal":
                lines += _marked(" ", old[old_start:old_end])
            else:
                lines += _marked("-", old[old_start:old_end]) + _marked("+", new[new_start:new_end])
            shown = old_end
    return lines + _left_out(len(old) - shown)


def _marked(mark: str, lines: list[str]) -> list[str]:
    marked = [mark + " " + line.removesuffix("\n") for line in lines]
    if mark != " " and lines and not lines[-1].endswith("\n"):
        marked.append("\\ No line break at the end")
    return marked


def _left_out(count: int) -> list[str]:
    if count == 0:
        return []
    return [f"@ {count:,} unchanged {'line' if count == 1 else 'lines'}"]
