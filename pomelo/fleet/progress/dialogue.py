"""What a ticket has said to its sessions, and what it has yet to say."""

import hashlib
from collections.abc import Iterable

from pydantic import Field

from pomelo.core.wire import Model
from pomelo.fleet.requests import API_TESTER, REVIEWER

MOST_LOST_CALLS = 100


class PendingPrompt(Model):
    """One thing that a ticket has to say to a session, however many turns it takes to get an answer."""

    text: str | None = None  # None stands for the prompt that opens the round, or for a reviewer the diff
    turn: int | None = None  # None until it is typed
    repeats: int = 0  # how often it had to be sent again
    heard: bool = False  # it is in the conversation already
    free: bool = False  # its answer spends no attempt
    aside: bool = False  # its answer says nothing of the ticket's work
    overtaken: bool = False  # someone else has sent a turn since, which this prompt must not overrule
    api_failures: int = 0  # its turns in a row that the model's API failed
    api_tests_passed: int = 0  # test turns in a row that the API answered between those
    lost_calls: list[str] | None = None  # what a turn for it had begun when its node was lost

    def send_again(self, heard: bool, overtaken: bool) -> None:
        """Have the prompt go out as a new turn, since its last one was cut short."""
        self.turn = None
        self.repeats += 1
        self.heard = self.heard or heard
        self.overtaken = self.overtaken or overtaken

    def note_overtaken(self) -> None:
        """Note that someone else has sent a turn while the prompt waited to go out again."""
        self.overtaken = True

    def forget_sends(self) -> None:
        """Make the prompt a first one again, for a new conversation."""
        self.repeats = 0
        self.heard = False
        self.overtaken = False

    def count_api_failure(self) -> None:
        self.api_failures += 1

    def count_api_test(self, passed: bool) -> None:
        if passed:
            self.api_tests_passed += 1
        else:
            self.api_tests_passed = 0

    def forget_api_failures(self) -> None:
        self.api_failures = 0
        self.api_tests_passed = 0


class Dialogue(Model):
    """A ticket's conversations: with its agent, with its reviewer, and with the session that tests the API."""

    round: str = ""  # new at each retry; it is a part of the ids of its starts and sends
    starts: int = 0  # how many conversations it has given up
    sends: int = 0
    sent_ms: int = 0  # when its latest turn was sent
    final_message_ms: int = 0  # when the final message of that turn was first seen
    resend: bool = False  # a person has asked for its interrupted turn again

    prompt: PendingPrompt = Field(default_factory=PendingPrompt)  # for its agent
    review: PendingPrompt = Field(default_factory=PendingPrompt)
    api_test: PendingPrompt = Field(default_factory=PendingPrompt)

    conversations: dict[str, str] = Field(default_factory=dict)  # their ids, by role
    foreign_conversations: list[str] = Field(default_factory=list)  # those that its workspace had before it
    own_turns: list[int] = Field(default_factory=list)  # the turns of its agent that Pomelo sent
    turns: list[int] = Field(default_factory=list)  # the turns of its agent whose work is in the result

    revisions: list[str] = Field(default_factory=list)  # what people have asked of it with `revise`

    awaited_requests: list[str] = Field(default_factory=list)  # the policy's requests that it has waited for
    told_requests: list[str] = Field(default_factory=list)  # the requests whose answer its agent knows
    told_of_ignored: bool = False  # its agent has heard that git ignores files which it wrote

    @property
    def send_id(self) -> str:
        """The id of the next send. It follows from what is saved, so after a crash that send is found, not typed."""
        return hashlib.sha256(f"{self.round}:{self.sends}".encode()).hexdigest()[:32]

    def start_id(self, role: str) -> str:
        """Return the id of the request that starts the present conversation of this role."""
        return f"{self.round}.{role}.{self.starts}"

    def begin_round(self, token: str) -> None:
        """Name the round, unless it has begun on another node."""
        self.round = self.round or token

    def note_conversation(self, role: str, conversation_id: str) -> None:
        self.conversations[role] = conversation_id

    def note_foreign_conversations(self, conversation_ids: list[str]) -> None:
        self.foreign_conversations = conversation_ids

    def forget_conversation(self, role: str) -> None:
        """Have the next session of this role open a new conversation."""
        self.conversations.pop(role, None)
        self.starts += 1

    def forget_own_turns(self) -> None:
        self.own_turns = []

    def skip_send(self) -> None:
        """Use up the id of a send that gave no turn."""
        self.sends += 1

    def note_sent(self, prompt: PendingPrompt, turn: int | None, now_ms: int) -> None:
        """Note that one of this dialogue's prompts was typed, and began that turn."""
        prompt.turn = turn
        if prompt is self.prompt and turn:
            self.own_turns.append(turn)
        self.sends += 1
        self.sent_ms = now_ms
        self.final_message_ms = 0
        self.resend = False

    def note_final_message(self, now_ms: int) -> None:
        self.final_message_ms = self.final_message_ms or now_ms

    def note_answer(self, turn: int) -> None:
        """Note the turn that answered the agent's prompt. A later turn that a person sends spends no attempt."""
        if turn not in self.turns:
            self.turns.append(turn)
        self.prompt.turn = turn
        self.prompt.free = True
        self.prompt.aside = False

    def tell_agent(self, prompt: PendingPrompt) -> None:
        self.prompt = prompt

    def drop_prompt_text(self) -> None:
        """Free the room that the last prompt takes, for a ticket that has ended."""
        self.prompt.text = None

    def ask_reviewer(self, text: str | None) -> None:
        self.review = PendingPrompt(text=text)

    def end_review(self) -> None:
        self.review = PendingPrompt()
        self.forget_conversation(REVIEWER)

    def end_api_test(self) -> None:
        self.api_test = PendingPrompt()
        self.forget_conversation(API_TESTER)

    def note_retry(self, was_interrupted: bool) -> None:
        """Note that a person has asked for the blocked ticket to try again now."""
        self.resend = was_interrupted

    def note_awaited(self, requests: Iterable[str]) -> None:
        for request in requests:
            if request not in self.awaited_requests:
                self.awaited_requests.append(request)

    def note_told(self, requests: Iterable[str]) -> None:
        self.told_requests.extend(requests)

    def note_told_of_ignored(self) -> None:
        self.told_of_ignored = True

    def restart_prompt(self, lost_calls: list[str] | None) -> None:
        """Have the agent's prompt sent anew on another node. `lost_calls` is None if it had not been sent."""
        prompt = self.prompt
        calls = prompt.lost_calls
        if lost_calls is not None:
            calls = [*(calls or []), *lost_calls][-MOST_LOST_CALLS:]
        self.prompt = PendingPrompt(text=prompt.text, free=prompt.free, aside=prompt.aside, lost_calls=calls)

    def leave_node(self) -> None:
        """Give up what another node cannot go on with: a send under way, a review, and a test of the API."""
        self.skip_send()
        self.end_review()
        self.end_api_test()

    def note_revision(self, text: str) -> None:
        self.revisions.append(text)

    def begin_anew(self, role: str) -> None:
        """Have the agent open a new conversation, since its earlier one is gone."""
        self.forget_conversation(role)
        self.own_turns = []
        self.turns = []

    def start_over(self) -> None:
        """Have the ticket's agent begin with the ticket's prompt, in a new conversation."""
        for role in list(self.conversations):
            self.begin_anew(role)
        self.prompt = PendingPrompt()

    def for_resumption(self, role: str) -> "Dialogue":
        """Return the dialogue of a new round, in which only the conversation of that role goes on."""
        return Dialogue(
            conversations={name: found for name, found in self.conversations.items() if name == role},
            own_turns=self.own_turns,
            turns=self.turns,
            revisions=self.revisions,
            awaited_requests=self.awaited_requests,
            told_requests=self.told_requests,
        )

    def restore_turns(self, earlier: "Dialogue") -> None:
        """Take over what a receipt says of the ticket's conversations."""
        self.turns = earlier.turns
        self.own_turns = earlier.own_turns
        self.conversations = earlier.conversations
        self.foreign_conversations = earlier.foreign_conversations
