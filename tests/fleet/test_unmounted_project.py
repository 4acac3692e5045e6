"""A drive that is unmounted leaves an empty folder, which is waited out like a folder that is gone."""

import json

import pytest

from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import files, ticket

pytestmark = pytest.mark.agent("fake")


def test_a_ticket_waits_while_the_projects_folder_is_empty(pomelo_projects, tmp_path):
    project = pomelo_projects({"pom.yml": json.dumps({"fleet": {"on_done": f"touch {tmp_path}/told"}})})
    check = f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    submitted = project.client.fleet.submit([ticket("a", check=check)], attempts=1)
    eventually((tmp_path / "began").exists, 60)
    project.client.project = submitted.project  # so that calls go through meanwhile

    def stopped():
        found = project.client.fleet.status(submitted.batch)["a"]
        return found if found.state not in ("running", "queued") else None

    away = project.path.rename(f"{project.path}-away")
    project.path.mkdir()
    (tmp_path / "go").touch()
    found = eventually(stopped, 60)
    away.replace(project.path)
    assert (found.state, found.blocked_on) == ("blocked", "project")
    assert project.client.fleet.wait(submitted.batch, timeout=90).ok
    assert files(project, "pom/a") == {"a.txt"} and (tmp_path / "told").exists()
