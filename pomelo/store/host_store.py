"""What a host reads from Redis and writes to it. A host has one thread, so these are coroutines."""

import msgspec

from pomelo.core import wire
from pomelo.core.durations import HOUR_MS
from pomelo.core.records import Address, Node, Send, Session, Workspace
from pomelo.store import keys, nodes, sessions, turns, workspaces
from pomelo.store.change import Change
from pomelo.store.connection import AsyncStore, to_ms
from pomelo.store.journal_entries import Entry


class HostStore(AsyncStore):
    """The store as the host of one node uses it."""

    def __init__(self, url: str, node: str) -> None:
        super().__init__(url)
        self.node = node

    # The journal

    async def applied(self) -> int:
        """Return the number of the last entry of this node's journal that Redis has, or 0."""
        return int(await self._redis.get(keys.node(self.node, "applied")) or 0)

    async def apply(self, entry: Entry, after: int) -> bool:
        """Commit a journal entry. Return False if `applied` is not `after`, or if the entry's workspace has moved."""
        change = self._advance(after, entry.number)
        workspaces.fenced(change, entry.project, entry.workspace, entry.epoch)
        change.operations += entry.operations
        return await self.commit(change)

    async def skip(self, entry: Entry, after: int) -> bool:
        """Pass over a journal entry whose workspace has moved. Return False if it has not, or as `apply` does."""
        epoch = await self._redis.hget(keys.workspace(entry.project, entry.workspace), "epoch")
        if epoch == str(entry.epoch):
            return False
        return await self.commit(self._advance(after, entry.number))

    def _advance(self, after: int, number: int) -> Change:
        key = keys.node(self.node, "applied")
        return Change()._expect(after or None, "GET", key)._write("SET", key, number)

    # The node and its workspaces

    async def heartbeat(self, node: Node) -> None:
        """Store the node's record, with the present time as its last sign of life."""
        pipe = self._redis.pipeline(transaction=False)
        pipe.time()
        pipe.hvals(keys.NODES_SEEN)
        clock, last_heartbeats = await pipe.execute()
        await self.commit(nodes.beat(node, to_ms(clock), last_heartbeats))

    async def moved(self, running: list[Session]) -> list[Session]:
        """Return those of the sessions whose workspace now has another epoch."""
        pipe = self._redis.pipeline(transaction=False)
        for session in running:
            pipe.hget(keys.workspace(session.project, session.workspace), "epoch")
        epochs = await pipe.execute()
        return [session for session, epoch in zip(running, epochs, strict=True) if epoch != str(session.epoch)]

    async def epoch(self, address: Address) -> int | None:
        """Return the epoch of a session's workspace, or None if that workspace is not on this node."""
        stored = await self._redis.hget(keys.project(address.project, "workspaces"), address.workspace)
        if not stored:
            return None
        workspace = Workspace.model_validate_json(stored)
        if workspace.node != self.node:
            return None
        return workspace.epoch

    # Sessions

    async def sessions(self, address: Address) -> dict[str, Session]:
        """Return all sessions of that session's workspace, by role."""
        stored = await self._redis.hgetall(keys.sessions(address))
        return {role: Session.model_validate_json(record) for role, record in stored.items()}

    async def past(self, address: Address, session_id: str) -> Session:
        """Return a session of that workspace that a fresh start has replaced. It must exist."""
        stored = await self._redis.hget(keys.workspace(address.project, address.workspace, "past"), session_id)
        return Session.model_validate_json(stored)

    async def left_running(self) -> list[Session]:
        """Return the sessions that are recorded as running on this node, and take all others off its list."""
        live = keys.node(self.node, "live")
        found = []
        for key in await self._redis.smembers(live):
            address = Address.from_key(key)
            roles = await self.sessions(address)
            session = roles.get(address.role)
            if session and session.alive and session.node == self.node:
                found.append(session)
            else:
                await self._redis.srem(live, key)
        return found

    async def turn_head(self, session: Session) -> wire.Turn:
        """Return the session's last turn without its items."""
        return await turns.last_head(self, session)

    # Sends

    async def send(self, send_id: str) -> Send | None:
        """Return a send's record, or None if there is none."""
        send, _ = await self.send_snapshot(send_id)
        return send

    async def send_snapshot(self, send_id: str) -> tuple[Send | None, Change]:
        """Return a send or None, and a change that commits only while that stays as it is."""
        return sessions.parse_send(send_id, await self._redis.get(keys.send(send_id)))

    async def queued(self, address: Address, limit: int = 0) -> list[str]:
        """Return the ids of a session's queued sends, oldest first. A `limit` of 0 means all of them."""
        return list(await self._redis.lrange(keys.queue(address), 0, limit - 1))

    async def send_ages(self, sender: Address) -> tuple[list[int], Change]:
        """Return how many ms ago an agent made each of its sends of the last hour, and a change that counts one more.

        The change commits only if no other send has been counted meanwhile.
        """
        key = keys.rate(sender)
        pipe = self._redis.pipeline(transaction=False)
        pipe.time()
        pipe.get(key)
        clock, stored = await pipe.execute()
        now = to_ms(clock)
        times = [time for time in msgspec.json.decode(stored or "[]") if now - time < HOUR_MS]
        change = Change()._expect(stored, "GET", key)
        change._write("SET", key, msgspec.json.encode([*times, now]).decode(), "PX", HOUR_MS)
        return [now - time for time in times], change
