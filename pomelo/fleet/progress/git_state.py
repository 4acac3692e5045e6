"""The commits that a ticket starts from, and those that it makes."""

from collections.abc import Iterable

from pydantic import Field

from pomelo.core.wire import Model
from pomelo.fleet.progress.input_merge import InputMerge
from pomelo.fleet.progress.named_base import NamedBase
from pomelo.fleet.wire import Commits


class Checkpoint(Model):
    """What Redis holds of a ticket's last finished turn, for another node to go on from."""

    heads: Commits  # the commits that its checkouts were on
    merging: dict[str, list[str]] = Field(default_factory=dict)  # by repository: those being merged into the head
    snapshots: Commits  # commits of all their files
    session_id: str
    pieces: int  # how many pieces of the conversation are stored
    size: int  # the bytes of the conversation that those hold


class GitState(Model):
    """A ticket's commits. Each `Commits` has one for each of the project's repositories."""

    base: Commits  # the ticket's `base` or the tip of its branch, as pinned by `submit` or `retry`
    named_base: NamedBase | None = None  # None if release 0.1.0 stored the ticket
    own_branch: bool = True  # Pomelo named its branch
    inputs: list[Commits] = Field(default_factory=list)  # its base, and the results of the tickets that it follows
    start: Commits = Field(default_factory=dict)  # its changes are counted from here
    input_merge: InputMerge | None = None  # while conflicts keep some of its inputs out of its start
    resolved_files: list[str] = Field(default_factory=list)  # those in which its agent has resolved such conflicts
    resolved_start: Commits = Field(default_factory=dict)  # the last merge in which it did so
    before: Commits = Field(default_factory=dict)  # where its branch goes back to, unless it is done
    # A tip of origin's branch that had parted from the local one before the ticket.
    passed_over: Commits = Field(default_factory=dict)
    # By repository: commits that its work has to be merged with, and that its checkout did not begin with.
    to_merge: dict[str, list[str]] = Field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    candidate: Commits = Field(default_factory=dict)  # what is being checked and reviewed
    commits: Commits = Field(default_factory=dict)  # its result, whether it is done or not
    passed: Commits = Field(default_factory=dict)  # the last result, of any round, that passed its check and review
    message: str | None = None  # of the last commit that Pomelo made for it, as the project's hooks left it
    was_pushed: bool = False  # in an earlier round
    unsaved: str | None = None  # work that no commit holds, for which the worktree stays
    agent_commits: list[str] = Field(default_factory=list)  # those that its agent has made, in any round
    # Those on no branch that `pom gc` deletes with it, such as earlier rounds' results.
    kept_commits: list[str] = Field(default_factory=list)

    def branch_point(self, repo: str) -> str:
        """Return the commit at which the ticket's branch stays until the ticket is done."""
        return self.before.get(repo) or self.start[repo]

    def update_base(self, tips: Commits) -> None:
        """Start from the present tips of the ticket's branch, unless the ticket has begun."""
        if not self.start:
            self.base = self.base | tips

    def follow(self, results: list[Commits]) -> None:
        """Note the results of the tickets whose work this one starts from."""
        self.inputs = [self.base, *results]
        if self.named_base and self.named_base.commits not in ({}, self.base):  # its branch may lack the new base
            self.inputs.insert(1, self.named_base.commits)

    def note_branch_point(self, repo: str, commit: str) -> None:
        self.before[repo] = commit

    def pass_over(self, repo: str, remote_tip: str) -> None:
        self.passed_over[repo] = remote_tip

    def start_from(self, commits: Commits) -> None:
        self.start = commits

    def begin_input_merge(self, merge: InputMerge) -> None:
        self.input_merge = merge

    def start_from_merge(self, repo: str, commit: str, resolved_files: list[str]) -> None:
        self.start = self.start | {repo: commit}
        self.resolved_start[repo] = commit
        self.resolved_files = sorted({*self.resolved_files, *resolved_files})

    def finish_input_merge(self) -> None:
        self.input_merge = None

    def forget_start(self) -> None:
        """Have the next set-up choose the ticket's start anew."""
        self.start = {}
        self.before = {}
        self.input_merge = None
        self.resolved_files = []
        self.resolved_start = {}

    def require_merges(self, to_merge: dict[str, list[str]]) -> None:
        self.to_merge = to_merge

    def note_message(self, message: str | None) -> None:
        self.message = message

    def note_agent_commits(self, commits: Iterable[str]) -> None:
        self.agent_commits = sorted({*self.agent_commits, *commits})

    def set_checkpoint(self, checkpoint: Checkpoint | None) -> None:
        self.checkpoint = checkpoint

    def propose(self, candidate: Commits) -> None:
        self.candidate = candidate

    def drop_candidate(self) -> None:
        self.candidate = {}

    def accept_candidate(self) -> None:
        self.commits = self.candidate
        self.passed = self.candidate

    def return_to(self, passed: Commits) -> None:
        """Make work that has passed the result again. What a later round left unfinished is kept."""
        if self.commits != passed:
            self.kept_commits += self.commits.values()
        self.commits = passed
        self.passed = passed

    def keep_unfinished(self, commits: Commits) -> None:
        """Make these commits the result of a ticket that is not done."""
        self.commits = commits

    def keep_commit(self, commit: str) -> None:
        self.kept_commits.append(commit)

    def note_unsaved(self, what: str | None) -> None:
        self.unsaved = what

    def restore_result(self, earlier: "GitState") -> None:
        """Take over what a receipt says of the ticket's commits."""
        self.inputs = earlier.inputs
        self.start = earlier.start
        self.resolved_start = earlier.resolved_start
        self.before = earlier.before
        self.commits = earlier.commits
        self.passed = earlier.passed
        self.message = earlier.message
        self.kept_commits = earlier.kept_commits
        self.unsaved = earlier.unsaved

    def for_retry(self, tips: Commits, new_base: NamedBase | None) -> "GitState":
        """Return the state that the ticket starts over with. `tips` are the present ones of its branch."""
        base = new_base.commits if new_base else self.base
        return GitState(
            base=base | tips,
            named_base=new_base or self.named_base,
            own_branch=self.own_branch,
            agent_commits=self.agent_commits,
            kept_commits=[*self.kept_commits, *self.commits.values()],
        )

    def for_resumption(self, passed: Commits, tips: Commits, was_pushed: bool) -> "GitState":
        """Return the state with which the ticket goes on from its work. `tips` are the present ones of its branch."""
        kept_commits = self.kept_commits
        if self.commits != passed:
            kept_commits = [*kept_commits, *self.commits.values()]
        return GitState(
            base=self.base | self.before | passed | tips,
            own_branch=self.own_branch,
            inputs=self.inputs,
            resolved_start=self.resolved_start,
            passed_over=self.passed_over,
            passed=passed,
            message=self.message,
            was_pushed=self.was_pushed or was_pushed,
            agent_commits=self.agent_commits,
            kept_commits=kept_commits,
        )
