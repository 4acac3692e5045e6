"""Choosing the base from which a retried ticket starts over: the present tip of what its base named."""

from collections import Counter
from collections.abc import Iterable

from pomelo.core.errors import Invalid
from pomelo.fleet.intake import base_refs
from pomelo.fleet.landing import control as landing
from pomelo.fleet.progress.named_base import NamedBase
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.requests import SubmitterClone


def names_to_survey(rows: Iterable[TicketRow]) -> list[str]:
    """Return the bases whose present tips `submitters.survey` has to pin for a retry of these tickets."""
    return sorted({name for row in rows if row.ended for name in _names(row).values()})


class NewBases:
    """The bases of one retry. `clone` was surveyed for `names_to_survey`, and for the base that the caller states."""

    def __init__(self, batch: Batch, clone: SubmitterClone, stated: str | None) -> None:
        if stated and stated not in clone.commits:
            if not clone.root:
                raise Invalid("--base needs the project's clone; run this there, or call the node that has it")
            raise Invalid(f"--base: no commit {stated!r}")
        self._batch = batch
        self._clone = clone
        self._stated = stated
        self._used: set[str] = set()
        self._remarks: Counter[str] = Counter()  # each with the number of its tickets

    def for_ticket(self, row: TicketRow) -> NamedBase | None:
        """Return the base of a ticket that starts over, or None if it keeps the one that it has."""
        clone = self._clone
        if self._stated:
            self._used.add(self._stated)
            refs = clone.refs.get(self._stated, {})
            return NamedBase(refs=refs, commits=clone.commits[self._stated], was_replaced=True)

        state = row.progress.git
        earlier = state.named_base or NamedBase()
        before = earlier.commits or state.base
        refs = {}
        commits = {}
        for repo, name in self._names_in_batch(row).items():
            if repo in clone.refs.get(name, {}):
                self._used.add(name)
                refs[repo] = clone.refs[name][repo]
                commits[repo] = clone.commits[name][repo]
                if commits[repo] != before[repo]:
                    self._remarks[f"starting from {base_refs.short(refs[repo])}, now at {commits[repo][:12]}"] += 1
            elif repo in earlier.refs:
                why = "is gone" if clone.root else "cannot be read without the project's clone"
                self._remarks[f"starting from {before[repo][:12]} again, since {base_refs.short(name)} {why}"] += 1
        if not commits:
            return None
        return NamedBase(refs=earlier.refs | refs, commits=before | commits, was_replaced=earlier.was_replaced)

    def note_going_on(self, count: int) -> None:
        """Note how many tickets go on from where they are, and so take no new base."""
        if self._stated and count:
            self._remarks["going on from the work so far, without --base"] += count

    def notices(self) -> list[str]:
        notices = []
        for remark, count in self._remarks.items():
            subject = "1 ticket is" if count == 1 else f"{count:,} tickets are"
            notices.append(f"{subject} {remark}")
        return [*notices, *base_refs.behind_notices(self._clone, self._used)]

    def _names_in_batch(self, row: TicketRow) -> dict[str, str]:
        """Do as `_names` does, but a ticket that states no base starts from the branch that it lands on."""
        settings = self._batch.landing
        named = row.progress.git.named_base
        if settings and settings.lands_all and not row.spec.base and not (named and named.was_replaced):
            return {"": landing.ref_in(self._clone, settings.onto, settings.push)}
        if named is None and row.spec.workspace in self._clone.tips:  # that branch may have been there before it
            return {}
        return _names(row)


def _names(row: TicketRow) -> dict[str, str]:
    """Return what the ticket's base named in each repository. Release 0.1.0 kept only what the ticket stated."""
    state = row.progress.git
    if state.named_base is not None:
        return state.named_base.refs
    if row.spec.base in (None, "HEAD", "@"):
        return {repo: base_refs.holding(commit) for repo, commit in state.base.items()}
    return dict.fromkeys(state.base, row.spec.base or "")
