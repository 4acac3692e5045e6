"""Running a scenario's agent as a command, and saying how it ended."""

import signal
from collections.abc import Callable

from pomelo.runner import pooled
from pomelo.runner.command import Command
from pomelo.runner.output import Output
from pomelo.scenarios.results import Outcome

MAX_OUTPUT = 1024 * 1024  # of each stream; half from its start and half from its end


def run(argv: list[str], cwd: str, env: dict[str, str], timeout: float, stop: Callable[[], bool]) -> Outcome:
    """Run the agent once, and leave none of its processes behind. `env` must hold `pooled.RUN_MARK`.

    Raises `Cancelled` soon after `stop` returns true.
    """
    try:
        captured = pooled.run(Command(argv, cwd, env), timeout, MAX_OUTPUT, stop)
    except pooled.CannotStart as error:
        return Outcome(failure=f"the agent did not start: {error}")
    outcome = Outcome(_text(captured.stdout), _text(captured.stderr))
    if captured.timed_out:
        outcome.failure = timed_out(timeout)
    else:
        outcome.exit_code = captured.status
        outcome.failure = _failure(captured.status)
    for name, output in (("stdout", captured.stdout), ("stderr", captured.stderr)):
        if output.left_out:
            outcome.notices.append(f"{output.left_out:,} bytes were left out of the middle of the agent's {name}")
    return outcome


def timed_out(timeout: float) -> str:
    """Return the failure of an agent that ran out of time."""
    return f"the agent timed out after {timeout:g} s"


def _text(output: Output) -> str:
    return output.text(gap=f"\n[{output.left_out:,} bytes left out]\n")


def _failure(status: int) -> str | None:
    if status < 0:
        return f"the agent was killed by signal {-status} ({signal.strsignal(-status)})"
    if status > 0:
        return f"the agent exited with status {status}"
    return None
