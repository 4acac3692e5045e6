"""Changes go to disk first and to Redis in order, so neither a Redis outage nor a crash of the host loses one."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pomelo.core.errors import Unavailable
from pomelo.core.records import Session
from pomelo.store import workspaces
from pomelo.store.change import Change
from pomelo.store.connection import RedisError
from pomelo.store.host_store import HostStore

# Redis syncs its own file once a second, so a crash of it can forget what it has confirmed.
KEEP_STORED_S = 5
COMPACT_AT_BYTES = 1024 * 1024
log = logging.getLogger(__name__)


@dataclass
class Entry:
    number: int
    line: bytes
    stored_at: float = 0


class Journal:
    def __init__(self, path: Path, store: HostStore, fenced: Callable[[str, str, int], None]) -> None:
        """`fenced` hears of each workspace that refused a change because it has moved."""
        self._path, self._store, self._fenced = path, store, fenced
        self._waiting: deque[Entry] = deque()
        self._stored: deque[Entry] = deque()
        self._last = self._applied = 0
        self._work, self._drained = asyncio.Event(), asyncio.Event()
        self._file = path.open("ab", buffering=0)
        self.failure: str | None = None  # why the disk or Redis takes nothing more

    async def open(self) -> None:
        """Takes up what the last host left."""
        for line in self._path.read_bytes().splitlines(keepends=True):
            with suppress(ValueError):  # a line that the crash cut short
                self._waiting.append(Entry(msgspec.json.decode(line)[0], line.rstrip() + b"\n"))
        await self._catch_up()
        self._last = max(self._applied, self._waiting[-1].number if self._waiting else 0)
        self._rewrite()

    def record(self, session: Session, change: Change) -> None:
        self._last += 1
        line = (
            msgspec.json.encode([self._last, session.project, session.workspace, session.epoch, change.parts]) + b"\n"
        )
        try:
            self._file.write(line)
        except OSError as error:  # Redis may still take it
            log.error("cannot write the journal: %s", error)
        self._waiting.append(Entry(self._last, line))
        self._drained.clear()
        self._work.set()

    async def synced(self) -> None:
        """Returns once the disk has all that was recorded, as far as it can take it."""
        with suppress(OSError), open(os.dup(self._file.fileno()), "ab") as file:  # a compaction may close its own
            await asyncio.to_thread(os.fsync, file)

    async def flushed(self, patiently: bool = False) -> None:
        """Returns once Redis has all that was recorded before the call."""
        wanted = self._last
        while self._applied < wanted:
            if self.failure and not patiently:
                raise Unavailable(self.failure)
            self._drained.clear()
            await self._drained.wait()

    async def run(self) -> None:
        while True:
            try:
                if self.failure or not self._waiting:
                    await self._catch_up()
                while self._waiting:
                    await self._apply(self._waiting[0])
                    self.failure = None
                    self._drained.set()
                self.failure = None
                self._drained.set()
                self._forget_old()
                self._work.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(1 if self._stored else None):
                        await self._work.wait()
            except (RedisError, OSError) as error:
                if not self.failure:
                    log.warning("Redis takes no changes; keeping them: %s", error)
                self.failure = f"Redis takes no changes: {error}"
                self._drained.set()
                await asyncio.sleep(0.1)

    async def _apply(self, entry: Entry) -> None:
        _, project, workspace, epoch, parts = msgspec.json.decode(entry.line)
        change = Change()
        change.parts.update(parts)
        if not await self._store.apply(
            entry.number, self._applied, workspaces.fenced(change, project, workspace, epoch)
        ):
            if not await self._store.apply(entry.number, self._applied, Change()):
                return await self._catch_up()
            self._fenced(project, workspace, epoch)
        self._applied, entry.stored_at = entry.number, time.monotonic()
        self._stored.append(self._waiting.popleft())

    async def _catch_up(self) -> None:
        """Asks Redis how far it got, which may be further or less far than it last said."""
        self._applied = await self._store.applied()
        while self._stored and self._stored[-1].number > self._applied:
            self._waiting.appendleft(self._stored.pop())
        while self._waiting and self._waiting[0].number <= self._applied:
            self._waiting.popleft()
        if not self._waiting:
            self._last = self._applied

    def _forget_old(self) -> None:
        while self._stored and time.monotonic() - self._stored[0].stored_at > KEEP_STORED_S:
            self._stored.popleft()
        kept = sum(len(entry.line) for entry in self._stored) if self._file.tell() > COMPACT_AT_BYTES else None
        if (kept is not None and kept * 4 < self._file.tell()) or (not self._stored and self._file.tell()):
            with suppress(OSError):  # on a full disk it stays longer than it need be
                self._rewrite()

    def _rewrite(self) -> None:
        draft = self._path.with_suffix(".new")
        draft.write_bytes(b"".join(entry.line for entry in (*self._stored, *self._waiting)))
        draft.replace(self._path)
        self._file.close()
        self._file = self._path.open("ab", buffering=0)
