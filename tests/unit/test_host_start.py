"""What a host does before it serves."""

import asyncio
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pomelo
from pomelo.workers.host import recovery

LIST_MODULES_OF_A_HOST = """
import runpy, socket, sys, uvloop
uvloop.run = lambda main: main.close()
sys.argv[1:] = [sys.argv[1], str(socket.socket(socket.AF_UNIX).detach())]
runpy.run_module("pomelo.workers.host", run_name="__main__")
print(*sys.modules)
"""


def test_a_host_loads_its_agent_clis_before_an_upgrade_can_replace_their_files(tmp_path):
    loaded = subprocess.check_output([sys.executable, "-c", LIST_MODULES_OF_A_HOST, tmp_path], text=True).split()
    folder = Path(pomelo.__file__).parent / "agents" / "claude"
    needed = {f"pomelo.agents.claude.{path.stem}" for path in folder.glob("[!_]*.py")}
    assert needed
    assert needed - set(loaded) == set()


def test_a_host_hangs_up_on_a_supervisor_that_does_not_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "SUPERVISOR_TIMEOUT_S", 0.05)
    monkeypatch.chdir(tmp_path)  # a socket's path must be short

    async def ask():
        with socket.create_server("supervisor", family=socket.AF_UNIX) as supervisor:
            assert await recovery._last_host_status(SimpleNamespace(socket=lambda process: process)) is None
            supervisor.settimeout(5)
            connection, _ = supervisor.accept()
            connection.settimeout(5)
            with connection, connection.makefile("rb") as request:
                assert b"status" in request.read()  # this returns once the host has closed its end

    asyncio.run(ask())
