"""Which ticket runs when, and from what."""

import re
from itertools import pairwise

import pytest

from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.fleet.helpers import files, finish, follow_fix, run, states, ticket, turns, when, write
from tests.support import bash, prompts

pytestmark = pytest.mark.agent("fake")
MERGE = "^Your ticket builds on"
KEEP_BOTH = "perl -ni -e 'print unless /^[<=>]/'"


def most_at_once(status):
    spans = [span for found in status.tickets for span in found.spans]
    return max(sum(other.started_ms <= span.started_ms < other.ended_ms for other in spans) for span in spans)


def test_a_ticket_starts_from_all_that_it_follows_and_is_skipped_if_one_failed(project):
    joined = ticket("joined", after=["a", "b"], check="test -f a.txt && test -f b.txt")
    bad = [ticket("bad", check="false", attempts=1), ticket("c", after=["a", "bad"]), ticket("d", after="c")]
    status = run(project, joined, ticket("a"), ticket("b"), *bad)
    assert list(states(status).values()) == ["done", "done", "done", "failed", "skipped", "skipped"]
    assert files(project, "pom/joined") == {"a.txt", "b.txt", "joined.txt"} and status["joined"].files_changed == 1
    assert status["c"].reason == "it follows bad, which failed"
    later = run(project, bad[0], ticket("e", after="bad"))
    assert later["e"].state == "skipped"


def rivals(names="ab", path="same.txt"):
    """Tickets that each write a file of their own, and their name into the same one."""
    return [ticket(name, write(path, f"{name}\n"), write(f"{name}.txt"), f"::say I am {name}.") for name in names]


def merge_prompts(project):
    return [prompt for prompt in prompts(project) if prompt.startswith("Your ticket builds on")]


@pytest.mark.agent("claude")
def test_the_followers_agent_resolves_a_conflict_and_only_its_own_work_counts(project):
    project.model.on(MERGE, tool("Read", file_path="same.txt"), write("same.txt", "a\nb\n"), "::say Merged.")
    project.model.on("^Review", "::say VERDICT: APPROVE")
    follower = ticket("c", write("c.txt"), "::say Wrote c.", after="a, b", review=True, attempts=1)
    status = run(project, *rivals(), follower)
    found = status["c"]
    assert status.ok and (found.attempts, found.files_changed, found.summary) == (2, 1, "Wrote c.")
    assert project.git("show", "pom/c:same.txt") == "a\nb"
    assert files(project, "pom/c") == {"a.txt", "b.txt", "c.txt", "same.txt"}
    assert project.git("log", "-1", "--format=%P", "pom/c~").split() == [status["a"].commit, status["b"].commit]
    assert re.findall(r"\+\+\+ (.*)", project.client.fleet.diff("c")) == ["b/c.txt"]

    merging, working = turns(project, found)
    assert "- a: I am a.\n- b: I am b." in merging.prompt and "- same.txt" in merging.prompt
    assert "<<<<<<<" in merging.model_dump_json() and working.prompt == follower["prompt"]
    review = prompts(project)[-1]
    assert re.findall(r"\+\+\+ (.*)", review) == ["b/c.txt"] and "- same.txt" in review


def test_each_conflict_of_several_tickets_has_its_own_attempts(pomelo_projects):
    project = pomelo_projects({"pom.yml": "workspace:\n  setup: echo made > b.txt\n"})  # git would not merge over it
    project.model.on(MERGE, bash(f"{KEEP_BOTH} same.txt && git commit -qam Mine && echo extra >> extra.txt"))
    status = run(project, *rivals("abd"), ticket("e"), ticket("c", after="a b e d", attempts=1), allowed_tools="Bash")
    assert status.ok and status["c"].attempts == 3 and project.git("show", "pom/c:same.txt") == "a\nb\nd"
    assert all(project.git("merge-base", "pom/c", f"pom/{name}") == status[name].commit for name in "abde")
    assert re.findall(r"\+\+\+ (.*)", project.client.fleet.diff("c")) == ["b/c.txt", "b/extra.txt"]


def test_a_merge_that_is_aborted_or_drops_a_side_goes_back_to_the_agent(project):
    project.model.on(MERGE, bash("git merge --abort"))
    project.model.on("is not merged", bash("other=$(cat .git/MERGE_HEAD); git merge --abort; git merge -s ours $other"))
    project.model.on("(?s)b.txt has lost.*same.txt has lost", write("same.txt", "a\nb\n"), write("b.txt"))
    status = run(project, *rivals(), ticket("c", after="a, b"), allowed_tools="Bash")
    assert status.ok and (status["c"].attempts, status["c"].files_changed) == (4, 1)
    assert project.git("show", "pom/c:same.txt") == "a\nb" and "b.txt" in files(project, "pom/c")


def test_a_conflict_that_the_agent_cannot_resolve_blocks_until_a_person_has_merged(project):
    project.model.on(MERGE, "::say They contradict each other.")
    batch = project.client.fleet.submit([*rivals(), ticket("c", after="a, b", attempts=2)]).batch
    blocked = when(project, "c", blocked_on="conflict")
    assert "a and b conflicts in same.txt" in blocked.reason and "They contradict each other." in blocked.reason
    assert len(merge_prompts(project)) == 2 and len(prompts(project)) == 4
    assert b"CONFLICT" in follow_fix(project, blocked).stdout
    project.write({"same.txt": "merged\n"})
    project.git("commit", "-am", "Merge")
    project.git("switch", "main")
    assert follow_fix(project, blocked).returncode == 0
    status = finish(project, batch)
    assert status.ok and project.git("show", "pom/c:same.txt") == "merged" and status["c"].files_changed == 1
    assert len(merge_prompts(project)) == 2


def test_an_earlier_workspace_is_left_as_it_was_and_a_retry_asks_the_agent_again(project):
    project.pom("ws", "create", "mine")
    project.model.on(MERGE, write("stray.txt"))
    batch = project.client.fleet.submit([*rivals(), ticket("c", after="a, b", attempts=1, workspace="mine")]).batch
    when(project, "c", blocked_on="conflict")
    assert project.git("-C", str(project.folder("mine")), "status", "--porcelain") == ""
    assert project.git("rev-parse", "mine") == project.git("rev-parse", "main")
    project.model.on(MERGE, write("same.txt", "a\nb\n"))
    project.client.fleet.retry(batch)
    assert finish(project, batch).ok and files(project, "mine") == {"a.txt", "b.txt", "c.txt", "same.txt"}


def test_a_ticket_that_is_cancelled_while_it_merges_has_no_work(project, tmp_path):
    project.model.on(MERGE, f"::until {tmp_path}/go", write("same.txt", "a\nb\n"))
    batch = project.client.fleet.submit([*rivals(), ticket("c", after="a, b")]).batch
    eventually(lambda: merge_prompts(project), 60)
    assert project.client.fleet.diff("c") == ""
    project.client.fleet.cancel("c")
    found = finish(project, batch)["c"]
    assert (found.state, found.commit) == ("cancelled", None) and project.git("branch", "--list", "pom/c") == ""
    (tmp_path / "go").touch()
    project.client.fleet.retry(batch)
    assert finish(project, batch).ok and project.git("show", "pom/c:same.txt") == "a\nb"


def test_the_conflicts_of_several_repositories_are_resolved_in_one_turn(pomelo_projects):
    project = pomelo_projects({"pom.yml": "repos: [api, web]\n"})
    for repo in ("api", "web"):
        project.git("init", "-q", "-b", "main", repo)
        project.git("-C", repo, "commit", "-q", "--allow-empty", "-m", "Start")
    project.model.on("- api/same.txt\n- web/same.txt", bash(f"{KEEP_BOTH} api/same.txt web/same.txt"))
    both = [ticket(name, bash(f"echo {name} | tee api/same.txt web/same.txt")) for name in "ab"]
    status = run(project, *both, ticket("c", write("web/c.txt"), after="a, b"), allowed_tools="Bash", trust=True)
    assert status.ok and (status["c"].attempts, status["c"].files_changed) == (2, 1)
    assert [project.git("-C", repo, "show", "pom/c:same.txt") for repo in ("api", "web")] == ["a\nb"] * 2


@pytest.mark.parametrize("is_later", [False, True])
def test_the_follower_of_conflicting_tickets_lands_with_them(project, is_later):
    project.model.on("these files have conflicts", bash("sed '/^[<=>|]/d' same.txt | sort -u > new; mv new same.txt"))
    # Without a base, the rival that starts later could begin on the other's landed work, and overwrite it.
    listed = [{**rival, "base": "HEAD"} for rival in rivals()]
    listed.append(ticket("c", bash("echo c >> same.txt"), after="a, b"))
    status = run(project, *listed, allowed_tools="Bash", land=None if is_later else "main")
    if is_later:
        status = finish(project, project.client.fleet.land(status.batch, onto="main").batch)
    assert status.ok, [found.reason for found in status.tickets]
    assert project.git("show", "main:same.txt") == "a\nb\nc"
    assert set(project.git("rev-list", "-3", "main").split()) == {found.landed for found in status.tickets}
    assert project.git("show", "--format=", "--numstat", status["c"].landed) == "1\t0\tsame.txt"
    assert len(merge_prompts(project)) == is_later and status["c"].attempts == 1 + is_later


def test_tickets_of_one_workspace_take_turns_and_a_failed_one_leaves_no_trace(project):
    status = run(project, ticket("a"), ticket("bad", check="false", attempts=1), ticket("c"), workspace="shared")
    assert states(status) == {"a": "done", "bad": "failed", "c": "done"} and most_at_once(status) == 1
    assert project.git("log", "--format=%s", "main..shared") == "c: Ticket c\na: Ticket a"
    assert files(project, "shared") == {"a.txt", "c.txt"}
    assert [found.usage.output_tokens for found in status.tickets] == [20, 20, 20]


def test_priority_orders_the_queue_and_the_base_is_pinned_at_submit(project):
    project.git("branch", "pom/low")
    listed = [ticket("low", priority=-1), ticket("plain"), ticket("high", priority="High")]
    batch = project.client.fleet.submit(listed, concurrency=1, base="main").batch
    project.write({"later.txt": ""})
    project.git("add", ".")
    project.git("commit", "-m", "Later")
    status = finish(project, batch)
    spans = [status[name].spans[0] for name in ("high", "plain", "low")]
    assert all(first.ended_ms <= second.started_ms for first, second in pairwise(spans))
    assert status["low"].workspace == "pom/low.2" and files(project, "pom/low.2") == {"low.txt"}


def test_twenty_tickets_run_on_one_repository_at_once(project, tmp_path):
    listed = [ticket(f"t{number}", write(f"t{number}.txt"), f"::until {tmp_path}/go") for number in range(20)]
    batch = project.client.fleet.submit(listed, concurrency=20).batch
    eventually(lambda: project.client.fleet.status(batch).counts["running"] == 20, 60)
    (tmp_path / "go").touch()
    status = finish(project, batch)
    assert status.ok and most_at_once(status) == 20 and len(prompts(project)) == 20
    assert all(files(project, found.workspace) == {f"{found.id}.txt"} for found in status.tickets)
    log = (project.sandbox.home.logs / "scenario-worker.log").read_text()
    assert not [line for line in log.split("\n") if "tries again" in line and status.batch in line]
