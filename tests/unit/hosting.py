"""A running session with no process, no Redis and no disk behind it."""

from types import SimpleNamespace

from pomelo.core.records import Lease, Send, Session, Workspace
from pomelo.core.requests import Limits
from pomelo.core.settings import Home
from pomelo.sessions.machine import Machine
from pomelo.workers.host.events import SessionEvents
from pomelo.workers.host.running import RunningSession


class NotingJournal:
    """Notes in `steps` what each record shows of the session, and each sync."""

    def __init__(self):
        self.steps = []

    def record(self, session, change):
        self.steps.append("typing" if session.typing else session.state)

    async def synced(self):
        self.steps.append("synced")


class Hosted:
    """An idle session that an orchestrator drives. `open` gives it its conversation."""

    def __init__(self, folder, config="{}", **limits):
        (folder / "pom.yml").write_text(config)
        session = Session(
            project="project",
            workspace="work",
            role="claude",
            node="node",
            epoch=1,
            cli="claude",
            session_id="id",
            conversation_id="conversation",
            limits=Limits(**limits),
            lease=Lease(driver="orchestrator"),
            state="idle",
        )
        workspace = Workspace(project="project", name="work", node="node", root=str(folder), path=str(folder))
        journal = NotingJournal()
        env = {"HOME": str(folder), "PATH": "/usr/bin:/bin"}
        self.session = session
        self.steps = journal.steps
        self.is_cut_off = False
        self.running = RunningSession(Home(folder / "home"), journal, Machine(session), workspace, env)
        self.events = SessionEvents(SimpleNamespace(is_cut_off=lambda running: self.is_cut_off), self.running)

    def open(self, conversation):
        self.running.open(SimpleNamespace(open=lambda *_: conversation), None, self.events)
        return conversation

    def reserve(self, text="hello", **fields):
        return self.running.reserve(Send(id=text, request_id=text, to=self.session.address, text=text, **fields))
