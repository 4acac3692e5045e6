"""The diff that a call which waits for approval would make to its file, as that file is now on this node."""

import difflib
import hashlib
import io
import stat
from pathlib import Path

from pomelo.agents.cli import AgentCli
from pomelo.core import wire
from pomelo.core.errors import Invalid

MAX_FILE_BYTES = 2 * 1024 * 1024


class Preview(wire.Model):
    """The diff of one file.

    Each of `lines` starts with `+`, `-`, a space, `@` for lines that are left out, or `\\` for a remark.
    """

    path: str  # with links resolved
    exists: bool
    digest: str  # of the file's content, so that a later preview can be told from this one
    lines: list[str]


def of_request(cli: AgentCli, request: wire.Permission, folder: str) -> Preview:
    """Return the diff for a request of a session that works in `folder`. Raise Invalid if none can be made."""
    use = cli.classify(request.tool_name, request.tool_input)
    if use.kind != "edit" or len(use.paths) != 1:
        raise Invalid(f"{request.tool_name} is not a tool that changes one file")
    path = Path(folder, use.paths[0]).resolve()
    content = _read(path)
    text = content or ""
    before, after = cli.preview_edit(request.tool_name, request.tool_input, text)
    return Preview(
        path=str(path),
        exists=content is not None,
        digest=hashlib.sha256(text.encode()).hexdigest(),
        lines=_diff(before, after),
    )


def _read(path: Path) -> str | None:
    """Return the file's text, or None if there is no such file."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Invalid("it exists, and is not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise Invalid(f"the file has {status.st_size:,} bytes, which is too many to compare")
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise Invalid(f"the file has {status.st_size:,} bytes that are not UTF-8 text") from None
    except OSError as error:
        raise Invalid(f"the file cannot be read: {error.strerror}") from None


def _diff(before: str, after: str) -> list[str]:
    if _has_only_crlf(before) and _has_only_crlf(after):  # else the carriage returns may be the change
        before = before.replace("\r\n", "\n")
        after = after.replace("\r\n", "\n")
    old = io.StringIO(before, newline="\n").readlines()
    new = io.StringIO(after, newline="\n").readlines()

    lines: list[str] = []
    shown = 0  # how many of the old lines are accounted for
    for hunk in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes():
        for kind, old_start, old_end, new_start, new_end in hunk:
            lines += _left_out(old_start - shown)
            if kind == "equal":
                lines += _marked(" ", old[old_start:old_end])
            else:
                lines += _marked("-", old[old_start:old_end])
                lines += _marked("+", new[new_start:new_end])
            shown = old_end
    return lines + _left_out(len(old) - shown)


def _has_only_crlf(text: str) -> bool:
    return text.count("\n") == text.count("\r\n")


def _marked(mark: str, lines: list[str]) -> list[str]:
    marked = [mark + " " + line.removesuffix("\n") for line in lines]
    if mark != " " and lines and not lines[-1].endswith("\n"):
        marked.append("\\ No line break at the end")
    return marked


def _left_out(count: int) -> list[str]:
    if count == 0:
        return []
    noun = "line" if count == 1 else "lines"
    return [f"@ {count:,} unchanged {noun}"]
