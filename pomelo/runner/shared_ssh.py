"""Recognising a shared SSH connection among the processes that a command has left.

With `ControlPersist`, the first `ssh` to a host leaves a master process, and the user's other sessions to that host
then run through it. Killing it would cut them off. It ends by itself once it has been idle for its configured time.
"""

import re
from contextlib import suppress

import psutil

from pomelo.core import platform

_MASTER_TITLE = re.compile(r"ssh: .* \[mux\]")


def connections(left: list[psutil.Process]) -> set[int]:
    """Return the pids of the SSH masters among these processes and of their proxy commands, with their children."""
    masters = [process for process in left if _is_master(process.pid)]
    if not masters:
        return set()
    held = [name for master in masters for name in platform.open_files(master.pid).values()]
    pipes = {name for name in held if name.startswith(("pipe:", "socket:"))}
    # A ProxyCommand or ProxyJump is no child of its master, but its stdin is a pipe from the master.
    proxies = [process for process in left if platform.open_files(process.pid).get(0) in pipes]
    found = set()
    for process in (*masters, *proxies):
        found.add(process.pid)
        with suppress(psutil.Error):
            found.update(child.pid for child in process.children(recursive=True))
    return found


def _is_master(pid: int) -> bool:
    return bool(_MASTER_TITLE.match(" ".join(platform.command_line(pid))))
