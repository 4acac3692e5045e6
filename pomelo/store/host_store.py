"""What a host reads and writes. It has one thread, so these are coroutines."""

import msgspec

from pomelo.core import wire
from pomelo.core.durations import HOUR_MS
from pomelo.core.records import Address, Node, Send, Session, Workspace
from pomelo.store import keys, nodes, sessions
from pomelo.store.change import SCRIPT, Change
from pomelo.store.connection import channel_prefix, connect_async, to_ms


class HostStore:
    def __init__(self, url: str, node: str) -> None:
        self.node = node
        self.redis = connect_async(url)
        self._commit = self.redis.register_script(SCRIPT)

    async def commit(self, change: Change) -> bool:
        return bool(await self._commit(args=change.arguments(channel_prefix(self.redis))))

    async def applied(self) -> int:
        """The number of the last journal entry that Redis has."""
        return int(await self.redis.get(keys.node(self.node, "applied")) or 0)

    async def apply(self, number: int, after: int, change: Change) -> bool:
        """Commits a journal entry, if the last one stored is still `after`."""
        key = keys.node(self.node, "applied")
        return await self.commit(change.expect(after or None, "GET", key).write("SET", key, number))

    async def heartbeat(self, node: Node) -> None:
        clock, seen = await self.redis.pipeline(transaction=False).time().hvals(keys.NODES_SEEN).execute()
        await self.commit(nodes.beat(node, to_ms(clock), seen))

    async def moved(self, running: list[Session]) -> list[Session]:
        """Those whose workspace now has another epoch."""
        pipe = self.redis.pipeline(transaction=False)
        for session in running:
            pipe.hget(keys.workspace(session.project, session.workspace), "epoch")
        return [s for s, epoch in zip(running, await pipe.execute(), strict=True) if epoch != str(s.epoch)]

    async def sessions(self, address: Address) -> dict[str, Session]:
        """All of that session's workspace, by role."""
        stored = await self.redis.hgetall(keys.sessions(address))
        return {role: Session.model_validate_json(value) for role, value in stored.items()}

    async def past(self, address: Address, session_id: str) -> Session:
        stored = await self.redis.hget(keys.workspace(address.project, address.workspace, "past"), session_id)
        return Session.model_validate_json(stored)

    async def left_running(self) -> list[Session]:
        found = []
        for key in await self.redis.smembers(keys.node(self.node, "live")):
            address = Address.from_key(key)
            session = (await self.sessions(address)).get(address.role)
            if session and session.alive and session.node == self.node:
                found.append(session)
            else:
                await self.redis.srem(keys.node(self.node, "live"), key)
        return found

    async def turn_head(self, session: Session) -> wire.Turn:
        return wire.Turn.model_validate_json(await self.redis.hget(keys.turns(session.conversation_id), session.turn))

    async def now_ms(self) -> int:
        return to_ms(await self.redis.time())

    async def epoch(self, address: Address) -> int | None:
        """Of that session's workspace, if it is on this node."""
        stored = await self.redis.hget(keys.project(address.project, "workspaces"), address.workspace)
        workspace = Workspace.model_validate_json(stored) if stored else None
        return workspace.epoch if workspace and workspace.node == self.node else None

    async def send(self, send_id: str) -> Send | None:
        return (await self.send_snapshot(send_id))[0]

    async def send_snapshot(self, send_id: str) -> tuple[Send | None, Change]:
        """The send, and a change that holds only while it stays as it is."""
        return sessions.parse_send(send_id, await self.redis.get(keys.send(send_id)))

    async def queued(self, address: Address, limit: int = 0) -> list[str]:
        """The ids of its queued sends, oldest first; all of them unless there is a limit."""
        return list(await self.redis.lrange(keys.queue(address), 0, limit - 1))

    async def send_ages(self, sender: Address) -> tuple[list[int], Change]:
        """How long ago, in ms, the agent made each send of the last hour, and the change that spends one more."""
        key = keys.rate(sender)
        clock, stored = await self.redis.pipeline(transaction=False).time().get(key).execute()
        now = to_ms(clock)
        times = [time for time in msgspec.json.decode(stored or "[]") if now - time < HOUR_MS]
        change = Change().expect(stored, "GET", key)
        change.write("SET", key, msgspec.json.encode([*times, now]).decode(), "PX", HOUR_MS)
        return [now - time for time in times], change
