"""Handing a batch's runs to workers, so that each ends with exactly one result.

A batch has a task for each run that is under way, and an overseer. A run that ends starts the next on its own node,
in the change that records it. The overseer, parked most of the time, fills free places, takes runs back from dead
nodes and writes the report.
"""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache
from typing import cast

import msgspec

from pomelo import __version__
from pomelo.core import stack
from pomelo.core.errors import Invalid, NotFound, Unavailable
from pomelo.core.settings import Home
from pomelo.scenarios import publishing, reading
from pomelo.scenarios.batch import Batch
from pomelo.scenarios.environment import Variables
from pomelo.scenarios.results import RunResult, State
from pomelo.store import keys, nodes, workspaces
from pomelo.store import scenarios as stored
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue.jobs import Job
from pomelo.store.scenarios import Hold

# Agents mostly wait for their model, but too many at once meet its rate limits and their own timeouts.
DEFAULT_CONCURRENCY = max(4, min(8, os.cpu_count() or 1))


def submit(store: Store, home: Home, batch: Batch, variables: Variables | None) -> None:
    """`variables` come from a caller on this node. Runs already in the batch's folder are not run again."""
    batch.node = home.node
    if variables is None:
        batch.out, batch.cwd = str(home.path / "scenarios"), folder_on(store, batch, home.node) or ""
        if not batch.cwd and not batch.spread:
            raise NotFound(f"the node {home.node} lacks the project {batch.project}; pass --nodes")
    finished = batch.finished() if batch.folder.exists() else []
    done = {result.index for result in finished}
    waiting = [index for index in range(batch.planned) if index not in done]
    if waiting:
        _require_means(store, home, batch, variables)
    batch.save()
    fields: dict[str, str | int] = {
        "spec": batch.model_dump_json(),
        "node": batch.node,
        "cwd": batch.cwd,
        "folder": str(batch.folder),
        "titles": msgspec.json.encode([entry.scenario.title for entry in batch.entries[:5]]).decode(),
        "agent": batch.agent,
        "model": batch.model or "",
        "planned": batch.planned,
        "vault": stash(home, variables),
    }
    change = stored.create(batch.id, batch.created, fields, [(r.status, r.model_dump_json()) for r in finished])
    store.commit(_start(change, batch, waiting))  # if it does not hold, this call is a repeat


def resume(store: Store, home: Home, batch_id: str, variables: Variables | None) -> None:
    """Starts the runs that have no result. A batch that is running or done is left as it is."""
    batch = reading.batch(store, batch_id)
    while (head := stored.head(store, batch_id))["state"] in ("cancelled", "paused"):
        if head["vault"] and variables is None and batch.node == home.node:
            variables = kept_variables(home, batch, head["vault"])
        if head["vault"] and (variables is None or batch.node != home.node):
            command = f"pom scenario run --resume {batch_id}"
            raise Invalid(f"the batch needs the variables of its shell; run `{command}` on the node {batch.node}")
        if batch.node == home.node:
            _require_means(store, home, batch, variables)
        done = {result.index for result in reading.results(store, batch_id)}
        vault = stash(home, variables) if head["vault"] else ""
        change = stored.update(stored.unchanged(batch_id, head), batch_id, {"vault": vault})
        store.commit(_start(change, batch, [index for index in range(batch.planned) if index not in done]))


def revive(store: Store, batch_id: str) -> None:
    """Gives a running batch a new overseer if its own failed."""
    head = stored.head(store, batch_id)
    if head["state"] == "running" and not stored.has_task(store, head["overseer"]):
        store.commit(_start(stored.overseen(batch_id, head), reading.batch(store, batch_id), []))


def halt(store: Store, batch_id: str, state: str) -> None:
    """Stops the runs that are under way. They get no result, so a resumed batch runs them again."""
    while (head := stored.head(store, batch_id))["state"] == "running":
        store.commit(stored.end(stored.overseen(batch_id, head), batch_id, state))


def oversee(store: Store, home: Home, batch: Batch, task_id: str) -> Change | None:
    """One round of the overseer. Returns the change to park on, or None when its work is over."""
    while (head := stored.head(store, batch.id))["overseer"] == task_id:
        running = head["state"] == "running"
        if running and stored.ended(head) < batch.planned:
            _rebalance(store, batch, head)
            return stored.unfinished(batch.id, head)
        try:
            publishing.publish(store, home, batch, "done" if running else cast(State, head["state"]))
        finally:
            ended = not running or store.commit(stored.end(stored.unchanged(batch.id, head), batch.id, "done"))
        if ended:
            break
    return None


def record(store: Store, batch: Batch, held: Hold, result: RunResult) -> None:
    """Counts the result if its run is still `held`."""
    text, index = result.model_dump_json(), result.index
    while True:
        change = stored.record(stored.holding(batch.id, index, held), batch.id, index, result.status, text)
        if held.delivering or not _start_next(store, change, batch, held.node):
            change.wake(stored.key(batch.id))
        if store.commit(change) or stored.hold(store, batch.id, index) != held:
            return


def send_home(store: Store, batch: Batch, held: Hold, index: int, parcel: str) -> None:
    """For a run on another node. It is counted once its artifacts are on the batch's node."""
    job = _job("deliver", batch, batch.node, index)
    while stored.hold(store, batch.id, index) == held:
        change = stored.post(stored.holding(batch.id, index, held), batch.id, index, parcel)
        stored.assign(change, batch.id, index, Hold(job.id, batch.node, delivering=True))
        if held.node in _places(store, batch):  # it may be draining
            _start_next(store, change, batch, held.node)
        if store.commit(job.submit(change)):
            return


def decline(store: Store, batch: Batch, held: Hold, index: int, why: str) -> bool:
    """Takes a node out of the batch, unless it is the last. Else it would fail runs faster than the rest pass them."""
    if not set(_places(store, batch)) - {held.node}:
        return False
    change = stored.put_back(stored.holding(batch.id, index, held), batch.id, index)
    store.commit(stored.decline(change, batch.id, held.node, why))
    return True


def begin(store: Store, batch_id: str, index: int, first: Hold) -> Hold | None:
    """Counts a start of the run. `first` is its hold if it never began. None if it is no longer this task's."""
    held: Hold | None = first
    while held and held.task == first.task:
        begun = replace(held, starts=held.starts + 1)
        if store.commit(stored.assign(stored.holding(batch_id, index, held), batch_id, index, begun)):
            return begun
        held = stored.hold(store, batch_id, index)
    return None


def folder_on(store: Store, batch: Batch, node: str) -> str | None:
    """Where that node's copy of the project has the submitter's folder."""
    root = workspaces.project_folders(store, batch.project).get(node) if batch.project else None
    return root and os.path.normpath(os.path.join(root, batch.subfolder))


def own_variables(batch: Batch, node: str) -> Variables:
    """From the environment that this node was started with."""
    if absent := [name for name in batch.env_names if name not in os.environ]:
        raise Invalid(f"--env {absent[0]}: that variable is not set on the node {node}")
    return Variables.pick(os.environ, {name: os.environ[name] for name in batch.env_names}, batch.hosted)


def stash(home: Home, variables: Variables | None) -> str:
    return stack.stash(home, asdict(variables)) if variables else ""


def kept_variables(home: Home, batch: Batch, vault: str) -> Variables | None:
    """The variables that the batch's caller left on this node, unless they are gone."""
    with suppress(KeyError, Unavailable):
        return _fetch(home, vault)
    # The vault is emptied by `pom down`. A reference is a digest, so it tells if this node has the same values.
    with suppress(Invalid, Unavailable):
        own = own_variables(batch, home.node)
        if stash(home, own) == vault:
            return own
    return None


@lru_cache(maxsize=8)
def _fetch(home: Home, vault: str) -> Variables:
    kept = stack.fetch(home, vault)
    return Variables(kept["agent"], kept["judge"])


def _require_means(store: Store, home: Home, batch: Batch, variables: Variables | None) -> None:
    """Refuses, before any run starts, a batch whose runs could only err."""
    if batch.cwd:
        batch.require_means(variables or own_variables(batch, home.node))
    elif not _places(store, batch):
        raise NotFound(f"no running node has the project {batch.project}; start one with `pom node`")


def _start(change: Change, batch: Batch, waiting: list[int]) -> Change:
    overseer = _job("batch", batch, batch.node)
    return overseer.submit(stored.start(change, batch.id, overseer.id, waiting))


def _places(store: Store, batch: Batch) -> list[str]:
    """The nodes that may be given a run now."""
    places = [batch.node] if batch.cwd else []
    if batch.spread and batch.project:
        able, unfit = nodes.can_take(store, batch.project), {batch.node, *stored.declined(store, batch.id)}
        places += [node.name for node in able if node.version == __version__ and node.name not in unfit]
    return places


def _rebalance(store: Store, batch: Batch, head: dict[str, str]) -> None:
    places = _places(store, batch)
    alive = {batch.node, *(node.name for node in nodes.every(store) if node.alive)}
    busy: Counter[str] = Counter()
    for index, held in stored.holds(store, batch.id).items():
        if held.node in alive and stored.has_task(store, held.task):
            busy[held.node] += not held.delivering
            continue
        change = stored.put_back(stored.holding(batch.id, index, held), batch.id, index)
        if not store.commit(change.job("drop", held.task)):
            busy[held.node] += 1  # it has just ended, and started the next
    most = batch.concurrency or DEFAULT_CONCURRENCY
    while places and busy[node := min(places, key=busy.__getitem__)] < most:
        change = stored.overseen(batch.id, head)
        if not _start_next(store, change, batch, node):
            return
        if store.commit(change):
            busy[node] += 1
        elif stored.head(store, batch.id)["overseer"] != head["overseer"]:
            return


def _start_next(store: Store, change: Change, batch: Batch, node: str) -> bool:
    index = stored.take_next(store, change, batch.id)
    if index is not None:
        job = _job("run", batch, node, index)
        job.submit(stored.assign(change, batch.id, index, Hold(job.id, node)))
    return index is not None


def _job(name: str, batch: Batch, node: str, index: int | None = None) -> Job:
    label = batch.id if index is None else f"{batch.id} run {index + 1}"
    params = {"batch": batch.id, "index": index}
    return Job(f"pomelo.scenario.{name}", keys.slow_queue(node), label, params)
