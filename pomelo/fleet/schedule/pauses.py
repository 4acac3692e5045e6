"""Backing off from what fails for every ticket alike: the model's limits, a node's login, an untrusted folder.

A pause is stored under a name that says what is paused. When it has run out, one ticket tries, and extends it so that
the others wait on. The first success lifts it for all.
"""

from pomelo.fleet.records import Batch
from pomelo.fleet.wire import NodeObstacle
from pomelo.store import scheduling
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.scheduling import Pause as Pause


def of_model(batch: Batch) -> str:
    """Return the name of the pause of the batch's account at the model's API.

    Batches that use one account pause together. So do those that bring no environment.
    """
    if batch.environment is None:
        return "model"
    return f"model:{batch.environment.account}"


def of_login(batch: Batch, node: str) -> str:
    """Return the name of the pause of a login. Batches that bring no environment share their node's login."""
    return f"login:{node}:{batch.vault_on(node) or ''}"


def of_node(batch: Batch, node: str) -> str:
    """Return the name of the pause of one batch on one node."""
    return f"batch:{batch.id}:{node}"


def every(store: Store) -> dict[str, Pause]:
    """Return every pause by its name, also those that have run out but were not lifted."""
    return scheduling.pauses(store)


def on_node(pauses: dict[str, Pause], batch: Batch, node: str) -> dict[str, Pause]:
    """Return those of `pauses` that keep the batch's tickets off this node."""
    names = (of_login(batch, node), of_node(batch, node))
    return {name: pauses[name] for name in names if name in pauses}


def of_batch_alone(pauses: dict[str, Pause], batch: Batch) -> list[str]:
    """Return the names of those of `pauses` that concern no other batch."""
    prefix = of_node(batch, "")
    return [name for name in pauses if name.startswith(prefix)]


def needs_person(node_pause: Pause) -> bool:
    """Return whether a pause of a node lasts until someone mends its cause. A wait for the network ends by itself."""
    return node_pause.obstacle != "network"


def snapshot(store: Store, name: str, change: Change) -> Pause | None:
    """Return the pause, and make `change` hold only while the pause stays as it is."""
    return scheduling.pause_snapshot(store, name, change)


def impose(
    store: Store,
    change: Change,
    name: str,
    reason: str,
    tried_ms: int,
    longest_s: int,
    obstacle: NodeObstacle | None = None,
) -> None:
    """Begin a pause anew after a try that began at `tried_ms` has failed.

    The pause also doubles, unless that try began before the last failure was known.
    """
    pause = snapshot(store, name, change)
    now = store.now_ms()
    if pause is None:
        pause = Pause(reason=reason, longest_s=longest_s, since_ms=now)
    elif tried_ms >= pause.since_ms:
        pause.level += 1
        pause.since_ms = now
    pause.reason = reason
    pause.obstacle = obstacle
    pause.longest_s = longest_s
    push_on(change, name, pause, now)


def push_on(change: Change, name: str, pause: Pause, now_ms: int) -> None:
    """Have the pause last for its whole length from now, which is 1 s, doubled for each level."""
    length_s = min(2 ** min(pause.level, 20), pause.longest_s)
    pause.until_ms = now_ms + length_s * 1000
    scheduling.put_pause(change, name, pause)


def lift(change: Change, names: list[str]) -> Change:
    """End the pauses, and wake all that wait for them."""
    if names:
        scheduling.drop_pauses(change, names)
        change.wake(*map(scheduling.pause_topic, names))
        scheduling.wake_dispatcher(change)
    return change
