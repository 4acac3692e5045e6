"""Running a check or a git hook on a ticket's time."""

import signal
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.records import Workspace
from pomelo.fleet.run import conditions, limits
from pomelo.fleet.run.results import Finish
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.runner import kept
from pomelo.runner.command import Command
from pomelo.workspaces import lifecycle


def execute(run: TicketRun, command: str, folder: Path, workspace: Workspace) -> kept.Finished | Finish:
    """Run a shell command in a folder of the workspace. The ticket fails if its time runs out meanwhile.

    The command leaves no process behind, and is ended when the ticket is cancelled or moves.
    """
    env = run.env | lifecycle.variables(workspace) | {"POM_TICKET": run.ticket.id}
    timeout_s = max(run.time_left_ms, 1) / 1000
    finished = kept.run(Command.shell(command, folder, env), timeout_s, is_unwanted=run.is_unwanted)
    if finished.timed_out:
        run.note("output", finished.output)
        return limits.timed_out(run)
    if finished.status == -signal.SIGKILL:  # from outside: it says nothing about the work
        raise PomeloError("its check was killed", details={"output": finished.output})
    lacked_space = finished.status != 0 and conditions.is_disk_to_blame(run, finished.output)
    if not lacked_space:
        run.budget.spend(finished.seconds)
    return finished
