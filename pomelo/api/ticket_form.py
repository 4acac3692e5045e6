"""What the app's form for a new ticket offers, and whose variables such a ticket runs with."""

from pathlib import Path

from pomelo.api.feed_parts import Json
from pomelo.core.errors import Invalid
from pomelo.core.settings import Home
from pomelo.fleet import environments
from pomelo.fleet.intake.branches import PREFIX
from pomelo.fleet.records import Batch
from pomelo.store import batches, workspaces
from pomelo.store.connection import Store
from pomelo.vcs import git

BATCHES_OFFERED = 20


def projects(store: Store, node: str) -> list[Json]:
    """Describe the projects that this node has a folder of, each with the newest batches whose variables it holds."""
    described = []
    for project, folder in workspaces.folders_of_node(store, node).items():
        if not Path(folder).is_dir():
            continue
        newest = [Batch.find(store, name) for name in batches.newest(store, project, BATCHES_OFFERED)]
        lenders = [batch for batch in newest if batch and batch.vault_on(node)]
        offered = [{"batch": batch.id, "created_ms": batch.created_ms} for batch in lenders]
        described.append({"project": project, "folder": folder, "batches": offered})
    return described


def branches(folder: str) -> Json:
    """Return the branch that a folder is on, and those that work could land on: all but the tickets' own."""
    checkout = git.toplevel(Path(folder))
    if checkout is None:  # a project of several repositories
        return {"current": None, "names": []}
    listed = git.run(checkout, "for-each-ref", "--format=%(refname)", "refs/heads/", "refs/remotes/origin/")
    names = {ref.removeprefix("refs/heads/").removeprefix("refs/remotes/origin/") for ref in listed.split()}
    offered = sorted(name for name in names if name != "HEAD" and not name.startswith(PREFIX))
    return {"current": git.branch(checkout), "names": offered}


def variables_of(store: Store, home: Home, project: str | None, batch_id: str) -> dict[str, str]:
    """Return the variables that a batch of this project runs with. Raise Invalid rather than give other ones."""
    batch = Batch.load(store, batch_id)
    if batch.project != project:
        raise Invalid(f"the batch {batch.id} is of another project, so its variables are not used")
    advice = "choose the node's own, or submit from a shell"
    if not batch.vault_on(home.node) or environments.is_replaced(home, batch):
        raise Invalid(f"{home.node} does not hold the variables of the batch {batch.id}; {advice}")
    try:
        return environments.load(home, batch)
    except environments.EnvironmentLost:
        raise Invalid(f"the variables of the batch {batch.id} were lost when the stack restarted; {advice}") from None
