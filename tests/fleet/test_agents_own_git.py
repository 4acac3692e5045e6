"""Whatever an agent does with git, its work is judged whole, holds nothing else, and is not lost."""

import json
from pathlib import Path

import pytest

from tests.fleet.helpers import files, finish, follow_fix, run, states, ticket, with_remote
from tests.support import bash, prompts

pytestmark = pytest.mark.agent("fake")

PUSH = "git push -q origin HEAD"
CONFLICT = (
    "git switch -qc side && echo side > README.md && git commit -qam Side && git switch -q - && "
    "echo mine > README.md && git commit -qam Mine; git merge side; git commit -qam Merge"
)


def commits(name):
    return f"echo {name}-work > {name} && git add {name} && git commit -qm {name}"


def test_commits_that_the_agent_has_pushed_or_branched_are_judged_as_its_work(project, tmp_path):
    with_remote(project, tmp_path / "origin.git")
    project.model.on("^Review this change", "::say VERDICT: APPROVE")
    listed = [
        ticket("all", bash(f"{commits('whole')} && {PUSH}")),
        ticket("part", bash(f"{commits('early')} && {PUSH} && touch late"), review=True),
        ticket("pushed-markers", bash(f"{CONFLICT}; {PUSH}")),
        ticket("branched-markers", bash(f"{CONFLICT}; git branch backup")),
    ]
    status = run(project, *listed, allowed_tools="Bash", push=True, attempts=1)
    assert states(status) == {"all": "done", "part": "done", "pushed-markers": "failed", "branched-markers": "failed"}
    assert files(project, "pom/all") == {"whole"}
    assert status["part"].files_changed == 2
    assert any("+early-work" in prompt for prompt in prompts(project))
    for name in ("pushed-markers", "branched-markers"):
        assert status[name].reason.startswith("README.md has an unresolved conflict")


def test_what_the_agent_pushed_before_a_retry_is_reviewed_again(project, tmp_path):
    with_remote(project, tmp_path / "origin.git")
    project.model.on("^Review this change", "::say VERDICT: CHANGES")
    project.model.on(r"^Review this change(?s:.*)\+second-work", "::say VERDICT: APPROVE")
    rounds = bash(f"if [ -e first ]; then {commits('second')}; else {commits('first')} && {PUSH}; fi")
    status = run(project, ticket("a", rounds), allowed_tools="Bash", review=True, push=True, attempts=1)
    assert status["a"].reason == "its reviewer asks for changes"
    status = finish(project, project.client.fleet.retry(status.batch).batch)
    assert status.ok and status["a"].files_changed == 2
    assert any("+first-work" in prompt and "+second-work" in prompt for prompt in prompts(project))


def test_work_in_a_worktree_that_the_agent_added_is_not_removed_unsaved(pomelo_projects):
    project = pomelo_projects({".gitignore": ".worktrees/\n"})
    adds = "touch a.txt && git worktree add -q .worktrees/side -b side"
    listed = [ticket("left", bash(f"{adds} && echo half > .worktrees/side/b.txt")), ticket("clean", bash(adds))]
    status = run(project, *listed, allowed_tools="Bash", attempts=1)
    assert states(status) == {"left": "failed", "clean": "done"}
    assert status["left"].reason.startswith("work is left in the worktree")
    assert Path(status["left"].worktree, ".worktrees/side/b.txt").read_text() == "half\n"


def test_what_the_set_up_wrote_stays_out_of_the_commit_when_git_no_longer_ignores_it(pomelo_projects):
    config = json.dumps({"workspace": {"setup": "mkdir deps && touch deps/installed deps/edited install.log"}})
    project = pomelo_projects({"pom.yml": config, ".gitignore": "deps/\n*.log\n"})
    rewrites = bash("echo dist/ > .gitignore && echo mine | tee deps/edited > deps/new")
    assert run(project, ticket("a", rewrites), allowed_tools="Bash").ok
    assert files(project, "pom/a") == {".gitignore", "deps/edited", "deps/new"}


def test_a_ticket_whose_agent_deleted_its_git_folder_keeps_its_files_and_can_be_run_again(project, tmp_path):
    once = tmp_path / "once.sh"
    once.write_text("touch a.txt; rm -rf .git; echo touch a.txt > $0\n")
    status = run(project, ticket("a", bash(f"sh {once}")), allowed_tools="Bash")
    folder = status["a"].worktree
    assert status["a"].reason.count(folder) == 1
    refused = finish(project, project.client.fleet.retry(status.batch).batch)["a"]
    assert refused.reason == f"{folder} is no longer a checkout of the project"
    assert follow_fix(project, refused).returncode == 0
    assert finish(project, status.batch).ok
    assert Path(f"{folder}.old", "a.txt").exists()
