"""The work of a landing queue's task: rounds that line the tickets up, check them, and move the branch."""

import logging
import threading

from pomelo.core.errors import PomeloError, Unavailable
from pomelo.core.settings import Home
from pomelo.fleet import environments
from pomelo.fleet.landing import checks, returns, sharing
from pomelo.fleet.landing.bisection import Bisection
from pomelo.fleet.landing.checks import Checker, Failure
from pomelo.fleet.landing.lineup import Entry, LineUp
from pomelo.fleet.landing.queue import Queue, StaleQueue
from pomelo.fleet.landing.target import Target
from pomelo.fleet.records import Batch
from pomelo.fleet.run.loop import RETRY_MS, Parking
from pomelo.store import landing
from pomelo.store.change import Change
from pomelo.store.connection import RedisError, Store
from pomelo.store.landing import Lander
from pomelo.vcs import git, housekeeping, repairs

LOOK_AGAIN_MS = 3000  # for a new tip, or for files that a person has committed
FETCH_AGAIN_MS = 15_000  # the same, when looking means asking origin
ERROR_PAUSE_S = (1, 60)  # the first and the longest
RED_PAUSE_S = (60, 1800)  # a check can fail for a reason that passes
QUOTED_CHARS = 500
log = logging.getLogger(__name__)


def work(store: Store, home: Home, task: str, batch_id: str, leaving: threading.Event) -> Parking | None:
    """Do rounds until the queue has to wait. Return None once the task is no longer needed.

    `leaving` is set when the worker is about to exit.
    """
    lander = Lander(task, home.node)
    while True:
        try:
            pokes = landing.pokes(store, batch_id)
            batch = Batch.find(store, batch_id)
            if batch is None or batch.landing is None or landing.lander(store, batch_id) != lander:
                return None
            queue = Queue(store, batch, lander, pokes)
            if queue.is_empty():
                return _rest(queue)
            if not _try_round(queue, home, leaving):
                delay_ms = FETCH_AGAIN_MS if batch.landing.push else LOOK_AGAIN_MS
                return _park(queue, delay_ms)
        except StaleQueue:
            continue
        except (Unavailable, RedisError) as error:
            log.warning("the landing queue of %s waits: %s", batch_id, error)
            return Parking(Change(), [landing.topic(batch_id)], store.now_ms() + RETRY_MS)


def _rest(queue: Queue) -> Parking | None:
    """Wait for the next ticket, or give the queue up if its batch has ended."""
    queue.note_empty()
    queue.save()
    if queue.batch.ended_ms is None:
        return Parking(queue.unless_poked(), [landing.topic(queue.batch.id)], None)
    queue.give_up()
    return None


def _park(queue: Queue, delay_ms: int) -> Parking:
    deadline_ms = queue.store.now_ms() + delay_ms
    if queue.state.pause:
        deadline_ms = min(deadline_ms, queue.state.pause.until_ms)
    return Parking(queue.unless_poked(), [landing.topic(queue.batch.id)], deadline_ms)


def _try_round(queue: Queue, home: Home, leaving: threading.Event) -> bool:
    """Do a round, and return whether another should follow at once. An error pauses the queue, and blames no ticket."""
    if queue.is_paused_at(None):
        return False
    try:
        target = Target(queue.store, home, queue.batch)
        with target.worktree.exclusive(), git.environment(lambda: target.env):
            return Round(queue, target).run()
    except (StaleQueue, Unavailable, RedisError):
        raise
    except Exception as error:  # whatever it is, the queue must not be left without a task
        if leaving.is_set():  # what failed was killed with the worker
            threading.Event().wait()
        queue.discard_changes()
        queue.pause(_describe(error), _fix_for(queue.batch, error), None, *ERROR_PAUSE_S)
        queue.save()
        return False


def _describe(error: Exception) -> str:
    if isinstance(error, PomeloError | OSError):
        return str(error)
    log.error("a landing queue failed", exc_info=error)
    return f"Pomelo failed with {error!r}; see `pom logs`"


def _fix_for(batch: Batch, error: Exception) -> str | None:
    if isinstance(error, environments.EnvironmentLost):
        return f"pom fleet retry {batch.id} --only environment"
    return None


class Round:
    """One look at the queue, from one tip of the branch."""

    def __init__(self, queue: Queue, target: Target) -> None:
        self._queue = queue
        self._target = target
        self._checker = Checker(queue, target)
        if queue.state.pause:
            repairs.remove_leftovers(target.repo, target.branch)
        self._tip = target.read_tip(has_landed_before=queue.state.tip is not None)

    def run(self) -> bool:
        """Return whether another round should follow at once."""
        queue = self._queue
        if queue.is_paused_at(self._tip):
            return False
        line = LineUp(queue, self._target, self._tip).build()
        if line:
            housekeeping.pack_if_cluttered(self._target.repo)
            return self._work_through(line)
        queue.end_pause()
        queue.save()
        if queue.has_moved_on:
            self._target.update_own_copy(self._tip)
        return queue.has_moved_on

    def _work_through(self, line: list[Entry]) -> bool:
        """Land the whole line if it passes. Otherwise halve it until the first bad ticket is found.

        Each part that passes lands at once. A ticket is blamed only for a check that has failed with it alone.
        """
        search = Bisection(len(line))
        while search.suspects:
            count = search.next_count
            failure = search.repeated_failure(checks.required(self._queue, [line[0].row])) or self._check(line[:count])
            if failure is None:
                if not self._land(line[:count]):
                    return True
                line = line[count:]
                search.note_passed()
                continue
            if count == 1 or self._queue.state.pause:  # until then, a part that passes may yet clear the tip
                red_tip = self._checker.failure_of_tip(self._tip, failure)
                if red_tip:
                    self._pause_for(red_tip)
                    return False
                self._queue.end_pause()
            if count == 1:
                returns.for_failure(self._queue, self._target, line[0].row, line[0].work, self._tip, failure)
                self._queue.save()
                return True
            search.note_failed(failure)
        return True

    def _check(self, entries: list[Entry]) -> Failure | None:
        rows = [entry.row for entry in entries]
        self._queue.note_checking(rows)
        self._queue.save()
        return self._checker.first_failure(entries[-1].commit, checks.required(self._queue, rows))

    def _land(self, entries: list[Entry]) -> bool:
        """Move the branch to the last of the entries, and end them. Return False if someone else has moved it."""
        queue = self._queue
        rows = [entry.row for entry in entries]
        tip = entries[-1].commit
        for row in rows:
            queue.seal(row)
        queue.save()
        if not self._target.move(self._tip, tip):
            return False
        self._tip = tip
        self._target.update_own_copy(tip)
        queue.note_tip(tip, [check for check in checks.required(queue, rows) if check.ticket])
        sharing.share(queue, self._target, rows[0], tip)
        for entry in entries:
            queue.end_landed(entry.row, entry.commit, tip)
        queue.save()
        return True

    def _pause_for(self, failure: Failure) -> None:
        reason = f"{self._target.branch} is red by itself at {self._tip[:12]}: {failure.what}"
        last_words = " ".join(failure.output[-QUOTED_CHARS:].split())
        if last_words:
            reason += f": {last_words}"
        self._queue.pause(reason, None, self._tip, *RED_PAUSE_S)
        self._queue.save()
