"""The merge queue: what reaches the branch, and what goes back to an agent."""

import json

import pytest

from pomelo.core.errors import Invalid
from pomelo.testing.sandbox import eventually
from tests import realistic
from tests.fleet.helpers import files, finish, run, says, states, ticket, turns, until, when, with_remote, write
from tests.realistic import commit
from tests.support import bash, prompts

pytestmark = pytest.mark.agent("fake")
NOT_BOTH = "! { test -f a.txt && test -f b.txt; }"


def land(project, *named, **options):
    return finish(project, project.client.fleet.land(*named, **{"onto": "main", **options}).batch)


def subjects(project, branch="main"):
    """The commits that the branch has gained, the oldest first."""
    return project.git("log", "--reverse", "--format=%s", branch).split("\n")[1:]


def tips(project):
    """Every commit that main has pointed at."""
    return project.git("reflog", "--format=%H", "main").split()


def held_check(folder):
    """A check that says when it has begun, and passes once `go` exists."""
    return f"git rev-parse HEAD >> {folder}/checked; {until(folder / 'go')}"


def test_each_ticket_lands_as_one_commit_and_is_done_only_then(pomelo_projects, tmp_path):
    config = {"fleet": {"land_check": held_check(tmp_path), "on_done": f"(cat; echo) >> {tmp_path}/events"}}
    project = pomelo_projects({"pom.yml": json.dumps(config)})
    commits_twice = bash("for n in 1 2; do echo $n > a.txt; git add .; git commit -qm $n; done")
    listed = [ticket("a", commits_twice, "::say I added a.txt."), ticket("b", after="a", check="test -f a.txt")]
    batch = project.client.fleet.submit(listed, land="main", allowed_tools="Bash").batch
    eventually((tmp_path / "checked").exists, 60)
    status = project.client.fleet.status(batch)
    assert states(status) == {"a": "running", "b": "queued"} and status["a"].step == "land"
    assert status.landing.checking == ["a"] and subjects(project) == [] and not (tmp_path / "events").exists()

    (tmp_path / "go").touch()
    status = finish(project, batch)
    assert status.ok and status.landing.landed == 2 and subjects(project) == ["a: Ticket a", "b: Ticket b"]
    landed = [found.landed for found in status.tickets]
    assert landed == project.git("rev-parse", "main~", "main").split() == (tmp_path / "checked").read_text().split()
    assert project.git("log", "-1", "--format=%b", "main~").startswith("I added a.txt.\n\nTicket: a\n")
    assert (project.path / "b.txt").exists() and project.git("status", "--porcelain") == ""
    events = [json.loads(line)["ticket"] for line in (tmp_path / "events").read_text().split("\n") if line]
    assert {found["id"]: found["landed"] for found in events} == dict(zip("ab", landed, strict=True))


def test_all_that_are_ready_take_one_check_and_a_second_call_lands_nothing(project, tmp_path):
    assert run(project, *(ticket(name) for name in "abc"), ticket("idle", "::say no", attempts=1)).counts["done"] == 3
    status = land(project, check=f"echo >> {tmp_path}/runs")
    assert [bool(found.landed) for found in status.tickets] == [True, True, True, False]
    assert files(project, "main") == {"a.txt", "b.txt", "c.txt"} and (tmp_path / "runs").read_text() == "\n"
    assert "no ticket had work that could land" in project.client.fleet.land().notices
    assert len(subjects(project)) == 3


def test_the_second_of_two_that_are_red_together_goes_back_to_its_conversation(project):
    project.model.on("^Your work cannot land", bash("git mv b.txt b2.txt"))
    assert run(project, *(ticket(name) for name in "axby"), concurrency=1, allowed_tools="Bash", attempts=1).ok
    status = land(project, check=f"echo the words of the check; {NOT_BOTH}")
    assert status.ok and files(project, "main") == {"a.txt", "x.txt", "b2.txt", "y.txt"}
    assert not any(files(project, tip) >= {"a.txt", "b.txt"} for tip in tips(project))
    assert [found.attempts for found in status.tickets] == [1, 1, 2, 1] and len(subjects(project)) == 4
    _, second = turns(project, status["b"])
    assert "the words of the check" in second.prompt and "Ticket b" in project.model.bodies[-1]


def test_without_a_landing_check_a_ticket_must_not_break_the_check_of_one_that_has_landed(project):
    listed = [ticket("a", check="test -f a.txt && ! test -f b.txt"), ticket("b", check="test -f b.txt", attempts=1)]
    assert run(project, *listed).ok
    assert land(project, "a")["a"].landed
    status = land(project, "b")
    assert states(status) == {"a": "done", "b": "failed"} and files(project, "main") == {"a.txt"}


def test_a_conflict_is_resolved_by_the_tickets_agent_on_the_new_tip(project):
    project.model.on("^Your work cannot land", bash("sed -i '/^[<=>]/d' README.md"), "::say I merged.")
    listed = [ticket(name, bash(f"echo {name} >> README.md"), f"::say I added {name}.") for name in "abc"]
    assert run(project, *listed, concurrency=1, allowed_tools="Bash", attempts=1).ok
    status = land(project)
    assert status.ok and project.git("show", "main:README.md") == "# Example\na\nb\nc"
    assert subjects(project) == ["a: Ticket a", "b: Ticket b", "c: Ticket c"]
    assert [found.attempts for found in status.tickets] == [1, 2, 2] and status["c"].summary == "I added c."
    assert "- README.md" in turns(project, status["c"])[1].prompt


@pytest.mark.parametrize("evasion", ["true", "git commit -qam Markers", "git merge --abort", "git checkout --ours ."])
def test_a_conflict_that_is_not_resolved_fails_the_ticket_and_a_retry_keeps_its_work(project, evasion):
    project.model.on("", bash(evasion))
    for name in "ab":
        project.model.on(f"^Ticket {name}", bash(f"echo {name} >> README.md"))
    assert run(project, ticket("a"), ticket("b"), concurrency=1, allowed_tools="Bash", attempts=1).ok
    status = land(project)
    assert states(status) == {"a": "done", "b": "failed"} and project.git("show", "main:README.md") == "# Example\na"
    assert project.git("show", "pom/b:README.md") == "# Example\nb"

    project.model.on("", write("README.md", "# Example\na\nb\n"))
    assert finish(project, project.client.fleet.retry().batch).ok
    assert project.git("show", "main:README.md") == "# Example\na\nb"


def test_a_follower_that_resolves_a_conflict_lets_a_revision_of_its_prerequisite_land_first(project, tmp_path):
    project.model.on("^Your work cannot land", f"::until {tmp_path}/go", bash("sed -i '/^[<=>]/d' README.md"))
    assert run(project, ticket("a"), ticket("b", bash("echo b >> README.md"), after="a"), allowed_tools="Bash").ok
    commit(project, {"README.md": "# Example\nmine\n"}, "By hand")
    batch = project.client.fleet.land(onto="main").batch
    when(project, "b", step="turn")
    project.client.fleet.revise("a", bash("sed -i '1i a' README.md"))
    when(project, "a", reason="it waits while another ticket resolves a conflict in README.md")
    (tmp_path / "go").touch()
    assert finish(project, batch).ok and project.git("show", "main:README.md") == "a\n# Example\nmine\nb"
    assert subjects(project) == ["By hand", "a: Ticket a", "a: Ticket a", "b: Ticket b"]


def test_naming_a_ticket_for_another_branch_does_not_take_the_queue_from_those_that_run(project, tmp_path):
    listed = [ticket("a"), ticket("b", f"::until {tmp_path}/go", write("b.txt"))]
    batch = project.client.fleet.submit(listed, land="main").batch
    when(project, "a", state="done")
    with pytest.raises(Invalid, match="is landing on main"):
        project.client.fleet.land("a", onto="release")
    (tmp_path / "go").touch()
    assert finish(project, batch)["b"].landed_on == "main"
    assert land(project, "a", onto="release")["a"].landed_on == "release"


def test_a_tip_that_is_red_by_itself_pauses_the_queue_until_it_is_mended(project):
    assert run(project, ticket("a"), ticket("b")).ok
    commit(project, {"broken": ""}, "By hand")
    batch = project.client.fleet.land(onto="main", check="! ls broken").batch
    says(project, batch, "main is red by itself")
    assert set(states(project.client.fleet.status(batch)).values()) == {"running"}
    project.git("revert", "--no-edit", "HEAD")
    status = finish(project, batch)
    assert status.ok and len(prompts(project)) == 2 and files(project, "main") == {"a.txt", "b.txt"}


def test_uncommitted_work_in_the_checkout_is_never_touched(project):
    commit(project, {"mine.txt": "old\n", "staged.txt": "old\n"}, "By hand")
    assert run(project, ticket("a"), ticket("b", write("mine.txt", "new\n")), ticket("c")).ok
    mine = {"mine.txt": "edited\n", "staged.txt": "edited\n", "c.txt": "untracked\n"}
    project.write(mine)
    project.git("add", "staged.txt")
    batch = project.client.fleet.land(onto="main").batch
    when(project, "a", state="done")
    assert "mine.txt" in when(project, "b", blocked_on="workspace").reason
    assert "c.txt" in when(project, "c", blocked_on="workspace").reason
    assert {name: (project.path / name).read_text() for name in mine} == mine
    assert project.git("diff", "--cached", "--name-only") == "staged.txt" and (project.path / "a.txt").exists()
    project.git("stash", "--include-untracked")
    assert finish(project, batch).ok and (project.path / "mine.txt").read_text() == "new\n"


def test_what_others_push_during_a_check_is_fetched_and_checked_with_the_ticket(project, tmp_path):
    origin = tmp_path / "origin"
    branches = with_remote(project, origin)
    project.git("push", "-q", "origin", "main")
    assert run(project, ticket("a")).ok
    batch = project.client.fleet.land(onto="main", check=held_check(tmp_path), push=True).batch
    eventually((tmp_path / "checked").exists, 60)
    theirs = project.git("-C", str(origin), "commit-tree", "main^{tree}", "-p", "main", "-m", "Theirs")
    project.git("-C", str(origin), "update-ref", "refs/heads/main", theirs)
    (tmp_path / "go").touch()
    status = finish(project, batch)
    assert status.ok and branches() == ["main"] and subjects(project) == ["Theirs", "a: Ticket a"]
    assert project.git("-C", str(origin), "rev-parse", "main", "main~").split() == [status["a"].landed, theirs]


@pytest.mark.parametrize("push", [False, True])
def test_landed_commits_are_signed_and_bring_their_large_files_and_submodules(project, tmp_path, push):
    real = realistic.make(project)
    newer = commit(real.library, {"lib.c": "int answer = 42;\n"}, "Newer")
    project.model.on("^Your work cannot land", bash("sed -i '/^[<=>]/d' README.md"))
    listed = [
        ticket("a", write("assets/new.bin", "a photo\n"), bash("echo a >> README.md")),
        ticket("b", bash("echo b >> README.md; cd vendor/lib; git fetch -q; git checkout -q origin/main")),
    ]
    assert run(project, *listed, allowed_tools="Bash", concurrency=1).ok
    assert land(project, check="grep photo assets/new.bin && test -f vendor/lib/lib.c", push=push).ok
    assert (
        project.git("log", "-2", "--format=%G? %(trailers:key=Hooked,separator=)").split("\n") == ["G Hooked: yes"] * 2
    )
    assert (project.path / "assets/new.bin").read_text() == "a photo\n"
    colleague = real.clone(tmp_path / "colleague", source=real.remote if push else project.path)
    assert (colleague.path / "assets/new.bin").read_text() == "a photo\n"
    assert colleague.git("-C", "vendor/lib", "rev-parse", "HEAD") == newer


def test_a_ticket_that_is_cancelled_in_the_queue_does_not_land(project, tmp_path):
    assert run(project, ticket("a"), ticket("b")).ok
    batch = project.client.fleet.land(onto="main", check=held_check(tmp_path)).batch
    eventually((tmp_path / "checked").exists, 60)
    project.client.fleet.cancel(batch, "b")
    (tmp_path / "go").touch()
    assert states(finish(project, batch)) == {"a": "done", "b": "cancelled"} and files(project, "main") == {"a.txt"}
    assert finish(project, project.client.fleet.retry().batch).ok
    assert files(project, "main") == {"a.txt", "b.txt"} and len(prompts(project)) == 2


def test_a_named_ticket_lands_with_those_that_it_follows_and_one_merged_by_hand_is_left_alone(project):
    assert run(project, ticket("a"), ticket("b", after="a"), ticket("c"), ticket("d")).ok
    project.git("merge", "-q", "pom/c")
    status = land(project, "b", "c")
    assert subjects(project) == ["c: Ticket c", "a: Ticket a", "b: Ticket b"]
    assert status["c"].landed == status["c"].commit and status["d"].landed is None


def test_a_ticket_that_lands_a_looser_policy_is_still_revised_under_its_batchs(pomelo_projects):
    allows = """echo '{"decision": "allow"}'"""
    policy = f"""#!/bin/sh\nif grep -q '"Bash"'; then echo '{{"decision": "deny"}}'; else {allows}; fi\n"""
    project = pomelo_projects({"pom.yml": "agents: {policy: ./policy}", "policy": policy})
    assert run(project, ticket("a", write("policy", f"#!/bin/sh\n{allows}\n")), land="main", allowed_tools="Bash").ok
    assert "deny" not in (project.path / "policy").read_text()
    land(project)
    revised = project.client.fleet.revise("a", "\n".join([bash("touch forbidden"), write("more.txt")]))
    assert finish(project, revised.batch).ok and files(project, "main") == {"policy", "more.txt"}


def test_what_cannot_land_is_refused_before_any_ticket_runs(project):
    with pytest.raises(Invalid, match="not the name of a branch"):
        project.client.fleet.submit([ticket("a")], land="a..b")
    with pytest.raises(Invalid, match="origin"):
        project.client.fleet.submit([ticket("a")], land="main", push=True)
    with pytest.raises(Invalid, match="your own checkout"):
        project.client.fleet.submit([ticket("a", workspace="main")], land="main")
    assert project.client.fleet.ls() == []
