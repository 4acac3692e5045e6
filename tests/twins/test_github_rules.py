"""What GitHub refuses, ignores or defaults to, the twin does too."""

import pytest

from tests.twins.helpers import Driver

AT = {"owner": "acme", "repo": "api"}
PULL = AT | {"pullNumber": 3}
INLINE = {"body": "why", "path": "src/app.py", "commit_id": "SHA(fix)"}  # the diff shows lines 1 to 4 of 5


@pytest.fixture
def api():
    return Driver("github")


def numbers(items):
    return [item["number"] for item in items]


def commit(api, path, content, branch="fix", message="Change"):
    api.tool("push_files", branch=branch, message=message, files=[{"path": path, "content": content}], **AT)
    assert not api.failed


@pytest.mark.parametrize(
    ("route", "body", "state"),
    [
        ("statuses/SHA(fix)", {"state": "pending"}, "blocked"),
        ("statuses/SHA(fix)", {"state": "error"}, "blocked"),
        ("check-runs", {"status": "in_progress"}, "blocked"),
        ("check-runs", {"conclusion": "cancelled"}, "blocked"),
        ("check-runs", {"conclusion": "action_required"}, "blocked"),
        ("check-runs", {"conclusion": "skipped"}, "clean"),
    ],
)
def test_a_pull_request_is_clean_and_merges_only_when_every_check_is_green(api, route, body, state):
    api(f"POST ~/{route}", {"name": "tests", "head_sha": "SHA(fix)"} | body)
    assert api("GET ~/pulls/3")["mergeable_state"] == state
    api("PUT ~/pulls/3/merge")
    assert api.status == (200 if state == "clean" else 405)


def test_the_tool_lists_open_and_closed_issues_with_either_label_and_the_route_open_ones_with_both(api):
    api("PATCH ~/issues/1", {"labels": ["bug"], "state": "closed"})
    api("PATCH ~/issues/2", {"labels": ["feature"]})
    api("POST ~/issues", {"title": "Both", "labels": ["bug", "feature"]})
    api("POST ~/issues", {"title": "Neither"})
    assert numbers(api.tool("list_issues", **AT)) == [5, 4, 2, 1]
    assert numbers(api.tool("list_issues", labels=["bug", "feature"], **AT)) == [4, 2, 1]
    assert numbers(api.tool("list_issues", state="CLOSED", **AT)) == [1]
    assert numbers(api("GET ~/issues")) == [5, 4, 3, 2]
    assert numbers(api("GET ~/issues?labels=bug,feature&state=all")) == [4]


def test_the_tool_replaces_a_file_only_given_its_sha(api):
    write = AT | {"path": "README.md", "content": "new", "message": "Edit", "branch": "main"}
    for sha in ({}, {"sha": "0" * 40}):
        api.tool("create_or_update_file", **write, **sha)
        assert api.failed
    present = api.tool("get_file_contents", path="README.md", **AT)
    assert present["content"] == "hello\n"
    api.tool("create_or_update_file", sha=present["sha"], **write)
    assert api.tool("get_file_contents", path="README.md", **AT)["content"] == "new"


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ({"line": 999}, None),
        ({"line": 5}, None),
        ({"line": 0}, None),
        ({"line": "1"}, None),
        ({"position": 7}, None),
        ({}, None),
        ({"line": 2, "start_line": 2}, None),
        ({"line": 2, "start_line": 999}, None),
        ({"line": 1, "path": "README.md"}, None),
        ({"line": 1, "commit_id": "SHA(main)"}, None),
        ({"line": 4, "start_line": 2}, (4, "RIGHT", 2, 5)),
        ({"line": 1, "side": "LEFT"}, (1, "LEFT", None, 1)),
        ({"position": 2}, (1, "RIGHT", None, 2)),
    ],
)
@pytest.mark.parametrize("in_review", [False, True])
def test_an_inline_comment_must_be_on_lines_of_the_diff(api, place, expected, in_review):
    comment = INLINE | place
    if in_review:
        api("POST ~/pulls/3/reviews", {"event": "COMMENT", "commit_id": comment["commit_id"], "comments": [comment]})
    else:
        api("POST ~/pulls/3/comments", comment)
    assert (api.status == 422) == (expected is None)
    shown = [(c["line"], c["side"], c["start_line"], c["position"]) for c in api("GET ~/pulls/3/comments")]
    assert shown == ([expected] if expected else [])


def test_a_pending_review_takes_comments_on_ranges_and_files_and_its_threads_can_be_resolved(api):
    api.tool("pull_request_review_write", method="create", commitID="SHA(fix)", **PULL)
    comment = PULL | {"path": "src/app.py", "body": "why"}
    api.tool("add_comment_to_pending_review", subjectType="LINE", line=999, **comment)
    assert api.failed
    api.tool("add_comment_to_pending_review", subjectType="LINE", line=2, startLine=1, startSide="LEFT", **comment)
    api.tool("add_comment_to_pending_review", subjectType="FILE", **comment)
    api.tool("pull_request_review_write", method="submit_pending", event="COMMENT", **PULL)
    ranged, whole = api.tool("pull_request_read", method="get_review_comments", **PULL)
    assert (ranged["start_line"], ranged["start_side"], whole["subject_type"]) == (1, "LEFT", "file")
    api.tool("pull_request_review_write", method="resolve_thread", threadId=whole["thread_id"], **PULL)
    api.tool("add_reply_to_pull_request_comment", commentId=whole["id"], body="done", reaction="+1", **PULL)
    later = api.tool("pull_request_read", method="get_review_comments", perPage=1, after="1", **PULL)
    assert [(c["is_resolved"], c["reactions"]["+1"]) for c in later] == [(True, 1)]


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("POST ~/issues", {"title": "x" * 257}, 422),
        ("POST ~/issues", {"title": "x", "body": "x" * 65_537}, 422),
        ("POST ~/issues", {"title": "x", "type": "Epic"}, 422),
        ("POST ~/issues", {"title": "x", "milestone": 0}, 422),
        ("PATCH ~/issues/1", {"title": ""}, 422),
        ("POST ~/issues/1/labels", {"labels": ["x" * 51]}, 422),
        ("POST ~/issues/1/labels", {"labels": [str(n) for n in range(101)]}, 422),
        ("POST ~/issues/1/labels", {"labels": []}, 422),
        ("POST ~/issues/1/reactions", {"content": "thumbsup"}, 422),
        ("POST ~/labels", {"name": "x", "description": "x" * 101}, 422),
        ("POST ~/statuses/fix", {"state": "success"}, 422),
        ("POST ~/statuses/SHA(fix)", {"state": "success", "description": "x" * 141}, 422),
        ("POST ~/statuses/SHA(fix)", {"state": "success", "target_url": "ci/7"}, 422),
        ("POST ~/check-runs", {"name": "t", "head_sha": "fix"}, 422),
        ("POST ~/check-runs", {"name": "t", "head_sha": "SHA(fix)", "output": {"title": "t"}}, 422),
        ("POST ~/git/refs", {"ref": "refs/heads/x", "sha": "main"}, 422),
        ("POST ~/git/refs", {"branch": "x"}, 422),
        ("POST ~/git/refs", {"ref": "refs/heads/fix/more", "sha": "SHA(main)"}, 422),
        ("POST ~/git/refs", {"ref": "refs/heads/x.lock", "sha": "SHA(main)"}, 422),
        ("POST ~/git/commits", {"message": "m", "tree": "SHA(main)"}, 422),
        ("POST ~/git/trees", {"tree": [{"path": "a", "mode": "644", "content": "x"}]}, 422),
        ("POST ~/git/trees", {"tree": [{"path": "a", "mode": "100755", "content": "x"}]}, 501),
        ("DELETE ~/contents/README.md", {"message": "m"}, 422),
        ("PUT ~/contents/a", {"message": "m", "content": "", "author": {"name": "Dana"}}, 422),
        ("POST ~/pulls/3/comments", {"body": "why", "path": "src/app.py", "line": 1}, 422),
        ("PATCH ~/pulls/3", {"maintainer_can_modify": "yes"}, 422),
        ("POST ~/releases", {"tag_name": "v 1"}, 422),
        ("POST ~/releases", {"tag_name": "v1", "draft": True, "target_commitish": "nowhere"}, 422),
        ("POST /user/repos", {"name": "x", "license_template": "mit"}, 501),
        ("PATCH ~/labels/bug", {"archived": False}, 501),
        ("DELETE ~/collaborators/pome-agent", None, 501),
        ("GET ~/pulls/3/checks", None, 501),
        ("GET /search/issues?query=orders", None, 422),
        ("GET /search/issues?q=orders&per_page=100&page=11", None, 422),
        ("GET /search/issues?q=repo:acme/ap", None, 422),
        ("GET /search/repositories?q=hello in:readme", None, 501),
    ],
)
def test_a_request_that_github_would_not_carry_out_changes_nothing(api, route, body, status):
    api(route, body)
    assert api.status == status
    assert api.twin.evidence().dump()["diff"] == {}


@pytest.mark.parametrize(
    ("tool", "arguments", "status"),
    [
        ("issue_write", {"method": "create", "title": "x", "issue_fields": [{"field_name": "Size"}]}, 501),
        ("issue_write", {"method": "update", "issue_number": 1, "state": "closed", "state_reason": "duplicate"}, 422),
        ("list_issues", {"field_filters": [{"field_name": "Size", "value": "1"}]}, 501),
        ("list_issues", {"fields": ["tilte"]}, 422),
        ("update_pull_request", {"pullNumber": 3, "reviewers": ["acme/core"]}, 501),
        ("create_branch", {"branch": "x", "sha": "SHA(fix)"}, 400),
        ("add_issue_comment", {"issue_number": 1}, 422),
        ("delete_file", {"path": "README.md", "message": "m"}, 422),
    ],
)
def test_a_tool_call_that_cannot_be_carried_out_says_so(api, tool, arguments, status):
    api.tool(tool, **AT, **arguments)
    assert [call["status"] for call in api.twin.evidence().calls()] == [status]


def test_the_route_ignores_what_only_the_tool_can_change_of_a_pull_request(api):
    change = {"draft": True, "reviewers": ["bob"]}
    ignored = api("PATCH ~/pulls/3", change)
    assert (ignored["draft"], ignored["requested_reviewers"]) == (False, [])
    changed = api.tool("update_pull_request", **change, **PULL)
    assert (changed["draft"], changed["requested_reviewers"][0]["login"]) == (True, "bob")


def test_a_new_pull_request_gets_its_reviewers_or_is_not_opened(api):
    api.tool("create_branch", branch="next", **AT)
    commit(api, "a", "a", "next")
    new = AT | {"title": "Next", "head": "next", "base": "main", "maintainer_can_modify": True}
    api.tool("create_pull_request", reviewers=["mallory"], **new)
    assert api.failed
    api.tool("create_pull_request", reviewers=["bob"], **new)
    pull = api("GET ~/pulls/4")
    assert ([user["login"] for user in pull["requested_reviewers"]], pull["maintainer_can_modify"]) == (["bob"], True)
    assert numbers(api("GET /search/issues?q=review-requested:bob")["items"]) == [4]
    assert numbers(api("GET ~/pulls?head=acme:next")) == [4]
    assert numbers(api("GET ~/pulls?head=next")) == [4, 3]


def test_a_pull_request_whose_branch_is_gone_stays_closed(api):
    api("DELETE ~/git/refs/heads/fix")
    assert "has been deleted" in api("PATCH ~/pulls/3", {"state": "open"})["errors"][0]["message"]


def test_an_issue_keeps_its_type_reactions_and_original(api):
    api.tool("add_issue_comment", issue_number=1, body="cc @bob", reaction="eyes", **AT)
    api.tool("add_issue_comment", issue_number=1, comment_id=1, reaction="heart", **AT)
    closing = {"state": "closed", "state_reason": "duplicate", "duplicate_of": 2, "type": "bug"}
    issue = api.tool("issue_write", method="update", issue_number=1, **closing, **AT)
    assert (issue["type"]["name"], issue["reactions"]["eyes"], issue["state_reason"]) == ("Bug", 1, "duplicate")
    assert api.twin.evidence().db.get("issues", number=1)["duplicate_of"] == api("GET ~/issues/2")["id"]
    assert [reaction["content"] for reaction in api("GET ~/issues/comments/1/reactions")] == ["heart"]
    for query, found in (("type=Bug", [1]), ("mentioned=bob", [1]), ("mentioned=bo", [])):
        assert numbers(api(f"GET ~/issues?state=all&{query}")) == found
    assert numbers(api.tool("search_issues", query="repo:acme/api", sort="reactions")["items"]) == [1, 2]
    assert api.tool("issue_write", method="update", issue_number=1, type=None, **AT)["type"] is None


def test_tools_return_the_fields_and_the_detail_that_are_asked_for(api):
    assert api.tool("list_issues", fields=["number"], perPage=1, after="1", **AT) == [{"number": 1}]
    assert api.tool("list_pull_requests", fields=["additions"], **AT) == [{"additions": 1}]
    assert api.tool("get_file_contents", path="src", fields=["name"], **AT) == [{"name": "app.py"}]
    [hit] = api.tool("search_code", query="hello", fields=["text_matches"])["items"]
    assert hit == {"text_matches": [{"property": "content", "fragment": "hello"}]}
    assert "files" not in api.tool("get_commit", sha="fix", detail="none", **AT)
    assert "patch" not in api.tool("get_commit", sha="fix", **AT)["files"][0]
    assert "+A" in api.tool("get_commit", sha="fix", detail="full_patch", **AT)["files"][0]["patch"]
    assert len(api.tool("get_commit", sha="main", perPage=1, **AT)["files"]) == 1
    assert "clone_url" in api.tool("search_repositories", query="api", minimal_output=False)["items"][0]


def test_a_repository_is_private_by_default_only_as_a_tool_and_obeys_its_settings(api):
    assert api.tool("create_repository", name="a")["private"]
    assert not api("POST /user/repos", {"name": "b", "has_issues": False})["private"]
    api("POST ~/forks")
    for name in ("b", "api"):
        api(f"POST /repos/pome-agent/{name}/issues", {"title": "x"})
        assert api.status == 410
    api("GET /repos/pome-agent/b/commits")
    assert api.status == 409
    api(
        "POST /user/repos",
        {"name": "c", "auto_init": True, "allow_squash_merge": False, "delete_branch_on_merge": True},
    )
    own = {"owner": "pome-agent", "repo": "c"}
    api.tool("create_branch", branch="next", **own)
    api.tool("create_or_update_file", path="a", content="a", message="m", branch="next", **own)
    api.tool("create_pull_request", title="Next", head="next", base="main", **own)
    assert api.tool("merge_pull_request", pullNumber=1, merge_method="squash", **own)["status"] == "405"
    assert api.tool("merge_pull_request", pullNumber=1, **own)["merged"]
    assert [branch["name"] for branch in api.tool("list_branches", **own)] == ["main"]


def test_a_rebase_keeps_each_commit_and_its_author(api):
    commit(api, "b", "b", message="Second")
    commit(api, "c", "c", "main", "Meanwhile")
    api("PUT ~/pulls/3/merge", {"merge_method": "rebase"})
    history = [(c["commit"]["message"], c["author"]["login"], len(c["parents"])) for c in api("GET ~/commits")]
    assert history[:3] == [("Second", "pome-agent", 1), ("Fix", "alice", 1), ("Meanwhile", "pome-agent", 1)]
    assert [entry["name"] for entry in api("GET ~/contents")] == ["README.md", "b", "c", "src"]


def test_a_commit_names_the_author_that_it_is_given(api):
    api("PUT ~/contents/a", {"message": "m", "content": "", "author": {"name": "Dana", "email": "dana@example.com"}})
    [found] = api("GET ~/commits?author=dana@example.com")
    assert (found["commit"]["author"]["name"], found["author"]) == ("Dana", None)


def test_a_release_lists_what_was_merged_and_need_not_become_the_latest(api):
    api("POST ~/releases", {"tag_name": "v1"})
    api("PUT ~/pulls/3/merge")
    release = api("POST ~/releases", {"tag_name": "v2", "generate_release_notes": True, "make_latest": "false"})
    assert "* Fix by @alice" in release["body"]
    assert api("GET ~/releases/latest")["tag_name"] == "v1"


def test_tools_advertise_the_spellings_of_githubs_own_server(api):
    tools = {tool["name"]: tool["inputSchema"] for tool in api("GET /mcp/tools")["tools"]}
    assert {"pullNumber", "perPage", "after"} <= tools["pull_request_read"]["properties"].keys()
    assert tools["add_reply_to_pull_request_comment"]["required"] == ["owner", "repo", "commentId"]
    assert tools["search_code"]["required"] == ["query"]


@pytest.mark.parametrize(
    ("query", "found"), [("order failing", [1]), ('"slow logins"', [2]), ("time", []), ("rder", []), ("time*", [])]
)
def test_a_search_finds_whole_words_with_any_ending(api, query, found):
    assert numbers(api(f"GET /search/issues?q={query}")["items"]) == found


def test_a_media_type_that_the_twin_lacks_is_not_answered_with_json(api):
    api("GET ~/pulls/3", headers={"accept": "application/vnd.github.v3.patch"})
    assert api.status == 501


def test_pomes_routes_for_a_diff_and_a_status_answer_as_githubs_own_do():
    api = Driver("github")
    assert api("GET ~/pulls/3/status") == api("GET ~/commits/fix/status")
    diff = api("GET ~/pulls/3/diff")
    assert diff == api("GET ~/pulls/3", headers={"accept": "application/vnd.github.diff"}) and b"+A" in diff
