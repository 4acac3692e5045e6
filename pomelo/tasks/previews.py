"""Showing what a call that waits for approval would change, from the node that has the file."""

from pomelo.core.records import Address
from pomelo.sessions import approvals
from pomelo.store import sessions, transfers, workspaces
from pomelo.tasks.base import Run, task


@task("pomelo.preview")
def preview(run: Run) -> None:
    """Leaves a `previews.Preview` as a parcel, which keeps the file's content out of the task's result."""
    from pomelo.sessions import previews

    session = sessions.get(run.store, Address.from_key(run.params["session"]))
    request = approvals.find(session, run.params["request"])
    folder = workspaces.get(run.store, session.project, session.workspace).path
    transfers.leave(run.store, run.params["parcel"], previews.preview(request, folder).model_dump_json())
