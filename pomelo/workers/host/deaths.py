"""Ending agents, noticing that they ended, and clearing up after a host that crashed."""

import asyncio
import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

from pomelo.agents.claude.side_work import SideWork
from pomelo.agents.claude.transcript import Transcript, TurnReader
from pomelo.agents.claude.usage import Meter
from pomelo.core import platform, processes, wire
from pomelo.core.errors import NotSubmitted
from pomelo.core.settings import Home
from pomelo.sessions.machine import Machine
from pomelo.workers.host import turns
from pomelo.workers.host.agent import Agent, spawn
from pomelo.workers.host.registry import Registry
from pomelo.workspaces.shell import COMMAND_MARK

GRACE_S = 3
REAP_S = 1


def mark_prefix(home: Home) -> str:
    return f"{zlib.crc32(os.fsencode(home.path)):08x}-"


def conversation_folder(home: Home, history: str) -> Path:
    return home.path / "sessions" / history


def end(registry: Registry, agent: Agent, cause: wire.Cause | None = None) -> asyncio.Task[None]:
    """Stops the agent if it still runs, and records its death. No process of it survives."""
    agent.cause = agent.cause or cause
    if agent.ending is None:
        agent.ending = spawn(_end(registry, agent, cause is not None))
    return agent.ending


async def _end(registry: Registry, agent: Agent, asked: bool) -> None:
    terminal = agent.terminal
    if agent.frozen:
        processes.end_trees([terminal.pid])
    elif asked:
        terminal.terminate()
    if not await agent.until(lambda: terminal.exit_status() is not None, GRACE_S, poll=0.005):
        processes.end_trees([terminal.pid])
        await agent.until(lambda: terminal.exit_status() is not None, None, poll=0.005)
    terminal.close()
    _end_orphans(registry, agent)
    if agent.finishing and agent.reader and not agent.reader.turn.error and agent.reader.has_reply(None):
        turns.end_unannounced(agent)
    turns.catch_up(agent)
    agent.reader = None
    agent.machine.died(agent.cause or ("crashed" if terminal.exit_status() else "user_exited"))
    del registry.agents[agent.session.key], registry.by_secret[agent.secret]
    agent.save()
    shutil.rmtree(agent.run_folder, ignore_errors=True)


def _end_orphans(registry: Registry, agent: Agent) -> None:
    """While an agent lives it adopts its own orphans, so those that the host has adopted are a dead agent's."""
    if not platform.LINUX:
        return processes.end_trees(processes.marked(agent.mark))
    return processes.end_trees(pid for pid in _strangers(registry) if not _is_policy(pid))


def _is_policy(pid: int) -> bool:
    return bool(processes.variable(pid, COMMAND_MARK)) and not processes.variable(pid, processes.AGENT_MARK)


def _strangers(registry: Registry) -> set[int]:
    return set(platform.children(os.getpid())) - {agent.terminal.pid for agent in registry.agents.values()}


async def reap_forever(registry: Registry) -> None:
    """Collects the orphans of agents and policies. A policy itself is the event loop's, which is sooner."""
    ended: set[int] = set()
    while True:
        await asyncio.sleep(REAP_S)
        for pid in ended & (strangers := _strangers(registry) if platform.LINUX else set()):
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
        ended = set(filter(processes.has_ended, strangers))


async def recover(registry: Registry) -> None:
    """The agents of the last host ended with it. Their transcripts tell how far their turns got."""
    processes.end_trees(processes.marked(mark_prefix(registry.home)))
    shutil.rmtree(registry.home.run / "agents", ignore_errors=True)
    await registry.journal.flushed(patiently=True)
    for session in await registry.store.left_running():
        machine = Machine(session)
        if session.typing and (send := await registry.store.send(session.typing)):
            error = NotSubmitted(
                f"the host crashed while it typed this prompt to {session.handle}; it is not typed again"
            )
            machine.fail_send(send, error, untyped=False)
        if running := session.current:
            machine.turn = await registry.store.turn_head(session)
            results = conversation_folder(registry.home, session.history) / "results"
            path, meter = session.transcript or "", Meter()
            machine.turn.usage, machine.turn.added_prompts = wire.Usage(), []  # it is read again from its start
            reader = TurnReader(machine.turn, running.prompt_id, Transcript(path, running.offset), results, meter)
            reader.read()
            side_work = SideWork(meter, machine.turn.started_at)
            side_work.follow_compactions(path, running.offset)
            side_work.read(path)
            machine.progress(reader.take_changed())
            if reader.is_whole:
                machine.end_turn("Stop", "end_turn")
        machine.died("crashed")
        await registry.save(machine)
