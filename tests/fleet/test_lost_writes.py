"""A ticket that has ended is found so, even if Redis loses the record of that."""

import os

from pomelo.testing.sandbox import Sandbox, eventually
from tests.fleet.helpers import files, finish, states, ticket, write
from tests.support import bash, gate, prompts


def test_tickets_are_found_as_they_ended_after_the_append_only_file_loses_its_tail(tmp_path):
    with Sandbox({"POM_FLOWER_PORT": "off"}, retries=True) as sandbox:
        project = sandbox.project()
        listed = [
            ticket("a", write("a.txt"), bash(f"touch {tmp_path}/in"), gate(tmp_path / "go")),
            ticket("bad", write("bad.txt"), bash(f"touch {tmp_path}/too"), gate(tmp_path / "go"), check="false"),
            ticket("b", after="a"),
        ]
        batch = project.client.fleet.submit(listed, allowed_tools="Bash", attempts=1).batch
        eventually(lambda: (tmp_path / "in").exists() and (tmp_path / "too").exists(), 60)
        (log,) = sandbox.home.path.glob("redis/**/*.incr.aof")
        size = log.stat().st_size
        (tmp_path / "go").touch()
        before = finish(project, batch)
        assert project.pom("down").returncode == 0
        os.truncate(log, size)
        assert project.pom("up").returncode == 0
        after = finish(project, batch)
        assert states(after) == {"a": "done", "bad": "failed", "b": "done"} and len(prompts(project)) == 3
        assert [found.commit for found in after.tickets] == [found.commit for found in before.tickets]
        assert files(project, "pom/b") == {"a.txt", "b.txt"} and "+++ b/b.txt" in project.client.fleet.diff("b")
        assert project.client.workspaces() == []
