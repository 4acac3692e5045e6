"""The events that Flower gets: Celery's own without their content, and from Redis those that it missed."""

import asyncio
import logging
import re
import time
from typing import Any

from celery import states
from flower.events import Events

from pomelo.store.connection import RedisError, Store
from pomelo.store.queue import task_log
from pomelo.store.queue.task_log import Event

CATCH_UP_S = 2
SILENCE_S = 15  # each worker sends a heartbeat every two seconds
# In how many rounds of catching up the unfinished tasks are read. A later round finds those that began before Flower
# was listening, or was listening again.
ROUNDS_AT_START = 2
ROUNDS_AFTER_OUTAGE = 3
# A result that says the work failed. To Celery the task succeeded, so that a chain can go on and look at it.
_FAILED = re.compile(r"(^| )(state=failed|status=(fail|error)|stop_reason=(error|died)|reached=died)( |$)")
_ARGUMENTS_WITH_TEXT = re.compile(r"[(\[].*['\"]")
_ERROR_CLASS_AND_CODE = re.compile(r"(\w*)(?:\((\w+):)?")
log = logging.getLogger("pomelo.flower")


def shown(event: Event) -> Event:
    """Return a copy of a task's event as Flower may show it.

    Arguments that a plain `send_task` gave, an error's message and a traceback can all quote a prompt, so they are left
    out. A task whose result says that its work failed is shown as failed.
    """
    event = dict(event)
    event.pop("traceback", None)
    if "kwargs" in event:
        event["kwargs"] = "{}"
    if _ARGUMENTS_WITH_TEXT.match(str(event.get("args"))):
        event["args"] = "(hidden)"
    if event.get("exception"):
        event["exception"] = _without_message(event["exception"])
        event["result"] = event["exception"]
    elif event["type"] == "task-succeeded" and _FAILED.search(event.get("result") or ""):
        event["type"] = "task-failed"
        event["exception"] = event["result"]
    return event


def _without_message(exception: str) -> str:
    """Return the class in an exception's repr, followed by its code if it is a PomeloError."""
    found = _ERROR_CLASS_AND_CODE.match(exception)
    assert found, "the pattern matches any text"
    return " ".join(word for word in found.groups() if word)


class FlowerEvents(Events):  # type: ignore[misc]
    """Flower's receiver of Celery's events."""

    def run(self) -> None:
        """Listen for good. Flower's own loop would never notice a connection that was dropped in silence."""
        while True:
            try:
                with self.capp.connection() as connection:
                    receiver = self.capp.events.Receiver(connection, handlers={"*": self.on_event})
                    receiver.capture(limit=None, timeout=SILENCE_S, wakeup=True)
            except Exception as error:
                log.warning("hears no events, so it connects again: %r", error)
                time.sleep(1)

    def on_event(self, event: Event) -> None:
        super().on_event(shown(event))

    async def catch_up(self, store: Store) -> None:
        """Add the tasks of the task log. This runs for good, since events are also lost while Flower reconnects."""
        position = "0"
        rounds_left = ROUNDS_AT_START
        while True:
            try:
                while page := await asyncio.to_thread(task_log.ended_after, store, position):
                    position, _ = page[-1]
                    self._replay([event for _, event in page])
                if rounds_left:
                    await self._replay_unfinished(store)
                    rounds_left -= 1
            except RedisError as error:
                if rounds_left < ROUNDS_AFTER_OUTAGE:  # once for each outage
                    log.warning("cannot read the tasks' history: %s", error)
                rounds_left = ROUNDS_AFTER_OUTAGE
            await asyncio.sleep(CATCH_UP_S)

    async def _replay_unfinished(self, store: Store) -> None:
        pages = task_log.unfinished(store)
        while True:
            page = await asyncio.to_thread(next, pages, None)
            if page is None:
                return
            self._replay(page)

    def _replay(self, events: list[Event]) -> None:
        """Give Flower the steps of each task that it has not seen yet."""
        for event in events:
            known: Any = self.state.tasks.get(event["uuid"])
            began = event.pop("began") or event["timestamp"]
            saw_start = known and known.name
            saw_end = known and known.state in states.READY_STATES
            steps = []
            if not saw_start:
                steps += [("task-received", began), ("task-started", began)]
            if event["type"] != "task-started" and not saw_end:
                steps.append((event["type"], event["timestamp"]))
                event["runtime"] = event["timestamp"] - began
            for kind, at in steps:
                step = {**event, "type": kind, "timestamp": at, "local_received": None, "clock": 0}
                self.state.event(shown(step))
