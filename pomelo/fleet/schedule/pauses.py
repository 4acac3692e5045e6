"""Backing off from what fails for every ticket alike: the model's limits, a node's login, an untrusted folder.

When a pause has run out, one ticket tries and pushes it on. The first success lifts it for all.
"""

from pomelo.core.wire import Model
from pomelo.fleet.records import Batch
from pomelo.store import fleet
from pomelo.store.change import Change
from pomelo.store.connection import Store


class Pause(Model):
    reason: str
    longest_s: int
    level: int = 0
    since_ms: int = 0
    until_ms: int = 0

    @property
    def length_ms(self) -> int:
        return min(1 << min(self.level, 20), self.longest_s) * 1000


def of_model(batch: Batch) -> str:
    """Batches that use one account of one API pause together. So do those that bring no environment."""
    if batch.environment is None:
        return "model"
    return f"model:{batch.environment.account}"


def of_login(batch: Batch, node: str) -> str:
    """Batches that bring no environment of their own share the node's login."""
    return f"login:{node}:{batch.vault_on(node) or ''}"


def of_node(batch: Batch, node: str) -> str:
    return f"batch:{batch.id}:{node}"


def every(store: Store) -> dict[str, Pause]:
    return {name: Pause.model_validate_json(stored) for name, stored in fleet.PAUSES.all(store).items()}


def on_node(pauses: dict[str, Pause], batch: Batch, node: str) -> dict[str, Pause]:
    return {name: pauses[name] for name in (of_login(batch, node), of_node(batch, node)) if name in pauses}


def snapshot(store: Store, name: str, change: Change) -> Pause | None:
    """The change then holds only while the pause stays as it is."""
    stored = fleet.PAUSES.get(store, name)
    fleet.PAUSES.holds(change, name, stored)
    return Pause.model_validate_json(stored) if stored else None


def impose(store: Store, change: Change, name: str, reason: str, tried_ms: int, longest_s: int) -> None:
    """The pause begins anew. It doubles too, unless the try began before the last failure was known."""
    pause, now = snapshot(store, name, change), store.now_ms()
    if pause is None:
        pause = Pause(reason=reason, longest_s=longest_s, since_ms=now)
    elif tried_ms >= pause.since_ms:
        pause.level += 1
        pause.since_ms = now
    pause.reason = reason
    pause.longest_s = longest_s
    push_on(change, name, pause, now)


def push_on(change: Change, name: str, pause: Pause, now_ms: int) -> None:
    pause.until_ms = now_ms + pause.length_ms
    fleet.PAUSES.put(change, {name: pause.model_dump_json()})


def lift(change: Change, names: list[str]) -> Change:
    if names:
        fleet.poke(fleet.PAUSES.drop(change, names).wake(*map(fleet.pause_topic, names)))
    return change
