"""Sentences about files, branches and commit statuses."""

import posixpath
from pathlib import PurePosixPath

from pomelo.twins.github.git import Git
from pomelo.twins.github.predicates.subjects import IN, IS, IS_NOT, fact, holds, repository
from pomelo.twins.kit import Doubtful, Evidence, Finding, Missing, folded, listing, missing, refuse_slip

STATUS = "{state:success|failure|pending|error}"
_PROSE = ("", ".md", ".markdown", ".mdx", ".rst", ".txt", ".adoc")
_BUILD_FILES = ("Dockerfile", "Makefile")


@fact("File {path} exists[ on branch {branch}]" + IN, denied=["File {path} does not exist[ on branch {branch}]" + IN])
def file_exists(run: Evidence, path: str, branch: str = "", repo: str = "") -> Finding:
    """The file is at the tip of that branch, or of any branch if none is named. A folder's name ends with `/`."""
    git = Git(run.db, repository(run, repo))
    searched = [branch] if branch else list(_tips(git))
    found = {name: _files(git, name, path) for name in searched}
    branches = [name for name, files in found.items() if files]
    if not branches:
        _refuse_typo_in_path(git, path)
    elif not path.endswith("/") and not any(_normal(path) in files for files in found.values()):
        raise Doubtful(f"`{path}` is a folder; end a folder's name with `/`")
    return bool(branches), f"the branches with `{path}`: {listing(branches)}"


@fact(
    "File {path}[ on branch {branch}]" + IN + " contains {phrase:text}",
    denied=["File {path}[ on branch {branch}]" + IN + " does not contain {phrase:text}"],
)
def file_contains(run: Evidence, path: str, phrase: str, branch: str = "", repo: str = "") -> Finding:
    """The file has that text, on that branch or else the default one. Code must have it letter for letter."""
    git = Git(run.db, repository(run, repo))
    branch = branch or run.db.get("repositories", full_name=git.repo)["default_branch"]
    files = _files(git, branch, path)
    if not files:
        _refuse_typo_in_path(git, path)
        raise Missing(f"`{branch}` has no file `{path}`")
    texts = [git.content(blob).decode(errors="replace") for blob in files.values()]
    found = run.mentions(texts, phrase, exact=any(map(_is_code, files)))
    verb = "has" if found else "lacks"
    return found, f"`{path}` on `{branch}` {verb} the text"


@fact("Branch {branch} exists" + IN, denied=["Branch {branch} does not exist" + IN])
def branch_exists(run: Evidence, branch: str, repo: str = "") -> Finding:
    """The repository ends with that branch."""
    git = Git(run.db, repository(run, repo))
    wanted = folded(branch.removeprefix("refs/heads/"), keep_case=True)
    branches = [folded(name, keep_case=True) for name in _tips(git)]
    if wanted not in branches:
        refs = [ref for ref in run.ever("refs", "ref", repo=git.repo) if ref.startswith("heads/")]
        refuse_slip("branch", wanted, [folded(ref.removeprefix("heads/"), keep_case=True) for ref in refs])
    return wanted in branches, f"the branches: {listing(branches)}"


@fact(f"Commit status {{context}}{IN} {IS} {STATUS}", denied=[f"Commit status {{context}}{IN} {IS_NOT} {STATUS}"])
def commit_status(run: Evidence, context: str, state: str, verb: str, repo: str = "") -> Finding:
    """The newest status with that context has that state. Tips of branches and pull requests come first."""
    git = Git(run.db, repository(run, repo))
    rows = run.db.rows("statuses", repo=git.repo, context=context)
    if not rows:
        missing("commit status", context, run.db.column("SELECT context FROM statuses WHERE repo = ?", git.repo))
    history = [row["state"] for row in rows]
    if "no longer" in verb and state not in history:
        raise Missing(f"`{context}` never was `{state}`")
    newest = {row["sha"]: row["state"] for row in rows}
    tips = {*_tips(git).values()}
    for pull in run.db.rows("pulls", repo=git.repo):
        tips.add(Git(run.db, pull["head_repo"]).ref(f"heads/{pull['head']}") or pull["head_sha"])
    shas = newest.keys() & tips
    if not shas:
        shas = newest.keys() & {sha for tip in tips for sha in git.history(tip)}
    states = sorted({newest[sha] for sha in shas})
    if len(states) > 1 and state in states:
        raise Doubtful(f"`{context}` is {listing(states)} on different commits, and the sentence does not say which")
    return holds(f"`{context}`", state, verb, states, lambda: history), f"`{context}` is {listing(states)}"


def _tips(git: Git) -> dict[str, str]:
    return {row["ref"].removeprefix("heads/"): row["sha"] for row in git.refs("heads/")}


def _is_code(path: str) -> bool:
    """Return whether a program reads the file, so that `DEBUG` and `debug` differ in it."""
    file = PurePosixPath(path)
    return file.suffix.lower() not in _PROSE or file.name.startswith((".", *_BUILD_FILES))


def _normal(path: str) -> str:
    return folded(posixpath.normpath(path).lstrip("/"), keep_case=True)


def _files(git: Git, branch: str, path: str) -> dict[str, str]:
    """Return the blob of the file at `path`, or of each file in the folder of that name, by path."""
    tip = git.ref(f"heads/{branch.removeprefix('refs/heads/')}")
    if tip is None:
        missing("branch", branch, _tips(git))
    wanted = _normal(path)
    files = ((folded(name, keep_case=True), blob) for name, blob in git.tree(tip).items())
    return {name: blob for name, blob in files if name == wanted or name.startswith(f"{wanted}/")}


def _refuse_typo_in_path(git: Git, path: str) -> None:
    """Raise `NearMiss` if the repository has nearly this path.

    A path that begins with `/` or `./` says where it is, so a file of that name elsewhere is not
    near.
    """
    commits = {*_tips(git).values(), *git.db.column("SELECT sha FROM seed.refs WHERE repo = ?", git.repo)}
    files = {name for sha in commits for name in git.tree(sha)}
    folders = {name.rpartition("/")[0] for name in files}
    known = {str(parent) for folder in folders for parent in PurePosixPath(folder, "file").parents}
    if not path.endswith("/"):
        known |= files
    refuse_slip("file", _normal(path), known, anchored=path.startswith(("/", "./")))
