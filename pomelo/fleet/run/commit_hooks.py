"""Running the hooks that `git commit` runs, for a commit that is made without it."""

import os
import shlex
from pathlib import Path

from pomelo.fleet.run import checks
from pomelo.fleet.run.capturing import Capture
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.vcs import git, staging
from pomelo.workspaces import shell


class Refusal(Exception):
    """A hook refused the commit."""

    def __init__(self, hook: str, finished: shell.Finished) -> None:
        self.hook = hook
        self.finished = finished


def has(taken: Capture, hook: str) -> bool:
    return os.access(taken.hooks / hook, os.X_OK)


def before_commit(driver: TicketRun, taken: Capture) -> None:
    """Runs `pre-commit`, which may change files. Raises Refusal."""
    _run(driver, taken, "pre-commit")


def message(driver: TicketRun, taken: Capture, text: str) -> str:
    """The commit's message as the hooks for messages leave it. Raises Refusal."""
    if not has(taken, "prepare-commit-msg") and not has(taken, "commit-msg"):
        return text
    file = git.git_dir(taken.checkout) / "COMMIT_EDITMSG"
    file.write_text(text, encoding="utf-8")
    _run(driver, taken, "prepare-commit-msg", str(file), "message")
    _run(driver, taken, "commit-msg", str(file))
    return git.pipe(taken.checkout, "stripspace", stdin=file.read_bytes()).decode(errors="replace")


def after_commit(driver: TicketRun, taken: Capture, commit: str) -> None:
    """Runs `post-commit` with the checkout on the commit. As in git, its exit status changes nothing."""
    if taken.is_committed or not has(taken, "post-commit"):
        return
    if git.attempt(taken.checkout, "reset", "--quiet", commit, "--").returncode == 0:
        env = driver.env | {"PATH": _path(driver, taken.checkout)}
        shell.run(shlex.quote(str(taken.hooks / "post-commit")), taken.checkout, env, driver.config.fleet.timeout)


def _run(driver: TicketRun, taken: Capture, hook: str, *arguments: str) -> None:
    if not has(taken, hook):
        return
    with staging.staged(taken.checkout, taken.left_out) as index:
        variables = {**index.env, "GIT_EDITOR": ":", "PATH": _path(driver, taken.checkout)}
        assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        command = shlex.join([str(taken.hooks / hook), *arguments])
        finished = checks.run_in_place(driver, f"{assignments} {command}", taken.checkout)
    if finished.status:
        raise Refusal(hook, finished)


def _path(driver: TicketRun, checkout: Path) -> str:
    """Git gives a hook its own programs, such as `git-sh-setup`."""
    return os.pathsep.join([git.run(checkout, "--exec-path"), driver.env.get("PATH", os.defpath)])
