"""Naming a ticket's branch, and finding the names that git would refuse."""

import hashlib
import re

from pomelo.fleet.intake.ticket_files import Problem
from pomelo.fleet.requests import SubmitterClone

PREFIX = "pom/"
_PLAIN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}")


def own(ticket_id: str, clone: SubmitterClone) -> str:
    """Return a new branch for a ticket that names no workspace. No branch that the clone has is used again.

    An id can be any text, so all but a plain one is reduced to its letters and a hash.
    """
    name = ticket_id
    if not _PLAIN_ID.fullmatch(ticket_id):
        letters = re.sub(r"[^A-Za-z0-9]+", "-", ticket_id)[:40].strip("-") or "ticket"
        digest = hashlib.sha256(ticket_id.encode()).hexdigest()[:8]
        name = f"{letters}.{digest}"
    branch = PREFIX + name
    number = 1
    while branch in clone.tips:
        number += 1
        branch = f"{PREFIX}{name}.{number}"
    return branch


def clashes(wanted: dict[int, str], clone: SubmitterClone, push: bool) -> list[Problem]:
    """Return a problem for each wanted branch that git cannot have, as `a/b` beside `a`.

    `wanted` has the branches by the places of their tickets in the file.
    """
    descriptions = dict.fromkeys(wanted.values(), "another ticket's branch")
    if push:
        descriptions |= dict.fromkeys(clone.remote_branches, "origin's branch")
    descriptions |= dict.fromkeys(clone.branches, "the branch")
    branch_under = {folder: branch for branch in descriptions for folder in _folders(branch)}

    problems = []
    for index, branch in wanted.items():
        other = branch_under.get(branch)
        if other is None:
            other = next((folder for folder in _folders(branch) if folder in descriptions), None)
        if other:
            clash = f"git cannot have its branch {branch} beside {descriptions[other]} {other}"
            problems.append(Problem(index, f"{clash}; rename that, or give the ticket another workspace"))
    return problems


def _folders(branch: str) -> list[str]:
    """Return `a/b` and `a` for the branch `a/b/c`."""
    folders = []
    while "/" in branch:
        branch = branch.rpartition("/")[0]
        folders.append(branch)
    return folders
