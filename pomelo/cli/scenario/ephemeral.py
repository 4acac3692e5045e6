"""`--ephemeral`: a private stack that cannot outlive its command.

A keeper process, this module run as a program, starts the stack and removes it when its stdin
closes. That happens however the command ends, SIGKILL included.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pomelo.cli.stack import operator_home
from pomelo.client.transport import Transport
from pomelo.core import platform
from pomelo.core import stack as stacks
from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home

_OUTER = ("POM_URL", "POM_TOKEN", "POM_REDIS_URL", "POM_BIND", "POM_NODE")
_READY = b"ready\n"


@contextmanager
def stack() -> Iterator[Transport]:
    """Start a private stack, and yield a connection to it."""
    # A ticket's check may have a stack of its own. An agent may not: it would start sessions
    # there with no policy.
    if _runs_under_a_host():
        operator_home()
    home = tempfile.mkdtemp(prefix="pom-")
    env = {name: value for name, value in os.environ.items() if name not in _OUTER}
    env |= {"POM_HOME": home, "POM_API_PORT": "0", "POM_FLOWER_PORT": "off"}
    pipe = subprocess.PIPE
    command = [sys.executable, "-Pm", __name__, home]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, start_new_session=True) as keeper:
        assert keeper.stdin and keeper.stdout
        try:
            said = keeper.stdout.readline()
            if said != _READY:
                raise PomeloError(said.decode(errors="replace").strip() or "the private stack did not start")
            yield Transport(home=home, env=env)
        finally:
            keeper.stdin.close()
            keeper.wait()


def _runs_under_a_host() -> bool:
    ancestors = platform.lineage(os.getpid())
    return any(platform.command_line(pid)[3:4] == ["pomelo.workers.host"] for pid in ancestors)


def _keep(home: Home) -> None:
    try:
        stacks.mark_as_scratch(home)
        stacks.ensure_up(home)
        with suppress(BrokenPipeError):
            os.write(1, _READY)
        sys.stdin.read()
    except PomeloError as error:
        print(error)
    finally:
        stacks.shut_down(home)
        for folder in (home.run, home.path):
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _keep(Home(sys.argv[1]))
