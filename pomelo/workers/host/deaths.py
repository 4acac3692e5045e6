"""Ending a session's processes, and recording how it died."""

import asyncio
import shutil
import signal

from pomelo.core import processes, wire
from pomelo.workers.host import orphans
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.running import RunningSession

GRACE_S = 3
EXIT_POLL_S = 0.005


def end(registry: Registry, running: RunningSession, cause: wire.Cause | None = None) -> asyncio.Task[None]:
    """Return the task that ends the session and records its death. No process of the session survives it.

    With a `cause` the process is asked to exit. Without one, it is taken to be exiting by itself.
    """
    lifetime = running.lifetime
    lifetime.expect(cause)
    if lifetime.ending:
        return lifetime.ending
    return lifetime.begin_ending(_end(registry, running, ask_to_exit=cause is not None))


def describe_exit(subject: str, status: int | None) -> wire.Death:
    """Return how `subject` ended.

    `status` is negative for a signal, and None if it is not known.
    """
    if status is None:
        return wire.Death(description=f"{subject} crashed")
    if status >= 0:
        return wire.Death(description=f"{subject} exited with status {status}", exit_status=status)
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    return wire.Death(description=f"{subject} was ended by {name}", signal=name)


async def _end(registry: Registry, running: RunningSession, ask_to_exit: bool) -> None:
    await _stop_process(running, ask_to_exit)
    await orphans.end_those_of(running, registry.all)
    running.conversation.close()
    cause = _cause(running)
    running.machine.died(cause, _death(running, cause))
    registry.remove(running)
    running.save()
    shutil.rmtree(running.run_folder, ignore_errors=True)
    running.kept_screen.take()


async def _stop_process(running: RunningSession, ask_to_exit: bool) -> None:
    process = running.conversation.process

    def has_exited() -> bool:
        return process.exit_status() is not None

    if running.lifetime.is_frozen:
        processes.end_trees([process.pid])
    elif ask_to_exit:
        process.terminate()
    if not await running.waiter.until(has_exited, GRACE_S, EXIT_POLL_S):
        processes.end_trees([process.pid])
        await running.waiter.until(has_exited, None, EXIT_POLL_S)
    process.close()


def _cause(running: RunningSession) -> wire.Cause:
    if running.lifetime.cause:
        return running.lifetime.cause
    if running.conversation.process.exit_status():
        return "crashed"
    return "user_exited"


def _death(running: RunningSession, cause: wire.Cause) -> wire.Death:
    death = describe_exit("it", running.conversation.process.exit_status())
    why = running.lifetime.start_failure or running.lifetime.why
    if cause == "killed":
        death.description = why or "it was stopped"
        return death
    death.description = why or death.description
    screen = running.conversation.screen
    if screen:
        death.screen = screen.terminal.last_screen() or None
    return death
