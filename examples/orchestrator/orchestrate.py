"""A coder writes, a reviewer objects, a fixer mends, until the reviewer approves.

Usage, in your project: python orchestrate.py BRANCH "what to build"
Give the project a policy first, such as ../policy/agent-policy.py. What it asks about is put to you here.
"""

import sys

from pomelo import Client

ROUNDS = 3
REVIEW = "Review the work on this branch. Reply with only the word APPROVED, or list what must change."


def turn(pom: Client, handle: str, prompt: str) -> str:
    """The agent's last words. Whatever it needs approved on the way is decided by the person at this terminal."""
    waited, retry = pom.ask(handle, prompt).wait, False
    while request := waited.pending_permission:
        if input(f"{handle} asks to use {request.tool_name}: {request.tool_input!r}. Allow? [y/N] ") == "y":
            retry |= pom.approve(handle, request.id).via == "policy"
        else:
            pom.deny(handle, request.id)
        waited = pom.wait(handle)
    if waited.stop_reason != "end_turn":
        sys.exit(f"{handle} did not finish: {waited.stop_reason}")
    if retry:  # the policy's `ask` denied the call, and the approval lets the next try through
        return turn(pom, handle, "That was approved. Make the same call again and go on.")
    return pom.read(handle).turns[0].text


def main(branch: str, task: str) -> int:
    with Client() as pom:
        coder = pom.start(branch, trust=True).session.handle
        reviewer = pom.start(branch, role="reviewer", fresh=True, tools="Read,Grep,Glob", trust=True).session.handle
        fixer = pom.start(branch, role="fixer", trust=True).session.handle
        try:
            turn(pom, coder, task)
            for _ in range(ROUNDS):
                if (review := turn(pom, reviewer, REVIEW).strip()) == "APPROVED":
                    turn(pom, coder, "Commit the work on this branch.")
                    print(f"{branch} is approved")
                    return 0
                turn(pom, fixer, f"A reviewer found these problems. Fix them.\n\n{review}")
            print(f"{branch} is not approved after {ROUNDS} rounds")
            return 1
        finally:
            for handle in (coder, reviewer, fixer):
                pom.stop(handle)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
