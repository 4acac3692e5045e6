"""The ways in which a repository is set up hold for a ticket as they do for a person."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from pomelo import Client
from pomelo.testing.sandbox import Project
from tests import realistic
from tests.fleet.helpers import files, finish, follow_fix, run, states, ticket, turns, when, write
from tests.realistic import commit
from tests.support import bash, prompts

pytestmark = pytest.mark.agent("fake")


@pytest.fixture
def real(project):
    return realistic.make(project)


@pytest.mark.agent("claude")
def test_a_tickets_commit_is_signed_hooked_and_pushed_with_its_large_files(real, tmp_path):
    project = real.project
    check = "grep 41 vendor/lib/lib.c && grep 'the logo' assets/logo.bin && grep photo assets/new.bin"
    project.model.on("(?s)pre-commit hook.*remove that line", bash("echo fine > b.txt"))
    listed = [
        ticket("a", write("assets/new.bin", "a photo\n"), write("src/new.py", "x = 1  \n"), write("a.scratch")),
        ticket("b", write("b.txt", "DO NOT COMMIT\n")),
        ticket("c", bash("git config commit.gpgsign false; touch c.txt; git add .; git commit -qm Unsigned")),
        ticket("join", after="a b c", check=check),
    ]
    status = run(project, *listed, allowed_tools="Bash", push=True)
    assert status.ok and [found.attempts for found in status.tickets] == [1, 2, 1, 1]
    assert set(project.git("log", "--format=%G?", "main..pom/join").split()) == {"G"}
    assert project.git("log", "-1", "--format=%B", "pom/a").endswith("Ticket: a\nHooked: yes")
    assert "a.scratch" not in files(project, "pom/a")
    assert project.git("cat-file", "-s", "pom/a:src/new.py") == "6"
    assert project.git("show", "pom/a:assets/new.bin").startswith("version https://git-lfs")
    assert (real.clone(tmp_path / "colleague", "pom/join").path / "assets/new.bin").read_text() == "a photo\n"
    assert real.passes_in_a_fresh_clone(tmp_path / "fresh", "pom/join", check)


def test_work_in_a_submodule_is_never_done_and_never_removed(real):
    project = real.project
    newer = commit(real.library, {"lib.c": "int answer = 42;\n"}, "Newer")
    project.git("switch", "--quiet", "--create", "bumped")
    project.git("update-index", "--cacheinfo", f"160000,{newer},vendor/lib")
    project.git("commit", "--quiet", "--message", "Bump")
    project.git("switch", "--quiet", "main")
    listed = {
        "edited": "echo 'int answer = 42;' > vendor/lib/lib.c; touch test.txt",
        "added": "touch vendor/lib/fix.c",
        "committed": "cd vendor/lib; touch fix.c; git add .; git commit -qm Fix",
        "updated": "cd vendor/lib; git fetch -q; git checkout -q origin/main",
        "merged": "git merge -q bumped; touch merged.txt",
    }
    project.model.on("^Your work cannot be committed", "::say I see no way")
    status = run(
        project, *(ticket(name, bash(line)) for name, line in listed.items()), allowed_tools="Bash", attempts=2
    )
    assert list(states(status).values()) == ["failed"] * 3 + ["done"] * 2
    assert "vendor/lib/lib.c is changed inside the submodule" in turns(project, status["edited"])[1].prompt
    assert "on a commit that its remote lacks" in status["committed"].reason
    for name in ("added", "committed"):
        assert os.path.exists(f"{status[name].worktree}/vendor/lib/fix.c")
    assert [project.git("rev-parse", f"pom/{name}:vendor/lib") for name in ("updated", "merged")] == [newer, newer]
    assert project.git("status", "--short") == ""


def test_a_workspace_has_its_submodules_and_can_be_deleted(real):
    folder = real.project.folder(real.project.client.create_workspace("work").name)
    assert (folder / "vendor/lib/lib.c").exists()
    real.project.client.delete_workspace("work")
    assert not folder.exists()


def test_git_runs_in_the_submitters_environment_and_its_errors_are_shown_whole(pomelo_projects, tmp_path):
    project = pomelo_projects()
    (tmp_path / "only-mine").symlink_to(shutil.which("cat"))
    for name in ("clean", "smudge"):
        project.git("config", f"filter.mine.{name}", "only-mine")
    project.git("config", "filter.mine.required", "true")
    project.write({".git/info/attributes": "*.txt filter=mine\n"})
    assert "cannot run only-mine" in run(project, ticket("without"))["without"].reason
    env = project.sandbox.env | {"PATH": f"{tmp_path}:{project.sandbox.env['PATH']}"}
    with Client(project.path, home=project.sandbox.home.path, env=env) as client:
        batch = client.fleet.submit([ticket("a", check="test -f a.txt"), ticket("b", after="a")]).batch
    assert finish(project, batch).ok


def test_a_hook_that_wants_another_subject_gets_the_title_alone(project, tmp_path):
    hooks = {
        "commit-msg": "#!/bin/sh\ngrep -q '^feat: ' $1\n",
        "post-commit": f"#!/bin/sh\ngit show > {tmp_path}/new\n",
    }
    commit(project, {f"githooks/{name}": text for name, text in hooks.items()}, "Hooks")
    project.git("config", "core.hooksPath", "githooks")
    status = run(project, ticket("a", title="feat: add a"), ticket("b"), attempts=1)
    assert project.git("log", "-1", "--format=%s", "pom/a") == "feat: add a"
    assert project.git("rev-parse", "pom/a") in (tmp_path / "new").read_text()
    assert status["b"].reason == "git's commit-msg hook exited with 1"


@pytest.mark.parametrize("kind", ["--depth=1", "--filter=blob:none", "--sparse", "--shared"])
def test_tickets_run_in_a_clone_that_is_not_whole(pomelo_projects, kind):
    origin, project = pomelo_projects({"lib/a.txt": "old\n"}), pomelo_projects()
    commit(origin, {"lib/a.txt": "new\n"}, "Newer")
    origin.git("config", "uploadpack.allowFilter", "true")
    shutil.rmtree(project.path)
    origin.git("clone", "--quiet", kind, str(origin.path) if kind == "--shared" else origin.path.as_uri(), project.path)
    looks = bash("ls > seen.txt; git fetch -q && git log -p > log.txt; mkdir -p other; touch other/b.txt")
    assert run(project, ticket("a", looks, check="test -f seen.txt"), allowed_tools="Bash", push=True).ok
    assert files(origin, "pom/a") == {"lib/a.txt", "seen.txt", "log.txt", "other/b.txt"}
    assert ("lib" in origin.git("show", "pom/a:seen.txt")) == (kind != "--sparse")
    assert ("+old" in origin.git("show", "pom/a:log.txt")) == (kind != "--depth=1")


def test_settings_that_depend_on_the_projects_place_hold_in_its_tickets(project, tmp_path):
    (tmp_path / "work").write_text('[user]\nemail = "me@work.example.com"\n')
    (tmp_path / "global").write_text(f'[includeIf "gitdir:{project.path}/"]\npath = work\n[user]\nname = Me\n')
    project.git("init", "--quiet", "--bare", f"../{project.path.name}.git")
    project.git("remote", "add", "origin", f"../{project.path.name}.git")
    project.git("config", "alias.odd", '!printf "a\\\\b\\n#;\t\\"" \n')
    mine = bash("git ls-remote origin && git config alias.odd > odd && git add . && git commit -qm Mine && touch b")
    env = project.sandbox.env | {"GIT_CONFIG_GLOBAL": str(tmp_path / "global")}
    with Client(project.path, home=project.sandbox.home.path, env=env) as client:
        batch = client.fleet.submit([ticket("a", mine)], allowed_tools="Bash").batch
    assert finish(project, batch).ok
    assert project.git("log", "--format=%ae", "main..pom/a").split() == ["me@work.example.com"] * 2
    assert project.git("show", "pom/a:odd") == project.git("config", "alias.odd")


def test_a_project_on_another_file_system_is_not_copied(project):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == project.path.stat().st_dev:
        pytest.skip("it needs a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        shutil.copytree(project.path, f"{folder}/far")
        far = realistic.make(Project(project.sandbox, Path(folder, "far"))).project
        check = 'grep photo new.bin && test -z "$(find .git/objects -type f ! -name alternates)"'
        assert run(far, ticket("a", write("new.bin", "a photo\n"), check=check), trust=True).ok
        assert not list(far.path.glob(".git/**/pomelo-clones/*"))
        far.stop_all()


def test_hooks_in_a_folder_that_git_ignores_run(pomelo_projects):
    project = pomelo_projects({".gitignore": "generated/\n"})
    project.write({"generated/pre-commit": "#!/bin/sh\nexit 4\n"})
    project.git("config", "core.hooksPath", "generated")
    assert run(project, ticket("a"), attempts=1)["a"].reason == "git's pre-commit hook exited with 4"


def test_a_secret_in_a_large_file_is_a_leak_too(project):
    realistic.make(project, {"pom.yml": "workspace:\n  copy: .env\n"})
    project.write({".env": "API_KEY=tiger42\n"})
    status = run(project, ticket("a", write("dump.bin", "key: tiger42\n")), attempts=1)
    assert status["a"].reason.startswith("dump.bin holds a secret of .env")


def test_work_that_merged_what_it_fetched_comes_back_to_a_partial_clone(pomelo_projects):
    origin, project = pomelo_projects(), pomelo_projects()
    origin.git("config", "uploadpack.allowFilter", "true")
    shutil.rmtree(project.path)
    origin.git("clone", "--quiet", "--filter=blob:none", origin.path.as_uri(), str(project.path))
    for text in ("first\n", "second\n"):
        commit(origin, {"theirs.txt": text}, "Theirs")
    assert run(project, ticket("a", bash("git pull -q origin main; touch a.txt")), allowed_tools="Bash").ok
    assert files(project, "pom/a") == {"a.txt", "theirs.txt"}


def test_a_signing_key_that_does_not_work_blocks_the_ticket_and_keeps_its_work(real, tmp_path):
    project = real.project
    key = project.git("config", "user.signingkey")
    shutil.move(key, tmp_path / "key")
    batch = project.client.fleet.submit([ticket("a")], attempts=1).batch
    blocked = when(project, "a", blocked_on="agent")
    assert blocked.reason.startswith("its commit cannot be signed") and key in blocked.reason
    shutil.move(tmp_path / "key", key)
    assert follow_fix(project, blocked).returncode == 0 and finish(project, batch).ok
    assert project.git("log", "-1", "--format=%G?", "pom/a") == "G" and len(prompts(project)) == 1
