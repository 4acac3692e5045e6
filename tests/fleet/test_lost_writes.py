"""A ticket that has ended is found so, even if Redis loses the record of that."""

import os

from pomelo.testing import standin
from pomelo.testing.sandbox import Sandbox, eventually
from tests.fleet.helpers import files, finish, light, states, ticket, until, write
from tests.support import bash, gate, prompts


def test_tickets_are_found_as_they_ended_after_the_append_only_file_loses_its_tail(tmp_path):
    with Sandbox({"POM_FLOWER_PORT": "off"}, retries=True) as sandbox:
        sandbox.env["POM_CLAUDE"] = standin.install(sandbox.root / "claude", sandbox.env["POM_CLAUDE"])
        project = sandbox.project()
        ran = tmp_path / "ran"
        listed = [
            ticket("a", write("a.txt"), bash(f"touch {tmp_path}/in"), gate(tmp_path / "go")),
            light("bad", f"touch bad.txt; echo bad >> {ran}; {until(tmp_path / 'go')}", check="false"),
            light("b", f"echo b | tee b.txt >> {ran}", after="a"),
        ]
        batch = project.client.fleet.submit(listed, allowed_tools="Bash", attempts=1).batch
        eventually(lambda: (tmp_path / "in").exists() and ran.exists(), 60)
        (log,) = sandbox.home.path.glob("redis/**/*.incr.aof")
        size = log.stat().st_size
        (tmp_path / "go").touch()
        before = finish(project, batch)
        assert project.pom("down").returncode == 0
        os.truncate(log, size)
        assert project.pom("up").returncode == 0
        after = finish(project, batch)
        assert states(after) == {"a": "done", "bad": "failed", "b": "done"} and len(prompts(project)) == 1
        assert ran.read_text().split() == ["bad", "b"]
        assert [found.commit for found in after.tickets] == [found.commit for found in before.tickets]
        assert files(project, "pom/b") == {"a.txt", "b.txt"} and "+++ b/b.txt" in project.client.fleet.diff("b")
        assert project.client.workspaces() == []
