"""Naming a ticket's branch, and finding the names that git would refuse."""

import hashlib
import re
from collections.abc import Iterator

from pomelo.fleet.requests import Origin

PREFIX = "pom/"


def own(ticket_id: str, origin: Origin) -> str:
    """An id is anyone's text, so all but a plain one is reduced to letters and a hash. No earlier branch is reused."""
    name = ticket_id
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name):
        letters = re.sub(r"[^A-Za-z0-9]+", "-", name)[:40].strip("-") or "ticket"
        name = f"{letters}.{hashlib.sha256(ticket_id.encode()).hexdigest()[:8]}"
    branch, number = PREFIX + name, 1
    while branch in origin.tips:
        number += 1
        branch = f"{PREFIX}{name}.{number}"
    return branch


def clashes(wanted: dict[int, str], origin: Origin, push: bool) -> Iterator[tuple[int, str]]:
    """Git cannot have both `a` and `a/b`. `wanted` and the problems are by a ticket's place in its file."""
    taken = dict.fromkeys(wanted.values(), "another ticket's branch")
    taken |= dict.fromkeys(origin.remote_branches if push else (), "origin's branch")
    taken |= dict.fromkeys(origin.branches, "the branch")
    inside = {folder: name for name in taken for folder in _folders(name)}
    for index, branch in wanted.items():
        if other := inside.get(branch) or next((folder for folder in _folders(branch) if folder in taken), None):
            advice = "rename that, or give the ticket another workspace"
            yield index, f"git cannot have its branch {branch} beside {taken[other]} {other}; {advice}"


def _folders(branch: str) -> Iterator[str]:
    while branch := branch.rpartition("/")[0]:
        yield branch
