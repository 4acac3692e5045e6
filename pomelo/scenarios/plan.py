"""Building a batch from a user's paths and options, on the user's machine."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pomelo.agents import registry
from pomelo.core.errors import Invalid
from pomelo.scenarios import artifacts, loader, project
from pomelo.scenarios.batch import Batch, Entry
from pomelo.scenarios.config import complaint
from pomelo.scenarios.scenario import Scenario


@dataclass
class Options:
    """The options of `pom scenario run`. `env` holds NAME or NAME=VALUE."""

    agent: str | None = None
    runs: int | None = None
    timeout: float | None = None
    tags: Sequence[str] = ()
    concurrency: int | None = None
    env: Sequence[str] = ()
    out: str | os.PathLike[str] | None = None
    nodes: bool = False
    model: str | None = None


def plan(paths: Sequence[str | os.PathLike[str]], options: Options, cwd: Path) -> tuple[Batch, list[str]]:
    """Return the batch, and the notices that its submitter should see first."""
    named = [Path(path) for path in paths]
    scenarios, notices = loader.load_all(named, cwd, options.tags)
    given = None
    if options.agent is not None:
        given = project.split_command(options.agent, "--agent")
    overrides: dict[str, Any] = {}
    if options.runs is not None:
        overrides["runs"] = options.runs
    if options.timeout is not None:
        overrides["timeout"] = options.timeout
    try:
        batch = Batch(
            entries=[_entry(Scenario(**dict(scenario) | overrides), given, cwd) for scenario in scenarios],
            concurrency=options.concurrency,
            model=options.model,
            selection=loader.selection(named, cwd, options.tags),
            spread=options.nodes,
            cwd=str(cwd),
            out=str(out_folder(options.out, cwd)),
        )
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"]
        if problem["loc"]:
            message = f"--{problem['loc'][0]}: {complaint(message)}"
        raise Invalid(message.removeprefix("Value error, ")) from None
    if batch.model and not batch.hosted:
        raise Invalid(f"--model goes with --agent {registry.default_name()}")
    for scenario in scenarios:
        notices += scenario.notices
    return batch, notices


def out_folder(out: str | os.PathLike[str] | None, cwd: Path) -> Path:
    """Return where artifacts go: `out`, or else the project's `artifacts_dir`, or else `runs`."""
    if out is not None:
        return (cwd / out).resolve()
    found = project.find(cwd)
    return (found.path(found.artifacts_dir) or cwd / "runs").resolve()


def keep_out_of_git(out: Path) -> None:
    """Create the default folder of artifacts with a .gitignore, unless it exists."""
    if not out.exists():
        artifacts.write(out / ".gitignore", b"*\n")


def _entry(scenario: Scenario, given: list[str] | None, cwd: Path) -> Entry:
    argv = given or loader.project_of(scenario.file, cwd).argv(cwd)
    if argv is None:
        raise Invalid(f"{scenario.file}: no agent; pass --agent COMMAND, or set `command` in pome.json")
    if argv == [registry.default_name()]:
        return Entry(scenario=scenario, argv=None)
    return Entry(scenario=scenario, argv=argv)
