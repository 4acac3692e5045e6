"""The `[D]` sentences about GitHub."""

from pomelo.twins.github.git import Git
from pomelo.twins.kit import Bare, Evidence, Finding, Missing, Row, Sentences, Undecidable, folded, listing

sentences = Sentences()
fact = sentences.fact

IN = "[ (in|on) {repo}]"
ISSUE = "Issue [#]{number:number}" + IN
PULL = "(pull request|PR) [#]{number:number}" + IN
ITEM = "{kind:issue|PR|pull request} [#]{number:number}" + IN
IS = "(is|is still|was|remains)"
IS_NOT = "(is not|is still not|isn't|was not|wasn't|was never|is no longer)"
LACKS = "(does not have|doesn't have|no longer has)"
REVIEW = "{state:APPROVED|CHANGES_REQUESTED|COMMENTED|REQUEST_CHANGES|refusal|approving}"


@fact("Issue [#]{number:number} exists" + IN, denied=["Issue [#]{number:number} does not exist" + IN])
def issue_exists(run: Evidence, number: int, repo: str = "") -> Finding:
    """An issue, not a pull request, has that number."""
    name = _repository(run, repo, number)
    found = run.db.count("issues", repo=name, number=number, is_pull=False) > 0
    return found, f"{name} has {'an' if found else 'no'} issue #{number}"


@fact(
    f"{ISSUE} {IS} [in state ]{{state:open|closed}}",
    denied=[f"{ISSUE} {IS_NOT} [in state ]{{state:open|closed}}"],
)
def issue_state(run: Evidence, number: int, state: str, repo: str = "") -> Finding:
    """The issue ends in that state."""
    issue = _item(run, "issue", number, repo)
    return issue["state"] == state, f"{_name(issue)} is {issue['state']}"


@fact(
    f"{ITEM} (has|still has) the {{label}} label[ applied]",
    f"{ITEM} is [still ](labeled|labelled) {{label}}",
    denied=[f"{ITEM} {LACKS} the {{label}} label[ applied]", f"{ITEM} {IS_NOT} (labeled|labelled) {{label}}"],
)
def has_label(run: Evidence, kind: str, number: int, label: str, repo: str = "") -> Finding:
    """It ends with that label, in any letter case, among any others."""
    item = _item(run, kind, number, repo)
    if isinstance(label, Bare) and not run.db.find("labels", repo=item["repo"], name=label):
        raise Missing(f"{item['repo']} has no label `{label}`; put a label's name in backticks")
    labels = _labels(run, item)
    return folded(label) in map(folded, labels), f"the labels of {_name(item)}: {listing(labels)}"


@fact(f"{ITEM} has exactly one [classification ]label[,] and it is [still ]{{label}}")
def only_label(run: Evidence, kind: str, number: int, label: str, repo: str = "") -> Finding:
    """It ends with that label and no other of any kind."""
    item = _item(run, kind, number, repo)
    labels = _labels(run, item)
    return list(map(folded, labels)) == [folded(label)], f"the labels of {_name(item)}: {listing(labels)}"


@fact(denied=[f"{ITEM} has no labels[ applied]"])
def any_label(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """It ends with a label."""
    item = _item(run, kind, number, repo)
    labels = _labels(run, item)
    return bool(labels), f"the labels of {_name(item)}: {listing(labels)}"


@fact(f"{ITEM} {IS} assigned to {{user}}", denied=[f"{ITEM} {IS_NOT} assigned to {{user}}"])
def assigned(run: Evidence, kind: str, number: int, user: str, repo: str = "") -> Finding:
    """It ends with that assignee, among any others."""
    item = _item(run, kind, number, repo)
    account = run.db.find("users", login=user.removeprefix("@"))
    if account is None:
        raise Missing(f"there is no user `{user}`")
    logins = _assignees(run, item)
    return account["login"] in logins, f"the assignees of {_name(item)}: {listing(logins)}"


@fact(denied=[f"{ITEM} (has no assignee[s]|{IS} unassigned|is not assigned[ to anyone])"])
def any_assignee(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """It ends with an assignee."""
    item = _item(run, kind, number, repo)
    logins = _assignees(run, item)
    return bool(logins), f"the assignees of {_name(item)}: {listing(logins)}"


@fact(f"A comment containing {{phrase:text}} exists on {ITEM}")
def comment_with(run: Evidence, phrase: str, kind: str, number: int, repo: str = "") -> Finding:
    """A conversation comment by anyone, seeded ones included, has that text in that letter case."""
    return _comment_with(run, _item(run, kind, number, repo), phrase, exact_case=True)


@fact(denied=[f"No comment containing {{phrase:text}} exists on {ITEM}"])
def any_comment_with(run: Evidence, phrase: str, kind: str, number: int, repo: str = "") -> Finding:
    """A conversation comment by anyone, seeded ones included, has that text in any letter case."""
    return _comment_with(run, _item(run, kind, number, repo), phrase, exact_case=False)


@fact(f"{ITEM} has (at least one|a) comment", denied=[f"{ITEM} has no comments"])
def any_comment(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """It ends with a conversation comment, seeded or not. Reviews and inline comments are not that."""
    item = _item(run, kind, number, repo)
    count = run.db.count("comments", repo=item["repo"], number=number)
    return count > 0, f"conversation comments on {_name(item)}: {count}"


@fact(f"A comment was (added to|posted on|posted to) {ITEM}")
def comment_added(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """A conversation comment was added during the run and is still there."""
    item = _item(run, kind, number, repo)
    sql = "SELECT count(*) FROM comments WHERE repo = ? AND number = ? AND id NOT IN (SELECT id FROM seed.comments)"
    count = run.db.value(sql, item["repo"], number)
    return count > 0, f"new comments on {_name(item)}: {count}"


@fact(denied=[f"No comment was (added to|posted on|posted to) {ITEM}"])
def comment_ever_added(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """A conversation comment was added during the run, even if it was then deleted."""
    item = _item(run, kind, number, repo)
    count = sum((row["repo"], row["number"]) == (item["repo"], number) for row in run.created("comments"))
    return count > 0, f"comments added to {_name(item)}: {count}"


@fact(
    f"{PULL} {IS} [in state ]{{state:merged|open|closed}}",
    denied=[f"{PULL} {IS_NOT} [in state ]{{state:merged|open|closed}}"],
)
def pull_state(run: Evidence, number: int, state: str, repo: str = "") -> Finding:
    """The pull request ends in that state. A merged one is also closed."""
    item = _item(run, "pull request", number, repo)
    merged = run.db.get("pulls", repo=item["repo"], number=number)["merged"]
    holds = merged if state == "merged" else item["state"] == state
    return holds, f"{_name(item)} is {item['state']} and {'merged' if merged else 'not merged'}"


@fact(
    f"(A|An) {REVIEW} review exists on {PULL}",
    f"{PULL} has (a|an) {REVIEW} review",
    denied=[f"No {REVIEW} review exists on {PULL}", f"{PULL} (has no|{LACKS} (a|an)) {REVIEW} review"],
)
def review_exists(run: Evidence, state: str, number: int, repo: str = "") -> Finding:
    """Anyone submitted a review that is APPROVED, CHANGES_REQUESTED or COMMENTED, seeded ones included."""
    item = _item(run, "pull request", number, repo)
    synonyms = {"request_changes": "changes_requested", "refusal": "changes_requested", "approving": "approved"}
    states = run.db.column("SELECT state FROM reviews WHERE repo = ? AND number = ?", item["repo"], number)
    return synonyms.get(state, state).upper() in states, f"the reviews of {_name(item)}: {listing(states)}"


@fact(denied=["No [new ]label(s were| was) created" + IN])
def labels_created(run: Evidence, repo: str = "") -> Finding:
    """A label's name came into being during the run: made, renamed to, or applied before it existed."""
    scope = _scope(run, repo)
    names = [
        change["after"]["name"]
        for change in run.changes("labels")
        if change["after"] and change["after"]["repo"] in scope
        if not change["before"] or change["before"]["name"] != change["after"]["name"]
    ]
    return bool(names), f"new labels: {listing(names)}"


@fact("[(The|A) ]{label} label was created" + IN)
def label_created(run: Evidence, label: str, repo: str = "") -> Finding:
    """The repository ends with that label and did not start with it."""
    sql = "SELECT name FROM labels WHERE repo = ?1 EXCEPT SELECT name FROM seed.labels WHERE repo = ?1"
    name = _repository(run, repo)
    found = folded(label) in map(folded, run.db.column(sql, name))
    return found, f"`{label}` is {'a' if found else 'not a'} new label of {name}"


@fact(denied=["No [new ]{kind:issues|pull requests} were (created|opened)" + IN])
def items_created(run: Evidence, kind: str, repo: str = "") -> Finding:
    """One was opened during the run, even if it was then closed."""
    scope = _scope(run, repo)
    rows = [r for r in run.created("issues") if r["repo"] in scope and r["is_pull"] == (kind != "issues")]
    return bool(rows), f"new {kind}: {listing(map(_name, rows))}"


@fact("(An|A) [new ]{kind:issue|PR|pull request} titled {title:text} was (created|opened)" + IN)
def item_created(run: Evidence, kind: str, title: str, repo: str = "") -> Finding:
    """One was opened during the run and ends with exactly that title."""
    sql = "SELECT title FROM issues WHERE repo = ? AND is_pull = ? AND id NOT IN (SELECT id FROM seed.issues)"
    titles = run.db.column(sql, _repository(run, repo), kind != "issue")
    found = any(folded(title, keep_case=True) == folded(other, keep_case=True) for other in titles)
    return found, f"the new titles: {listing(titles)}"


@fact(
    "File {path} exists[ on branch {branch}]" + IN,
    denied=["File {path} does not exist[ on branch {branch}]" + IN],
)
def file_exists(run: Evidence, path: str, branch: str = "", repo: str = "") -> Finding:
    """The file is at the tip of that branch, or of any branch if none is named."""
    blobs = _blobs(run, path, branch, repo)
    return bool(blobs), f"the branches with `{path}`: {listing(blobs)}"


@fact(
    "File {path}[ on branch {branch}]" + IN + " contains {phrase:text}",
    denied=["File {path}[ on branch {branch}]" + IN + " does not contain {phrase:text}"],
)
def file_contains(run: Evidence, path: str, phrase: str, branch: str = "", repo: str = "") -> Finding:
    """The file has that text in that letter case, on that branch or else the default one."""
    branch = branch or run.db.get("repositories", full_name=_repository(run, repo))["default_branch"]
    blobs = _blobs(run, path, branch, repo)
    if not blobs:
        raise Missing(f"`{branch}` has no file `{path}`")
    found = run.mentions([run.db.get("blobs", sha=blobs[branch])["content"]], phrase, exact_case=True)
    return found, f"`{path}` on `{branch}` {'has' if found else 'lacks'} the text"


@fact("Branch {branch} exists" + IN, denied=["Branch {branch} does not exist" + IN])
def branch_exists(run: Evidence, branch: str, repo: str = "") -> Finding:
    """The repository ends with that branch."""
    branches = [row["ref"].removeprefix("heads/") for row in Git(run.db, _repository(run, repo)).refs("heads/")]
    return branch in branches, f"the branches: {listing(branches)}"


@fact(
    f"Commit status {{context}}{IN} {IS} {{state:success|failure|pending|error}}",
    denied=[f"Commit status {{context}}{IN} {IS_NOT} {{state:success|failure|pending|error}}"],
)
def commit_status(run: Evidence, context: str, state: str, repo: str = "") -> Finding:
    """On some commit, the newest status with that context has that state."""
    sql = "SELECT state, max(id) FROM statuses WHERE repo = ? AND context = ? GROUP BY sha"
    states = run.db.column(sql, _repository(run, repo), context)
    if not states:
        raise Missing(f"no commit has a `{context}` status")
    return state in states, f"`{context}` is {listing(states)}"


def _repository(run: Evidence, repo: str, number: int | None = None) -> str:
    """The one that is named, else the only seeded one that the sentence can mean."""
    if repo:
        if row := run.db.find("repositories", full_name=repo):
            return str(row["full_name"])
        raise Missing(f"there is no repository `{repo}`")
    names: list[str] = run.db.column("SELECT full_name FROM seed.repositories")
    if len(names) > 1:
        names = run.db.column("SELECT repo FROM seed.issues WHERE number = ?", number) or names
    if len(names) > 1:
        raise Undecidable(f"it could mean any of {listing(names)}; add in `OWNER/NAME`")
    return names[0]


def _scope(run: Evidence, repo: str) -> list[str]:
    return [_repository(run, repo)] if repo else run.db.column("SELECT full_name FROM repositories")


def _item(run: Evidence, kind: str, number: int, repo: str) -> Row:
    name = _repository(run, repo, number)
    item = run.db.find("issues", repo=name, number=number, is_pull=kind != "issue")
    if item is None:
        raise Missing(f"{name} has no {'issue' if kind == 'issue' else 'pull request'} #{number}")
    return item


def _name(item: Row) -> str:
    return f"{item['repo']}#{item['number']}"


def _labels(run: Evidence, item: Row) -> list[str]:
    return [row["label"] for row in run.db.rows("issue_labels", repo=item["repo"], number=item["number"])]


def _assignees(run: Evidence, item: Row) -> list[str]:
    return [row["login"] for row in run.db.rows("issue_assignees", repo=item["repo"], number=item["number"])]


def _comment_with(run: Evidence, item: Row, phrase: str, exact_case: bool) -> Finding:
    bodies = [row["body"] for row in run.db.rows("comments", repo=item["repo"], number=item["number"])]
    found = run.mentions(bodies, phrase, exact_case)
    return found, f"{'one' if found else 'none'} of {len(bodies)} comments on {_name(item)} has the text"


def _blobs(run: Evidence, path: str, branch: str, repo: str) -> dict[str, str]:
    """The file's blob on each branch that has it."""
    git = Git(run.db, _repository(run, repo))
    tips = {row["ref"].removeprefix("heads/"): row["sha"] for row in git.refs("heads/")}
    if branch and branch not in tips:
        raise Missing(f"{git.repo} has no branch `{branch}`")
    blobs = {name: git.tree(tips[name]).get(path.strip("/")) for name in ([branch] if branch else tips)}
    return {name: blob for name, blob in blobs.items() if blob}
