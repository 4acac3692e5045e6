"""One running agent, and what the parts of the host share about it."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from pomelo.agents.claude.files import ConfigFolder
from pomelo.agents.claude.side_work import SideWork
from pomelo.agents.claude.transcript import TurnReader
from pomelo.agents.claude.usage import Meter
from pomelo.agents.terminal import Terminal
from pomelo.core import processes, wire
from pomelo.core.errors import PomeloError
from pomelo.core.records import Send, Session, Workspace
from pomelo.sessions.machine import Machine
from pomelo.workers.host.journal import Journal
from pomelo.workers.host.session_instructions import SessionInstructions
from pomelo.workers.host.session_policy import SessionPolicy
from pomelo.workspaces import config

FROZEN_POLL_S = 0.1
POLICY_MARK = "POM_POLICY_RUN"  # holds the agent's mark, in its policy and in all that the policy starts
log = logging.getLogger(__name__)
_background: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    def finished(task: asyncio.Task[Any]) -> None:
        _background.discard(task)
        if not task.cancelled() and task.exception():
            log.error("%s failed", task.get_coro(), exc_info=task.exception())

    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(finished)
    return task


@dataclass
class Typing:
    send: Send
    text: str  # as typed
    entered: bool = False
    retyped: bool = False
    mangled: bool = False  # Claude took something else, and it was blocked
    withdrawal: PomeloError | None = None  # its caller has given up; it fails with this unless it is a turn already
    over: asyncio.Event = field(default_factory=asyncio.Event)  # the try has ended, whatever came of it


@dataclass
class HeldHook:
    """A hook that waits for the answer to its request."""

    request: wire.Permission
    agent_id: str | None  # of the subagent that asks
    place: int | None = None  # of its dialog among those that wait, if that showed when a person pressed a key
    reply: asyncio.Future[dict[str, Any]] = field(default_factory=asyncio.Future)
    opened_at: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class Agent:
    machine: Machine
    workspace: Workspace
    journal: Journal
    env: dict[str, str]
    secret: str
    mark: str
    folder: Path  # kept with the conversation
    run_folder: Path  # of this launch alone
    terminal: Terminal = field(init=False)
    config: ConfigFolder = field(init=False)
    policy: SessionPolicy = field(init=False)
    instructions: SessionInstructions = field(init=False)
    extra_stop_hook: bool = False  # from a takeover's settings, or from a skill
    launched_at: float = field(default_factory=time.monotonic)
    launched_ms: float = field(default_factory=lambda: time.time() * 1000)
    trust: bool = False
    frozen: list[psutil.Process] = field(default_factory=list)
    hooks_work: bool = False
    has_tools: bool = False  # it has fetched Pomelo's MCP tools
    start_failure: str | None = None
    unfit_for_policy: str | None = None  # why this launch must not run under one
    cause: wire.Cause | None = None  # known before it exits
    why_ended: str | None = None  # if the host ended it
    kept_screen: str = ""  # the text that is on disk, for a crash of the host
    ending: asyncio.Task[None] | None = None
    typing: Typing | None = None
    abandoned: str | None = None  # a prompt that was reported as not submitted, and must not run late
    withdrawn: str | None = None  # a prompt that was given up after Enter, and that Claude may still hold
    last_typed: str = ""
    dirty: bool = False  # its input box may hold something
    keys_at: float = 0  # when a person last typed
    reader: TurnReader | None = None
    finishing: asyncio.Task[None] | None = None
    interrupting: bool = False
    last_offset: int = 0
    ended_prompt: str | None = None
    odd_ticks: int = 0  # for how many in a row Claude's status has contradicted the session's state
    meter: Meter = field(default_factory=Meter)
    side_work: SideWork = field(init=False)
    dialog_ticks: int = 0  # for how many in a row a dialog has shown that is no request
    hook_answered_ms: int = 0  # when a hook last decided a dialog, which Claude then has yet to close
    held: dict[str, HeldHook] = field(default_factory=dict)  # by the id of the request
    answers: dict[str, wire.Answered] = field(default_factory=dict)  # the latest, by the id of its call
    queue_changed: bool = True
    draining: bool = False
    watchers: set[Callable[[], None]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.config = ConfigFolder(self.env)
        self.side_work = SideWork(self.meter)
        self.policy = SessionPolicy(Path(self.workspace.root), self.run_folder, {**self.env, POLICY_MARK: self.mark})
        self.instructions = SessionInstructions(self.workspace)

    @property
    def session(self) -> Session:
        return self.machine.session

    @property
    def touched(self) -> bool:
        """Whether a person may have typed since the last send."""
        return self.dirty and self.keys_at > 0

    @property
    def declines_requests(self) -> bool:
        """Whether nobody is there to answer."""
        return self.session.limits.on_ask == "deny" and self.session.lease.driver != "person"

    def under_policy(self, if_unknown: bool) -> bool:
        """Also if the project has gained one since the launch. It is unknown while `pom.yml` cannot be read."""
        try:
            return self.session.had_policy or bool(config.load(Path(self.workspace.root)).agents.policy)
        except (PomeloError, OSError):
            return if_unknown

    def kill(self, cause: wire.Cause, why: str | None = None) -> None:
        """At once, with all that it runs."""
        self.cause, self.why_ended = cause, why
        processes.end_trees([self.terminal.pid])

    def withdraw(self, typing: Typing, error: PomeloError) -> None:
        """Asks for a send that is being typed to fail with that error."""
        typing.withdrawal = typing.withdrawal or error
        self.notify()

    def save(self) -> None:
        self.journal.record(self.session, self.machine.take())
        self.notify()

    def notify(self) -> None:
        for watcher in list(self.watchers):
            watcher()

    def status(self) -> dict[str, Any]:
        """Claude's own word on what it is doing. A killed process leaves its file behind for the next with its pid."""
        status = self.config.status(self.terminal.pid)
        return status if status.get("startedAt", 0) >= self.launched_ms - 1000 else {}

    def is_idle(self) -> bool:
        return self.status().get("status") in ("idle", "shell")

    def is_busy(self) -> bool:
        return self.status().get("status") == "busy"

    def is_in_dialog(self) -> bool:
        return self.status().get("status") == "waiting"

    async def until(self, condition: Callable[[], Any], timeout: float | None, poll: float | None = None) -> bool:
        """Looks again at each change of the session, and every `poll` seconds for what only a file shows.

        The timeout begins anew for as long as the agent is frozen.
        """
        loop = asyncio.get_running_loop()
        deadline = float("inf") if timeout is None else loop.time() + timeout
        changed = asyncio.Event()
        self.watchers.add(changed.set)
        try:
            while not condition():
                pause = poll or 3600
                if self.frozen and not self.ending and timeout is not None:
                    deadline, pause = loop.time() + timeout, FROZEN_POLL_S
                if (left := deadline - loop.time()) <= 0 or not self.session.alive:
                    return False
                timer = loop.call_later(min(left, pause), changed.set)
                await changed.wait()
                timer.cancel()
                changed.clear()
            return True
        finally:
            self.watchers.discard(changed.set)
