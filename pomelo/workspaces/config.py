"""`pom.yml`. Unknown keys are fine, except one so near `policy` that ignoring it would run agents without one."""

import difflib
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from pomelo.core import documents, requests, texts
from pomelo.core.errors import Invalid
from pomelo.core.wire import Model
from pomelo.vcs import git

FILE_NAMES = ("pom.yml", "pom.yaml")
DEFAULT_POLICY_TIMEOUT_S = 5.0
OneOrMore = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Section(Model):
    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, data: Any) -> Any:
        """Keys in any letter case, with dashes or underscores; an empty value is no value."""
        if not isinstance(data, dict):
            raise ValueError("expected `key: value` lines")
        return {_plain(key): value for key, value in data.items() if value is not None}


class Agents(Section):
    policy: str | None = None
    policy_timeout_sec: requests.Seconds | Annotated[float, Field(lt=0)] = DEFAULT_POLICY_TIMEOUT_S
    permission_mode: requests.PermissionMode | None = None
    max_started: int = Field(default=5, ge=0)  # live sessions that agents have started in one workspace

    @property
    def policy_timeout(self) -> float:
        return self.policy_timeout_sec if self.policy_timeout_sec > 0 else DEFAULT_POLICY_TIMEOUT_S


class WorkspaceSetup(Section):
    copy_files: OneOrMore = Field(default=[], alias="copy")
    setup: OneOrMore = []
    teardown: OneOrMore = []
    timeout: requests.Seconds = 1800


class FleetCommands(Section):
    on_done: OneOrMore = []
    on_blocked: OneOrMore = []
    on_end: OneOrMore = []
    timeout: requests.Seconds = 300


class Config(Section):
    session: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    default_branch: str | None = None
    repos: Annotated[list[str], BeforeValidator(lambda value: list(value) if isinstance(value, dict) else value)] = []
    agents: Agents = Field(default_factory=Agents)
    workspace: WorkspaceSetup = Field(default_factory=WorkspaceSetup)
    fleet: FleetCommands = Field(default_factory=FleetCommands)


def find(folder: Path) -> Path | None:
    # A dangling link counts, so that it is an error and not a project without a policy.
    return next((path for name in FILE_NAMES if (path := folder / name).exists() or path.is_symlink()), None)


def load(root: Path) -> Config:
    """Reads the file anew at each call."""
    path = find(root)
    if path is None and not root.is_dir():  # else a project that was moved would seem to have no policy
        raise Invalid(f"the project's folder {root} is gone; move it back, or `pom ws delete --force` its workspaces")
    return _parse(texts.read(path), str(path)) if path else _parse("", "")


def load_from_branch(root: Path, branch: str) -> Config | None:
    """The file as that branch of the project's repository has it. None if it has none."""
    for name in FILE_NAMES:
        shown = git.attempt(root, "cat-file", "blob", f"refs/heads/{branch}:./{name}")
        if shown.returncode == 0:
            return _parse(shown.stdout, f"{name} on {branch}")
    return None


@lru_cache(maxsize=64)
def _parse(text: str, source: str) -> Config:
    data = documents.parse_yaml(text, source)
    config = requests.parse(Config, {} if data is None else data, source)
    if not config.agents.policy and (stray := _misplaced_policy(data or {})):
        raise Invalid(f"{source}: `{stray}` would be ignored; the key is `policy`, indented under `agents:`")
    if bad := [repo for repo in config.repos if Path(repo).is_absolute() or ".." in Path(repo).parts]:
        raise Invalid(f"{source}: repos: {bad[0]!r} must be a folder beside this file")
    return config


def _misplaced_policy(data: dict[Any, Any]) -> str | None:
    for key, value in data.items():
        if _plain(key) == "policy" and isinstance(value, str):
            return str(key)
        if _near(key, "agents") and isinstance(value, dict):
            for inner, command in value.items():
                if command and isinstance(command, str) and _near(inner, "policy"):
                    return f"{key}.{inner}"
    return None


def _near(key: Any, word: str) -> bool:
    return difflib.SequenceMatcher(None, _plain(key), word).ratio() >= 0.7


def _plain(key: Any) -> str:
    return str(key).strip().lower().replace("-", "_")
