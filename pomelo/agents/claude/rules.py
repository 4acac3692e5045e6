"""The `deny` and `ask` rules of a project's Claude settings. Nothing else in those files is used."""

import os
from pathlib import Path

from pydantic import ConfigDict

from pomelo.core import documents, requests, texts
from pomelo.core.restrictions import Rule
from pomelo.core.wire import Model

FILE_NAMES = (".claude/settings.json", ".claude/settings.local.json")


class _Permissions(Model):
    deny: list[str] = []
    ask: list[str] = []


class _Settings(Model):
    model_config = ConfigDict(title="an object")

    permissions: _Permissions = _Permissions()


def read(folder: Path, place: str) -> list[Rule]:
    """The rules in `folder`, whose counterpart in a workspace is `place`. A file that cannot be read is an error."""
    rules = []
    for name in FILE_NAMES:
        path = folder / name
        if not os.path.lexists(path):
            continue
        text = texts.read(path).strip() or "{}"
        permissions = requests.parse(_Settings, documents.parse_json(text, str(path)), str(path)).permissions
        rules += [Rule(text=rule, folder=place) for rule in permissions.deny]
        rules += [Rule(text=rule, folder=place, ask=True) for rule in permissions.ask]
    return rules
