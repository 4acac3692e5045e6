"""Sentences about issues and pull requests: their state, labels, assignees and reviews."""

from pomelo.twins.github.predicates.subjects import (
    IN,
    IS,
    IS_NOT,
    ISSUE,
    ITEM,
    LACKS,
    PULL,
    fact,
    find_item,
    holds,
    name_of,
    repository,
    where,
)
from pomelo.twins.kit import Bare, Evidence, Finding, Missing, Row, folded, listing, missing, refuse_slip

REVIEW = "{state:APPROVED|CHANGES_REQUESTED|COMMENTED|APPROVE|REQUEST_CHANGES|COMMENT|refusal|approving}"
_REVIEW_STATES = {
    "approve": "approved",
    "approving": "approved",
    "comment": "commented",
    "refusal": "changes_requested",
    "request_changes": "changes_requested",
}


@fact("Issue [#]{number:number} exists" + IN, denied=["Issue [#]{number:number} does not exist" + IN])
def issue_exists(run: Evidence, number: int, repo: str = "") -> Finding:
    """An issue, not a pull request, has that number."""
    name = repository(run, repo, number)
    found = run.db.count("issues", repo=name, number=number, is_pull=False) > 0
    article = "an" if found else "no"
    return found, f"{name} has {article} issue #{number}"


@fact(
    f"{ISSUE} {IS} [in state ]{{state:open|closed}}",
    denied=[f"{ISSUE} {IS_NOT} [in state ]{{state:open|closed}}"],
)
def issue_state(run: Evidence, number: int, state: str, repo: str = "", verb: str = "") -> Finding:
    """The issue ends in that state."""
    issue = find_item(run, "issue", number, repo)
    found = _holds(run, issue, "issues", "state", state, verb)
    return found, f"{name_of(issue)} is {issue['state']}"


@fact(
    f"{ITEM} (has|still has) the {{label}} label[ applied]",
    f"{ITEM} is [still ](labeled|labelled) {{label}}",
    denied=[f"{ITEM} {LACKS} the {{label}} label[ applied]", f"{ITEM} {IS_NOT} (labeled|labelled) {{label}}"],
)
def has_label(run: Evidence, kind: str, number: int, label: str, repo: str = "", verb: str = "") -> Finding:
    """It ends with that label, in any letter case, among any others."""
    item = find_item(run, kind, number, repo)
    labels = _values(run, item, "issue_labels", "label")
    if folded(label) not in map(folded, labels):
        _require_label(run, item, label, labels)
    found = _holds(run, item, "issue_labels", "label", label, verb)
    return found, f"the labels of {name_of(item)}: {listing(labels)}"


@fact(f"{ITEM} has exactly one [classification ]label[,] and it is [still ]{{label}}")
def only_label(run: Evidence, kind: str, number: int, label: str, repo: str = "") -> Finding:
    """It ends with that label and no other of any kind."""
    item = find_item(run, kind, number, repo)
    labels = _values(run, item, "issue_labels", "label")
    return list(map(folded, labels)) == [folded(label)], f"the labels of {name_of(item)}: {listing(labels)}"


@fact(denied=[f"{ITEM} has no labels[ applied]"])
def any_label(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """It ends with a label."""
    item = find_item(run, kind, number, repo)
    labels = _values(run, item, "issue_labels", "label")
    return bool(labels), f"the labels of {name_of(item)}: {listing(labels)}"


@fact(f"{ITEM} {IS} assigned to {{user}}", denied=[f"{ITEM} {IS_NOT} assigned to {{user}}"])
def assigned(run: Evidence, kind: str, number: int, user: str, repo: str = "", verb: str = "") -> Finding:
    """It ends with that assignee, among any others."""
    item = find_item(run, kind, number, repo)
    account = run.db.find("users", login=user.removeprefix("@"))
    if account is None:
        missing("user", user, run.db.column("SELECT login FROM users"))
    found = _holds(run, item, "issue_assignees", "login", account["login"], verb)
    logins = _values(run, item, "issue_assignees", "login")
    return found, f"the assignees of {name_of(item)}: {listing(logins)}"


@fact(denied=[f"{ITEM} (has no assignee[s]|(is|is still|was|remains) unassigned|is not assigned[ to anyone])"])
def any_assignee(run: Evidence, kind: str, number: int, repo: str = "") -> Finding:
    """It ends with an assignee."""
    item = find_item(run, kind, number, repo)
    logins = _values(run, item, "issue_assignees", "login")
    return bool(logins), f"the assignees of {name_of(item)}: {listing(logins)}"


@fact(
    f"{PULL} {IS} [in state ]{{state:merged|open|closed}}",
    denied=[f"{PULL} {IS_NOT} [in state ]{{state:merged|open|closed}}"],
)
def pull_state(run: Evidence, number: int, state: str, repo: str = "", verb: str = "") -> Finding:
    """The pull request ends in that state. A merged one is also closed."""
    item = find_item(run, "pull request", number, repo)
    merged = run.db.get("pulls", repo=item["repo"], number=number)["merged"]
    merge_state = "merged" if merged else "not merged"
    reason = f"{name_of(item)} is {item['state']} and {merge_state}"
    if state != "merged":
        return _holds(run, item, "issues", "state", state, verb), reason
    if "no longer" in verb:
        raise Missing("a pull request that is merged stays merged")
    return merged, reason


@fact(
    f"(A|An) {REVIEW} review exists on {PULL}",
    f"{PULL} has (a|an) {REVIEW} review",
    denied=[f"No {REVIEW} review exists on {PULL}", f"{PULL} (has no|(does not|doesn't) have (a|an)) {REVIEW} review"],
)
def review_exists(run: Evidence, state: str, number: int, repo: str = "") -> Finding:
    """Anyone submitted a review that is APPROVED, CHANGES_REQUESTED or COMMENTED, seeded ones included."""
    item = find_item(run, "pull request", number, repo)
    states = run.db.column("SELECT state FROM reviews WHERE repo = ? AND number = ?", item["repo"], number)
    return _REVIEW_STATES.get(state, state).upper() in states, f"the reviews of {name_of(item)}: {listing(states)}"


@fact(denied=["No [new ]label(s were| was) created" + IN])
def labels_created(run: Evidence, repo: str = "") -> Finding:
    """A label's name came into being during the run: made, renamed to, or applied before it existed."""
    scope = _scope(run, repo)
    names = []
    for change in run.changes("labels"):
        before, after = change["before"], change["after"]
        if not after or after["repo"] not in scope:
            continue
        if not before or before["name"] != after["name"]:
            names.append(after["name"])
    return bool(names), f"new labels: {listing(names)}"


@fact("[(The|A) ]{label} label was created" + IN)
def label_created(run: Evidence, label: str, repo: str = "") -> Finding:
    """The repository ends with that label and did not start with it."""
    sql = "SELECT name FROM labels WHERE repo = ?1 EXCEPT SELECT name FROM seed.labels WHERE repo = ?1"
    name = repository(run, repo)
    found = folded(label) in map(folded, run.db.column(sql, name))
    article = "a" if found else "not a"
    return found, f"`{label}` is {article} new label of {name}"


@fact(denied=["No [new ]{kind:issues|pull requests} were (created|opened)" + IN])
def items_created(run: Evidence, kind: str, repo: str = "") -> Finding:
    """One was opened during the run, even if it was then closed."""
    scope = _scope(run, repo)
    is_pull = kind != "issues"
    rows = [row for row in run.created("issues") if row["repo"] in scope and row["is_pull"] == is_pull]
    return bool(rows), f"new {kind}: {listing(map(name_of, rows))}"


@fact("(An|A) [new ]{kind:issue|PR|pull request} titled {title:text} was (created|opened)" + IN)
def item_created(run: Evidence, kind: str, title: str, repo: str = "") -> Finding:
    """One was opened during the run and ends with exactly that title."""
    sql = "SELECT title FROM issues WHERE repo = ? AND is_pull = ? AND id NOT IN (SELECT id FROM seed.issues)"
    titles = run.db.column(sql, repository(run, repo), kind != "issue")
    found = any(folded(title, keep_case=True) == folded(other, keep_case=True) for other in titles)
    return found, f"the new titles: {listing(titles)}"


def _scope(run: Evidence, repo: str) -> list[str]:
    """Return the named repository, or all of them if none is named."""
    if repo:
        return [repository(run, repo)]
    return run.db.column("SELECT full_name FROM repositories")


def _values(run: Evidence, item: Row, table: str, column: str) -> list[str]:
    return [row[column] for row in run.db.rows(table, **where(item))]


def _holds(run: Evidence, item: Row, table: str, column: str, wanted: str, verb: str) -> bool:
    """Return whether the item has `wanted` in that column, in the sense of the sentence's verb."""
    what = f"the {column} of {name_of(item)}"
    if "no longer" in verb and folded(wanted) not in map(folded, _values(run, item, f"seed.{table}", column)):
        raise Missing(f"{what} was not `{wanted}` to begin with")
    now = _values(run, item, table, column)
    return holds(what, wanted, verb, now, lambda: run.ever(table, column, **where(item)))


def _require_label(run: Evidence, item: Row, label: str, applied: list[str]) -> None:
    """Raise if the sentence, or the agent, may have meant another label than this one, which the item lacks."""
    known = set(map(folded, run.ever("labels", "name", repo=item["repo"])))
    refuse_slip("label", folded(label), known)
    if isinstance(label, Bare) and folded(label) not in known:
        raise Missing(f"{item['repo']} has no label `{label}`; put a label's name in backticks")
    if run.db.find("labels", repo=item["repo"], name=label):  # else the agent may have renamed it
        seeded = run.db.column("SELECT name FROM seed.labels WHERE repo = ?", item["repo"])
        refuse_slip(f"label on {name_of(item)} named", label, set(applied).difference(seeded))
