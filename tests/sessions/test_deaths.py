"""How a session ended, and what is left of it."""

import os
import signal

import pytest

from pomelo.core.errors import PomeloError
from pomelo.testing.sandbox import eventually
from tests.support import STALL, bash, is_gone, kill, reach, session


def test_a_crash_gives_the_signal_and_the_last_screen(project, handle):
    project.client.ask(handle, "::say my last words")
    project.client.send(handle, STALL)
    os.kill(session(project, handle).pid, signal.SIGABRT)
    waited = project.client.wait(handle)
    assert (waited.cause, waited.death.signal) == ("crashed", "SIGABRT")
    assert "SIGABRT" in waited.death.description and "my last words" in waited.death.screen
    assert session(project, handle).death == waited.death
    printed = project.pom("agent", "wait", handle)
    assert printed.returncode == 4
    assert "SIGABRT" in printed.stdout and "my last words" in printed.stdout


def test_an_exit_gives_the_status_and_the_last_screen(project, handle):
    project.client.ask(handle, "::say my last words")
    os.kill(session(project, handle).pid, signal.SIGTERM)
    reach(project, handle, "died")
    death = session(project, handle).death
    assert (death.exit_status, death.signal) == (143, None)
    assert "my last words" in death.screen


def test_a_death_in_onboarding_gives_the_reason_and_the_screen(project, tmp_path):
    project.client.env = {**project.sandbox.env, "HOME": str(tmp_path)}
    with pytest.raises(PomeloError, match="has not been set up"):
        project.client.start("work")
    death = session(project, "work/claude").death
    assert "has not been set up" in death.description and "Claude Code" in death.screen


def test_a_death_with_the_host_says_so_and_keeps_the_screen(project, handle):
    project.client.ask(handle, "::say words before the host's end")

    def is_kept():
        copies = project.sandbox.home.path.glob("sessions/*/screen")
        return any(b"words before the host's end" in copy.read_bytes() for copy in copies)

    project.client.send(handle, STALL)
    eventually(is_kept)
    kill(project.sandbox, "host")
    reach(project, handle, "died")
    death = session(project, handle).death
    assert death.signal == "SIGKILL"
    assert "host" in death.description and "words before the host's end" in death.screen


def test_no_process_outlives_its_session(pomelo_projects, tmp_path):
    def daemon(name, environment=""):
        """Shell lines that end once the daemon has left its parent's group and written its id."""
        begin = f"({environment} setsid sh -c 'echo $$ >> {tmp_path}/{name}; exec sleep 999' >/dev/null 2>&1 &)"
        return f"{begin}; until [ -s {tmp_path}/{name} ]; do sleep 0.05; done"

    policy = f'#!/bin/sh\n{daemon("of-policy")}\necho \'{{"decision": "allow"}}\'\n'
    project = pomelo_projects({"pom.yml": "agents: {policy: ./policy.sh, policy_timeout_sec: 60}", "policy.sh": policy})
    started = project.client.start("work").session
    daemons = [daemon("plain"), daemon("bare", "env -i"), daemon("disguised", "env -i POM_COMMAND=1")]
    project.client.ask(started.handle, bash("; ".join(daemons)))
    pids = {path.name: int(path.read_text()) for path in tmp_path.iterdir()}
    assert len(pids) == 4 and not any(is_gone(pids[name]) for name in ("plain", "bare", "disguised"))

    pids["agent"] = session(project, started.handle).pid
    project.client.stop(started.handle)
    assert [name for name, pid in pids.items() if not is_gone(pid)] == []
