"""Ending agents, noticing that they ended, and clearing up after a host that crashed."""

import asyncio
import os
import shutil
import signal
import zlib
from contextlib import suppress
from pathlib import Path

import psutil

from pomelo.agents.claude.side_work import SideWork
from pomelo.agents.claude.transcript import Transcript, TurnReader
from pomelo.agents.claude.usage import Meter
from pomelo.core import platform, processes, stack, wire
from pomelo.core.errors import NotSubmitted, PomeloError
from pomelo.core.settings import Home
from pomelo.sessions.machine import Machine
from pomelo.workers.host import turns
from pomelo.workers.host.agent import POLICY_MARK, Agent, spawn
from pomelo.workers.host.registry import Registry

GRACE_S = 3
REAP_S = 1
SCREEN_FILE = "screen"  # in the conversation's folder, while its agent runs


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
    await _end_orphans(registry, agent)
    if agent.finishing and agent.reader and not agent.reader.turn.error and agent.reader.has_reply(None):
        turns.end_unannounced(agent)
    turns.catch_up(agent)
    agent.reader = None
    cause = agent.cause or ("crashed" if terminal.exit_status() else "user_exited")
    agent.machine.died(cause, _death(agent, cause))
    del registry.agents[agent.session.key], registry.by_secret[agent.secret]
    agent.save()
    shutil.rmtree(agent.run_folder, ignore_errors=True)
    _take_screen(agent.folder)


def _death(agent: Agent, cause: wire.Cause) -> wire.Death:
    death = _exit("it", agent.terminal.exit_status())
    why = agent.start_failure or agent.why_ended
    if cause == "killed":
        death.description = why or "it was stopped"
    else:
        death.description = why or death.description
        death.screen = agent.terminal.last_screen() or None
    return death


def _exit(subject: str, status: int | None) -> wire.Death:
    """`status` is negative for a signal, and None if it is not known."""
    if status is None:
        return wire.Death(description=f"{subject} crashed")
    if status >= 0:
        return wire.Death(description=f"{subject} exited with status {status}", exit_status=status)
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    return wire.Death(description=f"{subject} was ended by {name}", signal=name)


def keep_screen(agent: Agent) -> None:
    """Puts the screen on disk if it has changed, since a host that crashes cannot tell what it showed."""
    if agent.terminal.text() == agent.kept_screen:
        return
    agent.kept_screen = agent.terminal.text()
    # Written in place: replacing or emptying a file makes some file systems write it out, and hooks would wait.
    with suppress(OSError), open(os.open(agent.folder / SCREEN_FILE, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(agent.terminal.last_screen().encode(errors="replace"))
        file.truncate()


def _take_screen(folder: Path) -> str | None:
    """Reads and removes what `keep_screen` wrote."""
    with suppress(OSError):
        screen = (folder / SCREEN_FILE).read_text(encoding="utf-8", errors="replace")
        (folder / SCREEN_FILE).unlink()
        return screen or None
    return None


async def _end_orphans(registry: Registry, agent: Agent) -> None:
    """Returns once none is left. An orphan that exits as it is found can leave a new one."""
    for _ in range(200):
        found = _orphans(registry, agent)
        if not found:
            return
        await asyncio.sleep(0.005)  # a policy shows no mark while it starts a program, so look twice
        processes.end_trees(found & _orphans(registry, agent))


def _orphans(registry: Registry, agent: Agent) -> set[int]:
    """While an agent lives it adopts its own orphans, so those that the host has adopted are a dead agent's."""
    if not platform.LINUX:
        return set(_marked(agent.mark))
    others = {other.mark for other in registry.agents.values() if other is not agent}
    running = {pid for pid in _strangers(registry) if not processes.has_ended(pid) and not _is_own(pid)}
    return {pid for pid in running if processes.variable(pid, POLICY_MARK) not in others}


def _is_own(pid: int) -> bool:
    """Whether the host runs it for itself, as it does git. Agents and policies leave the host's process session."""
    try:
        return os.getsid(pid) == os.getsid(0)
    except ProcessLookupError:
        return False


def _marked(prefix: str) -> list[int]:
    """The processes of the agents whose mark has that prefix, and of their policies."""
    of_policies = [pid for pid in psutil.pids() if (processes.variable(pid, POLICY_MARK) or "").startswith(prefix)]
    return [*processes.marked(prefix), *of_policies]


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
    processes.end_trees(_marked(mark_prefix(registry.home)))
    shutil.rmtree(registry.home.run / "agents", ignore_errors=True)
    await registry.journal.flushed(patiently=True)
    left = await registry.store.left_running()
    host_status = await _last_host_status(registry.home) if left else None
    for session in left:
        machine = Machine(session)
        if session.typing and (send := await registry.store.send(session.typing)):
            error = NotSubmitted(
                f"the host crashed while it typed this prompt to {session.handle}; it is not typed again"
            )
            machine.fail_send(send, error, untyped=False)
        if running := session.current:
            machine.turn = await registry.store.turn_head(session)
            results = conversation_folder(registry.home, session.conversation_id) / "results"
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
        death = _exit("it ended with its host, which", host_status)
        death.screen = _take_screen(conversation_folder(registry.home, session.conversation_id))
        machine.died("crashed", death)
        await registry.save(machine)


async def _last_host_status(home: Home) -> int | None:
    """The exit status of the host before this one, if the supervisor saw it end."""
    with suppress(TimeoutError, PomeloError):
        async with asyncio.timeout(GRACE_S):
            status = await asyncio.to_thread(stack.status, home) or {}
            exit_status: int | None = status.get("exits", {}).get("host")
            return exit_status
    return None
