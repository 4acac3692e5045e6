"""Sessions that serve one test after another, since most tests only take turns and a start costs more than they do."""

import json
from dataclasses import dataclass

from pomelo.core import wire
from pomelo.testing.sandbox import Project


@dataclass
class Kept:
    project: Project
    started: wire.Session  # its `work/claude`, as the start returned it


class KeptSessions:
    """Keeps one project for each way of starting a session, until `close`."""

    def __init__(self):
        self._kept = {}

    def take(self, sandbox, files=None, **options):
        """Return a project whose only session is idle, and reset the model.

        The session may have had turns. If an earlier test left it dead, busy or with peers, another takes its place.
        """
        key = (sandbox.root, json.dumps([files, options]))
        sandbox.model.reset()
        if key in self._kept and not _make_ready(self._kept[key].project):
            self._kept.pop(key).project.stop_all()
        if key not in self._kept:
            project = sandbox.project(files)
            self._kept[key] = Kept(project, project.client.start("work", **options).session)
        sandbox.model.reset()
        return self._kept[key]

    def close(self):
        for kept in self._kept.values():
            kept.project.stop_all()


def _make_ready(project):
    """Undo what a person or an interrupt has left, and return whether the session can serve another test."""
    session, *peers = project.client.ls("work").sessions
    if peers or session.state != "idle" or session.queued or session.pending_permission:
        return False
    was_taken_over = session.lease == "person"
    if was_taken_over:
        project.client.release(session.handle)
    was_interrupted = any(turn.stop_reason == "cancelled" for turn in project.client.read(session.handle).turns)
    if was_taken_over or was_interrupted:  # either can leave text in the input box, which a turn clears
        return project.client.ask(session.handle, "::say ready", queue=True).result.text == "ready"
    return True
