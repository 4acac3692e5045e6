"""Splitting a patch of git's into its files, for the app to show one by one."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Literal

_FILE_START = re.compile(r"^diff --git ", re.MULTILINE)  # every line of a file's content starts with a mark
_BODY_START = re.compile(r"^(?=@@ |GIT binary patch$|Binary files )", re.MULTILINE)
_FACT = re.compile(r"^((?:old|new|new file|deleted file) mode|rename from|rename to|index) (.*)", re.MULTILINE)
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')


@dataclass
class FileChange:
    """What a patch does to one file. A file that becomes a link is deleted by one change and added by the next."""

    path: str
    status: Literal["added", "deleted", "renamed", "changed"]
    old_path: str
    old_mode: str | None  # as git writes it; None if there is no such file, or if the patch does not say
    new_mode: str | None
    binary: bool
    added: int = 0
    removed: int = 0
    lines: list[str] = field(default_factory=list)  # its hunks with their `@@` lines; none for a binary file


def files(patch: str) -> list[FileChange]:
    """Return the changes of a patch that `git diff` has made with the prefixes `a/` and `b/`."""
    return [_file_change(section) for section in _FILE_START.split(patch)[1:]]


def _file_change(section: str) -> FileChange:
    names, _, rest = section.partition("\n")
    header, *bodies = _BODY_START.split(rest, maxsplit=1)
    body = "".join(bodies)
    facts = dict(_FACT.findall(header))
    old_path, path = _paths(names, facts.get("rename from", ""), facts.get("rename to", ""))
    kept_mode = facts.get("index", "").partition(" ")[2] or None
    change = FileChange(
        path=path,
        status=_status(facts),
        old_path=old_path,
        old_mode=facts.get("old mode") or facts.get("deleted file mode") or kept_mode,
        new_mode=facts.get("new mode") or facts.get("new file mode") or kept_mode,
        binary=body.startswith(("GIT binary patch", "Binary files ")),
    )
    if body and not change.binary:
        # With diff.suppressBlankEmpty, git leaves the mark off an empty line that has not changed.
        change.lines = [line or " " for line in body.removesuffix("\n").split("\n")]
        change.added = body.count("\n+")
        change.removed = body.count("\n-")
    return change


def _status(facts: dict[str, str]) -> Literal["added", "deleted", "renamed", "changed"]:
    if "new file mode" in facts:
        return "added"
    if "deleted file mode" in facts:
        return "deleted"
    if "rename from" in facts:
        return "renamed"
    return "changed"


def _paths(names: str, renamed_from: str, renamed_to: str) -> tuple[str, str]:
    """Return the two paths of a `diff --git` line. A rename's own lines will not do: they lack a repository's folder.

    A name may hold ` b/`, so two names without quotes are parted by their lengths, which differ as the rename's do.
    """
    quoted = _QUOTED.search(names)
    if quoted is None:
        blank = (len(names) - 1 + len(renamed_from) - len(renamed_to)) // 2
    elif quoted.start() == 0:
        blank = quoted.end()
    else:
        blank = quoted.start() - 1
    return _unquoted(names[:blank]).removeprefix("a/"), _unquoted(names[blank + 1 :]).removeprefix("b/")


def _unquoted(name: str) -> str:
    """Undo git's quoting. A byte that is not UTF-8 is spelled as in `\\xe9`."""
    if not name.startswith('"'):
        return name
    raw = codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1")
    return raw.decode(errors="backslashreplace")
