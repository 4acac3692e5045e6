"""Clearing up after a host that crashed. Its sessions ended with it."""

import asyncio
import shutil
from pathlib import Path

from pomelo.agents import registry as agent_clis
from pomelo.core import wire
from pomelo.core.errors import Invalid, NotSubmitted, PomeloError
from pomelo.core.records import Session
from pomelo.core.settings import Home
from pomelo.core.supervisor_client import SupervisorClient
from pomelo.sessions.machine import Machine
from pomelo.workers.host import deaths, orphans
from pomelo.workers.host.kept_screen import KeptScreen
from pomelo.workers.host.registry import Registry
from pomelo.workers.host.running import conversation_folder, run_folders

SUPERVISOR_TIMEOUT_S = 3


async def recover(registry: Registry) -> None:
    """End what is left of the last host's sessions, and record their deaths and how far their turns got."""
    orphans.end_all(registry.home)
    shutil.rmtree(run_folders(registry.home), ignore_errors=True)
    await registry.journal.flushed(patiently=True)
    left = await registry.store.left_running()
    if not left:
        return
    host_status = await _last_host_status(registry.home)
    for session in left:
        await _record_death(registry, session, host_status)


async def _record_death(registry: Registry, session: Session, host_status: int | None) -> None:
    machine = Machine(session)
    folder = conversation_folder(registry.home, session.conversation_id)
    if session.typing:
        send = await registry.store.send(session.typing)
        if send:
            message = f"the host crashed while it typed this prompt to {session.handle}; it is not typed again"
            machine.fail_send(send, NotSubmitted(message), untyped=False)
    if session.current:
        _recover_turn(machine, await registry.store.turn_head(session), folder)
    death = deaths.describe_exit("it ended with its host, which", host_status)
    death.screen = KeptScreen(folder).take()
    machine.died("crashed", death)
    await registry.save(machine)


def _recover_turn(machine: Machine, turn: wire.Turn, folder: Path) -> None:
    """Store what the agent CLI's files show of the turn, and end it if the agent had finished it."""
    machine.reopen_turn(turn)
    try:
        cli = agent_clis.get(machine.session.cli)
    except Invalid:  # its package was removed meanwhile, which must not keep the host from starting
        return
    recovered = cli.recover_turn(machine.session, turn, folder)
    machine.progress(recovered.changed)
    if recovered.is_whole:
        machine.end_turn("Stop", "end_turn")


async def _last_host_status(home: Home) -> int | None:
    """Return the exit status of the host before this one, if the supervisor saw it end."""
    try:
        status = await asyncio.to_thread(SupervisorClient(home, SUPERVISOR_TIMEOUT_S).status)
    except PomeloError:
        return None
    return status.get("exits", {}).get("host")
