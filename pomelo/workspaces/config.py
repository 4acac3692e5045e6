"""`pom.yml`. Unknown keys are fine, except one so near `policy` that ignoring it would run agents without one."""

import difflib
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from pomelo.core import documents, requests, texts
from pomelo.core.errors import Invalid
from pomelo.core.prices import Prices
from pomelo.core.wire import Model
from pomelo.vcs import git

FILE_NAMES = ("pom.yml", "pom.yaml")
DEFAULT_POLICY_TIMEOUT_S = 5.0


def _one_or_more(value: Any) -> Any:
    if isinstance(value, str):
        return [value]
    return value


def _list_or_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return list(value)
    return value


OneOrMore = Annotated[list[str], BeforeValidator(_one_or_more)]


class Section(Model):
    """A part of `pom.yml` that is made of `key: value` lines."""

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, data: Any) -> Any:
        """Accept keys in any letter case, with dashes or underscores. An empty value counts as none."""
        if isinstance(data, str) and ":\xa0" in data:  # YAML takes such a line for plain text
            raise ValueError("replace the no-break space after the colon with a plain one")
        if not isinstance(data, dict):
            raise ValueError("expected `key: value` lines")
        return {_plain(key): value for key, value in data.items() if value is not None}


class Agents(Section):
    policy: str | None = None
    policy_timeout_sec: requests.Seconds | Annotated[float, Field(lt=0)] = DEFAULT_POLICY_TIMEOUT_S
    permission_mode: requests.PermissionMode | None = None
    project_config: bool = False  # agents get the skills, subagents, commands, hooks and MCP servers of the folder
    max_started: int = Field(default=5, ge=0)  # live sessions that agents have started in one workspace

    @property
    def policy_timeout(self) -> float:
        """The seconds that the policy may take. A setting that is not positive means the default."""
        if self.policy_timeout_sec > 0:
            return self.policy_timeout_sec
        return DEFAULT_POLICY_TIMEOUT_S


class WorkspaceSetup(Section):
    copy_files: OneOrMore = Field(default=[], alias="copy")
    setup: OneOrMore = []
    teardown: OneOrMore = []
    timeout: requests.Seconds = 1800


class FleetCommands(Section):
    on_done: OneOrMore = []
    on_failed: OneOrMore = []
    on_blocked: OneOrMore = []
    on_settled: OneOrMore = []
    on_end: OneOrMore = []
    timeout: requests.Seconds = 300
    land_check: requests.Prompt | None = None
    land_timeout: Annotated[requests.Seconds, Field(gt=0)] = 3600


class Config(Section):
    session: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    default_branch: str | None = None
    repos: Annotated[list[str], BeforeValidator(_list_or_keys)] = []
    agents: Agents = Field(default_factory=Agents)
    workspace: WorkspaceSetup = Field(default_factory=WorkspaceSetup)
    fleet: FleetCommands = Field(default_factory=FleetCommands)
    prices: Prices = {}


def find(folder: Path) -> Path | None:
    """Return the folder's own `pom.yml`, if it has one."""
    for name in FILE_NAMES:
        path = folder / name
        # A dangling link counts, so that it is an error and not a project without a policy.
        if path.exists() or path.is_symlink():
            return path
    return None


def load(root: Path) -> Config:
    """Return the project's settings, or the defaults if it has no file. The file is read anew at each call."""
    path = find(root)
    if path:
        return _parse(texts.read(path), str(path))
    if not root.is_dir():  # else a project that was moved would seem to have no policy
        raise Invalid(f"the project's folder {root} is gone; move it back, or `pom ws delete --force` its workspaces")
    return _parse("", "")


def load_from_branch(root: Path, branch: str) -> Config | None:
    """Return the settings that a branch of the project's repository has, or None if it has no file."""
    for name in FILE_NAMES:
        shown = git.attempt(root, "cat-file", "blob", f"refs/heads/{branch}:./{name}")
        if shown.returncode == 0:
            return _parse(shown.stdout, f"{name} on {branch}")
    return None


def leads_outside(path: str) -> bool:
    """Return whether a path in the settings can lead out of the project's folder."""
    return Path(path).is_absolute() or ".." in Path(path).parts


@lru_cache(maxsize=64)
def _parse(text: str, source: str) -> Config:
    data = documents.parse_yaml(text, source)
    if data is None:
        data = {}
    config = requests.parse(Config, data, source)
    if not config.agents.policy:
        misplaced = _misplaced_policy(data)
        if misplaced:
            raise Invalid(f"{source}: `{misplaced}` would be ignored; the key is `policy`, indented under `agents:`")
    for repo in config.repos:
        if leads_outside(repo):
            raise Invalid(f"{source}: repos: {repo!r} must be a folder beside this file")
    return config


def _misplaced_policy(data: dict[Any, Any]) -> str | None:
    """Return a key that looks like a misplaced or misspelt `agents.policy`, if there is one."""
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
