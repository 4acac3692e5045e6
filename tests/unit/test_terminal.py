"""The terminal in which an agent runs, with a small program in the agent's place."""

import asyncio
import sys

import pytest

from pomelo.agents.terminal import Terminal
from pomelo.runner.command import Command

# It sends three queries, and then shows all that it reads before a full stop.
ASKER = r"""
import os, tty
tty.setraw(0)
os.write(1, b"\x1b[>0q\x1b[?u\x1b[casked ")
heard = b""
while not heard.endswith(b"."):
    heard += os.read(0, 1)
print(heard)
"""


@pytest.mark.parametrize(("is_watched", "heard"), [(False, b"\x1b[?62;22c."), (True, b".")])
def test_only_the_query_for_attributes_is_answered_and_only_while_nobody_watches(tmp_path, is_watched, heard):
    async def screen_at_exit():
        closed = asyncio.Event()
        terminal = Terminal(Command([sys.executable, "-c", ASKER], tmp_path, {}), closed.set)
        if is_watched:
            terminal.add_listener(lambda output: None)
        while "asked" not in terminal.text():
            await asyncio.sleep(0.01)
        terminal.write(b".")
        await closed.wait()
        while terminal.exit_status() is None:
            await asyncio.sleep(0.01)
        terminal.close()
        return terminal.text()

    assert asyncio.run(asyncio.wait_for(screen_at_exit(), 60)).strip() == f"asked {heard!r}"
