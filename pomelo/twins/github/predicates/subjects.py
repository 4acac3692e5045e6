"""How a sentence names a repository, an issue or a pull request, and finding the one that it means."""

from collections.abc import Callable, Iterable

from pomelo.twins.kit import Doubtful, Evidence, Missing, Row, Sentences, Undecidable, folded, listing, missing

sentences = Sentences()
fact = sentences.fact

IN = "[ (in|on) {repo}]"
ISSUE = "Issue [#]{number:number}" + IN
PULL = "(pull request|PR) [#]{number:number}" + IN
ITEM = "{kind:issue|PR|pull request} [#]{number:number}" + IN
IS = "{verb=is|is still|was|remains}"
IS_NOT = "{verb=is not|is still not|isn't|was not|wasn't|was never|is no longer}"
LACKS = "{verb=does not have|doesn't have|no longer has}"
PAST = ("was", "was not", "wasn't", "was never")  # these speak of the whole run, not only of its end


def repository(run: Evidence, repo: str, number: int | None = None, is_pull: bool = False) -> str:
    """Return the repository that is named, or else the only seeded one that the sentence can mean."""
    if repo:
        row = run.db.find("repositories", full_name=repo)
        if row:
            return str(row["full_name"])
        missing("repository", repo, run.db.column("SELECT full_name FROM repositories"))
    names: list[str] = run.db.column("SELECT full_name FROM seed.repositories")
    if len(names) > 1:
        names = run.db.column("SELECT repo FROM seed.issues WHERE number = ? AND is_pull = ?", number, is_pull) or names
    if len(names) > 1:
        raise Undecidable(f"it could mean any of {listing(names)}; add in `OWNER/NAME`")
    return names[0]


def find_item(run: Evidence, kind: str, number: int, repo: str) -> Row:
    """Return the row of the issue or pull request that a sentence names, or raise `Missing`."""
    is_pull = kind != "issue"
    name = repository(run, repo, number, is_pull)
    item = run.db.find("issues", repo=name, number=number, is_pull=is_pull)
    if item is None:
        noun = "pull request" if is_pull else "issue"
        raise Missing(f"{name} has no {noun} #{number}")
    return item


def holds(what: str, wanted: str, verb: str, now: Iterable[str], earlier: Callable[[], Iterable[str]]) -> bool:
    """Return whether `wanted` is among the values that `what` has `now`, in any letter case.

    `earlier` gives the values that it has had at any time, which matter to a verb about the past.
    """
    if folded(wanted) in map(folded, now):
        return True
    if verb in PAST and folded(wanted) in map(folded, earlier()):
        raise Doubtful(f"{what} was `{wanted}` for a time, but not at the end")
    return False


def name_of(item: Row) -> str:
    return f"{item['repo']}#{item['number']}"


def where(item: Row) -> Row:
    return {"repo": item["repo"], "number": item["number"]}
