"""What a ticket's sessions may not read reaches the model by no way that Pomelo opens."""

import json

from pomelo.testing.script import tool
from tests.fleet.helpers import files, run, ticket, write
from tests.support import bash

TIDY = """#!/bin/sh
rm secrets/deleted
for file in secrets/* certs/* private/* notes; do echo >> "$file"; done
"""


def test_a_ban_covers_the_same_file_in_the_projects_folder(pomelo_projects):
    project = pomelo_projects({"private/key": "hidden-text\n", "notes": "open-text\n"})
    steps = [
        tool("Read", file_path=f"{project.path}/private/key"),
        tool("Read", file_path=f"{project.path}/notes"),
        write(f"{project.path}/migrations/1.sql"),
        write("a.txt"),
    ]
    bans = "Read(./private/**),Edit(/migrations/**)"
    assert run(project, ticket("a", *steps), allowed_tools="Read,Write", disallowed_tools=bans).ok
    sent = "".join(project.model.bodies)
    assert "open-text" in sent and "hidden-text" not in sent
    assert not (project.path / "migrations").exists()


def test_the_reviewers_diff_names_a_banned_file_and_does_not_show_it(pomelo_projects):
    settings = {"permissions": {"deny": ["Read(./secrets/**)"], "ask": ["Read(*.pem)"]}}
    banned = ["secrets/edited", "secrets/deleted", "certs/a b.pem", "private/key"]
    project = pomelo_projects(
        {
            ".claude/settings.json": json.dumps(settings),
            "tidy.sh": TIDY,
            "notes": "open-text\n",
            **dict.fromkeys(banned, "hidden-text\n"),
        }
    )
    project.model.on("^Review this change", "::say VERDICT: APPROVE")
    tidy = ticket("a", bash("./tidy.sh"), review=True)
    assert run(project, tidy, allowed_tools="Bash", disallowed_tools="Read(./private/**)").ok
    review = project.model.requests[-1].prompt
    assert "open-text" in review and all(name in review for name in banned)
    assert "hidden-text" not in "".join(project.model.bodies)
    assert "secrets/deleted" not in files(project, "pom/a")
    assert "hidden-text" in project.client.fleet.diff("a")
