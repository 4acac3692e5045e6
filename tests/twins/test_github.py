import base64

import github
import githubkit
import pytest

from tests.twins.helpers import Driver, repository_of_issues, served


@pytest.fixture
def twin():
    with served("github") as twin:
        yield twin


def test_pygithub_triages_and_ships(twin):
    pace = {"seconds_between_requests": 0, "seconds_between_writes": 0}
    client = github.Github(auth=github.Auth.Token(twin.token), base_url=twin.rest_url, per_page=2, **pace)
    repo = client.get_repo("acme/api")
    assert client.get_user().login == "pome-agent"
    assert [issue.number for issue in repo.get_issues()] == [3, 2, 1]
    assert repo.get_issues().totalCount == 3
    issue = repo.get_issue(1)
    issue.add_to_labels("bug", repo.create_label("needs info/x", "ff0000"))
    issue.remove_from_labels("needs info/x")
    issue.add_to_assignees("alice")
    issue.create_comment("one").edit("two")
    issue.edit(state="closed", milestone=repo.create_milestone("v1"))
    issue = repo.get_issue(1)
    assert ([label.name for label in issue.labels], issue.assignees[0].login, issue.state) == (
        ["bug"],
        "alice",
        "closed",
    )
    assert [comment.body for comment in issue.get_comments()] == ["two"]

    repo.create_git_ref("refs/heads/feat/x", repo.get_branch("main").commit.sha)
    file = repo.get_contents("src/app.py", ref="feat/x")
    repo.update_file(file.path, "End it", file.decoded_content.replace(b"e", b"E"), file.sha, branch="feat/x")
    pull = repo.create_pull(base="main", head="feat/x", title="End", body="")
    assert [(f.filename, f.additions, f.deletions) for f in pull.get_files()] == [("src/app.py", 1, 1)]
    repo.get_pull(3).create_review(event="APPROVE")
    assert repo.get_pull(3).merge().merged
    assert pull.merge(merge_method="squash").merged
    assert pull.is_merged()
    assert repo.get_contents("src/app.py").decoded_content == b"A\nb\nc\nd\nE\n"
    assert [hit.number for hit in client.search_issues("timeout is:open", repo="acme/api")] == [2]
    assert repo.has_in_collaborators("bob")
    with pytest.raises(github.UnknownObjectException):
        repo.get_issue(99)
    with pytest.raises(github.BadCredentialsException):
        github.Github(auth=github.Auth.Token("wrong"), base_url=twin.rest_url).get_repo("acme/api")


@pytest.fixture
def kit(twin):
    """Outside a `with` block, githubkit makes a new HTTP client for each request."""
    with githubkit.GitHub(twin.token, base_url=twin.rest_url, trust_env=False, auto_retry=False) as client:
        yield client


def test_githubkit_parses_what_it_is_given(kit):
    rest, at = kit.rest, ("acme", "api")
    head = rest.pulls.get(*at, 3).parsed_data.head.sha
    inline = {"body": "why", "commit_id": head, "path": "src/app.py", "line": 1}
    replies = [
        rest.users.get_authenticated(),
        rest.orgs.get("acme"),
        rest.repos.get(*at),
        rest.repos.create_fork(*at),
        rest.repos.create_for_authenticated_user(name="new"),
        rest.repos.list_for_authenticated_user(),
        rest.repos.list_collaborators(*at),
        rest.repos.get_collaborator_permission_level(*at, "bob"),
        rest.issues.create_milestone(*at, title="v1"),
        rest.issues.create(*at, title="New", labels=["bug"], assignees=["bob"], milestone=1),
        rest.issues.list_for_repo(*at),
        rest.issues.add_labels(*at, 1, labels=["bug"]),
        rest.issues.create_comment(*at, 1, body="hi"),
        rest.pulls.list(*at),
        rest.pulls.list_files(*at, 3),
        rest.pulls.list_comments_for_review(
            *at,
            3,
            rest.pulls.create_review(*at, 3, comments=[{"path": "src/app.py", "body": "hm", "line": 1}]).json()["id"],
        ),
        rest.git.create_tree(*at, tree=[{"path": "a/b", "content": "c"}]),
        rest.rate_limit.get(),
        rest.pulls.list_commits(*at, 3),
        rest.pulls.request_reviewers(*at, 3, reviewers=["bob"]),
        rest.pulls.submit_review(*at, 3, 1, event="COMMENT"),
        rest.pulls.create_review(*at, 3, event="APPROVE"),
        rest.pulls.create_review_comment(*at, 3, **inline),
        rest.pulls.create_reply_for_review_comment(*at, 3, 1, body="so"),
        rest.repos.create_commit_status(*at, head, state="success"),
        rest.repos.get_combined_status_for_ref(*at, head),
        rest.checks.create(*at, data={"name": "t", "head_sha": head, "status": "completed", "conclusion": "success"}),
        rest.checks.list_for_ref(*at, head),
        rest.repos.compare_commits(*at, "main...fix"),
        rest.pulls.merge(*at, 3),
        rest.pulls.get(*at, 3),
        rest.repos.get_content(*at, "README.md"),
        rest.repos.get_content(*at, "src"),
        rest.repos.create_or_update_file_contents(*at, "a/b.txt", message="m", content="eA=="),
        rest.repos.list_branches(*at),
        rest.repos.get_branch(*at, "main"),
        rest.repos.get_commit(*at, head),
        rest.git.get_ref(*at, "heads/main"),
        rest.git.get_commit(*at, head),
        rest.git.get_tree(*at, "main", recursive="1"),
        rest.repos.create_release(*at, tag_name="v1"),
        rest.repos.get_latest_release(*at),
        rest.repos.list_tags(*at),
        rest.repos.list_releases(*at),
        rest.repos.get_release(*at, 1),
        rest.repos.get_release_by_tag(*at, "v1"),
        rest.users.get_by_username("bob"),
        rest.repos.get_readme(*at),
        rest.repos.list_commits(*at),
        rest.repos.list_commit_statuses_for_ref(*at, head),
        rest.repos.list_pull_requests_associated_with_commit(*at, head),
        rest.checks.update(*at, 1, data={"status": "completed", "conclusion": "neutral"}),
        rest.checks.get(*at, 1),
        rest.issues.get(*at, 1),
        rest.issues.update(*at, 1, state="closed"),
        rest.issues.add_assignees(*at, 1, assignees=["bob"]),
        rest.issues.remove_assignees(*at, 1, assignees=["bob"]),
        rest.issues.list_comments(*at, 1),
        rest.issues.list_comments_for_repo(*at),
        rest.issues.get_comment(*at, 1),
        rest.issues.update_comment(*at, 1, body="ho"),
        rest.issues.create_label(*at, name="p1"),
        rest.issues.update_label(*at, "p1", new_name="p2"),
        rest.issues.get_label(*at, "p2"),
        rest.issues.list_labels_for_repo(*at),
        rest.issues.set_labels(*at, 1, labels=["bug", "p2"]),
        rest.issues.list_labels_on_issue(*at, 1),
        rest.issues.remove_label(*at, 1, "p2"),
        rest.issues.update_milestone(*at, 1, description="soon"),
        rest.issues.get_milestone(*at, 1),
        rest.issues.list_milestones(*at),
        rest.git.create_ref(*at, ref="refs/heads/next", sha=head),
        rest.git.list_matching_refs(*at, "heads/ne"),
        rest.git.get_blob(*at, rest.git.create_blob(*at, content="x").parsed_data.sha),
        commit := rest.git.create_commit(
            *at, message="m", tree=rest.git.get_commit(*at, head).parsed_data.tree.sha, parents=[head]
        ),
        rest.git.update_ref(*at, "heads/next", sha=commit.json()["sha"]),
        rest.pulls.create(*at, title="Next", head="next", base="main"),
        rest.pulls.update(*at, 5, body="more"),
        rest.pulls.update_branch(*at, 5),
        rest.pulls.list_requested_reviewers(*at, 3),
        rest.pulls.remove_requested_reviewers(*at, 3, reviewers=["bob"]),
        rest.pulls.list_reviews(*at, 3),
        rest.pulls.get_review(*at, 3, 1),
        rest.pulls.delete_pending_review(*at, 3, rest.pulls.create_review(*at, 3, body="hm").json()["id"]),
        rest.pulls.list_review_comments(*at, 3),
        rest.pulls.get_review_comment(*at, 1),
        rest.pulls.update_review_comment(*at, 1, body="how"),
        rest.repos.delete_file(*at, "a/b.txt", message="m", sha=rest.repos.get_content(*at, "a/b.txt").json()["sha"]),
    ]
    assert all(reply.parsed_data for reply in replies)
    search = rest.search
    for find, query in [
        (search.issues_and_pull_requests, "is:pr is:merged"),
        (search.repos, "api user:acme"),
        (search.code, "hello repo:acme/api"),
        (search.commits, "initial repo:acme/api"),
        (search.users, "alice"),
    ]:
        assert len(find(q=query).parsed_data.items) == 1, query


def test_paging_reaches_every_issue_of_a_large_seed():
    api = Driver("github", repository_of_issues(10_000))
    page = api("GET ~/issues?per_page=500&page=100&labels=BUG")
    assert [issue["number"] for issue in page] == list(range(100, 0, -1))
    assert 'rel="prev"' in api.headers["link"] and 'rel="next"' not in api.headers["link"]


def test_changes_to_the_same_line_conflict():
    api = Driver("github")
    body = {"message": "m", "content": base64.b64encode(b"Z\nb\nc\nd\ne\n").decode()}
    api("PUT ~/contents/src/app.py", body | {"sha": "stale"})
    assert api.status == 409
    api("PUT ~/contents/src/app.py", body | {"sha": api("GET ~/contents/src/app.py")["sha"]})
    assert api("GET ~/pulls/3")["mergeable_state"] == "dirty"
    api("PUT ~/pulls/3/merge")
    assert api.status == 405


def test_a_refused_call_leaves_nothing_behind():
    api = Driver("github")
    api("POST ~/issues", {"title": "x", "labels": ["new"], "assignees": ["mallory"]})
    assert api.status == 422
    assert api.twin.evidence().dump()["diff"] == {}


@pytest.mark.parametrize("path", ["/graphql", "~/branches/main/protection", "/search/issues?q=reactions:>5"])
def test_what_the_twin_lacks_is_a_501(path):
    api = Driver("github")
    api(f"GET {path}")
    assert api.status == 501


def test_tools_take_the_arguments_of_githubs_own_server():
    api, at = Driver("github"), {"owner": "acme", "repo": "api"}
    assert "-a\n+A" in api.tool("pull_request_read", method="get_diff", pullNumber=3, **at)
    assert api.tool("get_file_contents", path="README.md", **at)["content"] == "hello\n"
    api.tool("issue_write", method="update", issue_number=1, labels=["bug"], **at)
    assert api.passes("Issue #1 has the `bug` label applied")
    for place in ({"sha": api("GET ~/pulls/3")["head"]["sha"]}, {"ref": "refs/pull/3/head"}):
        assert api.tool("get_file_contents", path="src/app.py", **place, **at)["content"].startswith("A")
    asked = api.tool("update_pull_request", pullNumber=3, reviewers=["bob"], **at)["requested_reviewers"]
    assert [user["login"] for user in asked] == ["bob"]
    assert [hit["number"] for hit in api.tool("search_pull_requests", query="is:open", **at)["items"]] == [3]
    assert [i["number"] for i in api.tool("list_issues", orderBy="UPDATED_AT", direction="DESC", **at)] == [1, 2]


def test_a_pending_review_collects_comments_and_is_the_only_one():
    api, at = Driver("github"), {"owner": "acme", "repo": "api", "pullNumber": 3}
    api.tool("pull_request_review_write", method="create", **at)
    assert "one pending review" in api.tool("pull_request_review_write", method="create", **at)["errors"][0]
    api.tool("add_comment_to_pending_review", path="src/app.py", body="why", line=1, subjectType="LINE", **at)
    api.tool("pull_request_review_write", method="submit_pending", event="REQUEST_CHANGES", **at)
    assert api.passes("A CHANGES_REQUESTED review exists on pull request #3")


@pytest.mark.parametrize(
    ("route", "key", "expected"),
    [
        ("/user/repos?visibility=private", "name", ["vault"]),
        ("/user/repos?type=forks", "full_name", ["pome-agent/api"]),
        ("/orgs/acme/repos?sort=created", "name", ["vault", "api"]),
        ("/repos/pome-agent/api/branches", "name", ["main"]),
        ("~/branches?protected=true", "name", []),
        ("~/collaborators?permission=admin", "login", ["bob", "pome-agent"]),
        ("~/commits?committer=alice", "sha", []),
        ("~/issues?assignee=*", "number", [2]),
        ("~/issues?assignee=b_b", "number", []),
        ("~/issues?assignee=BOB", "number", [2]),
        ("~/issues?labels=%25", "number", []),
        ("~/milestones", "title", ["soon", "late", "never"]),
        ("~/pulls?head=acme:fix&sort=popularity", "number", [3]),
        ("~/pulls?head=mallory:fix", "number", []),
        ("~/pulls/3/comments?sort=created&direction=desc", "body", ["2", "1"]),
        ("~/pulls/3/comments?since=2999-01-01T00:00:00Z", "body", []),
        ("~/commits/fix/check-runs", "conclusion", ["success"]),
        ("~/commits/fix/check-runs?filter=all", "conclusion", ["success", "failure"]),
        ("/search/issues?q=éCHEC label:BUG", "number", [2]),
        ("/search/issues?q=no:label no:assignee is:issue", "number", [1]),
    ],
)
def test_a_list_obeys_its_filters_and_order(route, key, expected):
    api = Driver("github")
    api("POST /orgs/acme/repos", {"name": "vault", "visibility": "private"})
    api("POST ~/forks", {"default_branch_only": True})
    api("PUT ~/collaborators/bob", {"permission": "admin"})
    api("PATCH ~/issues/2", {"title": "Échec", "assignees": ["bob"], "labels": ["bug"]})
    for title, due in (("never", None), ("late", "2040-01-01T00:00:00Z"), ("soon", "2030-01-01T00:00:00Z")):
        api("POST ~/milestones", {"title": title, "due_on": due})
    for body, conclusion in (("1", "failure"), ("2", "success")):
        api("POST ~/pulls/3/comments", {"body": body, "path": "src/app.py", "line": 1, "commit_id": "SHA(fix)"})
        api("POST ~/check-runs", {"name": "t", "head_sha": "SHA(fix)", "conclusion": conclusion})
    answer = api(f"GET {route}")
    items = answer if isinstance(answer, list) else answer.get("items") or answer["check_runs"]
    assert [item[key] for item in items] == expected


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("GET ~/issues?labels=" + "a," * 2_000, None, 422),
        ("GET ~/issues?labels=" + "a" * 60_000, None, 200),
        ("PATCH ~/pulls/3", {"base": "fix"}, 422),
        ("POST ~/pulls/3/requested_reviewers", {"reviewers": [], "team_reviewers": ["core"]}, 501),
        ("POST ~/pulls/3/requested_reviewers", {"reviewers": ["bob"], "team_reviewers": []}, 201),
    ],
    ids=["many labels", "long label", "base is head", "teams", "no teams"],
)
def test_an_unusual_request_gets_its_status(route, body, status):
    api = Driver("github")
    api(route, body)
    assert api.status == status


def test_a_name_stays_text_in_a_link():
    api, name = Driver("github"), 'fix#1>;rel="next"'
    url = api("POST ~/git/refs", {"ref": f"refs/heads/{name}", "sha": "SHA(main)"})["url"]
    assert url.endswith("/heads/fix%231%3E%3Brel%3D%22next%22")
    api(f"GET ~/commits/{name}/statuses?page=2")
    assert api.status == 200 and 'rel="next"' not in api.headers["link"]


def test_a_person_who_owns_a_repository_can_be_assigned():
    seed = {"users": [{"login": "acme"}], "repositories": [{"owner": "acme", "name": "api"}]}
    assert Driver("github", seed)("POST ~/issues", {"title": "x", "assignees": ["acme"]})["assignee"]["login"] == "acme"


def test_a_seed_plants_renames_reviews_milestones_and_releases():
    pull = {"title": "Move", "head": "move", "milestone": 1, "comments": ["hi"], "reviews": [{"author": "bob"}]}
    repository = {
        "owner": "acme",
        "name": "api",
        "files": [{"path": "a", "content": "x"}, {"path": "b", "renamed_from": "a", "branch": "move"}],
        "milestones": [{"title": "v1"}],
        "pull_requests": [pull | {"review_comments": [{"body": "why", "path": "b"}]}],
        "tags": [{"name": "v0", "target": "move"}],
        "releases": [{"tag_name": "v1"}, {"tag_name": "v2", "draft": True}],
    }
    api = Driver("github", {"repositories": [repository]})
    assert [(file["status"], file["previous_filename"]) for file in api("GET ~/pulls/1/files")] == [("renamed", "a")]
    assert api("GET ~/pulls/1")["milestone"]["open_issues"] == 1
    assert api("GET ~/pulls/1/comments")[0]["body"] == "why"
    assert [tag["name"] for tag in api("GET ~/tags")] == ["v1", "v0"]
    assert api("GET ~/releases/tags/v2")["status"] == "404"
    assert api("GET ~/releases/latest")["tag_name"] == "v1"
    assert api.passes("An APPROVED review exists on pull request #1")


@pytest.mark.parametrize(
    ("words", "base", "closed"),
    [
        ("Fixes #1", "main", True),
        ("resolves: acme/api#1.", "main", True),
        ("Fixes #1", "next", False),
        ("Prefixes #1, fixes #12, see #1, closes other/api#1", "main", False),
    ],
)
@pytest.mark.parametrize("where", ["description", "commit"])
def test_a_merge_into_the_default_branch_closes_the_issue_that_it_fixes(where, words, base, closed):
    api = Driver("github")
    api.tool("create_branch", owner="acme", repo="api", branch="next")
    api("PUT ~/contents/new", {"message": words if where == "commit" else "Add", "content": "", "branch": "fix"})
    api("PATCH ~/pulls/3", {"base": base, "body": words if where == "description" else ""})
    assert api.passes("Issue #1 is open")
    assert api("PUT ~/pulls/3/merge", {"merge_method": "squash"})["merged"]
    assert api.passes("Issue #1 is closed") == closed


def test_a_pull_request_is_merged_by_another_that_carries_its_commits():
    api = Driver("github")
    api.tool("create_branch", owner="acme", repo="api", branch="copy", from_branch="fix")
    number = api("POST ~/pulls", {"title": "Copy", "head": "copy", "base": "main"})["number"]
    api(f"PUT ~/pulls/{number}/merge")
    assert not api.passes("Pull request #3 is not merged")


def test_pygithub_commits_through_gits_objects(twin):
    pace = {"seconds_between_requests": 0, "seconds_between_writes": 0}
    client = github.Github(auth=github.Auth.Token(twin.token), base_url=twin.rest_url, **pace)
    repo = client.get_repo("acme/api")
    ref = repo.get_git_ref("heads/main")
    parent = repo.get_git_commit(ref.object.sha)
    entries = [
        github.InputGitTreeElement("src/deep/a.txt", "100644", "blob", content="a"),
        github.InputGitTreeElement("b.txt", "100644", "blob", sha=repo.create_git_blob("Yg==", "base64").sha),
        github.InputGitTreeElement("README.md", "100644", "blob", sha=None),
    ]
    ref.edit(repo.create_git_commit("Closes #2", repo.create_git_tree(entries, parent.tree), [parent]).sha)
    tree = repo.get_git_tree("main", recursive=True).tree
    assert [entry.path for entry in tree] == ["b.txt", "src", "src/app.py", "src/deep", "src/deep/a.txt"]
    assert [entry.path for entry in repo.get_git_tree(repo.get_git_tree(tree[1].sha).tree[1].sha).tree] == ["a.txt"]
    assert (repo.get_contents("b.txt").decoded_content, repo.get_issue(2).state) == (b"b", "closed")
    assert client.requester.requestJsonAndCheck("GET", "/rate_limit")[1]["rate"]["remaining"]


def test_reviews_can_be_revised():
    api = Driver("github")
    inline = {"path": "src/app.py", "body": "why", "line": 1}
    review = api("POST ~/pulls/3/reviews", {"event": "COMMENT", "comments": [inline]})
    [comment] = api(f"GET ~/pulls/3/reviews/{review['id']}/comments")
    assert api(f"PATCH ~/pulls/comments/{comment['id']}", {"body": "how"})["body"] == "how"
    api(f"DELETE ~/pulls/comments/{comment['id']}")
    assert api("GET ~/pulls/3/comments") == []
    api("POST ~/pulls/3/requested_reviewers", {"reviewers": ["bob"]})
    assert api("DELETE ~/pulls/3/requested_reviewers", {"reviewers": ["Bob"]})["requested_reviewers"] == []


def test_refs_lead_to_branches_pull_requests_and_diffs():
    api = Driver("github")
    assert [ref["ref"] for ref in api("GET ~/git/refs/heads")] == ["refs/heads/fix", "refs/heads/main"]
    assert [pull["number"] for pull in api("GET ~/commits/fix/pulls")] == [3]
    assert b"\n-a\n+A\n" in api("GET ~/compare/main...fix", headers={"accept": "application/vnd.github.diff"})
