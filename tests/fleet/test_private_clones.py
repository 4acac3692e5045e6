"""Tickets share no git state with each other or with the project, and lose nobody's commits."""

import json
import os
import shutil
import subprocess

import pytest

from pomelo.core.errors import Invalid
from pomelo.testing.sandbox import Project, eventually
from tests.fleet.helpers import files, finish, follow_fix, run, states, ticket, turns, when, with_remote, write
from tests.realistic import commit
from tests.support import bash, gate, prompts

pytestmark = pytest.mark.agent("fake")

CANNOT = "^Your work cannot be committed"


def held(name, tmp_path, *steps, **fields):
    """A ticket that does its steps, says so with a file, and then waits for the file `go`."""
    waits = [bash(f"touch {tmp_path}/{name}"), gate(tmp_path / "go")]
    return ticket(name, *(steps or [write(f"{name}.txt")]), *waits, allowed_tools="Bash", **fields)


def await_held(tmp_path, *names):
    eventually(lambda: all((tmp_path / name).exists() for name in names), 60)


def commit_on(project, branch, written, parent=None):
    """Moves the branch as a person would who commits on it elsewhere."""
    project.git("switch", "--quiet", "--detach", parent or branch)
    made = commit(project, written, "Theirs")
    project.git("switch", "--quiet", "main")
    project.git("update-ref", f"refs/heads/{branch}", made)
    return made


@pytest.mark.parametrize("made_before", [False, True])
def test_no_stash_tag_setting_or_branch_of_an_agent_is_shared(project, tmp_path, made_before):
    def stasher(name, other):
        meet = f"touch {tmp_path}/{name}; until [ -e {tmp_path}/{other} ]; do sleep 0.05; done"
        meddle = f"git tag v1 && git config user.name {name} && git branch -D spare"
        steps = f"echo {name} >> README.md && git stash && {meddle} && {meet} && git stash pop"
        return ticket(name, bash(steps), workspace=name)

    project.git("branch", "spare")
    for name in "ab" if made_before else "":
        project.client.create_workspace(name)
    settings = project.git("config", "--list")
    assert run(project, stasher("a", "b"), stasher("b", "a"), allowed_tools="Bash", attempts=1).ok
    assert [project.git("show", f"{name}:README.md") for name in "ab"] == ["# Example\na", "# Example\nb"]
    assert project.git("for-each-ref", "--format=%(refname:short)").split() == ["a", "b", "main", "spare"]
    assert project.git("config", "--list") == settings and project.git("log", "-1", "--format=%an", "a") == "Sandbox"
    if made_before:
        mine = Project(project.sandbox, project.folder("a"))
        assert mine.git("status", "--short") == ""
        assert commit(mine, {"mine.txt": "by hand"}, "Mine") == project.git("rev-parse", "a")


def test_a_merge_is_committed_as_one_and_what_is_half_done_goes_back_to_the_agent(project):
    base = commit(project, {"x": "base\n", "gone": "base\n"}, "Base")
    project.git("rm", "-q", "gone")
    commit(project, {"x": "main\n"}, "Main")
    mine, merge = "echo mine > x; git commit -qam Mine", "git merge main"
    listed = {
        "resolved": f"{mine}; {merge}; echo both > x; git add x",
        "rebased": f"{mine}; git rebase -X theirs main",
        "unresolved": f"{mine}; {merge}",
        "added": f"{mine}; {merge}; git add x",
        "committed": f"{mine}; {merge}; git commit -qam Merged",
        "deleted": f"echo mine > gone; git commit -qam Mine; {merge}",
        "popped": "echo mine > x; git stash; git merge main; git stash pop; git stash drop",
        "rebasing": f"{mine}; git rebase main; echo both > x; git add x",
        "stashed": "touch a; echo mine > x; git stash",
        "fixture": r"printf '<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n' > sample.txt",
    }
    project.model.on(CANNOT, "::say I see no way")
    tickets = [ticket(name, bash(command)) for name, command in listed.items()]
    status = run(project, *tickets, base=base, allowed_tools="Bash", attempts=2)
    assert [found.id for found in status.tickets if found.state == "done"] == ["resolved", "rebased", "fixture"]
    assert project.git("rev-parse", "pom/resolved^2") == project.git("rev-parse", "main")
    for name in ("unresolved", "added", "committed", "popped"):
        assert status[name].reason.startswith("x has an unresolved conflict")
        assert "x has an unresolved conflict" in turns(project, status[name])[1].prompt
    assert status["deleted"].reason.startswith("gone has an unresolved conflict")
    assert status["rebasing"].reason.startswith("a rebase is unfinished")
    assert "mine" in project.git("-C", status["stashed"].worktree, "stash", "show", "--patch")
    with pytest.raises(Invalid, match="--force"):
        project.client.delete_workspace("pom/stashed")


def test_commits_that_others_put_on_a_running_tickets_branch_are_kept_and_checked(project, tmp_path):
    project.model.on(CANNOT, bash("echo both > same.txt"))
    listed = [
        held("moved", tmp_path, check="ls theirs.txt moved.txt"),
        held("kept", tmp_path, workspace="kept"),
        held("clash", tmp_path, write("same.txt", "ours\n")),
        held("failed", tmp_path, check="false", attempts=1),
    ]
    project.client.create_workspace("kept")
    batch = project.client.fleet.submit(listed).batch
    await_held(tmp_path, "moved", "kept", "clash", "failed")
    theirs = {name: commit_on(project, name, {"theirs.txt": name}) for name in ("pom/moved", "kept", "pom/failed")}
    theirs["pom/clash"] = commit_on(project, "pom/clash", {"same.txt": "theirs\n"})
    (tmp_path / "go").touch()
    status = finish(project, batch)
    assert states(status) == {"moved": "done", "kept": "done", "clash": "done", "failed": "failed"}
    for branch, made in theirs.items():
        assert made in project.git("rev-list", branch)
    assert files(project, "pom/moved") == {"theirs.txt", "moved.txt"} and status["moved"].files_changed == 1
    assert files(project, "kept") == {"theirs.txt", "kept.txt"}
    assert project.git("show", "pom/clash:same.txt") == "both"


def test_a_branch_that_moves_or_is_checked_out_during_the_check_loses_nothing(project, tmp_path):
    check = f"touch {tmp_path}/checking; until [ -e {tmp_path}/go ]; do sleep 0.05; done; ls >> {tmp_path}/seen"
    batch = project.client.fleet.submit([ticket("a", check=check)]).batch
    await_held(tmp_path, "checking")
    project.git("switch", "--quiet", "pom/a")
    commit(project, {"theirs.txt": "text\n"}, "Theirs")
    (tmp_path / "go").touch()
    blocked = when(project, "a", blocked_on="workspace")
    assert project.git("status", "--short") == "" and follow_fix(project, blocked).returncode == 0
    assert finish(project, batch).ok and files(project, "pom/a") == {"a.txt", "theirs.txt"}
    assert "theirs.txt" in (tmp_path / "seen").read_text()


def test_commits_that_others_have_pushed_are_kept_and_the_push_succeeds(project, tmp_path):
    remote = tmp_path / "origin.git"
    with_remote(project, remote)
    project.git("branch", "behind")
    project.git("push", "--quiet", "origin", "main")
    project.git("clone", "--quiet", "--branch", "main", str(remote), str(tmp_path / "colleague"))
    colleague = Project(project.sandbox, tmp_path / "colleague")
    commit(colleague, {"theirs.txt": "text\n"}, "Theirs")
    colleague.git("push", "--quiet", "origin", "HEAD:refs/heads/behind")
    project.git("fetch", "--quiet")
    listed = [ticket("behind", workspace="behind"), held("fetched", tmp_path), held("unfetched", tmp_path)]
    batch = project.client.fleet.submit(listed, push=True).batch
    await_held(tmp_path, "fetched", "unfetched")
    colleague.git("push", "--quiet", "origin", "HEAD:refs/heads/pom/fetched")
    project.git("fetch", "--quiet", "origin", "pom/fetched")
    colleague.git("push", "--quiet", "origin", "HEAD:refs/heads/pom/unfetched")
    (tmp_path / "go").touch()
    status = finish(project, batch)
    assert status.ok
    for found in status.tickets:
        assert files(Project(project.sandbox, remote), found.workspace) == {"theirs.txt", f"{found.id}.txt"}


def test_a_push_that_came_too_late_goes_out_once_a_person_has_merged(project, tmp_path):
    with_remote(project, tmp_path / "origin.git")
    batch = run(project, ticket("a")).batch
    theirs = commit_on(project, "theirs", {"theirs.txt": "text\n"}, "main")
    project.git("push", "--quiet", str(tmp_path / "origin.git"), "theirs:pom/a")
    (errand,) = finish(project, project.client.fleet.retry(batch, push=True).batch).errands
    assert "merge them into pom/a" in errand.reason
    project.git("switch", "--quiet", "pom/a")
    project.git("merge", "--quiet", "--no-edit", theirs)
    assert finish(project, project.client.fleet.retry(batch, only="errands").batch).ok
    assert files(project, "origin/pom/a") == {"a.txt", "theirs.txt"}


def test_a_gc_in_the_project_breaks_no_ticket_and_an_agents_side_branch_is_kept(project, tmp_path):
    commit_on(project, "doomed", {"doomed.txt": "text\n"}, "main")
    side = "git switch -qc side && git commit -q --allow-empty -m Aside && git switch -q -"
    steps = [bash(f"touch {tmp_path}/a"), gate(tmp_path / "go"), bash(f"git merge -q doomed && git fsck && {side}")]
    batch = project.client.fleet.submit([ticket("a", *steps)], allowed_tools="Bash").batch
    await_held(tmp_path, "a")
    project.git("branch", "-D", "doomed")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "--quiet", "--prune=now")
    (tmp_path / "go").touch()
    status = finish(project, batch)
    project.git("gc", "--quiet", "--prune=now")
    assert status.ok and project.git("show", "pom/a:doomed.txt") == "text"
    assert project.git("log", "--all", "--format=%H", "--grep=Aside")[:12] in status["a"].reason


def test_what_a_person_commits_in_a_checkout_that_stayed_reaches_the_project(project):
    status = run(project, ticket("a", write("a.txt"), bash("git init -q inner")), allowed_tools="Bash", attempts=1)
    assert status["a"].reason.startswith("inner is a repository of its own")
    stayed = Project(project.sandbox, project.folder("pom/a"))
    assert json.loads(stayed.pom("ws", "ls", "--json").stdout)["project"] == status.project
    shutil.rmtree(stayed.path / "inner")
    commit(stayed, {"a.txt": "mended\n"}, "Mended")
    project.client.delete_workspace("pom/a")
    assert project.git("show", "pom/a:a.txt") == "mended" and not stayed.path.exists()


def test_a_running_tickets_workspace_is_deleted_only_by_force_which_cancels_it(project, tmp_path):
    batch = project.client.fleet.submit([held("a", tmp_path, bash("touch a.txt; git add .; git commit -qm A"))]).batch
    await_held(tmp_path, "a")
    with pytest.raises(Invalid, match=f"pom fleet cancel {batch} a"):
        project.client.delete_workspace("pom/a")
    project.client.delete_workspace("pom/a", force=True)
    found = project.client.fleet.status(batch)["a"]
    assert found.state == "cancelled" and files(project, found.commit) == {"a.txt"}
    assert project.client.workspaces() == [] and files(project, "pom/a") == set()


def test_a_batch_keeps_its_clone(pomelo_projects, tmp_path):
    first = pomelo_projects({"pom.yml": 'fleet:\n  on_done: touch "$PWD/.git/told"\n'})
    second = pomelo_projects()
    for project in (first, second):
        project.git("remote", "add", "origin", str(tmp_path / "origin.git"))
    batch = first.client.fleet.submit([held("a", tmp_path), ticket("b", after="a")]).batch
    await_held(tmp_path, "a")
    second.client.create_workspace("other")
    (tmp_path / "go").touch()
    assert finish(first, batch).ok and files(first, "pom/b") == {"a.txt", "b.txt"}
    assert second.git("branch", "--list", "pom/*") == "" and (first.path / ".git/told").exists()
    assert "another copy" in run(first, ticket("c", workspace="other"))["c"].reason


@pytest.mark.agent("claude")
def test_trust_is_asked_once_for_a_project_and_not_for_each_ticket(pomelo_projects):
    def answers(project):
        state = json.loads((project.sandbox.user_home / ".claude.json").read_text())["projects"]
        name = project.client.fleet.status().project
        return [path for path, entry in state.items() if name in path and entry["hasTrustDialogAccepted"]]

    trusted, new = pomelo_projects(), pomelo_projects(trusted=False)
    assert run(trusted, ticket("a"), on_ask="deny").ok and answers(trusted) == []
    assert "trust" in run(new, ticket("a"), on_ask="deny")["a"].reason and len(prompts(new)) == 1
    assert run(new, ticket("b"), trust=True).ok and run(new, ticket("c"), on_ask="deny").ok
    assert len(answers(new)) == 1 and new.client.start("by-hand").session.state == "idle"


def test_an_empty_git_folder_is_no_repository(fake_sandbox, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "app").mkdir()
    assert "is in no project" in fake_sandbox.pom("ws", "ls", cwd=tmp_path / "app").stderr
    (tmp_path / "app/pom.yml").write_text("repos: [api]\n")
    subprocess.run(["git", "clone", "--quiet", fake_sandbox.project().path, tmp_path / "app/api"], check=True)
    (tmp_path / "app/api/src/.git").mkdir(parents=True)
    assert fake_sandbox.pom("ws", "create", "work", cwd=tmp_path / "app/api/src").returncode == 0


def test_a_ticket_that_would_undo_earlier_work_or_link_into_its_folder_goes_back(project):
    listed = [
        ticket("a"),
        ticket("reset", bash("git reset -q --hard HEAD~; touch b.txt"), after="a"),
        ticket("amended", bash("touch b.txt; git add .; git commit -q --amend -m Both"), after="a"),
        ticket("linked", bash("ln -s $PWD/README.md link"), check="test -f link"),
    ]
    status = run(project, *listed, allowed_tools="Bash", attempts=1)
    assert states(status) == {"a": "done", "reset": "failed", "amended": "done", "linked": "failed"}
    assert "would undo their change to a.txt" in status["reset"].reason and "absolute path" in status["linked"].reason
    assert project.git("rev-parse", "pom/amended~") == status["a"].commit


def test_a_workspaces_hidden_local_edit_is_no_part_of_a_ticket(project):
    mine = Project(project.sandbox, project.folder(project.client.create_workspace("mine").name))
    mine.git("update-index", "--skip-worktree", "README.md")
    mine.write({"README.md": "for my machine only\n"})
    assert run(project, ticket("a", workspace="mine")).ok
    assert project.git("diff", "--name-only", "main", "mine") == "a.txt"
    assert (mine.path / "README.md").read_text() == "for my machine only\n"


def test_a_batch_keeps_its_set_up_and_commands_when_the_project_switches_branch(project, tmp_path):
    project.git("branch", "bare")
    config = {"workspace": {"setup": "touch installed"}, "fleet": {"on_done": f"echo >> {tmp_path}/told"}}
    commit(project, {"pom.yml": json.dumps(config)}, "Configure")
    batch = project.client.fleet.submit([held("a", tmp_path), ticket("b", after="a")], check="test -f installed").batch
    await_held(tmp_path, "a")
    project.git("switch", "--quiet", "bare")
    (tmp_path / "go").touch()
    assert finish(project, batch).ok and (tmp_path / "told").read_text() == "\n\n"


def test_workspaces_with_a_slash_and_with_a_plus_have_a_folder_each(project):
    assert len({project.client.create_workspace(name).path for name in ("a/b", "a+b")}) == 2
    project.client.delete_workspace("a+b")
    assert project.folder("a/b").is_dir()


def test_a_ticket_can_be_retried_after_its_clone_stayed_for_a_nested_repository(project, tmp_path):
    once = bash(f"touch a.txt; [ -e {tmp_path}/once ] || git init -q inner; touch {tmp_path}/once")
    status = run(project, ticket("a", once), allowed_tools="Bash", attempts=1)
    project.client.fleet.retry(status.batch)
    assert follow_fix(project, when(project, "a", blocked_on="workspace")).returncode == 0
    assert finish(project, status.batch).ok and os.path.isdir(f"{status['a'].worktree}.old/inner")
