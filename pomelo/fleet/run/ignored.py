"""Files that the agent wrote and git ignores. One of them may be a part of the work that a broad pattern hides."""

import os
from contextlib import suppress
from pathlib import Path

from pomelo.agents.claude import edits
from pomelo.core.errors import Invalid
from pomelo.fleet.run.capturing import Captures
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.sessions import reading
from pomelo.store import sessions
from pomelo.vcs import git


def written_by_agent(driver: TicketRun, captures: Captures) -> list[str]:
    """Those that it wrote with its file tools, as paths from its folder. What its commands build is not among them."""
    written = _written(driver)
    found = []
    for taken in captures.values():
        root = taken.checkout.resolve()
        names = {str(path.relative_to(root)) for path in written if path.is_relative_to(root) and path.is_file()}
        missing = names.difference(taken.changed, taken.left_out)
        if missing:
            options = ("-z", "--others", "--ignored", "--exclude-standard")
            listed = git.run(root, "ls-files", *options, "--", *missing, env={"GIT_LITERAL_PATHSPECS": "1"})
            found += [taken.checkout / name for name in listed.split("\0") if name]
    return [os.path.relpath(path, driver.workspace.path) for path in found]


def _written(driver: TicketRun) -> set[Path]:
    session = sessions.get(driver.store, driver.main)
    paths = set()
    for call in reading.tool_calls(sessions.turns(driver.store, session, driver.work.dialogue.turns)):
        if not call.is_error:
            with suppress(Invalid, KeyError):
                paths.add(Path(driver.workspace.path, edits.path_of(call.name, call.input)).resolve())
    return paths
