"""Running git, asking it the common questions, and reading the few facts that are quicker to get from its files."""

import fcntl
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.runner import direct
from pomelo.runner.command import GIT_LOCATION_VARIABLES, Command

SOURCE_FILE = "pomelo-source"  # in the git folder of a private clone; it names the repository that was cloned
TIMEOUT_S = 1800  # a checkout can download gigabytes
MOST_ERROR_CHARS = 4000
USAGE_STATUS = 129  # git exits with this when it does not know an option
PLAIN_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--no-write-fetch-head")
LoadEnvironment = Callable[[], Mapping[str, str]]
_environment: ContextVar[LoadEnvironment] = ContextVar("environment", default=lambda: os.environ)


@dataclass(frozen=True)
class Result:
    """How a git command ended, and what it printed."""

    returncode: int
    stdout: str
    stderr: str


@contextmanager
def environment(load: LoadEnvironment) -> Iterator[None]:
    """Run git within this block in a caller's environment, which has its filters, signing keys and credentials."""
    token = _environment.set(load)
    try:
        yield
    finally:
        _environment.reset(token)


def attempt(
    folder: str | Path, *arguments: str, env: dict[str, str] | None = None, timeout: float = TIMEOUT_S
) -> Result:
    """Run git in the folder, and return its result even if it failed. `env` adds to the environment."""
    status, stdout, stderr = _execute(folder, arguments, b"", env, timeout)
    return Result(status, stdout.decode(errors="replace"), stderr)


def run(folder: str | Path, *arguments: str, env: dict[str, str] | None = None) -> str:
    """Run git in the folder, and return its output as text without the last newline. Raises if it fails."""
    return pipe(folder, *arguments, env=env).decode(errors="replace").rstrip("\n")


def pipe(
    folder: str | Path,
    *arguments: str,
    stdin: bytes = b"",
    env: dict[str, str] | None = None,
    timeout: float = TIMEOUT_S,
) -> bytes:
    """Run git in the folder with that input, and return its output as it is.

    If it fails, the error has all that it said, since the cause is often on a line before its own `fatal:`.
    """
    status, stdout, stderr = _execute(folder, arguments, stdin, env, timeout)
    if status:
        said = complaint(stderr or stdout.decode(errors="replace"))
        verb = next(word for word in arguments if word != "-c" and "=" not in word)
        raise PomeloError(f"git {verb} failed in {folder}: {said or 'no message'}")
    return stdout


def complaint(output: str) -> str:
    """Return what git said, on one line, without its hints or the credentials in a URL."""
    lines = [line.strip() for line in output.splitlines() if line.strip() and not line.startswith("hint:")]
    return re.sub(r"//[^/ ]*@", "//", "; ".join(lines))[:MOST_ERROR_CHARS]


def revision_list(commit: str, without: Iterable[str]) -> bytes:
    """Return the input that makes `rev-list` or `pack-objects` walk what `commit` adds to the other commits."""
    lines = [commit, *(f"^{other}" for other in without)]
    return "".join(f"{line}\n" for line in lines).encode()


def _execute(
    folder: str | Path, arguments: tuple[str, ...], stdin: bytes, env: dict[str, str] | None, timeout: float
) -> tuple[int, bytes, str]:
    """Return git's exit status, its stdout and its stderr."""
    load_environment = _environment.get()
    variables = {name: value for name, value in load_environment().items() if name not in GIT_LOCATION_VARIABLES}
    variables.update(GIT_TERMINAL_PROMPT="0", LC_ALL="C")
    variables.update(env or {})
    # With -C, a folder that is missing is an error of git's own, and not taken for a missing git.
    command = Command(["git", "-C", str(folder), *arguments], None, variables)
    try:
        captured = direct.run(command, timeout, stdin)
    except FileNotFoundError as error:
        if error.filename != "git":
            raise
        raise PomeloError("git is not installed, or not on PATH") from None
    if captured.timed_out:
        return captured.status or 1, b"", captured.stderr.text() + "\ntimed out"
    return captured.status, captured.stdout.data(), captured.stderr.text()


# Questions that git answers


def commit_of(folder: str | Path, revision: str) -> str | None:
    """Return the id of the commit that the revision names, or None if there is none."""
    done = attempt(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return done.stdout.strip() or None


def is_ancestor(repo: Path, earlier: str, later: str) -> bool:
    """Return whether `later` holds `earlier`. A commit holds itself."""
    if earlier == later:
        return True
    return attempt(repo, "merge-base", "--is-ancestor", earlier, later).returncode == 0


def uncommitted(checkout: Path) -> list[Path]:
    """Return the files that differ from HEAD, ignored ones aside."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none")
    listed = os.fsdecode(pipe(checkout, "status", *options, env={"GIT_OPTIONAL_LOCKS": "0"}))
    return [checkout / entry[3:] for entry in listed.split("\0") if entry]


def tips(repo: Path, branch: str) -> tuple[str | None, str | None]:
    """Return the commits of a branch and of its namesake on `origin`, as the repository knows them."""
    local = f"refs/heads/{branch}"
    remote = f"refs/remotes/origin/{branch}"
    listed = run(repo, "for-each-ref", "--format=%(refname) %(objectname)", local, remote)
    found = dict(line.split(" ") for line in listed.split("\n") if line)
    return found.get(local), found.get(remote)


def refs(repo: Path, names: list[str]) -> dict[str, str]:
    """Return the commits of those of the refs that exist, by their full names."""
    if not names:
        return {}
    found = dict(zip(names, _object_ids(repo, names), strict=True))
    return {name: commit for name, commit in found.items() if commit}


def missing(repo: Path, commits: list[str]) -> set[str]:
    """Return those of the commits that the repository lacks."""
    return set(commits).difference(refs(repo, commits))


def _object_ids(repo: Path, names: list[str]) -> list[str | None]:
    asked = "".join(f"{name}\n" for name in names).encode()
    answers = pipe(repo, "cat-file", "--batch-check=%(objectname)", stdin=asked).decode().split("\n")[:-1]
    return [None if " " in answer else answer for answer in answers]


def settings(repo: Path) -> dict[str, str]:
    """Return the configuration that holds in the repository, by keys as git lists them."""
    found = {}
    for entry in run(repo, "config", "--list", "-z").split("\0"):
        key, has_value, value = entry.partition("\n")
        if has_value:
            found[key] = value
        elif key:
            found[key] = "true"
    return found


def is_on(value: str | None) -> bool:
    """Return whether git would read a setting's value as true."""
    return value is not None and value.lower() not in ("", "false", "no", "off", "0")


# Facts that are read from git's files, because every command needs them


def toplevel(folder: Path) -> Path | None:
    """Return the checkout that the folder lies in, if any."""
    for candidate in (folder, *folder.parents):
        if is_checkout(candidate):
            return candidate
    return None


def is_checkout(folder: Path) -> bool:
    """Return whether the folder has a `.git` that git takes for a repository."""
    try:
        head = git_dir(folder) / "HEAD"
        return (folder / ".git").exists() and _is_git_dir(folder / ".git", head.stat().st_mtime_ns)
    except (OSError, ValueError):
        return False


@lru_cache(maxsize=1024)
def _is_git_dir(path: Path, _head_changed: int) -> bool:
    """Ask git, once for each time at which the folder's HEAD was changed."""
    with environment(lambda: os.environ):
        return attempt("/", "rev-parse", "--resolve-git-dir", str(path.absolute())).returncode == 0


def source(checkout: Path) -> Path | None:
    """Return the repository that a private clone was made from, or None for any other checkout."""
    try:
        return Path(os.fsdecode((git_dir(checkout) / SOURCE_FILE).read_bytes()))
    except OSError:
        return None


def main_checkout(checkout: Path) -> Path:
    """Return the user's own checkout that a worktree or a private clone belongs to."""
    checkout = source(checkout) or checkout
    common = common_dir(checkout)
    if common == git_dir(checkout):
        return checkout
    if common.name == ".git":
        return common.parent
    return common


def git_dir(checkout: Path) -> Path:
    """Return the git folder that has the checkout's HEAD and index."""
    marker = checkout / ".git"
    if marker.is_file():
        target = marker.read_text().removeprefix("gitdir:").strip()
        return (checkout / target).resolve()
    if marker.exists():
        return marker
    return checkout  # a bare repository


def common_dir(checkout: Path) -> Path:
    """Return the git folder that has the checkout's objects and refs. A repository's worktrees share it."""
    own = git_dir(checkout)
    pointer = own / "commondir"
    if pointer.exists():
        return (own / pointer.read_text().strip()).resolve()
    return own


def branch(checkout: Path) -> str | None:
    """Return the branch that the checkout is on, or None if its HEAD is detached."""
    try:
        head = (git_dir(checkout) / "HEAD").read_text().strip()
    except OSError:
        return None
    if head == "ref: refs/heads/.invalid":  # the reftable format keeps HEAD elsewhere
        return attempt(checkout, "branch", "--show-current").stdout.strip() or None
    if head.startswith("ref: "):
        return head.removeprefix("ref: refs/heads/")
    return None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock file against other threads and processes. It is released if its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
