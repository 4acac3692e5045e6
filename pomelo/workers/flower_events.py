"""The events that Flower gets: Celery's own without their content, and those that it missed from Redis."""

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
# A result that says the work failed. To Celery the task succeeded, so that a chain can go on and look at it.
_FAILED = re.compile(r"(^| )(state=failed|status=(fail|error)|stop_reason=(error|died)|reached=died)( |$)")
log = logging.getLogger("pomelo.flower")


def shown(event: Event) -> Event:
    """Arguments that a plain `send_task` gave, an error's message and a traceback can all quote a prompt."""
    event = {name: value for name, value in event.items() if name != "traceback"}
    if "kwargs" in event:
        event["kwargs"] = "{}"
    if re.match(r"[(\[].*['\"]", str(event.get("args"))):
        event["args"] = "(hidden)"
    if event.get("exception"):
        kind = re.match(r"(\w*)(?:\((\w+):)?", event["exception"])
        event["exception"] = event["result"] = " ".join(filter(None, kind.groups() if kind else ()))
    elif event["type"] == "task-succeeded" and _FAILED.search(event.get("result") or ""):
        event |= {"type": "task-failed", "exception": event["result"]}
    return event


class FlowerEvents(Events):  # type: ignore[misc]
    def run(self) -> None:
        """Flower's own loop would listen for good on a connection that was dropped in silence."""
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
        """Runs for good, since Celery's events are also lost while Flower reconnects to Redis."""
        position, rounds_left = "0", 2  # the second finds what began before Flower was listening
        while True:
            try:
                while page := await asyncio.to_thread(task_log.ended_after, store, position):
                    position = page[-1][0]
                    self._replay([event for _, event in page])
                if rounds_left:
                    pages = task_log.unfinished(store)
                    while (begun := await asyncio.to_thread(next, pages, None)) is not None:
                        self._replay(begun)
                    rounds_left -= 1
            except RedisError as error:
                if rounds_left < 3:
                    log.warning("cannot read the tasks' history: %s", error)
                rounds_left = 3
            await asyncio.sleep(CATCH_UP_S)

    def _replay(self, events: list[Event]) -> None:
        for event in events:
            known: Any = self.state.tasks.get(event["uuid"])
            began = event.pop("began") or event["timestamp"]
            steps = [] if known and known.name else [("task-received", began), ("task-started", began)]
            if event["type"] != "task-started" and not (known and known.state in states.READY_STATES):
                steps.append((event["type"], event["timestamp"]))
                event["runtime"] = event["timestamp"] - began
            for kind, at in steps:
                self.state.event(shown({**event, "type": kind, "timestamp": at, "local_received": None, "clock": 0}))
