"""`pom gc`: Redis first, and then each node's disk."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from pomelo.core.errors import PomeloError
from pomelo.store import fleet, keys, scenarios, workspaces
from pomelo.store.change import Change
from pomelo.store.jobs import Job
from pomelo.tasks.base import Run, task
from pomelo.workspaces import config, git, projects


@task("pomelo.gc")
def collect(run: Run) -> Any:
    from pomelo.fleet.collecting import Collector

    store, dry_run = run.store, run.params["dry_run"]
    collector = Collector(store, store.now_ms() - int(run.params["older_than"] * 1000), dry_run)
    collector.run()
    for batch in scenarios.older_than(store, collector.cutoff_ms / 1000):
        ended = scenarios.head(store, batch)["state"] != "running"
        collector.counts.scenario_batches += ended and (dry_run or scenarios.delete(store, batch))
    for project in () if dry_run else {*collector.histories, *collector.commits}:
        params: dict[str, Any] = {"histories": collector.histories[project], "commits": collector.commits[project]}
        params["cutoff_ms"] = collector.cutoff_ms
        for node, root in workspaces.project_folders(store, project).items():
            job = Job("pomelo.gc_files", keys.slow_queue(node), project, {**params, "root": root})
            store.commit(job.submit(Change()))
    return collector.counts


@task("pomelo.gc_files")
def collect_files(run: Run) -> None:
    """The conversations' folders, the tickets' own files, and the refs that held unfinished work."""
    from pomelo.fleet import packs

    for history in run.params["histories"]:
        shutil.rmtree(run.home.path / "sessions" / history, ignore_errors=True)
    _remove_ticket_files(run)
    root, commits = Path(run.params["root"]), set(run.params["commits"])
    with suppress(PomeloError, OSError):  # the project may be gone
        for repo in projects.repositories(root, config.load(root)).values():
            refs = git.run(repo, "for-each-ref", "--format=%(refname)", packs.KEPT).split()
            orders = "".join(f"delete {ref}\n" for ref in refs if ref.rpartition("/")[2] in commits)
            git.pipe(repo, "update-ref", "--stdin", stdin=orders.encode())


def _remove_ticket_files(run: Run) -> None:
    """Old output of a batch's commands, and MCP configs, which can hold credentials, that no ticket names any more."""
    folder, specs = run.home.path / "tickets", ""
    if configs := list(folder.glob("*.mcp")):
        tables = [fleet.ProjectKeys(project).specs for project in workspaces.projects(run.store)]
        specs = "".join(spec for table in tables for spec in table.all(run.store).values())
    for path in [*configs, *folder.glob("*.output")]:
        with suppress(FileNotFoundError):
            if path.name not in specs and path.stat().st_mtime * 1000 < run.params["cutoff_ms"]:
                path.unlink()
