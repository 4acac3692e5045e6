"""How a GitHub seed becomes rows."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from pomelo.twins.github.git import Git
from pomelo.twins.github.schema import AGENT, stamp, utc
from pomelo.twins.github.seed import File, GitHubSeed, Issue, PullRequest, Repository
from pomelo.twins.kit import Db, Json, SeedError


def plant(db: Db, seed: GitHubSeed, now: float) -> None:
    logins: dict[str, str] = {}
    for index, user in enumerate(seed.users):
        if user.login.lower() in logins:
            raise SeedError(f"users[{index}].login", f"`{user.login}` is listed twice")
        logins[user.login.lower()] = user.login
        db.insert("users", login=user.login, type=user.type.title(), name=user.name)
    for index, repository in enumerate(seed.repositories):
        _Planter(db, repository, f"repositories[{index}]", logins, stamp(now)).plant()


class _Planter:
    def __init__(self, db: Db, seed: Repository, path: str, logins: dict[str, str], date: str) -> None:
        self.db, self.seed, self.path, self.logins, self.date = db, seed, path, logins, date
        self.user(AGENT)
        self.owner = self.user(seed.owner, "Organization")
        self.repo = f"{self.owner}/{seed.name}"
        self.git = Git(db, self.repo)
        self.labels: dict[str, str] = {}

    def plant(self) -> None:
        seed = self.seed
        if self.db.find("repositories", full_name=self.repo):
            raise SeedError(self.path, f"`{self.repo}` is listed twice")
        about = seed.model_dump(include={"name", "description", "private", "default_branch"})
        self.db.insert("repositories", full_name=self.repo, owner=self.owner, created_at=self.date, **about)
        people = dict.fromkeys(map(self.user, seed.collaborators), "push")
        people[self.user(AGENT)] = "admin"
        if self.db.find("users", login=self.owner, type="User"):
            people[self.owner] = "admin"
        for login, permission in people.items():
            self.add("collaborators", login=login, permission=permission)
        for index, label in enumerate(seed.labels):
            if label.name.lower() in self.labels:
                raise SeedError(f"{self.path}.labels[{index}]", f"`{label.name}` is listed twice")
            self.label(label.name, label.color, label.description)
        for _, milestone, number in self.numbered(milestones=seed.milestones):
            filled: Json = {"number": number, "due_on": milestone.due_on and utc(milestone.due_on)}
            self.add("milestones", created_at=self.date, **vars(milestone) | filled)
        self.branches()
        for path, item, number in self.numbered(issues=seed.issues, pull_requests=seed.pull_requests):
            self.issue(path, item, number)
            if isinstance(item, PullRequest):
                self.pull(path, item, number)
        for index, tag in enumerate(seed.tags):
            self.git.move(f"tags/{tag.name}", self.commit(tag.target, f"{self.path}.tags[{index}].target"))
        for index, release in enumerate(seed.releases):
            target = release.target_commitish or seed.default_branch
            if not (release.draft or self.git.ref(f"tags/{release.tag_name}")):
                sha = self.commit(target, f"{self.path}.releases[{index}].target_commitish")
                self.git.move(f"tags/{release.tag_name}", sha)
            filled = {"author": self.user(release.author), "target_commitish": target, "created_at": self.date}
            self.add("releases", **vars(release) | filled)

    def add(self, table: str, **values: Any) -> None:
        self.db.insert(table, repo=self.repo, **values)

    def user(self, login: str | None, kind: str = "User") -> str:
        """The login as it was first spelled. Naming a user is enough to make one."""
        if login is None:
            return self.owner
        if login.lower() not in self.logins:
            self.logins[login.lower()] = login
            self.db.insert("users", login=login, type=kind, name=None)
        return self.logins[login.lower()]

    def label(self, name: str, color: str = "ededed", description: str | None = None) -> str:
        if name.lower() not in self.labels:
            self.labels[name.lower()] = name
            self.add("labels", name=name, color=color.lstrip("#"), description=description)
        return self.labels[name.lower()]

    def numbered(self, **groups: Sequence[Any]) -> Iterator[tuple[str, Any, int]]:
        """Each item with its path and its number: its own, else the lowest that is free."""
        items = [(f"{self.path}.{k}[{i}]", item) for k, group in groups.items() for i, item in enumerate(group)]
        taken: set[int] = set()
        for path, item in items:
            if item.number in taken:
                raise SeedError(f"{path}.number", f"#{item.number} is taken, among {' and '.join(groups)}")
            if item.number:
                taken.add(item.number)
        free = (number for number in itertools.count(1) if number not in taken)
        return ((path, item, item.number or next(free)) for path, item in items)

    def branches(self) -> None:
        default = self.seed.default_branch
        files: dict[str, list[tuple[int, File]]] = {default: []}
        places: set[tuple[str, str]] = set()
        for index, file in enumerate(self.seed.files):
            if (place := (file.branch or default, file.path.strip("/"))) in places:
                raise SeedError(f"{self.path}.files[{index}]", f"`{file.path}` is listed twice for `{place[0]}`")
            places.add(place)
            files.setdefault(place[0], []).append((index, file))
        titles = {pull.head: pull for pull in self.seed.pull_requests if pull.head != default}
        for branch in dict.fromkeys([*files, *titles, *(pull.base or default for pull in titles.values())]):
            root = self.git.ref(f"heads/{default}")
            tree = self.git.tree(root) if root else {}
            for index, file in files.get(branch, []):
                path = f"{self.path}.files[{index}]"
                blob = tree.pop(file.renamed_from, None) if file.renamed_from else None
                if file.renamed_from and not blob:
                    raise SeedError(f"{path}.renamed_from", f"`{branch}` has no file `{file.renamed_from}`")
                if not (blob := blob if file.content is None else self.git.store(file.content.encode())):
                    raise SeedError(path, "give `content` or `renamed_from`")
                tree[file.path.strip("/")] = blob
            pull = titles.get(branch)
            message = pull.title if pull else f"Start {branch}" if root else "Initial commit"
            author = self.user(pull.author if pull else None)
            sha = self.git.commit(tree, [root] if root else [], message, author, self.date)
            self.git.move(f"heads/{branch}", sha)

    def commit(self, name: str | None, path: str) -> str:
        if sha := self.git.resolve(name or self.seed.default_branch):
            return sha
        raise SeedError(path, f"there is no branch or tag `{name}`")

    def issue(self, path: str, issue: Issue, number: int) -> None:
        if issue.milestone and not self.db.find("milestones", repo=self.repo, number=issue.milestone):
            raise SeedError(f"{path}.milestone", f"there is no milestone {issue.milestone}")
        dates = {"created_at": self.date, "updated_at": self.date}
        self.add(
            "issues",
            number=number,
            is_pull=isinstance(issue, PullRequest),
            title=issue.title,
            body=issue.body,
            state=issue.state,
            author=self.user(issue.author),
            milestone=issue.milestone,
            closed_at=self.date if issue.state == "closed" else None,
            **dates,
        )
        for label in dict.fromkeys(map(self.label, issue.labels)):
            self.add("issue_labels", number=number, label=label)
        for login in dict.fromkeys(map(self.user, filter(None, (*issue.assignees, issue.assignee)))):
            self.add("issue_assignees", number=number, login=login)
        for comment in issue.comments:
            self.add("comments", number=number, author=self.user(comment.author), body=comment.body, **dates)

    def pull(self, path: str, pull: PullRequest, number: int) -> None:
        base = pull.base or self.seed.default_branch
        if pull.head == base:
            raise SeedError(f"{path}.head", f"head and base are both `{base}`")
        sha = self.commit(pull.head, f"{path}.head")
        ends = {"head": pull.head, "base": base, "head_sha": sha, "base_sha": self.commit(base, f"{path}.base")}
        self.add("pulls", number=number, head_repo=self.repo, draft=pull.draft, **ends)
        for review in pull.reviews:
            values = vars(review) | {"author": self.user(review.author)}
            self.add("reviews", number=number, commit_id=sha, submitted_at=self.date, **values)
        for comment in pull.review_comments:
            values = vars(comment) | {"author": self.user(comment.author)}
            self.add("review_comments", number=number, commit_id=sha, created_at=self.date, **values)
        for status in pull.statuses:
            self.add("statuses", sha=sha, author=self.owner, created_at=self.date, **vars(status))
