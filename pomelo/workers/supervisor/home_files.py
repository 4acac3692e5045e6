"""The files that a supervisor keeps in its node's home."""

import os
import re
import secrets
import shlex
import socket
import time
from contextlib import suppress
from pathlib import Path

from pomelo.core import stack
from pomelo.core.errors import Invalid, PomeloError
from pomelo.core.settings import Home, write_private

LOG_BYTES = 20 * 1024 * 1024
LOCK_WAIT_S = 5  # a command that only looks at the lock holds it for a moment


class HomeFiles:
    """The home's id and lock, and copies of the files that a running stack needs, in case they are deleted."""

    def __init__(self, home: Home, home_id: str, lock: int) -> None:
        self.home_id = home_id
        self.lock = lock
        self._home = home
        self._copies: dict[Path, str] = {}

    def remember(self) -> None:
        """Read what `prepare_home` wrote. The id's file is never restored: without it, the home counts as deleted."""
        self.home_id = self._home.id
        paths = [self._home.path / name for name in ("node", "token", "bin/pom")]
        self._copies = {path: path.read_text() for path in paths}

    def home_is_gone(self) -> bool:
        return is_gone(self._home, self.home_id)

    def any_is_deleted(self) -> bool:
        """Return whether the lock, the recorded state or a remembered file is missing."""
        paths = [*self._copies, self._home.path / stack.STATE_FILE]
        return self.lock_is_deleted() or not all(path.exists() for path in paths)

    def lock_is_deleted(self) -> bool:
        return not (self._home.path / stack.LOCK_FILE).exists()

    def restore(self) -> None:
        """Make the home's folders and the remembered files again, where they are missing."""
        self._home.create()
        for path, text in self._copies.items():
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                mode = 0o700 if text.startswith("#!") else 0o600
                write_private(path, text, mode)

    def renew_lock(self) -> None:
        """Lock a new file in place of the deleted one."""
        deleted = self.lock
        self.lock = take_lock(self._home)
        os.close(deleted)


def prepare_home(home: Home, python: str, is_node: bool) -> None:
    """Write the node's name, id and token, and the `pom` that is on each agent's PATH.

    Only `pom node` takes its token from POM_TOKEN. Elsewhere that variable holds the token of a remote node.
    """
    _write_name(home, os.environ.get("POM_NODE"))
    if _is_missing(home.path / "id"):
        write_private(home.path / "id", secrets.token_hex(8))
    if is_node and os.environ.get("POM_TOKEN"):
        write_private(home.path / "token", os.environ["POM_TOKEN"])
    elif _is_missing(home.path / "token"):
        write_private(home.path / "token", secrets.token_urlsafe(32))
    (home.path / "bin").mkdir(exist_ok=True)
    write_private(home.path / "bin" / "pom", f'#!/bin/sh\nexec {shlex.quote(python)} -Pm pomelo "$@"\n', 0o700)


def take_lock(home: Home) -> int:
    """Lock the home for this supervisor, and return the lock's descriptor. Raises if another one holds it."""
    lock = os.open(home.path / stack.LOCK_FILE, os.O_WRONLY | os.O_CREAT, 0o600)
    deadline = time.monotonic() + LOCK_WAIT_S
    while not stack.try_lock(lock):
        if time.monotonic() > deadline:
            raise already_runs(home)
        time.sleep(0.01)
    return lock


def already_runs(home: Home) -> PomeloError:
    """Return the error for a second supervisor of one home."""
    return PomeloError(f"a stack already runs in {home.path}; see `pom status`")


def is_gone(home: Home, home_id: str) -> bool:
    """Return whether the home that had this id has been deleted, or is by now that of another stack."""
    try:
        return home.id != home_id
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:
        return False


def rotate_logs(home: Home) -> None:
    """Move the content of each long log to a `.old` file. The log itself stays, since its process has it open."""
    for path in home.logs.glob("*.log"):
        with suppress(OSError):
            if path.stat().st_size > LOG_BYTES:
                path.with_suffix(".old").write_bytes(path.read_bytes())
                os.truncate(path, 0)


def _is_missing(path: Path) -> bool:
    """Return whether the file is absent or empty. A power cut can leave a new file empty."""
    return not path.exists() or not path.stat().st_size


def _write_name(home: Home, wanted: str | None) -> None:
    """Name a new node, by default after its machine. A node that has a name keeps it."""
    if wanted and not re.fullmatch(r"[A-Za-z0-9][\w-]{0,62}", wanted, re.ASCII):
        raise Invalid(f"bad node name {wanted!r}: use letters, digits and dashes")
    if _is_missing(home.path / "node"):
        machine = socket.gethostname().split(".")[0].lower()
        machine = re.sub(r"[^a-z0-9-]", "", machine)
        write_private(home.path / "node", wanted or machine or "node")
    elif wanted and wanted != home.node:
        raise Invalid(f"{home.path} is the home of the node {home.node}; give {wanted} another POM_HOME")
