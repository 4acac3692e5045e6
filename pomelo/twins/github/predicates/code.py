"""Sentences about files, branches and commit statuses."""

import posixpath

from pomelo.twins.github.git import Git
from pomelo.twins.github.predicates.subjects import IN, IS, IS_NOT, PAST, fact, repository
from pomelo.twins.kit import Evidence, Finding, Missing, Row, Undecidable, folded, listing

STATUS = "{state:success|failure|pending|error}"


@fact(
    "File {path} exists[ on branch {branch}]" + IN,
    denied=["File {path} {ban=does not} exist[ on branch {branch}]" + IN],
)
def file_exists(run: Evidence, path: str, branch: str = "", repo: str = "", ban: str = "") -> Finding:
    """The file is at the tip of that branch, or of any branch if none is named. A ban ignores letter case."""
    git = Git(run.db, repository(run, repo))
    branches = [name for name in ([branch] if branch else _tips(git)) if _blobs(git, name, path, bool(ban))]
    return bool(branches), f"the branches with `{path}`: {listing(branches)}"


@fact(
    "File {path}[ on branch {branch}]" + IN + " contains {phrase:text}",
    denied=["File {path}[ on branch {branch}]" + IN + " {ban=does not} contain {phrase:text}"],
)
def file_contains(run: Evidence, path: str, phrase: str, branch: str = "", repo: str = "", ban: str = "") -> Finding:
    """The file has that text, on that branch or else the default one. A ban ignores letter case."""
    git = Git(run.db, repository(run, repo))
    branch = branch or run.db.get("repositories", full_name=git.repo)["default_branch"]
    texts = [git.content(blob).decode(errors="replace") for blob in _blobs(git, branch, path, bool(ban))]
    if not texts:
        raise Missing(f"`{branch}` has no file `{path}`")
    found = run.mentions(texts, phrase, exact_case=not ban)
    return found, f"`{path}` on `{branch}` {'has' if found else 'lacks'} the text"


@fact("Branch {branch} exists" + IN, denied=["Branch {branch} {ban=does not} exist" + IN])
def branch_exists(run: Evidence, branch: str, repo: str = "", ban: str = "") -> Finding:
    """The repository ends with that branch. A ban ignores letter case."""
    branches = _tips(Git(run.db, repository(run, repo)))
    found = folded(branch.removeprefix("refs/heads/"), not ban) in (folded(name, not ban) for name in branches)
    return found, f"the branches: {listing(branches)}"


@fact(f"Commit status {{context}}{IN} {IS} {STATUS}")
def commit_status(run: Evidence, context: str, state: str, repo: str = "") -> Finding:
    """The newest status with that context has that state. Tips of branches and pull requests come first."""
    git = Git(run.db, repository(run, repo))
    newest = {row["sha"]: row["state"] for row in _statuses(run, git.repo, context)}
    tips = {*_tips(git).values()}
    for pull in run.db.rows("pulls", repo=git.repo):
        tips.add(Git(run.db, pull["head_repo"]).ref(f"heads/{pull['head']}") or pull["head_sha"])
    shas = newest.keys() & tips or newest.keys() & {sha for tip in tips for sha in git.history(tip)}
    states = sorted({newest[sha] for sha in shas})
    if len(states) > 1 and state in states:
        raise Undecidable(f"`{context}` is {listing(states)} on different commits, and the sentence does not say which")
    return states == [state], f"`{context}` is {listing(states)}"


@fact(denied=[f"Commit status {{context}}{IN} {IS_NOT} {STATUS}"])
def any_commit_status(run: Evidence, context: str, state: str, verb: str, repo: str = "") -> Finding:
    """On some commit, the newest status with that context has that state."""
    rows = _statuses(run, repository(run, repo), context)
    if "no longer" in verb and state not in [row["state"] for row in rows]:
        raise Missing(f"`{context}` never was `{state}`")
    states = {row["state"] for row in (rows if verb in PAST else {row["sha"]: row for row in rows}.values())}
    return state in states, f"`{context}` {'has been' if verb in PAST else 'is'} {listing(sorted(states))}"


def _tips(git: Git) -> dict[str, str]:
    return {row["ref"].removeprefix("heads/"): row["sha"] for row in git.refs("heads/")}


def _blobs(git: Git, branch: str, path: str, ban: bool) -> list[str]:
    """The file's blob. For a ban, also those of its other spellings, and of a folder of that name."""
    tip = git.ref(f"heads/{branch.removeprefix('refs/heads/')}")
    if tip is None:
        raise Missing(f"{git.repo} has no branch `{branch}`")
    wanted = folded(posixpath.normpath(path).lstrip("/"), not ban)
    if ban and "*" in wanted:
        raise Undecidable(f"`{path}` is a pattern; name one file")
    files = ((folded(name, not ban), blob) for name, blob in git.tree(tip).items())
    return [blob for name, blob in files if name == wanted or (ban and name.startswith(f"{wanted}/"))]


def _statuses(run: Evidence, repo: str, context: str) -> list[Row]:
    if rows := run.db.rows("statuses", repo=repo, context=context):
        return rows
    raise Missing(f"no commit has a `{context}` status")
