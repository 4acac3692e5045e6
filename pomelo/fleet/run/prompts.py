"""What Pomelo itself says to a ticket's agent and to its reviewer."""

import re
import textwrap
from collections.abc import Sequence
from typing import Literal

from pomelo.core.records import Grant
from pomelo.fleet.progress.dialogue import PendingPrompt
from pomelo.fleet.requests import Spec
from pomelo.workspaces.shell import Finished, shorten

OUTPUT_CHARS = 12_000
DIFF_CHARS = 200_000
SHORT = 4000  # a prompt that costs little to repeat
FRESH_CLONE = (
    "It ran in a fresh clone of your work, after the project's set-up. "
    "Files that git ignores, empty folders and your edits to copied files are not there."
)
VERDICTS = "End your reply with one line that is exactly `VERDICT: APPROVE` or `VERDICT: CHANGES`."
ASK_FOR_VERDICT = f"Your reply did not end with a verdict. Give your review again. {VERDICTS}"
GO_ON = "Your last turn was cut short. Go on with what you were asked to do."
API_TEST = "This is a test of the connection. Reply with the word OK, and use no tool."
ADDED_CHARS = 100_000
_VERDICT = re.compile(r"\W*verdict\W+(?:(approved?)|changes(?: requested)?|request[ _]changes)\W*", re.IGNORECASE)


def briefing(spec: Spec) -> str:
    check = f" It then runs `{spec.check}` in a fresh clone, and tells you if that fails." if spec.check else ""
    ours = (
        "You are working on a ticket, unattended. Decide open questions yourself, and finish the work in this turn. "
        f"Pomelo commits whatever you leave in the worktree, so you need not commit, and must not push.{check}"
    )
    return "\n\n".join(filter(None, [ours, spec.system_prompt]))


def repeated(text: str, talk: PendingPrompt) -> str:
    """A usage limit can last for hours, and the conversation must not fill up with copies of one prompt."""
    if talk.lost_calls is not None and not talk.heard:
        return f"{text}\n\n{_lost_turn(talk.lost_calls)}"
    if talk.overtaken:
        return GO_ON
    if not talk.repeats:
        return text
    if talk.heard and (len(text) > SHORT or talk.repeats > 10):
        return GO_ON
    return f"{text}\n\n(This is sent again because your last turn was cut short. Keep what you have already done.)"


def _lost_turn(calls: list[str]) -> str:
    told = (
        "(You began this on a machine that was lost, and the files that you changed then are gone. "
        "What you did outside the worktree may have taken effect, so check before you do it again.)"
    )
    if not calls:
        return told
    listed = "\n".join(f"- {call}" for call in calls)
    return f"{told}\n\nThese calls were made there:\n{listed}"


def check_failed(command: str, finished: Finished, in_clone: bool) -> str:
    where = f" {FRESH_CLONE}" if in_clone else ""
    advice = "Fix the cause, and leave the check as it is."
    return f"The check failed: `{command}` {finished}.{where} {advice}\n\n{_quoted(finished.output)}"


def set_up_failed(reason: str, output: str) -> str:
    return f"The check failed before it began: {reason}. {FRESH_CLONE} Fix the cause.\n\n{_quoted(output)}"


def hook_refused(hook: str, finished: Finished) -> str:
    return (
        f"Your work cannot be committed: git's {hook} hook {finished}. Fix the cause, and leave the hook as it is. "
        f"If it refuses the message, commit the work yourself.\n\n{_quoted(finished.output)}"
    )


def flawed(flaws: list[tuple[str, str]]) -> str:
    """Each flaw is what is wrong, and the advice for it."""
    listed = "\n".join(f"- {what}. {advice}" for what, advice in flaws)
    return f"Your work cannot be committed as it is.\n\n{listed[:OUTPUT_CHARS]}"


def ignored(paths: list[str]) -> str:
    listed = "\n".join(paths)[:OUTPUT_CHARS]
    return (
        "Git ignores these files that you wrote, so they will not be committed, and go with your folder. If one is a "
        f"part of the work, `git add --force` it or mend the pattern that hides it. Otherwise do nothing.\n\n{listed}"
    )


def _quoted(output: str) -> str:
    return shorten(output, OUTPUT_CHARS).strip() or "(it printed nothing)"


def leaked(withheld: dict[str, str]) -> str:
    listed = "\n".join(f"{path} holds {what}" for path, what in withheld.items())[:OUTPUT_CHARS]
    return (
        "Your work cannot be committed, since it holds what must stay out of git. Read a secret when the program runs, "
        f"put a placeholder in an example, and delete a stray copy or have git ignore it.\n\n{listed}"
    )


def answered(grants: list[Grant], task: str) -> str:
    lines = [
        f"The request {grant.request} was denied{f': {grant.reason}' * bool(grant.reason)}. Go on without that call."
        if grant.scope == "deny"
        else f"The request {grant.request} was approved. Make exactly the same call again, and go on."
        for grant in grants
    ]
    return "\n".join(lines) + f"\n\nYou were asked:\n{task}" * (len(task) <= SHORT)


def review(spec: Spec, diff: str, additions: Sequence[str] = ()) -> str:
    files = "\n".join(re.findall(r"^diff --git .*", diff[DIFF_CHARS:], re.MULTILINE)[:500])
    cut = f"\n(The diff is cut here. Read the rest of that file, and these, in the worktree.)\n{files}"
    parts = [
        "Review this change. You can read the worktree, and cannot change it. Object only to what must be fixed: "
        "it does not do what the ticket asks, or it has a defect. Give each objection with its file and line.",
        spec.review if isinstance(spec.review, str) else "",
        f"The ticket:\n{textwrap.indent(spec.prompt[:100_000], '> ')}",
        _added(additions),
        f"The diff:\n{diff[:DIFF_CHARS] or '(nothing was changed)'}{cut * (len(diff) > DIFF_CHARS)}",
        VERDICTS,
    ]
    return "\n\n".join(filter(None, parts))


def _added(additions: Sequence[str]) -> str:
    """Each gets an equal share of the room, so that a long one crowds no other out."""
    if not additions:
        return ""
    room = ADDED_CHARS // len(additions)
    quoted = [textwrap.indent(text[:room], "> ", lambda line: True) for text in additions]
    heading = "The agent was also told this, in this order. Where it differs from the ticket, the later word holds:"
    return "\n\n".join([heading, *quoted])


def verdict(reply: str) -> Literal["approve", "changes"] | None:
    """Only the last line counts, so a verdict that the reviewer quotes from the diff is none."""
    last = reply.strip().strip("`").strip().rpartition("\n")[2]
    found = _VERDICT.fullmatch(last) if len(last) < 100 and not last.startswith(("+", ">")) else None
    return None if found is None else "approve" if found[1] else "changes"


def objections(reply: str) -> str:
    return f"A reviewer read your change and asks for more. Deal with each point.\n\n{reply[-100_000:]}"
