"""The files that a supervisor keeps in its node's home."""

import os
import re
import secrets
import shlex
import socket
from contextlib import suppress
from pathlib import Path

from pomelo.core.errors import Invalid
from pomelo.core.settings import Home, write_private

LOG_BYTES = 20 * 1024 * 1024


def furnish(home: Home, python: str, offered: bool) -> None:
    """The node's name, id and token, and the `pom` that is on each agent's PATH."""
    _name(home, os.environ.get("POM_NODE"))
    if _is_missing(home.path / "id"):
        write_private(home.path / "id", secrets.token_hex(8))
    if os.environ.get("POM_TOKEN") and offered:
        write_private(home.path / "token", os.environ["POM_TOKEN"])
    elif _is_missing(home.path / "token"):
        write_private(home.path / "token", secrets.token_urlsafe(32))
    (home.path / "bin").mkdir(exist_ok=True)
    write_private(home.path / "bin" / "pom", f'#!/bin/sh\nexec {shlex.quote(python)} -Pm pomelo "$@"\n', 0o700)


def is_gone(home: Home, home_id: str) -> bool:
    """Whether the home that had this id has been deleted, or is by now that of another stack."""
    try:
        return home.id != home_id
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:
        return False


def read_files(home: Home) -> dict[Path, str]:
    """What `furnish` made and a running stack needs. The id is left out: without it, the home counts as deleted."""
    return {path: path.read_text() for path in (home.path / "node", home.path / "token", home.path / "bin" / "pom")}


def restore_files(files: dict[Path, str]) -> None:
    for path, text in files.items():
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            write_private(path, text, 0o700 if text.startswith("#!") else 0o600)


def rotate_logs(home: Home) -> None:
    for path in home.logs.glob("*.log"):
        with suppress(OSError):
            if path.stat().st_size > LOG_BYTES:
                path.with_suffix(".old").write_bytes(path.read_bytes())
                os.truncate(path, 0)


def _is_missing(path: Path) -> bool:
    """A power cut can leave a new file empty."""
    return not path.exists() or not path.stat().st_size


def _name(home: Home, wanted: str | None) -> None:
    if wanted and not re.fullmatch(r"[A-Za-z0-9][\w-]{0,62}", wanted, re.ASCII):
        raise Invalid(f"bad node name {wanted!r}: use letters, digits and dashes")
    if _is_missing(home.path / "node"):
        machine = re.sub(r"[^a-z0-9-]", "", socket.gethostname().split(".")[0].lower())
        write_private(home.path / "node", wanted or machine or "node")
    elif wanted and wanted != home.node:
        raise Invalid(f"{home.path} is the home of the node {home.node}; give {wanted} another POM_HOME")
