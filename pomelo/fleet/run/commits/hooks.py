"""Running the hooks that `git commit` runs, for a commit that is made without it."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from pomelo.fleet.run import commands
from pomelo.fleet.run.results import Finish
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.runner import kept
from pomelo.runner.command import Command
from pomelo.vcs import git, staging
from pomelo.vcs.captures import Capture


@dataclass(frozen=True)
class Refusal:
    """A hook has refused the commit."""

    hook: str
    finished: kept.Finished


def needs_pre_commit(capture: Capture) -> bool:
    return not capture.is_committed and _has(capture, "pre-commit")


def pre_commit(run: TicketRun, captures: list[Capture]) -> Refusal | Finish | None:
    """Run `pre-commit`, which may change files, in each checkout until it fails in one."""
    for capture in captures:
        failure = _run_hook(run, capture, "pre-commit")
        if failure:
            return failure
    return None


def edit_message(run: TicketRun, capture: Capture, text: str) -> str | Refusal | Finish:
    """Return the commit's message as the hooks for messages leave it."""
    if not _has(capture, "prepare-commit-msg") and not _has(capture, "commit-msg"):
        return text
    file = git.git_dir(capture.checkout) / "COMMIT_EDITMSG"
    file.write_text(text, encoding="utf-8")
    failure = _run_hook(run, capture, "prepare-commit-msg", str(file), "message")
    if failure is None:
        failure = _run_hook(run, capture, "commit-msg", str(file))
    if failure:
        return failure
    return git.pipe(capture.checkout, "stripspace", stdin=file.read_bytes()).decode(errors="replace")


def post_commit(run: TicketRun, capture: Capture, commit: str) -> None:
    """Run `post-commit` with the checkout on the commit. As in git, its exit status changes nothing."""
    if capture.is_committed or not _has(capture, "post-commit"):
        return
    if git.attempt(capture.checkout, "reset", "--quiet", commit, "--").returncode == 0:
        env = run.env | {"PATH": _search_path(run, capture.checkout)}
        command = shlex.quote(str(capture.hooks / "post-commit"))
        kept.run(Command.shell(command, capture.checkout, env), run.config.fleet.timeout)


def _has(capture: Capture, hook: str) -> bool:
    return os.access(capture.hooks / hook, os.X_OK)


def _run_hook(run: TicketRun, capture: Capture, hook: str, *arguments: str) -> Refusal | Finish | None:
    """Run a hook, if the project has it, on an index that has all of the work staged."""
    if not _has(capture, hook):
        return None
    with staging.staged(capture.checkout, capture.left_out) as index:
        variables = {**index.env, "GIT_EDITOR": ":", "PATH": _search_path(run, capture.checkout)}
        assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        command = shlex.join([str(capture.hooks / hook), *arguments])
        finished = commands.execute(run, f"{assignments} {command}", capture.checkout, run.workspace)
    if isinstance(finished, Finish):
        return finished
    if finished.status:
        return Refusal(hook, finished)
    return None


def _search_path(run: TicketRun, checkout: Path) -> str:
    """Return a hook's PATH. Git gives a hook its own programs, such as `git-sh-setup`."""
    return os.pathsep.join([git.run(checkout, "--exec-path"), run.env.get("PATH", os.defpath)])
