"""POM_HOME on a small disk that fills up. The test runs itself again in a mount namespace, which has that disk."""

import os
import re
import shutil
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pomelo.testing.sandbox import Sandbox, eventually
from tests.small_disk import run_with_small_disk
from tests.stack.stacks import NO_FLOWER, PATIENCE_S
from tests.support import failure, gate, prompts, reply

WORK = "work/claude"


@contextmanager
def held_open(disk):
    """A file that is deleted or replaced meanwhile frees no space, which Redis might be the first to take."""
    with ExitStack() as files:
        for path in disk.rglob("*"):
            with suppress(OSError):  # it is gone, or is a socket
                files.callback(os.close, os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        yield


@contextmanager
def full(disk):
    """Whatever space the stack frees meanwhile is taken too."""
    done = threading.Event()

    def fill():
        while not done.wait(0.02):
            with suppress(OSError):
                while True:
                    filler.write(bytes(4096))

    with tempfile.TemporaryFile(dir=disk, buffering=0) as filler, ThreadPoolExecutor() as pool:
        pool.submit(fill)
        try:
            with held_open(disk):
                eventually(lambda: shutil.disk_usage(disk).free == 0)
                yield
        finally:
            done.set()


def story(disk):
    with Sandbox({**NO_FLOWER, "POM_HOME": str(disk / "state")}, retries=True) as sandbox:
        project, go = sandbox.project(), sandbox.root / "go"
        project.client.start("work", allowed_tools="Bash")
        project.client.ask(WORK, "::say stored")
        project.model.on("^running", gate(go), "::say meanwhile")
        project.client.send(WORK, "running")

        with full(disk):
            assert "free some space" in failure(project.pom("agent", "wait", WORK, "--json", timeout=90), 1)["message"]
            go.touch()
            for words in (["agent", "send", WORK, "refused", "--queue"], ["ws", "create", "other"]):
                assert "free some space" in failure(project.pom(*words, "--json"), 1)["message"]
            assert "is full" in reply(project.pom("status", "--json"))["notice"]
            assert "is full" in reply(project.pom("doctor", "--json"), 1)["checks"][-1]["detail"]
            assert project.client.read(WORK, turn=1).turns[0].text == "stored"
        eventually(lambda: project.client.read(WORK).turns[0].stop_reason == "end_turn", PATIENCE_S)

        reply(project.pom("down", "--json"))
        with full(disk):
            started = project.pom("up", "--json", timeout=60)
            assert re.search(f"{disk}.* space", failure(started, 1)["message"])
        reply(project.pom("restart", "--json"))
        project.client.start("work")
        project.client.ask(WORK, "::say again")
        assert [turn.text for turn in project.client.read(WORK, since=1).turns] == ["stored", "meanwhile", "again"]
        assert prompts(project) == ["::say stored", "running", "::say again"]


def test_a_full_disk_is_a_clear_error_and_loses_nothing(tmp_path):
    run_with_small_disk("tests.stack.test_full_disk", tmp_path, "8m")


if __name__ == "__main__":
    story(Path(sys.argv[1]))
