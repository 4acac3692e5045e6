"""The runner of a project's commands, and git's deadline."""

import os
import signal
import subprocess
import sys

import pytest

from pomelo.core.errors import PomeloError
from pomelo.testing.sandbox import eventually
from pomelo.vcs import git
from pomelo.workspaces import shell
from tests.support import is_gone

ENV = {"PATH": os.environ["PATH"]}
DETACHED = "env -i setsid sh -c 'sleep 300 & echo $! > pid'"


def left_in(folder):
    return int(eventually(lambda: (folder / "pid").exists() and (folder / "pid").read_text()))


def test_a_command_gets_its_input_and_environment_and_gives_its_status_and_output(tmp_path):
    command = "wc -c; echo $WORD >&2; exit 3"
    finished = shell.run(command, tmp_path, ENV | {"WORD": "é"}, 60, stdin=b"x" * 1_000_000)
    assert (finished.status, finished.timed_out, finished.output.split()) == (3, False, ["1000000", "é"])


def test_a_detached_process_ends_with_a_command_that_has_no_owner(tmp_path):
    assert shell.run(DETACHED, tmp_path, ENV, 60).status == 0
    eventually(lambda: is_gone(left_in(tmp_path)))


def test_a_server_can_print_until_its_owner_ends(tmp_path):
    server = "(until [ -e go ]; do sleep 0.02; done; seq 200000 && touch printed; sleep 300) & echo $! > pid"
    assert shell.run(server, tmp_path, ENV, 60, owner=str(tmp_path)).status == 0
    (tmp_path / "go").touch()
    eventually((tmp_path / "printed").exists)
    shell.end(f"{tmp_path}/another")
    assert not is_gone(left_in(tmp_path))
    shell.end(str(tmp_path))
    eventually(lambda: is_gone(left_in(tmp_path)))


def test_the_deadline_ends_a_command_in_another_process_group_that_prints_without_end(tmp_path):
    finished = shell.run("timeout 300 sh -c 'echo first; echo $$ > pid; exec yes'", tmp_path, ENV, 3, owner="any")
    assert finished.timed_out and finished.output.startswith("first\ny\n") and len(finished.output) < 40_000
    eventually(lambda: is_gone(left_in(tmp_path)))


def test_a_command_that_is_no_longer_wanted_is_killed(tmp_path):
    finished = shell.run(f"{DETACHED}; sleep 300", tmp_path, ENV, 60, is_unwanted=(tmp_path / "pid").exists)
    assert (finished.status, finished.timed_out) == (-signal.SIGKILL, False)


def test_a_command_ends_when_its_caller_is_killed(tmp_path):
    code = (
        f"from pomelo.workspaces import shell; shell.run({DETACHED + '; sleep 300'!r}, {str(tmp_path)!r}, {ENV}, 300)"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as caller:
        pid = left_in(tmp_path)
        caller.kill()
    eventually(lambda: is_gone(pid))


def test_git_is_ended_at_its_deadline_with_what_it_started(tmp_path):
    hang = ("-c", "alias.hang=!echo $$ > pid; echo waiting for a key >&2; exec sleep 300", "hang")
    with pytest.raises(PomeloError, match=r"git hang failed .* waiting for a key; timed out"):
        git.pipe(tmp_path, *hang, timeout=2)
    eventually(lambda: is_gone(left_in(tmp_path)))
