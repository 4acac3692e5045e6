"""One run: fresh twins, the agent, the verdicts and the artifacts."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pomelo import twins
from pomelo.core import platform
from pomelo.runner import pooled
from pomelo.runner.command import COMMAND_MARK
from pomelo.scenarios import artifacts, command, judge, scoring
from pomelo.scenarios.environment import Variables
from pomelo.scenarios.results import FILES_LOST, Outcome, RunResult
from pomelo.scenarios.scenario import Scenario

MAX_AGENT_BYTES = 10 * 1024 * 1024
MAX_AGENT_FILES = 200


@dataclass(frozen=True)
class Task:
    """All that an agent is told. The criteria and the expected behaviour are not in it."""

    prompt: str
    timeout: float
    env: dict[str, str]
    twins: twins.Run


Agent = Callable[[Task], Outcome]


def command_agent(argv: list[str], cwd: str, stop: Callable[[], bool]) -> Agent:
    """Return an agent that runs a command in `cwd`, until it ends or `stop` says so."""
    # Where the stack cannot adopt orphans, this keeps a detached child of the agent from passing as
    # an operator.
    mark = {} if platform.LINUX else {COMMAND_MARK: "1"}
    return lambda task: command.run(argv, cwd, {**task.env, **mark, "POME_TASK": task.prompt}, task.timeout, stop)


def run(scenario: Scenario, agent: Agent, variables: Variables, run_id: str) -> tuple[RunResult, artifacts.Files]:
    """Run the agent once against fresh twins, and return its result and its artifacts.

    Raise `Invalid`, before the agent starts, if the judge has no key.
    """
    began = time.monotonic()
    chosen_judge = judge.choose(variables.judge, scenario.judge) if scenario.judged else None
    with tempfile.TemporaryDirectory(prefix="pom-run-", ignore_cleanup_errors=True) as scratch:
        with twins.serve(scenario.load_seeds()) as served:
            env = {**variables.agent, **served.env, pooled.RUN_MARK: run_id, "POME_ARTIFACTS_DIR": scratch}
            # A proxy cannot reach this machine's loopback.
            direct = "127.0.0.1,localhost"
            listed = env.get("no_proxy") or env.get("NO_PROXY")
            if listed:
                direct = f"{listed},{direct}"
            env |= {"NO_PROXY": direct, "no_proxy": direct}
            outcome = agent(Task(scenario.prompt, scenario.timeout, env, served))
        secrets = [served.token, *variables.secrets()]
        outcome.files = _agent_files(scratch, secrets, outcome.notices)
    outcome = replace(
        outcome,
        stdout=twins.redact(outcome.stdout, secrets),
        stderr=twins.redact(outcome.stderr, secrets),
        failure=outcome.failure and twins.redact(outcome.failure, secrets),
        session=_redacted(outcome.session, secrets),
    )
    evidence = served.evidence()
    decided = scoring.decide_deterministic(scenario, evidence)
    records = {twin: seen.dump(secrets) for twin, seen in evidence.items()}
    result = scoring.conclude(scenario, decided, records, outcome, chosen_judge)
    for criterion in result.criteria:
        criterion.reason = twins.redact(criterion.reason, secrets)
    result.seconds = round(time.monotonic() - began, 3)
    return result, artifacts.of_run(records, outcome)


def _redacted(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {name: _redacted(item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, secrets) for item in value]
    if isinstance(value, str):
        return twins.redact(value, secrets)
    return value


def _agent_files(scratch: str, secrets: Iterable[str], notices: list[str]) -> artifacts.Files:
    """Read the files that the agent left, without secrets. Add a notice if some are not kept."""
    files: artifacts.Files = {}
    room = MAX_AGENT_BYTES
    lost = False
    for path in (Path(folder, name) for folder, _, names in os.walk(scratch) for name in sorted(names)):
        readable = not path.is_symlink() and path.is_file() and os.access(path, os.R_OK)
        if not readable or path.stat().st_size > room or len(files) == MAX_AGENT_FILES:
            lost = True
            continue
        room -= path.stat().st_size
        name = os.fsencode(path.relative_to(scratch)).decode(errors="replace")
        text = twins.redact(path.read_bytes().decode(errors="surrogateescape"), secrets)
        files[name] = text.encode(errors="surrogateescape")
    if lost:
        notices.append(FILES_LOST)
    return files
