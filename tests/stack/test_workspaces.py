import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pomelo.core.errors import Invalid, PomeloError
from tests.support import bash, calls, failure, reply, session

pytestmark = pytest.mark.agent("fake")

SETUP = """\
unknown: {keys: fine}
workspace:
  copy: [.env, "secrets/*.key"]
  setup: echo "$POM_WORKSPACE $FROM_CALLER" > installed.log
  teardown: touch "$POM_PROJECT_ROOT/torn-down"
"""


@pytest.mark.agent("claude")
def test_a_worktree_is_set_up_used_by_role_alone_and_deleted(pomelo_projects):
    project = pomelo_projects({"pom.yml": SETUP, ".gitignore": "*.log\n", "src/a.py": ""})
    project.write({".env": "A=1", "secrets/x.key": "k"})
    created = reply(project.pom("ws", "create", "feat/log-in", "--json", env={"FROM_CALLER": "yes"}))["workspace"]
    folder = Path(created["path"])
    assert ((folder / ".env").read_text(), (folder / "secrets/x.key").read_text()) == ("A=1", "k")
    assert (folder / "installed.log").read_text() == "feat/log-in yes\n"
    assert reply(project.pom("ws", "ls", "--json"))["workspaces"] == [created]

    reply(project.pom("agent", "start", "--json", cwd=folder / "src"))
    assert reply(project.pom("agent", "ask", "claude", "hello", "--json", cwd=folder))["handle"] == "feat/log-in/claude"

    (folder / "work.txt").write_text("unsaved")
    assert "work.txt" in failure(project.pom("ws", "delete", "feat/log-in", "--json"), 1)["message"]
    assert session(project, "feat/log-in/claude").alive
    for words in (["add", "work.txt"], ["commit", "-qm", "Save"]):
        project.git("-C", str(folder), *words)
    reply(project.pom("ws", "delete", "feat/log-in", "--json"))
    assert not folder.exists() and (project.path / "torn-down").exists() and project.client.workspaces() == []
    assert project.git("show", "feat/log-in:work.txt") == "unsaved"
    assert project.client.read("feat/log-in/claude").turns[0].prompt == "hello"

    project.client.start("feat/log-in")
    assert (folder / "work.txt").exists() and project.client.ask("feat/log-in/claude", "again").turn == 2


@pytest.mark.parametrize(
    "change", ["echo B=2 >> .env", "git checkout -q --detach && git commit -q --allow-empty -m lone"]
)
def test_an_edited_copy_and_a_commit_on_no_branch_are_work_too(pomelo_projects, change):
    project = pomelo_projects({"pom.yml": "workspace: {copy: .env}"})
    project.write({".env": "A=1\n"})
    folder = project.client.create_workspace("work").path
    subprocess.run(change, shell=True, cwd=folder, env=project.sandbox.env, check=True)
    with pytest.raises(Invalid, match="--force"):
        project.client.delete_workspace("work")
    project.client.delete_workspace("work", force=True)
    assert not Path(folder).exists()


def test_a_failed_setup_shows_its_output_and_leaves_nothing(pomelo_projects):
    project = pomelo_projects({"pom.yml": "workspace:\n  setup:\n    - 'true'\n    - echo no compiler; exit 3\n"})
    done = project.pom("agent", "start", "work")
    assert done.returncode == 1 and "command 2" in done.stderr and "no compiler" in done.stderr
    assert project.client.workspaces() == [] and project.git("branch", "--list", "work") == ""
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_a_branch_that_is_checked_out_is_borrowed_and_never_removed(project):
    assert project.client.start().session.handle == "main/claude"
    assert project.folder("main") == project.path
    project.write({"unsaved.txt": "mine"})
    project.client.delete_workspace("main", force=True)
    assert (project.path / "unsaved.txt").exists() and not session(project, "main/claude").alive


def test_twenty_worktrees_at_once(project):
    with ThreadPoolExecutor(20) as pool:
        made = list(pool.map(project.client.create_workspace, [f"t/{n // 2}" for n in range(40)]))
    assert len({workspace.path for workspace in made}) == 20
    assert len(project.git("worktree", "list").splitlines()) == 21


def test_two_projects_may_use_one_name(pomelo_projects):
    one, other = pomelo_projects(), pomelo_projects()
    for project in (one, other):
        project.client.start("same")
    one.client.ask("same/claude", "only here")
    assert (session(one, "same/claude").turn, session(other, "same/claude").turn) == (1, 0)


def test_a_worktree_that_was_removed_by_hand_comes_back(project):
    folder = project.client.create_workspace("work").path
    subprocess.run(["rm", "-rf", folder], check=True)
    project.client.start("work")
    assert Path(folder, "README.md").exists()


def test_a_project_of_several_repositories(pomelo_projects, tmp_path):
    project = pomelo_projects()
    for name in ("api", "web"):
        project.git("clone", "-q", str(project.path), str(tmp_path / name))
    (tmp_path / "pom.yml").write_text("session: shop\nrepos:\n  api: {}\n  web: {}\n")
    reply(project.pom("agent", "start", "feat/x", "--trust", "--allowed-tools", "Bash", "--json", cwd=tmp_path))
    folder = tmp_path / "workspace--feat+x"
    asked = reply(
        project.pom(
            "agent", "ask", "claude", bash("pwd; git -C web branch --show-current"), "--json", cwd=folder / "api"
        )
    )
    assert asked["result"]["items"][0]["result"].split() == [str(folder), "feat/x"]
    (folder / "notes.txt").write_text("beside the repositories")
    assert "notes.txt" in failure(project.pom("ws", "delete", "feat/x", "--json", cwd=tmp_path), 1)["message"]
    reply(project.pom("ws", "delete", "feat/x", "--force", "--json", cwd=tmp_path))
    assert not folder.exists() and (tmp_path / "api/README.md").exists()


def test_a_project_in_a_subfolder_works_there(pomelo_projects):
    project = pomelo_projects({"app/pom.yml": "", "app/main.py": ""})
    project.client.cwd = str(project.path / "app")
    project.client.start("work", allowed_tools=["Bash"])
    assert calls(project.client.ask("work/claude", bash("ls")).result)[0].result.split() == ["main.py", "pom.yml"]


def test_a_broken_config_is_named_with_its_line(project):
    project.write({"pom.yml": "agents:\n  policy: [\n"})
    with pytest.raises(PomeloError, match=r"pom.yml:\d: bad YAML"):
        project.client.start("work")
    (project.path / "pom.yml").unlink()


def test_a_failed_setup_keeps_a_worktree_that_was_there_before(project, tmp_path):
    project.git("worktree", "add", "-q", "-b", "old", str(tmp_path / "workspace--old/api"))
    (tmp_path / "api").symlink_to(project.path)
    (tmp_path / "workspace--old/api/unsaved.txt").write_text("mine")
    (tmp_path / "pom.yml").write_text("repos: [api]\nworkspace: {setup: exit 1}\n")
    assert "setup" in failure(project.pom("ws", "create", "old", "--json", cwd=tmp_path), 1)["message"]
    assert (tmp_path / "workspace--old/api/unsaved.txt").read_text() == "mine"


@pytest.mark.parametrize("clone", ["workspace--main/api", "api"])
def test_deleting_a_partly_borrowed_workspace_keeps_the_borrowed_repository(project, tmp_path, clone):
    for name in (clone, "web"):
        project.git("clone", "-q", str(project.path), str(tmp_path / name))
    project.git("-C", str(tmp_path / "web"), "checkout", "-qb", "elsewhere")
    (tmp_path / "pom.yml").write_text("repos: [api, web]\n")
    for force in ([], ["--force"]):
        reply(project.pom("ws", "create", "main", "--json", cwd=tmp_path))
        reply(project.pom("ws", "delete", "main", *force, "--json", cwd=tmp_path))
        assert (tmp_path / clone / ".git/HEAD").exists() and not (tmp_path / "workspace--main/web").exists()


def test_a_commit_that_only_its_submodule_has_is_work(pomelo_projects):
    project, library = pomelo_projects(), pomelo_projects()
    folder = project.client.create_workspace("work").path
    project.git("-C", folder, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.path), "lib")
    project.git("-C", f"{folder}/lib", "commit", "-q", "--allow-empty", "-m", "Only here")
    project.git("-C", folder, "commit", "-qam", "Use it")
    with pytest.raises(Invalid, match="lib"):
        project.client.delete_workspace("work")
    project.git("-C", f"{folder}/lib", "push", "-q", "origin", "HEAD:refs/heads/saved")
    project.client.delete_workspace("work")


def test_an_ignored_copy_is_work_once_it_is_edited_after_its_setup(pomelo_projects):
    config = "workspace: {copy: .env, setup: echo PORT=1 >> .env}"
    project = pomelo_projects({"pom.yml": config, ".gitignore": ".env\n"})
    project.write({".env": "A=1\n"})
    project.client.create_workspace("work")
    project.client.delete_workspace("work")
    project.client.create_workspace("work")
    (project.folder("work") / ".env").write_text("A=by hand\n")
    with pytest.raises(Invalid, match=r"\.env was edited"):
        project.client.delete_workspace("work")
