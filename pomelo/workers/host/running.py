"""One session whose process runs on this host."""

import asyncio
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from pomelo.agents.conversation import Conversation, Events, Launch, Prompt
from pomelo.agents.waiting import Waiter
from pomelo.core import processes, wire
from pomelo.core.errors import PomeloError
from pomelo.core.records import Send, Session, Workspace
from pomelo.core.settings import Home
from pomelo.runner.command import Command
from pomelo.sessions.machine import Machine
from pomelo.workers.host import orphans
from pomelo.workers.host.journal import Journal
from pomelo.workers.host.kept_screen import KeptScreen
from pomelo.workers.host.lifetime import Lifetime
from pomelo.workers.host.session_policy import SessionPolicy
from pomelo.workspaces import config


def conversation_folder(home: Home, conversation_id: str) -> Path:
    """Return the folder for what a conversation keeps on its node, across launches."""
    return home.path / "sessions" / conversation_id


def run_folders(home: Home) -> Path:
    """Return the folder that holds one folder for each launch that runs."""
    return home.run / "agents"


@dataclass(frozen=True)
class Delivery:
    """One try to turn a send into a turn."""

    send: Send
    prompt: Prompt
    over: asyncio.Event = field(default_factory=asyncio.Event)  # the try has ended, whatever came of it


class RunningSession:
    """Joins the owners of a session's state. To its conversation it is the `HostedSession`.

    `machine` owns the record, `conversation` the agent CLI, `policy` what binds the session and `lifetime` its end.
    This class itself owns the reservation for a send, and two facts that callers bring: trust, and the listed tools.
    """

    conversation: Conversation  # from `open` on

    def __init__(
        self, home: Home, journal: Journal, machine: Machine, workspace: Workspace, env: dict[str, str]
    ) -> None:
        run_id = secrets.token_hex(6)
        self.machine = machine
        self.workspace = workspace
        self.env = env
        self.secret = secrets.token_urlsafe(32)  # identifies its hooks and MCP calls
        self.mark = orphans.mark_prefix(home) + run_id  # in the environment of all that it starts
        self.folder = conversation_folder(home, machine.session.conversation_id)
        self.run_folder = run_folders(home) / run_id  # a plain path: an agent CLI may split one at blanks
        self.policy = SessionPolicy(Path(workspace.root), self.run_folder, {**env, orphans.POLICY_MARK: self.mark})
        self.lifetime = Lifetime()
        self.kept_screen = KeptScreen(self.folder)
        self.waiter = Waiter(is_alive=lambda: self.session.alive, is_frozen=self._waits_for_thaw)
        self.delivery: Delivery | None = None  # while it is set, the session is busy to other senders
        self.trusts_folder = False
        self.has_tools = False
        self._journal = journal

    @property
    def session(self) -> Session:
        return self.machine.session

    @property
    def pid(self) -> int:
        return self.conversation.process.pid

    @property
    def prompt(self) -> Prompt | None:
        return self.delivery.prompt if self.delivery else None

    @property
    def person_drives(self) -> bool:
        return self.session.lease.driver == "person"

    @property
    def declines_requests(self) -> bool:
        """Whether nobody is there to answer a request."""
        return self.session.limits.on_ask == "deny" and not self.person_drives

    @property
    def is_ending(self) -> bool:
        return self.lifetime.ending is not None

    def under_policy(self, if_unknown: bool) -> bool:
        """Whether it began under a policy, or its project has one now.

        That is unknown while `pom.yml` is broken.
        """
        if self.session.had_policy:
            return True
        try:
            return bool(config.load(Path(self.workspace.root)).agents.policy)
        except (PomeloError, OSError):
            return if_unknown

    def open(self, launch: Launch, command: Command, events: Events) -> None:
        """Start the process."""
        self.conversation = launch.open(command, self, events)

    def kill(self, cause: wire.Cause, why: str | None = None) -> None:
        """Kill the process at once, with all that it runs.

        The death is recorded when the host sees it exit.
        """
        self.lifetime.decide(cause, why)
        processes.end_trees([self.pid])

    def save(self) -> None:
        """Put what the machine has recorded in the journal, and wake whoever waits on the session."""
        self._journal.record(self.session, self.machine.take())
        self.waiter.notify()

    async def until_on_disk(self) -> None:
        """Wait until what was saved would survive a power cut."""
        await self._journal.synced()

    def trust_folder(self) -> None:
        """Have the agent CLI's question about trust answered with yes."""
        self.trusts_folder = True
        self.waiter.notify()

    def note_tools_listed(self) -> None:
        self.has_tools = True
        self.waiter.notify()

    def reserve(self, send: Send) -> Delivery:
        """Reserve the session for a send, until `end_reservation`."""
        prompt = Prompt(
            send.text,
            is_command=send.command,
            from_agent=send.caller is not None,
            under_policy=self.under_policy(if_unknown=True),
        )
        self.delivery = Delivery(send, prompt)
        return self.delivery

    def end_reservation(self, delivery: Delivery) -> None:
        """End the reservation for that delivery, if it still has one."""
        if self.delivery is delivery:
            self.delivery = None

    def withdraw(self, delivery: Delivery, error: PomeloError) -> None:
        """Ask for a send that is being delivered to fail with that error."""
        delivery.prompt.withdraw(error)
        self.waiter.notify()

    def _waits_for_thaw(self) -> bool:
        return self.lifetime.is_frozen and not self.is_ending
