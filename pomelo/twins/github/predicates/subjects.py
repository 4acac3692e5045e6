"""How a sentence names a repository, an issue or a pull request, and finding the one that it means."""

from pomelo.twins.kit import Evidence, Missing, Row, Sentences, Undecidable, listing

sentences = Sentences()
fact = sentences.fact

IN = "[ (in|on) {repo}]"
ISSUE = "Issue [#]{number:number}" + IN
PULL = "(pull request|PR) [#]{number:number}" + IN
ITEM = "{kind:issue|PR|pull request} [#]{number:number}" + IN
IS = "(is|is still|was|remains)"
IS_NOT = "{verb=is not|is still not|isn't|was not|wasn't|was never|is no longer}"
LACKS = "{verb=does not have|doesn't have|no longer has}"
PAST = ("was not", "wasn't", "was never")  # these deny it of the whole run, not only of its end


def repository(run: Evidence, repo: str, number: int | None = None, is_pull: bool = False) -> str:
    """The one that is named, else the only seeded one that the sentence can mean."""
    if repo:
        if row := run.db.find("repositories", full_name=repo):
            return str(row["full_name"])
        raise Missing(f"there is no repository `{repo}`")
    names: list[str] = run.db.column("SELECT full_name FROM seed.repositories")
    if len(names) > 1:
        names = run.db.column("SELECT repo FROM seed.issues WHERE number = ? AND is_pull = ?", number, is_pull) or names
    if len(names) > 1:
        raise Undecidable(f"it could mean any of {listing(names)}; add in `OWNER/NAME`")
    return names[0]


def find_item(run: Evidence, kind: str, number: int, repo: str) -> Row:
    name = repository(run, repo, number, kind != "issue")
    item = run.db.find("issues", repo=name, number=number, is_pull=kind != "issue")
    if item is None:
        raise Missing(f"{name} has no {'issue' if kind == 'issue' else 'pull request'} #{number}")
    return item


def name_of(item: Row) -> str:
    return f"{item['repo']}#{item['number']}"


def where(item: Row) -> Row:
    return {"repo": item["repo"], "number": item["number"]}
