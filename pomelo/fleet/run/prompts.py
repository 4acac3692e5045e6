"""What Pomelo itself says to a ticket's agent and to its reviewer."""

import json
import re
import textwrap
from collections.abc import Sequence
from typing import Literal

from pomelo.core.records import Grant
from pomelo.fleet.progress.dialogue import PendingPrompt
from pomelo.fleet.progress.resumption import Resumption
from pomelo.fleet.requests import Spec
from pomelo.runner.kept import Finished
from pomelo.runner.output import shorten
from pomelo.vcs.flaws import Flaw

OUTPUT_CHARS = 12_000
DIFF_CHARS = 200_000
ADDED_CHARS = 100_000  # of all that people told the agent besides the ticket
QUOTED_CHARS = 100_000  # of a ticket in a review, and of a review for the agent
SHORT = 4000  # a prompt that costs little to repeat
MOST_REPEATS = 10  # of a short prompt that the agent has heard
MOST_UNSHOWN_FILES = 500  # that are listed after a diff that is cut
FRESH_CLONE = (
    "It ran in a fresh clone of your work, after the project's set-up. "
    "Files that git ignores, empty folders and your edits to copied files are not there."
)
VERDICTS = "End your reply with one line that is exactly `VERDICT: APPROVE` or `VERDICT: CHANGES`."
ASK_FOR_VERDICT = f"Your reply did not end with a verdict. Give your review again. {VERDICTS}"
GO_ON = "Your last turn was cut short. Go on with what you were asked to do."
API_TEST = "This is a test of the connection. Reply with the word OK, and use no tool."
_VERDICT = re.compile(r"\W*verdict\W+(?:(approved?)|changes(?: requested)?|request[ _]changes)\W*", re.IGNORECASE)


def briefing(spec: Spec) -> str:
    """Return the system prompt of the ticket's agent."""
    text = (
        "You are working on a ticket, unattended. Decide open questions yourself, and finish the work in this turn. "
        "End each reply with a short summary of your whole change, which becomes the body of its commit. "
        "Pomelo commits whatever you leave in the worktree, so you need not commit, and must not push."
    )
    if spec.check:
        text += f" It then runs `{spec.check}` in a fresh clone, and tells you if that fails."
    if spec.system_prompt:
        text += f"\n\n{spec.system_prompt}"
    return text


def revision(text: str) -> str:
    return f"A person has read your work on this ticket, and asks for the following.\n\n{text}"


def conflicts_on_landing(branch: str) -> str:
    return (
        f"Your work cannot land, since it conflicts with what {branch} has gained meanwhile. "
        "Keep both your change and what the others have done."
    )


def fails_on_landing(branch: str, what_failed: str, output: str) -> str:
    return (
        f"Your work cannot land: together with what {branch} has gained meanwhile, {what_failed}. "
        f"Fix the cause, keep what the others have done, and leave the check as it is.\n\n{_quoted(output)}"
    )


def resumed(resumption: Resumption, ticket_prompt: str | None) -> str:
    """Return the prompt that opens a later round. It quotes `ticket_prompt` for an agent that has not heard that."""
    parts = [resumption.text]
    if ticket_prompt:
        quoted = textwrap.indent(ticket_prompt[:QUOTED_CHARS], "> ")
        parts.append(f"The work so far is in your folder. It was done for this ticket:\n{quoted}")
    if resumption.onto:
        parts.append("Your folder is now on the newest tip, and your work is being merged into that.")
    return "\n\n".join([*parts, *_merges_to_finish(resumption.conflicts, resumption.unmerged)])


def conflicting_inputs(purposes: dict[str, str], conflicts: list[str], unmerged: list[str], flaws: list[Flaw]) -> str:
    """Return the prompt that has the agent merge the work that its ticket follows.

    `purposes` say what each of those tickets did, by its id. `flaws` are those of the agent's last attempt.
    """
    parts = [
        "Your ticket builds on earlier work, and that work conflicts. Merge it first; the ticket comes afterwards. "
        "Keep what each side has done, and change nothing else. If they cannot both hold, leave the conflict and "
        "say why, and a person will be asked."
    ]
    if purposes:
        room = OUTPUT_CHARS // len(purposes)
        listed = "\n".join(f"- {name}: {' '.join(purpose.split())[:room]}" for name, purpose in purposes.items())
        parts.append(f"It is the work of these tickets:\n{listed}")
    parts += _merges_to_finish(conflicts, unmerged)
    if flaws:
        parts.append(flawed(flaws))
    return "\n\n".join(parts)


def _merges_to_finish(conflicts: list[str], unmerged: list[str]) -> list[str]:
    parts = []
    if conflicts:
        listed = _listed(conflicts)
        advice = "Resolve each, leave no marker, and do not abort the merge."
        parts.append(f"A merge is under way in your folder, and these files have conflicts. {advice}\n{listed}")
    if unmerged:
        parts.append(f"Your work also has to be merged with {', '.join(unmerged)}.")
    return parts


def _listed(files: Sequence[str]) -> str:
    return "\n".join(f"- {file}" for file in files)[:OUTPUT_CHARS]


def repeated(text: str, prompt: PendingPrompt) -> str:
    """Return what to type for a prompt with this text, which may have been sent before.

    A usage limit can last for hours, and the conversation must not fill up with copies of one prompt.
    """
    if prompt.lost_calls is not None and not prompt.heard:
        return f"{text}\n\n{_lost_turn(prompt.lost_calls)}"
    if prompt.overtaken:
        return GO_ON
    if not prompt.repeats:
        return text
    if prompt.heard and (len(text) > SHORT or prompt.repeats > MOST_REPEATS):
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


def flawed(flaws: list[Flaw]) -> str:
    listed = "\n".join(f"- {flaw.what}. {flaw.advice}" for flaw in flaws)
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
    """Return the prompt that tells the agent how its requests were answered, and reminds it of a short task."""
    text = "\n".join(_answer(grant) for grant in grants)
    if len(task) <= SHORT:
        text += f"\n\nYou were asked:\n{task}"
    return text


def _answer(grant: Grant) -> str:
    if grant.scope != "deny":
        return f"The request {grant.request} was approved. Make exactly the same call again, and go on."
    if grant.reason:
        return f"The request {grant.request} was denied: {grant.reason}. Go on without that call."
    return f"The request {grant.request} was denied. Go on without that call."


def review(
    spec: Spec, diff: str, additions: Sequence[str] = (), banned: Sequence[str] = (), resolved: Sequence[str] = ()
) -> str:
    """Return the reviewer's prompt.

    `additions` are what people told the agent besides the ticket. `banned` are changed files that the diff leaves out.
    In the files `resolved`, the agent has resolved conflicts between the work that the ticket follows.
    """
    parts = [
        "Review this change. You can read the worktree, and cannot change it. Object only to what must be fixed: "
        "it does not do what the ticket asks, or it has a defect. Give each objection with its file and line."
    ]
    if spec.review and isinstance(spec.review, str):
        parts.append(spec.review)
    parts.append(f"The ticket:\n{textwrap.indent(spec.prompt[:QUOTED_CHARS], '> ')}")
    if additions:
        parts.append(_added(additions))
    if diff or not banned:
        parts.append(f"The diff:\n{_shown_diff(diff)}")
    if banned:
        listed = "\n".join(json.dumps(path, ensure_ascii=False) for path in banned[:MOST_UNSHOWN_FILES])
        parts.append(
            f"These files were changed or deleted, and are not shown, since a rule bans reading them:\n{listed}"
        )
    if resolved:
        parts.append(
            "Before this change, its agent merged the earlier work that it builds on, and resolved conflicts in these "
            f"files. The diff does not show that, so read them too:\n{_listed(resolved)}"
        )
    parts.append(VERDICTS)
    return "\n\n".join(parts)


def _shown_diff(diff: str) -> str:
    if not diff:
        return "(nothing was changed)"
    if len(diff) <= DIFF_CHARS:
        return diff
    headers = re.findall(r"^diff --git .*", diff[DIFF_CHARS:], re.MULTILINE)
    unshown = "\n".join(headers[:MOST_UNSHOWN_FILES])
    note = "(The diff is cut here. Read the rest of that file, and these, in the worktree.)"
    return f"{diff[:DIFF_CHARS]}\n{note}\n{unshown}"


def _added(additions: Sequence[str]) -> str:
    """Quote the additions. Each gets an equal share of the room, so that a long one crowds no other out."""
    room = ADDED_CHARS // len(additions)
    quoted = [textwrap.indent(text[:room], "> ", lambda line: True) for text in additions]
    heading = "The agent was also told this, in this order. Where it differs from the ticket, the later word holds:"
    return "\n\n".join([heading, *quoted])


def verdict(reply: str) -> Literal["approve", "changes"] | None:
    """Return a reviewer's verdict. Only the last line counts, so a verdict that it quotes from the diff is none."""
    unfenced = reply.strip().strip("`").strip()
    last_line = unfenced.rpartition("\n")[2]
    if len(last_line) >= 100 or last_line.startswith(("+", ">")):
        return None
    found = _VERDICT.fullmatch(last_line)
    if found is None:
        return None
    return "approve" if found[1] else "changes"


def objections(reply: str) -> str:
    return f"A reviewer read your change and asks for more. Deal with each point.\n\n{reply[-QUOTED_CHARS:]}"
