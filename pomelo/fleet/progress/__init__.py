"""How far a ticket has got: several records, each of which changes only through the methods in its own module."""

from typing import Any

import msgspec
from pydantic import Field, model_validator

from pomelo.core.wire import Model
from pomelo.fleet.progress import format_1
from pomelo.fleet.progress.budget import Budget
from pomelo.fleet.progress.dialogue import Dialogue
from pomelo.fleet.progress.git_state import GitState
from pomelo.fleet.progress.landing import Landing
from pomelo.fleet.progress.machine import Machine
from pomelo.fleet.progress.named_base import NamedBase
from pomelo.fleet.progress.placement import Placement
from pomelo.fleet.progress.resumption import Resumption
from pomelo.fleet.wire import Commits


class TicketProgress(Model):
    """All that is stored of a ticket besides its spec and what `status` shows. It is saved as a whole.

    The methods here are the events that change several of its records at once.
    """

    rank: int  # its place in its batch's queue
    submitted_ms: int
    git: GitState
    machine: Machine = Field(default_factory=Machine)
    placement: Placement = Field(default_factory=Placement)
    budget: Budget = Field(default_factory=Budget)
    dialogue: Dialogue = Field(default_factory=Dialogue)
    landing: Landing = Field(default_factory=Landing)
    resumption: Resumption | None = None  # what its present round goes on from
    resumed: int = 0  # how many rounds have begun in that way

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any) -> Any:
        if isinstance(stored, dict) and "base" in stored:
            return format_1.upgrade(stored)
        return stored

    @staticmethod
    def initial_json(
        base: Commits,
        rank: int,
        submitted_ms: int,
        own_branch: bool,
        only_on: str | None,
        refs: dict[str, str] | None = None,
    ) -> str:
        """Return the stored progress of a new ticket. It builds no model, since one submit can have 100,000."""
        git = {"base": base, "own_branch": own_branch}
        if refs is not None:
            git["named_base"] = {"refs": refs}
        fields = {"rank": rank, "submitted_ms": submitted_ms, "git": git}
        if only_on:
            fields["placement"] = {"only_on": only_on}
        return msgspec.json.encode(fields).decode()

    @property
    def shown_step(self) -> str:
        """The `step` that `status` shows while the ticket runs."""
        if not self.placement.is_set_up:
            return "setup"
        if self.machine.outcome:
            return "commit"
        return self.machine.step

    @property
    def is_in_turn(self) -> bool:
        """Whether the agent's prompt is yet to be answered."""
        machine = self.machine
        return machine.step == "turn" or (machine.step == "setup" and machine.after_setup == "turn")

    def claim_worktree(self, token: str, kept: bool) -> None:
        """Give the ticket a place for its worktree. Its first claim also names its round."""
        self.placement.claim_worktree(token, kept)
        self.dialogue.begin_round(token)

    def release(self) -> None:
        """Give up the ticket's task and slot, and stop its clock. Its worktree stays."""
        self.placement.release()
        self.budget.drop_clock()

    def rewind(self, lost_calls: list[str] | None) -> None:
        """Go back to the last finished turn, which is all that another node can have.

        `lost_calls` are the calls of a turn that was under way, or None if no turn was.
        """
        if self.is_in_turn:
            self.dialogue.restart_prompt(lost_calls)
        self.dialogue.leave_node()
        if self.git.input_merge:  # it has no checkpoint until all its inputs are merged
            self.git.forget_start()
            self.dialogue.start_over()
        self.machine.rewind()

    def nudge(self, tips: Commits, was_interrupted: bool) -> None:
        """Have a blocked ticket try again. A person may have merged what conflicted on its branch, at `tips`."""
        self.placement.note_retry()
        self.dialogue.note_retry(was_interrupted)
        self.git.update_base(tips)

    def end(self) -> None:
        """Drop what only a ticket that has not ended needs."""
        self.machine.end()
        self._leave_node()

    def wait_to_land(self) -> None:
        self.machine.wait_to_land()
        self._leave_node()

    def _leave_node(self) -> None:
        self.placement.drop_claim()
        self.git.set_checkpoint(None)
        self.dialogue.drop_prompt_text()

    def for_retry(self, tips: Commits, new_base: NamedBase | None) -> "TicketProgress":
        """Return the progress with which an ended ticket starts over. `tips` are the present ones of its branch."""
        return TicketProgress(
            rank=self.rank,
            submitted_ms=self.submitted_ms,
            git=self.git.for_retry(tips, new_base),
            placement=Placement(only_on=self.placement.only_on),
            budget=self.budget.for_next_round(),
            resumed=self.resumed,
        )

    def for_resumption(self, resumption: Resumption, git: GitState, budget: Budget, role: str) -> "TicketProgress":
        """Return the progress with which the ticket goes on in the conversation of that role."""
        self.landing.leave_for_agent()
        return TicketProgress(
            rank=self.rank,
            submitted_ms=self.submitted_ms,
            git=git,
            placement=Placement(only_on=self.placement.only_on),
            budget=budget,
            dialogue=self.dialogue.for_resumption(role),
            landing=self.landing,
            resumption=resumption,
            resumed=self.resumed + 1,
        )

    def restore_end(self, earlier: "TicketProgress") -> None:
        """Take over the result that a receipt holds."""
        self.placement.restore_worktree(earlier.placement)
        self.git.restore_result(earlier.git)
        self.budget.restore_usage(earlier.budget)
        self.dialogue.restore_turns(earlier.dialogue)
