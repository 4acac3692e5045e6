"""The runner: what a command is given, what is kept of its output, and that nothing of it is left."""

import os
import random
import shlex
import signal
import subprocess
import sys

import pytest
import uvloop

from pomelo.core import platform, processes, stopwatch
from pomelo.core.errors import PomeloError
from pomelo.runner import direct, event_loop, kept, pooled, terminal
from pomelo.runner.command import Command
from pomelo.runner.output import Output
from pomelo.testing.sandbox import eventually
from pomelo.vcs import git
from tests.clocks import hold_clock
from tests.support import is_gone

ENV = {"PATH": os.environ["PATH"]}
DETACHED = "env -i setsid sh -c 'sleep 300 & echo $! > pid'"


def left_in(folder, name="pid"):
    return int(eventually(lambda: (folder / name).exists() and (folder / name).read_text()))


def run_kept(line, folder, timeout=60, **options):
    return kept.run(Command.shell(line, folder, ENV), timeout, **options)


def run_on_loop(line, folder, timeout=60, stdin=b""):
    return uvloop.run(event_loop.run(Command.shell(line, folder, ENV), timeout, stdin, most_bytes=100))


def output_in_terminal(command):
    child = terminal.start(command, columns=200, rows=10)
    try:
        return child.read().decode()
    finally:
        child.close()


WAYS = {
    "kept": lambda command: kept.run(command, 60).output,
    "pooled": lambda command: pooled.run(command, 60, 1000, lambda: False).stdout.text(),
    "direct": lambda command: direct.run(command, 60).stdout.text(),
    "event_loop": lambda command: uvloop.run(event_loop.run(command, 60, b"", 1000))[1].decode(),
    "terminal": output_in_terminal,
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_runs_the_command_line_in_the_folder_with_only_the_given_variables(way, tmp_path, monkeypatch):
    class Wrapped(Command):
        def command_line(self):
            return ["env", "WRAPPED=yes", *self.argv]

    monkeypatch.setenv("INHERITED", "leaked")
    argv = ["sh", "-c", "echo $WRAPPED $GIVEN $INHERITED; pwd -P"]
    command = Wrapped(argv, tmp_path, {**ENV, "GIVEN": "given", pooled.RUN_MARK: tmp_path.name})
    assert WAYS[way](command).split() == ["yes", "given", str(tmp_path.resolve())]


def test_a_shell_line_gets_neither_pomelos_secrets_nor_gits_location():
    env = {"POM_TOKEN": "secret", "POM_REDIS_URL": "redis://", "GIT_DIR": "/elsewhere", "MINE": "kept"}
    assert Command.shell("true", "/", env).env == {"MINE": "kept"}


@pytest.mark.parametrize("seed", range(20))
def test_output_keeps_the_start_and_the_end_however_it_arrives(seed):
    chance = random.Random(seed)
    chunks = [chance.randbytes(chance.choice([0, 1, 7, 50, 300])) for _ in range(chance.randrange(8))]
    whole = b"".join(chunks)
    output = Output(100)
    for chunk in chunks:
        output.add(chunk)
    if len(whole) <= 100:
        assert (output.data("|"), output.left_out) == (whole, 0)
    else:
        assert (output.data("|"), output.left_out) == (whole[:50] + b"|" + whole[-50:], len(whole) - 100)


def test_a_command_gets_its_input_and_environment_and_gives_its_status_and_output(tmp_path):
    command = Command.shell("wc -c; echo $WORD >&2; exit 3", tmp_path, ENV | {"WORD": "é"})
    finished = kept.run(command, 60, stdin=b"x" * 1_000_000)
    assert (finished.status, finished.timed_out, finished.output.split()) == (3, False, ["1000000", "é"])


def test_a_command_whose_folder_is_missing_has_the_status_127(tmp_path):
    finished = run_kept("true", tmp_path / "absent")
    assert finished.status == 127 and "absent" in finished.output


def test_a_command_with_a_null_byte_has_the_status_127(tmp_path):
    finished = run_kept("echo a\0b", tmp_path)
    assert finished.status == 127 and "null byte" in finished.output


def test_a_detached_process_ends_with_a_command_that_has_no_owner(tmp_path):
    assert run_kept(DETACHED, tmp_path).status == 0
    eventually(lambda: is_gone(left_in(tmp_path)))


def test_a_server_can_print_until_its_owner_ends(tmp_path):
    server = "(until [ -e go ]; do sleep 0.02; done; seq 200000 && touch printed; sleep 300) & echo $! > pid"
    assert run_kept(server, tmp_path, owner=str(tmp_path)).status == 0
    (tmp_path / "go").touch()
    eventually((tmp_path / "printed").exists)
    kept.end(f"{tmp_path}/another")
    assert not is_gone(left_in(tmp_path))
    kept.end(str(tmp_path))
    eventually(lambda: is_gone(left_in(tmp_path)))


@pytest.mark.skipif(not platform.LINUX, reason="only Linux shows which process reads a pipe")
def test_a_shared_ssh_connection_and_its_proxy_can_be_kept_while_the_rest_ends(tmp_path):
    # OpenSSH gives a master this title. Like a master, it writes to its proxy's stdin.
    master = shlex.quote("exec -a 'ssh: /tmp/control [mux]' bash -c 'echo $$ > master; sleep 300 & wait'")
    proxy = shlex.quote("echo $$ > proxy; exec cat")
    started = "until [ -s master ] && [ -s proxy ]; do sleep 0.01; done"
    line = f"(bash -c {master} | sh -c {proxy}) & {DETACHED}; {started}"
    assert run_kept(line, tmp_path, keep_shared_ssh=True).status == 0
    connection = [left_in(tmp_path, "master"), left_in(tmp_path, "proxy")]
    try:
        eventually(lambda: is_gone(left_in(tmp_path)))
        assert not any(is_gone(pid) or platform.is_stopped(pid) for pid in connection)
    finally:
        processes.end_trees(connection)


def test_the_deadline_ends_a_command_in_another_process_group_that_prints_without_end(tmp_path, monkeypatch):
    hold_clock(monkeypatch, stopwatch, until=(tmp_path / "printed").exists)
    printing = "while yes | head -c 100000; do : > printed; sleep 0.05; done"
    line = f"timeout 300 sh -c 'echo first; echo $$ > pid; {printing}'"
    finished = run_kept(line, tmp_path, timeout=0.3, owner="any")
    assert finished.timed_out and finished.output.startswith("first\ny\n") and len(finished.output) < 40_000
    eventually(lambda: is_gone(left_in(tmp_path)))


def test_a_command_that_is_no_longer_wanted_is_killed(tmp_path):
    finished = run_kept(f"{DETACHED}; sleep 300", tmp_path, is_unwanted=(tmp_path / "pid").exists)
    assert (finished.status, finished.timed_out) == (-signal.SIGKILL, False)


def test_a_command_ends_when_its_caller_is_killed(tmp_path):
    command = Command.shell(f"{DETACHED}; sleep 300", str(tmp_path), ENV)
    code = f"from pomelo.runner.kept import Command, run; run({command!r}, 300)"
    with subprocess.Popen([sys.executable, "-c", code]) as caller:
        pid = left_in(tmp_path)
        caller.kill()
    eventually(lambda: is_gone(pid))


def test_a_tool_gives_its_streams_apart_and_a_daemon_of_its_does_not_hold_it_up(tmp_path):
    line = "cat; echo warning >&2; sleep 300 & echo $! > pid; exit 2"
    captured = direct.run(Command.shell(line, tmp_path, ENV), 60, stdin=b"\xff\x00")
    os.kill(left_in(tmp_path), signal.SIGKILL)  # which fails unless it was left running
    assert (captured.status, captured.timed_out) == (2, False)
    assert (captured.stdout.data(), captured.stderr.text()) == (b"\xff\x00", "warning\n")


def test_git_is_ended_at_its_deadline_with_what_it_started(tmp_path, monkeypatch):
    hold_clock(monkeypatch, stopwatch, until=(tmp_path / "printed").exists)
    hang = ("-c", "alias.hang=!echo $$ > pid; echo waiting for a key >&2; : > printed; exec sleep 300", "hang")
    with pytest.raises(PomeloError, match=r"git hang failed .* waiting for a key; timed out"):
        git.pipe(tmp_path, *hang, timeout=0.1)
    eventually(lambda: is_gone(left_in(tmp_path)))


def test_a_missing_git_is_named(tmp_path):
    with pytest.raises(PomeloError, match="git is not installed"):
        git.run(tmp_path, "status", env={"PATH": str(tmp_path)})


def test_a_command_on_the_event_loop_answers_and_its_process_group_ends(tmp_path):
    line = "sleep 300 > /dev/null & echo $! > pid; cat; exit 4"
    assert run_on_loop(line, tmp_path, stdin=b"asked") == (4, b"asked")
    eventually(lambda: is_gone(left_in(tmp_path)))


def test_a_command_on_the_event_loop_has_a_deadline_and_a_limit_on_its_output(tmp_path):
    with pytest.raises(TimeoutError):
        run_on_loop("sleep 300", tmp_path, timeout=0.1)
    with pytest.raises(event_loop.OutputTooLong):
        run_on_loop("echo $$ > pid; seq 100; sleep 300", tmp_path)
    eventually(lambda: is_gone(left_in(tmp_path)))


def test_a_program_that_is_missing_cannot_start_in_a_terminal(tmp_path):
    with pytest.raises(OSError, match="no-such-agent"):
        terminal.start(Command(["no-such-agent"], tmp_path, ENV), columns=80, rows=24)
