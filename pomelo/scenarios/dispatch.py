"""Handing a batch's runs to workers, so that each ends with exactly one result.

A batch has one task for each run that is under way, and one more task, its overseer. A run that
ends starts the next on its own node, in the change that records its result. The overseer is parked
most of the time. It starts runs where a node has room, takes runs back from dead nodes and writes
the report. A `Hold` says which task, on which node, has a run.
"""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import cast

from pomelo import __version__
from pomelo.core import stack
from pomelo.core.errors import Invalid, NotFound, Unavailable
from pomelo.core.settings import Home
from pomelo.scenarios import publishing, reading, task_types
from pomelo.scenarios.batch import Batch
from pomelo.scenarios.environment import Variables
from pomelo.scenarios.results import RunResult, State
from pomelo.scenarios.task_types import BatchParams, RunParams
from pomelo.store import blobs, nodes, workspaces
from pomelo.store import scenarios as stored
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import jobs, queues
from pomelo.store.queue.jobs import Job
from pomelo.store.queue.task_type import TaskType
from pomelo.store.scenarios import Hold

# Agents mostly wait for their model, but too many at once meet its rate limits and their own
# timeouts.
DEFAULT_CONCURRENCY = max(4, min(8, os.cpu_count() or 1))


def submit(store: Store, home: Home, batch: Batch, variables: Variables | None) -> None:
    """Store a batch and start it. Runs already in the batch's folder are not run again.

    `variables` come from a caller on this node, and are None for a caller elsewhere.
    """
    batch.node = home.node
    if variables is None:
        batch.out = str(home.path / "scenarios")
        batch.cwd = folder_on(store, batch, home.node) or ""
        if not batch.cwd and not batch.spread:
            raise NotFound(f"the node {home.node} lacks the project {batch.project}; pass --nodes")
    finished = batch.finished() if batch.folder.exists() else []
    waiting = _without_result(batch, finished)
    if waiting:
        _require_runnable(store, home, batch, variables)
    batch.save()
    description = stored.Description(
        created=batch.created,
        node=batch.node,
        cwd=batch.cwd,
        folder=str(batch.folder),
        titles=[entry.scenario.title for entry in batch.entries[:5]],
        agent=batch.agent,
        model=batch.model,
        planned=batch.planned,
        vault=stash(home, variables),
    )
    results: list[tuple[str, str]] = [(result.status, result.model_dump_json()) for result in finished]
    change = stored.create(batch.id, batch.model_dump_json(), description, results)
    store.commit(_start(change, batch, waiting))  # it is refused only if this call is a repeat


def resume(store: Store, home: Home, batch_id: str, variables: Variables | None) -> None:
    """Start the runs that have no result. A batch that is running or done is left as it is."""
    batch = reading.batch(store, batch_id)
    while True:
        head = stored.head(store, batch_id)
        if head["state"] not in ("cancelled", "paused"):
            return
        if head["vault"] and variables is None and batch.node == home.node:
            variables = kept_variables(home, batch, head["vault"])
        if head["vault"] and (variables is None or batch.node != home.node):
            command = f"pom scenario run --resume {batch_id}"
            raise Invalid(f"the batch needs the variables of its shell; run `{command}` on the node {batch.node}")
        if batch.node == home.node:
            _require_runnable(store, home, batch, variables)
        waiting = _without_result(batch, reading.results(store, batch_id))
        vault = stash(home, variables) if head["vault"] else ""
        change = stored.put_vault(stored.unchanged(batch_id, head), batch_id, vault)
        store.commit(_start(change, batch, waiting))


def revive(store: Store, batch_id: str) -> None:
    """Give a running batch a new overseer if its own failed."""
    head = stored.head(store, batch_id)
    if head["state"] == "running" and not jobs.is_unfinished(store, head["overseer"]):
        store.commit(_start(stored.overseen(batch_id, head), reading.batch(store, batch_id), []))


def halt(store: Store, batch_id: str, state: str) -> None:
    """Stop the runs that are under way. They get no result, so a resumed batch runs them again."""
    while True:
        head = stored.head(store, batch_id)
        if head["state"] != "running":
            return
        store.commit(stored.end(stored.overseen(batch_id, head), batch_id, state))


def oversee(store: Store, home: Home, batch: Batch, task_id: str) -> Change | None:
    """Do one round of the overseer's work.

    Return the change to park on, or None when it is over.
    """
    while True:
        head = stored.head(store, batch.id)
        if head["overseer"] != task_id:
            return None
        if head["state"] != "running":
            publishing.publish(store, home, batch, cast(State, head["state"]))
            return None
        if stored.ended(head) < batch.planned:
            _rebalance(store, batch, head)
            return stored.unfinished(batch.id, head)
        try:
            publishing.publish(store, home, batch, "done")
        finally:  # the batch ends even if its report cannot be written
            ended = store.commit(stored.end(stored.unchanged(batch.id, head), batch.id, "done"))
        if ended:
            return None


def record(store: Store, batch: Batch, held: Hold, result: RunResult) -> None:
    """Count a run's result and start the next run, unless the run's hold is no longer `held`."""
    text = result.model_dump_json()
    index = result.index
    while True:
        change = stored.holding(batch.id, index, held)
        stored.record(change, batch.id, index, result.status, text)
        if held.delivering or not _start_next(store, change, batch, held.node):
            change.wake(stored.topic(batch.id))
        if store.commit(change) or stored.hold(store, batch.id, index) != held:
            return


def send_artifacts(store: Store, batch: Batch, held: Hold, index: int, packed: str) -> None:
    """Send a run's packed artifacts to the batch's node, where the run is counted once they arrive."""
    job = _run_job(task_types.DELIVER, batch, batch.node, index)
    while stored.hold(store, batch.id, index) == held:
        change = stored.holding(batch.id, index, held)
        blobs.write(change, blobs.delivery(batch.id, index), packed)
        stored.assign(change, batch.id, index, Hold(job.id, batch.node, delivering=True))
        if held.node in _usable_nodes(store, batch):  # it may be draining
            _start_next(store, change, batch, held.node)
        if store.commit(job.submit(change)):
            return


def decline(store: Store, batch: Batch, held: Hold, index: int, why: str) -> bool:
    """Take a node that cannot run the batch out of it. Return False if it is the last node.

    Left in, such a node would fail runs faster than the others pass them.
    """
    others = set(_usable_nodes(store, batch)) - {held.node}
    if not others:
        return False
    change = stored.put_back(stored.holding(batch.id, index, held), batch.id, index)
    store.commit(stored.decline(change, batch.id, held.node, why))
    return True


def begin(store: Store, batch_id: str, index: int, first: Hold) -> Hold | None:
    """Count one more start of a run and return its hold, or None if another task has the run now.

    `first` is the run's hold if it never began.
    """
    held: Hold | None = first
    while held and held.task == first.task:
        begun = replace(held, starts=held.starts + 1)
        if store.commit(stored.assign(stored.holding(batch_id, index, held), batch_id, index, begun)):
            return begun
        held = stored.hold(store, batch_id, index)
    return None


def folder_on(store: Store, batch: Batch, node: str) -> str | None:
    """Return the submitter's folder in that node's copy of the project, if the node has one."""
    if not batch.project:
        return None
    root = workspaces.project_folders(store, batch.project).get(node)
    if not root:
        return None
    return os.path.normpath(os.path.join(root, batch.subfolder))


def own_variables(batch: Batch, node: str) -> Variables:
    """Return the batch's variables from the environment that this node was started with."""
    named = {}
    for name in batch.env_names:
        if name not in os.environ:
            raise Invalid(f"--env {name}: that variable is not set on the node {node}")
        named[name] = os.environ[name]
    return Variables.pick(os.environ, named, batch.hosted)


def stash(home: Home, variables: Variables | None) -> str:
    """Put the variables in this node's vault and return their reference, or "" if there are none."""
    if variables is None:
        return ""
    return stack.stash(home, {"agent": variables.agent, "judge": variables.judge})


def kept_variables(home: Home, batch: Batch, vault: str) -> Variables | None:
    """Return the variables that the batch's caller left on this node, unless they are gone."""
    with suppress(KeyError, Unavailable):
        return _fetch(home, vault)
    # The vault is emptied by `pom down`. A reference is a digest, so it tells whether this
    # node's own environment has the same values.
    with suppress(Invalid, Unavailable):
        own = own_variables(batch, home.node)
        if stash(home, own) == vault:
            return own
    return None


@lru_cache(maxsize=8)
def _fetch(home: Home, vault: str) -> Variables:
    kept = stack.fetch(home, vault)
    return Variables(kept["agent"], kept["judge"])


def _without_result(batch: Batch, results: list[RunResult]) -> list[int]:
    done = {result.index for result in results}
    return [index for index in range(batch.planned) if index not in done]


def _require_runnable(store: Store, home: Home, batch: Batch, variables: Variables | None) -> None:
    """Refuse, before any run starts, a batch whose runs could only err."""
    if batch.cwd:
        batch.require_runnable(variables or own_variables(batch, home.node))
    elif not _usable_nodes(store, batch):
        raise NotFound(f"no running node has the project {batch.project}; start one with `pom node`")


def _start(change: Change, batch: Batch, waiting: list[int]) -> Change:
    overseer = task_types.OVERSEE.job(BatchParams(batch=batch.id), queues.slow(batch.node), batch.id)
    return overseer.submit(stored.start(change, batch.id, overseer.id, waiting))


def _usable_nodes(store: Store, batch: Batch) -> list[str]:
    """Return the names of the nodes that may be given a run now."""
    usable = [batch.node] if batch.cwd else []
    if batch.spread and batch.project:
        candidates = nodes.can_take(store, batch.project)
        excluded = {batch.node, *stored.declined(store, batch.id)}
        for node in candidates:
            if node.version == __version__ and node.name not in excluded:
                usable.append(node.name)
    return usable


def _rebalance(store: Store, batch: Batch, head: stored.Head) -> None:
    """Take back the runs whose node or task is gone, then start runs on the nodes that have room."""
    usable = _usable_nodes(store, batch)
    alive = {batch.node, *(node.name for node in nodes.every(store) if node.alive)}
    busy: Counter[str] = Counter()
    for index, held in stored.holds(store, batch.id).items():
        if held.node in alive and jobs.is_unfinished(store, held.task):
            if not held.delivering:
                busy[held.node] += 1
            continue
        change = stored.put_back(stored.holding(batch.id, index, held), batch.id, index)
        if not store.commit(jobs.drop(change, held.task)):
            busy[held.node] += 1  # it has just ended, and started the next
    most = batch.concurrency or DEFAULT_CONCURRENCY
    while usable:
        node = min(usable, key=lambda name: busy[name])
        if busy[node] >= most:
            return
        change = stored.overseen(batch.id, head)
        if not _start_next(store, change, batch, node):
            return
        if store.commit(change):
            busy[node] += 1
        elif stored.head(store, batch.id)["overseer"] != head["overseer"]:
            return


def _start_next(store: Store, change: Change, batch: Batch, node: str) -> bool:
    """Add the start of the next waiting run to `change`. Return False if no run waits."""
    index = stored.take_next(store, change, batch.id)
    if index is None:
        return False
    job = _run_job(task_types.RUN, batch, node, index)
    job.submit(stored.assign(change, batch.id, index, Hold(job.id, node)))
    return True


def _run_job(task_type: TaskType[RunParams, None], batch: Batch, node: str, index: int) -> Job:
    params = RunParams(batch=batch.id, index=index)
    return task_type.job(params, queues.slow(node), f"{batch.id} run {index + 1}")
