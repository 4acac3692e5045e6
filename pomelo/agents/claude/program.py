"""One running Claude Code: its terminal, its status file, and the host that it reports to."""

from dataclasses import dataclass, field

from pomelo.agents.claude.files import ConfigFolder
from pomelo.agents.claude.setup_loading import LoadedSetup
from pomelo.agents.conversation import Events, HostedSession, LaunchSpec
from pomelo.agents.terminal import Terminal
from pomelo.agents.waiting import Waiter
from pomelo.core.records import Session


@dataclass(frozen=True)
class Status:
    """What Claude Code's status file says. There is none while a start-up dialog shows."""

    exists: bool = False
    state: str | None = None  # idle, busy, waiting (in a dialog) or shell (idle, with a background command)
    waiting_for: str | None = None
    updated_ms: float = 0
    version: str = ""


@dataclass(frozen=True)
class Program:
    """What all the parts of a conversation with Claude Code share."""

    spec: LaunchSpec
    hosted: HostedSession
    events: Events
    terminal: Terminal
    config: ConfigFolder
    launched_at: float  # on the monotonic clock
    launched_ms: float  # on the wall clock
    project_setup: LoadedSetup = field(default_factory=LoadedSetup)

    @property
    def session(self) -> Session:
        return self.hosted.session

    @property
    def waiter(self) -> Waiter:
        return self.hosted.waiter

    @property
    def person_drives(self) -> bool:
        return self.session.lease.driver == "person"

    def status(self) -> Status:
        found = self.config.status(self.terminal.pid)
        # A killed process leaves its file behind, for the next one that gets its pid.
        if found.get("startedAt", 0) < self.launched_ms - 1000:
            return Status()
        return Status(
            exists=True,
            state=found.get("status"),
            waiting_for=found.get("waitingFor"),
            updated_ms=found.get("statusUpdatedAt", 0),
            version=str(found.get("version", "")),
        )

    def is_idle(self) -> bool:
        return self.status().state in ("idle", "shell")

    def is_busy(self) -> bool:
        return self.status().state == "busy"

    def is_in_dialog(self) -> bool:
        return self.status().state == "waiting"
