"""The git configuration of a private clone: a copy of what holds in the repository that it is made from."""

import os
import re
from pathlib import Path

from pomelo.vcs import git

# These describe the layout of one git folder, or name files whose entries are copied anyway.
_NOT_COPIED = re.compile(r"core\.(bare|worktree)|extensions\.(worktreeconfig|refstorage)|include(if\..*)?\.path")
_URL = re.compile(r"(remote|submodule)\..*\.(push)?url")
_OWN = [
    ("core.bare", "false"),
    ("core.logallrefupdates", "true"),
    ("gc.auto", "0"),  # it would turn the linked objects into copies
    ("maintenance.auto", "false"),
]


def entries(repo: Path) -> list[tuple[str, str]]:
    """The keys and values for a clone of the repository, in order."""
    fields = os.fsdecode(git.pipe(repo, "config", "--list", "-z", "--show-scope", "--show-origin")).split("\0")
    copied = []
    conditional_file = None
    for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        key, has_value, value = entry.partition("\n")
        file = Path(origin.removeprefix("file:"))
        if scope in ("local", "worktree"):
            if not _NOT_COPIED.fullmatch(key):
                copied.append((key, _anchored(repo, key, value) if has_value else "true"))
        elif file.name == conditional_file:
            # The user's own configuration includes this file for the repository's place, and the clone lies elsewhere.
            copied.append(("include.path", str(file)))
        conditional_file = Path(value).name if key.startswith("includeif.gitdir") else None
    return [*copied, *_OWN]


def write(path: Path, settings: list[tuple[str, str]]) -> None:
    """One `git config` for each entry would take longer than all the rest of a clone."""
    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, has_subsection, name = rest.rpartition(".")
        lines.append(f"[{section} {_quoted(subsection)}]" if has_subsection else f"[{section}]")
        lines.append(f"\t{name} = {_quoted(value)}")
    path.touch(0o600)  # a remote's URL can hold a token
    path.write_bytes(os.fsencode("\n".join(lines) + "\n"))


def _anchored(repo: Path, key: str, value: str) -> str:
    """A relative path, made to mean the same from another folder."""
    if key == "lfs.storage":
        return str(git.common_dir(repo) / value)
    if key == "core.hookspath" and (repo / value).is_dir() and not git.attempt(repo, "ls-files", "--", value).stdout:
        return str(repo / value)  # generated, as by Husky, so a clone lacks it
    if _URL.fullmatch(key) and value and ":" not in value and not value.startswith(("/", "~")):
        return os.path.normpath(repo / value)
    return value


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
