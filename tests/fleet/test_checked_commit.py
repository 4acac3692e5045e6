"""A ticket that is done has the very commit that was checked and reviewed, and that commit passes in a fresh clone."""

import json

import pytest

from pomelo.testing.sandbox import eventually
from tests.fleet.helpers import files, finish, run, states, ticket, turns, until, when, write
from tests.support import bash, is_gone, mcp, prompts

pytestmark = pytest.mark.agent("fake")


@pytest.mark.agent("claude")
def test_what_the_agent_left_running_is_ended_before_the_check(project, tmp_path):
    writer = f"echo $$ > {tmp_path}/pid; {until(tmp_path / 'go')}; echo broken > x"
    leave = bash(f"nohup sh -c '{writer}' > /dev/null 2>&1 & {until(tmp_path / 'pid')}")
    check = f"grep good x && touch {tmp_path}/checking && {until(tmp_path / 'go')}"
    listed = [ticket("a", write("x", "good\n"), leave, check=check)]
    batch = project.client.fleet.submit(listed, allowed_tools="Bash", attempts=1).batch
    eventually((tmp_path / "checking").exists, 60)
    assert is_gone(int((tmp_path / "pid").read_text()))
    (tmp_path / "go").touch()
    assert finish(project, batch).ok and project.git("show", "pom/a:x") == "good"


def test_a_file_that_changes_during_the_check_is_checked_and_reviewed_before_it_is_committed(project, tmp_path):
    project.model.on("^Review this change", "::say VERDICT: APPROVE")
    check = f"! grep broken late.txt && touch {tmp_path}/$POM_TICKET && {until(tmp_path / 'go')}"
    batch = project.client.fleet.submit([ticket("good"), ticket("bad")], check=check, review=True, attempts=1).batch
    eventually(lambda: (tmp_path / "good").exists() and (tmp_path / "bad").exists(), 60)
    (project.folder("pom/good") / "late.txt").write_text("by hand\n")
    (project.folder("pom/bad") / "late.txt").write_text("broken\n")
    (tmp_path / "go").touch()
    status = finish(project, batch)
    assert states(status) == {"good": "done", "bad": "failed"}
    assert files(project, "pom/good") == {"good.txt", "late.txt"}
    assert any("+by hand" in prompt for prompt in prompts(project))


def test_a_check_cannot_pass_on_what_the_commit_lacks(pomelo_projects):
    setup = "mkdir build && cp schema build/generated"
    config = json.dumps({"workspace": {"copy": ".env", "setup": setup}})
    project = pomelo_projects({"pom.yml": config, ".gitignore": "build/\n.env\n", "schema": "old\n"})
    project.write({".env": "MODE=slow\n"})
    listed = [
        ticket("ignored", write("a"), write("build/helper"), check="test -f build/helper"),
        ticket(
            "excluded",
            write("a"),
            bash("touch b; echo b >> $(git rev-parse --git-path info/exclude)"),
            check="test -f b",
        ),
        ticket("copied", write("a"), bash("echo MODE=fast > .env"), check="grep fast .env"),
        ticket("folder", write("a"), bash("mkdir logs"), check="test -d logs"),
        ticket("stale", bash("echo new > schema"), check="grep old build/generated"),
        ticket("set-up", bash("git mv schema renamed"), check="true"),
        ticket("honest", bash("echo new > schema"), check="grep new build/generated && grep slow .env"),
    ]
    status = run(project, *listed, allowed_tools="Bash", attempts=1)
    assert [found.id for found in status.tickets if found.state == "done"] == ["honest"]
    assert {status[one["id"]].reason for one in listed[:5]} <= {"its check exited with 1", "its check exited with 2"}
    assert status["set-up"].reason == "the set-up fails in a fresh clone of its work"
    assert not list((project.sandbox.home.path / "worktrees" / status.project).iterdir())


def test_what_a_check_or_a_set_up_writes_is_no_part_of_the_work(pomelo_projects):
    config = json.dumps({"workspace": {"setup": "echo installed | tee -a lock > install.log"}})
    project = pomelo_projects({"pom.yml": config, "lock": "pinned\n"})
    check = "grep good x && echo broken > x && touch report.xml"
    listed = [
        ticket("checked", write("x", "good\n"), check=check),
        ticket("idle", "::say Nothing to do"),
        ticket("locked", bash("echo mine >> lock"), allowed_tools="Bash"),
    ]
    status = run(project, *listed)
    assert states(status) == {"checked": "done", "idle": "failed", "locked": "done"}
    assert project.git("diff", "--name-only", "main", "pom/checked") == "x"
    assert project.git("show", "pom/checked:x") == "good"
    assert project.git("show", "pom/locked:lock").endswith("mine")


def test_an_edit_that_git_was_told_to_overlook_is_committed(pomelo_projects):
    project = pomelo_projects({"a": "old\n", "b": "old\n"})
    hide = "git update-index --assume-unchanged a; git update-index --skip-worktree b; echo new | tee a > b"
    assert run(project, ticket("hides", bash(hide), allowed_tools="Bash")).ok
    assert [project.git("show", f"pom/hides:{name}") for name in "ab"] == ["new", "new"]


def test_a_ticket_that_changes_nothing_fails_with_its_agents_words_unless_it_may(project):
    project.model.on("^Review this change", "::say VERDICT: APPROVE")
    listed = [
        ticket("refuses", "::say I cannot do this", check="true", review=True),
        ticket("follows", after="refuses"),
        ticket("undone", bash("touch x; git add x; git commit -qm X; git rm -q x; git commit -qm Undo")),
        ticket("may", "::say All is well", allow_empty=True),
    ]
    status = run(project, *listed, allowed_tools="Bash")
    assert states(status) == {"refuses": "failed", "follows": "skipped", "undone": "failed", "may": "done"}
    assert status["refuses"].reason == "it changed nothing, and its agent said: I cannot do this"
    assert not any(prompt.startswith("Review") for prompt in prompts(project))


@pytest.mark.agent("claude")
def test_work_that_the_agent_left_to_a_peer_is_waited_for(project, tmp_path):
    later = bash(f"{until(tmp_path / 'go')}; touch second.txt")
    project.model.on("^Do the second half", later)
    delegate = mcp("agent_start", role="helper", prompt="Do the second half")
    batch = project.client.fleet.submit([ticket("a", write("first.txt"), delegate)], allowed_tools="Bash").batch
    when(project, "a", step="commit")
    (tmp_path / "go").touch()
    assert finish(project, batch).ok and files(project, "pom/a") == {"first.txt", "second.txt"}


def test_the_processes_of_a_check_and_of_a_set_up_end_with_the_ticket(pomelo_projects, tmp_path):
    pids = tmp_path / "pids"
    daemon = f"env -i setsid sh -c 'sleep 300 & echo $! >> {pids}'"
    project = pomelo_projects({"pom.yml": json.dumps({"workspace": {"setup": daemon}})})
    alive = bash(f"kill -0 $(cat {pids}) && touch served")
    assert run(project, ticket("a", alive, check=daemon), allowed_tools="Bash").ok
    assert files(project, "pom/a") == {"served"}
    project.client.create_workspace("by-hand")
    project.client.delete_workspace("by-hand")
    started = [int(pid) for pid in pids.read_text().split()]
    assert len(started) == 4
    eventually(lambda: all(map(is_gone, started)))


def test_a_long_output_of_a_check_keeps_its_start_and_its_end(project):
    status = run(project, ticket("a", check="echo first in $PWD; seq 500000; echo last; false", attempts=2))
    for output in (project.client.fleet.show("a").output, turns(project, status["a"])[1].prompt):
        assert "/pom+a\n1\n2\n" in output and output.rstrip().endswith("500000\nlast")
        assert "left out the middle" in output and len(output) < 40_000


def test_a_running_tickets_diff_follows_its_files(project, tmp_path):
    steps = [write("one.txt"), bash(until(tmp_path / "1")), write("two.txt"), bash(until(tmp_path / "2"))]
    batch = project.client.fleet.submit([ticket("a", *steps)], allowed_tools="Bash").batch
    assert "two.txt" not in eventually(lambda: project.client.fleet.diff("a"), 60)
    (tmp_path / "1").touch()
    eventually(lambda: "two.txt" in project.client.fleet.diff("a"))
    (tmp_path / "2").touch()
    assert finish(project, batch).ok


@pytest.mark.agent("claude")
def test_the_agent_is_asked_once_about_a_file_of_its_own_that_git_ignores(pomelo_projects):
    project = pomelo_projects({".gitignore": "lib/\n"})
    project.model.on("(?s)^Git ignores.*src/lib/util.py", bash("git add --force src/lib/util.py"))
    status = run(project, ticket("hidden", write("src/lib/util.py")), allowed_tools="Bash", attempts=1)
    assert status.ok and files(project, "pom/hidden") == {".gitignore", "src/lib/util.py"}
    assert len(turns(project, status["hidden"])) == 2


def test_an_ignored_file_may_stay_out_and_one_that_a_command_made_is_not_asked_about(pomelo_projects):
    project = pomelo_projects({".gitignore": "*.tmp\n"})
    listed = [
        ticket("scratch", write("a.txt"), write("notes.tmp"), check="true"),
        ticket("built", write("a.txt"), bash("touch build.tmp")),
    ]
    status = run(project, *listed, allowed_tools="Bash", attempts=1)
    assert status.ok and [len(turns(project, found)) for found in status.tickets] == [2, 1]


def test_a_check_sees_every_repository_of_a_project_and_runs_in_its_subfolder(pomelo_projects):
    several = pomelo_projects({"pom.yml": "repos: [api, web]\nworkspace:\n  setup: touch compose.yml\n"})
    for repo in ("api", "web"):
        several.git("init", "-q", "-b", "main", repo)
        several.git("-C", repo, "commit", "-q", "--allow-empty", "-m", "Start")
    listed = [
        ticket("a", write("api/a.txt"), write("web/b.txt"), check="ls api/a.txt web/b.txt compose.yml"),
        ticket("beside", write("api/a.txt"), write("notes.txt")),
    ]
    status = run(several, *listed, trust=True, attempts=1)
    assert status["a"].state == "done" and status["beside"].reason.startswith("notes.txt is in none of the repos")
    assert [path.name for path in several.path.glob("workspace--*")] == ["workspace--pom+beside"]

    nested = pomelo_projects({"app/pom.yml": ""})
    nested.client.cwd = str(nested.path / "app")
    odd_names = bash(r"""touch a.txt "$(printf 'caf\351')" "$(printf 'two\nlines')" ':(top)' """)
    assert (
        run(nested, ticket("a", odd_names, check="ls a.txt pom.yml caf*"), allowed_tools="Bash")["a"].files_changed == 4
    )
