"""`pom gc` on each node's disk. `fleet/gc.py` has decided what goes."""

import shutil
from contextlib import suppress
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.fleet import task_types
from pomelo.store import tickets, workspaces
from pomelo.tasks.base import Run, implements
from pomelo.vcs import git
from pomelo.workspaces import config, projects


@implements(task_types.GC_FILES)
def collect_files(run: Run, params: task_types.GcFilesParams) -> None:
    """Remove the conversations' folders, the tickets' own files, and the refs that held unfinished work."""
    from pomelo.vcs import packs

    for conversation_id in params.conversation_ids:
        shutil.rmtree(run.home.path / "sessions" / conversation_id, ignore_errors=True)
    _remove_ticket_files(run, params.cutoff_ms)
    root = Path(params.root)
    commits = set(params.commits)
    with suppress(PomeloError, OSError):  # the project may be gone
        for repo in projects.repositories(root, config.load(root)).values():
            refs = git.run(repo, "for-each-ref", "--format=%(refname)", packs.KEPT).split()
            deletions = "".join(f"delete {ref}\n" for ref in refs if ref.rpartition("/")[2] in commits)
            git.pipe(repo, "update-ref", "--stdin", stdin=deletions.encode())


def _remove_ticket_files(run: Run, cutoff_ms: int) -> None:
    """Remove old output of commands, old marks of ended tickets, and MCP configs that no ticket names any more."""
    folder = run.home.path / "tickets"
    configs = list(folder.glob("*.mcp"))
    in_use: set[str] = set()
    if configs:
        for project in workspaces.projects(run.store):
            in_use.update(Path(file).name for file in tickets.mcp_config_files(run.store, project))
    for path in [*configs, *folder.glob("*.output"), *folder.glob("*.ended")]:
        with suppress(FileNotFoundError):
            if path.name not in in_use and path.stat().st_mtime * 1000 < cutoff_ms:
                path.unlink()
