"""A stack of its own, with a scratch HOME, a dummy token and the scripted model."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from pomelo.agents import registry
from pomelo.client.client import Client
from pomelo.core import stack
from pomelo.core.settings import Home
from pomelo.testing.model import ScriptedModel

T = TypeVar("T")
TRUSTED_FOLDERS = 1000


def eventually(look: Callable[[], T], timeout: float = 60) -> T:
    """Call `look` until it returns a true value, and return that. Raises AssertionError at the timeout."""
    began = time.monotonic()
    while True:
        found = look()
        if found:
            return found
        waited = time.monotonic() - began
        if waited > timeout:
            raise AssertionError(f"still {found!r} after {timeout} s")
        time.sleep(min(max(waited / 10, 0.02), 0.2))  # a long wait must not keep the stack busy


class Sandbox:
    """A scratch stack for tests, which starts with its first command.

    `env` adds to its clean environment, or replaces parts of it.

    Claude Code gives up at the model's first error, unless `retries` lets it try for its usual three minutes.
    """

    def __init__(
        self, env: dict[str, str] | None = None, model: ScriptedModel | None = None, retries: bool = False
    ) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="pom-")).resolve()
        self.model = model or ScriptedModel()
        self._owns_model = model is None
        self.user_home = self.root / "home"
        claude = registry.get("claude")
        self.env = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
            "LANG": "C.UTF-8",
            "HOME": str(self.user_home),
            "POM_HOME": str(self.root / "state"),
            "POM_CLAUDE": os.environ.get("POM_CLAUDE") or claude.bundled_program() or claude.find_program(os.environ),
            "POM_API_PORT": "0",
            "POM_FLOWER_PORT": "0",
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_AUTH_TOKEN": "dummy-token",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",  # it would clone from GitHub, also over ssh
            "DISABLE_INSTALLATION_CHECKS": "1",  # they ask the package manager, for a tenth of a short session's CPU
            **(env or {}),
        }
        if not retries:
            self.env.setdefault("CLAUDE_CODE_MAX_RETRIES", "0")
        self.home = Home(self.env["POM_HOME"])
        self.home.create()
        stack.mark_as_scratch(self.home)
        self._numbers = itertools.count()
        (self.user_home / ".claude").mkdir(parents=True)
        (self.user_home / ".gitconfig").write_text("[user]\nname = Sandbox\nemail = sandbox@example.com\n")
        trusted = {str(self.root / f"repo-{n}"): {"hasTrustDialogAccepted": True} for n in range(TRUSTED_FOLDERS)}
        (self.user_home / ".claude.json").write_text(json.dumps({"hasCompletedOnboarding": True, "projects": trusted}))

    def project(self, files: dict[str, str] | None = None, trusted: bool = True) -> "Project":
        """A new git repository on `main`, with these files committed. A file with a `#!` line is executable."""
        prefix = "repo" if trusted else "untrusted"
        project = Project(self, self.root / f"{prefix}-{next(self._numbers)}")
        project.write({"README.md": "# Example\n", **(files or {})})
        project.git("init", "--quiet", "--initial-branch=main")
        project.git("add", ".")
        project.git("commit", "--quiet", "--message", "Start")
        return project

    @contextmanager
    def projects(self) -> Iterator[Callable[..., "Project"]]:
        """Reset the model, and yield a function like `project`. The sessions of its projects are stopped afterwards."""
        made: list[Project] = []

        def make(*args: Any, **options: Any) -> Project:
            made.append(self.project(*args, **options))
            return made[-1]

        self.model.reset()
        try:
            yield make
        finally:
            for project in made:
                project.stop_all()

    def pom(
        self, *words: str, cwd: Path | None = None, env: dict[str, str] | None = None, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-Pm", "pomelo", *words]
        full_env = {**self.env, **(env or {})}
        return subprocess.run(command, cwd=cwd or self.root, env=full_env, capture_output=True, text=True, **options)

    def pid(self, process: str) -> int | None:
        """The id of one of the stack's processes, such as `worker`, or None if it is not running."""
        running = (stack.status(self.home) or {}).get("processes", [])
        return next((entry["pid"] for entry in running if entry["name"] == process), None)

    def close(self) -> None:
        stack.shut_down(self.home)
        if self._owns_model:
            self.model.close()
        for folder in (self.home.run, self.root):
            shutil.rmtree(folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Project:
    """A repository in a sandbox, with a `client` and a `pom` that work on it."""

    def __init__(self, sandbox: Sandbox, path: Path) -> None:
        self.sandbox = sandbox
        self.path = path
        self.model = sandbox.model
        self.client = Client(path, home=sandbox.home.path, env=sandbox.env)

    def pom(self, *words: str, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.sandbox.pom(*words, **{"cwd": self.path, **options})

    def git(self, *words: str) -> str:
        return subprocess.check_output(["git", *words], cwd=self.path, env=self.sandbox.env, text=True).strip()

    def write(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            if text.startswith("#!"):
                path.chmod(0o755)

    def folder(self, workspace: str) -> Path:
        return next(Path(found.path) for found in self.client.workspaces() if found.name == workspace)

    def stop_all(self) -> None:
        if stack.status(self.sandbox.home):
            for session in self.client.ls(all_workspaces=True).sessions:
                if session.alive:
                    self.client.stop(session.handle)
        self.client.close()
