"""Branches that were there before, and agents that use git in their own way."""

from tests.fleet.helpers import files, run, ticket
from tests.fleet.test_results import with_remote


def test_branches_that_only_the_remote_has_are_met_and_a_join_is_pushed(project, tmp_path):
    pushed = with_remote(project, tmp_path / "origin.git")
    project.write({"theirs.txt": "text\n"})
    project.git("add", ".")
    project.git("commit", "-m", "Theirs")
    project.git("push", "-q", "origin", "HEAD:refs/heads/feature", "HEAD:refs/heads/pom/b")
    project.git("reset", "--hard", "HEAD~")
    listed = [ticket("a", workspace="feature"), ticket("b"), ticket("join", "::say Fine", after="a b")]
    status = run(project, *listed, ticket("idle", "::say Fine"), push=True)
    assert status.ok and pushed() == ["feature", "pom/b", "pom/b.2", "pom/join"]
    assert files(project, "origin/feature") == {"theirs.txt", "a.txt"} and files(project, "pom/b.2") == {"b.txt"}
    assert files(project, "origin/pom/join") == {"theirs.txt", "a.txt", "b.txt"}
