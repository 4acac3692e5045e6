"""A batch keeps the files that its policy finds by a pattern, or by listing a folder."""

import pytest

from pomelo.sessions import policy_files
from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import files, finish, ticket, write
from tests.support import bash

pytestmark = pytest.mark.agent("fake")

POLICY = """#!/bin/sh
role=coder
words=$(cat *.banned "words-$role.txt" $(find lists -type f) 2>/dev/null)
if grep -qF "${words:-nothing-is-banned}"; then echo '{"decision": "deny"}'; else echo '{"decision": "allow"}'; fi
"""


def test_a_switch_to_a_branch_without_those_files_allows_nothing_more(pomelo_projects, tmp_path):
    lists = {f"lists/{n}": f"listed-{n}\n" for n in range(policy_files.MAX_FILES_IN_FOLDER + 1)}
    words = {"all.banned": "globbed\n", "words-coder.txt": "computed\n", **lists}
    project = pomelo_projects({"pom.yml": "agents:\n  policy: ./policy.sh\n", "policy.sh": POLICY, **words})
    project.git("switch", "-q", "-c", "without")
    project.git("rm", "-q", *words)
    project.git("commit", "-qm", "Drop the lists")
    project.git("switch", "-q", "main")

    wait = bash(f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    steps = [write(name) for name in ("globbed", "computed", "listed-7", "harmless")]
    batch = project.client.fleet.submit([ticket("a", wait, *steps)]).batch
    eventually((tmp_path / "began").exists, 60)
    project.git("switch", "-q", "without")
    (tmp_path / "go").touch()
    assert finish(project, batch).ok
    assert files(project, "pom/a") - files(project, "main") == {"harmless"}
