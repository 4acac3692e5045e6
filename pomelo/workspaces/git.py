"""Running git, and the two facts that are read from its files because every command needs them."""

import fcntl
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pomelo.core.errors import PomeloError

# A stack that was started from a git hook inherits these, and they would point every call at one repository.
LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def attempt(folder: str | Path, *arguments: str, env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """`env` is added to this process's environment."""
    return _start(folder, arguments, env, stdin=subprocess.DEVNULL, encoding="utf-8", errors="replace")


def run(folder: str | Path, *arguments: str, env: dict[str, str] | None = None) -> str:
    return pipe(folder, *arguments, env=env).decode(errors="replace").rstrip("\n")


def pipe(folder: str | Path, *arguments: str, stdin: bytes = b"", env: dict[str, str] | None = None) -> bytes:
    done: subprocess.CompletedProcess[bytes] = _start(folder, arguments, env, input=stdin)
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines() or ["no message"]
        reason = next((line for line in said if line.startswith(("fatal:", "error:"))), said[-1])
        raise PomeloError(f"git {arguments[0]} failed in {folder}: {reason}")
    return done.stdout


def _start(
    folder: str | Path, arguments: tuple[str, ...], env: dict[str, str] | None, **options: Any
) -> subprocess.CompletedProcess[Any]:
    inherited = {name: value for name, value in os.environ.items() if name not in LOCATION_VARIABLES}
    env = {**inherited, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **(env or {})}
    try:
        return subprocess.run(["git", "-C", str(folder), *arguments], capture_output=True, env=env, **options)
    except FileNotFoundError:
        raise PomeloError("git is not installed, or not on PATH") from None


def commit_of(folder: str | Path, revision: str) -> str | None:
    done = attempt(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return done.stdout.strip() or None


def toplevel(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def git_dir(checkout: Path) -> Path:
    marker = checkout / ".git"
    if marker.is_file():
        return (checkout / marker.read_text().removeprefix("gitdir:").strip()).resolve()
    return marker if marker.exists() else checkout  # the latter is a bare repository


def common_dir(checkout: Path) -> Path:
    own = git_dir(checkout)
    pointer = own / "commondir"
    return (own / pointer.read_text().strip()).resolve() if pointer.exists() else own


def branch(checkout: Path) -> str | None:
    """None on a detached HEAD."""
    try:
        head = (git_dir(checkout) / "HEAD").read_text().strip()
    except OSError:
        return None
    if head == "ref: refs/heads/.invalid":  # the reftable format keeps HEAD elsewhere
        return attempt(checkout, "branch", "--show-current").stdout.strip() or None
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Excludes other threads and processes, and is released when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
