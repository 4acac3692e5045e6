"""The host's journal. A change goes to disk first and then to Redis, so that neither an outage nor a crash loses it.

Entries are numbered. Redis stores the number of the last one in the same commit as the entry itself, and takes an
entry only if that number is the one that the journal expects. So it gets each entry once and in order, whatever
replies are lost.
"""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pomelo.core.errors import Unavailable
from pomelo.core.records import Session
from pomelo.store import journal_entries
from pomelo.store.change import Change
from pomelo.store.connection import RedisError
from pomelo.store.host_store import HostStore

# Redis syncs its own file once a second, so a crash of it can forget what it has confirmed.
KEEP_STORED_S = 5
RECHECK_S = 1  # how often Redis is asked whether it still has what it confirmed
RETRY_S = 0.1
COMPACT_AT_BYTES = 1024 * 1024
log = logging.getLogger(__name__)


@dataclass
class _Line:
    """An entry as the file has it."""

    number: int
    data: bytes
    stored_at: float = 0  # when Redis was seen to have it


class Journal:
    """The changes that a host has made to its sessions and that Redis may not have for good yet.

    Call `open` once, and then keep `run` running.
    """

    def __init__(self, path: Path, store: HostStore, fenced: Callable[[str, str, int], None]) -> None:
        """`fenced` is called with the project, workspace and epoch of a change that came after its workspace moved."""
        self._path = path
        self._store = store
        self._fenced = fenced
        self._file = path.open("ab", buffering=0)
        self._ends_in_torn_line = False
        self._waiting: deque[_Line] = deque()  # Redis does not have these yet
        self._stored: deque[_Line] = deque()  # Redis has these, and may yet forget them
        self._last = 0  # the number of the last entry that was recorded
        self._applied = 0  # the number of the last entry that Redis has
        self._recorded = asyncio.Event()
        self._progressed = asyncio.Event()  # set when `_applied` or `failure` may have changed
        self.failure: str | None = None  # why Redis takes no changes at present

    async def open(self) -> None:
        """Take up the entries that the last host left."""
        for data in self._path.read_bytes().splitlines():
            if journal_entries.is_whole(data):
                number = journal_entries.decode(data).number
                self._waiting.append(_Line(number, data + b"\n"))
        await self._catch_up()
        if self._waiting:
            self._last = self._waiting[-1].number
        self._rewrite()

    def record(self, session: Session, change: Change) -> None:
        """Append a change to a session. Redis gets it soon, unless the session's workspace has moved by then."""
        data = journal_entries.encode(self._last + 1, session, change)
        self._last += 1
        self._append(data)
        self._waiting.append(_Line(self._last, data))
        self._progressed.clear()
        self._recorded.set()

    async def synced(self) -> None:
        """Return once the disk has all that was recorded, as far as it can take it."""
        with suppress(OSError):
            descriptor = os.dup(self._file.fileno())  # a compaction may close the journal's own
            with open(descriptor, "ab") as file:
                await asyncio.to_thread(os.fsync, file)

    async def flushed(self, patiently: bool = False) -> None:
        """Return once Redis has all that was recorded before the call.

        If Redis takes no changes this raises Unavailable, or `patiently` waits until it does.
        """
        wanted = self._last
        while self._applied < wanted:
            if self.failure and not patiently:
                raise Unavailable(self.failure)
            self._progressed.clear()
            await self._progressed.wait()

    async def run(self) -> None:
        """Pass entries on to Redis until cancelled."""
        while True:
            try:
                checked_at = time.monotonic()
                await self._drain()
                self._forget_old(checked_at)
                await self._wait_for_entries()
            except (RedisError, OSError) as error:
                if not self.failure:
                    log.warning("Redis takes no changes; keeping them: %s", error)
                self._report(f"Redis takes no changes: {error}")
                await asyncio.sleep(RETRY_S)

    async def _drain(self) -> None:
        """Return once Redis has shown that it has every entry."""
        if self.failure or not self._waiting:
            await self._catch_up()
        while self._waiting:
            await self._apply_next()
            self._report(None)
        self._report(None)

    def _report(self, failure: str | None) -> None:
        self.failure = failure
        self._progressed.set()

    async def _wait_for_entries(self) -> None:
        self._recorded.clear()
        timeout = RECHECK_S if self._stored else None
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._recorded.wait()

    async def _apply_next(self) -> None:
        entry = journal_entries.decode(self._waiting[0].data)
        if await self._store.apply(entry, after=self._applied):
            self._advance_to(entry.number)
        elif await self._store.skip(entry, after=self._applied):
            self._fenced(entry.project, entry.workspace, entry.epoch)
            self._advance_to(entry.number)
        else:
            await self._catch_up()

    async def _catch_up(self) -> None:
        """Ask Redis how far it has got. That is further than it said if a reply was lost, and less after its crash."""
        applied = await self._store.applied()
        while self._stored and self._stored[-1].number > applied:
            self._waiting.appendleft(self._stored.pop())
        self._advance_to(applied)
        if not self._waiting:
            self._last = applied

    def _advance_to(self, applied: int) -> None:
        self._applied = applied
        while self._waiting and self._waiting[0].number <= applied:
            line = self._waiting.popleft()
            line.stored_at = time.monotonic()
            self._stored.append(line)

    def _append(self, data: bytes) -> None:
        """Write a line to the file. If the disk is full, Redis may still take the entry."""
        if self._ends_in_torn_line:
            data = b"\n" + data  # or this entry would be lost with the torn one
        try:
            self._ends_in_torn_line = self._file.write(data) < len(data)
        except OSError as error:
            log.error("cannot write the journal: %s", error)

    def _forget_old(self, checked_at: float) -> None:
        """Drop the entries that Redis had had for long enough at `checked_at`, and shrink the file if that pays."""
        while self._stored and checked_at - self._stored[0].stored_at > KEEP_STORED_S:
            self._stored.popleft()
        if self._is_worth_rewriting():
            with suppress(OSError):  # on a full disk it stays longer than it need be
                self._rewrite()

    def _is_worth_rewriting(self) -> bool:
        size = self._file.tell()
        if not self._stored:
            return size > 0
        if size <= COMPACT_AT_BYTES:
            return False
        needed = sum(len(line.data) for line in self._stored)
        return needed * 4 < size

    def _rewrite(self) -> None:
        """Replace the file by one that has only the entries that are still needed."""
        draft = self._path.with_suffix(".new")
        draft.write_bytes(b"".join(line.data for line in (*self._stored, *self._waiting)))
        draft.replace(self._path)
        self._file.close()
        self._file = self._path.open("ab", buffering=0)
        self._ends_in_torn_line = False
